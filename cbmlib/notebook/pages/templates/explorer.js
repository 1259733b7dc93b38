// The explorer of one case, with no kernel behind it. It keeps case.html up to date.

const hundredths = (value) => Math.round(100 * value) / 100;
const reachOf = (values) => Math.max(1, Math.ceil(Math.max(...values.map(Math.abs))));

function fillBar(row, value, reach) {
  const adds = hundredths(value);
  row.lastElementChild.textContent = `${adds < 0 ? "-" : "+"}${Math.abs(adds).toFixed(2)}`;
  row.style.setProperty("--by", `${(50 * Math.abs(adds)) / reach}%`);
  row.classList.toggle("cbm-for", adds > 0);
  row.classList.toggle("cbm-against", adds <= 0);
}

class Explorer {
  constructor(panel, data) {
    this.data = data;
    this.find = (selector) => panel.querySelector(selector);
    this.menu = this.find("[name=scan]");
    this.slider = this.find("[name=threshold]");
    this.cards = [...panel.querySelectorAll(".cbm-card")];
    this.scanCanvas = canvasFor(this.find(".cbm-top > img"));
    this.mapCanvases = this.cards.map((card) => canvasFor(card.querySelector("img")));
    this.choices = new Choices(panel, (k, value) => {
      this.answers[k] = value;
      this.show();
    });

    this.menu.addEventListener("input", () => this.open());
    this.chosen = 1; // the reader's threshold, which another scan's stops must not change
    this.slider.addEventListener("input", () => {
      this.chosen = this.stops[this.slider.value];
      this.show();
    });
    this.find(".cbm-as-labelled").addEventListener("click", () => {
      this.answers = this.scan.truth.map((code) => (isSet(code) ? code : null));
      this.show();
    });
    this.find(".cbm-reset").addEventListener("click", () => {
      this.chosen = 1;
      this.open();
    });
    this.find(".cbm-filter")?.addEventListener("input", (event) => this.filter(event.target.value));
    // This keeps JupyterLab's shortcuts, which edit the notebook, off the focused control.
    panel.addEventListener("focusin", (event) => (event.target.dataset.lmSuppressShortcuts = ""));
    panel.querySelectorAll(":disabled").forEach((control) => (control.disabled = false));
    this.find(".cbm-off").hidden = true;
    this.open();
  }

  /** Show the chosen scan, with no correction. */
  open() {
    const row = Number(this.menu.value);
    this.scan = this.data.scans[row];
    this.head = new Head(this.data.model, row);
    this.answers = this.cards.map(() => null);
    this.setStops();
    this.drawn = [];
    this.images = [this.scan.picture, this.scan.small].map((src) => {
      const onload = () => {
        this.drawn = [];
        this.show();
      };
      return Object.assign(new Image(), { onload, src });
    });
    this.find(".cbm-title").textContent = this.scan.name;
    this.find(".cbm-as-labelled").disabled = !this.scan.truth.some(isSet);
    this.show();
  }

  /** Give the slider only those thresholds that delete one more of this scan's concepts. */
  setStops() {
    const deleted = (threshold) => this.head.seen.filter((p) => p > Math.fround(threshold)).length;
    this.stops = this.data.thresholds.filter(
      (threshold, i, all) => i === all.length - 1 || deleted(threshold) > deleted(all[i + 1]),
    );
    this.slider.max = this.stops.length - 1;
    this.slider.value = this.stops.findIndex((threshold) => threshold >= this.chosen);
  }

  show() {
    const { head, answers } = this;
    const threshold = this.stops[this.slider.value];
    this.slider.setAttribute("aria-valuetext", threshold);
    this.slider.nextElementSibling.textContent = threshold;

    const bits = head.bits(answers, threshold);
    const logits = head.logits(answers, threshold);
    const probabilities = softmax(logits);
    const predicted = head.decide(probabilities);
    const contributions = head.contributions(head.asRead(bits), predicted);
    const reach = reachOf(contributions);
    const given = head.given(answers, threshold);
    const next = head.nextQuestion(answers);
    this.find(".cbm-ask").textContent = question(head.model.concepts[next]);
    this.cards.forEach((card, k) => {
      this.showCard(k, bits, given);
      card.classList.toggle("cbm-next", k === next);
      fillBar(card.querySelector(".cbm-adds"), contributions[k], reach);
    });
    this.choices.show(answers);
    this.showSums(bits, predicted, sum(contributions), logOdds(logits, predicted));
    this.find(".cbm-about").textContent = head.model.classes[predicted];
    this.find(".cbm-reach").textContent = reach;
    const isChanged = Boolean(this.find(".cbm-set, .cbm-deleted"));
    showDiagnosis(this.find(".cbm-case"), head, probabilities, head.probabilities([]), isChanged);
    drawScan(this.scanCanvas, this.images[0], this.scan.size);
  }

  showCard(k, bits, given) {
    const card = this.cards[k];
    const concept = this.head.model.concepts[k];
    const set = isSet(this.answers[k]);
    const deleted = !set && concept.bits.some((bit) => given[bit] !== null);
    card.classList.toggle("cbm-set", set);
    card.classList.toggle("cbm-deleted", deleted);
    const code = this.head.finding(concept, bits);
    const value = concept.choices[code];
    const isKnown = concept.isLearned || set || deleted;
    const words = set ? `set: ${value}` : isKnown ? value : "not learned";
    card.querySelector(".cbm-value-seen").textContent = deleted ? "deleted" : words;

    const bit = concept.bits[concept.bits.length === 1 ? 0 : code];
    const scored = concept.bits.length === 1 ? "present" : value;
    const chance = isKnown ? [bits[bit].toFixed(2), bits[bit]] : ["–", 0];
    fillRow(card.querySelector(".cbm-chance"), `p(${scored})`, ...chance);
    const moved = set || deleted || !isKnown ? "" : movement(bits[bit], this.head.seen[bit], (p) => p.toFixed(2));
    card.querySelector(".cbm-was").textContent = moved;
    card.classList.toggle("cbm-moved", Boolean(moved));

    const fading = this.data.fades ? bits[bit] : 1;
    if (this.drawn[k] === `${bit} ${fading}`) return; // hundreds of maps would slow a slider down
    this.drawn[k] = `${bit} ${fading}`;
    drawScan(this.mapCanvases[k], this.images[1], this.scan.smallSize);
    drawMap(this.mapCanvases[k], this.scan.maps[bit], fading, this.scan.seenPart, this.data);
  }

  showSums(bits, predicted, concepts, total) {
    const { head } = this;
    const ofHead = logOdds(head.headLogits(head.asRead(bits)), predicted);
    const baseline = logOdds(head.headLogits(head.model.prevalence), predicted);
    const sums = { baseline, concepts, interactions: ofHead - baseline - concepts, total };
    if (this.find(".cbm-beyond")) sums.beyond = total - ofHead;
    for (const [name, value] of Object.entries(sums)) {
      fillBar(this.find(`.cbm-${name}`), value, reachOf(Object.values(sums)));
    }
    this.find(".cbm-interactions").hidden = hundredths(sums.interactions) === 0;
  }

  filter(typed) {
    this.head.model.concepts.forEach((concept, k) => {
      this.cards[k].hidden = !concept.name.toLowerCase().includes(typed.trim().toLowerCase());
    });
  }
}

// As in panel.js, the script may run away from its HTML, and one output may be on a page twice.
document.querySelectorAll(".cbm-explorer").forEach((panel) => {
  const data = panel.querySelector(":scope > script[type='application/json']");
  if (data) panel.cbmExplorer ??= new Explorer(panel, JSON.parse(data.textContent));
});
