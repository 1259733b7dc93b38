// The page for labelling, with the model beside it.

class ReviewPage extends ExpertPage {
  get head() {
    return new Head(this.data.model, this.position);
  }

  title() {
    const file = this.scan.name.split(/[\\/]/).at(-1);
    const { length } = this.scan.views;
    return `${this.position + 1} of ${this.data.cases.length}: ${file}${length > 1 ? `, one of ${length} views` : ""}`;
  }

  /** The mean over the views of this case, each with the answers that `valuesOf` gives for it. */
  probabilities(valuesOf) {
    const { model, cases } = this.data;
    const each = this.scan.views.map((row) => new Head(model, row).probabilities(valuesOf(cases[row])));
    return model.classes.map((_, label) => sum(each.map((p) => p[label])) / each.length);
  }

  /** A reviewer checks what needs checking, and not every finding. */
  isDone(scan) {
    return this.answers.isBegun(scan);
  }

  sayWhatIsLeft(start, end = "") {
    const left = this.data.cases.filter((scan) => !this.isDone(scan)).length;
    this.say(`${start} ${end} ${left ? `Cases with no answer: ${left}.` : ""}`.trim());
  }

  toAsk() {
    return this.head.nextQuestion(this.answers.of(this.scan).values);
  }

  show() {
    super.show();
    const { head, scan } = this;
    const { place, values } = this.answers.of(scan);
    byId("stale").hidden = !place;
    byId("form").classList.toggle("stale", Boolean(place));
    byId("form").classList.toggle("withheld", scan.withheld);
    byId("withheld").hidden = !scan.withheld;
    const valuesOf = (view) => this.answers.of(view).values;
    const isChanged = scan.views.some((row) => valuesOf(this.data.cases[row]).some(isSet));
    if (!scan.withheld) {
      showDiagnosis(byId("form"), head, this.probabilities(valuesOf), this.probabilities(() => []), isChanged);
    }
    const bits = head.bits(values);
    const whole = (p) => `${(100 * p).toFixed(0)}%`;
    head.model.concepts.forEach((concept, k) => {
      const before = distribution(concept, head.seen);
      const shown = isSet(values[k]) ? head.seen : bits;
      const value = head.finding(concept, shown);
      const chance = distribution(concept, shown)[value];
      const moved = concept.isLearned ? movement(chance, before[value], whole) : "";
      const seen = `model: ${concept.isLearned ? `${concept.choices[value]}, ${whole(chance)}` : "not learned"}`;
      this.rows[k].querySelector(".seen").textContent = moved ? `${seen}, ${moved}` : seen;
      this.rows[k].classList.toggle("cbm-moved", Boolean(moved));
    });
    byId("ask").textContent = question(head.model.concepts[this.toAsk()]);
    byId("unfamiliar").hidden = !scan.unfamiliar || scan.withheld;
    byId("trained-on").hidden = !scan.trainedOn;
  }

  aboutPlace(place) {
    if (!place) return "If the dashed box misses the lesion, click on the lesion.";
    return "Your mark goes into the sheet. The numbers here are still from the dashed box.";
  }
}
