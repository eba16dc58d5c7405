// Turning the pointer into strokes.

import { isOpen, layers, onSlide, paint, pixelSize, viewer } from "./stage.js";

/** `number` is the class that is drawn, and `size` the brush's radius on the screen. */
export const hand = { tool: "brush", number: null, colour: "#000", size: 14, moving: false, onStroke: null };

let sketch = null;

const tool = () => (hand.moving || !isOpen() || (hand.number === null && hand.tool !== "erase") ? "move" : hand.tool);
const isBrush = () => tool() === "brush" || tool() === "erase";
const colour = () => (tool() === "erase" ? "#555" : hand.colour);

function extend(position, radius) {
  if (!sketch) {
    sketch = { points: [], radius, number: tool() === "erase" ? null : hand.number, colour: colour() };
    layers.sketches.push(sketch);
  }
  sketch.points.push(onSlide(position));
  paint();
}

/** Hand over the stroke in progress. It stays on the screen until it is saved. */
export function finish() {
  if (!sketch || (!sketch.radius && sketch.points.length < 3)) return;
  hand.onStroke(sketch);
  sketch = null;
}

export function forget(stroke = sketch) {
  layers.sketches = layers.sketches.filter((other) => other !== stroke);
  if (stroke === sketch) sketch = null;
  paint();
}

viewer.addHandler("canvas-press", ({ position }) => isBrush() && extend(position, hand.size * pixelSize()));
viewer.addHandler("canvas-drag", (event) => {
  event.preventDefaultAction = Boolean(sketch?.radius);
  if (sketch?.radius) extend(event.position);
});
viewer.addHandler("canvas-drag-end", (event) => (event.preventDefaultAction = isBrush()));
viewer.addHandler("canvas-release", () => sketch?.radius && finish());
viewer.addHandler("canvas-click", ({ position, quick }) => quick && tool() === "polygon" && extend(position, null));
viewer.addHandler("canvas-double-click", finish);

viewer.element.addEventListener("pointermove", (event) => {
  if (!isOpen()) return;
  const { left, top } = viewer.element.getBoundingClientRect();
  const point = onSlide(new OpenSeadragon.Point(event.clientX - left, event.clientY - top));
  layers.cursor = { point, radius: isBrush() ? hand.size : null, colour: colour() };
  viewer.element.style.cursor = tool() === "move" ? "grab" : "crosshair";
  paint();
}, true);
viewer.element.addEventListener("pointerleave", () => {
  layers.cursor = null;
  paint();
});
