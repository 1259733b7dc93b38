// The class head of a model, for one case. It mirrors Reading and intervention.py.
//
// Bits are the concepts' probabilities: one for a yes/no concept, and one for each value of any
// other. Answers are a list with a value's position for each concept that is set. Any other entry
// (null, or -1 for "cannot tell") leaves the concept as the model sees it.

const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const argmax = (numbers) => numbers.indexOf(Math.max(...numbers));
const isSet = (answer) => Number.isInteger(answer) && answer >= 0;

function logSumExp(numbers) {
  const top = Math.max(...numbers);
  return top + Math.log(sum(numbers.map((each) => Math.exp(each - top))));
}

function softmax(logits) {
  const normalizer = logSumExp(logits);
  return logits.map((logit) => Math.exp(logit - normalizer));
}

/** The log-odds of one class against all the others. */
function logOdds(logits, label) {
  return logits[label] - logSumExp(logits.filter((_, other) => other !== label));
}

/** The probability of each value of a concept. */
function distribution(concept, bits) {
  const own = concept.bits.map((bit) => bits[bit]);
  const weights = own.length === 1 ? [1 - own[0], own[0]] : own.map((p) => p + 1e-35);
  const total = sum(weights);
  return weights.map((weight) => weight / total);
}

const entropy = (chances) => -sum(chances.map((p) => (p > 0 ? p * Math.log(p) : 0)));

/** How likely an expert is to name each value, who errs at this rate. */
function withSlips({ ordered }, chances, rate) {
  const neighbours = (value) => ((chances[value - 1] ?? chances[value]) + (chances[value + 1] ?? chances[value])) / 2;
  return chances.map((p, value) => (1 - rate) * p + rate * (ordered ? neighbours(value) : (1 - p) / (chances.length - 1)));
}

/** The recipe's p(y | x) and p(c | x, y) for one case. It mirrors propagation.py. */
class Propagation {
  constructor({ concepts, groups, propagation }, row) {
    const { classScores, ofImage, ofClass, ofHead, overlap, errorRate } = propagation;
    Object.assign(this, { concepts, overlap, errorRate, scores: classScores[row] });
    const shiftedBy = (shifts) => {
      const bits = [];
      for (const group of groups) {
        const logits = group.map((bit) => ofImage[row][bit] + shifts[bit]);
        const chances = softmax(group.length === 1 ? [...logits, 0] : logits);
        group.forEach((bit, value) => (bits[bit] = chances[value]));
      }
      return bits;
    };
    this.givenClass = ofClass.map(shiftedBy);
    const weights = softmax(this.scores);
    const mean = ofImage[row].map((_, bit) => sum(weights.map((w, y) => w * ofHead[y][bit])));
    // For each class, concept and value, the log-probability that the expert names it.
    this.named = ofClass.map((shifts, y) => {
      const bits = shiftedBy(shifts.map((shift, bit) => shift + ofHead[y][bit] - mean[bit]));
      const logs = (concept) =>
        withSlips(concept, distribution(concept, bits), errorRate).map((p) => Math.log(Math.max(p, concept.ordered ? 1e-35 : 1e-6)));
      return concepts.map(logs);
    });
  }

  /** The classes' logits after these bits, which are null where nothing is given. */
  logits(given) {
    const valueOf = ({ bits }) => (bits.length === 1 ? given[bits[0]] : bits.findIndex((bit) => given[bit] === 1));
    const values = this.concepts.map(valueOf);
    const answered = [...values.keys()].filter((k) => isSet(values[k]));
    const repeats = answered.map((k) => sum(answered.map((other) => this.overlap[other][k])));
    const evidence = (named) => sum(answered.map((k, i) => named[k][values[k]] / repeats[i]));
    return this.scores.map((score, label) => score + evidence(this.named[label]));
  }

  moved(given) {
    const weights = softmax(this.logits(given));
    return given.map((_, bit) => sum(weights.map((w, y) => w * this.givenClass[y][bit])));
  }
}

class Head {
  constructor(model, row) {
    this.model = model;
    this.seen = model.seen[row];
    this.own = model.heads[model.heads.length === 1 ? 0 : row];
    this.propagation = model.propagation && new Propagation(model, row);
  }

  /** The bits that are deleted or set, and null for the rest. The expert has the last word. */
  given(answers, threshold = 1) {
    const bits = this.seen.map((p) => (p > Math.fround(threshold) ? 0 : null));
    this.model.concepts.forEach((concept, k) => {
      if (!isSet(answers[k])) return;
      concept.bits.forEach((bit, value) => {
        bits[bit] = concept.bits.length === 1 ? answers[k] : Number(value === answers[k]);
      });
    });
    return bits;
  }

