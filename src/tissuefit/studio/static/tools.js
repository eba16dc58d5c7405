// Turning the pointer into strokes.

import { isOpen, layers, onSlide, paint, pixelSize, viewer } from "./stage.js";

/** In the screen's pixels: a click this near to a corner is on it, and a longer drag is no click. */
const NEAR = 8;

/**
 * What the user has in hand: the tool, the class's `number` and colour, and the brush's radius on the screen.
 * `slide` is the one that is drawn on, or null while another opens.
 */
export const hand = { tool: "brush", slide: null, number: null, colour: "#000", size: 14, moving: false, onStroke: null };

/** The brush stroke and the polygon in progress. A polygon waits while another tool is in use. */
let brushed = null;
let polygon = null;
let pressedAt = null;

const tool = () => (hand.moving || hand.slide === null || (hand.number === null && hand.tool !== "erase") ? "move" : hand.tool);
const isBrush = () => tool() === "brush" || tool() === "erase";
const colour = () => (tool() === "erase" ? "#555" : hand.colour);

export const hasPolygon = () => polygon !== null;

function sketch(radius) {
  const begun = { slide: hand.slide, points: [], radius, number: tool() === "erase" ? null : hand.number, colour: colour() };
  layers.sketches.push(begun);
  return begun;
}

function extend(stroke, position) {
  stroke.points.push(onSlide(position));
  paint();
}

/** A click on the first corner closes the polygon, and so does a second click on the last. */
function addCorner(position) {
  const [x, y] = onSlide(position);
  const isOn = (corner, reach) => corner && Math.hypot(x - corner[0], y - corner[1]) < reach * pixelSize();
  if (isOn(polygon?.points[0], NEAR) || isOn(polygon?.points.at(-1), NEAR / 2)) closePolygon();
  else extend((polygon ??= sketch(null)), position);
}

/** Hand over the polygon in progress. Like any stroke, it stays on the screen until it is saved. */
export function closePolygon() {
  if (!polygon || polygon.points.length < 3) return;
  hand.onStroke(Object.assign(polygon, { closed: true }));
  polygon = null;
}

/** End whatever is being drawn, as the slide is about to change. */
export function finishStrokes() {
  if (brushed) hand.onStroke(brushed);
  brushed = pressedAt = null;
  closePolygon();
  dropPolygon();
}

export function removeCorner() {
  polygon?.points.pop();
  if (polygon?.points.length) paint();
  else dropPolygon();
}

/** Give the polygon in progress to the class that is now in hand. */
export function reclassPolygon() {
  if (polygon && hand.number !== null) Object.assign(polygon, { number: hand.number, colour: hand.colour });
}

export function dropPolygon() {
  forget(polygon);
  polygon = null;
}

export function forget(stroke) {
  layers.sketches = layers.sketches.filter((other) => other !== stroke);
  paint();
}

viewer.addHandler("canvas-press", ({ position }) => {
  document.activeElement.blur();
  viewer.canvas.focus();
  pressedAt = tool() === "polygon" ? position : null;
  if (isBrush()) extend((brushed = sketch(hand.size * pixelSize())), position);
});
viewer.addHandler("canvas-drag", (event) => {
  if (pressedAt?.distanceTo(event.position) > NEAR) pressedAt = null;
  event.preventDefaultAction = Boolean(brushed || pressedAt);
  if (brushed) extend(brushed, event.position);
});
viewer.addHandler("canvas-drag-end", (event) => (event.preventDefaultAction = tool() !== "move"));
viewer.addHandler("canvas-release", () => {
  if (brushed) hand.onStroke(brushed);
  if (pressedAt) addCorner(pressedAt);
  brushed = pressedAt = null;
});

viewer.element.addEventListener("pointermove", (event) => {
  if (!isOpen()) return;
  const { left, top } = viewer.element.getBoundingClientRect();
  const point = onSlide(new OpenSeadragon.Point(event.clientX - left, event.clientY - top));
  layers.cursor = { point, radius: isBrush() ? hand.size : null, colour: colour(), leads: tool() === "polygon" };
  viewer.element.style.cursor = tool() === "move" ? "grab" : "crosshair";
  paint();
}, true);
viewer.element.addEventListener("pointerleave", () => {
  layers.cursor = null;
  paint();
});
