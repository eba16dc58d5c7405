// The list of slides with their states, and the notices about them.

import { address } from "./api.js";
import { $, element, fromTemplate, percent } from "./page.js";

/** Below this share, unfamiliar tissue is not worth a mention. Above the second, the map is useless. */
const SOME_UNFAMILIAR = 0.1;
const MOSTLY_UNFAMILIAR = 0.5;

export function showCohort({ slides, notices }, current, open) {
  slides.forEach((slide, place) => {
    const row = $("slides").children[place] ?? $("slides").appendChild(newRow(slide, open));
    const unfamiliar = slide.unfamiliar >= SOME_UNFAMILIAR && `${percent(slide.unfamiliar)} unfamiliar`;
    const states = slide.error ? [`Failed. ${slide.error}`] : [slide.labelled && "Labelled", slide.blank && "No tissue", unfamiliar];
    row.querySelector(".state").textContent = states.filter(Boolean).join(" · ");
    row.classList.toggle("bad", Boolean(slide.error) || slide.unfamiliar > MOSTLY_UNFAMILIAR);
    row.dataset.failed = Boolean(slide.error);
    row.setAttribute("aria-current", slide.index === current);
  });
  const failed = slides.filter((slide) => slide.error).length;
  $("slide-count").textContent = `${slides.length}${failed ? `, ${failed} failed` : ""}`;
  const list = $("notices").querySelector("ul");
  if (list.textContent !== notices.join("")) list.replaceChildren(...notices.map((text) => element("li", {}, text)));
  $("notices").hidden = !notices.length;
}

function newRow({ index, name, patient }, open) {
  const row = fromTemplate("slide-row");
  const picture = row.querySelector("img");
  row.querySelector(".name").textContent = name;
  row.querySelector(".patient").textContent = patient ?? "";
  row.disabled = picture.hidden = index === undefined;
  if (!row.disabled) picture.src = address(`slides/${index}/thumbnail`);
  row.onclick = () => open(index, row.dataset.failed === "true");
  return row;
}
