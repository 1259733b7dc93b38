// The page for labelling: one image at a time, by pointer or by keyboard.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

class ExpertPage {
  constructor(data) {
    this.data = data;
    this.answers = new Answers(data);
    this.history = []; // for each change: the answers before it, its finding, and its name
    this.undone = []; // likewise, to be redone
    this.viewer = new Viewer((place) => this.change({ place }));
    this.choices = new Choices(byId("findings"), (k, value) => this.answer(k, value));
    this.rows = [...document.querySelectorAll(".finding")];
    data.cases.forEach((scan) => byId("jump").add(new Option(this.caption(scan))));

    const next = () => this.open(this.position + 1);
    const buttons = {
      previous: () => this.open(this.position - 1),
      next,
      onward: (event) => event.detail > 1 || next(), // a double tap must not skip an image
      save: () => this.save(),
      load: () => byId("sheet").click(),
      undo: () => this.undo(),
      redo: () => this.redo(),
      clear: () => this.clear(),
      "clear-place": () => this.change({ place: null }),
    };
    for (const [id, act] of Object.entries(buttons)) byId(id).addEventListener("click", act);
    byId("sheet").addEventListener("change", ({ target }) => this.load(target));
    byId("jump").addEventListener("change", ({ target }) => this.open(target.selectedIndex));
    addEventListener("keydown", (event) => this.press(event));
    // A clicked button gives up the focus, or Enter would press it again.
    addEventListener("pointerup", () => document.activeElement.closest("button")?.blur());
    addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
    addEventListener("storage", () => this.follow());
    addEventListener("beforeunload", (event) => this.answers.unkept.size && event.preventDefault());

    for (const id of ["jump", "save", "load"]) byId(id).disabled = false;
    document.querySelector("main").hidden = false;
    this.say("");
  }

  /** By default the first image that is not done. */
  open(position = this.data.cases.findIndex((scan) => !this.isDone(scan))) {
    const last = this.data.cases.length - 1;
    if (position > last) this.sayWhatIsLeft("That was the last image.", "Save the sheet.");
    else this.say("");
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
    if (getComputedStyle(byId("form")).overflowY !== "visible") this.reveal();
  }

  /** Scroll the marked finding out from under the summary, or up from below. */
  reveal() {
    const row = this.rows[this.current];
    if (!row) return;
    const isPinned = getComputedStyle(byId("summary")).position === "sticky";
    row.style.scrollMarginTop = `${isPinned ? byId("summary").offsetHeight : 0}px`;
    row.scrollIntoView({ block: "nearest" });
  }

  title() {
    return `Image ${this.position + 1} of ${this.data.cases.length}`;
  }

  caption(scan) {
    return `${this.data.cases.indexOf(scan) + 1}${this.isDone(scan) ? " ✓" : ""}`;
  }

  /** The names of what has no answer yet. */
  lacks(scan) {
    const { place, values } = this.answers.of(scan);
    const open = scan.asked.filter((k) => values[k] === null);
    const names = open.map((k) => this.data.findings[k].name);
    return scan.asksPlace && !place ? ["the mark on the lesion", ...names] : names;
  }

  isDone(scan) {
    return !this.lacks(scan).length;
  }

  /** The next finding after k that has no answer. If there is none, a stray key is lost. */
  toAsk(k) {
    const { values } = this.answers.of(this.scan);
    return this.scan.asked.find((other) => other > k && values[other] === null) ?? null;
  }

  /** Set the answers of some images, and return the step that takes that back. */
  swap(changes, step) {
    const before = new Map([...changes.keys()].map((scan) => [scan, this.answers.of(scan)]));
    changes.forEach((answers, scan) => this.answers.set(scan, answers));
    return { ...step, before };
  }

  record(changes, step) {
    this.history.push(this.swap(changes, step));
    this.undone = [];
  }

  change(part, k = null) {
    const what = part.values ? (this.data.findings[k]?.name ?? "the answers") : "the mark";
    const name = `the change to ${what} in image ${this.position + 1}`;
    this.record(new Map([[this.scan, { ...this.answers.of(this.scan), ...part }]]), { k, name });
    this.say("");
    this.show();
  }

  answer(k, value) {
    const { values } = this.answers.of(this.scan);
    values[k] = value;
    this.change({ values }, k);
    this.mark(value === null ? k : this.toAsk(k));
  }

  clear() {
    this.change({ place: null, values: this.rows.map(() => null) });
    this.mark(this.toAsk(-1));
    this.say("This image's answers are cleared. Undo brings them back.");
  }

  undo() {
    this.travel(this.history, this.undone, (name) => `Undone: ${name}. Redo brings it back.`);
  }

  redo() {
    this.travel(this.undone, this.history, (name) => `Redone: ${name}.`);
  }

  travel(from, to, words) {
    if (!from.length) return;
    const step = from.pop();
    to.push(this.swap(step.before, step));
    const [scan] = step.before.keys();
    if (scan !== this.scan) this.open(this.data.cases.indexOf(scan));
    this.current = step.k ?? this.toAsk(-1);
    this.say(words(step.name));
    this.showAll();
  }

