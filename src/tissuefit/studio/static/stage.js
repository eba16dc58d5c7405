// The slide, and what is painted over it. Points and boxes are in the slide's pixels.

import { address } from "./api.js";

const canvas = document.getElementById("layers");
const scaleBar = document.getElementById("scale");

export const viewer = OpenSeadragon({
  id: "viewer",
  drawer: "canvas",
  showNavigationControl: false,
  animationTime: 0.3,
  maxZoomPixelRatio: 6,
  zoomPerScroll: 1.3,
  imageLoaderLimit: 4,
  gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: false },
  gestureSettingsTouch: { dblClickToZoom: false },
});
viewer.addHandler("canvas-key", (event) => {
  event.preventDefaultAction = !/^(Arrow.*|[-+=])$/.test(event.originalEvent.key);
});
viewer.addHandler("update-viewport", paint);

/** Change these, and then call `paint`. A sketch is a stroke that is not saved yet. */
export const layers = { mpp: null, overlay: null, opacity: 0.5, labels: [], sketches: [], cursor: null, target: null };

const image = () => viewer.world.getItemAt(0);

export const isOpen = () => Boolean(image());

/** Resolves once the slide is in the viewer. */
export function open(slide, [width, height], tileSize) {
  const maxLevel = Math.max(Math.ceil(Math.log2(Math.max(width, height) / tileSize)), 0);
  const getTileUrl = (level, x, y) => address(`slides/${slide}/tiles/${maxLevel - level}/${x}/${y}`);
  Object.assign(layers, { overlay: null, target: null });
  const opened = new Promise((resolve) => viewer.addOnceHandler("open", resolve));
  viewer.open({ width, height, tileSize, minLevel: 0, maxLevel, getTileUrl });
  return opened;
}

export function onSlide(position) {
  const { x, y } = image().viewerElementToImageCoordinates(position);
  return [x, y];
}

/** The slide's pixels in one of the screen's. */
export const pixelSize = () => 1 / image().viewportToImageZoom(viewer.viewport.getZoom(true));

export function visibleBox() {
  const { x, y, width, height } = image().viewportToImageRectangle(viewer.viewport.getBounds());
  return [x, y, x + width, y + height];
}

export function flyTo(box) {
  const [left, top, right, bottom] = (layers.target = box);
  const [width, height] = [right - left, bottom - top];
  viewer.viewport.fitBounds(image().imageToViewportRectangle(left - width, top - height, 3 * width, 3 * height));
}

export function pathOf(rings, closed) {
  const path = new Path2D();
  for (const ring of rings) {
    path.moveTo(...ring[0]);
    for (const point of ring) path.lineTo(...point);
    if (closed) path.closePath();
  }
  return path;
}

export function paint() {
  if (!isOpen()) return;
  const [pixel, [left, top]] = [pixelSize(), onSlide(new OpenSeadragon.Point(0, 0))];
  const [pen, zoom] = [canvas.getContext("2d"), devicePixelRatio / pixel];
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  pen.setTransform(zoom, 0, 0, zoom, -left * zoom, -top * zoom);
  pen.lineJoin = pen.lineCap = "round";

  const stroke = (path, strokeStyle, lineWidth, globalAlpha = 1) =>
    Object.assign(pen, { strokeStyle, lineWidth, globalAlpha }).stroke(path);
  const outline = (path, colour) => {
    stroke(path, "#fff", 4 * pixel);
    stroke(path, colour, 2 * pixel);
  };

  if (layers.overlay) {
    const [x0, y0, x1, y1] = layers.overlay.box;
    pen.globalAlpha = layers.opacity;
    pen.drawImage(layers.overlay.bitmap, x0, y0, x1 - x0, y1 - y0);
  }
  for (const { path, colour } of layers.labels) {
    Object.assign(pen, { fillStyle: colour, globalAlpha: 0.25 }).fill(path, "evenodd");
    outline(path, colour);
  }
  for (const { points, radius, colour, closed } of layers.sketches) {
    if (radius) {
      stroke(pathOf([points]), colour, 2 * radius, 0.6);
      continue;
    }
    outline(pathOf([!closed && layers.cursor?.leads ? [...points, layers.cursor.point] : points], closed), colour);
    for (const corner of points) outline(circle(corner, 3 * pixel), colour);
  }
  if (layers.target) {
    const [x0, y0, x1, y1] = layers.target;
    outline(pathOf([[[x0, y0], [x1, y0], [x1, y1], [x0, y1]]], true), "#000");
  }
  if (layers.cursor?.radius) outline(circle(layers.cursor.point, layers.cursor.radius * pixel), layers.cursor.colour);
  paintScale(pixel * (layers.mpp ?? 1));
}

function circle(centre, radius) {
  const path = new Path2D();
  path.arc(...centre, radius, 0, 2 * Math.PI);
  return path;
}

function paintScale(unitsPerPixel) {
  const power = 10 ** Math.floor(Math.log10(160 * unitsPerPixel));
  const length = power * [5, 2, 1].find((digit) => digit * power <= 160 * unitsPerPixel);
  scaleBar.style.width = `${length / unitsPerPixel}px`;
  scaleBar.textContent = !layers.mpp ? `${length} px` : length < 1000 ? `${length} µm` : `${length / 1000} mm`;
}
