// The page for labelling, with the model beside it.

class ReviewPage extends ExpertPage {
  get head() {
    return new Head(this.data.model, this.position);
  }

  title() {
    return `${this.position + 1} of ${this.data.cases.length}: ${this.scan.name}`;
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
    showDiagnosis(byId("form"), head, head.probabilities(values), values.some(isSet));
    const bits = head.bits(values);
    const whole = (p) => `${(100 * p).toFixed(0)}%`;
    head.model.concepts.forEach((concept, k) => {
      const before = distribution(concept, head.seen);
      const chances = isSet(values[k]) ? before : distribution(concept, bits);
      const value = argmax(chances);
      const moved = movement(chances[value], before[value], whole);
      const seen = `model: ${concept.choices[value]}, ${whole(chances[value])}`;
      this.rows[k].querySelector(".seen").textContent = moved ? `${seen}, ${moved}` : seen;
      this.rows[k].classList.toggle("cbm-moved", Boolean(moved));
    });
    byId("ask").textContent = question(head.model.concepts[this.toAsk()]);
    byId("unfamiliar").hidden = !scan.unfamiliar;
    byId("trained-on").hidden = !scan.trainedOn;
  }

  aboutPlace(place) {
    if (!place) return "If the dashed box misses the lesion, click on the lesion.";
    return "Your mark goes into the sheet. The numbers here are still from the dashed box.";
  }
}
