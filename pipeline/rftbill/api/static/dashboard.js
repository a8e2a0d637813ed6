// Keeps the parts marked `data-live` current by fetching the page again. Without it the pages still work.
const EVERY_MS = 5000;
const TIMELINE_EVERY_MS = 60000;
let timelineDueAt = Date.now() + TIMELINE_EVERY_MS;

const stageOf = (page) => page.querySelector("[data-stage]")?.dataset.stage;

async function refresh() {
  const url = new URL(location.href);
  const withTimeline = Date.now() >= timelineDueAt;
  url.searchParams.set("timeline", withTimeline);
  const answer = await fetch(url, { signal: AbortSignal.timeout(30000) });
  if (answer.status === 401) return location.reload();
  if (!answer.ok) throw new Error(`status ${answer.status}`);

  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  const timelineIsOld = !withTimeline && stageOf(page) !== stageOf(document);
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const shown = document.getElementById(fresh.id);
    // Left alone when nothing changed, so that focus and selected text survive.
    if (shown && !shown.isEqualNode(fresh)) shown.replaceWith(fresh);
  }
  if (withTimeline) timelineDueAt = Date.now() + TIMELINE_EVERY_MS;
  if (timelineIsOld) {
    timelineDueAt = 0;
    await refresh();
  }
}

async function tick() {
  if (!document.hidden) {
    document.getElementById("stale").hidden = await refresh().then(() => true, () => false);
  }
  setTimeout(tick, EVERY_MS);
}

if (document.querySelector("[data-live]")) setTimeout(tick, EVERY_MS);
