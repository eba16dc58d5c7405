// Wiring the page: what happens on each action, and keeping up with the server.

import { StoppedError, ask, coalesced, request } from "./api.js";
import * as classList from "./classes.js";
import { showCohort } from "./cohort.js";
import { $, fail, hex, press, remembered, say, succeed } from "./page.js";
import * as results from "./results.js";
import * as stage from "./stage.js";
import { showKind, showProgress, showStatus } from "./status.js";
import * as tools from "./tools.js";

const POLL_MS = 500;
/** The list of slides and the results are fetched once in this many polls. */
const SLOW_POLLS = 4;

const { layers } = stage;
const { hand } = tools;
let slide = Number(location.hash.slice(1)) || 0;
let state = null;
let status = null;
let changes = Promise.resolve();
/** The places that "Where to label next" has shown since the labels last changed. */
let visited = new Set();

/** Changes reach the server in the order in which they were made. */
function change(job) {
  changes = changes.then(job).then(succeed, fail);
}

function show(next = state) {
  if (state && next.revision !== state.revision) {
    layers.target = null;
    visited = new Set();
    say("advice", next.notice);
    if (status?.can_learn) showProgress("Sharpening…", "working");
  }
  state = next;
  const colours = new Map(state.classes.map(({ number, colour }) => [number, hex(colour)]));
  const chosen = state.classes.find(({ number }) => number === remembered.number) ?? state.classes[0];
  Object.assign(hand, { number: chosen?.number ?? null, colour: colours.get(chosen?.number) ?? "#000" });
  tools.reclassPolygon();
  layers.mpp = state.mpp;
  layers.labels = Object.entries(state.labels).map(([number, rings]) => ({
    path: stage.pathOf(rings, true),
    colour: colours.get(Number(number)),
  }));
  classList.showClasses(state.classes, hand.number);
  say("settings", state.settings);
  $("welcome").hidden = state.classes.length > 0 || state.reviewing;
  [$("undo").disabled, $("redo").disabled] = state.steps.map((count) => !count);
  stage.paint();
}

const redraw = coalesced(async () => {
  if (!stage.isOpen()) return;
  const [asked, revision] = [slide, state.revision];
  const response = await request(`slides/${asked}/overlay/${remembered.kind}`, { box: stage.visibleBox() });
  const box = JSON.parse(response.headers.get("X-Box"));
  const overlay = box && { box, bitmap: await createImageBitmap(await response.blob()) };
  if (asked !== slide) return;
  layers.overlay = overlay;
  stage.paint();
  $("layers").dataset.revision = overlay ? revision : "";
}, fail);

const listSlides = coalesced(async () => {
  showCohort(await ask("cohort"), slide, (index, hasFailed) =>
    change(async () => {
      if (hasFailed) await ask(`slides/${index}/retry`, {});
      await openSlide(index);
    }));
}, fail);

function refresh(next) {
  show(next);
  redraw();
}

async function reload() {
  const asked = slide;
  const next = await ask(`slides/${asked}`);
  if (asked === slide) refresh(next);
}

async function openSlide(index) {
  if (state && index === slide) return;
  const next = await ask(`slides/${index}`);
  tools.finishStrokes();
  hand.slide = null;
  history.replaceState(null, "", `#${(slide = index)}`);
  say("advice", null);
  showProgress("Preparing…", "working");
  classList.showAreas(null);
  await stage.open(slide, next.size, next.tile);
  hand.slide = slide;
  refresh(next);
  listSlides();
}

/** Tells the server what is in view, and notices its progress and other tabs' changes. */
async function update() {
  const [asked, last] = [slide, status];
  const now = await ask(`slides/${asked}/view`, { box: stage.visibleBox() });
  if (asked !== slide || now.revision < state.revision) return;
  status = now;
  if (now.revision > state.revision) change(reload);
  if (now.progress !== last?.progress || now.can_learn !== last?.can_learn) redraw();
  showStatus(now, state);
  classList.showAreas(now.areas, Boolean(state.mpp), now.settled);
  const isMapping = (job) => job?.title === "Mapping all slides" && !job.error;
  if (isMapping(now.job) && now.job.step.startsWith("Mapping") && remembered.awaitsResults) {
    remembered.awaitsResults = false;
    results.openResults();
  }
  if (isMapping(last?.job) && last.job.running && !now.job.running && now.has_results) results.openResults();
}

async function poll(turn = 0) {
  try {
    if (stage.isOpen()) await update();
    if (turn % SLOW_POLLS === 0) listSlides();
    if (turn % SLOW_POLLS === 0 && $("results").open && status?.job?.running) results.refreshResults();
  } catch (error) {
    fail(error);
    if (error instanceof StoppedError) showProgress("Stopped", "stopped");
  }
  setTimeout(poll, POLL_MS, turn + 1);
}

function choose(number) {
  if (number === undefined) return;
  remembered.number = number;
  if (hand.tool !== "polygon") setTool(tools.hasPolygon() ? "polygon" : "brush");
  show();
}

function setTool(tool) {
  press("tools", "tool", (remembered.tool = hand.tool = tool));
}

function setKind(kind) {
  showKind((remembered.kind = kind));
  redraw();
}

function setClass(number, name, colour) {
  change(async () => {
    try {
      remembered.number = (await ask("classes", { number, name, colour })).number;
    } finally {
      await reload();
    }
  });
}

function removeClass(number, into) {
  change(async () => {
    await ask(`classes/${number}/remove`, { into });
    await reload();
  });
}

