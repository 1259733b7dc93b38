"""The reasons for distrust that a report opens with."""

import numpy as np
import pandas as pd

from cbmlib._guards.novelty import describe_unfamiliar
from cbmlib.data.schema import MISSING
from cbmlib.metrics.predictions import REVERSED
from cbmlib.workbench.report.content import Content
from cbmlib.workbench.report.wording import SIDES, named, number, percent, positive_of, span, titles
from cbmlib.workbench.study import shortcuts
from cbmlib.workbench.study.comparison import UNTUNED
from cbmlib.workbench.study.held_out import Evaluation, shortfalls
from cbmlib.workbench.tables.words import count, few

_FEW_CASES = 30  # of a class, below which its rate is uncertain by more than about 15 points
# From these up, a leak is worth a warning.
_SOFT_LEAKAGE = 0.05
_LEAKAGE = 0.2
_NEARLY_ALL = 0.95
_FALL = 0.1  # of the sensitivity


def warnings_of(content: Content) -> list[str]:
    parts = _of_the_diagnosis, _of_shortcuts, _of_the_images, _of_the_findings
    found = [text for part in parts for text in part(content)]
    first = of_the_transport(content.evaluation, content.external)
    return list(dict.fromkeys([*first, *content.evaluation.warnings, *found]))


def of_the_transport(evaluation: Evaluation, table: pd.DataFrame) -> list[str]:
    """What has not carried over to a second source, by the table of `side_by_side`."""
    messages = []
    aim = evaluation.model.decision.sensitivity
    if "sensitivity" in table.index:
        row = table.T["sensitivity"]
        found = (
            f"{percent(row['external'])} ({span('', row['external_low'], row['external_high'])})"
        )
        if aim and round(row["external"], 9) < aim:
            may_be_luck = row["external_high"] >= aim
            luck = " The interval includes the aim, so this may be luck." if may_be_luck else ""
            messages.append(
                f"The threshold was chosen for a sensitivity of {aim:.0%}, and misses it here: it "
                f"finds {found} of the {positive_of(evaluation)} cases.{luck}"
            )
        elif not aim and row["external"] < row.get("internal", 0) - _FALL:
            messages.append(
                f"The sensitivity has fallen from {percent(row['internal'])} in the development "
                f"data to {found} here."
            )
    if "calibration_intercept" in table.index:
        low, high = table.T["calibration_intercept"][["external_low", "external_high"]]
        if low > 0 or high < 0:
            messages.append(f"The risks are clearly too {'low' if low > 0 else 'high'} here.")
    can_adapt = not evaluation.model.provenance.adapted and REVERSED not in evaluation.warnings
    if messages and can_adapt:
        messages[-1] += (
            " The command cbmlib adapt corrects the risks and the threshold on local cases."
        )
    return messages


