// Keeps a page current by fetching it again and patching what differs. Without it the pages still work.
const EVERY_MS = 5000;
const PATIENCE_MS = 8000; // an answer that takes longer must not leave the page looking live
const TIMELINE_EVERY_MS = 60000;
let timelineDueAt = Date.now() + TIMELINE_EVERY_MS;
let timer;
let busy = false;

const stageOf = (page) => page.querySelector("[data-stage]")?.dataset.stage;
const showStale = (stale) => (document.getElementById("stale").hidden = !stale);

// Not `reload`, which would send a form again.
function loadAgain(address = location.pathname + location.search) {
  document.body.hidden = true;
  location.replace(address);
}

// Changes `shown` in place, so that focus, selected text and scrolling survive. Children pair up by id, or in order.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) return void (shown.nodeValue = fresh.nodeValue);
  if (fresh.hasAttribute("data-keep")) return;
  for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) shown.setAttribute(name, value);

  const kindOf = (node) => `${node.nodeName} ${node.id ?? ""}`;
  const unused = Map.groupBy(shown.childNodes, kindOf);
  const children = [...fresh.childNodes].map((child) => {
    const twin = unused.get(kindOf(child))?.shift();
    if (twin) patch(twin, child);
    return twin ?? child;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  let next = shown.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else shown.insertBefore(child, next);
  }
}

async function refresh() {
  const url = new URL(location.href);
  const withTimeline = Date.now() >= timelineDueAt;
  url.searchParams.set("timeline", withTimeline);
  const answer = await fetch(url, { signal: AbortSignal.timeout(30000) });
  const was = document.body.dataset;
  // A document has no `who`, so an error page that stands in for one knows it by its status and type.
  const isHtml = answer.headers.get("content-type")?.startsWith("text/html");
  if (was.refresh === "reload" && answer.redirected) return loadAgain(answer.url); // a sign-in link works only once
  if (was.refresh === "reload" && answer.status === 200 && isHtml) return loadAgain();
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  const is = page.body.dataset;
  // Without `who` the answer is not ours, but a proxy's.
  if (answer.status >= 500 || answer.status === 429 || is.who === undefined) throw new Error(`status ${answer.status}`);
  // Another tab has signed out or in, or this page has become an error or has stopped being one.
  if (is.who !== was.who || is.refresh !== was.refresh) return loadAgain();

  const timelineIsOld = !withTimeline && stageOf(page) !== stageOf(document);
  const focused = document.activeElement;
  patch(document.body, page.body);
  if (focused !== document.activeElement) focused.focus({ preventScroll: true }); // its row has moved
  if (withTimeline) timelineDueAt = Date.now() + TIMELINE_EVERY_MS;
  if (timelineIsOld) {
    timelineDueAt = 0;
    await refresh();
  }
}

async function tick(patienceMs = PATIENCE_MS) {
  if (busy || document.hidden || document.body.hidden) return; // the last while `loadAgain` waits for its page
  busy = true;
  clearTimeout(timer);
  const slow = setTimeout(showStale, patienceMs, true);
  showStale(await refresh().then(() => false, () => true));
  clearTimeout(slow);
  busy = false;
  timer = setTimeout(tick, EVERY_MS);
}

if (document.body.dataset.refresh) {
  timer = setTimeout(tick, EVERY_MS);
  // A hidden tab does not refresh, so it is old when it comes back.
  document.addEventListener("visibilitychange", () => tick(PATIENCE_MS / 4));
  // Back may bring a page out of the browser's memory, after its reader has signed out.
  addEventListener("pageshow", (event) => event.persisted && loadAgain());
}
