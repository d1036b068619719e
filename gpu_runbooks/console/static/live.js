// Refreshes the elements marked data-live from the server. Every page also works without this script.
const EVERY_MS = 3000;
const TIMEOUT_MS = 15000;
// Buttons that have just changed or moved are disabled this long, so that a click meant for the old ones does nothing.
const SETTLE_MS = 1500;

const drawn = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part, part.outerHTML]));
const stale = document.getElementById("stale");
let freshAt = new Date();
let firstRequest = requestShown();

function redraw(part, fresh) {
  const opened = [...part.querySelectorAll("details[open]")].map((it) => it.id);
  const comment = part.querySelector("textarea");
  const wasTyping = comment === document.activeElement;
  const scrolled = part.querySelector(".wide")?.scrollLeft;
  part.className = fresh.className;
  part.replaceChildren(...fresh.childNodes);
  for (const details of part.querySelectorAll("details")) details.open = opened.includes(details.id);
  if (comment) part.querySelector("textarea")?.replaceWith(comment);
  if (wasTyping) comment.focus();
  part.querySelector(".wide")?.scrollTo(scrolled, 0);
}

function placesOfButtons() {
  return new Map([...document.querySelectorAll("[data-live] button")].map((it) => [it, it.getBoundingClientRect().top]));
}

function settleButtons(before) {
  for (const [button, place] of placesOfButtons()) {
    if (before.get(button) === place) continue;
    button.disabled = true;
    setTimeout(() => (button.disabled = false), SETTLE_MS);
  }
}

function requestShown() {
  return document.querySelector("[name=approval]")?.value;
}

// Hide the buttons when a new approval request replaces the one on screen, so that nobody approves a plan unread.
function withholdNewRequest() {
  const request = requestShown();
  firstRequest ??= request;
  if (!request || request === firstRequest) return;
  document.getElementById("replaced").hidden = false;
  document.querySelector("#decision .buttons").hidden = true;
}

function holdsSelection(part) {
  const selection = getSelection();
  return !selection.isCollapsed && part.contains(selection.anchorNode) && !part.querySelector("form");
}

async function refresh() {
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (answer.redirected) return location.reload(); // Signed out.
  if (!answer.ok) throw new Error(answer.statusText);
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  document.title = page.title;
  const places = placesOfButtons();
  for (const [part, before] of drawn) {
    const fresh = page.getElementById(part.id);
    if (fresh && fresh.outerHTML !== before && !holdsSelection(part)) {
      drawn.set(part, fresh.outerHTML);
      redraw(part, fresh);
    }
  }
  withholdNewRequest();
  settleButtons(places);
}

async function keepFresh() {
  try {
    await refresh();
    freshAt = new Date();
    stale.hidden = true;
  } catch {
    stale.textContent = `The service does not answer. This page is from ${freshAt.toISOString().slice(11, 19)} UTC.`;
    stale.hidden = false;
  }
  setTimeout(keepFresh, EVERY_MS);
}

if (drawn.size) setTimeout(keepFresh, EVERY_MS);
