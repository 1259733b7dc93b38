import copy
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from by_hand import COUNTS, accuracy, cases, labelled, partly_labelled, trained
from scipy.special import expit
from scipy.stats import entropy
from sklearn.metrics import roc_auc_score
from tiny import CONCEPT_METHODS, SCHEMA, toy_data

from cbmlib import InputError, intervention
from cbmlib.intervention import (
    POLICIES,
    CooP,
    Counterfactual,
    area_under,
    correction_curve,
    deletion_curve,
    expert_answers,
    next_questions,
    question_order,
    smallest_change,
    tune_coop,
)
from cbmlib.methods.concepts import ConceptState

every_method = pytest.mark.parametrize(
    "variant", [*CONCEPT_METHODS, "cem-bits-balanced", "recipe-strict"]
)


def coop_score(case, given, k, alpha=1, beta=10):
    now = case.classes(given)
    after = [case.classes(given | {k: code})[now.argmax()] for code in range(COUNTS[k])]
    change = case.named(k, given) @ after - now.max()
    return alpha * entropy(case.chances(k, given)) + beta * abs(change)


def information(case, given, k):
    after = [entropy(case.classes(given | {k: code})) for code in range(COUNTS[k])]
    return entropy(case.classes(given)) - case.named(k, given) @ after


@every_method
@pytest.mark.parametrize("policy", ["uncertain", "coop", "oracle", "information"])
def test_each_question_is_the_best_one_left(variant, policy):
    model, data = trained(variant), partly_labelled()
    orders = question_order(model.read(data), data.concepts, policy)
    for row, case in enumerate(cases(model, data)):
        assert sorted(orders[row]) == [0, 1, 2, 3]
        answers, given = labelled(data.concepts[row]), {}
        for asked in orders[row, : len(answers)]:
            scores = {
                k: {
                    "uncertain": entropy(case.chances(k)),
                    "coop": coop_score(case, given, k),
                    "information": information(case, given, k),
                    "oracle": case.classes(given | {k: answers[k]})[data.labels[row]],
                }[policy]
                for k in answers.keys() - given.keys()
            }
            assert scores[asked] == pytest.approx(max(scores.values()), abs=1e-5)
            given[asked] = answers[asked]


def test_the_random_order_is_even_seeded_and_leaves_missing_labels_to_the_end():
    reading = trained().read(toy_data(1)).subset([0] * 3000)
    answers = np.tile([0, -1, 1, 0], (3000, 1))
    order = question_order(reading, answers, "random")
    assert (order[:, -1] == 1).all()
    assert np.unique(order, axis=0, return_counts=True)[1] == pytest.approx([500] * 6, abs=70)
    assert (order == question_order(reading, answers, "random")).all()
    assert (order != question_order(reading, answers, "random", seed=1)).any()


@every_method
@pytest.mark.parametrize("policy", POLICIES)
def test_a_correction_curve_follows_its_order(variant, policy):
    model, data = trained(variant), partly_labelled()
    reading, each = model.read(data), cases(model, data)
    answers = expert_answers(reading, 0.3, seed=2)
    orders = question_order(reading, answers, policy, seed=2)
    curve = correction_curve(reading, policy, error_rate=0.3, seed=2)
    assert curve["share"].tolist() == [0, 0.25, 0.5, 0.75, 1]
    for budget in range(5):
        after = [
            case.classes({k: codes[k] for k in order[:budget] if codes[k] >= 0})
            for case, codes, order in zip(each, answers, orders, strict=True)
        ]
        assert curve["class_accuracy"][budget] == accuracy(after, data.labels)


def test_small_blocks_give_the_same_answers(monkeypatch):
    reading = trained("cem").read(partly_labelled())
    whole = correction_curve(reading)
    monkeypatch.setattr(intervention, "_BITS_AT_ONCE", 170)
    monkeypatch.setattr("cbmlib.reading._BITS_AT_ONCE", 30)
    pd.testing.assert_frame_equal(correction_curve(reading), whole)


@every_method
def test_next_questions_are_ranked_by_coop_or_by_information(variant):
    model, data = trained(variant), partly_labelled(3)
    policy = CooP(0.5, 3, costs={"Blue": 0.2})
    for row, case in enumerate(cases(model, data)):
        ranked = next_questions(model.read(data).subset([row]), {"red": True}, policy)
        wanted = {SCHEMA.names[k]: coop_score(case, {0: 1}, k, 0.5, 3) for k in (1, 2, 3)}
        wanted["blue"] -= 0.2
        assert ranked.to_dict() == pytest.approx(wanted, abs=1e-5)
        assert ranked.is_monotonic_decreasing
        ranked = next_questions(model.read(data).subset([row]), {"red": True})
        wanted = {SCHEMA.names[k]: information(case, {0: 1}, k) for k in (1, 2, 3)}
        assert ranked.to_dict() == pytest.approx(wanted, abs=1e-5)


