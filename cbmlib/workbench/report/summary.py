"""A report's first sentences: the data, what was missed, and which findings the model can see."""

import numpy as np
import pandas as pd

from cbmlib.data.schema import NOT_LEARNED
from cbmlib.workbench.report.content import Content
from cbmlib.workbench.report.wording import (
    classes_named,
    gained,
    named,
    number,
    percent,
    positive_of,
    scored_cases,
    shown,
    span,
)
from cbmlib.workbench.study import findings
from cbmlib.workbench.study.held_out import Evaluation
from cbmlib.workbench.study.results import POLICIES
from cbmlib.workbench.tables.words import count, few

_MOST_CLASSES_NAMED = 5
_MOST_FINDINGS_NAMED = 8
_MOST_COUNTS_NAMED = 4


def of_the_data(content: Content) -> list[str]:
    evaluation = content.evaluation
    data = evaluation.data
    counts = evaluation.model.provenance.counts
    results = evaluation.results
    sizes = content.confusion.sum(axis=1)
    classes = few(f"{number(size)} {_of(name)}" for name, size in sizes.items())
    if len(data.classes) > _MOST_CLASSES_NAMED:
        classes = f"{np.count_nonzero(sizes)} classes"
    tested = f"{scored_cases(evaluation)} ({classes})"
    if data.units is not None:
        tested += f", with {count(len(data), 'image')},"
    if data.patients is not None:
        tested += f" of {count(data.patient_ids.max() + 1, 'patient')}"
    if evaluation.cross_validated:
        again = f", repeated {results.repeats} times" if results.repeats > 1 else ""
        sentences = [
            f"The method was tested on {tested} by {results.folds}-fold cross-validation{again}."
        ]
    elif evaluation.developed_on:
        sentences = [
            f"This is an external validation. The model was developed on the data "
            f"“{evaluation.developed_on}”, and tested on a second source, “{data.name}”: {tested}."
        ]
    else:
        sentences = [f"The model was tested on {tested}."]
    if counts:
        sentences += _of_the_training(evaluation)
    if local := evaluation.model.provenance.adapted:
        patients = f" of {count(local['patients'], 'patient')}" if local["patients"] else ""
        sentences.append(
            f"It was then adapted to {count(local['images'], 'image')}{patients} from "
            f"“{local['name']}”."
        )
    if evaluation.model.has_concepts:
        sentences.append(
            f"The findings are scored on the {count(data.labeled.sum(), 'test image')} with labels."
            if data.labeled.any()
            else "No test image has a labelled finding, so the findings are not scored."
        )
    return sentences


def _of_the_training(evaluation: Evaluation) -> list[str]:
    model = evaluation.model
    counts = model.provenance.counts
    subject = "The final model" if evaluation.cross_validated else "It"
    opening = f"{subject} was trained on {count(counts['images'], 'image')}"
    if not model.has_concepts:
        return [f"{opening}."]
    sentences = [f"{opening}, of which {counts['labeled']:,} had findings labelled."]
    if "findings" in counts:
        of_bits = np.sum(counts["findings"], axis=(0, 1))
        labels = pd.Series([of_bits[own.start] for own in model.schema.spans], model.schema.names)
        each = [f"{size:,} for {few(same.index)}" for size, same in labels.groupby(labels)]
        if len(each) > _MOST_COUNTS_NAMED:
            each = [f"from {each[0]} to {each[-1]}"]
        if set(labels) != {counts["labeled"]}:
            sentences = [f"{opening}. The number that had a label was {'; '.join(each)}."]
    if (kept := min(counts.get("kept", 1), evaluation.design.get("labeled", 1))) < 1:
        sentences.append(
            f"On purpose, training kept only {100 * kept:g}% of the findings' labels, drawn at "
            "random. The others were hidden from it."
            + (" Each fold drew its own." if evaluation.design.get("redraw") else "")
        )
    if model.locates:
        is_simulated = counts.get("simulated") or evaluation.design.get("simulated")
        how = " by a simulated click, which a program drew from its outline" if is_simulated else ""
        sentences.append(
            f"In {count(counts['rois'], 'training image')}, the lesion was marked{how}."
        )
    return sentences


def _of(label: object) -> str:
    """What follows a count: "8 malignant", but "8 of class 4"."""
    return str(label) if named(label) == str(label) else f"of {named(label)}"


def of_the_results(content: Content) -> list[str]:
    evaluation = content.evaluation
    confusion = content.confusion
    repeats = evaluation.results.repeats
    cases = evaluation.predictions.cases
    subject = "On average over the repeats, it" if repeats > 1 else "It"
    if (name := positive_of(evaluation)) is not None:
        truth = cases.truth
        called = cases.called
        missed, ill, alarms, others = (
            number(rows.sum() / repeats)
            for rows in (truth & ~called, truth, called & ~truth, ~truth)
        )
        sentences = [
            f"{subject} missed {missed} of {ill} {name} cases, and called {alarms} of the {others} "
            f"others {name}."
        ]
        if not truth.any():
            sentences = [
                f"No case here is {name}, so there is no sensitivity.",
                f"{subject} called {alarms} of the {others} cases {name}.",
            ]
    else:
        totals = confusion.sum(axis=1)
        right = pd.Series(np.diag(confusion), confusion.index)
        worst = (right / totals).dropna().sort_values(kind="stable").index
        told = worst if len(worst) <= _MOST_CLASSES_NAMED else worst[:3]
        misses = [
            f"{number(totals[n] - right[n])} of {number(totals[n])} {named(n)} cases" for n in told
        ]
        listed = " and ".join([", ".join(misses[:-1]), misses[-1]] if misses[1:] else misses)
        ending = "." if len(told) == len(worst) else ", which are its worst classes."
        sentences = [f"{subject} missed {listed}{ending}"]
    score, low, high, floor = content.scores.T["class_accuracy"][["score", "low", "high", "floor"]]
    return [
        *sentences,
        _of_the_threshold(content),
        *_of_the_aim(content),
        f"Its diagnosis was right in {percent(score)} (95% interval {span('', low, high)}). Always "
        f"giving the commonest class would be right in {percent(floor)}.",
    ]


