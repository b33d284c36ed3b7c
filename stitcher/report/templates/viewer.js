const viewer = document.getElementById("viewer");
const box = viewer.viewBox.baseVal;
const whole = { x: 0, y: 0, width: box.width, height: box.height };
const under = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(viewer.getScreenCTM().inverse());

function zoom(factor, around = { x: box.x + box.width / 2, y: box.y + box.height / 2 }) {
  const scale = Math.min(Math.max(1 / factor, 20 / box.width), (2 * whole.width) / box.width);
  box.x = around.x - (around.x - box.x) * scale;
  box.y = around.y - (around.y - box.y) * scale;
  box.width *= scale;
  box.height *= scale;
}

let held = null;
viewer.addEventListener("pointerdown", (event) => (held = under(event)));
addEventListener("pointerup", () => (held = null));
addEventListener("pointermove", (event) => {
  if (!held) return;
  const now = under(event);
  box.x += held.x - now.x;
  box.y += held.y - now.y;
});
viewer.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoom(Math.exp(-event.deltaY / 400), under(event));
}, { passive: false });
document.getElementById("zoom-in").onclick = () => zoom(2);
document.getElementById("zoom-out").onclick = () => zoom(0.5);
document.getElementById("zoom-fit").onclick = () => Object.assign(box, whole);
