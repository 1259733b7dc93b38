"""A report's first sentences: the data, what was missed, and which findings the model can see."""

import numpy as np
import pandas as pd

from cbmlib.data.schema import NOT_LEARNED
from cbmlib.workbench.report.content import Content
from cbmlib.workbench.report.wording import (
    classes_named,
    named,
    number,
    percent,
    positive_of,
    scored_cases,
    span,
)
from cbmlib.workbench.study import findings
from cbmlib.workbench.tables.words import count, few

_MOST_CLASSES_NAMED = 5
_MOST_FINDINGS_NAMED = 8
_AFTER_ANSWERS = {
    "class_accuracy": "accuracy",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
}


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
    else:
        sentences = [f"The model was tested on {tested}."]
    if counts:
        subject = "The final model" if evaluation.cross_validated else "It"
        labeled = f", of which {counts['labeled']:,} had findings labelled"
        if evaluation.model.locates:
            labeled += f" and {counts['rois']:,} had the lesion marked"
        labeled = labeled if evaluation.model.has_concepts else ""
        sentences.append(f"{subject} was trained on {count(counts['images'], 'image')}{labeled}.")
    if evaluation.model.has_concepts:
        sentences.append(
            f"The findings are scored on the {count(data.labeled.sum(), 'test image')} with labels."
            if data.labeled.any()
            else "No test image has a labelled finding, so the findings are not scored."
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
        shown = worst if len(worst) <= _MOST_CLASSES_NAMED else worst[:3]
        misses = [
            f"{number(totals[n] - right[n])} of {number(totals[n])} {named(n)} cases" for n in shown
        ]
        listed = " and ".join([", ".join(misses[:-1]), misses[-1]] if misses[1:] else misses)
        ending = "." if len(shown) == len(worst) else ", which are its worst classes."
        sentences = [f"{subject} missed {listed}{ending}"]
    score, low, high, floor = content.scores.T["class_accuracy"][["score", "low", "high", "floor"]]
    return [
        *sentences,
        _of_the_threshold(content),
        f"Its diagnosis was right in {percent(score)} (95% interval {span('', low, high)}). Always "
        f"giving the commonest class would be right in {percent(floor)}.",
    ]


def _of_the_threshold(content: Content) -> str:
    evaluation = content.evaluation
    decision = evaluation.model.decision
    if decision.threshold is None or decision.positive is None:
        rule = ", which is a threshold of 50%." if len(evaluation.data.classes) == 2 else "."
        return f"The diagnosis is the likeliest class{rule}"
    aim = "at the mean risk of the training cases"
    if decision.sensitivity:
        aim = f"for a sensitivity of {decision.sensitivity:.0%}"
    name = classes_named(evaluation, decision.positive)
    rule = f"says {name} from a risk of {percent(decision.threshold)} up"
    if evaluation.cross_validated:
        return f"Each fold set its own threshold {aim}. The final model {rule}."
    return f"It {rule}, a threshold that was set {aim}."


def of_the_answers(content: Content) -> list[str]:
    """Whether an expert's true answers helped the diagnosis."""
    if content.corrections.empty:
        return []
    before = content.corrections.iloc[0]
    after = content.corrections.iloc[-1]
    gain = round(100 * (after["class_accuracy"] - before["class_accuracy"]))
    verdict = "helped" if gain > 0 else "did harm" if gain < 0 else "made no difference"
    changes = [
        f"{title} went from {percent(before[name])} to {percent(after[name])}"
        for name, title in _AFTER_ANSWERS.items()
        if name in before
    ]
    whose = (
        "the true findings" if content.evaluation.data.readings is None else "one reader's answers"
    )
    return [
        f"On the {count(before['cases'], 'case')} with labels, {whose} {verdict}: "
        f"{', '.join(changes)}. A change of a few cases may be luck."
    ]


def of_the_findings(content: Content) -> list[str]:
    table = content.findings
    if not len(table) or not content.evaluation.data.labeled.any():
        return []
    openings = {
        findings.SEEN: "Seen in the image",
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
    if findings.SEEN not in set(table["verdict"]):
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
