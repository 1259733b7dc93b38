"""A codebook's TOML file: read one and refuse a faulty one, or draft one to edit."""

import re
import textwrap
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import tomlkit

from cbmlib._images.masks import check_foreground
from cbmlib._images.pixels import GreyWindow
from cbmlib.errors import InputError, check_choice
from cbmlib.workbench.tables.codebook import MAX_CLASSES, MAX_VALUES, SINGLE_ROLES, Codebook, Column
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.words import few, normalise, normalise_name, tidy

MAX_BYTES = 5_000_000
_TOP_KEYS = tuple(key.name for key in fields(Codebook))
_ROI_CHOICES = {
    "box": ("xyxy", "xywh", "cxcywh", "yxyx"),
    "units": ("pixels", "shares", "percent"),
    "drawn_on": ("displayed", "stored"),
}
_ROI_KEYS = (*_ROI_CHOICES, "columns", "foreground")
_RULE = "if_readers_differ"
_CONCEPT_KEYS = tuple(
    key.name for key in fields(Column) if key.name not in ("name", _RULE, *_ROI_KEYS)
)
_KEYS_OF_ROLE = {
    "image": ("role",),
    "label": ("role", "values", "synonyms", _RULE, "check"),
    "patient": ("role", "blank", "check"),
    "split": ("role", "synonyms"),
    "roi": ("role", *_ROI_KEYS),
    "unit": ("role",),
    "reader": ("role",),
    "concept": _CONCEPT_KEYS,
    "ignored": (*_CONCEPT_KEYS, *_ROI_KEYS),  # so that changing one word switches a column off
}
_WIDTH = 100
_INTRODUCTION = """\
# A codebook for cbmlib. Check it, edit it, and give it with --codebook.
#
# Each column has a role: image, label, patient, split, roi, unit, reader, concept or ignored.
# A concept without `values` is yes or no. Add any `values` that no row has yet.
# If they are grades, list them from the lowest up, and write ordered = true.
# Other spellings go in `synonyms`, as in: synonyms = { ovoid = "oval" }
# An ROI's column may declare a `box`, `units`, `columns`, `drawn_on` and a mask's `foreground`.
# Each `check` is an open question. Edit the entry if need be, and then delete the `check`.
"""


def read_codebook(path: str | Path | Codebook) -> Codebook:
    """Read and check a codebook's file. An error names the file, the key and the mend."""
    if isinstance(path, Codebook):
        return path
    path = Path(path).expanduser()
    with _within(f"In the codebook {path}"):
        content = _load(path)
        for key in content:
            check_choice("key", key, _TOP_KEYS)
        entries = _table(content, "columns", '{ halo = { role = "concept" } }')
        encoding = content.get("encoding")
        if not isinstance(encoding, str | None):
            raise InputError('`encoding` must be a name, as in encoding = "cp1250".')
        codebook = Codebook(
            columns=[_read_column(name, entry) for name, entry in entries.items()],
            not_labelled=_words(content, "not_labelled"),
            encoding=encoding,
            ignored_images=_words(content, "ignored_images"),
            grey_window=_grey_window(content.get("grey_window")),
            patient_pattern=_pattern(content.get("patient_pattern")),
            check=_words(content, "check"),
        )
        _check_together(codebook)
    return codebook