def _of_the_threshold(content: Content) -> str:
    evaluation = content.evaluation
    decision = evaluation.model.decision
    if decision.threshold is None or decision.positive is None:
        rule = ", which is a threshold of 50%." if len(evaluation.data.classes) == 2 else "."
        return f"The diagnosis is the likeliest class{rule}"
    which = "local" if evaluation.model.provenance.adapted else "training"
    aim = f"at the mean risk of the {which} cases"
    if decision.sensitivity:
        aim = f"for a sensitivity of {decision.sensitivity:.0%}"
    name = classes_named(evaluation, decision.positive)
    rule = f"says {name} from a risk of {percent(decision.threshold)} up"
    if evaluation.cross_validated:
        return f"Each fold set its own threshold {aim}. The final model {rule}."
    return f"It {rule}, a threshold that was set {aim}."


def _of_the_aim(content: Content) -> list[str]:
    aim = content.evaluation.model.decision.sensitivity
    if not aim or "sensitivity" not in content.scores.index:
        return []
    score, low, high = content.scores.T["sensitivity"][["score", "low", "high"]]
    verb = "misses" if round(score, 9) < aim else "reaches"
    return [f"Its sensitivity here {verb} that aim: {percent(score)} ({span('', low, high)})."]


def of_the_answers(content: Content) -> list[str]:
    """Whether an expert's answers helped. Accuracy cannot tell, since it moves with a threshold."""
    table = content.corrections
    if table.empty:
        return []
    if "auroc" not in table:
        return ["This run stored no risks after an expert's answers. To score those, train again."]
    curve = table[table["policy"] == POLICIES[0]]
    before = curve.iloc[0]
    whose = (
        "the true findings" if content.evaluation.data.readings is None else "one reader's answers"
    )
    sentences = [f"The {count(before['cases'], 'case')} with labels were given {whose}."]
    steps = {
        "After the most informative answer": curve.iloc[1],
        "After all answers": curve.iloc[-1],
    }
    for opening, after in list(steps.items())[len(curve) == 2 :]:
        changes = [
            f"{title} went from {shown(name, before[name])} to {shown(name, after[name])} "
            f"({gained(name, after[f'{name}_change'])}, 95% interval "
            f"{span(name, after[f'{name}_low'], after[f'{name}_high'], True)})"
            for name, title in {"auroc": "AUROC", "brier": "the Brier score"}.items()
            if name in curve
        ]
        sentences.append(f"{opening}, {' and '.join(changes)}.")
    last = curve.iloc[-1]
    is_better = last["auroc_low"] > 0 or last.get("brier_high", 0) < 0
    is_worse = last["auroc_high"] < 0 or last.get("brier_low", 0) > 0
    verdicts = {
        (True, False): "So the answers helped.",
        (False, True): "So the answers did harm.",
        (True, True): "So the answers helped by one score, and did harm by the other.",
        (False, False): "These cases do not show that the answers help.",
    }
    return [*sentences, verdicts[bool(is_better), bool(is_worse)]]


def of_the_findings(content: Content) -> list[str]:
    table = content.findings
    if not len(table):
        return []
    openings = {
        findings.SEEN: "Seen in the image",
        findings.WITH_THE_DIAGNOSIS: (
            "Seen together with the diagnosis, and so no separate evidence for it"
        ),
        findings.INFERRED: "Only inferred from the diagnosis, and so no evidence for it",
        findings.NOT_SEEN: "Not seen",
        NOT_LEARNED: "Not learned, since no training image has a label",
        findings.UNKNOWN: "Too few labels to tell",
    }
    sentences = [
        f"{opening}: {few(table['finding'][table['verdict'] == verdict], _MOST_FINDINGS_NAMED)}."
        for verdict, opening in openings.items()
        if verdict in set(table["verdict"])
    ]
    if {findings.SEEN, findings.WITH_THE_DIAGNOSIS}.isdisjoint(table["verdict"]):
        sentences.insert(0, "These cases do not show that the model sees any finding in the image.")
    if "readers_kappa" in table and len(paired := table.dropna(subset=["readers_kappa", "kappa"])):
        sentences.append(
            f"Its findings agree with a reader's at a mean kappa of {paired['kappa'].mean():.2f}, "
            f"and two readers' at {paired['readers_kappa'].mean():.2f}. That is a reference and no "
            "ceiling, since a model can agree with a reader better than another reader does."
        )
    if len(never := table[(table["present"] > 0) & (table["found"] == 0)]):
        sentences.append(
            f"It found no true case of {count(len(never), 'finding')}: {few(never['finding'])}."
        )
    return sentences
