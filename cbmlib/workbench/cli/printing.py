"""Scores within groups, as the commands print them."""

import pandas as pd
import typer

from cbmlib.metrics.predictions import Predictions
from cbmlib.workbench.study.tabulation import by_group

_SHOWN = ["class_accuracy", "class_auroc", "sensitivity", "specificity"]


def show_groups(predictions: Predictions, groups: pd.DataFrame, repeats: int = 1) -> None:
    if groups.size:
        keys = ["column", "group", "images"]
        table = by_group(predictions, groups, repeats).pivot_table(
            "score", keys, "metric", sort=False
        )
        shown = table.filter(items=_SHOWN).reset_index()
        typer.echo(shown.to_string(index=False, float_format="{:.3f}".format, na_rep=""))
