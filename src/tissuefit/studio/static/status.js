// Showing how far the server's work has come: the map, its accuracy, the model file and any job.

import { $, percent, press, say } from "./page.js";

const RAMPS = { confidence: ["Sure", "Unsure"], unfamiliar: ["Like the labels", "Unlike any"] };
const SAVED = {
  current: (path) => `Saved ${path}`,
  outdated: () => "model.tfit is out of date. Save again to include your changes.",
  earlier: () => "model.tfit is from an earlier start. Save to be sure that it is up to date.",
};

export function showKind(kind) {
  press("kinds", "kind", kind);
  $("ramp").hidden = !RAMPS[kind];
  RAMPS[kind]?.forEach((text, end) => ($("ramp").children[end].textContent = text));
}

export function showProgress(text, phase) {
  $("progress").textContent = text;
  $("progress").dataset.phase = phase;
}

export function showStatus(status, state) {
  const { can_learn, job, saved } = status;
  showProgress(...progressOf(status));
  showAccuracy(status);
  say("failure", status.error ?? job?.error);
  $("next").disabled = !can_learn;
  $("save").disabled = $("map-all").disabled = !can_learn || Boolean(job?.running);
  $("show-results").hidden = $("kinds").lastElementChild.hidden = !status.has_results;

  $("job").hidden = !job?.running;
  if (job?.running) {
    $("job-step").textContent = [job.title, job.step].filter(Boolean).join("\n");
    if (job.share === null) $("job-bar").removeAttribute("value");
    else $("job-bar").value = job.share;
  }
  const message = saved && [SAVED[saved.state](saved.path), saved.warning].filter(Boolean).join("\n");
  say("saved", !job?.running && message);
  $("saved").classList.toggle("warning", saved?.state !== "current" || Boolean(saved.warning));

  const undrawn = state.classes.find(({ number }) => !state.labels[number]);
  const hint = undrawn ? `Choose ${undrawn.name}, and brush over some of it.` : "Add a second class.";
  say("hint", !can_learn && status.tiles && state.classes.length && hint);
}

function progressOf({ error, tiles, done, can_learn, settled }) {
  if (error) return ["Failed", "stopped"];
  if (tiles === null) return ["Preparing…", "working"];
  if (!tiles) return ["No tissue found", "idle"];
  const sharpening = can_learn && !settled ? ["Sharpening…"] : [];
  const reading = done < tiles ? [`Reading tissue: ${Math.floor((100 * done) / tiles)}%`] : [];
  if (reading.length || sharpening.length) return [[...reading, ...sharpening].join(" · "), "working"];
  return can_learn ? ["Settled", "settled"] : ["Ready", "idle"];
}

function showAccuracy({ accuracy, can_learn, testing }) {
  const waiting = can_learn && testing ? "It is tested once the map has settled." : null;
  say("accuracy", accuracy?.interval?.map(percent).join(" to "));
  $("expected").textContent = accuracy?.text ?? waiting ?? "To test the model, draw each class in places that are 0.5 mm or more apart, or on a second slide.";
  $("accuracy-section").classList.toggle("outdated", Boolean(accuracy && waiting));
}
