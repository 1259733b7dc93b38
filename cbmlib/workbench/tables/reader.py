"""Turn a spreadsheet and a folder of images into a dataset."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cbmlib._images.pixels import GreyRange, GreyWindow
from cbmlib.data.dataset import Dataset
from cbmlib.data.roi import ROI
from cbmlib.data.schema import Schema
from cbmlib.errors import InputError
from cbmlib.workbench.tables import case_columns, guess, image_checks, recoding, roles, table_files
from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.codebook import Codebook, Column
from cbmlib.workbench.tables.codebook_file import read_codebook
from cbmlib.workbench.tables.image_search import (
    locate_images,
    name_in,
    rows_with_images,
    warn_of_spare_images,
)
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.more_labels import fill_in
from cbmlib.workbench.tables.options import TableOptions
from cbmlib.workbench.tables.roi_column import ROI_TITLE, claim_roi_column, read_rois
from cbmlib.workbench.tables.roi_forms import join_columns
from cbmlib.workbench.tables.vocabulary import NO_ROI
from cbmlib.workbench.tables.words import normalise_name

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
    codebook: str | Path | None = None,
    roi: str | None = None,
    unit: str | None = None,
    skip_missing: bool = False,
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
        encoding: That of a text file, if it is not UTF-8 or UTF-16.
        more_labels: Sheets from `suggest` or `cbmlib label`, whose labels fill the table's blanks.
        codebook: A TOML file that declares each column's role and values, so that nothing is
            guessed. `cbmlib inspect --write-codebook` drafts one.
        roi: The column that says where the lesion is: `x y`, `x0 y0 x1 y1`, or a mask's file. A
            column of these that is named roi needs no option, and "none" leaves it unused.
        unit: A column whose value is the same for all views of one case, such as one breast.
        skip_missing: Leave out, with a warning, the rows whose image is not there.

    Raises:
        InputError: With every problem found, its row and column, and how to mend it.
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
    path: TablePath, images: str | Path | None = None, clinical: Sequence[str] = (), **options: Any
) -> Inspection:
    """Read a table as `read_table` does, and give an account of it instead of raising errors.

    The `clinical` columns have another use, so no guess is made about them.
    """
    notes = Inspection(clinical=set(map(normalise_name, clinical)))
    settings = TableOptions(images, **options)
    if rows := read_rows(path, settings, notes):
        complete(rows, settings, notes)
    return notes


def complete(rows: "Rows", options: TableOptions, notes: Inspection) -> None:
    """Read the classes, patients and splits. If nothing is wrong, put the dataset into `notes`."""
    recoding.warn_of_one_sided_concepts(notes)
    table = rows.table
    files = list(rows.located.values())
    labels = case_columns.read_classes(table, rows.codebook.with_role("label"), notes)
    patients = case_columns.read_patients(table, notes)
    splits = case_columns.read_splits(table, rows.file_splits, notes)
    units = case_columns.read_units(table, labels, patients, notes)
    patients = patients or units
    if patients and splits:
        case_columns.check_patients_stay_whole(patients, splits, table.row_names, notes)
    for kind, groups in rows.twins.items():
        typed = zip(table.column(notes.roles["image"]) or [], table.row_names, strict=False)
        names = [f"{cell} ({row_name})" for cell, row_name in typed]
        notes.warnings += case_columns.twin_warnings(kind, groups, names, labels, patients, splits)
    if notes.problems:
        return

    if not isinstance(options.codebook, Codebook):  # which a trained model supplies
        case_columns.warn_of_untrained_classes(labels, patients, splits, notes)
    if options.codebook is None:
        case_columns.warn_of_copies_of_the_class(labels, notes)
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
        units=units or None,
        grey_window=rows.codebook.grey_window,
    )


@dataclass(frozen=True)
class Rows:
    table: Cells  # recoded by the codebook
    codebook: Codebook
    name: str
    folder: Path  # of the images
    located: dict[int, Path]  # the image of each row that has one
    twins: dict[str, list[list[int]]]  # groups of rows whose images are identical, or nearly so
    grey_range: GreyRange | None
    rois: list[ROI | None] | None
    file_splits: list[str]


def read_rows(path: TablePath, options: TableOptions, notes: Inspection) -> Rows | None:
    """Read the rows, and note concepts and problems in `notes`. None if there is no table."""
    roi = options.roi
    encoding = options.encoding
    more = options.more_labels
    asked = {role: getattr(options, role) for role in ("image", "label", "patient", "split")}
    if roi not in (None, NO_ROI):
        asked["roi"] = roi
    if options.unit:
        asked["unit"] = options.unit
    concepts = [options.concepts] if isinstance(options.concepts, str) else options.concepts
    more = [more] if isinstance(more, str | Path) else more
    sheets = [Path(each).expanduser() for each in more]
    declared = None
    if options.codebook is not None:
        try:
            declared = read_codebook(options.codebook)
            wanted = asked if roi == NO_ROI else {"roi": None} | asked
            asked = roles.declared_roles(declared, {"unit": None} | wanted, notes.needed_roles)
            if concepts is not None:
                declared = roles.keep_concepts(declared, concepts)
        except InputError as error:
            notes.add_problem("codebook", str(error))
            return None
        encoding = encoding or declared.encoding

    # The table, and the role of each column.
    of_rois = declared.with_role("roi") if declared else None
    given = path if isinstance(path, Mapping) else {"": path}
    files = {part: Path(file).expanduser().absolute() for part, file in given.items()}
    expected = [*(name or role for role, name in asked.items()), *(concepts or [])]
    table, file_splits = table_files.read_files(files, expected, options.sheet, encoding, notes)
    if table is None:
        return None
    if of_rois and of_rois.columns:
        table = join_columns(table, of_rois, notes)
    roles.assign_roles(table, asked, notes)
    if not notes.roles:
        # Without one known name this may not be the header, so the account shows none of it.
        unshown = Inspection(column_warnings=notes.column_warnings, proposals=notes.proposals)
        notes.codebook = declared or guess.guess_codebook(table, concepts, unshown)
        return None
    first = next(iter(files.values()))
    folder = (
        Path(first.parent if options.images is None else options.images).expanduser().absolute()
    )
    if options.skip_missing and "image" in notes.roles:
        kept = rows_with_images(folder, table, notes)
        table = table.subset(kept)
        file_splits = file_splits and [file_splits[row] for row in kept]
    notes.rows = len(table.row_names)
    notes.cells = table
    if declared:
        roles.check_declared(table, declared, notes)
        table = recoding.recode(table, declared, notes)

    # The images, and the sheets that add labels to them.
    located, checked = _read_images(table, folder, declared, notes)
    if located:
        for sheet in sheets:
            fill_in(table, sheet, folder, located, encoding, declared, notes)

    # The ROIs, which the sheets may have brought.
    spoken_for = [*(declared.by_name() if declared else []), *map(normalise_name, concepts or [])]
    if roi is None and "roi" not in notes.roles and ROI_TITLE not in spoken_for:
        claim_roi_column(table, notes)
    folders = [folder, first.parent, *(sheet.absolute().parent for sheet in sheets)]
    rois = None
    if "roi" in notes.roles:
        entry = of_rois or Column(notes.roles["roi"], "roi")
        rois = read_rois(table, entry, folders, located, notes)

    # The concepts. A codebook is guessed only now, so that it covers the sheets' values too.
    notes.codebook = declared or guess.guess_codebook(table, concepts, notes)
    if not declared:
        notes.codebook.encoding = encoding
        table = recoding.recode(table, notes.codebook, notes)
    recoding.read_concepts(table, notes.codebook, notes)
    name = first.stem if len(files) == 1 else first.parent.name
    return Rows(table, notes.codebook, name, folder, located, *checked, rois, file_splits)


def _read_images(
    table: Cells, folder: Path, declared: Codebook | None, notes: Inspection
) -> tuple[dict[int, Path], image_checks.Checked]:
    """Each row's file, and what reading them all has shown."""
    if not folder.is_dir():
        notes.add_problem("files", f"There is no folder {folder}. Give the folder of the images.")
        return {}, image_checks.Checked({}, None)
    if "image" not in notes.roles:
        return {}, image_checks.Checked({}, None)
    name = notes.roles["image"]
    located = locate_images(folder, name, table.column(name) or [], table.row_names, notes)
    if len(located) == notes.rows:  # otherwise the spare images may be the misnamed ones
        ignored = declared.ignored_images if declared else []
        warn_of_spare_images(folder, located.values(), table, ignored, notes)
    ends = declared.grey_window if declared else None
    window = GreyWindow.between(*ends) if ends else None
    return located, image_checks.check_images(located, name, table.row_names, window, notes)
