// The admin page's forms. Each has data-request="METHOD /path", which also identifies it across refreshes.

import { $, element, fetchPage, send, toast } from "./shop.js";

const listForms = () => [...document.querySelectorAll("form[data-request]")];
const findForm = (key) => listForms().find((form) => form.dataset.request === key);
const listFields = (form) => [...form.querySelectorAll("[name]")];
const getLabel = (field) => field.closest("label").firstChild.textContent.trim();

function isEdited(field) {
  if (!field.options) return field.value !== field.defaultValue;
  return field.selectedIndex !== Math.max(0, [...field.options].findIndex((option) => option.defaultSelected));
}

function readValue(field) {
  if (field.type === "number") return field.valueAsNumber;
  if (field.type === "datetime-local") return field.value ? new Date(field.value) : null;
  return "json" in field.dataset ? JSON.parse(field.value) : field.value;
}

// prepareFields shows times in the browser's own zone. It records each value as the browser has normalized it,
// for example without line breaks, so that an untouched field does not count as edited.
function prepareFields() {
  for (const input of document.querySelectorAll("[data-time]")) {
    const time = new Date(input.dataset.time);
    input.valueAsNumber = time.getTime() - time.getTimezoneOffset() * 60_000;
  }
  for (const input of document.querySelectorAll("#forms input")) input.defaultValue = input.value;
}

function markEdited(form) {
  form.classList.toggle("edited", listFields(form).some(isEdited));
}

function clearError(form) {
  form.querySelector(".error")?.remove();
  for (const field of listFields(form)) field.ariaInvalid = field.ariaDescribedByElements = null;
}

// showError puts a reply's message in its form, with labels in place of the API's field names.
function showError(form, { message, field: name }) {
  const field = name && form.elements.namedItem(name);
  const text = message.replace(/^\w+|\w+_\w+/g, (word) => {
    const named = field && form.elements.namedItem(word);
    return named ? `“${getLabel(named)}”` : word;
  });
  const error = Object.assign(element("p", "error bad sentence", `${text}.`), { role: "alert" });
  form.append(error);
  if (field) Object.assign(field, { ariaInvalid: "true", ariaDescribedByElements: [error] });
}

// The requests that are queued or under way, and the last failure of each form, by form key.
const pendingKeys = new Set();
const errors = new Map();

// refreshForms shows the current rows. It keeps the focus, and the unsaved edits of all forms but savedKey's.
async function refreshForms(savedKey) {
  const { page } = await fetchPage();
  const oldForms = listForms();
  const focused = document.activeElement;
  const { selectionStart, selectionEnd } = focused;
  const forms = page.querySelector("#forms");
  if (!forms) throw new Error("the admin page is unavailable");
  $("#forms").replaceWith(forms);
  prepareFields();
  for (const old of oldForms) {
    const key = old.dataset.request;
    const form = findForm(key);
    if (!form || key === savedKey) continue;
    for (const field of listFields(old).filter(isEdited)) form.elements.namedItem(field.name).value = field.value;
    markEdited(form);
    if (errors.has(key)) showError(form, errors.get(key));
    form.inert = pendingKeys.has(key);
    const control = form.elements[[...old.elements].indexOf(focused)];
    control?.focus({ preventScroll: true });
    if (control && selectionStart != null) control.setSelectionRange(selectionStart, selectionEnd);
  }
}

async function submitForm(key, request) {
  const form = findForm(key);
  if (!form) return toast("This row no longer exists.", "bad");
  const [method] = request.split(" ");
  // An update holds only the edited fields, so that it cannot revert what another tab has saved since.
  const fields = listFields(form).filter((field) => method !== "PUT" || isEdited(field));
  if (fields.length === 0) return toast("Nothing has changed.");
  errors.delete(key);
  clearError(form);
  let reply;
  try {
    reply = await send(request, method === "DELETE" ? undefined : Object.fromEntries(fields.map((field) => [field.name, readValue(field)])));
  } catch (error) {
    errors.set(key, error);
    return showError(form, error);
  }
  await refreshForms(key).catch(() => {
    if (method === "POST") form.reset();
    toast("The change is saved, but this page could not be refreshed.", "bad");
  });
  if (reply.code === 202) toast(reply.message, "bad");
  else toast(method === "DELETE" ? "Deleted." : form.dataset.done ?? "Saved.");
}

// Requests run one at a time, since each ends by replacing the forms.
let queue = Promise.resolve();
document.addEventListener("submit", (event) => {
  const { target: form, submitter: button } = event;
  const key = form.dataset.request;
  if (!key) return;
  event.preventDefault();
  const request = button?.dataset.request ?? key;
  if (pendingKeys.has(key) || request.startsWith("DELETE") && !confirm(`Delete “${form.dataset.name}”? This cannot be undone.`)) return;
  const focusIndex = [...form.elements].indexOf(document.activeElement);
  pendingKeys.add(key);
  form.inert = true;
  queue = queue.then(() => submitForm(key, request)).catch(reportError).then(() => {
    pendingKeys.delete(key);
    const current = findForm(key);
    if (!current) return;
    current.inert = false;
    if (document.activeElement === document.body || current.contains(document.activeElement)) {
      const invalidField = current.querySelector("[aria-invalid]");
      (invalidField ?? current.elements[focusIndex])?.focus({ preventScroll: !invalidField }); // the user may have scrolled on
    }
  });
});

document.addEventListener("input", ({ target: { form } }) => markEdited(form));
addEventListener("beforeunload", (event) => {
  if ($("form.edited")) event.preventDefault();
});
prepareFields();
