// Fills in diagnosis.html. Users' words go into a page only as textContent, so they stay text.

const percent = (p) => `${(100 * p).toFixed(1)}%`;

function fillRow(row, label, figure, share) {
  row.firstElementChild.textContent = label;
  row.lastElementChild.textContent = figure;
  row.style.setProperty("--to", percent(share));
}

/** Say how a probability has moved, if that is by a hundredth or more. */
function movement(now, before, inWords) {
  if (Math.abs(now - before) < 0.01) return "";
  return `${now > before ? "up" : "down"} from ${inWords(before)}`;
}

const question = (next) => (next ? `Check next: ${next.name}` : "Every finding is checked.");

function showDiagnosis(root, head, probabilities, before, isChanged) {
  const { classes } = head.model;
  const predicted = head.decide(probabilities);
  root.querySelector(".cbm-prediction").textContent = classes[predicted];

  const { positive, threshold } = head.model.decision;
  const rows = root.querySelectorAll(".cbm-diagnosis .cbm-row");
  const risk = (chances) => sum([positive].flat().map((label) => chances[label]));
  if (threshold === null) {
    const order = [...classes.keys()];
    if (rows.length < classes.length) order.sort((a, b) => probabilities[b] - probabilities[a]);
    rows.forEach((row, place) => {
      const label = order[place];
      fillRow(row, classes[label], percent(probabilities[label]), probabilities[label]);
      row.classList.toggle("cbm-first", label === predicted);
    });
  } else {
    const now = risk(probabilities);
    fillRow(rows[0], rows[0].firstElementChild.textContent, percent(now), now);
    rows[0].classList.toggle("cbm-first", now >= threshold);
  }

  const first = head.decide(before);
  const figure = threshold === null ? percent(before[first]) : `at a risk of ${percent(risk(before))}`;
  root.querySelector(".cbm-before").textContent = isChanged
    ? `Before any change: ${classes[first]}, ${figure}`
    : "No concept is changed.";
}
