// Showing what the server says. Names are only ever set as text.

export const $ = (id) => document.getElementById(id);

export const hex = (colour) => `#${colour.map((part) => part.toString(16).padStart(2, "0")).join("")}`;

const RAMPS = { confidence: ["Sure", "Unsure"], unfamiliar: ["Like the labels", "Unlike any"] };

export function say(id, text) {
  $(id).textContent = text ?? "";
  $(id).hidden = !text;
}

export function press(group, key, chosen) {
  for (const button of $(group).children) button.setAttribute("aria-pressed", button.dataset[key] === chosen);
}

export function showKind(kind) {
  press("kinds", "kind", kind);
  $("ramp").hidden = !RAMPS[kind];
  RAMPS[kind]?.forEach((text, end) => ($("ramp").children[end].textContent = text));
}

export function showState(state, slide, chosen, { choose, change }) {
  $("slides").replaceChildren(...state.slides.map((its, n) => new Option(`${its.labelled ? "● " : ""}${its.name}`, n)));
  $("slides").value = slide;
  $("unit").textContent = state.mpp ? "mm²" : "px";
  $("welcome").hidden = state.classes.length > 0;
  [$("undo").disabled, $("redo").disabled] = state.steps.map((count) => !count);
  state.classes.forEach(({ name, colour }, number) => {
    const row = $("classes").children[number] ?? addRow(number, choose, change);
    const [swatch, title] = row.children;
    row.setAttribute("aria-current", number === chosen);
    swatch.value = hex(colour);
    if (title.readOnly) title.value = name;
  });
}

function addRow(number, choose, change) {
  const row = $("classes").appendChild($("class-row").content.firstElementChild.cloneNode(true));
  const [swatch, title, , key] = row.children;
  const send = () => change(number, title.value, swatch.value.match(/\w\w/g).map((part) => parseInt(part, 16)));
  key.textContent = number < 9 ? number + 1 : "";
  row.onclick = () => choose(number);
  swatch.onchange = title.onchange = send;
  title.ondblclick = () => Object.assign(title, { readOnly: false }).select();
  title.addEventListener("keydown", (event) => event.key === "Enter" && title.blur());
  title.onblur = () => (title.readOnly = true);
  return row;
}

export function showSummary({ has_model, areas, unfamiliar, accuracy, expected }, scaled) {
  const total = areas.reduce((sum, area) => sum + area, 0);
  const amount = (area) => (scaled ? area.toFixed(2) : Math.round(area).toLocaleString("en"));
  areas.forEach((area, number) => {
    const output = $("classes").children[number]?.querySelector("output");
    if (output) output.value = area === null ? "" : `${amount(area)} · ${Math.round((100 * area) / (total || 1))}%`;
  });
  $("unfamiliar").hidden = !unfamiliar;
  $("unfamiliar").lastElementChild.value = amount(unfamiliar);
  $("accuracy").textContent = accuracy?.map((end) => `${Math.round(100 * end)}%`).join(" to ") ?? "";
  $("expected").textContent = expected.join(" ") || "Draw each class in a few places to learn it.";
  $("next").disabled = $("save").disabled = !has_model;
}

export function showProgress({ patches, ready, windows }, state, hasOverlay) {
  const percent = Math.floor((100 * ready) / patches);
  const stage = patches === null ? "Preparing…" : !patches ? "No tissue found" : `Reading tissue: ${percent}%`;
  $("progress").textContent = ready && ready === patches ? "Ready" : stage;
  const undrawn = state.classes.find((_, number) => !windows[number] && !state.labels[number]);
  const hint = undrawn ? `Choose ${undrawn.name}, and brush over some of it.` : "Add a second class.";
  const isWaiting = state.classes.length > 1 && !undrawn;
  say("hint", !hasOverlay && state.classes.length && !isWaiting ? hint : null);
}
