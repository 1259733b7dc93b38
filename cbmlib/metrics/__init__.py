"""Scores over a whole split, each beside the floor that a guess with no image reaches."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

from cbmlib.data.schema import MISSING, Concept, Schema
from cbmlib.metrics.clinical import Positive, clinical_scores, risk_of

CONCEPT_METRICS = ("value_accuracy", "accuracy", "balanced_accuracy", "macro_f1", "auroc")
WITHIN_CLASS = "auroc_within_class"
_SPELLINGS = {"auroc": "AUROC", "f1": "F1", "ppv": "PPV", "npv": "NPV", "brier": "Brier score"}


class Scores(dict[str, float]):
    """Metric name to a number in 0..1. `notes` says what could not be scored.

    - `concept_value_accuracy`: the share of findings that are right, each as one thing.
    - `concept_accuracy`: the share of bits that are right, as the papers count. A wrong value of
      a categorical concept spoils only two of its bits. It is printed as `concept_bit_accuracy`,
      and only where it differs.
    - `concept_balanced_accuracy`, `concept_macro_f1`, `concept_auroc`: means over the concepts.
    - `concept_auroc_within_class`: the AUROC over pairs of images of the same class. Concepts that
      retell the true class score 0.5, but those that retell the predicted one score more.
    - `concept_auroc_coverage`: the share of concepts that have an AUROC. One that takes a single
      value in the split has none, and no balanced accuracy either.
    - `concept_kappa`, `concept_mean_error`: the quadratic kappa and the mean error in grades, as
      means over the ordered concepts. Only these two can leave 0..1. With several readers they
      are taken against each reading, and `between_readers_kappa` is the readers' own. The other
      scores take a grade as a category, and are against the consensus.
    - `class_accuracy`, `class_balanced_accuracy`, `class_auroc` (one class against the rest).
    - `sensitivity`, `specificity`, `ppv`, `npv`, `brier`: if a positive class is named. The
      Brier score is better when it is lower. Their floor calls as many cases positive at random.
    - `positive_auroc`: with three or more classes, the AUROC of the positive ones against the rest.
    - `floor_<metric>`: what the split's most common value scores.
    - `class_floor_<metric>`: what the most common value for the true class scores.
    """

    def __init__(self, values: Mapping[str, float], notes: Iterable[str] = ()) -> None:
        super().__init__(values)
        self.notes = list(notes)

    def to_frame(self) -> pd.DataFrame:
        """One row a metric, with its floors beside it."""
        names = [name for name in self if f"floor_{name}" in self]
        prefixes = {"score": "", "floor": "floor_", "floor given the class": "class_floor_"}
        table = {title: [self.get(p + name) for name in names] for title, p in prefixes.items()}
        frame = pd.DataFrame(table, index=names, dtype=float)
        # Those two floors only say how often the model calls a case positive.
        frame.loc[frame.index.isin(["sensitivity", "specificity"]), "floor"] = np.nan
        return frame.dropna(axis=1, how="all")

    def __repr__(self) -> str:
        return self.as_text(self.to_frame())

    def as_text(self, table: pd.DataFrame) -> str:
        """Print a table with these scores' rows, and the notes."""
        table = table.rename({"concept_accuracy": "concept_bit_accuracy"})
        if np.isclose(self.get("concept_accuracy", 0), self.get("concept_value_accuracy", 1)):
            table = table.drop("concept_bit_accuracy", errors="ignore")
        lines = [table.to_string(float_format="{:.3f}".format, na_rep=""), *self.notes]
        if "between_readers_kappa" in self:
            lines.append(f"Two readers have a kappa of {self['between_readers_kappa']:.3f}.")
        return "\n".join(lines)

    def _repr_pretty_(self, printer: object, cycle: bool) -> None:
        printer.text(repr(self))  # type: ignore[attr-defined]


def in_words(metric: str) -> str:
    return " ".join(_SPELLINGS.get(word, word) for word in metric.split("_"))


def score_codes(
    truth: np.ndarray, distribution: np.ndarray, predicted: np.ndarray | None = None
) -> dict[str, float]:
    """Score distributions (N, V) against true codes (N,). Undefined scores are NaN."""
    predicted = distribution.argmax(axis=1) if predicted is None else predicted
    present = np.unique(truth)
    # Over every value that is true or predicted somewhere.
    _, recall, f1, counts = precision_recall_fscore_support(truth, predicted, zero_division=0)
    return {
        "accuracy": np.mean(truth == predicted),
        "macro_f1": f1.mean(),
        "balanced_accuracy": recall[counts > 0].mean() if len(present) > 1 else np.nan,
        "auroc": auroc(truth, distribution),
    }


def auroc(truth: np.ndarray, distribution: np.ndarray) -> float:
    """The AUROC of each true value against the rest, averaged. NaN if only one value is true."""
    present = np.unique(truth)
    if len(present) < 2:
        return np.nan
    if distribution.shape[1] == 2:
        return float(roc_auc_score(truth == 1, distribution[:, 1]))
    one_group = np.zeros_like(truth)  # every pair of images counts
    return auroc_within(truth, distribution, one_group)


def auroc_within(truth: np.ndarray, distribution: np.ndarray, labels: np.ndarray) -> float:
    """The AUROC over the pairs of images that share a label. NaN if there is no such pair."""
    ranks = pd.DataFrame(distribution).groupby(labels).rank().to_numpy()
    is_true = np.eye(distribution.shape[1])[truth]  # (N, V)
    positives = pd.DataFrame(is_true).groupby(labels).sum().to_numpy()  # (L, V)
    pairs = (positives * (positives.sum(axis=1, keepdims=True) - positives)).sum(axis=0)
    wins = (ranks * is_true).sum(axis=0) - (positives * (positives + 1) / 2).sum(axis=0)
    return float(np.mean(wins[pairs > 0] / pairs[pairs > 0])) if pairs.any() else np.nan


