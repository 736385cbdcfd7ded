// What every page shares. Text from the server goes into the page as text, never as HTML.

export const $ = (selector) => document.querySelector(selector);

export function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

// send makes a request such as "PUT /products/1" and returns the reply. It throws an Error with the reply's fields.
export async function send(request, body) {
  const [method, path] = request.split(" ");
  let reply;
  try {
    reply = await (await fetch(path, { method, body: body && JSON.stringify(body) })).json();
  } catch {
    throw new Error("the shop cannot be reached; try again shortly");
  }
  if (reply.code >= 400) throw Object.assign(new Error(), reply);
  return reply;
}

// fetchPage requests the current page again.
export async function fetchPage() {
  const response = await fetch(location.href);
  return { response, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}

export function toast(text, kind = "") {
  const node = element("p", kind, text);
  $("#toasts").append(node);
  setTimeout(() => node.remove(), 5000);
}

// The pages are the same for everyone, so that they can be cached. Who is logged in is requested separately.
// loadVisitor retries while that is unknown.
let retryTimer;
export async function loadVisitor() {
  const { data: visitor, message } = await send("GET /me").catch((error) => error);
  $("#login").hidden = !visitor || Boolean(visitor.user);
  $("#logout").hidden = !visitor?.user;
  $("#who").textContent = visitor?.user?.name ?? "";
  $("#account-unknown").hidden = $("#outage").hidden = Boolean(visitor);
  $("#outage").textContent = visitor ? "" : `${message}.`;
  clearTimeout(retryTimer);
  if (!visitor) retryTimer = setTimeout(loadVisitor, 2000);
}
loadVisitor();
document.addEventListener("visibilitychange", () => document.hidden || loadVisitor());

// The back/forward cache restores a page as it was left, perhaps before a logout.
addEventListener("pageshow", (event) => {
  if (!event.persisted) return;
  document.body.hidden = true;
  location.reload();
});

// The second click of a double click can come after the first one's request has finished.
document.addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });

// A form with data-send="METHOD /path" is sent as JSON, and then leads to the page in data-next.
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.send) return;
  event.preventDefault();
  if (form.inert) return;
  form.inert = true;
  try {
    await send(form.dataset.send, Object.fromEntries(new FormData(form)));
    location.assign(form.dataset.next);
  } catch (error) {
    toast(error.message, "bad");
    form.inert = false;
    event.submitter?.focus();
  }
});
