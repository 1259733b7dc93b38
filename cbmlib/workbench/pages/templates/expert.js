// The page for labelling: one image at a time, by pointer or by keyboard.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

class ExpertPage {
  constructor(data) {
    this.data = data;
    this.answers = new Answers(data);
    this.viewer = new Viewer((place) => this.change({ place }));
    this.choices = new Choices(byId("findings"), (k, value) => this.answer(k, value));
    this.rows = [...document.querySelectorAll(".finding")];
    data.cases.forEach((scan) => byId("jump").add(new Option(this.caption(scan))));

    const next = () => this.open(this.position + 1);
    const buttons = {
      previous: () => this.open(this.position - 1),
      next,
      onward: next,
      save: () => this.save(),
      clear: () => this.change({ place: null, values: this.rows.map(() => null) }),
      "clear-place": () => this.change({ place: null }),
    };
    for (const [id, act] of Object.entries(buttons)) byId(id).addEventListener("click", act);
    byId("jump").addEventListener("change", () => this.open(byId("jump").selectedIndex));
    addEventListener("keydown", (event) => this.press(event));
    // A clicked button gives up the focus, or Enter would press it again.
    addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
    addEventListener("storage", () => this.show()); // this page, in another tab
    addEventListener("beforeunload", (event) => this.answers.unkept.size && event.preventDefault());

    byId("jump").disabled = byId("save").disabled = false;
    document.querySelector("main").hidden = false;
    this.say("");
  }

  /** By default the first image that is not done. */
  open(position = this.data.cases.findIndex((scan) => !this.isDone(scan))) {
    const last = this.data.cases.length - 1;
    this.say(position > last ? "That was the last image. Save the sheet." : "");
    this.position = clamp(position, 0, last);
    this.scan = this.data.cases[this.position];
    byId("jump").selectedIndex = this.position;
    byId("previous").disabled = this.position === 0;
    byId("next").disabled = this.position === last;
    byId("name").textContent = this.title();
    this.rows.forEach((row, k) => (row.hidden = !this.scan.asked.includes(k)));
    this.viewer.open(this.scan);
    this.current = this.toAsk(-1);
    this.show();
    byId("form").scrollTop = document.documentElement.scrollTop = 0;
  }

  title() {
    return `Image ${this.position + 1} of ${this.data.cases.length}`;
  }

  caption(scan) {
    return `${this.data.cases.indexOf(scan) + 1}${this.isDone(scan) ? " ✓" : ""}`;
  }

  isDone(scan) {
    const { place, values } = this.answers.of(scan);
    return scan.asked.every((k) => values[k] !== null) && (place !== null || !scan.asksPlace);
  }

  /** The finding to mark after finding k. After the last there is none, so a stray key is lost. */
  toAsk(k) {
    return this.scan.asked.find((other) => other > k) ?? null;
  }

  change(part) {
    this.answers.set(this.scan, { ...this.answers.of(this.scan), ...part });
    if (this.answers.unkept.size) this.say("");
    this.show();
  }

  answer(k, value) {
    const { values } = this.answers.of(this.scan);
    values[k] = value;
    this.change({ values });
    this.mark(value === null ? k : this.toAsk(k));
  }

  mark(k) {
    this.current = k;
    this.rows.forEach((row, other) => row.classList.toggle("current", other === k));
  }

  show() {
    const { place, values } = this.answers.of(this.scan);
    this.choices.show(values);
    this.viewer.showPlace(place);
    this.mark(this.current);
    byId("clear-place").hidden = !this.scan.asksPlace;
    byId("clear-place").disabled = place === null;
    byId("place").textContent = this.scan.asksPlace ? this.aboutPlace(place) : "";
    byId("jump").options[this.position].text = this.caption(this.scan);
    const done = this.data.cases.filter(this.isDone, this).length;
    byId("progress").textContent = `${done} of ${this.data.cases.length} done`;
  }

  aboutPlace() {
    return "Click the lesion, or drag a box.";
  }

  say(text) {
    const unkept = "This browser cannot keep your answers. Save the sheet before you close it.";
    byId("message").textContent = text || (this.answers.unkept.size ? unkept : "");
    byId("message").hidden = !byId("message").textContent;
  }

  save() {
    const begun = this.data.cases.filter(this.answers.isBegun, this.answers).length;
    if (!begun) this.say("There is no answer to save yet.");
    else this.say(`Look for ${this.answers.download()} in your downloads. Images in it: ${begun}.`);
  }

  press(event) {
    const isOwn = event.key === "Enter" && event.target.matches("button, summary");
    if (isOwn || event.ctrlKey || event.metaKey || event.altKey) return;
    const act = this.actionOf(event);
    if (!act) return;
    event.preventDefault();
    const before = this.current;
    act();
    if (this.current !== before) this.rows[this.current]?.scrollIntoView({ block: "nearest" });
  }

  actionOf({ key, shiftKey, repeat }) {
    if (shiftKey && ARROWS[key]) return () => this.viewer.nudge(ARROWS[key]);
    const { asked } = this.scan;
    const at = this.current === null ? asked.length : asked.indexOf(this.current);
    const step = (by) => this.mark(asked[clamp(at + by, 0, asked.length - 1)] ?? null);
    const moves = {
      Enter: () => this.open(this.position + 1),
      ArrowRight: () => this.open(this.position + 1),
      ArrowLeft: () => this.open(this.position - 1),
      ArrowDown: () => step(1),
      ArrowUp: () => step(-1),
      "+": () => this.viewer.zoom(ZOOM_STEP),
      "=": () => this.viewer.zoom(ZOOM_STEP),
      "-": () => this.viewer.zoom(1 / ZOOM_STEP),
    };
    if (moves[key]) return moves[key];
    if (this.current === null || repeat) return null; // a key held down must not answer them all

    const { cells } = this.data.findings[this.current];
    const values = { 0: CANNOT_TELL, "?": CANNOT_TELL, backspace: null, delete: null };
    cells.slice(0, 9).forEach((_, value) => (values[value + 1] = value));
    if (cells.join() === "no,yes") Object.assign(values, { n: 0, y: 1 });
    const value = values[key.toLowerCase()];
    return value === undefined ? null : () => this.answer(this.current, value);
  }
}
