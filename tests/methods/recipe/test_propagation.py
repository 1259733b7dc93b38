"""Propagation and its questions, against a sum over every class and every set of true values."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from scipy.stats import entropy
from tiny import SCHEMA, toy_data, toy_fit

from cbmlib import InputError
from cbmlib.intervention import correction_curve, next_questions, question_order

COUNTS, DATA = [2, 3, 2, 2], toy_data(4, seed=1)
ANSWERS = [{}, {0: 1}, {1: 2}, {0: 0, 1: 1, 3: 1}]


@cache
def recipe(**settings):
    return toy_fit(toy_data(60).hide_concepts(0.2), method="recipe", **settings)


@cache
def independent():
    """A recipe whose findings are taken as independent, given the image and the class."""
    model = toy_fit(toy_data(60).hide_concepts(0.2), method="recipe")
    model.method.overlap = torch.eye(4)
    return model


class Enumerated:
    """One image's joint distribution over the class and the true values of all four concepts."""

    def __init__(self, model, row, error_rate):
        method, self.error_rate = model.method, error_rate
        summary, weights = method.pool(next(model.feature_maps(DATA)))[row], method.bottleneck
        scores = weights.probe_weight @ summary + weights.probe_bias
        logits = weights.score(summary) + scores @ weights.of_class_score + weights.of_class
        self.joint = {}
        for y, values in product(range(3), product(*map(range, COUNTS))):
            z = logits[y].double().numpy()
            parts = [softmax([0, z[0]]), softmax(z[1:4]), softmax([0, z[4]]), softmax([0, z[5]])]
            chance = np.prod([part[value] for part, value in zip(parts, values, strict=True)])
            self.joint[y, values] = softmax(scores.double().numpy())[y] * chance

    def weighed(self, answers):
        """The probability of each class and set of values, together with these answers."""
        for (y, values), chance in self.joint.items():
            for k, said in answers.items():
                wrong = self.error_rate / (COUNTS[k] - 1)
                chance *= 1 - self.error_rate if values[k] == said else wrong
            yield y, values, chance

    def classes(self, answers):
        ys, _, chances = zip(*self.weighed(answers), strict=True)
        return np.bincount(ys, chances)

    def concepts(self, answers):
        bits = sum(
            p * SCHEMA.to_bits(np.array(v)).astype(float) for _, v, p in self.weighed(answers)
        )
        bits /= self.classes(answers).sum()
        given = as_bits(answers)
        return np.where(np.isnan(given), bits, given)

    def information(self, answers, k):
        now = self.classes(answers)
        after = [self.classes(answers | {k: said}) for said in range(COUNTS[k])]
        return entropy(now) - sum(each.sum() / now.sum() * entropy(each) for each in after)


def as_bits(answers):
    return SCHEMA.to_bits(np.array([answers.get(k, -1) for k in range(4)]))


def named(answers):
    return {SCHEMA.names[k]: SCHEMA.concepts[k].choices[code] for k, code in answers.items()}


@pytest.mark.parametrize("error_rate", [0, 0.05, 0.3])
@pytest.mark.parametrize("answers", ANSWERS)
def test_the_diagnosis_the_concepts_and_the_information_are_those_of_exact_enumeration(
    answers, error_rate
):
    model = independent()
    reading = model.read(DATA, error_rate=error_rate)
    exact = [Enumerated(model, row, error_rate) for row in range(len(DATA))]
    wanted = np.stack([case.concepts(answers) for case in exact])
    assert reading.concept_probabilities(as_bits(answers)) == pytest.approx(wanted, abs=1e-4)
    joint = np.stack([case.classes(answers) for case in exact])
    classes = reading.class_probabilities(as_bits(answers))
    assert classes == pytest.approx(joint / joint.sum(axis=1, keepdims=True), abs=1e-4)
    for row, case in enumerate(exact):
        ranked = next_questions(reading.subset([row]), named(answers), "information")
        gains = {SCHEMA.names[k]: case.information(answers, k) for k in {*range(4)} - {*answers}}
        assert ranked.to_dict() == pytest.approx(gains, abs=1e-4)


def test_each_question_is_the_most_informative_one_left():
    orders = question_order(independent().read(DATA), DATA.concepts)
    for row, order in enumerate(orders):
        case, given = Enumerated(independent(), row, 0.05), {}
        for asked in order:
            gains = {k: case.information(given, k) for k in {*range(4)} - {*given}}
            assert gains[asked] == pytest.approx(max(gains.values()), abs=1e-5)
            given[asked] = DATA.concepts[row, asked]


