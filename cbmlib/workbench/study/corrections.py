"""What an expert's answers do to the diagnosis, answer by answer."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cbmlib.data.schema import MISSING
from cbmlib.metrics.predictions import Predictions
from cbmlib.workbench.study.comparison import differences
from cbmlib.workbench.study.held_out import Evaluation
from cbmlib.workbench.study.results import POLICIES, HeldOutResults
from cbmlib.workbench.study.risks import with_risks

# With several classes and a positive one, its own AUROC takes the place of their mean.
_RISK_SCORES = {"class_auroc": "auroc", "positive_auroc": "auroc", "brier": "brier"}
_DECIMALS = 5  # of a logarithm


def correction_table(evaluation: Evaluation) -> pd.DataFrame:
    """A row for each policy and number of answers, on the cases that had labels when predicted.

    Where the risks were stored, it has the `auroc` and any `brier` score. Each has its `_change`
    from no answer, with a paired interval from `_low` to `_high`.
    """
    results = evaluation.results
    if not results.answered.size or (results.answered == MISSING).all():
        return pd.DataFrame()
    answered = np.flatnonzero(results.answered[:, 0, 0] != MISSING)
    labelled = evaluation.predictions.subset(answered)
    before = labelled.cases
    own = results.subset(answered[labelled.case_rows])
    rows = []
    for column, policy in enumerate(POLICIES):
        for answers, after in ({0: before} | _steps(before, own, column)).items():
            row = {"policy": policy, "answers": answers, "cases": len(own.ids) // results.repeats}
            shares = after.shares().items()
            row |= {name: right[among].mean() for name, (among, right) in shares if among.any()}
            rows.append(row | (_changes(before, after) if own.after_answers.size else {}))
    return pd.DataFrame(rows)


def _steps(before: Predictions, results: HeldOutResults, column: int) -> dict[int, Predictions]:
    """The predictions under one policy, by the number of answers."""
    diagnoses = [*results.answered[:, column].T, results.corrected]
    steps = {}
    for turn, answers in enumerate([*range(1, len(diagnoses)), len(before.data.schema)]):
        steps[answers] = replace(before, predicted=diagnoses[turn])
        if results.after_answers.size:
            # Cases with like answers must tie, and not be ranked by floating-point noise.
            stored = results.after_answers[:, column, turn].astype(float).clip(min=1e-38)
            tied = np.exp(np.log(stored).round(_DECIMALS))
            steps[answers] = replace(steps[answers], probabilities=tied)
    return steps


def _changes(before: Predictions, after: Predictions) -> dict[str, float]:
    sides = {"after": with_risks(after) or after, "before": with_risks(before) or before}
    values: dict[str, float] = {}
    for row in differences(sides, [("after", "before")]).to_dict("records"):
        if name := _RISK_SCORES.get(row["metric"]):
            low, high = (0, 0) if after is before else (row["low"], row["high"])
            values |= {name: row["score"], f"{name}_change": row["difference"]}
            values |= {f"{name}_low": low, f"{name}_high": high}
    return values
