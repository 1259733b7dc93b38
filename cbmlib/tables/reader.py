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
    doubt_copies_of_the_class,
    read_classes,
    read_patients,
    read_splits,
    twin_warnings,
    warn_of_untrained_classes,
)
from cbmlib.tables.cells import Cells
from cbmlib.tables.codebook import Codebook
from cbmlib.tables.codebook_file import read_codebook
from cbmlib.tables.guessing import guess_codebook
from cbmlib.tables.image_checks import check_images
from cbmlib.tables.image_column import locate_images, warn_of_spare_images
from cbmlib.tables.image_search import name_in
from cbmlib.tables.inspection import Inspection
from cbmlib.tables.more_labels import fill_in
from cbmlib.tables.recoding import read_concepts, recode
from cbmlib.tables.roi_column import ROI_TITLE, claim_roi_column, read_rois
from cbmlib.tables.roles import assign_roles, check_declared, declared_roles, keep_concepts
from cbmlib.tables.table_files import read_files
from cbmlib.tables.vocabulary import NO_ROI
from cbmlib.tables.words import fold_name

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
        codebook: A TOML file that declares each column's role and values, so that nothing is
            guessed. `cbmlib inspect --write-codebook` drafts one.
        roi: The column that says where the lesion is: `x y`, `x0 y0 x1 y1`, or a mask's file. A
            column of these that is named roi needs no option, and "none" leaves it unused.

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
        codebook=codebook,
        roi=roi,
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
    codebook: str | Path | None = None,
    roi: str | None = None,
) -> Inspection:
    """Read a table as `read_table` does, and give an account of it instead of raising errors."""
    found = Inspection()
    asked = {"image": image, "label": label, "patient": patient, "split": split}
    if roi not in (None, NO_ROI):
        asked["roi"] = roi
    concepts = [concepts] if isinstance(concepts, str) else concepts
    sheets = [more_labels] if isinstance(more_labels, str | Path) else more_labels
    declared = None
    if codebook is not None:
        try:
            declared = read_codebook(codebook)
            asked = declared_roles(declared, asked if roi == NO_ROI else {"roi": None} | asked)
            if concepts is not None:
                declared = keep_concepts(declared, concepts)
        except InputError as error:
            found.add_problem("codebook", str(error))
            return found
        encoding = encoding or declared.encoding

    # The table, and the role of each column.
    given = path if isinstance(path, Mapping) else {"": path}
    files = {part: Path(file).expanduser().absolute() for part, file in given.items()}
    expected = [*(name or role for role, name in asked.items()), *(concepts or [])]
    table, file_splits = read_files(files, expected, sheet, encoding, found)
    if table is None:
        return found
    assign_roles(table, asked, found)
    if not found.roles:
        # Without one known name this may not be the header, so the account shows none of it.
        unshown = Inspection(doubts=found.doubts, proposals=found.proposals)
        found.codebook = declared or guess_codebook(table, concepts, unshown)
        return found
    found.rows = len(table.places)
    if declared:
        check_declared(table, declared, found)
        table = recode(table, declared, found)

    # The images, and the sheets that add labels to them.
    first = next(iter(files.values()))
    folder = first.parent if images is None else Path(images).expanduser().absolute()
    located, twins = _read_images(table, folder, declared, found)
    if located:
        for more in sheets:
            fill_in(table, Path(more).expanduser(), folder, located, encoding, declared, found)

    # The ROIs, which the sheets may have brought.
    spoken_for = [*(declared.by_name() if declared else []), *map(fold_name, concepts or [])]
    if roi is None and "roi" not in found.roles and ROI_TITLE not in spoken_for:
        claim_roi_column(table, found)
    folders = [
        folder,
        first.parent,
        *(Path(more).expanduser().absolute().parent for more in sheets),
    ]
    rois = read_rois(table, folders, located, found) if "roi" in found.roles else None

    # The labels. A codebook is guessed only now, so that it covers the sheets' values too.
    found.codebook = declared or guess_codebook(table, concepts, found)
    if not declared:
        table = recode(table, found.codebook, found)
    read_concepts(table, found.codebook, found)
    cells = {role: table.column(name) or [] for role, name in found.roles.items()}
    labels = read_classes(
        cells.get("label"), found.codebook.with_role("label"), table.places, found
    )
    patients = read_patients(cells.get("patient"), table.places, found)
    splits = read_splits(cells.get("split"), file_splits, table.places, found)
    if patients and splits:
        check_patients_stay_whole(patients, splits, table.places, found)
    for kind, groups in twins.items():
        names = {r: f"{cells['image'][r]} ({table.places[r]})" for rows in groups for r in rows}
        found.warnings += twin_warnings(kind, groups, names, labels, patients, splits)
    if found.problems:
        return found

    warn_of_untrained_classes(labels, splits, found)
    if not declared:
        doubt_copies_of_the_class(labels, found)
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
        rois=rois,
        name=first.stem if len(files) == 1 else first.parent.name,
    )
    return found


def _read_images(
    table: Cells, folder: Path, declared: Codebook | None, found: Inspection
) -> tuple[dict[int, Path], dict[str, list[list[int]]]]:
    """Each row's file, and the groups of rows whose images are identical or nearly so."""
    if not folder.is_dir():
        found.add_problem("files", f"There is no folder {folder}. Give the folder of the images.")
        return {}, {}
    if "image" not in found.roles:
        return {}, {}
    name = found.roles["image"]
    located = locate_images(folder, name, table.column(name) or [], table.places, found)
    if len(located) == found.rows:  # otherwise the spare images may be the misnamed ones
        ignored = declared.ignored_images if declared else []
        warn_of_spare_images(folder, located.values(), table, ignored, found)
    identical, near_identical = check_images(located, name, table.places, found)
    return located, {"Identical": identical, "Near-identical": near_identical}