@pytest.mark.parametrize("categorical", ["softmax", "bits"])
def test_only_an_answer_moves_anything_and_all_answers_leave_nothing_to_move(categorical):
    model = recipe(categorical=categorical)
    for answers in ({}, {0: 1, 1: 0, 2: 0, 3: 1}):
        tables = [model.predict(DATA, named(answers), propagate=on) for on in (False, True)]
        pd.testing.assert_frame_equal(*tables, atol=1e-5)
    plain, moved = (model.predict(DATA, {"red": True}, propagate=on) for on in (False, None))
    assert plain["p(a)"].equals(moved["p(a)"])
    assert plain["blue"].equals(model.predict(DATA)["blue"]) and (moved["red"] == 1).all()
    assert (moved["blue"] - plain["blue"]).abs().max() > 0.001
    shown = model.explain(DATA.images[0], {"red": True}, propagate=True)
    assert shown.concepts["probability"]["blue"] == pytest.approx(moved["blue"][0], abs=1e-5)
    assert shown.concepts["corrected"].tolist() == [True, False, False, False]


def test_answers_that_were_made_for_good_count_once_and_can_be_replaced():
    reading = recipe().read(DATA, propagate=True)
    kept = reading.corrected(np.tile(as_bits({0: 1, 2: 1}), (4, 1)))
    for later in ({}, {3: 0}, {2: 0}):
        wanted = reading.class_probabilities(as_bits({0: 1, 2: 1} | later))
        assert kept.class_probabilities(as_bits(later)) == pytest.approx(wanted, abs=1e-6)


def test_an_expert_who_is_taken_to_guess_moves_nothing():
    reading = recipe().read(DATA, propagate=True, error_rate=0.5)
    after = reading.concept_probabilities(as_bits({0: 1}))
    assert after[:, 1:] == pytest.approx(reading.concept_probabilities()[:, 1:], abs=1e-5)


def test_a_curve_has_the_sensitivity_and_specificity_of_the_positive_class():
    model, data = recipe(positive="b"), toy_data(40, seed=2)
    first = correction_curve(model.read(data, propagate=True), "information").iloc[0]
    scores = model.evaluate(data)
    assert all(
        first[name] == pytest.approx(scores[name]) for name in ("sensitivity", "specificity")
    )


def test_what_cannot_propagate_says_so():
    for model in (toy_fit(toy_data()), recipe(side_channel=False)):
        with pytest.raises(InputError, match="keeps its concepts apart"):
            model.predict(DATA, propagate=True)
    with pytest.raises(InputError, match="error rate"):
        recipe().read(DATA, propagate=True, error_rate=5)
    with pytest.warns(UserWarning, match="no answer moves another"):
        recipe(guess_from="image", side_channel="hidden").read(DATA, propagate=True)


def test_the_commands_propagate_a_hidden_side_channel_when_asked(clinic, command, tmp_path):
    run, table = tmp_path / "run", [clinic / "cases.csv", "--images", clinic / "scans"]
    small = ["--backbone", "test_resnet", "--setting=pretrained=false", "--setting=image_size=48"]
    small.append("--setting=side_channel=hidden")
    assert command("train", *table, "--out", run, "--frozen", "--labeled", "0.3", *small)[0] == 0
    sheets = []
    for flags in ([], ["--propagate"]):
        out = tmp_path / f"{len(flags)}.csv"
        assert command("predict", run, *table, "--set", "red=yes", "--out", out, *flags)[0] == 0
        sheets.append(torch.tensor(pd.read_csv(out)["blue"]))
    assert not torch.allclose(*sheets, atol=1e-3)
    assert command("review", run, "--out", tmp_path / "review.html", "--propagate")[0] == 0
    (tmp_path / "s.csv").write_text("image,red,answers move findings\n0.png,yes,yes\n")
    words = ["--corrections", tmp_path / "s.csv", "--out", tmp_path / "from_sheet.csv"]
    assert "no concept" not in command("predict", run, *table, *words)[1]
    assert pd.read_csv(tmp_path / "from_sheet.csv")["blue"][0] == pytest.approx(sheets[1][0].item())
    assert '"errorRate"' in (tmp_path / "review.html").read_text(encoding="utf-8")
    code, said = command("predict", clinic / "run", *table, "--propagate")
    assert code != 0 and "can propagate an answer" in said
