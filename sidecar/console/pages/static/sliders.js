// The server works out what other thresholds would change, with the function that decides verdicts.

import { all, fetchPage, one, toast } from "./live.js";

export function watchSliders(form) {
  const { block_below: low, allow_above: high } = form.elements;
  let asking = false;

  const address = () => `${form.dataset.source}&${new URLSearchParams(new FormData(form))}`;

  // One request at a time, and then another if a slider has moved meanwhile.
  async function ask() {
    for (const output of all("output", form)) output.value = one("input", output.closest("label")).value;
    if (asking) return;
    asking = true;
    try {
      for (let shown; shown !== address(); ) {
        shown = address();
        const page = await fetchPage(shown);
        for (const id of ["#histogram", "#what-if"]) one(id).replaceChildren(...one(id, page).children);
      }
    } catch (error) {
      toast(error.message, true);
    }
    asking = false;
  }

  form.addEventListener("input", ({ target }) => {
    target.value = target.valueAsNumber.toFixed(2);
    if (low.valueAsNumber > high.valueAsNumber) low.value = high.value = target.value;
    ask();
  });
  form.addEventListener("reset", () => setTimeout(ask));
  ask();
}