def _guess_without_image(truth: np.ndarray, values: int, groups: np.ndarray) -> np.ndarray:
    """Predict for each image how often each value occurs in its group: (N, V)."""
    counts = np.zeros((groups.max() + 1, values))
    np.add.at(counts, (groups, truth), 1)
    return counts[groups] / counts[groups].sum(axis=1, keepdims=True)


def _concept_row(
    concept: Concept,
    truth: np.ndarray,
    distribution: np.ndarray,
    called: np.ndarray,
    labels: np.ndarray | None,
    folds: np.ndarray | None,
) -> dict[str, float]:
    known = truth != MISSING
    row: dict[str, float] = {"labeled": known.sum(), "bits": len(concept.values) or 1}
    if not known.any():
        return row
    truth = truth[known]
    distribution = distribution[known]
    scored = {"": score_codes(truth, distribution, called[known])}  # the model, then its floors
    if labels is not None:
        for prefix, groups in {
            "floor_": np.zeros_like(labels[known]),
            "class_floor_": labels[known],
        }.items():
            guess = _guess_without_image(truth, distribution.shape[1], groups)
            scored[prefix] = score_codes(truth, guess)
        if folds is not None:
            labels = labels * (folds.max() + 1) + folds
            scored[""]["auroc"] = auroc_within(truth, distribution, folds[known])
        within = auroc_within(truth, distribution, labels[known])
        for prefix, scores in scored.items():  # a floor says the same of all images of a class
            scores[WITHIN_CLASS] = 0.5 if prefix and not np.isnan(within) else within
    for prefix, scores in scored.items():
        spoilt_bits = (1 - scores["accuracy"]) * (1 if concept.binary else 2)
        scores |= {"value_accuracy": scores["accuracy"], "accuracy": 1 - spoilt_bits / row["bits"]}
        row |= {prefix + name: value for name, value in scores.items()}
    return row


def concept_scores(
    schema: Schema,
    truth: np.ndarray,
    probabilities: np.ndarray,
    labels: np.ndarray | None = None,
    folds: np.ndarray | None = None,
    lean: np.ndarray | float = 0.0,
) -> Scores:
    """The concept metrics over the labels that are there; given the classes, the floors too.

    Given each row's fold as well, an AUROC compares only images of one fold. With sparse labels, a
    fold that holds many cases of a finding was predicted by a model that saw few, so pairs from
    different folds would pull the score down.
    """
    distributions = schema.distributions(probabilities.astype(float))
    called = schema.decide(probabilities.astype(float), lean)
    by_name = {
        concept.name: _concept_row(
            concept, truth[:, k], distributions[k], called[:, k], labels, folds
        )
        for k, concept in enumerate(schema)
    }
    rows = [row for row in by_name.values() if row["labeled"]]
    if not rows:
        return Scores({}, ["No image here has a concept label, so the concepts are not scored."])
    labeled, bits = (np.array([row[name] for row in rows]) for name in ("labeled", "bits"))
    weights = {"accuracy": labeled * bits, "value_accuracy": labeled}
    scores = {}
    for prefix in [""] if labels is None else ["", "floor_", "class_floor_"]:
        for name in CONCEPT_METRICS if labels is None else [*CONCEPT_METRICS, WITHIN_CLASS]:
            values = np.array([row[prefix + name] for row in rows])
            if (defined := ~np.isnan(values)).any():
                mean = np.average(values[defined], weights=weights.get(name))
                scores[f"{prefix}concept_{name}"] = float(mean)
    left_out = [name for name, row in by_name.items() if np.isnan(row.get("auroc", np.nan))]
    scores["concept_auroc_coverage"] = 1 - len(left_out) / len(schema)
    note = "Left out of concept AUROC and balanced accuracy, with fewer than two values here: "
    return Scores(scores, [f"{note}{', '.join(left_out)}."] if left_out else [])


def class_scores(
    labels: np.ndarray,
    probabilities: np.ndarray,
    predicted: np.ndarray | None = None,
    positive: Positive | None = None,
) -> Scores:
    """The class metrics, from true classes (N,) and probabilities (N, L).

    The diagnoses `predicted` (N,) are by default the likeliest classes. `positive` is the position
    of the class for the clinical scores.
    """
    predicted = probabilities.argmax(axis=1) if predicted is None else predicted
    guess = _guess_without_image(labels, probabilities.shape[1], np.zeros_like(labels))
    scored = {
        "": score_codes(labels, probabilities, predicted),
        "floor_": score_codes(labels, guess),
    }
    scores = {
        f"{prefix}class_{name}": float(value)
        for prefix, values in scored.items()
        for name, value in values.items()
        if name != "macro_f1" and not np.isnan(value)
    }
    if positive is not None:
        truth = np.isin(labels, positive)
        risk = risk_of(probabilities, positive)
        if probabilities.shape[1] > 2 and len(set(truth)) > 1:
            scores |= {"positive_auroc": roc_auc_score(truth, risk), "floor_positive_auroc": 0.5}
        scores |= clinical_scores(truth, np.isin(predicted, positive), risk)
    note = "All images here are of one class, so there is no class AUROC or balanced accuracy."
    return Scores(scores, [] if "class_auroc" in scores else [note])


def together(concepts: Scores, classes: Scores, truth: np.ndarray) -> Scores:
    """Join `concept_scores` and `class_scores`, and note how many rows of `truth` have labels."""
    notes = concepts.notes + classes.notes
    labeled = (truth != MISSING).any(axis=1).sum()
    if 0 < labeled < len(truth):
        notes.append(f"The concept scores rest on {labeled} of the {len(truth)} images.")
    return Scores(concepts | classes, notes)
