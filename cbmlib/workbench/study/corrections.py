"""What an expert's answers do to the diagnosis, answer by answer."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cbmlib.data.schema import MISSING
from cbmlib.workbench.study.comparison import differences
from cbmlib.workbench.study.held_out import Evaluation
from cbmlib.workbench.study.results import POLICIES
from cbmlib.workbench.study.risks import with_risks

_RISK_SCORES = {"class_auroc": "auroc", "positive_auroc": "auroc", "brier": "brier"}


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
    results = results.subset(answered[labelled.case_rows])
    before = labelled.cases
    counts = [*range(1, results.answered.shape[2] + 1), len(before.data.schema)]
    sides = {}
    for column, policy in enumerate(POLICIES):
        sides[policy, 0] = before
        diagnoses = [*results.answered[:, column].T, results.corrected]
        for turn, answers in enumerate(counts):
            after = replace(before, predicted=diagnoses[turn])
            if results.after_answers.size:
                after = replace(after, probabilities=_tied(results.after_answers[:, column, turn]))
            sides[policy, answers] = after
    rows = {
        key: {"cases": len(results.ids) // evaluation.results.repeats}
        | {
            name: right[among].mean()
            for name, (among, right) in side.shares().items()
            if among.any()
        }
        for key, side in sides.items()
    }
    if results.after_answers.size:
        keys = {str(key): key for key in sides}
        risky = {str(key): with_risks(side) or side for key, side in sides.items()}
        paired = differences(risky, [(name, str((POLICIES[0], 0))) for name in risky])
        for each in paired[paired["metric"].isin(_RISK_SCORES)].to_dict("records"):
            name = _RISK_SCORES[each["metric"]]
            low, high = (each["low"], each["high"]) if keys[each["run"]][1] else (0, 0)
            rows[keys[each["run"]]] |= {name: each["score"], f"{name}_change": each["difference"]}
            rows[keys[each["run"]]] |= {f"{name}_low": low, f"{name}_high": high}
    return pd.DataFrame.from_dict(rows, "index").rename_axis(["policy", "answers"]).reset_index()


def _tied(probabilities: np.ndarray) -> np.ndarray:
    """Cases with like answers must tie, and not be ranked by floating-point noise."""
    return np.exp(np.log(probabilities.astype(float).clip(min=1e-38)).round(5))
