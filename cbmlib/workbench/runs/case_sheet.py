"""The sheet of predictions for new images, with each finding in words."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from cbmlib.data.roi import ROI
from cbmlib.data.schema import NOT_LEARNED, column_title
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
    diagnose_all: bool = False,
) -> pd.DataFrame:
    """The table's own columns, the diagnosis and the findings in words, and the probabilities."""
    fixes = list(corrections) if any(corrections) else None
    outputs = model.outputs(
        table.images, fixes, rois if any(rois) else None, propagate or None, diagnose_all
    )
    outputs = outputs._replace(classes=by_unit(outputs.classes, units, outputs.withheld))
    numbers = model.to_table(outputs).drop(columns="image")
    numbers.columns = pd.Index(column_title(title, _OWN_TITLES) for title in numbers.columns)
    words = {"prediction": numbers.pop("prediction").fillna("").tolist()}
    if outputs.reading and outputs.concepts is not None:
        codes = model.schema.decide(outputs.concepts, outputs.reading.lean)
        for concept, column in zip(model.schema, codes.T, strict=True):
            said = pd.Series(np.take(concept.choices, column))
            if concept.name in model.untaught:
                said[[concept.name not in own for own in corrections]] = NOT_LEARNED
            words[f"{concept.name} (finding)"] = said.mask(outputs.withheld, "").tolist()
        pairs = zip(corrections, rois, strict=True)
        words["corrected"] = ["; ".join([*own, "place"] if roi else own) for own, roi in pairs]
    words["unfamiliar"] = ["yes" if flag else "no" for flag in outputs.unfamiliar]
    ours = pd.concat([pd.DataFrame(words), numbers.astype(float).round(_DECIMALS)], axis=1)

    taken = set(map(normalise_name, ["image", *ours]))
    kept = table.columns.rename(
        columns=lambda title: f"{title} (table)" if normalise_name(title) in taken else title
    )
    return pd.concat([pd.DataFrame({"image": table.ids}), kept, ours], axis=1)