def _of_the_diagnosis(content: Content) -> list[str]:
    evaluation = content.evaluation
    scores = content.scores
    cases = evaluation.predictions.cases
    repeats = evaluation.results.repeats
    messages = shortfalls(evaluation.model.decision, evaluation.results)
    aim = evaluation.model.decision.sensitivity or 0
    if scores["high"].get("sensitivity", 1) < aim and not evaluation.developed_on:
        messages.append(f"The sensitivity is clearly under the {aim:.0%} that was asked for.")
    if "class_auroc" in scores.index:
        low, high = scores.T["class_auroc"][["low", "high"]]
        if pd.isna(low):
            messages.append("There are too few cases to tell the diagnosis from a guess.")
        elif low <= 0.5 <= high:
            messages.append("On these cases, the diagnosis cannot be told from a guess.")
        elif high < 0.5 and evaluation.own_split:
            messages.append("On these cases, the diagnosis is worse than a guess.")
    calls = np.bincount(cases.predicted)
    others = cases.predicted[cases.data.labels != calls.argmax()]
    if (
        calls.max() >= _NEARLY_ALL * calls.sum()
        and np.sum(others == calls.argmax()) > len(others) / 2
    ):
        advice = "For a threshold that suits a rare class, train with --positive."
        if evaluation.model.decision.threshold is not None:
            advice = "Its threshold does not part these cases. Try a --sensitivity, or another."
        messages.append(
            f"The model calls {number(calls.max() / repeats)} of {number(calls.sum() / repeats)} "
            f"cases {named(evaluation.data.classes[calls.argmax()])}. {advice}"
        )
    if positive_of(evaluation) and 0 < (ill := cases.truth.sum() // repeats) < _FEW_CASES:
        messages.append(
            f"The sensitivity rests on only {count(ill, 'case')}, so read it with its interval."
        )
    for _, row in content.baselines.query("run == 'model'").iterrows():
        if row["low"] > 0 if row["metric"] == "brier" else row["high"] < 0:
            title = titles(evaluation)[row["metric"]].removesuffix(" (lower is better)")
            messages.append(f"{title}: the model is clearly worse than {SIDES[row['against']]}.")
    return [*messages, UNTUNED] if "untuned" in evaluation.results.baseline_kind else messages


def _of_shortcuts(content: Content) -> list[str]:
    table = content.audit.table
    messages = []
    flagged = [part for part in table.index if table["suspicious"][part]]

    def opening(part: str, what: str) -> str:
        whole = table["whole"][part]
        against = "" if pd.isna(whole) else f", against {percent(whole)} from the whole image"
        score = f"AUROC {percent(table['auroc'][part])}{against}"
        return f"There may be a shortcut: the class can be told from {what} ({score}). "

    if "border" in flagged:
        advice = (
            "No one side gives it away, so blanking is unlikely to help. Look for a scanner or a "
            "protocol that differs between the classes, and validate on another clinic's images."
        )
        if sides := [side for side in shortcuts.SIDES if side in flagged]:
            advice = (
                f"It shows at the {' and the '.join(sides)}. If the mean images below have text or "
                "a ruler there, paint it black with --blank, and train again."
            )
        if content.evaluation.model.training_settings.blank:
            advice = f"That is with the blanking in place. {advice}"
        messages.append(opening("border", f"the outer {shortcuts.BORDER:.0%} alone") + advice)
    if "without lesion" in flagged:
        advice = "The model may be reading something else, such as a caption or a caliper."
        messages.append(opening("without lesion", "the image with the lesion blanked") + advice)
    if "size" in flagged:
        advice = "Resizing does not hide that, since it changes the scale of the texture."
        messages.append(opening("size", "the image's width and height alone") + advice)
    return messages


def _of_the_images(content: Content) -> list[str]:
    evaluation = content.evaluation
    results = content.evaluation.results
    messages = []
    if results.unfamiliar.any():
        names = list(map(str, evaluation.data.ids))
        messages.append(describe_unfamiliar(np.isin(names, results.ids[results.unfamiliar]), names))
    preprocessing = evaluation.model.backbone.preprocessing
    if preprocessing.resize == "crop" or preprocessing.zoom > 1:
        messages.append("The model sees only the middle of each image. The rest is cut off.")
    return messages


def _of_the_findings(content: Content) -> list[str]:
    evaluation = content.evaluation
    messages = []
    if unchecked := evaluation.model.provenance.source.get("unchecked"):
        scored = {
            name
            for name, has_labels in zip(
                evaluation.data.schema.names,
                (evaluation.data.concepts != MISSING).any(axis=0),
                strict=True,
            )
            if has_labels
        }
        messages.append(
            f"No training image has a label for {few(unchecked)}. These findings were learned on "
            "the source alone, and nothing in training has checked that they carry over."
        )
        if never := [name for name in unchecked if name not in scored]:
            messages[-1] += f" No test image has a label for {few(never)} either."
    pointing = content.pointing["in_lesion"]
    for pointer, words in {"maps": "maps of the findings peak", "locator": "model looks"}.items():
        if pointer in pointing and pointing[pointer] <= pointing["centre"] < 1:
            messages.append(
                f"The {words} in the lesion {percent(pointing[pointer])} of the time, and the "
                f"image's centre lies in it {percent(pointing['centre'])} of the time. Do not take "
                "them as evidence of where a finding is."
            )
    values = content.bottleneck
    if values.get("soft", 0) - values.get("hard", 0) > _SOFT_LEAKAGE:
        messages.append(
            "The diagnosis rests on more than the findings as they are reported. From those alone, "
            f"class AUROC falls from {percent(values['soft'])} to {percent(values['hard'])}."
        )
    if values.get("leakage", 0) > _LEAKAGE:
        messages.append(
            "Much of the diagnosis passes around the findings, so corrections may change little."
        )
    return messages