  /** This page is open in another tab, which has changed the answers. */
  follow() {
    this.history = []; // undoing would take that tab's answers too
    this.undone = [];
    this.current = this.toAsk(-1);
    this.showAll();
  }

  showAll() {
    this.data.cases.forEach((scan, at) => (byId("jump").options[at].text = this.caption(scan)));
    this.show();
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
    byId("undo").disabled = !this.history.length;
    byId("redo").disabled = !this.undone.length;
    byId("clear-place").hidden = !this.scan.asksPlace;
    byId("clear-place").disabled = place === null;
    byId("place").textContent = this.scan.asksPlace ? this.aboutPlace(place) : "";
    byId("jump").options[this.position].text = this.caption(this.scan);
    const done = this.data.cases.filter(this.isDone, this).length;
    byId("progress").textContent = `${done} of ${this.data.cases.length} done`;
  }

  aboutPlace() {
    return "Click the lesion, or drag a box. When zoomed in, dragging moves the picture.";
  }

  say(text) {
    const unkept = "This browser cannot keep your answers. Save the sheet before you close it.";
    byId("message").textContent = text || (this.answers.unkept.size ? unkept : "");
    byId("message").hidden = !byId("message").textContent;
  }

  /** Each unfinished image gets a button that leads to it. */
  sayWhatIsLeft(start, end = "") {
    const left = this.data.cases.filter((scan) => !this.isDone(scan));
    this.say(`${start} ${end} ${left.length ? `Unfinished: ${left.length}.` : ""}`.trim());
    const buttons = left.map((scan) => {
      const position = this.data.cases.indexOf(scan);
      const lacking = this.answers.isBegun(scan) ? `lacks ${this.lacks(scan).join(", ")}` : "is not begun";
      const button = document.createElement("button");
      button.textContent = `Image ${position + 1} ${lacking}`;
      button.addEventListener("click", () => this.open(position));
      return button;
    });
    if (!buttons.length) return;
    byId("message").appendChild(Object.assign(document.createElement("span"), { id: "left" })).append(...buttons);
  }

  save() {
    const begun = this.data.cases.filter(this.answers.isBegun, this.answers).length;
    if (!begun) return this.say("There is no answer to save yet.");
    downloadSheet(this.answers);
    this.sayWhatIsLeft(`Look for ${this.data.sheet} in your downloads. Images in it: ${begun}.`);
  }

  async load(input) {
    const [file] = input.files;
    const { changes, strangers, unread, differing, unknown } = readSheet(await file.text(), this.answers);
    input.value = ""; // or choosing the same file again would be no change
    if (!changes.size) {
      return this.say(`${file.name} has no image of this page. Choose a CSV sheet that this page saved.`);
    }
    this.record(changes, { name: `the loading of ${file.name}`, isSheet: true });
    this.open();
    this.showAll();
    const notes = [
      `Images loaded from ${file.name}: ${changes.size}.`,
      differing && `Answers that differ from those here, which were kept: ${differing}.`,
      unread && `Cells that hold no answer of this page: ${unread}.`,
      unknown.length && `Columns that this page lacks, with their numbers of answers, which were not taken: ${unknown.join(", ")}.`,
      strangers && `Rows of other images: ${strangers}. Keep that sheet, since this page does not save them.`,
    ];
    this.say(notes.filter(Boolean).join(" "));
  }

  press(event) {
    const { key, target, ctrlKey, metaKey, altKey, shiftKey } = event;
    // The menu would take a digit or a letter for the number of an image to jump to.
    if (target.matches("select") && /^\S$/.test(key) && !(ctrlKey || metaKey)) event.preventDefault();
    if (key === "Enter" && target.matches("button, summary")) return;
    const travels = { z: shiftKey ? this.redo : this.undo, y: this.redo };
    const travel = (ctrlKey || metaKey) && travels[key.toLowerCase()];
    if (!travel && (ctrlKey || metaKey || altKey)) return;
    const act = travel ? () => event.repeat || travel.call(this) : this.actionOf(event);
    if (!act) return;
    event.preventDefault();
    target.closest("button")?.blur();
    const before = this.current;
    act();
    if (this.current !== before) this.reveal();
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
    if (repeat) return null; // a key held down must not answer them all, or take them all back
    const isAnswered = (this.answers.of(this.scan).values[this.current] ?? null) !== null;
    if (key === "Backspace" && !isAnswered) return this.history.at(-1)?.isSheet ? null : () => this.undo();
    if (this.current === null) return null;

    const { cells } = this.data.findings[this.current];
    const values = { 0: CANNOT_TELL, "?": CANNOT_TELL, backspace: null, delete: null };
    cells.slice(0, 9).forEach((_, value) => (values[value + 1] = value));
    if (cells.join() === "no,yes") Object.assign(values, { n: 0, y: 1 });
    const value = values[key.toLowerCase()];
    return value === undefined ? null : () => this.answer(this.current, value);
  }
}
