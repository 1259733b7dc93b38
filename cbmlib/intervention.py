"""Correcting a model: in which order to ask an expert, and what the answers are worth.

Every function works on a `Reading`, from `model.read(...)`, so none runs the backbone.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from cbmlib.data.schema import MISSING, Schema
from cbmlib.errors import InputError, check_choice, check_share
from cbmlib.reading import Reading

__all__ = [
    "POLICIES",
    "THRESHOLDS",
    "CooP",
    "Counterfactual",
    "area_under",
    "correction_curve",
    "deleted",
    "deletion_curve",
    "expert_answers",
    "next_questions",
    "question_order",
    "smallest_change",
    "tune_coop",
]

POLICIES = ("random", "uncertain", "coop", "oracle", "information")
THRESHOLDS = tuple(step / 10 for step in range(1, 11))
_BITS_AT_ONCE = 2**22  # bounds the memory of a search


@dataclass(frozen=True)
class CooP:
    """The policy of Chauhan et al. (2023): ask what is both uncertain and able to matter.

    Attributes:
        alpha: The weight of the concept's entropy.
        beta: The weight of the expected change in the predicted class's probability.
        costs: Subtracted from the scores of the concepts named.
    """

    alpha: float = 1.0
    beta: float = 10.0
    costs: Mapping[str, float] | None = None


@dataclass(frozen=True)
class Counterfactual:
    """Corrections that lead to another prediction. `exact` says that no smaller set does."""

    corrections: dict[str, str]
    prediction: str
    probability: float
    exact: bool


def deleted(reading: Reading, threshold: float) -> np.ndarray:
    """Corrections (N, T) that set every probability above the threshold to 0."""
    check_share("The threshold", threshold)
    return np.where(reading.concept_probabilities() > threshold, 0.0, np.nan)


def deletion_curve(reading: Reading, thresholds: Iterable[float] = THRESHOLDS) -> pd.DataFrame:
    """HyperCBM's Fig. 4: the class metrics when each concept above a threshold is deleted."""
    rows = []
    for threshold in thresholds:
        zeros = deleted(reading, threshold)
        row = {"threshold": threshold, "deleted": np.mean(zeros == 0)}
        rows.append(row | reading.class_metrics(zeros))
    return pd.DataFrame(rows)


def expert_answers(reading: Reading, error_rate: float = 0.0, seed: int = 0) -> np.ndarray:
    """Codes (N, K) from an expert, who gives a wrong value at the given rate.

    The answers are the labels or, with several readers, those of one who is drawn for each image.
    A wrong grade is a neighbouring one.
    """
    check_share("The expert's error rate", error_rate)
    truth = reading.known()[1]
    random = np.random.default_rng([seed, 0])
    if (truth == MISSING).all():
        raise InputError("No image here has a concept label to correct with. Label some.")
    if reading.readings is not None and reading.readings.shape[1] > 1:
        truth = one_reader(reading.readings, seed)
    counts = np.array([len(concept.choices) for concept in reading.schema])
    wrong = (truth + random.integers(1, counts, truth.shape)) % counts
    errs = (random.random(truth.shape) < error_rate) & (truth != MISSING)
    steps = random.choice([-1, 1], truth.shape)
    steps[(truth + steps < 0) | (truth + steps >= counts)] *= -1
    wrong = np.where(reading.schema.ordered, truth + steps, wrong)
    return np.where(errs, wrong, truth)


def one_reader(readings: np.ndarray, seed: int = 0) -> np.ndarray:
    """Draw for each image one of the readings (N, R, K) that has any answer."""
    has_read = (readings != MISSING).any(axis=2)
    draws = np.random.default_rng([seed, 2]).random(has_read.shape)
    return readings[np.arange(len(readings)), (draws + has_read).argmax(axis=1)]


