"""What an expert's answers are worth to the recipe, at 10% labels. The expert is simulated.

Run: python tests/benchmarks/answers.py breast|heads|papers|birds OUT.csv
"heads" asks whether another class head would make more of the answers on BrEaST. "papers" draws
each paper's Fig. 4 there, for its own method on a frozen backbone.
"""

import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import torch
from cases import PROCOSA, VOTE
from draws import draws
from sklearn.linear_model import LogisticRegression
from torch.nn import functional as F

import cbmlib
from cbmlib.data.schema import MISSING
from cbmlib.intervention import (
    CooP,
    correction_curve,
    deletion_curve,
    expert_answers,
    question_order,
)
from cbmlib.methods import METHODS
from cbmlib.methods.recipe import Recipe
from cbmlib.metrics import auroc
from cbmlib.workbench.experiments.run_one import _commit

ERROR_RATES = [0.0, 0.1, 0.2]
BIRD_QUESTIONS = 5


class PartlyCorrected(Recipe):
    """The recipe, with a head that also trains on a random part of each image's labels."""

    def losses(self, batch):
        state = self.encode(batch.features)
        logits = self.bottleneck(self.pool(batch.features), self.class_scores[batch.rows])[0]
        state = state._replace(probabilities=self.layout.probabilities(logits))
        filled = self.pseudo_labels[batch.rows].where(batch.targets.isnan(), batch.targets)
        drawn = (torch.rand_like(filled) < filled).float()
        asked = torch.rand_like(filled) < torch.rand_like(filled[:, :1])
        partly = self.classify(state.corrected(drawn.where(asked, torch.nan)))
        return super().losses(batch) | {"partly": F.cross_entropy(partly, batch.labels)}


def breast_folds():
    for which, whole, test, seed in draws(cbmlib.load_dataset("breast", roi="click")):
        yield which, whole, whole.hide_concepts(0.1, seed), test, seed


def on_breast():
    policies = {name: name for name in ("random", "uncertain", "information", "oracle")}
    policies |= {f"coop {beta}": CooP(1, beta) for beta in (10, 100, 1000)}
    for which, _, train, test, seed in breast_folds():
        model = cbmlib.fit(train, seed=seed, positive="malignant", progress=False)
        readings = {on: model.read(test, propagate=on) for on in (False, True)}
        for name, propagate, wrong in product(policies, readings, ERROR_RATES):
            if name == "information" or not (wrong or propagate):
                curve = correction_curve(readings[propagate], policies[name], wrong, seed)
                about = {"policy": name, "propagate": propagate, "wrong": wrong, **which}
                yield from (about | row for row in curve.drop(columns="share").to_dict("records"))


def heads():
    METHODS["partly corrected"] = PartlyCorrected
    for which, whole, train, test, seed in breast_folds():
        models = {
            name: cbmlib.fit(train, method=name, seed=seed, progress=False)
            for name in ("recipe", "partly corrected")
        }
        models["all labels"] = cbmlib.fit(whole, seed=seed, progress=False)
        for name, model in models.items():
            curve = correction_curve(model.read(test), "information")
            for row in curve[["corrected", "class_auroc"]].to_dict("records"):
                yield {"head": name, **which, **row}
        for name, data in {"regression": train, "regression, all labels": whole}.items():
            data = data.subset((data.concepts != MISSING).all(axis=1))
            risks = (
                LogisticRegression().fit(data.concepts, data.labels).predict_proba(test.concepts)
            )
            score = auroc(test.labels, risks)
            yield {"head": name, **which, "corrected": len(test.schema), "class_auroc": score}


def papers():
    for which, _, train, test, seed in breast_folds():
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
    data = cbmlib.load_dataset("birds", roi="box")
    for which, whole, test, seed in draws(data):
        train = whole.hide_concepts(0.1, seed)
        model = cbmlib.fit(train, seed=seed, image_size=140, progress=False)
        readings = {
            "no": model.read(test),
            "yes": model.read(test, propagate=True),
            "blindly": model.read(test, propagate=True, error_rate=0),
        }
        for policy, how, wrong in product(
            ["random", "uncertain", "information"], readings, ERROR_RATES
        ):
            for step, given in enumerate(first_answers(readings[how], policy, wrong, seed)):
                scores = readings[how].class_metrics(test.schema.to_bits(given))
                about = {"policy": policy, "propagate": how, "wrong": wrong, **which}
                yield about | {"corrected": step, "class_accuracy": scores["class_accuracy"]}


def main(name, out):
    rows = {"breast": on_breast, "heads": heads, "papers": papers, "birds": on_birds}[name]()
    table = pd.DataFrame(rows).assign(commit=_commit())
    table.to_csv(out, index=False, float_format="%.4f")


if __name__ == "__main__":
    main(*sys.argv[1:])