@every_method
def test_the_smallest_change_is_the_smallest_of_all_sets(variant):
    model, data = trained(variant), partly_labelled(5)
    every_set = [labelled(codes) for codes in product(*(range(-1, n) for n in COUNTS))]
    sizes = []
    for row, case in enumerate(cases(model, data)):
        before = case.classes().argmax()
        changing = [len(each) for each in every_set if case.classes(each).argmax() != before]
        found = smallest_change(model.read(data).subset([row]))
        assert (found is None) == (not changing)
        if found:
            after = case.classes(labelled(SCHEMA.codes(found.corrections)))
            assert found.exact and len(found.corrections) == min(changing)
            assert found.prediction == data.classes[after.argmax()] != data.classes[before]
            assert found.probability == pytest.approx(after.max(), abs=1e-5)
            sizes.append(min(changing))
    assert sizes


def test_a_change_that_takes_three_corrections_and_a_search_that_is_pruned(monkeypatch):
    case = trained().read(toy_data(1))
    method, seen = copy.deepcopy(case.method), torch.full((1, 6), 0.1)
    method.head.weight.data = torch.tensor([[0.0] * 6, [1, 0, 0, 0, 1, 1], [0] * 6])
    method.head.bias.data = torch.tensor([0, -2.5, -99])
    state = ConceptState(seen.logit(), seen, torch.ones(1, 6, 1), torch.zeros(1, 6, 1))
    case = replace(case, method=method, state=state)
    corrections = dict.fromkeys(["red", "blue", "stripes"], "present")
    wanted = Counterfactual(corrections, "b", pytest.approx(expit(0.5)), exact=True)
    assert smallest_change(case) == wanted
    monkeypatch.setattr(intervention, "_BITS_AT_ONCE", 1)
    assert smallest_change(case) == replace(wanted, exact=False)
    method.head.bias.data[1] = -3.5
    assert smallest_change(case) is None


@pytest.mark.parametrize("rate", [0, 0.2, 1])
def test_the_expert_errs_at_the_given_rate(rate):
    reading = trained().read(partly_labelled()).subset(list(range(8)) * 1000)
    answers, truth = expert_answers(reading, rate), reading.truth
    assert ((answers == -1) == (truth == -1)).all() and (answers < COUNTS).all()
    for k in range(4):
        known = truth[:, k] >= 0
        assert np.mean(answers[known, k] != truth[known, k]) == pytest.approx(rate, rel=0.1)
    steps = (answers - truth)[truth[:, 1] >= 0, 1] % 3  # either wrong tone is as likely
    assert np.mean(steps == 1) == pytest.approx(rate / 2, abs=0.02)


@every_method
def test_the_deletion_curve_zeroes_what_is_above_each_threshold(variant):
    model, data = trained(variant), toy_data(12, seed=1)
    curve, each = deletion_curve(model.read(data)), cases(model, data)
    assert curve["threshold"].tolist() == pytest.approx(np.linspace(0.1, 1, 10))
    for point in curve.itertuples():
        after = [case.classes(threshold=point.threshold) for case in each]
        assert point.class_accuracy == accuracy(after, data.labels)
        assert point.deleted == np.mean([np.greater(case.seen, point.threshold) for case in each])
    assert point.class_auroc == pytest.approx(roc_auc_score(data.labels, after, multi_class="ovr"))


def test_areas_of_worked_examples():
    corrections = pd.DataFrame({"share": [0, 0.5, 1], "class_accuracy": [0.6, 0.8, 0.9]})
    assert area_under(corrections) == pytest.approx(0.775)
    deletions = pd.DataFrame({"threshold": [1, 0.2, 0.4], "class_auroc": [0.9, 0.5, 0.7]})
    assert area_under(deletions, "class_auroc") == pytest.approx((0.2 * 0.6 + 0.6 * 0.8) / 0.8)
    with pytest.raises(InputError, match="two or more points"):
        area_under(corrections[:1])


def test_tuning_takes_the_largest_area():
    reading = trained().read(toy_data(48, seed=3))
    areas = {beta: area_under(correction_curve(reading, CooP(1, beta))) for beta in (0, 5, 100)}
    assert areas[tune_coop(reading, list(areas)).beta] == max(areas.values())


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda m, d: correction_curve(m.read(d), "orcale"), "Did you mean 'oracle'"),
        (lambda m, d: correction_curve(m.read(d), error_rate=20), "between 0 and 1"),
        (lambda m, d: correction_curve(m.read(d.images)), "needs true labels"),
        (lambda m, d: correction_curve(m.read(d.hide_concepts(0))), "Label some"),
        (lambda m, d: deletion_curve(m.read(d), [50]), "between 0 and 1"),
        (lambda m, d: smallest_change(m.read(d)), "one image, not 4"),
        (lambda m, d: next_questions(m.read(d.images[0]), {"tone": "pink"}), "dark, mid, light"),
        (lambda m, d: m.read(d).class_probabilities(d.concepts), "to_bits"),
        (lambda m, d: trained("blackbox").read(d), "black box has no concepts"),
    ],
)
def test_bad_requests_say_what_to_do(call, message):
    with pytest.raises(InputError, match=message):
        call(trained(), toy_data(4))
