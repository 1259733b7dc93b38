"""Turn a spreadsheet and a folder of images into a dataset."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cbmlib._images.pixels import GreyWindow
from cbmlib.data.dataset import Dataset
from cbmlib.data.roi import ROI
from cbmlib.data.schema import Schema
from cbmlib.errors import InputError
from cbmlib.workbench.tables import (
    case_columns,
    grouping,
    guess,
    image_checks,
    readers,
    recoding,
    roles,
    table_files,
)
from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.codebook import SINGLE_ROLES, Codebook, Column
from cbmlib.workbench.tables.codebook_file import read_codebook
from cbmlib.workbench.tables.guess.reader_column import ask_of_reader
from cbmlib.workbench.tables.image_search import (
    locate_images,
    name_in,
    rows_with_images,
    warn_of_spare_images,
)
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.more_labels import fill_in, pooled_with, read_sheet
from cbmlib.workbench.tables.options import TableOptions
from cbmlib.workbench.tables.roi_column import ROI_TITLE, claim_roi_column, read_rois
from cbmlib.workbench.tables.roi_forms import join_columns
from cbmlib.workbench.tables.vocabulary import BY_FILE_NAMES, BY_SHEETS, NO_PATIENTS, NO_ROI
from cbmlib.workbench.tables.words import normalise_name

_Table = str | Path | pd.DataFrame
TablePath = _Table | Mapping[str, _Table]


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
    unit: str | None = None,
    skip_missing: bool = False,
    reader: str | None = None,
) -> Dataset:
    """Read a table with a row for each image, or for each reading. A blank is not labelled.

    Args:
        path: A CSV, TSV or xlsx file, or a DataFrame. Or one for each split:
            {"train": ..., "val": ..., "test": ...}.
        images: The folder of the images. By default, the table's folder, or the current one.
        image: The column of file names. This and the next three default to their own name.
        label: The column of classes.
        patient: The column of patients. "file-names" takes them from the images' names, and "none"
            says that each image is of another patient.
        split: The column that says train, val or test, if there is one.
        concepts: The concept columns. By default, all others that may be concepts.
        sheet: The sheet of a workbook, if several hold a table.
        encoding: That of a text file, if it is not UTF-8 or UTF-16.
        more_labels: Sheets from `suggest` or `cbmlib label`, whose labels fill the table's blanks.
        codebook: A TOML file that declares each column's role and values, so that nothing is
            guessed. `cbmlib inspect --write-codebook` drafts one.
        roi: The column that says where the lesion is: `x y`, `x0 y0 x1 y1`, or a mask's file. A
            column of these that is named roi needs no option, and "none" leaves it unused.
        unit: A column whose value is the same for all views of one case, such as one breast.
        skip_missing: Leave out, with a warning, the rows whose image is not there.
        reader: The column that says whose reading a row is. Each sheet of `more_labels` is then
            one more reader's. If the table has no such column, say "sheets".

    Raises:
        InputError: With every problem and open question, and how to mend or answer it.
    """
    options = TableOptions(
        images,
        image,
        label,
        patient,
        split,
        roi,
        concepts,
        sheet,
        encoding,
        more_labels,
        codebook,
        unit,
        skip_missing,
        reader,
    )
    return dataset_of(inspect_table(path, **vars(options)))


def dataset_of(notes: Inspection) -> Dataset:
    """Raise the problems of an inspection, or else give its warnings and its dataset."""
    if notes.dataset is None:
        raise InputError(notes.describe_problems())
    for message in notes.warnings:
        warnings.warn(message, stacklevel=3)
    return notes.dataset


def inspect_table(
    path: TablePath,
    images: str | Path | None = None,
    clinical: Sequence[str] = (),
    is_settled: bool = False,
    **options: Any,
) -> Inspection:
    """Read a table as `read_table` does, and give an account of it instead of raising errors.

    The `clinical` columns have another use, so no guess is made about them.
    """
    notes = Inspection(clinical=set(map(normalise_name, clinical)), is_settled=is_settled)
    settings = TableOptions(images, **options)
    if rows := read_rows(path, settings, notes):
        complete(rows, settings, notes)
    return notes


def complete(rows: "Rows", options: TableOptions, notes: Inspection) -> None:
    """Read the classes, patients and splits. If nothing is wrong, put the dataset into `notes`."""
    recoding.warn_of_one_sided_concepts(notes)
    table = rows.table
    labels = case_columns.read_classes(table, rows.codebook.with_role("label"), notes)
    patients = case_columns.read_patients(table, rows.codebook.with_role("patient"), notes)
    splits = case_columns.read_splits(table, rows.file_splits, notes)
    units = case_columns.read_units(table, labels, patients, notes)
    if notes.has_faults:
        grouping.check_patients_stay_whole(patients, splits, table.row_names, notes)
        return
    files = list(rows.located.values())
    codes = np.array(list(notes.concepts.values()), dtype=np.int16).reshape(-1, notes.rows)
    data = Dataset(
        images=files,
        labels=np.array(labels),
        concepts=np.ascontiguousarray(codes.T),
        schema=Schema(notes.concepts),
        classes=tuple(notes.classes),
        ids=[name_in(rows.folder, file) for file in files],
        splits=splits or None,
        rois=rows.rois,
        name=rows.name,
        units=units or None,
        grey_window=rows.codebook.grey_window,
        readings=notes.readings,
    )
    sources = [patients]
    if options.patient != NO_PATIENTS and not notes.is_settled:
        sources.append(grouping.from_headers(list(rows.checked.patients.values())))
        if pattern := rows.codebook.patient_pattern or (
            options.patient == BY_FILE_NAMES and r"\d+"
        ):
            sources.append(
                grouping.parts_of_names(table.column(notes.roles["image"]) or [], pattern)
            )
    copies = {} if notes.is_settled else rows.checked.originals
    data = grouping.grouped(data, sources, copies, table.row_names, notes)
    if not isinstance(options.codebook, Codebook):  # which a trained model supplies
        case_columns.warn_of_untrained_classes(
            data.labels.tolist(), list(data.patients or []), list(data.splits or []), notes
        )
    notes.dataset = None if notes.problems else data


@dataclass(frozen=True)
class Rows:
    table: Cells  # recoded by the codebook
    codebook: Codebook
    name: str
    folder: Path  # of the images
    located: dict[int, Path]  # the image of each row that has one
    checked: image_checks.Checked
    rois: list[ROI | None] | None
    file_splits: list[str]


def read_rows(path: TablePath, options: TableOptions, notes: Inspection) -> Rows | None:
    """Read the rows, and note concepts and problems in `notes`. None if there is no table."""
    if isinstance(options.concepts, str):
        options = replace(options, concepts=[options.concepts])
    try:
        asked, declared = _declared(options, notes)
    except InputError as error:
        notes.add_problem("codebook", str(error))
        return None
    encoding = options.encoding or (declared.encoding if declared else None)
    given = path if isinstance(path, Mapping) else {"": path}
    files = {part: _located(each) for part, each in given.items()}
    expected = [*(name or role for role, name in asked.items()), *(options.concepts or [])]
    table, file_splits = table_files.read_files(files, expected, options.sheet, encoding, notes)
    if table is None:
        return None

    # The role of each column, and each row's image.
    of_rois = declared.with_role("roi") if declared else None
    if of_rois and of_rois.columns:
        table = join_columns(table, of_rois, notes)
    roles.assign_roles(table, asked, notes)
    if not notes.roles:
        # Without one known name this may not be the header, so the account shows none of it.
        notes.codebook = declared or guess.guess_codebook(table, table, options, Inspection())
        return None
    first = next((file for file in files.values() if isinstance(file, Path)), Path.cwd() / "table")
    folder = Path(options.images or first.parent).expanduser().absolute()
    if options.skip_missing and "image" in notes.roles:
        kept = rows_with_images(folder, table, notes)
        table = table.subset(kept)
        file_splits = file_splits and [file_splits[row] for row in kept]
    if notes.roles.keys() & {"image", "reader"} == {"image"} and not declared:
        ask_of_reader(table, notes)
    readings = None
    if {"image", "reader"} <= notes.roles.keys():
        table, readings = readers.by_image(table, notes)
        file_splits = file_splits and readers.splits_by_image(file_splits, readings, notes)
    notes.rows = len(table.row_names)
    notes.cells = table
    if declared:
        roles.check_declared(table, declared, notes)
    located, checked = _read_images(table, folder, declared, notes)

    # The codebook. A draft covers the values, and any ROIs, that further sheets bring.
    more = options.more_labels
    more = [more] if isinstance(more, str | Path | pd.DataFrame) else more
    sheets = [read_sheet(_located(each), table, encoding, notes) for each in more if located]
    pooled = pooled_with(readers.with_columns_of(table, readings), sheets, notes)
    spoken_for = [*(declared.by_name() if declared else []), *(options.concepts or [])]
    is_free = "roi" not in notes.roles and ROI_TITLE not in map(normalise_name, spoken_for)
    if options.roi is None and is_free:
        claim_roi_column(pooled, notes)
    codebook = notes.codebook = declared or guess.guess_codebook(table, pooled, options, notes)

    # From here on, the codebook alone says what the cells mean.
    for question in codebook.check:
        notes.ask(question)
    for column in codebook.columns:
        for question in column.check:
            notes.ask(f"Column {column.name!r}, or {column.key} in a codebook: {question}")
    fill = partial(fill_in, folder=folder, located=located, codebook=codebook, notes=notes)
    if readings or options.reader == BY_SHEETS:
        table = readers.read_all(table, readings, sheets, fill, codebook, notes)
    else:
        table = recoding.recode(table, codebook, notes)
        for sheet in sheets:
            fill(table, sheet)
        recoding.read_concepts(table, codebook, notes)
    rois = None
    if "roi" in notes.roles:
        folders = [folder, first.parent, *(sheet.path.parent for sheet in sheets)]
        rois = read_rois(
            table, of_rois or Column(notes.roles["roi"], "roi"), folders, located, notes
        )
    name = first.stem if len(files) == 1 else first.parent.name
    return Rows(table, codebook, name, folder, located, checked, rois, file_splits)


def _located(table: _Table) -> Path | pd.DataFrame:
    return table if isinstance(table, pd.DataFrame) else Path(table).expanduser().absolute()


def _declared(
    options: TableOptions, notes: Inspection
) -> tuple[dict[str, str | None], Codebook | None]:
    """The column to look for in each role, and any codebook that was given."""
    asked = {role: getattr(options, role) for role in SINGLE_ROLES}
    if options.patient in (NO_PATIENTS, BY_FILE_NAMES):
        del asked["patient"]
    if options.reader == BY_SHEETS:
        del asked["reader"]
    if options.roi == NO_ROI:
        del asked["roi"]
    if options.codebook is None:  # then a unit or a reader must be named; ROIs show in their cells
        return {
            role: name
            for role, name in asked.items()
            if name or role not in ("roi", "unit", "reader")
        }, None
    declared = read_codebook(options.codebook)
    if options.concepts is not None:
        declared = roles.keep_concepts(declared, options.concepts)
    return roles.declared_roles(declared, asked, notes.needed_roles), declared


def _read_images(
    table: Cells, folder: Path, declared: Codebook | None, notes: Inspection
) -> tuple[dict[int, Path], image_checks.Checked]:
    """Each row's file, and what reading them all has shown."""
    if not folder.is_dir():
        notes.add_problem("files", f"There is no folder {folder}. Give the folder of the images.")
        return {}, image_checks.Checked({}, {}, None)
    if "image" not in notes.roles:
        return {}, image_checks.Checked({}, {}, None)
    name = notes.roles["image"]
    located = locate_images(folder, name, table.column(name) or [], table.row_names, notes)
    if len(located) == notes.rows:  # otherwise the spare images may be the misnamed ones
        ignored = declared.ignored_images if declared else []
        warn_of_spare_images(folder, located.values(), table, ignored, notes)
    ends = declared.grey_window if declared else None
    window = GreyWindow.between(*ends) if ends else None
    return located, image_checks.check_images(located, name, table.row_names, window, notes)
