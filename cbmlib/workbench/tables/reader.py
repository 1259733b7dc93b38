"""Turn a spreadsheet and a folder of images into a dataset."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import Schema
from cbmlib.errors import InputError
from cbmlib.workbench.tables.case_columns import (
    check_patients_stay_whole,
    read_classes,
    read_patients,
    read_splits,
    twin_warnings,
    warn_of_copies_of_the_class,
    warn_of_untrained_classes,
)
from cbmlib.workbench.tables.image_search import name_in
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.options import TableOptions
from cbmlib.workbench.tables.recoding import warn_of_one_sided_concepts
from cbmlib.workbench.tables.rows import TablePath, read_rows


def read_table(
    path: TablePath,
    images: str | Path | None = None,
    *,
    image: str | None = None,
    label: str | None = None,
    patient: str | None = None,
    split: str | None = None,
    concepts: Sequence[str] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    more_labels: str | Path | Sequence[str | Path] = (),
    codebook: str | Path | None = None,
    roi: str | None = None,
) -> Dataset:
    """Read a CSV, TSV or xlsx table with a row for each image. A blank is not labelled.

    Args:
        path: The table, or one for each split: {"train": ..., "val": ..., "test": ...}.
        images: The folder of the images. By default, the table's folder.
        image: The column of file names. This and the next three default to their own name.
        label: The column of classes.
        patient: The column of patients, if there is one.
        split: The column that says train, val or test, if there is one.
        concepts: The concept columns. By default, all others that may be concepts.
        sheet: The sheet of a workbook, if several hold a table.
        encoding: That of a text file, if it is not UTF-8, UTF-16 or Windows-1252.
        more_labels: Sheets from `suggest` or `cbmlib label`, whose labels fill the table's blanks.
        codebook: A TOML file that declares each column's role and values, so that nothing is
            guessed. `cbmlib inspect --write-codebook` drafts one.
        roi: The column that says where the lesion is: `x y`, `x0 y0 x1 y1`, or a mask's file. A
            column of these that is named roi needs no option, and "none" leaves it unused.

    Raises:
        InputError: With every problem found, its row and column, and how to mend it.
    """
    columns = image, label, patient, split, roi, concepts
    options = TableOptions(images, *columns, sheet, encoding, more_labels, codebook)
    notes = inspect_table(path, **vars(options))
    if notes.dataset is None:
        raise InputError(notes.describe_problems())
    for message in notes.warnings:
        warnings.warn(message, stacklevel=2)
    return notes.dataset


def inspect_table(path: TablePath, images: str | Path | None = None, **options: Any) -> Inspection:
    """Read a table as `read_table` does, and give an account of it instead of raising errors."""
    notes = Inspection()
    rows = read_rows(path, TableOptions(images, **options), notes)
    if rows is None:
        return notes
    warn_of_one_sided_concepts(notes)
    table, files = rows.table, list(rows.located.values())
    cells = {role: table.column(name) or [] for role, name in notes.roles.items()}
    labels = read_classes(
        cells.get("label"), rows.codebook.with_role("label"), table.row_names, notes
    )
    patients = read_patients(cells.get("patient"), table.row_names, notes)
    splits = read_splits(cells.get("split"), rows.file_splits, table.row_names, notes)
    if patients and splits:
        check_patients_stay_whole(patients, splits, table.row_names, notes)
    for kind, groups in rows.twins.items():
        names = {
            r: f"{cells['image'][r]} ({table.row_names[r]})" for group in groups for r in group
        }
        notes.warnings += twin_warnings(kind, groups, names, labels, patients, splits)
    if notes.problems:
        return notes

    warn_of_untrained_classes(labels, splits, notes)
    if options.get("codebook") is None:
        warn_of_copies_of_the_class(labels, notes)
    codes = np.array(list(notes.concepts.values()), dtype=np.int16).reshape(-1, notes.rows)
    notes.dataset = Dataset(
        images=files,
        labels=np.array(labels),
        concepts=np.ascontiguousarray(codes.T),
        schema=Schema(notes.concepts),
        classes=tuple(notes.classes),
        ids=[name_in(rows.folder, file) for file in files],
        patients=patients or None,
        splits=splits or None,
        rois=rows.rois,
        name=rows.name,
    )
    return notes
