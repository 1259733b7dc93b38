"""Do a study's intervals, thresholds and verdicts keep their promises? A simulation.

Each trial draws a synthetic study, runs `fit` or `cross_validate` on it, and checks what the report
would print against the final model's scores on a large population. The images are tiles of known
features, which a backbone without weights reads back.

Run: python tests/benchmarks/simulation.py OUT.csv [TRIALS]. It goes on from the rows in OUT.csv.
"""

import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, logit
from torch import nn

import cbmlib
from cbmlib.metrics import auroc
from cbmlib.metrics.predictions import Predictions
from cbmlib.workbench.study import baselines, findings, held_out, risks
from cbmlib.workbench.study.comparison import differences
from cbmlib.workbench.study.corrections import correction_table

SCHEMA = cbmlib.Schema(["visible", "follows the class", "noise", "decides the class"])
KEYS = ["world", "promise"]
FEATURES, POPULATION, SENSITIVITY = 48, 4_000, 0.9
SETTINGS = {"image_size": 16, "frozen": True, "method": "recipe", "pooling": "mean"}
SETTINGS |= {"epochs": 12, "learning_rate": 0.1, "batch_size": 256, "progress": False}


@dataclass(frozen=True)
class World:
    images: int
    signal: float = 2.0  # the distance between the classes' means, in standard deviations
    prevalence: float = 0.4
    views: int = 1  # images of each patient
    labeled: float = 1.0
    offset: float = 0.0  # of the feature that tells the class, as from another scanner
    folds: int | None = 5  # None is one split, with as many images again for validation and test


WORLDS = {
    "30 cases": World(30),
    "200 cases of pure noise": World(200, signal=0),
    "200 cases, a tenth positive": World(200, prevalence=0.1),
    "200 cases, a fifth labelled": World(200, labeled=0.2),
    "60 patients, 3 images each": World(180, views=3),
    "1,000 cases": World(1000, labeled=0.3),
    "one split, 30 test cases, strong signal": World(30, signal=3.5, folds=None),
    "one split, 150 test cases, a tenth positive": World(150, prevalence=0.1, folds=None),
}


def backbone():
    return nn.Sequential(nn.AvgPool2d(4), nn.PixelUnshuffle(4))


def draw(world, count, random, name=""):
    """A dataset, and each image's true risk. A patient's images share half of their noise."""
    patients = np.arange(count) // world.views
    size = patients[-1] + 1
    labels = random.random(size) < world.prevalence
    labels[:6] = np.arange(6) % 2  # or a small study could not be trained at all
    chances = np.column_stack([np.full(size, 0.4), 0.15 + 0.6 * labels, np.full(size, 0.4)])
    labels, concepts = labels[patients], (random.random(chances.shape) < chances)[patients]
    noise = random.normal(size=(size, FEATURES))[patients] + random.normal(size=(count, FEATURES))
    features = noise / 2**0.5
    features[:, 0] += world.signal * (labels - 0.5)
    features[:, 1] += world.signal * (concepts[:, 0] - 0.5)
    size_of_lesion = world.signal * features[:, 0] + random.normal(0, 0.5, count)
    concepts = np.column_stack([concepts, size_of_lesion > 0])
    true_risks = expit(logit(world.prevalence) + world.signal * features[:, 0])
    features[:, 0] += world.offset
    tiles = (128 + 20 * features).clip(0, 255).astype(np.uint8).reshape(count, 4, 4, 3)
    data = cbmlib.Dataset(
        list(tiles.repeat(4, axis=1).repeat(4, axis=2)),
        labels.astype(int),
        concepts.astype(int),
        SCHEMA,
        ("negative", "positive"),
        ids=[f"{name}{row}" for row in range(count)],
        patients=[f"{name}{each}" for each in patients],
    )
    return data, true_risks


@cache
def population(world):
    data = draw(replace(world, views=1), POPULATION, np.random.default_rng(10**6))[0]
    model = cbmlib.fit(data.subset(slice(20)), backbone=backbone(), **SETTINGS)
    return data, torch.cat(list(model.feature_maps(data, condensed=True)))


def study(world, random, sensitivity):
    """The evaluation of a run, its training set, and the true risks of its scored images."""
    options = SETTINGS | {"backbone": backbone(), "positive": "positive"}
    options["sensitivity"] = sensitivity
    data, true_risks = draw(world, world.images, random)
    if world.folds:
        result = cbmlib.cross_validate(data, world.folds, labeled=world.labeled, **options)
        evaluation = held_out.out_of_fold(result.model, data, result.held_out, None)
        return evaluation, data.hide_concepts(world.labeled, 1), true_risks
    train, val = draw(world, 200, random, "train")[0], draw(world, world.images, random, "val")[0]
    evaluation = held_out.on_images(cbmlib.fit(train, val, **options), data)
    results = held_out.with_regressions(evaluation.results, evaluation.model, train, data)
    return replace(evaluation, results=results), train, true_risks


def truths(model, train, world):
    """What the model and its rivals say of the population."""
    (data, features), method = population(world), model.method
    reading = model._reading([features], data.ids)
    classes, concepts = reading.class_probabilities(), reading.concept_probabilities()
    answered = reading.class_probabilities(SCHEMA.to_bits(data.concepts))
    ours = Predictions(
        data, classes, model.decision(classes), concepts, 1, lean=method.lean().numpy()
    )
    counts, new = np.array(model.provenance.counts["findings"]), method.pool(features).numpy()
    known, scaled = baselines.standardised(model.features(train), new)
    regressed = baselines.tuned_regression(known, train, scaled)
    return {
        "model": ours,
        "answered": replace(ours, probabilities=answered, concepts=None),
        "predicted class": replace(ours, concepts=baselines.looked_up(classes, counts), lean=0.0),
        "regression": replace(ours, probabilities=regressed, concepts=None),
    }


