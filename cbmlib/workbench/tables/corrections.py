"""Read a sheet in which an expert corrects the findings, or the place, of single images."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from cbmlib.data.roi import ROI, as_roi
from cbmlib.data.schema import Schema, column_title
from cbmlib.errors import InputError
from cbmlib.workbench.tables.roi_column import ROI_TITLE, with_its_mask
from cbmlib.workbench.tables.spreadsheet import OWN_COLUMNS
from cbmlib.workbench.tables.unlabeled import UnlabeledTable
from cbmlib.workbench.tables.vocabulary import NOT_LABELLED
from cbmlib.workbench.tables.words import few, fold, fold_name


def read_corrections(
    sheet: UnlabeledTable, files: Sequence[Path], schema: Schema, folder: Path
) -> tuple[list[dict[str, object]], list[ROI | None]]:
    """For each of the files, its corrections and its ROI. A blank cell corrects nothing."""
    row_of = {file.resolve(): row for row, file in enumerate(files)}
    concept_of = {fold_name(column_title(c.name, OWN_COLUMNS)): c for c in schema}
    known = concept_of.keys() | {*OWN_COLUMNS}
    if unknown := [title for title in sheet.columns if fold_name(str(title)) not in known]:
        message = f"The model has no concept {few(map(repr, unknown))}, so those are not corrected."
        warnings.warn(message, stacklevel=2)

    corrections: list[dict[str, object]] = [{} for _ in files]
    rois: list[ROI | None] = [None] * len(files)
    problems = []
    records = sheet.columns.to_dict("index").values()
    for place, file, cells in zip(sheet.places, sheet.images, records, strict=True):
        if (row := row_of.get(file.resolve())) is None:
            problems.append(f"{place}: {file.name} is not among the images to predict.")
            continue
        for title, cell in cells.items():
            concept = concept_of.get(fold_name(str(title)))
            is_value = concept and fold(cell) in map(fold, concept.choices)
            if fold(cell) in NOT_LABELLED and not is_value:
                continue
            try:
                if concept:
                    choices = {fold(choice): choice for choice in concept.choices}
                    value = choices.get(fold(cell), fold(cell))
                    corrections[row][concept.name] = concept.choices[concept.code(value)]
                elif fold_name(str(title)) == ROI_TITLE:
                    rois[row] = with_its_mask(as_roi(cell), [folder])
            except InputError as error:
                problems.append(f"{place}, column {title!r}: {error}")
    if problems:
        raise InputError("\n  - ".join(["The sheet of corrections has problems:", *problems]))
    return corrections, rois
