"""An external validation: the scores on a second source, beside those on the first."""

from dataclasses import replace

import pandas as pd

from cbmlib.metrics.predictions import Predictions
from cbmlib.workbench.study.held_out import Evaluation
from cbmlib.workbench.study.risks import calibration_line, with_risks


def validating(external: Evaluation, name: str, internal: Predictions | None) -> Evaluation:
    """Mark an evaluation as that of a model which was developed on the data of this name."""
    internal = internal and replace(internal, positive=external.positive)
    if name == external.data.name:
        external = replace(external, data=replace(external.data, name=f"{name} (second)"))
        name = f"{name} (first)"
    return replace(external, developed_on=name, internal=internal)


def side_by_side(evaluation: Evaluation) -> pd.DataFrame:
    """A row for each score, with `external`, `external_low`, `external_high` and any `internal`."""
    sides = {"internal": evaluation.internal, "external": evaluation.predictions}
    tables = [
        _scores(side).set_axis([name, f"{name}_low", f"{name}_high"], axis=1)
        for name, side in sides.items()
        if side
    ]
    return pd.concat(tables, axis=1).reindex(tables[-1].index).rename_axis("metric")


def _scores(predictions: Predictions) -> pd.DataFrame:
    table = predictions.intervals()[["score", "low", "high"]]
    risky = with_risks(predictions.cases)
    line = calibration_line(risky) if risky else {}
    for name in ("slope", "intercept") if line else ():
        table.loc[f"calibration_{name}"] = [line[name + end] for end in ("", "_low", "_high")]
    return table
