"""Find what names the patients: a column, or a part of the images' names."""

import re
from collections import Counter
from pathlib import Path

from cbmlib.data.schema import YES_NO
from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.codebook import Codebook
from cbmlib.workbench.tables.grouping import parts_of_names
from cbmlib.workbench.tables.vocabulary import GRADES, NOT_LABELLED, count_words, holds_file_names
from cbmlib.workbench.tables.words import count, name_in_words, normalise, normalise_name

_WHO = "patient|subject|participant|person"
_WHICH = "(u?id|no|nr|num|number|code|name|key)"
PATIENT_NAME = re.compile(rf"({_WHO})s?|(.* )?(({_WHO}|pat|pt)( ?{_WHICH})+|mrn)|pid")
_ID_NAME = re.compile(
    rf"(pat|pt|case|lesion|nodule|study|exam|accession|record|slide|specimen)( ?{_WHICH})?"
    r"|(.* )?name|(.*( |case|study))?u?id"
)
_ID = re.compile(r"(?!\d+[.,]\d+$)(?!\d+[-/.]\d+[-/.]\d+( |$))\S*\d\S*")  # no decimal, no date
# The first number, the first two, the folder, and the first word.
_PARTS_OF_NAMES = (r"\d+", r"\d+\D+\d+", r".*/", r"[^/_]+(?=_[^/]*$)")
_FEWEST_PATIENTS = 4
_MANY_VALUES = 10  # more than a finding or a kind of view usually has
_FILLED_SHARE = 0.8  # an id is in nearly every row, and a finding need not be
_LARGEST_SHARE = 0.25  # of the rows, for a single patient
_FEWEST_REPEATS = 4  # fewer may be together or agree by chance
_AGREEING_SHARE = 0.9
_RISK = "Otherwise one patient could be in both training and testing."


def patient_column(table: Cells, taken: list[str]) -> str | None:
    """The column that is named as a patient's id. Of several, the one that joins most rows."""
    ids = {
        name: count_words(cells)
        for name, cells in zip(table.names, table.columns, strict=True)
        if PATIENT_NAME.fullmatch(name_in_words(name)) and name not in taken
    }
    likely = [name for name in ids if len(ids[name]) > 1 and not ids[name].keys() <= YES_NO.keys()]
    return max(likely, key=lambda name: (ids[name].total(), -len(ids[name])), default=None)


def ask_of_columns(table: Cells, codebook: Codebook, labels: list[str] | None) -> None:
    """Ask about each column whose values repeat as a patient's would."""
    entries = codebook.by_name()
    for name, cells in zip(table.names, table.columns, strict=True):
        column = entries[normalise_name(name)]
        ids = count_words(cells)
        if column.role not in ("concept", "ignored") or column.binary or holds_file_names(ids):
            continue
        are_ids = all(map(_ID.fullmatch, ids))
        if _ID_NAME.fullmatch(name_in_words(name)):
            likely = column.role == "ignored" or are_ids
        else:  # in a sorted table, equal grades follow each other too
            is_full = ids.total() >= _FILLED_SHARE * len(cells) and not ids.keys() <= GRADES
            are_many = len(ids) >= _MANY_VALUES
            are_words = all(word[0].isalpha() for word in ids)
            together = _repeats_belong_together(cells, labels)
            likely = is_full and (
                (are_ids or together) if are_many and are_words else (are_ids and together)
            )
        if likely and _spread_like_patients(ids, len(cells)):
            column.check.append(
                f"It repeats as a patient's id would: {count(len(ids), 'value')} in "
                f"{count(ids.total(), 'row')}. If rows with one value show one patient, give "
                f'--patient {name!r}, or write role = "patient". {_RISK} If not, give '
                "--patient none."
            )


def pattern_in_names(images: list[str], labels: list[str] | None) -> str | None:
    """A regular expression for the part of the images' names that repeats as a patient's id."""
    for pattern in _PARTS_OF_NAMES:
        parts = parts_of_names(images, pattern)
        ids = count_words(parts)
        # A folder for each class, or for each of a few subtypes, holds no one patient.
        outnumbers_classes = len(ids) > 2 * len(set(labels or []))
        is_spread = outnumbers_classes and _spread_like_patients(ids, len(parts))
        rests = [image.replace(part, "", 1) for image, part in zip(images, parts, strict=True)]
        are_few = len(set(rests)) < _MANY_VALUES
        if labels and len(set(zip(rests, labels, strict=True))) == len(set(rests)) == len(
            set(labels)
        ):
            continue  # as in benign_1 and malignant_1, where each class has its own numbers
        are_views = are_few and len({Path(rest).parent for rest in rests}) == 1
        if is_spread and (are_views or _repeats_belong_together(parts, labels)):
            return pattern
    return None


def ask_of_names(images: list[str], codebook: Codebook) -> None:
    parts = parts_of_names(images, codebook.patient_pattern or "")
    shared = Counter(filter(None, parts)).most_common(1)[0][0]
    one, other, *_ = (image for image, part in zip(images, parts, strict=True) if part == shared)
    codebook.check.append(
        f"Do names such as {one!r} and {other!r} show one patient? If so, give --patient "
        f"file-names, or keep `patient_pattern` in a codebook. {_RISK} If not, give --patient none."
    )


def _spread_like_patients(ids: Counter[str], rows: int) -> bool:
    repeats = _FEWEST_PATIENTS <= len(ids) < ids.total()
    return repeats and max(ids.values()) <= max(2, _LARGEST_SHARE * rows)


def _repeats_belong_together(cells: list[str], labels: list[str] | None) -> bool:
    """A patient's rows follow each other or share their class. Rows of one age do neither."""
    last_row: dict[str, int] = {}
    pairs = []
    for row, word in enumerate(map(normalise, cells)):
        if word in last_row and word not in NOT_LABELLED:
            pairs.append((last_row[word], row))
        last_row[word] = row
    if len(pairs) < _FEWEST_REPEATS:
        return False
    if sum(row == before + 1 for before, row in pairs) >= _AGREEING_SHARE * len(pairs):
        return True
    if labels is None:
        return False
    by_chance = sum((size / len(labels)) ** 2 for size in Counter(labels).values())
    agreeing = sum(labels[before] == labels[row] for before, row in pairs) / len(pairs)
    return agreeing - by_chance >= _AGREEING_SHARE * (1 - by_chance)
