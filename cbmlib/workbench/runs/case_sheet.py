"""The sheet of predictions for new images, with each finding in words."""

from collections.abc import Mapping, Sequence

import pandas as pd

from cbmlib.data.roi import ROI
from cbmlib.data.schema import column_title
from cbmlib.metrics.predictions import by_unit
from cbmlib.model import Model
from cbmlib.workbench.tables.unlabeled import UnlabeledTable
from cbmlib.workbench.tables.words import normalise_name

_OWN_TITLES = ("corrected", "unfamiliar")
_DECIMALS = 6


def case_sheet(
    model: Model,
    table: UnlabeledTable,
    corrections: Sequence[Mapping[str, object]],
    rois: list[ROI | None],
    propagate: bool = False,
    units: Sequence[str] | None = None,
) -> pd.DataFrame:
    """The table's own columns, the diagnosis and the findings in words, and the probabilities."""
    fixes = list(corrections) if any(corrections) else None
    outputs = model.outputs(table.images, fixes, rois if any(rois) else None, propagate)
    outputs = outputs._replace(classes=by_unit(outputs.classes, units))
    numbers = model.to_table(outputs).drop(columns="image")
    numbers.columns = pd.Index(column_title(title, _OWN_TITLES) for title in numbers.columns)
    words = {"prediction": numbers.pop("prediction").tolist()}
    if model.has_concepts:
        codes = model.schema.decide(numbers.iloc[:, len(model.classes) :].to_numpy())
        for concept, column in zip(model.schema, codes.T, strict=True):
            words[f"{concept.name} (finding)"] = [concept.choices[code] for code in column]
        pairs = zip(corrections, rois, strict=True)
        words["corrected"] = ["; ".join([*own, "place"] if roi else own) for own, roi in pairs]
    words["unfamiliar"] = ["yes" if flag else "no" for flag in outputs.unfamiliar]
    ours = pd.concat([pd.DataFrame(words), numbers.astype(float).round(_DECIMALS)], axis=1)

    taken = set(map(normalise_name, ["image", *ours]))
    kept = table.columns.rename(
        columns=lambda title: f"{title} (table)" if normalise_name(title) in taken else title
    )
    return pd.concat([pd.DataFrame({"image": table.ids}), kept, ours], axis=1)