  bits(answers, threshold = 1) {
    const given = this.given(answers, threshold);
    const moves = this.model.propagates && given.some((bit) => bit !== null);
    const rest = moves ? this.propagation.moved(given) : this.seen;
    return given.map((bit, position) => bit ?? rest[position]);
  }

  /** As Layout.shifted. */
  shifted(bits) {
    const { groups, headShift } = this.model;
    if (!headShift.some(Boolean)) return bits;
    const read = bits.map((p, bit) => p * Math.exp(headShift[bit]));
    for (const group of groups) {
      const total = 1 + sum(group.map((bit) => read[bit] - bits[bit]));
      group.forEach((bit) => (read[bit] /= total));
    }
    return read;
  }

  /** The value that is called for a concept, as in Schema.decide. */
  finding(concept, bits) {
    const lean = [0, ...concept.bits.map((bit) => this.model.lean[bit])].slice(-concept.choices.length);
    const chances = distribution(concept, bits);
    if (!concept.ordered) return argmax(chances.map((p, value) => p * Math.exp(lean[value])));
    if (Math.max(...chances) > 1 - 1e-6) return argmax(chances);
    const expected = sum(chances.map((p, grade) => p * grade));
    return lean.filter((shift, grade) => grade > 0 && expected >= grade - 0.5 - shift).length;
  }

  /** What the class head reads of these bits. */
  asRead(bits) {
    if (this.model.diagnosisFrom === "probabilities") return bits;
    return this.given(this.model.concepts.map((concept) => this.finding(concept, bits)));
  }

  /** Of a linear head only. */
  headLogits(shown) {
    const bits = this.shifted(shown);
    return this.own.weights.map((weights, label) => {
      let logit = this.own.baseline[label];
      for (let bit = 0; bit < bits.length; bit++) {
        logit += weights[bit] * (bits[bit] - this.model.prevalence[bit]);
      }
      return logit;
    });
  }

  /** Of any head. One that is not linear comes as a table, in which the last concept runs fastest. */
  logits(answers, threshold = 1) {
    const { diagnosisFrom, slope, intercepts } = this.model;
    if (diagnosisFrom === "image") {
      // A head was measured with the calibration in place, and the mixture was not.
      return this.propagation.logits(this.given(answers, threshold)).map((logit, label) => slope * logit + intercepts[label]);
    }
    if (!this.own.table) return this.headLogits(this.asRead(this.bits(answers, threshold)));
    let position = 0;
    this.model.concepts.forEach((concept, k) => {
      position = position * (concept.choices.length + 1) + (isSet(answers[k]) ? answers[k] + 1 : 0);
    });
    return this.own.table[position];
  }

  probabilities(answers) {
    return softmax(this.logits(answers));
  }

  /** The likeliest class, unless the model has a threshold. */
  decide(probabilities) {
    const { positive, threshold } = this.model.decision;
    if (threshold === null) return argmax(probabilities);
    const positives = [positive].flat();
    const passes = sum(positives.map((label) => probabilities[label])) >= threshold;
    return argmax(probabilities.map((p, label) => (positives.includes(label) === passes ? p : -1)));
  }

  /** How far each concept, against its prevalence, raises the log-odds of a class. */
  contributions(bits, label) {
    const total = logOdds(this.headLogits(bits), label);
    return this.model.concepts.map((concept) => {
      const without = [...bits];
      concept.bits.forEach((bit) => (without[bit] = this.model.prevalence[bit]));
      return total - logOdds(this.headLogits(without), label);
    });
  }

  /** For each concept, how far its answer is expected to lower the entropy of the class. */
  information(answers) {
    const bits = this.bits(answers);
    const now = entropy(this.probabilities(answers));
    return this.model.concepts.map((concept, k) => {
      const chances = withSlips(concept, distribution(concept, bits), this.propagation?.errorRate ?? 0);
      const falls = chances.map((p, value) => {
        const tried = answers.map((answer, other) => (other === k ? value : answer));
        return p * (now - entropy(this.probabilities(tried)));
      });
      return sum(falls);
    });
  }

  /** The most informative concept that has no answer, or null if there is none. */
  nextQuestion(answers) {
    const scores = this.information(answers).map((s, k) => (answers[k] === null ? s : -Infinity));
    return answers.includes(null) ? argmax(scores) : null;
  }
}
