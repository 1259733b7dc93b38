"""Read a table that names images, and need hold no class or concept."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cbmlib.errors import InputError
from cbmlib.workbench.tables.image_search import locate_images, name_in, rows_with_images
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.roles import assign_roles
from cbmlib.workbench.tables.table_files import read_files
from cbmlib.workbench.tables.words import normalise_name


@dataclass(frozen=True, eq=False)
class UnlabeledTable:
    """A table's rows, in their order.

    Attributes:
        ids: Each image's name, as `read_table` gives it.
        images: Each image's file.
        columns: All other columns, as text, with "" for a blank. No two have the same title.
        row_names: Where a person finds each row, such as "row 7".
    """

    ids: list[str]
    images: list[Path]
    columns: pd.DataFrame
    row_names: list[str]

    @classmethod
    def of_files(cls, files: list[Path]) -> "UnlabeledTable":
        names = list(map(str, files))
        return cls(names, files, pd.DataFrame(index=range(len(files))), names)

    def column(self, name: str) -> list[str] | None:
        """The cells of a column, whatever the letter case of its title, if there is one."""
        folded = normalise_name(name)
        titles = [title for title in self.columns if normalise_name(str(title)) == folded]
        return self.columns[titles[0]].tolist() if titles else None


def read_unlabeled(
    path: str | Path,
    images: str | Path | None = None,
    *,
    image: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    skip_missing: bool = False,
    beside: Sequence[str] = (),
) -> UnlabeledTable:
    """Find each row's image by the rules of `read_table`, whose arguments these are.

    No image is opened, and no other column is judged. The columns that may stand `beside` the
    images help to find the sheet.
    """
    notes = Inspection()
    file = Path(path).expanduser().absolute()
    folder = file.parent if images is None else Path(images).expanduser().absolute()
    table, _ = read_files({"": file}, [image or "image", *beside], sheet, encoding, notes)
    if table is not None:
        assign_roles(table, {"image": image}, notes)
    if not folder.is_dir() and not notes.problems:
        notes.add_problem("files", f"There is no folder {folder}. Give the folder of the images.")
    if table is None or notes.problems:
        raise InputError(notes.describe_problems())

    title = notes.roles["image"]
    if skip_missing:
        table = table.subset(rows_with_images(folder, table, notes))
    located = locate_images(folder, title, table.column(title) or [], table.row_names, notes)
    if notes.problems:
        raise InputError(notes.describe_problems())
    for message in notes.warnings:
        warnings.warn(message, stacklevel=2)

    others: dict[str, list[str]] = {}
    for name, cells in zip(table.names, table.columns, strict=True):
        while name in others:
            name += " (again)"
        if name != title:
            others[name] = cells
    files = list(located.values())
    columns = pd.DataFrame(others, index=range(len(files)), dtype=object)
    ids = [name_in(folder, each) for each in files]
    return UnlabeledTable(ids, files, columns, table.row_names)
