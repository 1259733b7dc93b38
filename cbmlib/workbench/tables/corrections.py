"""Read a sheet in which an expert corrects the findings, or the place, of single images."""

import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cbmlib.data.roi import ROI, as_roi, numbers_in
from cbmlib.data.schema import Schema, column_title
from cbmlib.errors import InputError
from cbmlib.workbench.tables.roi_column import MANGLED, ROI_TITLE, with_its_mask
from cbmlib.workbench.tables.spreadsheet import OWN_COLUMNS
from cbmlib.workbench.tables.unlabeled import UnlabeledTable
from cbmlib.workbench.tables.vocabulary import NOT_LABELLED
from cbmlib.workbench.tables.words import few, likely_meant, normalise, normalise_name

PROPAGATE = "answers move findings"  # a review page's column, if they did there


def read_corrections(
    sheet: UnlabeledTable, files: Sequence[Path], schema: Schema, folder: Path
) -> tuple[list[dict[str, object]], list[ROI | None]]:
    """Read each file's corrections and its ROI. A blank cell corrects nothing."""
    row_of = {file.resolve(): row for row, file in enumerate(files)}
    concept_of = {normalise_name(column_title(c.name, OWN_COLUMNS)): c for c in schema}
    titles = Counter(normalise_name(str(title).removesuffix(" (again)")) for title in sheet.columns)
    problems = [
        f"Several columns are named {title!r}. Keep one."
        for title, copies in titles.items()
        if copies > 1 and title in (*concept_of, ROI_TITLE)
    ]
    known = concept_of.keys() | {*OWN_COLUMNS, PROPAGATE}
    if unknown := [title for title in sheet.columns if normalise_name(str(title)) not in known]:
        message = f"The model has no concept {few(map(repr, unknown))}, so those are not corrected."
        warnings.warn(message, stacklevel=2)
    for title in unknown:
        if (meant := likely_meant(str(title), concept_of)) and any(sheet.columns[title]):
            problems.append(
                f"Is the column {title!r} meant as {concept_of[meant].name!r}? Mend or delete it."
            )

    corrections: list[dict[str, object]] = [{} for _ in files]
    rois: list[ROI | None] = [None] * len(files)
    records = sheet.columns.to_dict("index").values()
    for row_name, file, cells in zip(sheet.row_names, sheet.images, records, strict=True):
        if (row := row_of.get(file.resolve())) is None:
            problems.append(f"{row_name}: {file.name} is not among the images to predict.")
            continue
        for title, cell in cells.items():
            concept = concept_of.get(normalise_name(str(title)))
            is_value = concept and normalise(cell) in map(normalise, concept.choices)
            if normalise(cell) in NOT_LABELLED and not is_value:
                continue
            try:
                if concept:
                    choices = {normalise(choice): choice for choice in concept.choices}
                    value = choices.get(normalise(cell), normalise(cell))
                    corrections[row][concept.name] = concept.choices[concept.code(value)]
                elif normalise_name(str(title)) == ROI_TITLE:
                    if len(numbers_in(cell)) == 1:
                        raise InputError(f"{cell!r} {MANGLED}")
                    rois[row] = with_its_mask(as_roi(cell), [folder])
            except InputError as error:
                problems.append(f"{row_name}, column {title!r}: {error}")
    if problems:
        raise InputError("\n  - ".join(["The sheet of corrections has problems:", *problems]))
    return corrections, rois
