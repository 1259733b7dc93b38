"""Read another table in the terms of a model that is trained already."""

import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cbmlib._images.folders import find_images
from cbmlib.datasets import DATASETS
from cbmlib.errors import InputError
from cbmlib.workbench.runs.data_spec import DataSpec, find_data
from cbmlib.workbench.tables.cells import Cells, read_cells
from cbmlib.workbench.tables.codebook import Codebook, Column
from cbmlib.workbench.tables.codebook_file import read_codebook
from cbmlib.workbench.tables.guess.patients import patient_column
from cbmlib.workbench.tables.roi_column import ROI_TITLE, holds_rois
from cbmlib.workbench.tables.spreadsheet import SUFFIXES
from cbmlib.workbench.tables.unlabeled import UnlabeledTable, read_unlabeled
from cbmlib.workbench.tables.vocabulary import (
    BLANK_WORDS,
    BY_FILE_NAMES,
    BY_SHEETS,
    NO_PATIENTS,
    NO_ROI,
    NOT_LABELLED,
    count_words,
    not_known_marks,
)
from cbmlib.workbench.tables.words import few, normalise, normalise_name, quote, spellings

if TYPE_CHECKING:
    from cbmlib.workbench.runs.run import Run

_ROLES = ("image", "label", "patient", "roi", "unit", "reader")
_NO_COLUMN = (("patient", NO_PATIENTS), ("patient", BY_FILE_NAMES), ("reader", BY_SHEETS))
_NO_UNITS = (
    "The model was scored, and any threshold chosen, on cases of several images. Here each image "
    "is judged alone. Give a table with a column of cases, and name it with --unit."
)


def read_inputs(
    run: "Run",
    inputs: list[Path],
    images: Path | None = None,
    image: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    skip_missing: bool = False,
) -> tuple[UnlabeledTable | None, list[Path], Path]:
    """The table if one is given, the image files, and the folder from which a sheet names them."""
    folder = images or (inputs[0] if inputs[0].is_dir() else inputs[0].parent)
    if not any(path.suffix.lower() in SUFFIXES for path in inputs):
        return None, find_images(inputs), folder
    if len(inputs) > 1:
        raise InputError("Give one table, or else images and folders, and not both.")
    image = image or image_column(run, inputs[0], sheet, encoding)
    table = read_unlabeled(
        inputs[0], images, image=image, sheet=sheet, encoding=encoding, skip_missing=skip_missing
    )
    return table, table.images, folder


def image_column(run: "Run", table: Path, sheet: str | None, encoding: str | None) -> str | None:
    """The name of the run's own image column, if this table has it too."""
    name = column_of(run, "image")
    with suppress(InputError):  # whoever reads the table next says what is wrong with it
        if name and read_cells(table, [name], sheet, encoding).column(name) is not None:
            return name
    return None


def column_of(run: "Run", role: str) -> str | None:
    """The name of the column that had this role in the run's table, if that is known."""
    with suppress(InputError):
        if (codebook := run.own_codebook()) and (column := codebook.with_role(role)):
            return column.name
    return run.source.options.get(role)


def has_units(run: "Run") -> bool:
    """Copies of an image are one case too, but those need no column."""
    return bool(
        column_of(run, "unit") if run.source.name else run.description["counts"].get("units")
    )


def units_of(run: "Run", table: UnlabeledTable, asked: str | None) -> list[str] | None:
    """Each new image's case, by the column that was asked for or else by the run's own."""
    name = asked or column_of(run, "unit")
    cells = table.column(name) if name else None
    if cells is None and asked:
        raise InputError(f"There is no column {asked!r} of cases. Give a table that has it.")
    if cells is None:
        if has_units(run):
            warnings.warn(_NO_UNITS, stacklevel=2)
        return None
    words = enumerate(map(normalise, cells))
    return [f"alone {row}" if word in BLANK_WORDS else f"case {word}" for row, word in words]