@contextmanager
def _within(place: str) -> Iterator[None]:
    """Put the place of a fault before its message."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


def _load(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"It is past the limit of {MAX_BYTES // 10**6} MB. Check the path.")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(
            f"{error.strerror}. Check the path, or draft one with `inspect --write-codebook`."
        ) from error
    except UnicodeDecodeError as error:
        raise InputError("It is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'It is not valid TOML: {error}. Put text in straight quotation marks ("), '
            "and give each column and each of its keys only once."
        ) from error


def _read_column(name: str, entry: Any) -> Column:
    column = Column(tidy(name), "ignored")
    with _within(column.key):
        if not isinstance(entry, dict) or "role" not in entry:
            raise InputError(
                f'It needs a `role`, as in role = "concept", out of {", ".join(_KEYS_OF_ROLE)}. '
                "A column's name that holds a full stop needs quotation marks."
            )
        column.role = normalise(str(entry["role"]))
        check_choice("role", column.role, _KEYS_OF_ROLE)
        for key in entry:
            check_choice(f"key for the role {column.role}:", key, _KEYS_OF_ROLE[column.role])
        column.values = [tidy(value) for value in _words(entry, "values")]
        column.not_labelled = _words(entry, "not_labelled")
        column.separator = _words(entry, "separator")
        column.none_of_them = _words(entry, "none_of_them")
        synonyms = _table(entry, "synonyms", '{ ovoid = "oval" }')
        column.synonyms = {word: _word(value, "synonyms") for word, value in synonyms.items()}
        conditions = _table(entry, "labelled_if", '{ form_complete = ["2"] }')
        column.labelled_if = {other: _words(conditions, other) for other in conditions}
        column.check = _words(entry, "check")
        column.blank = _word(entry["blank"], "blank") if "blank" in entry else None
        if column.role == "patient" and column.blank:
            check_choice("`blank`", column.blank, ["alone"])
        for key in ("round", "ordered"):
            setattr(column, key, entry.get(key, False))
            if not isinstance(getattr(column, key), bool):
                raise InputError(f"`{key}` must be true or false, without quotation marks.")
        if _RULE in entry:
            column.if_readers_differ = normalise(_word(entry[_RULE], _RULE))
            check_choice(f"`{_RULE}`", column.if_readers_differ, ["majority", "highest"])
        if column.role != "ignored":
            _check_values(column)
            _check_other_words(column)
            _read_roi_keys(entry, column)
    return column


def _read_roi_keys(entry: dict[str, Any], column: Column) -> None:
    for key in entry.keys() & _ROI_CHOICES.keys():
        setattr(column, key, normalise(_word(entry[key], key)))
        check_choice(f"`{key}`", getattr(column, key), _ROI_CHOICES[key])
    column.columns = _words(entry, "columns")
    if len(set(map(normalise_name, column.columns))) not in (0, 2, 4):
        raise InputError("`columns` needs two different names for a click, or four for a box.")
    if "foreground" in entry:
        column.foreground = normalise(_word(entry["foreground"], "foreground"))
        check_foreground(column.foreground)


def _grey_window(ends: object) -> tuple[float, float] | None:
    match ends:
        case None:
            return None
        case [int() | float() as black, int() | float() as white]:
            GreyWindow.between(black, white)
            return black, white
    raise InputError("`grey_window` needs the values of black and white, as in [-160, 240].")


def _pattern(text: Any) -> str | None:
    try:
        return None if text is None else re.compile(text).pattern
    except (re.error, TypeError) as error:
        raise InputError(f"`patient_pattern` is no regular expression ({error}).") from error


def _word(value: object, key: str) -> str:
    if not isinstance(value, str | int | float):
        raise InputError(f'`{key}` holds {value}, which is no word. Write each word as "text".')
    return str(value)


def _words(entry: dict[str, Any], key: str) -> list[str]:
    """The list under a key. One word may stand for a list of one."""
    given = entry.get(key, [])
    return [_word(value, key) for value in (given if isinstance(given, list) else [given])]


def _table(entry: dict[str, Any], key: str, example: str) -> dict[str, Any]:
    given = entry.get(key, {})
    if not isinstance(given, dict):
        raise InputError(f"`{key}` must be a table, as in {key} = {example}.")
    return given


def _check_values(column: Column) -> None:
    most = MAX_CLASSES if column.role == "label" else MAX_VALUES
    if len(column.values) > most:
        raise InputError(f"`values` is past the limit of {most:,}. List fewer.")
    if "" in column.values:
        raise InputError("`values` holds a blank, which always means not labelled. Remove it.")
    if repeated := _repeated(map(normalise, column.values)):
        raise InputError(f"`values` repeats {repeated}. Letter case does not count; keep one.")
    if (column.ordered or column.if_readers_differ) and (column.separator or not column.values):
        key = "ordered" if column.ordered else _RULE
        raise InputError(f"`{key}` needs `values` from the lowest up, and no `separator`.")
    if not column.separator:
        if len(column.values) == 1:
            raise InputError('`values` needs two or more, as in values = ["oval", "round"].')
        if column.none_of_them:
            raise InputError("`none_of_them` needs a `separator`. Add one, or remove the key.")
    elif "" in column.separator or not column.values:
        raise InputError('`separator` needs a sign such as "|", and the `values` that it joins.')
    elif column.round:
        raise InputError("`round` and `separator` do not go together. Remove one.")


def _check_other_words(column: Column) -> None:
    """Every word has one meaning, and every synonym leads to a value."""
    others = [*column.synonyms, *set(column.not_labelled), *set(column.none_of_them)]
    if repeated := _repeated(map(normalise, [*column.values, *others])):
        raise InputError(
            f"{repeated} has two meanings. Keep it in only one of `values`, `synonyms`, "
            "`not_labelled` and `none_of_them`."
        )
    if any(not normalise(word) for word in [*column.synonyms, *column.none_of_them]):
        raise InputError(
            "A blank always means not labelled. Remove it from `synonyms` and `none_of_them`, "
            "and fill in the cells that were examined."
        )
    known = Column(column.name, column.role, column.values, separator=column.separator).meanings()
    for word, value in column.synonyms.items():
        if normalise(value) not in known:
            choices = "yes, no" if column.binary else few(dict.fromkeys(known.values()), 20)
            raise InputError(
                f"`synonyms` turns {word!r} into {value!r}, which is not a value ({choices}). "
                "Mend it, or add it to `values`."
            )


def _check_together(codebook: Codebook) -> None:
    names = [column.name for column in codebook.columns]
    joined = [column for column in codebook.columns if column.separator]
    names += [concept.name for column in joined for concept in column.concepts()]
    if repeated := _repeated(map(normalise_name, names)):
        raise InputError(f"Two columns or concepts are named {repeated}. Keep or rename one.")
    for role in SINGLE_ROLES:
        keys = [column.key for column in codebook.columns if column.role == role]
        if len(keys) > 1:
            raise InputError(f'{few(keys)} have role = "{role}". Give it to only one.')


def _repeated(words: Iterable[str]) -> str:
    return few(repr(word) for word, number in Counter(words).items() if number > 1)


def draft_codebook(notes: Inspection) -> str:
    """The codebook by which a table was read, with its open questions."""
    if (codebook := notes.codebook) is None:
        raise InputError("No codebook was written, since the table could not be read.")
    lines = [_INTRODUCTION]
    for role in ("image", "label"):
        if role not in notes.roles:
            lines += _comment(f'No {role} column was found. Give one role = "{role}".')
    lines.append("# In every concept, these cells and a blank mean not labelled.")
    lines += _assignments({key: value for key, value in vars(codebook).items() if key != "columns"})
    for column in codebook.columns:
        lines += ["", f"[columns.{tomlkit.key(column.name).as_string()}]"]
        if column.name in notes.left_out:
            lines += _comment(f"Left out: {notes.left_out[column.name]}.")
        lines += _assignments({key: value for key, value in vars(column).items() if key != "name"})
    return "\n".join(lines) + "\n"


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
