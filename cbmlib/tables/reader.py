"""Turn a spreadsheet and a folder of images into a dataset."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import Schema
from cbmlib.errors import InputError
from cbmlib.tables.case_columns import (
    check_patients_stay_whole,
    copies_of_the_class,
    read_classes,
    read_patients,
    read_splits,
    twin_warnings,
)
from cbmlib.tables.image_column import check_images, locate_images, name_in
from cbmlib.tables.inspection import Inspection
from cbmlib.tables.more_labels import fill_in
from cbmlib.tables.roles import assign_roles, read_concepts
from cbmlib.tables.table_files import read_files

TablePath = str | Path | Mapping[str, str | Path]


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
        more_labels: Sheets from `suggest`, filled in. Their labels fill the table's blanks.

    Raises:
        InputError: With every problem found, its row and column, and how to mend it.
    """
    found = inspect_table(
        path,
        images,
        image=image,
        label=label,
        patient=patient,
        split=split,
        concepts=concepts,
        sheet=sheet,
        encoding=encoding,
        more_labels=more_labels,
    )
    if found.dataset is None:
        raise InputError(found.describe_problems())
    for message in found.warnings:
        warnings.warn(message, stacklevel=2)
    return found.dataset


def inspect_table(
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
) -> Inspection:
    """Read a table as `read_table` does, and give an account of it instead of raising errors."""
    found = Inspection()
    asked = {"image": image, "label": label, "patient": patient, "split": split}
    concepts = [concepts] if isinstance(concepts, str) else concepts
    given = path if isinstance(path, Mapping) else {"": path}
    files = {part: Path(file).expanduser().absolute() for part, file in given.items()}
    expected = [*(name or role for role, name in asked.items()), *(concepts or [])]
    table, file_splits = read_files(files, expected, sheet, encoding, found)
    if table is None:
        return found
    columns = assign_roles(table, asked, found)
    if not columns:  # without one known name, this may not even be the header
        return found
    found.rows = len(table.places)
    first = next(iter(files.values()))
    folder = first.parent if images is None else Path(images).expanduser().absolute()
    located: dict[int, Path] = {}
    twins: list[list[int]] = []
    if not folder.is_dir():
        found.add_problem("files", f"There is no folder {folder}. Give the folder of the images.")
    elif "image" in columns:
        located = locate_images(folder, found.roles["image"], columns["image"], table.places, found)
        twins = check_images(located, found.roles["image"], table.places, found)
        for more in [more_labels] if isinstance(more_labels, str | Path) else more_labels:
            fill_in(table, Path(more).expanduser(), folder, located, encoding, found)

    read_concepts(table, concepts, found)
    labels = read_classes(columns.get("label"), table.places, found)
    patients = read_patients(columns.get("patient"), table.places, found)
    splits = read_splits(columns.get("split"), file_splits, table.places, found)
    if patients and splits:
        check_patients_stay_whole(patients, splits, table.places, found)
    names = {row: f"{columns['image'][row]} ({table.places[row]})" for t in twins for row in t}
    found.warnings += twin_warnings(twins, names, labels, patients, splits)
    if found.problems:
        return found

    found.warnings += copies_of_the_class(labels, found)
    codes = np.array(list(found.concepts.values()), dtype=np.int16).reshape(-1, found.rows)
    found.dataset = Dataset(
        images=list(located.values()),
        labels=np.array(labels),
        concepts=np.ascontiguousarray(codes.T),
        schema=Schema(found.concepts),
        classes=tuple(found.classes),
        ids=[name_in(folder, file) for file in located.values()],
        patients=patients or None,
        splits=splits or None,
        name=first.stem if len(files) == 1 else first.parent.name,
    )
    return found