def second_source(run: "Run", name: str, given: dict[str, Any]) -> DataSpec:
    """Say how to read the table, and warn of values that the model does not know.

    Nothing is guessed. The table is read by the run's codebook, or else by the model's concepts.
    """
    source = find_data(name, given)
    recorded = run.source.options
    if source.name in DATASETS:
        return source
    options = dict(source.options)
    own = read_codebook(options["codebook"]) if "codebook" in options else run.own_codebook()
    codebook = own or _from_model(run)
    known = {column.role: column.name for column in codebook.columns if own}
    known |= {role: recorded[role] for role in _ROLES if role in recorded}
    expected = [*_ROLES, *known.values(), *(options[r] for r in _ROLES if r in options)]
    encoding = options.get("encoding") or codebook.encoding
    table = read_cells(Path(source.name), expected, options.get("sheet"), encoding)

    columns = {normalise_name(title): Column(title, "ignored") for title in table.names}
    for column in codebook.columns:
        if column.role == "concept" and (cells := table.column(column.name)) is not None:
            columns[normalise_name(column.name)] = _forgiving(column, cells, codebook)
    of_rois = codebook.with_role("roi") or Column(ROI_TITLE, "roi")
    in_columns = bool(of_rois.columns) and all(map(table.column, of_rois.columns))
    if in_columns and "roi" not in options:
        columns[normalise_name(of_rois.name)] = of_rois
    for role in _ROLES:
        if role == "roi" and of_rois in columns.values():
            continue
        if (role, options.get(role)) in _NO_COLUMN:
            continue
        if title := _title(role, options.pop(role, None), known.get(role), table, columns):
            usual = codebook.with_role(role) or Column(title, role)
            columns[normalise_name(title)] = replace(usual, name=title, columns=[])
    if has_units(run) and all(c.role != "unit" for c in columns.values()):
        warnings.warn(_NO_UNITS, stacklevel=2)
    groups = [each for each in recorded.get("group", []) if normalise_name(each) in columns]
    options["group"] = options.get("group", groups)
    options["codebook"] = replace(codebook, columns=list(columns.values()))
    return DataSpec(source.name, options)


def as_trained(run: "Run") -> DataSpec:
    """How to read the table of a run that holds no rows, so that it means what it did then."""
    spec = run.data_spec
    if spec.name in DATASETS:
        return spec
    options = {key: value for key, value in spec.options.items() if key != "concepts"}
    codebook = second_source(run, spec.name, options).options["codebook"]
    named = run.description["counts"].get("patients") or "patient" in codebook.by_name()
    for column in codebook.columns:
        if normalise_name(column.name) == normalise_name(options.get("split", "split")):
            column.role = "split"
    patient = {} if named or "patient" in options else {"patient": NO_PATIENTS}
    return DataSpec(spec.name, options | patient | {"codebook": codebook, "is_settled": True})


def _from_model(run: "Run") -> Codebook:
    columns = [Column("label", "label", list(map(str, run.description["classes"])))]
    columns += [
        Column(each.name, "concept", list(each.values), ordered=each.ordered) for each in run.schema
    ]
    return Codebook(columns, sorted(NOT_LABELLED - {""}))


def _title(
    role: str, asked: str | None, known: str | None, table: Cells, columns: dict[str, Column]
) -> str | None:
    """The column that was asked for, or else the run's, or else the one of the role's own name."""
    if asked:
        return None if (role, asked) == (ROI_TITLE, NO_ROI) else asked
    if known and normalise_name(known) in columns:
        return known
    if role in ("image", "label", "unit", "reader"):
        return role if role in ("image", "label") else None
    if role == "patient":
        return patient_column(table, [])
    is_free = role in columns and columns[role].role == "ignored" and any(table.column(role) or [])
    return role if is_free and (role != ROI_TITLE or holds_rois(table.column(role) or [])) else None


def _forgiving(column: Column, cells: list[str], codebook: Codebook) -> Column:
    """The column, with whatever it does not declare as a mark for "not labelled"."""
    if column.separator or column.round:
        return column
    declared = {
        "",
        *column.meanings(),
        *map(normalise, [*codebook.not_labelled, *column.not_labelled]),
    }
    unknown = {word: shown for word, shown in spellings(cells).items() if word not in declared}
    marks = not_known_marks(count_words(cells))
    if new := [word for word in unknown if word not in marks]:
        rows = sum(normalise(cell) in new for cell in cells)
        warnings.warn(
            f"The model does not know the value {few(quote(unknown[word]) for word in new)} of "
            f"{column.name!r}. It is left out of {rows} of these images.",
            stacklevel=3,
        )
    return replace(column, not_labelled=[*column.not_labelled, *unknown.values()])
