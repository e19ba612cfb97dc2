// The map: a dot for every galaxy, and cutouts too when it is enlarged.

import { cutoutAddress, request } from "./api.js";
import { $, oneAtATime } from "./dom.js";
import { colourAt } from "./labels.js";

const NONE = 65535;
const CUTOUT_PIXELS = 76;
const MOST_KEPT = 1500;
const canvas = $("map").querySelector("canvas");
const context = canvas.getContext("2d");
const pictures = new Map();
// Fires "pick", whose detail is a place on the map.
export const events = new EventTarget();
const camera = { x: 0.5, y: 0.5, zoom: 1 };
// `places` has x and y for each galaxy, from 0 to 1. `codes` has each one's class by label, then each one's by the model.
let places = null;
let codes = null;
let marked = null;
let frame = 0;
let moving = 0;

const spans = () => [canvas.width, canvas.height].map((side) => ($("large-map").open ? 0.84 : 0.92) * side * camera.zoom);

function projection() {
  const [across, down] = spans();
  const [left, top] = [canvas.width / 2 - camera.x * across, canvas.height / 2 - camera.y * down];
  return { x: (row) => left + places[2 * row] * across, y: (row) => top + places[2 * row + 1] * down, left, top };
}

// Dots are written straight into the pixels, as 100,000 paths would take too long for dragging.
function drawDots({ x, y }, count) {
  const { width, height } = canvas;
  const image = context.createImageData(width, height);
  const room = Math.sqrt((width * height) / count) * camera.zoom;
  const side = Math.round(Math.max(1, Math.min(2.5 * devicePixelRatio, room / 3)));
  const channels = (colour) => [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
  const colours = new Map([[NONE, channels("#8794a6")]]);
  for (let row = 0; row < count; row++) {
    const [left, top] = [Math.floor(x(row)), Math.floor(y(row))];
    if (left < 0 || top < 0 || left + side > width || top + side > height) continue;
    const code = codes?.[count + row] ?? NONE;
    if (!colours.has(code)) colours.set(code, channels(colourAt(code)));
    const colour = colours.get(code);
    for (let pixel = 0; pixel < side * side; pixel++) {
      const at = 4 * ((top + Math.floor(pixel / side)) * width + left + (pixel % side));
      image.data.set(colour, at);
      image.data[at + 3] += 110;
    }
  }
  context.putImageData(image, 0, 0);
}

function picture(row) {
  if (!pictures.has(row)) {
    if (pictures.size > MOST_KEPT) pictures.delete(pictures.keys().next().value);
    pictures.set(row, Object.assign(new Image(), { onload: redraw, src: cutoutAddress(row) }));
  }
  return pictures.get(row);
}

// Each square of the map shows the galaxy nearest its middle. While the map moves, no new cutout is fetched.
function drawCutouts({ x, y, left, top }, count) {
  const side = CUTOUT_PIXELS * devicePixelRatio;
  const squares = new Map();
  for (let row = 0; row < count; row++) {
    if (x(row) < -side || y(row) < -side || x(row) > canvas.width + side || y(row) > canvas.height + side) continue;
    const [across, down] = [(x(row) - left) / side, (y(row) - top) / side];
    const key = Math.floor(across) * 65536 + Math.floor(down);
    const distance = Math.hypot((across % 1) - 0.5, (down % 1) - 0.5);
    if (!(squares.get(key)?.distance < distance)) squares.set(key, { row, across, down, distance });
  }
  for (const { row, across, down } of squares.values()) {
    const image = moving ? pictures.get(row) : picture(row);
    if (!image?.naturalWidth) continue;
    const crop = 0.7 * Math.min(image.naturalWidth, image.naturalHeight);
    const from = [(image.naturalWidth - crop) / 2, (image.naturalHeight - crop) / 2, crop, crop];
    const to = [left + Math.floor(across) * side + 2, top + Math.floor(down) * side + 2, side - 4, side - 4];
    context.clearRect(to[0] - 2, to[1] - 2, side, side);
    context.drawImage(image, ...from, ...to);
    if ((codes?.[row] ?? NONE) === NONE) continue;
    Object.assign(context, { strokeStyle: colourAt(codes[row]), lineWidth: 2 * devicePixelRatio });
    context.strokeRect(...to);
  }
}

function draw() {
  frame = 0;
  [canvas.width, canvas.height] = [canvas.clientWidth, canvas.clientHeight].map((side) => side * devicePixelRatio);
  if (!places || !canvas.width || !canvas.height) return;
  const [view, count] = [projection(), places.length / 2];
  drawDots(view, count);
  const labelled = codes ? codes.subarray(0, count).reduce((sum, code) => sum + (code !== NONE), 0) : 0;
  const side = (labelled > 2000 ? 1 : labelled > 300 ? 2.5 : 4) * devicePixelRatio;
  for (let row = 0; labelled && row < count; row++) {
    if (codes[row] === NONE) continue;
    context.fillStyle = colourAt(codes[row]);
    context.fillRect(view.x(row) - side / 2, view.y(row) - side / 2, side, side);
  }
  if ($("large-map").open) drawCutouts(view, count);
  if (marked === null) return;
  Object.assign(context, { strokeStyle: "#fff", lineWidth: 2 * devicePixelRatio });
  context.beginPath();
  context.arc(view.x(marked), view.y(marked), 6 * devicePixelRatio, 0, 2 * Math.PI);
  context.stroke();
}

function redraw() {
  frame ||= requestAnimationFrame(draw);
}

function moveCamera(x, y, zoom) {
  const within = (value) => Math.max(0.5 / zoom, Math.min(1 - 0.5 / zoom, value));
  Object.assign(camera, { x: within(x), y: within(y), zoom });
  clearTimeout(moving);
  moving = setTimeout(() => {
    moving = 0;
    redraw();
  }, 150);
  redraw();
}

function placeOf(event) {
  const [across, down] = spans();
  return [
    camera.x + (event.offsetX * devicePixelRatio - canvas.width / 2) / across,
    camera.y + (event.offsetY * devicePixelRatio - canvas.height / 2) / down,
  ];
}

export function mark(row) {
  marked = row ?? null;
  redraw();
}

export async function loadMap() {
  try {
    const response = await request("map");
    if (response.status === 202) return void setTimeout(loadMap, 500);
    places = new Float32Array(await response.arrayBuffer());
    $("map-state").hidden = true;
    redraw();
  } catch (error) {
    $("map-state").textContent = `No map. ${error.message}`;
    if (!error.status) setTimeout(loadMap, 3000);
  }
}

// A failure only leaves the old colours, and the page reports a lost server elsewhere.
export const recolour = oneAtATime(async () => {
  codes = await request("colours").then(async (response) => new Uint16Array(await response.arrayBuffer()), () => codes);
  redraw();
});

export function enlarge() {
  $("large-map").append($("map"));
  $("large-map").showModal();
}

let dragged = 0;
canvas.onpointerdown = (event) => {
  dragged = 0;
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointermove = (event) => {
  if (!event.buttons) return;
  dragged += Math.hypot(event.movementX, event.movementY);
  const [across, down] = spans().map((span) => span / devicePixelRatio);
  moveCamera(camera.x - event.movementX / across, camera.y - event.movementY / down, camera.zoom);
};
canvas.onclick = (event) => {
  if (dragged > 4 || !places) return;
  const detail = placeOf(event);
  $("large-map").close();
  events.dispatchEvent(new CustomEvent("pick", { detail }));
};
canvas.onwheel = (event) => {
  event.preventDefault();
  const [x, y] = placeOf(event);
  const zoom = Math.max(1, Math.min(200, camera.zoom * Math.exp(-event.deltaY / 400)));
  moveCamera(x + ((camera.x - x) * camera.zoom) / zoom, y + ((camera.y - y) * camera.zoom) / zoom, zoom);
};
$("enlarge").onclick = enlarge;
$("large-map").onclose = () => $("small-map").append($("map"));
new ResizeObserver(redraw).observe(canvas);
