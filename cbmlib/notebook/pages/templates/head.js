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
  const weights = own.length === 1 ? [1 - own[0], own[0]] : own.map((p) => p + 1e-12);
  const total = sum(weights);
  return weights.map((weight) => weight / total);
}

class Head {
  constructor(model, row) {
    this.model = model;
    this.seen = model.seen[row];
    this.own = model.heads[model.heads.length === 1 ? 0 : row];
  }

  /** The bits once those above the threshold are deleted. The expert has the last word. */
  bits(answers, threshold = 1) {
    const bits = this.seen.map((p) => (p > Math.fround(threshold) ? 0 : p));
    this.model.concepts.forEach((concept, k) => {
      if (!isSet(answers[k])) return;
      concept.bits.forEach((bit, value) => {
        bits[bit] = concept.bits.length === 1 ? answers[k] : Number(value === answers[k]);
      });
    });
    return bits;
  }

  /** Of a linear head only. */
  logits(bits) {
    return this.own.weights.map((weights, label) => {
      let logit = this.own.baseline[label];
      for (let bit = 0; bit < bits.length; bit++) {
        logit += weights[bit] * (bits[bit] - this.model.prevalence[bit]);
      }
      return logit;
    });
  }

  /** Of any head. One that is not linear comes as a table, in which the last concept runs fastest. */
  probabilities(answers) {
    if (!this.own.table) return softmax(this.logits(this.bits(answers)));
    let position = 0;
    this.model.concepts.forEach((concept, k) => {
      position = position * (concept.choices.length + 1) + (isSet(answers[k]) ? answers[k] + 1 : 0);
    });
    return softmax(this.own.table[position]);
  }

  /** The likeliest class, unless the model has a threshold. */
  decide(probabilities) {
    const { positive, threshold } = this.model.decision;
    if (threshold === null) return argmax(probabilities);
    if (probabilities[positive] >= threshold) return positive;
    return argmax(probabilities.map((p, label) => (label === positive ? -1 : p)));
  }

  /** How far each concept, against its prevalence, raises the log-odds of a class. */
  contributions(bits, label) {
    const total = logOdds(this.logits(bits), label);
    return this.model.concepts.map((concept) => {
      const without = [...bits];
      concept.bits.forEach((bit) => (without[bit] = this.model.prevalence[bit]));
      return total - logOdds(this.logits(without), label);
    });
  }

  /** CooP's choice among the concepts with no answer, or null if there is none. */
  nextQuestion(answers) {
    const { alpha, beta } = this.model.coop;
    const now = this.probabilities(answers);
    const likeliest = argmax(now);
    const scores = this.model.concepts.map((concept, k) => {
      if (answers[k] !== null) return -Infinity;
      const chances = distribution(concept, this.seen);
      const entropy = -sum(chances.map((p) => (p > 0 ? p * Math.log(p) : 0)));
      const changes = chances.map((p, value) => {
        const tried = answers.map((answer, other) => (other === k ? value : answer));
        return p * (this.probabilities(tried)[likeliest] - now[likeliest]);
      });
      return alpha * entropy + beta * Math.abs(sum(changes));
    });
    return answers.includes(null) ? argmax(scores) : null;
  }
}
