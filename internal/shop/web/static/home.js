import { $, element, fetchPage, loadVisitor, send, toast } from "./shop.js";

const narrow = matchMedia("(max-width: 50rem)");
narrow.onchange = () => ($(".tree").open = !narrow.matches);
narrow.onchange();

// Ask for this page again, and swap in the parts that have changed. Nearly always it comes from the cache.
let latest = 0;
async function refresh() {
  const turn = ++latest;
  const { response, page } = await fetchPage();
  if (turn !== latest) return;
  if (response.status === 404) location.assign("/"); // this category has been hidden
  if (!response.ok) return;
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh.innerHTML !== part.innerHTML) part.replaceChildren(...fresh.childNodes);
  }
  $("#cache-status").textContent = `Cache-Status: ${response.headers.get("Cache-Status")}`;
}

async function refreshRanking() {
  const { data: ranking } = await send("GET /ranking").catch(() => ({}));
  $("#ranking").dataset.empty = ranking ? "Nothing is sold yet." : "The ranking is unavailable at the moment.";
  $("#ranking").replaceChildren(...(ranking ?? []).map(({ product, units }) =>
    element("li", "", product.name, " ", element("span", "note", `${units} sold`))));
  if (!ranking && $("#outage").hidden) await loadVisitor(); // sessions are in the same Redis
}

if (!matchMedia("(prefers-reduced-motion)").matches) {
  setInterval(() => {
    for (const carousel of document.querySelectorAll(".carousel:not(:hover, :focus)")) {
      const next = carousel.scrollLeft + carousel.clientWidth;
      carousel.scrollTo({ left: next < carousel.scrollWidth - 20 ? next : 0, behavior: "smooth" });
    }
  }, 6000);
}

// An order keeps its id until its outcome is known, so that a second try after a failure counts once.
const requestIDs = new Map();
const pendingProducts = new Set();
document.addEventListener("submit", async (event) => {
  const product = event.target.dataset.buy;
  if (!product) return;
  event.preventDefault();
  if (pendingProducts.has(product)) return;
  pendingProducts.add(product);
  if (!requestIDs.has(product)) requestIDs.set(product, crypto.getRandomValues(new Uint32Array(3)).join("-"));
  try {
    await send(`POST /products/${product}/orders`, { request_id: requestIDs.get(product) });
    requestIDs.delete(product);
    toast("Bought. The database has your order.");
  } catch (error) {
    const isRefused = error.code < 500;
    if (isRefused) requestIDs.delete(product);
    if (error.code === 401) location.assign("/login");
    else toast(isRefused ? error.message : "The order could not be confirmed. Try again shortly: it will count only once.", "bad");
  }
  pendingProducts.delete(product);
  await refresh().catch(() => {}); // keepFresh tries again
});

// The list is disabled until the visitor's province is known.
const select = $("#province");
let savedProvince;
async function loadProvince() {
  if (savedProvince !== undefined) return;
  const [provinces, visitor] = await Promise.all([send("GET /provinces"), send("GET /me")]).catch(() => []);
  select.options[0].text = visitor ? "Choose a province" : "Unavailable";
  if (!visitor) return;
  for (const { code, name } of provinces.data) select.add(new Option(name, code));
  select.value = savedProvince = visitor.data.province;
  select.disabled = false;
}

select.addEventListener("change", async () => {
  try {
    savedProvince = (await send("PUT /me", { province: Number(select.value) })).data.province;
    toast("Saved in your session.");
  } catch (error) {
    select.value = savedProvince;
    toast(error.message, "bad");
  }
});

async function keepFresh() {
  if (!document.hidden) await Promise.allSettled([refresh(), refreshRanking(), loadProvince()]); // the next attempt may succeed
  setTimeout(keepFresh, 1000);
}
keepFresh();

new BroadcastChannel("notices").onmessage = ({ data: { isListening, notice } }) => {
  $("#notices").classList.toggle("listening", isListening);
  $("#notices-paused").hidden = isListening;
  if (!notice) return;
  $("#notices").prepend(element("li", "", element("span", "tag", notice.channel), " ", notice.text));
  $("#notices").children[6]?.remove();
};
new SharedWorker("/static/notices.js");
