"""A table's rows as far as their images, ROIs and concepts, none of which needs the classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cbmlib.data.roi import ROI
from cbmlib.errors import InputError
from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.codebook import Codebook
from cbmlib.workbench.tables.codebook_file import read_codebook
from cbmlib.workbench.tables.guess import guess_codebook
from cbmlib.workbench.tables.image_checks import check_images
from cbmlib.workbench.tables.image_column import locate_images, warn_of_spare_images
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.more_labels import fill_in
from cbmlib.workbench.tables.options import TableOptions
from cbmlib.workbench.tables.recoding import read_concepts, recode
from cbmlib.workbench.tables.roi_column import ROI_TITLE, claim_roi_column, read_rois
from cbmlib.workbench.tables.roles import (
    assign_roles,
    check_declared,
    declared_roles,
    keep_concepts,
)
from cbmlib.workbench.tables.table_files import read_files
from cbmlib.workbench.tables.vocabulary import NO_ROI
from cbmlib.workbench.tables.words import normalise_name

TablePath = str | Path | Mapping[str, str | Path]


@dataclass(frozen=True)
class Rows:
    table: Cells  # recoded by the codebook
    codebook: Codebook
    name: str
    folder: Path  # of the images
    located: dict[int, Path]  # the image of each row that has one
    twins: dict[str, list[list[int]]]  # groups of rows whose images are identical, or nearly so
    rois: list[ROI | None] | None
    file_splits: list[str]


def read_rows(path: TablePath, options: TableOptions, notes: Inspection) -> Rows | None:
    """Read the rows, and note concepts and problems in `notes`. None if there is no table."""
    roi, encoding, more = options.roi, options.encoding, options.more_labels
    asked = {role: getattr(options, role) for role in ("image", "label", "patient", "split")}
    if roi not in (None, NO_ROI):
        asked["roi"] = roi
    concepts = [options.concepts] if isinstance(options.concepts, str) else options.concepts
    sheets = [
        Path(each).expanduser() for each in ([more] if isinstance(more, str | Path) else more)
    ]
    declared = None
    if options.codebook is not None:
        try:
            declared = read_codebook(options.codebook)
            wanted = asked if roi == NO_ROI else {"roi": None} | asked
            asked = declared_roles(declared, wanted, notes.needed_roles)
            if concepts is not None:
                declared = keep_concepts(declared, concepts)
        except InputError as error:
            notes.add_problem("codebook", str(error))
            return None
        encoding = encoding or declared.encoding

    # The table, and the role of each column.
    given = path if isinstance(path, Mapping) else {"": path}
    files = {part: Path(file).expanduser().absolute() for part, file in given.items()}
    expected = [*(name or role for role, name in asked.items()), *(concepts or [])]
    table, file_splits = read_files(files, expected, options.sheet, encoding, notes)
    if table is None:
        return None
    assign_roles(table, asked, notes)
    if not notes.roles:
        # Without one known name this may not be the header, so the account shows none of it.
        unshown = Inspection(column_warnings=notes.column_warnings, proposals=notes.proposals)
        notes.codebook = declared or guess_codebook(table, concepts, unshown)
        return None
    notes.rows = len(table.row_names)
    if declared:
        check_declared(table, declared, notes)
        table = recode(table, declared, notes)

    # The images, and the sheets that add labels to them.
    first = next(iter(files.values()))
    folder = (
        first.parent if options.images is None else Path(options.images).expanduser().absolute()
    )
    located, twins = _read_images(table, folder, declared, notes)
    if located:
        for sheet in sheets:
            fill_in(table, sheet, folder, located, encoding, declared, notes)

    # The ROIs, which the sheets may have brought.
    spoken_for = [*(declared.by_name() if declared else []), *map(normalise_name, concepts or [])]
    if roi is None and "roi" not in notes.roles and ROI_TITLE not in spoken_for:
        claim_roi_column(table, notes)
    folders = [folder, first.parent, *(sheet.absolute().parent for sheet in sheets)]
    rois = read_rois(table, folders, located, notes) if "roi" in notes.roles else None

    # The concepts. A codebook is guessed only now, so that it covers the sheets' values too.
    notes.codebook = declared or guess_codebook(table, concepts, notes)
    if not declared:
        table = recode(table, notes.codebook, notes)
    read_concepts(table, notes.codebook, notes)
    name = first.stem if len(files) == 1 else first.parent.name
    return Rows(table, notes.codebook, name, folder, located, twins, rois, file_splits)


def _read_images(
    table: Cells, folder: Path, declared: Codebook | None, notes: Inspection
) -> tuple[dict[int, Path], dict[str, list[list[int]]]]:
    """Each row's file, and the groups of rows whose images are identical or nearly so."""
    if not folder.is_dir():
        notes.add_problem("files", f"There is no folder {folder}. Give the folder of the images.")
        return {}, {}
    if "image" not in notes.roles:
        return {}, {}
    name = notes.roles["image"]
    located = locate_images(folder, name, table.column(name) or [], table.row_names, notes)
    if len(located) == notes.rows:  # otherwise the spare images may be the misnamed ones
        ignored = declared.ignored_images if declared else []
        warn_of_spare_images(folder, located.values(), table, ignored, notes)
    identical, near_identical = check_images(located, name, table.row_names, notes)
    return located, {"Identical": identical, "Near-identical": near_identical}
