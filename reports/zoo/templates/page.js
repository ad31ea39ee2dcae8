"use strict";
const table = document.querySelector(".models");
const [filter, state, matches] = ["filter", "state", "matches"].map((id) => document.getElementById(id));
const headers = [...table.tHead.rows[0].cells];
const models = [...table.tBodies].map((body) => {
  const cells = body.rows[0].cells;
  return { body, cells, name: cells[0].textContent.toLowerCase() };
});
const collator = new Intl.Collator("en", { numeric: true });
const states = [...state.options].map((option) => option.value);

function keyOf(model, column) {
  if (column === 0) return model.name;
  if (column === 1) return states.indexOf(model.body.dataset.state);
  return parseFloat(model.cells[column].dataset.key);
}

// Names and statuses go up at first, and figures down. Empty cells always come last.
function sortBy(header, column) {
  const now = header.getAttribute("aria-sort");
  const up = now ? now === "descending" : column < 2;
  for (const other of headers) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", up ? "ascending" : "descending");
  const compare = column === 0 ? collator.compare : (a, b) => a - b;
  const keyed = models.map((model) => [keyOf(model, column), model.body]);
  keyed.sort(([a], [b]) => Number.isNaN(a) - Number.isNaN(b) || (up ? compare(a, b) : compare(b, a)));
  // Emptied at once: moving the rows out one by one takes quadratic time.
  table.replaceChildren(table.tHead);
  table.append(...keyed.map(([, body]) => body));
}

function applyFilter() {
  const text = filter.value.trim().toLowerCase();
  let count = 0;
  for (const { body, name } of models) {
    const shown = name.includes(text) && (!state.value || body.dataset.state === state.value);
    if (body.hidden === shown) body.hidden = !shown;
    count += shown;
  }
  matches.value = count === models.length ? "" : `${count} of ${models.length}`;
}

headers.forEach((header, column) => {
  const button = document.createElement("button");
  button.append(...header.childNodes);
  button.addEventListener("click", () => sortBy(header, column));
  header.append(button);
});
filter.addEventListener("input", applyFilter);
state.addEventListener("change", applyFilter);
// A link must not lead to a model that the filter hides.
document.addEventListener("click", (event) => {
  if (!event.target.closest("a.name")) return;
  filter.value = state.value = "";
  applyFilter();
});
document.getElementById("controls").hidden = false;
