// The scan: zooming, panning, and a click or a box on the lesion.
// A place is [x, y] or [x0, y0, x1, y1], in the image's own pixels.

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const middleOf = ([x0, y0, x1 = x0, y1 = y0]) => [(x0 + x1) / 2, (y0 + y1) / 2];

const LEAST_DRAG = 8; // pixels of the screen; a shorter one is a click with an unsteady hand
const MOST_ZOOM = 16;
const ZOOM_STEP = 1.5;

class Viewer {
  /** Calls mark(place) when the reader has marked one. */
  constructor(mark) {
    this.mark = mark;
    this.window = byId("window");
    this.stage = byId("stage");
    this.pointers = new Map();
    this.boxButton = byId("draw-box");
    this.boxButton.addEventListener("click", () => this.offerBox(!this.drawsBox));
    this.stage.addEventListener("pointerdown", (event) => this.press(event));
    this.stage.addEventListener("pointermove", (event) => this.move(event));
    this.stage.addEventListener("pointerup", (event) => this.release(event));
    this.stage.addEventListener("pointercancel", (event) => this.release(event));
    this.window.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    byId("zoom-in").addEventListener("click", () => this.zoom(ZOOM_STEP));
    byId("zoom-out").addEventListener("click", () => this.zoom(1 / ZOOM_STEP));
    byId("full-size").addEventListener("click", () => this.zoom(1 / this.scale));
    byId("fit").addEventListener("click", () => this.fit());
    // A notice or a turned tablet changes the room for the scan.
    const keepFit = new ResizeObserver(() => this.isFitted && this.fit());
    keepFit.observe(this.window, { box: "border-box" });
  }

  open(scan) {
    this.size = scan.size;
    this.isMarkable = scan.asksPlace;
    this.region = scan.region;
    this.start = null;
    this.offerBox(false);
    this.stage.classList.toggle("markable", scan.asksPlace);
    // A new element, because the old one would show the earlier patient until this one has loaded.
    const picture = Object.assign(new Image(), { id: "scan", alt: "The scan", src: scan.picture });
    byId("scan").replaceWith(picture);
    this.draw(byId("region"), scan.region);
    this.fit();
  }

  showPlace(place) {
    this.place = place;
    this.draw(byId("mark"), place);
  }

  draw(box, place) {
    box.hidden = !place;
    if (!place) return;
    const [x0, y0, x1 = x0, y1 = y0] = place.map((value, i) => (100 * value) / this.size[i % 2]);
    box.classList.toggle("point", place.length === 2);
    box.style.cssText = `left: ${x0}%; top: ${y0}%; width: ${x1 - x0}%; height: ${y1 - y0}%`;
  }

  get fittingScale() {
    const room = this.window.getBoundingClientRect();
    return Math.min(Math.floor(room.width) / this.size[0], Math.floor(room.height) / this.size[1]);
  }

  fit() {
    this.resize(this.fittingScale);
    this.isFitted = true;
  }

  resize(scale) {
    const fitting = this.fittingScale;
    this.scale = clamp(scale, Math.min(fitting, 1), Math.max(4 * fitting, MOST_ZOOM));
    this.stage.style.width = `${this.scale * this.size[0]}px`;
    this.stage.style.height = `${this.scale * this.size[1]}px`;
    this.isFitted = false;
    this.overflows = this.scale > 1.01 * fitting;
    this.boxButton.hidden = !(this.isMarkable && this.overflows);
  }

  /** A picture that overflows is moved by a drag, unless a box is asked for. */
  offerBox(drawsBox) {
    this.drawsBox = drawsBox;
    this.boxButton.ariaPressed = drawsBox;
  }

  /** Zoom, and keep what lies under a point of the screen there. With none, centre the lesion. */
  zoom(factor, about) {
    const room = this.window.getBoundingClientRect();
    const lesion = about ? null : (this.place ?? this.region);
    about ??= [room.left + room.width / 2, room.top + room.height / 2];
    const before = lesion ? middleOf(lesion) : this.inPixels(about);
    this.resize(factor * this.scale);
    const after = this.inPixels(about);
    this.window.scrollBy(...before.map((value, i) => (value - after[i]) * this.scale));
  }

  wheel(event) {
    if (!event.ctrlKey) return; // a touchpad's pinch comes as this too
    event.preventDefault();
    this.zoom(Math.exp(clamp(-event.deltaY / 100, -0.4, 0.4)), [event.clientX, event.clientY]);
  }

  inPixels([x, y]) {
    const { left, top } = this.stage.getBoundingClientRect();
    return [(x - left) / this.scale, (y - top) / this.scale];
  }

  /** The pixel at a point of the image, or the nearest one. */
  inside(point) {
    return point.map((value, i) => clamp(Math.floor(value), 0, this.size[i] - 1));
  }

  /** The click or the box from where the pointer went down to a point of the screen. */
  placeUpTo(point) {
    const [from, to] = [this.start, this.inPixels(point)];
    const dragged = this.scale * Math.hypot(to[0] - from[0], to[1] - from[1]);
    if (dragged < LEAST_DRAG) return this.inside(from);
    const [[xa, ya], [xb, yb]] = [this.inside(from), this.inside(to)];
    return [Math.min(xa, xb), Math.min(ya, yb), Math.max(xa, xb) + 1, Math.max(ya, yb) + 1];
  }

  /** Move the point by steps to the right and down. With none yet, it starts in the middle. */
  nudge(steps) {
    if (!this.isMarkable) return;
    const middle = middleOf(this.place ?? [0, 0, ...this.size]);
    const step = Math.ceil(Math.max(...this.size) / 40);
    this.mark(this.inside(middle.map((value, i) => value + step * steps[i])));
    if (this.overflows) this.zoom(1); // which brings the mark to the middle
  }

  press(event) {
    if (event.button !== 0) return;
    const point = [event.clientX, event.clientY];
    this.stage.setPointerCapture(event.pointerId);
    this.pointers.set(event.pointerId, point);
    // A second finger turns the mark that was begun into a pinch.
    this.start = this.isMarkable && this.pointers.size === 1 ? this.inPixels(point) : null;
    this.pans = this.overflows && !(this.drawsBox || event.shiftKey);
    this.showPlace(this.place);
  }

  move(event) {
    if (!this.pointers.has(event.pointerId)) return;
    const before = this.grip();
    this.pointers.set(event.pointerId, [event.clientX, event.clientY]);
    const after = this.grip();
    if (this.start) {
      const place = this.placeUpTo(after.middle);
      if (!this.pans) this.draw(byId("mark"), place);
      if (!this.pans || place.length === 2) return;
      this.start = null; // it has moved too far for a click
    }
    this.window.scrollBy(...before.middle.map((value, i) => value - after.middle[i]));
    if (before.span && after.span) this.zoom(after.span / before.span, after.middle);
  }

  release(event) {
    this.pointers.delete(event.pointerId);
    const place = this.start && this.placeUpTo([event.clientX, event.clientY]);
    const isDone = place && event.type === "pointerup" && !(this.pans && place.length === 4);
    if (isDone) this.mark(place);
    else this.showPlace(this.place);
    if (isDone) this.offerBox(false);
    this.start = null;
  }

  /** The middle of the one or two pointers that are down, and the distance between them. */
  grip() {
    const [[xa, ya], [xb, yb] = [xa, ya]] = this.pointers.values();
    return { middle: [(xa + xb) / 2, (ya + yb) / 2], span: Math.hypot(xb - xa, yb - ya) };
  }
}