function step(back) {
  if (back && tools.hasPolygon()) return tools.removeCorner();
  change(async () => {
    const changed = (await ask("steps", { back })).slide;
    await (changed === null || changed === slide ? reload() : openSlide(changed));
  });
}

async function goToNext() {
  const { places, waiting } = await ask("places");
  const key = (place) => `${place.slide} ${place.box}`;
  const place = places.find((candidate) => !visited.has(key(candidate)));
  if (!place) {
    const none = visited.size ? "No other place is in doubt. Press N to start again." : "No place is in doubt.";
    visited = new Set();
    layers.target = null;
    return say("advice", waiting ? "The slides are still being judged. Try again shortly." : none);
  }
  await openSlide(place.slide);
  visited.add(key(place));
  if (remembered.kind === "result") setKind("classes");
  stage.flyTo(place.box);
  say("advice", place.reason);
}

function startJob(name) {
  remembered.awaitsResults = name === "map";
  change(async () => {
    await ask(`jobs/${name}`, {});
    status = { ...status, job: null };
    await update();
  });
}

function setOpacity(value, { remember } = {}) {
  if (remember && value > 0) remembered.opacity = value;
  $("opacity").value = value;
  layers.opacity = value / 100;
  stage.paint();
}

function setSize(value) {
  $("size").value = value;
  remembered.size = hand.size = Number($("size").value);
}

hand.onStroke = (stroke) => {
  const { slide: drawnOn, points, radius, number } = stroke;
  change(async () => {
    try {
      const next = await ask(`slides/${drawnOn}/strokes`, { points, radius, number });
      if (remembered.kind === "result") showKind((remembered.kind = "classes"));
      if (drawnOn === slide) refresh(next);
    } finally {
      tools.forget(stroke);
    }
  });
};
Object.assign(classList.actions, { choose, change: setClass, remove: removeClass });
results.actions.open = (index) => {
  $("results").close();
  change(() => openSlide(index).then(() => setKind("result")));
};

stage.viewer.addHandler("animation-finish", redraw);
stage.viewer.addHandler("tile-loaded", () => ($("viewer").dataset.loaded = true));
$("add").onsubmit = (event) => {
  event.preventDefault();
  setClass(null, $("new-class").value);
  $("add").reset();
  document.activeElement.blur();
};
for (const button of $("tools").children) button.onclick = () => setTool(button.dataset.tool);
for (const button of $("kinds").children) button.onclick = () => setKind(button.dataset.kind);
$("size").oninput = () => setSize($("size").value);
$("opacity").oninput = () => setOpacity(Number($("opacity").value), { remember: true });
$("undo").onclick = () => step(true);
$("redo").onclick = () => step(false);
$("next").onclick = () => change(goToNext);
$("save").onclick = () => startJob("save");
$("map-all").onclick = () => startJob("map");
$("cancel").onclick = () => ask("jobs/cancel", {}).catch(fail);
$("show-results").onclick = results.openResults;
$("error").onclick = () => say("error", null);

const KEYS = {
  m: () => setTool("move"),
  b: () => setTool("brush"),
  p: () => setTool("polygon"),
  e: () => setTool("erase"),
  n: () => $("next").click(),
  a: () => $("new-class").focus(),
  r: () => classList.startRename(hand.number),
  f2: () => classList.startRename(hand.number),
  o: () => setOpacity(layers.opacity ? 0 : remembered.opacity),
  "[": () => setSize(Math.floor(hand.size / 1.25)),
  "]": () => setSize(Math.ceil(hand.size * 1.25)),
  " ": () => (hand.moving = true),
  enter: tools.closePolygon,
  backspace: tools.removeCorner,
  delete: () => (tools.hasPolygon() ? tools.removeCorner() : classList.offerRemoval(hand.number)),
  escape: () => ($("results").open ? $("results").close() : tools.dropPolygon()),
};

addEventListener("keydown", (event) => {
  if (event.target.matches?.("[type=text]") || $("removal").open) return;
  const key = event.key.toLowerCase();
  const pressesButton = key === "enter" && event.target.matches?.("button, a, summary") && !tools.hasPolygon();
  if (event.ctrlKey || event.metaKey) {
    if (key !== "z" && key !== "y") return;
    step(key === "z" && !event.shiftKey);
  } else if (/^[1-9]$/.test(key)) choose(state.classes[key - 1]?.number);
  else if (KEYS[key] && !pressesButton) KEYS[key]();
  else return;
  event.preventDefault();
}, true);
addEventListener("keyup", (event) => event.key === " " && (hand.moving = false), true);
addEventListener("blur", () => (hand.moving = false));
addEventListener("beforeunload", (event) => layers.sketches.length && event.preventDefault());

async function start() {
  setTool(remembered.tool ?? "brush");
  setSize(remembered.size ?? hand.size);
  setOpacity(remembered.opacity ?? 50, { remember: true });
  const isFirstVisit = !remembered.kind;
  showKind((remembered.kind = isFirstVisit || remembered.kind === "result" ? "classes" : remembered.kind));
  await openSlide(slide).catch(() => openSlide(0));
  if (isFirstVisit && state.reviewing) {
    setKind("result");
    results.openResults();
  }
  // The server loads its encoder at the first poll, which would hold up the first picture.
  await new Promise((resolve) => {
    stage.viewer.addOnceHandler("tile-loaded", resolve);
    setTimeout(resolve, 2 * POLL_MS);
  });
  poll();
}

start().catch(fail);
