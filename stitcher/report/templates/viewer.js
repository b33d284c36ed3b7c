// Draws the viewer, and lets mouse, fingers and keys move it.
const byId = (id) => document.getElementById(id);
const [viewer, panorama, spot] = ["viewer", "panorama", "spot"].map(byId);
const context = viewer.getContext("2d");
const TAP = 6; // pixels that a finger may slip
const crops = [...document.querySelectorAll("[data-box]")].map((link) => (
  { link, image: link.firstElementChild, box: link.dataset.box.split(" ").map(Number) }
));
const pointers = new Map();
let view = new FlatView(), source = panorama, named = null, marked = null, slipped = 0;
let isDrawDue = false, isPaintDue = true;

function pathOf(lines) {
  const path = new Path2D();
  lines.forEach((line) => addLine(path, line));
  return path;
}
const regions = Object.entries({ ...scene.regions, filled: scene.filled }).map(([id, lines]) => ({ id, lines, path: pathOf(lines) }));

// The picture is kept apart from the lines, so that pointing at it does not paint it again.
const backdrop = contextOf(1, 1);

function draw() {
  isDrawDue = false;
  if (!panorama.complete) return;
  const [width, height] = [viewer.clientWidth, viewer.clientHeight].map((side) => Math.round(side * devicePixelRatio));
  for (const each of isPaintDue ? [backdrop, context] : [context]) {
    Object.assign(each.canvas, { width, height }); // which clears it
    each.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, width / 2, height / 2);
  }
  if (isPaintDue) view.paint(backdrop, source, scene.factor > 1 && source === panorama ? crops : [], pointers.size > 0 && slipped > TAP);
  isPaintDue = false;
  context.drawImage(backdrop.canvas, ...[-width / 2, -height / 2, width, height].map((value) => value / devicePixelRatio));
  if (byId("show-outlines").checked) for (const [id, lines] of Object.entries(scene.outlines)) stroke(lines, `hsl(${id * 137} 90% 65%)`);
  if (byId("show-seams").checked) stroke(scene.seams, "#ff2bd6");
  if (named) stroke(named.lines, "#fffc");
  if (marked) stroke([marked], "orange");
}

function stroke(lines, strokeStyle) {
  context.beginPath();
  view.trace(context, lines);
  Object.assign(context, { strokeStyle, lineWidth: 2, lineJoin: "round" }).stroke();
}

function redraw() {
  if (!isDrawDue) requestAnimationFrame(draw);
  isDrawDue = true;
}

function update() {
  view.settle(viewer.clientWidth, viewer.clientHeight);
  viewer.style.touchAction = view.isWhole ? "pan-y" : "none"; // with nothing above or below, a finger scrolls the page
  isPaintDue = true;
  redraw();
}

// Zooms around a point of the screen, and carries what is there to another.
function move(factor, from = [0, 0], to = from) {
  const before = view.zoom;
  view.zoom *= factor;
  update();
  view.x += from[0] / before - to[0] / view.zoom;
  view.y += from[1] / before - to[1] / view.zoom;
  update();
}

const probe = Object.assign(contextOf(1, 1), { lineJoin: "round", lineWidth: 3 * scene.cell });

function nameSpot(at) {
  let [x, y] = view.pictureAt(...at);
  if (scene.isClosed) x = modulo(x, scene.width);
  const isInside = x >= 0 && x <= scene.width && y >= 0 && y <= scene.height;
  // Simplified borders leave slivers between two regions.
  const found = isInside && (regions.find(({ path }) => probe.isPointInPath(path, x, y, "evenodd"))
    ?? regions.find(({ path }) => probe.isPointInStroke(path, x, y)));
  if (found === named) return;
  named = found;
  if (!found) spot.textContent = "No photo covers this spot.";
  else if (found.id === "filled") spot.textContent = "Made up: no photo covers this spot.";
  else {
    const link = Object.assign(document.createElement("a"), { href: `#photo-${found.id}` });
    link.append(byId(`photo-${found.id}`).querySelector(".name").cloneNode(true));
    spot.replaceChildren("From ", link);
  }
  redraw();
}

function placeOf(event) {
  const box = viewer.getBoundingClientRect();
  return [event.clientX - box.x - box.width / 2, event.clientY - box.y - box.height / 2];
}

