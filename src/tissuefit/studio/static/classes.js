// The list of classes, with their areas, and the dialog that merges or deletes one.

import { $, area, fromTemplate, hex, percent } from "./page.js";

/** What the list asks for. `main.js` fills these in. */
export const actions = { choose: null, change: null, remove: null };

const rows = new Map();
let classes = [];

export function showClasses(latest, chosen) {
  classes = latest;
  for (const [number, row] of rows) {
    if (classes.some((known) => known.number === number)) continue;
    row.remove();
    rows.delete(number);
  }
  classes.forEach(({ number, name, colour }, place) => {
    const row = rows.get(number) ?? newRow(number);
    if ($("classes").children[place] !== row) $("classes").insertBefore(row, $("classes").children[place] ?? null);
    row.setAttribute("aria-current", number === chosen);
    row.querySelector("[type=color]").value = hex(colour);
    row.querySelector(".name").textContent = name;
    row.querySelector("kbd").textContent = place < 9 ? place + 1 : "";
  });
}

/** Shares are of the classes' own tissue, as in the tables. Unfamiliar's is of all the tissue. */
export function showAreas(areas, scaled, settled) {
  const total = Object.values(areas?.classes ?? {}).reduce((sum, amount) => sum + amount, 0);
  const describe = (amount, whole) => `${area(amount, scaled)} · ${percent(amount / (whole || 1))}`;
  for (const [number, row] of rows) {
    const amount = areas?.classes[number];
    row.querySelector("output").value = amount === undefined ? "" : describe(amount, total);
  }
  $("unfamiliar").hidden = !areas?.unfamiliar;
  if (areas) $("unfamiliar").querySelector("output").value = describe(areas.unfamiliar, total + areas.unfamiliar);
  $("class-list").classList.toggle("outdated", !settled);
}

export function startRename(number) {
  const row = rows.get(number);
  if (!row) return;
  const [title, input] = [row.querySelector(".name"), row.querySelector("[type=text]")];
  [title.hidden, input.hidden, input.value] = [true, false, title.textContent];
  input.focus();
  input.select();
}

export function offerRemoval(number) {
  const chosen = classes.find((known) => known.number === number);
  if (!chosen) return;
  const others = classes.filter((known) => known !== chosen);
  $("removed-name").textContent = chosen.name;
  $("merge-into").replaceChildren(...others.map((known) => new Option(known.name, known.number)));
  $("merge").disabled = !others.length;
  $("merge").onclick = () => actions.remove(number, Number($("merge-into").value));
  $("delete").onclick = () => actions.remove(number, null);
  $("removal").showModal();
}

function newRow(number) {
  const row = fromTemplate("class-row");
  rows.set(number, row);
  const [swatch, title, input] = ["[type=color]", ".name", "[type=text]"].map((part) => row.querySelector(part));
  const send = (name) => actions.change(number, name, swatch.value.match(/\w\w/g).map((part) => parseInt(part, 16)));
  row.onclick = () => actions.choose(number);
  row.querySelector(".remove").onclick = () => offerRemoval(number);
  swatch.onchange = () => send(title.textContent);
  title.ondblclick = () => startRename(number);
  input.onkeydown = ({ key }) => {
    if (key === "Escape") input.value = title.textContent;
    if (key === "Escape" || key === "Enter") input.blur();
  };
  input.onblur = () => {
    [title.hidden, input.hidden] = [false, true];
    if (input.value !== title.textContent) send(input.value);
  };
  return row;
}
