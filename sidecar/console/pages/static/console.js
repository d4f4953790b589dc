// Clicks and keys. Elements say what they do in `data-` attributes.

import { all, go, justShifted, one, refresh, settle, toast } from "./live.js";
import { watchSliders } from "./sliders.js";

let busy = false;

// Keys pressed before the next thing is shown are dropped, so none lands on something unseen.
async function alone(work) {
  if (busy) return;
  busy = true;
  try {
    await work();
  } catch (error) {
    toast(`That may not have gone through: ${error.message}`, true);
  }
  busy = false;
}

async function post(url, form) {
  const reply = await fetch(url, {
    method: "POST",
    headers: { "X-CSRF-Token": localStorage.getItem("graygate-csrf") ?? "" },
    body: new URLSearchParams(form ? new FormData(form) : []),
  });
  const answer = await reply.json();
  if (answer.leave) return location.assign(answer.leave);
  const dialog = form?.closest("dialog");
  if (answer.error && dialog) {
    Object.assign(one("[role=alert]", dialog), { textContent: answer.error, hidden: false });
    one("#force").hidden = !answer.unproven;
    return;
  }
  dialog?.close();
  await (answer.go ? go(answer.go) : refresh({ asked: true }));
  if (answer.error || answer.said) toast(answer.error ?? answer.said, Boolean(answer.error));
}

const actions = {
  close: (button) => button.closest("dialog").close(),
  help: () => one("#help").showModal(),
  theme() {
    const root = document.documentElement;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const other = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    root.dataset.theme = other === system ? "" : other;
    localStorage.setItem("graygate-theme", root.dataset.theme);
  },
  mode({ dataset: { mode, policy, version = "" } }) {
    const dialog = one("#mode");
    const form = one("form", dialog);
    form.reset();
    for (const [name, value] of Object.entries({ mode, policy, version })) form.elements[name].value = value;
    const subject = policy === "*" ? "every policy" : `${policy} ${version.slice(0, 8)}`.trim();
    one("h2", dialog).textContent = `Set ${subject} to ${mode}?`;
    for (const each of all("[data-for]", dialog)) each.hidden = each.dataset.for !== mode;
    for (const each of all("[role=alert], #force", dialog)) each.hidden = true;
    dialog.showModal();
  },
};

// Changes some of the address's fields, and starts again from the first page.
function filter(fields) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of [["before", ""], ["skip", ""], ...fields]) {
    value ? query.set(name, value) : query.delete(name);
  }
  location.assign(`?${query}`);
}

document.addEventListener("click", (event) => {
  const control = event.target.closest("button, a[data-swap]");
  if (!control) return;
  const { action, post: url, swap } = control.dataset;
  if (action) actions[action](control);
  if (swap !== undefined) {
    event.preventDefault();
    alone(() => go(control.href));
  }
  if (!url) return;
  if (event.detail && control.closest(".hold") && justShifted()) {
    return toast("The list has just moved. Check the call, and click again.", true);
  }
  alone(() => post(url));
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.dataset.post) alone(() => post(form.dataset.post, form));
  else if ("filter" in form.dataset) filter(new FormData(form));
  else return;
  event.preventDefault();
});

document.addEventListener("change", ({ target }) => {
  if (target.id === "scope") filter([["scope", decodeURIComponent(target.value)]]);
  else if (target.matches("[data-filter] select")) target.form.requestSubmit();
});

function select(step) {
  const items = all("[data-item]");
  const place = items.indexOf(document.activeElement.closest("[data-item]"));
  const inView = items.find((each) => each.getBoundingClientRect().bottom > 0);
  const next = place < 0 ? inView : items[place + step];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "nearest" });
}

document.addEventListener("keydown", (event) => {
  const typing = event.target.matches("input:not([type=range]), select");
  if (event.key === "Escape") event.target.blur();
  if (typing || event.ctrlKey || event.metaKey || event.altKey || one("dialog[open]")) return;
  if (event.key === "j" || event.key === "k") return select(event.key === "j" ? 1 : -1);
  const item = document.activeElement.closest("[data-item]");
  const control = all("[data-key]").find(
    (each) => each.dataset.key === event.key && [null, item].includes(each.closest("[data-item]")),
  );
  if (!control || event.repeat) return;
  event.preventDefault();
  control.matches("input") ? control.select() : control.click();
});

if (one("#thresholds")) watchSliders(one("#thresholds"));
settle(0);