// The middle of the pointers that are down, and how far apart they are.
function grip() {
  const [a, b = a] = pointers.values();
  return { middle: [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2], span: Math.hypot(a[0] - b[0], a[1] - b[1]) || 1 };
}

viewer.onpointerdown = (event) => {
  if (event.button) return;
  slipped = pointers.size ? Infinity : 0;
  pointers.set(event.pointerId, placeOf(event));
  viewer.setPointerCapture(event.pointerId);
};
viewer.onpointermove = (event) => {
  if (!pointers.has(event.pointerId)) return nameSpot(placeOf(event));
  const before = grip();
  pointers.set(event.pointerId, placeOf(event));
  const after = grip();
  slipped += Math.hypot(after.middle[0] - before.middle[0], after.middle[1] - before.middle[1]);
  move(after.span / before.span, before.middle, after.middle);
};
viewer.onpointerup = viewer.onpointercancel = (event) => {
  if (pointers.delete(event.pointerId) && event.type === "pointerup" && slipped <= TAP) nameSpot(placeOf(event));
  update();
};
viewer.onpointerleave = (event) => {
  if (event.pointerType !== "mouse") return; // a finger leaves with each tap
  named = null;
  redraw();
};
// Or Chromium takes a quick drag for a fling, and the next tap only stops that.
viewer.addEventListener("touchmove", (event) => view.isWhole || event.preventDefault(), { passive: false });
viewer.ondblclick = (event) => move(2, placeOf(event));
viewer.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return; // a pinch on a touchpad comes with ctrlKey
  event.preventDefault();
  move(Math.exp(-clamp(event.deltaY, -40, 40) / 100), placeOf(event));
}, { passive: false });

const pan = (x, y) => () => move(1, [80 * x, 80 * y], [0, 0]);
const zoomIn = (byId("zoom-in").onclick = () => move(2));
const zoomOut = (byId("zoom-out").onclick = () => move(0.5));
const fit = (byId("zoom-fit").onclick = () => {
  [view, marked] = [new view.constructor(), null];
  update();
});
const KEYS = { ArrowLeft: pan(-1, 0), ArrowRight: pan(1, 0), ArrowUp: pan(0, -1), ArrowDown: pan(0, 1), "+": zoomIn, "=": zoomIn, "-": zoomOut, 0: fit };
viewer.onkeydown = (event) => {
  if (!KEYS[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
  if (view.isWhole && ["ArrowUp", "ArrowDown"].includes(event.key)) return; // they scroll the page
  event.preventDefault();
  KEYS[event.key]();
  nameSpot([0, 0]);
};

for (const { link, box: [x, y, width, height] } of crops) {
  link.onclick = () => {
    byId("look-around").checked = false;
    const zoom = 0.6 * Math.min(viewer.clientWidth / width, viewer.clientHeight / height);
    view = Object.assign(new FlatView(), { x: x + width / 2, y: y + height / 2, zoom });
    marked = [x, y, x + width, y, x + width, y + height, x, y + height, x, y];
    update();
    setTimeout(() => viewer.focus({ preventScroll: true })); // once the link has been followed
  };
}

byId("show-seams").onchange = byId("show-outlines").onchange = redraw;
byId("show-filled").onchange = ({ target }) => {
  source = panorama;
  if (target.checked) {
    const tinted = contextOf(panorama.width, panorama.height);
    tinted.drawImage(panorama, 0, 0);
    tinted.scale(1 / scene.factor, 1 / scene.factor);
    Object.assign(tinted, { fillStyle: "#ff8c0099" }).fill(pathOf(scene.filled), "evenodd");
    source = tinted.canvas;
  }
  update();
};
byId("look-around").parentElement.hidden = !LATITUDES;
byId("look-around").onchange = ({ target }) => {
  const { x, y, zoom, isWhole } = view;
  view = Object.assign(target.checked ? new PerspectiveView() : new FlatView(), isWhole ? { x } : { x, y, zoom });
  update();
};
for (const box of document.querySelectorAll(".controls input")) box.checked = false; // Firefox keeps them over a reload
panorama.onload = update;
new ResizeObserver(update).observe(viewer);
update();