def question_order(
    reading: Reading,
    answers: np.ndarray,
    policy: str | CooP = "information",
    seed: int = 0,
    most: int | None = None,
) -> np.ndarray:
    """List each image's concepts in the order in which the policy asks about them: (N, K).

    "random" and "uncertain" fix the order at the start. The others choose again after each answer.
    "information" asks what is expected to lower the entropy of the class most, and "oracle" knows
    the answers and the true class. Concepts with no answer come last. `most` ends the lists early.
    """
    policy = _checked(policy)
    if policy in ("random", "uncertain"):
        draws = np.random.default_rng([seed, 1]).random(answers.shape)
        entropies = reading.schema.entropies(reading.concept_probabilities())
        scores = draws if policy == "random" else entropies
        scores = np.where(answers == MISSING, -np.inf, scores)
        return np.argsort(-scores, axis=1, kind="stable")[:, :most]
    block = max(1, _BITS_AT_ONCE // reading.schema.to_bits(_options(reading.schema)).size)
    blocks = np.split(np.arange(len(reading)), range(block, len(reading), block))
    return np.concatenate(
        [_greedy(reading.subset(rows), answers[rows], policy, most) for rows in blocks]
    )


def correction_curve(
    reading: Reading,
    policy: str | CooP = "information",
    error_rate: float = 0.0,
    seed: int = 0,
    answers: np.ndarray | None = None,
) -> pd.DataFrame:
    """ProCoSA's Fig. 4: the class metrics as an expert corrects 0, 1, ... all K concepts.

    A categorical concept is one question. A concept without a label is not asked about. The
    answers are those of `expert_answers`, unless `answers` gives other codes (N, K).
    """
    if answers is not None:
        reading = replace(
            reading, truth=_checked_answers(np.asarray(answers), reading), readings=None
        )
    answers = expert_answers(reading, error_rate, seed)
    turn = question_order(reading, answers, policy, seed).argsort(axis=1)
    rows = []
    for budget in range(len(reading.schema) + 1):
        bits = reading.schema.to_bits(np.where(turn < budget, answers, MISSING))
        row = {"corrected": budget, "share": budget / len(reading.schema)}
        rows.append(row | reading.class_metrics(bits))
    return pd.DataFrame(rows)


def area_under(curve: pd.DataFrame, metric: str = "class_accuracy") -> float:
    """A metric's mean height over a correction or a deletion curve, by the trapezoid rule."""
    check_choice("metric", metric, curve.columns.tolist())
    heights = curve.set_index("share" if "share" in curve else "threshold")[metric].sort_index()
    along = heights.index.to_numpy()
    if len(set(along)) < 2:
        raise InputError("An area needs a curve with two or more points.")
    return float(np.trapezoid(heights.to_numpy(), along) / (along[-1] - along[0]))


def tune_coop(validation: Reading, betas: Sequence[float] = (0, 1, 3, 10, 30, 100)) -> CooP:
    """The CooP with the largest area under its accuracy curve. Give it validation data only."""
    policies = [CooP(1.0, beta) for beta in betas]  # only the ratio of the two weights matters
    return max(policies, key=lambda policy: area_under(correction_curve(validation, policy)))


def next_questions(
    case: Reading, corrections: Mapping[str, object] | None = None, policy: str | CooP | None = None
) -> pd.Series:
    """Rank one image's uncorrected concepts, best question first, with the policy's scores.

    The policy is "information", whose scores are in nats, or CooP.
    """
    given = _single(case).schema.codes(corrections or {})
    policy = _checked(policy or "information", ("coop", "information"))
    scores = pd.Series(_scores(case, given[None], policy)[0], case.schema.names)
    return scores[given == MISSING].sort_values(ascending=False, kind="stable").rename("score")


def smallest_change(case: Reading) -> Counterfactual | None:
    """Find the fewest corrections that change one image's prediction; None if there are none.

    Sets grow by one correction at a time. When they become too many, only those nearest to a
    change grow on, and the result says that it may not be the smallest.
    """
    schema = _single(case).schema
    options = _options(case.schema)
    before = case.decision(case.class_probabilities()[0])
    width = max(1, _BITS_AT_ONCE // schema.to_bits(options).size)
    sets = np.full((1, len(schema)), MISSING)
    exact = True
    for size in range(1, len(schema) + 1):
        grown = np.where(sets[:, None] == MISSING, options, sets[:, None]).reshape(-1, len(schema))
        sets = np.unique(grown[(grown != MISSING).sum(axis=1) == size], axis=0)
        after = case.class_probabilities(schema.to_bits(sets)[None])[0]  # (sets, L)
        lead = after[:, before] - np.delete(after, before, axis=1).max(axis=1)
        if len(changed := np.flatnonzero(case.decision(after) != before)):
            best = changed[lead[changed].argmin()]
            pairs = zip(schema, sets[best], strict=True)
            named = {c.name: c.choices[code] for c, code in pairs if code != MISSING}
            winner = int(case.decision(after[best]))
            return Counterfactual(named, case.classes[winner], float(after[best, winner]), exact)
        exact = exact and len(sets) <= width
        sets = sets[lead.argsort()[:width]]
    return None


def _greedy(
    reading: Reading, answers: np.ndarray, policy: str | CooP, most: int | None
) -> np.ndarray:
    """One concept a step, for all images at once."""
    rows = np.arange(len(reading))
    given = np.full_like(answers, MISSING)
    asked = np.zeros(answers.shape, dtype=bool)
    order = []
    for _ in reading.schema.names[:most]:
        if policy == "oracle":
            scores = _oracle_scores(reading, given, answers)
        else:
            scores = _scores(reading, given, policy)
        scores = np.where(answers == MISSING, np.finfo(float).min, scores)
        order.append(chosen := np.where(asked, -np.inf, scores).argmax(axis=1))
        asked[rows, chosen] = True
        given[rows, chosen] = answers[rows, chosen]
    return np.stack(order, axis=1)


def _scores(reading: Reading, given: np.ndarray, policy: str | CooP) -> np.ndarray:
    """Score each question (N, K) by CooP or by information, after the answers `given` so far."""
    schema = reading.schema
    options = _options(reading.schema)
    bits = reading.schema.to_bits(given)
    now = torch.from_numpy(reading.class_probabilities(bits))
    concepts = reading.concept_probabilities(bits)
    slips = reading.propagation.error_rate if reading.propagation else 0
    named = [
        (1 - slips) * true + slips * true @ concept.slips()
        for concept, true in zip(schema, schema.distributions(concepts), strict=True)
    ]
    chances = np.concatenate(named, axis=1)  # (N, options)

    # Only the options that are still open are tried, which halves the time of a whole curve.
    closed = given[:, (options != MISSING).argmax(axis=1)] != MISSING
    tried = closed.argsort(axis=1, kind="stable")[:, : max(1, (~closed).sum(axis=1).max())]
    versions = np.fmax(schema.to_bits(options)[tried], bits[:, None])  # which ignores NaN
    after = torch.from_numpy(reading.class_logits(versions)).softmax(dim=2)  # (N, tried, L)

    def expected(changes: torch.Tensor) -> np.ndarray:
        """The mean (N, K) of changes (N, tried) over the answers that each question may get."""
        of_options = np.zeros(closed.shape)
        np.put_along_axis(of_options, tried, changes.numpy(), axis=1)
        return (chances * of_options) @ (options != MISSING)

    if not isinstance(policy, CooP):
        return expected(_entropy(now)[:, None] - _entropy(after))
    likeliest, predicted = now.max(dim=1)
    change = expected(after[torch.arange(len(now)), :, predicted] - likeliest[:, None])
    costs = np.zeros(len(schema))
    for name, cost in (policy.costs or {}).items():
        costs[schema.index(name)] = cost
    return policy.alpha * schema.entropies(concepts) + policy.beta * np.abs(change) - costs


def _oracle_scores(reading: Reading, given: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Give the probability (N, K) of the true class, were each concept answered next."""
    tried = np.where(np.eye(len(reading.schema), dtype=bool), answers[:, None], given[:, None])
    after = reading.class_probabilities(reading.schema.to_bits(tried))  # (N, K, L)
    return after[np.arange(len(reading)), :, reading.known()[0]]


def _entropy(probabilities: torch.Tensor) -> torch.Tensor:
    return -(probabilities * probabilities.clamp(min=1e-300).log()).sum(dim=-1)


def _options(schema: Schema) -> np.ndarray:
    """Every single correction, as a row of codes: (options, K)."""
    pairs = [(k, code) for k, concept in enumerate(schema) for code in range(len(concept.choices))]
    columns, codes = np.transpose(pairs)
    return np.where(np.arange(len(schema)) == columns[:, None], codes[:, None], MISSING)


def _checked(policy: str | CooP, names: Sequence[str] = POLICIES) -> str | CooP:
    if not isinstance(policy, CooP):
        check_choice("policy", policy, names)
    return CooP() if policy == "coop" else policy


def _checked_answers(answers: np.ndarray, reading: Reading) -> np.ndarray:
    counts = [len(concept.choices) for concept in reading.schema]
    has_codes = answers.dtype.kind in "biu" and answers.shape == (len(reading), len(counts))
    if not (has_codes and ((answers >= MISSING) & (answers < counts)).all()):
        raise InputError(
            f"Give the answers as codes of shape ({len(reading)}, {len(counts)}), with {MISSING} "
            "for none. One reader's are data.readings[:, 0]."
        )
    return answers.astype(int)


def _single(case: Reading) -> Reading:
    if len(case) != 1:
        raise InputError(f"This is for one image, not {len(case)}. Pass reading.subset([row]).")
    return case
