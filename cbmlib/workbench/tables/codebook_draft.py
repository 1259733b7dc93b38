"""Write down how a table was read, as a codebook to edit."""

import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomlkit

from cbmlib._storage.files import replacing
from cbmlib.errors import InputError
from cbmlib.workbench.tables.codebook import Codebook, Column
from cbmlib.workbench.tables.inspection import Inspection

_WIDTH = 100
_INTRODUCTION = """\
# A codebook for cbmlib. Check it, edit it, and give it with --codebook.
#
# Each column has a role: image, label, patient, split, roi, concept or ignored.
# A concept without `values` is yes or no. Put `values` in order, and add any that no row has yet.
# Other spellings go in `synonyms`, as in: synonyms = { ovoid = "oval" }
# A comment that starts with CHECK marks a column where the reader was in doubt.
"""


def check_target(path: Path, overwrite: bool) -> None:
    """Refuse to write over a table, which never ends in .toml, or over someone's edits."""
    if path.suffix.lower() != ".toml":
        raise InputError(f"A codebook's name must end in .toml, which {path} does not.")
    if path.exists() and not overwrite:
        raise InputError(
            f"{path} exists, and may hold your edits. Choose another name, or add --overwrite."
        )


def write_codebook(notes: Inspection, path: str | Path, overwrite: bool = False) -> None:
    """Write the codebook by which a table was read, with the reader's doubts as comments."""
    path = Path(path).expanduser()
    check_target(path, overwrite)
    if notes.codebook is None:
        raise InputError("No codebook was written, since the table could not be read.")
    try:
        with replacing(path) as draft:
            draft.write_text(_as_text(notes.codebook, notes), encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error


def _as_text(codebook: Codebook, notes: Inspection) -> str:
    lines = [_INTRODUCTION]
    for role in ("image", "label"):
        if role not in notes.roles:
            lines += _comment(f'CHECK: No {role} column was found. Give one role = "{role}".')
    lines.append("# In every concept, these cells and a blank mean not labelled.")
    lines += _assignments({"not_labelled": codebook.not_labelled})
    if codebook.encoding:
        lines.append("# The code page of the table. CHECK that accented letters below look right.")
    lines += _assignments({"encoding": codebook.encoding})
    lines += _assignments({"ignored_images": codebook.ignored_images})
    for column in codebook.columns:
        lines += ["", f"[columns.{tomlkit.key(column.name).as_string()}]"]
        if column.role == "ignored":
            lines += _comment(f"Left out: {notes.left_out.get(column.name, 'see below')}.")
        for warn_of_column in notes.column_warnings.get(column.name, []):
            lines += _comment(f"CHECK: {warn_of_column}")
        lines += _entry(column)
        if column.name in notes.proposals:
            lines.append("# If so, use these lines in place of those above:")
            proposed = "\n".join(_entry(notes.proposals[column.name]))
            lines += [f"#   {line}" for line in proposed.split("\n")]
    return "\n".join(lines) + "\n"


def _entry(column: Column) -> list[str]:
    return _assignments({key: value for key, value in asdict(column).items() if key != "name"})


def _assignments(values: dict[str, Any]) -> list[str]:
    """A line of TOML for each key that has a value. The library escapes the user's text."""
    lines = []
    for key, value in values.items():
        if not value:
            continue
        item: Any = tomlkit.item(value)
        if isinstance(value, dict):
            item = tomlkit.inline_table()
            item.update(value)
        elif isinstance(value, list):
            item.multiline(len(item.as_string()) > _WIDTH)
        lines.append(f"{key} = {item.as_string()}")
    return lines


def _comment(text: str) -> list[str]:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.wrap(printable, _WIDTH, initial_indent="# ", subsequent_indent="# ")