def covered(low, high, truth):
    return np.nan if np.isnan(low + truth) else float(low <= truth <= high)


def adapting(model, world, random):
    """Carry the model to a clinic where every lesion looks milder, with 50 local patients."""
    there = replace(world, offset=-1.0, prevalence=0.35)
    data, features = population(there)
    local = draw(there, 50 * world.views, random, "local")[0]
    with suppress(cbmlib.InputError):  # too few positive patients
        adapted = model.adapt(local, sensitivity=SENSITIVITY)
        for name, each in {"before": model, "after": adapted}.items():
            reading = replace(
                each._reading([features], data.ids), labels=data.labels, truth=data.concepts
            )
            true = reading.class_metrics()
            for metric in ("sensitivity", "specificity", "brier"):
                yield f"true {metric} {name} adapting", true[metric]
                ends = adapted.adaptation.loc[metric, [f"{name}_low", f"{name}_high"]]
                yield "local scores", covered(*ends, true[metric])


def trial(world, seed):
    """Each promise of one study: whether it was made, and whether it was kept."""
    sensitivity = SENSITIVITY if seed % 4 == 3 else None
    try:
        evaluation, train, true_risks = study(world, np.random.default_rng(seed), sensitivity)
    except cbmlib.InputError as error:
        if "positive patients" not in str(error):
            raise
        return  # a sensitivity that is refused promises nothing
    model, ours = evaluation.model, evaluation.predictions
    true = truths(model, train, world)
    scores = {name: side.scores() for name, side in true.items()}
    if sensitivity:  # each fold has its own threshold, so only the final one's is checked
        yield "true sensitivity", scores["model"]["sensitivity"]
        return

    yield from adapting(model, world, np.random.default_rng([seed, 1]))
    line, true_line = (risks.calibration_line(side.cases) for side in (ours, true["model"]))
    if not world.signal:  # it is known, and its estimate from nearly equal risks is all noise
        true_line["slope"] = 0
    for name in ("slope", "intercept") if line else ():
        yield (
            f"calibration {name}",
            covered(line[f"{name}_low"], line[f"{name}_high"], true_line.get(name, np.nan)),
        )
    last = correction_table(evaluation).iloc[-1]
    for name, metric in {"auroc": "class_auroc", "brier": "brier"}.items():
        change = scores["answered"][metric] - scores["model"][metric]
        yield "gain from answers", covered(last[f"{name}_low"], last[f"{name}_high"], change)
    for metric, row in ours.intervals().iterrows():
        yield metric, covered(row["low"], row["high"], scores["model"].get(metric, np.nan))
    pairs = [("model", rival) for rival in evaluation.rivals]
    for row in differences({"model": ours} | evaluation.rivals, pairs).itertuples():
        of_concepts = row.metric.startswith("concept_auroc")
        if of_concepts if row.against == "predicted class" else row.metric in scores[row.against]:
            gain = scores["model"][row.metric] - scores[row.against][row.metric]
            if row.metric in ("class_auroc", "brier") or of_concepts:
                yield f"gain in {row.metric}", covered(row.low, row.high, gain)
    for k, row in enumerate(findings.findings(ours, evaluation.rivals, None).itertuples()):
        own, looked_up = (
            auroc(side.data.concepts[:, k], SCHEMA.distributions(side.concepts)[k])
            for side in (true["model"], true["predicted class"])
        )
        yield "AUROC of one finding", covered(row.low, row.high, own)
        yield "gain of one finding", covered(row.gain_low, row.gain_high, own - looked_up)
        is_there = row.finding in ("visible", "decides the class") and world.signal > 0
        is_seen = row.verdict in (findings.SEEN, findings.WITH_THE_DIAGNOSIS)
        yield "called seen, " + ("rightly" if is_there else "wrongly"), is_seen
        if is_there or (row.finding == "follows the class" and world.signal > 0):
            yield (
                "called inferred, " + ("wrongly" if is_there else "rightly"),
                row.verdict == findings.INFERRED,
            )
    groups = zip(risks.risk_groups(ours).itertuples(), risks.by_risk(ours.risk), strict=True)
    for row, members in groups:
        yield "observed risk", covered(row.low, row.high, true_risks[members].mean())


def round_of_trials(seed):
    """One trial in each world. The largest is slow, so it is in one round of three."""
    os.environ["CBMLIB_CACHE_GB"] = "0"
    warnings.simplefilter("ignore")
    worlds = {name: each for name, each in WORLDS.items() if each.images < 1000 or seed % 3 == 0}
    rows = [(name, *each) for name, world in worlds.items() for each in trial(world, seed)]
    table = pd.DataFrame(rows, columns=[*KEYS, "value"]).astype({"value": float})
    return table.groupby(KEYS, sort=False)["value"].agg(made="count", kept="sum").reset_index()


def main(out, rounds="100"):
    done = pd.read_csv(out) if Path(out).exists() else None
    seeds = range(0 if done is None else done["trials"].max(), int(rounds))
    with ProcessPoolExecutor() as pool:
        for seed, new in zip(seeds, pool.map(round_of_trials, seeds), strict=True):
            done = pd.concat([done, new]).groupby(KEYS, sort=False, as_index=False).sum()
            done["trials"] = seed + 1
            done.to_csv(out, index=False, float_format="%.3f")


if __name__ == "__main__":
    main(*sys.argv[1:])
