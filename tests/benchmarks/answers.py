"""What an expert's answers are worth to the recipe, at 10% labels.

Run: python tests/benchmarks/answers.py breast|lidc|papers|birds OUT.csv
The expert is simulated, except on LIDC, which has its radiologists' own ratings. "papers" draws
each paper's Fig. 4 on BrEaST, for its own method on a frozen backbone.
"""

import sys
from dataclasses import replace
from itertools import product

import numpy as np
from cases import PROCOSA, VOTE
from draws import SIDE_CHANNELS, draws, store

import cbmlib
from cbmlib.data.schema import MISSING
from cbmlib.intervention import (
    CooP,
    correction_curve,
    deletion_curve,
    expert_answers,
    question_order,
)

ERROR_RATES = [0.0, 0.1, 0.2]
BIRD_QUESTIONS = 3
QUIET = {"positive": "malignant", "progress": False}


def folds_of(name, **options):
    for which, whole, test, seed in draws(cbmlib.load_dataset(name, **options)):
        yield which, whole.hide_concepts(0.1, seed), test, seed


def rows_of(curve, **about):
    return [about | row for row in curve.drop(columns="share").to_dict("records")]


def on_breast():
    policies = {name: name for name in ("information", "random", "uncertain")}
    policies["coop"] = CooP(1, 100)
    for which, train, test, seed in folds_of("breast", roi="click"):
        reading = cbmlib.fit(train, seed=seed, **QUIET).read(test)
        for name, wrong in product(policies, ERROR_RATES):
            if name == "information" or not wrong:
                curve = correction_curve(reading, policies[name], wrong, seed)
                yield from rows_of(curve, policy=name, wrong=wrong, **which)


def on_lidc():
    for findings, kind in [("grades", "open"), *product(["yes or no"], SIDE_CHANNELS)]:
        for which, train, test, seed in folds_of("lidc", grades=findings == "grades"):
            yield from lidc_fold(train, test, seed, kind, which | {"findings": findings})


def lidc_fold(train, test, seed, kind, which):
    settings = {"side_channel": SIDE_CHANNELS[kind], "image_size": 112, "seed": seed}
    reading = cbmlib.fit(train, **settings, **QUIET).read(test)
    for expert, answers in {"panel": test.concepts, "one reader": test.readings[:, 0]}.items():
        curve = correction_curve(reading, answers=answers)
        yield from rows_of(curve, side_channel=kind, expert=expert, **which)


def papers():
    for which, train, test, seed in folds_of("breast", roi="click"):
        settings = {"backbone": "resnet18", "frozen": True, "seed": seed, "progress": False}
        hypercbm, procosa = (
            cbmlib.fit(replace(train, rois=None), **own, **settings).read(test)
            for own in (VOTE | {"method": "hypercbm"}, PROCOSA)
        )
        curves = {name: correction_curve(procosa, name, seed=seed) for name in ("random", "coop")}
        for name, curve in (curves | {"deletion": deletion_curve(hypercbm)}).items():
            about = {"curve": name, "floor": procosa.scores()["floor_class_accuracy"], **which}
            yield from (about | row for row in curve.to_dict("records"))


def first_answers(reading, policy, wrong, seed):
    """The codes after 0, 1, ... answers. The whole curve has 106 steps, which nobody would take."""
    answers, rows = expert_answers(reading, wrong, seed), np.arange(len(reading))
    given = np.full_like(answers, MISSING)
    yield given
    for asked in question_order(reading, answers, policy, seed, most=BIRD_QUESTIONS).T:
        given[rows, asked] = answers[rows, asked]
        yield given


def on_birds():
    for which, train, test, seed in folds_of("birds", roi="box"):
        model = cbmlib.fit(train, seed=seed, image_size=140, progress=False)
        reading = model.read(test)
        readings = {
            "open": reading,
            "trusting": model.read(test, error_rate=0),
            "strict": reading.strict(),
        }
        for policy, how, wrong in product(["random", "information"], readings, ERROR_RATES):
            for step, given in enumerate(first_answers(readings[how], policy, wrong, seed)):
                scores = readings[how].class_metrics(test.schema.to_bits(given))
                about = {"policy": policy, "diagnosis": how, "wrong": wrong, **which}
                yield about | {"corrected": step, "class_accuracy": scores["class_accuracy"]}


if __name__ == "__main__":
    name, out = sys.argv[1:]
    store({"breast": on_breast, "lidc": on_lidc, "papers": papers, "birds": on_birds}[name](), out)
