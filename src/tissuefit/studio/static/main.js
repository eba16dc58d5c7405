// Wiring the page: what happens on each action, and keeping up with the server.

import { ask, coalesced, request } from "./api.js";
import { $, hex, press, say, showKind, showProgress, showState, showSummary } from "./panel.js";
import * as stage from "./stage.js";
import { finish, forget, hand } from "./tools.js";

const POLL_MS = 600;
/** The summary takes longer than the overlay, so it waits for a pause in the drawing. */
const PAUSE_MS = 350;
const SUMMARY_EVERY_MS = 4000;

const { layers } = stage;
let slide = Number(location.hash.slice(1)) || 0;
let state = null;
let kind = "classes";
let changes = Promise.resolve();
let pause = null;
let suggested = { revision: null, turn: 0 };

const fail = (error) => say("error", error.message);

/** Changes reach the server in the order in which they were made. */
function change(job) {
  changes = changes.then(job).then(() => say("error", null), fail);
}

function show(next = state) {
  if (state && next.revision !== state.revision) layers.target = null;
  state = next;
  hand.number ??= state.classes.length ? 0 : null;
  hand.colour = hand.number === null ? "#000" : hex(state.classes[hand.number].colour);
  layers.mpp = state.mpp;
  layers.labels = Object.entries(state.labels).map(([number, rings]) => ({
    path: stage.pathOf(rings, true),
    colour: hex(state.classes[number].colour),
  }));
  showState(state, slide, hand.number, { choose, change: setClass });
  stage.paint();
}

const redraw = coalesced(async () => {
  if (!stage.isOpen()) return;
  const [asked, revision] = [slide, state.revision];
  const response = await request(`slides/${asked}/overlay/${kind}`, { box: stage.visibleBox() });
  const box = JSON.parse(response.headers.get("X-Box"));
  const overlay = box && { box, bitmap: await createImageBitmap(await response.blob()) };
  if (asked !== slide) return;
  layers.overlay = overlay;
  stage.paint();
  $("layers").dataset.revision = overlay ? revision : "";
}, fail);

const summarise = coalesced(async () => {
  const asked = slide;
  const summary = await ask(`slides/${asked}/summary`);
  if (asked === slide) showSummary(summary, Boolean(state.mpp));
  await redraw();
}, fail);

function refresh(next) {
  show(next);
  redraw();
  clearTimeout(pause);
  pause = setTimeout(summarise, PAUSE_MS);
}

async function reload() {
  const asked = slide;
  const next = await ask(`slides/${asked}`);
  if (asked === slide) refresh(next);
}

async function openSlide(number) {
  forget();
  const next = await ask(`slides/${number}`);
  history.replaceState(null, "", `#${(slide = number)}`);
  stage.open(slide, next.size, next.tile);
  refresh(next);
}

/** Tells the server what is in view, and notices new features and other tabs' changes. */
async function poll(last = {}, summarised = 0) {
  let now = last;
  if (stage.isOpen()) now = await ask(`slides/${slide}/view`, { box: stage.visibleBox() }).catch(fail);
  if (now?.windows) {
    if (now.error) say("error", now.error);
    showProgress(now, state, Boolean(layers.overlay));
    if (now.revision > state.revision) change(reload);
    if (now.ready !== last?.ready || `${now.windows}` !== `${last?.windows}`) {
      redraw();
      if (now.ready === now.patches || Date.now() - summarised > SUMMARY_EVERY_MS) {
        summarised = Date.now();
        clearTimeout(pause);
        pause = setTimeout(summarise, PAUSE_MS);
      }
    }
  }
  setTimeout(poll, now?.windows ? POLL_MS : 50 + 1000 * !now, now, summarised);
}

function choose(number) {
  if (!state.classes[number]) return;
  hand.number = number;
  if (hand.tool !== "polygon") setTool("brush");
  show();
}

