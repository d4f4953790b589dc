// Keeps the page current by fetching it again and swapping the parts marked `data-live`.

export const one = (selector, root = document) => root.querySelector(selector);
export const all = (selector, root = document) => [...root.querySelectorAll(selector)];

const title = document.title;
let timer;
let latest = 0;
let clockOffset = 0;
let shiftedAt = -Infinity;

export async function fetchPage(url, signal) {
  const reply = await fetch(url, { signal });
  if (reply.status === 401) location.reload();
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (!reply.ok) throw new Error(one("#trouble", page)?.textContent ?? reply.statusText);
  return page;
}

export function toast(text, bad = false) {
  const note = one("#toast");
  note.textContent = text;
  note.className = bad ? "bad" : "";
  note.getAnimations().forEach((each) => each.cancel());
  note.animate({ opacity: [1, 1, 0], offset: [0, 0.9, 1] }, bad ? 8000 : 3000);
}

// Whether rows have just moved, so that a click may have been meant for another.
export const justShifted = () => performance.now() - shiftedAt < 700;

const places = (part) => new Map(all("[data-item]", part).map((each) => [each.id, each.offsetTop]));

function swap(part, fresh) {
  const focused = part.contains(document.activeElement) && document.activeElement.id;
  const before = places(part);
  part.replaceWith(fresh);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  const after = places(fresh);
  const moved = [...before].some(([id, top]) => after.get(id) !== top);
  if (moved && after.size) shiftedAt = performance.now();
}

// What someone is reading, selecting or pointing at stays put.
function inUse(part) {
  const selection = getSelection();
  if (!selection.isCollapsed && part.contains(selection.anchorNode)) return true;
  return !("urgent" in part.dataset) && one("tr:hover, tr:focus, .plot:hover", part);
}

export async function refresh({ asked = false } = {}) {
  const [turn, began] = [++latest, performance.now()];
  clearTimeout(timer);
  let [state, look] = ["Live", ""];
  try {
    const page = await fetchPage(location.href, AbortSignal.timeout(30000));
    if (turn !== latest) return;
    for (const part of all("[data-live]")) {
      const fresh = page.getElementById(part.id);
      if (!fresh || fresh.isEqualNode(part)) continue;
      if (asked || !inUse(part)) swap(part, fresh);
      else [state, look] = ["Paused while you read", "paused"];
    }
  } catch (error) {
    [state, look] = [`Not updating. ${error.message}`, "bad"];
  }
  if (turn !== latest) return;
  const pulse = one("#pulse");
  if (pulse.textContent !== state) pulse.textContent = state;
  pulse.className = look;
  settle(performance.now() - began);
}

// Shows another address in place, which is quicker for a run of labels than loading it.
export async function go(url) {
  latest++;
  try {
    const main = one("main", await fetchPage(url));
    one("main").replaceWith(main);
  } catch {
    return location.assign(url);
  }
  history.replaceState(null, "", url);
  scrollTo(0, 0);
  settle(0);
}

// A page that is slow to make is asked for less often.
export function settle(took) {
  const waiting = Number(one("#nav").dataset.waiting);
  document.title = waiting ? `(${waiting}) ${title}` : title;
  const urgent = one("[data-urgent]");
  if (urgent) clockOffset = urgent.dataset.now - Date.now() / 1000;
  countDown();
  clearTimeout(timer);
  if (one("[data-reload]")) timer = setTimeout(() => go(location.href), 300);
  else timer = setTimeout(refresh, urgent ? Math.max(1000, 3 * took) : Math.max(3000, 20 * took));
}

function countDown() {
  for (const clock of all("[data-expires]")) {
    const left = Math.max(clock.dataset.expires - Date.now() / 1000 - clockOffset, 0);
    one("progress", clock).value = left;
    one("span", clock).textContent = `${Math.ceil(left)} s left`;
    clock.classList.toggle("short", left < 10);
  }
}

setInterval(countDown, 250);
