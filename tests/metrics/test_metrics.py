"""Metrics and floors against plain counting, scikit-learn and worked examples."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk
from sklearn.dummy import DummyClassifier
from tiny import SCHEMA, toy_data

from cbmlib import Concept, Schema
from cbmlib.metrics import auroc_within, class_scores, concept_scores, score_codes
from cbmlib.metrics.bootstrap import resampled_class_scores, resampled_concept_scores

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")
seeds = st.integers(0, 10**6)


def coarse_distributions(random, count, values):
    """With many ties, which ranks must share."""
    weights = random.integers(1, 4, (count, values))
    return weights / weights.sum(axis=1, keepdims=True)


def by_counting(truth, p):
    said, present = p.argmax(axis=1), set(truth)
    right = {v: sum((truth == v) & (said == v)) for v in present | set(said)}

    def auroc(v):
        pairs = [(a, b) for a in p[truth == v, v] for b in p[truth != v, v]]
        return np.mean([(a > b) + (a == b) / 2 for a, b in pairs])

    varied = len(present) > 1
    return {
        "accuracy": sum(right.values()) / len(truth),
        "macro_f1": np.mean([2 * n / (sum(truth == v) + sum(said == v)) for v, n in right.items()]),
        "balanced_accuracy": np.mean([right[v] / sum(truth == v) for v in present])
        if varied
        else np.nan,
        "auroc": np.mean([auroc(v) for v in present]) if varied else np.nan,
    }


def by_sklearn(truth, p):
    said, seen = p.argmax(axis=1), np.unique(truth)
    scores = {
        "accuracy": sk.accuracy_score(truth, said),
        "macro_f1": sk.f1_score(truth, said, average="macro"),
        "balanced_accuracy": np.nan,
        "auroc": np.nan,
    }
    if len(seen) > 1:
        scores["balanced_accuracy"] = sk.balanced_accuracy_score(truth, said)
        scores["auroc"] = np.mean([sk.roc_auc_score(truth == v, p[:, v]) for v in seen])
    return scores


@given(st.integers(1, 30), st.integers(2, 5), seeds)
def test_one_variable_matches_plain_counting(count, values, seed):
    random = np.random.default_rng(seed)
    truth, p = random.integers(values, size=count), coarse_distributions(random, count, values)
    assert score_codes(truth, p) == pytest.approx(by_counting(truth, p), nan_ok=True)


@given(st.integers(1, 30), st.integers(2, 4), seeds)
def test_auroc_within_a_class_counts_the_pairs_that_share_one(count, values, seed):
    random = np.random.default_rng(seed)
    truth, p = random.integers(values, size=count), coarse_distributions(random, count, values)
    labels = random.integers(3, size=count)
    wins = {value: [] for value in range(values)}
    for one, other in np.ndindex(count, count):
        if labels[one] == labels[other] and truth[one] != truth[other]:
            value = truth[one]
            wins[value].append((1 + np.sign(p[one, value] - p[other, value])) / 2)
    means = [np.mean(each) for each in wins.values() if each]
    assert auroc_within(truth, p, labels) == pytest.approx(np.mean(means or np.nan), nan_ok=True)


def test_retelling_the_class_earns_nothing_within_a_class():
    data = toy_data(80)
    retold = np.eye(3)[data.labels] @ np.array([[0.1], [0.5], [0.9]])
    scores = concept_scores(Schema(["red"]), data.concepts[:, :1], retold, data.labels)
    assert scores["concept_auroc"] > 0.7 and scores["concept_auroc_within_class"] == 0.5


@settings(max_examples=8)
@given(st.integers(3, 25), seeds)
def test_weighted_resamples_score_as_repeated_rows_do(count, seed):
    data, random = (
        toy_data(count, seed).hide_concepts(0.7, seed, "entry"),
        np.random.default_rng(seed),
    )
    guesses = [coarse_distributions(random, count, len(concept.choices)) for concept in SCHEMA]
    bits = np.hstack([p[:, -width:] for p, width in zip(guesses, SCHEMA.widths, strict=True)])
    classes = coarse_distributions(random, count, 3)
    weights = random.multinomial(count, np.full(count, 1 / count), 3)
    found = resampled_class_scores(data.labels, classes, weights).drop(columns="class_macro_f1")
    found = found.join(resampled_concept_scores(SCHEMA, data.concepts, bits, data.labels, weights))
    for times, scores in zip(weights, found.to_dict("records"), strict=True):
        rows = np.arange(count).repeat(times)
        expected = class_scores(data.labels[rows], classes[rows])
        expected |= concept_scores(SCHEMA, data.concepts[rows], bits[rows], data.labels[rows])
        assert scores == pytest.approx({k: expected.get(k, np.nan) for k in scores}, nan_ok=True)


@pytest.mark.parametrize("seed", range(3))
def test_concept_scores_and_floors_match_scikit_learn_on_the_labels_that_are_there(seed):
    data, random = toy_data(80, seed).hide_concepts(0.6, seed, "entry"), np.random.default_rng(seed)
    guesses = [random.dirichlet(np.ones(len(concept.choices)), 80) for concept in SCHEMA]
    bits = np.hstack([p[:, -width:] for p, width in zip(guesses, SCHEMA.widths, strict=True)])
    scores = concept_scores(SCHEMA, data.concepts, bits, data.labels)

    def without_image(groups):
        for codes in data.concepts.T:
            known = codes >= 0
            counts = [
                np.bincount(codes[known & (groups == g)], minlength=codes.max() + 1) for g in groups
            ]
            yield counts / np.sum(counts, axis=1, keepdims=True)

    sources = {
        "": guesses,
        "floor_": without_image(0 * data.labels),
        "class_floor_": without_image(data.labels),
    }
    for prefix, source in sources.items():
        source = list(source)
        rows = [
            by_sklearn(c[c >= 0], p[c >= 0]) for c, p in zip(data.concepts.T, source, strict=True)
        ]
        for name in ("balanced_accuracy", "macro_f1", "auroc"):
            assert scores[f"{prefix}concept_{name}"] == pytest.approx(
                np.mean([r[name] for r in rows])
            )
        said = np.stack([p.argmax(axis=1) for p in source], axis=1)
        right = (said == data.concepts)[data.concepts >= 0]
        assert scores[f"{prefix}concept_value_accuracy"] == pytest.approx(right.mean())
        truth = SCHEMA.to_bits(data.concepts)
        right = (SCHEMA.to_bits(said) == truth)[~np.isnan(truth)]
        assert scores[f"{prefix}concept_accuracy"] == pytest.approx(right.mean())


def test_a_worked_example():
    schema = Schema(["halo", Concept("shape", ("round", "oval", "odd"))])
    truth, labels = np.array([[1, 0], [0, 1], [0, 1], [0, -1]]), np.array([1, 0, 0, 0])
    bits = np.array(
        [[0.9, 0.8, 0.1, 0.1], [0.6, 0.1, 0.8, 0.1], [0.1, 0.1, 0.2, 0.7], [0.2, 1, 0, 0]]
    )
    scores = concept_scores(schema, truth, bits, labels)
    assert scores["concept_value_accuracy"] == pytest.approx(5 / 7)
    assert scores["concept_accuracy"] == pytest.approx(10 / 13)  # the wrong shape spoils two bits
    assert scores["floor_concept_value_accuracy"] == pytest.approx(5 / 7)
    assert scores["floor_concept_auroc"] == scores["floor_concept_balanced_accuracy"] == 0.5
    assert scores["class_floor_concept_accuracy"] == scores["concept_auroc"] == 1
    assert list(scores.to_frame().loc["concept_auroc"]) == [1, 0.5, 1]


def test_a_concept_with_one_value_or_none_is_left_out_and_named():
    truth = np.array([[0, 1, -1], [1, 1, -1], [1, 1, -1]])
    bits = np.array([[0.1, 0.9, 0.5], [0.7, 0.1, 0.5], [0.8, 0.2, 0.5]])
    scores = concept_scores(Schema(["varied", "constant", "blank"]), truth, bits)
    assert scores["concept_auroc"] == 1
    assert scores["concept_auroc_coverage"] == pytest.approx(1 / 3)
    assert scores["concept_accuracy"] == pytest.approx(4 / 6)
    assert "Left out of concept AUROC" in repr(scores)
    assert scores.notes[0].endswith("constant, blank.")


def test_what_cannot_be_scored_is_absent_and_explained():
    concepts = concept_scores(Schema(["a"]), np.full((2, 1), -1), np.full((2, 1), 0.5))
    assert not concepts
    assert "not scored" in concepts.notes[0]
    classes = class_scores(np.array([1, 1]), np.array([[0.2, 0.8], [0.6, 0.4]]))
    assert classes == {"class_accuracy": 0.5, "floor_class_accuracy": 1}
    assert "one class" in classes.notes[0]


@settings(max_examples=10)
@given(st.integers(2, 4), seeds)
def test_class_scores_and_floors_match_scikit_learn(classes, seed):
    random = np.random.default_rng(seed)
    labels = np.append(np.arange(classes), random.integers(classes, size=20))
    p = random.dirichlet(np.ones(classes), len(labels))
    prior = DummyClassifier(strategy="prior").fit(p, labels).predict_proba(p)
    expected = {
        f"{prefix}class_{name}": value
        for prefix, guess in [("", p), ("floor_", prior)]
        for name, value in by_sklearn(labels, guess).items()
        if name != "macro_f1"
    }
    assert dict(class_scores(labels, p)) == pytest.approx(expected)