function setTool(tool) {
  forget();
  press("tools", "tool", (hand.tool = tool));
}

function setClass(number, name, colour) {
  change(async () => {
    try {
      hand.number = (await ask("classes", { number, name, colour })).number;
    } finally {
      await reload();
    }
  });
}

function step(back) {
  change(async () => {
    const changed = (await ask("steps", { back })).slide;
    await (changed === null || changed === slide ? reload() : openSlide(changed));
  });
}

async function goToNext() {
  const { boxes } = await ask(`slides/${slide}/suggestions`);
  if (!boxes.length) return say("saved", "Nothing that has been read of this slide is in doubt.");
  suggested = { revision: state.revision, turn: suggested.revision === state.revision ? suggested.turn + 1 : 0 };
  stage.flyTo(boxes[suggested.turn % boxes.length]);
}

function slideTo(input, value) {
  input.value = value;
  input.oninput();
}

hand.onStroke = (stroke) => {
  const [drawnOn, { points, radius, number }] = [slide, stroke];
  clearTimeout(pause);
  change(async () => {
    try {
      const next = await ask(`slides/${drawnOn}/strokes`, { points, radius, number });
      if (drawnOn === slide) refresh(next);
    } finally {
      forget(stroke);
    }
  });
};

stage.viewer.addHandler("open", redraw);
stage.viewer.addHandler("animation-finish", redraw);
stage.viewer.addHandler("tile-loaded", () => ($("viewer").dataset.loaded = true));
$("slides").onchange = (event) => {
  const number = Number(event.target.value);
  change(() => openSlide(number));
  event.target.blur();
};
$("add").onsubmit = (event) => {
  event.preventDefault();
  setClass(null, $("new-class").value);
  $("add").reset();
};
for (const button of $("tools").children) button.onclick = () => setTool(button.dataset.tool);
for (const button of $("kinds").children) {
  button.onclick = () => {
    showKind((kind = button.dataset.kind));
    redraw();
  };
}
$("size").oninput = () => (hand.size = Number($("size").value));
$("opacity").oninput = () => {
  layers.opacity = $("opacity").value / 100;
  stage.paint();
};
$("undo").onclick = () => step(true);
$("redo").onclick = () => step(false);
$("next").onclick = () => goToNext().catch(fail);
$("error").onclick = () => say("error", null);
$("save").onclick = async () => {
  say("saved", "Saving…");
  await changes;
  const saved = await ask("model", {}).catch(fail);
  say("saved", saved && `Saved ${saved.path}\nGive it to tissuefit map.`);
};

const KEYS = {
  m: () => setTool("move"),
  b: () => setTool("brush"),
  p: () => setTool("polygon"),
  e: () => setTool("erase"),
  n: () => $("next").click(),
  o: () => slideTo($("opacity"), layers.opacity ? 0 : 50),
  "[": () => slideTo($("size"), Math.floor(hand.size / 1.25)),
  "]": () => slideTo($("size"), Math.ceil(hand.size * 1.25)),
  " ": () => (hand.moving = true),
  enter: finish,
  escape: () => forget(),
};

addEventListener("keydown", (event) => {
  if (event.target.matches?.("#new-class, [type=text]:not([readonly])")) return;
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey) {
    if (key !== "z" && key !== "y") return;
    step(key === "z" && !event.shiftKey);
  } else if (/^[1-9]$/.test(key)) choose(key - 1);
  else if (KEYS[key] && !(key === "enter" && event.target.matches?.("button"))) KEYS[key]();
  else return;
  event.preventDefault();
}, true);
addEventListener("keyup", (event) => event.key === " " && (hand.moving = false), true);
addEventListener("blur", () => (hand.moving = false));
addEventListener("beforeunload", (event) => layers.sketches.length && event.preventDefault());

setTool("brush");
showKind(kind);
openSlide(slide).catch(() => openSlide(0)).then(() => poll(), fail);
