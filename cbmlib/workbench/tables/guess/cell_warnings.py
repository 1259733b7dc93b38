"""Point out cells that may not mean what they are read as, and propose another reading."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import combinations

from cbmlib.data.schema import YES_NO
from cbmlib.workbench.tables import vocabulary
from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.codebook import MAX_VALUES, Column, listed_values, split_cell
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.vocabulary import as_number, count_words, mostly, not_known_marks
from cbmlib.workbench.tables.words import few, normalise, one_slip_apart, quote, spellings

# Reasons to leave a column out, for which a codebook can be proposed.
MEAN_GRADES = "it holds mean grades or measurements; round grades to whole numbers"
JOINED_VALUES = "its cells join several values; declare their separator"
ONE_VALUE = "it shows only one value; label an image with another, or declare the values"

_PLAIN_SEPARATORS = ["|", ";", "&"]
_SIGNS_ALSO_IN_NAMES = [",", "+", "/", "-", " and "]
_NONE_WORDS = {"no", "none", "nil", "absent"}
_MAY_BE_NOT_KNOWN = re.compile(r"missing|-?99+|-9|#.*[!?]")
_VALUES_OF_A_SCALE = 5  # with so many, 0 and 1 are plainly grades
_SHORTEST_WITH_TYPOS = 4  # shorter words, such as T1 and T2, differ by one letter on purpose
_RARE_CELLS = 2
_OPPOSITES = [("micro", "macro"), ("abduct", "adduct"), ("afferent", "efferent")]


def warn_of_values(column: Column, words: Counter[str], table: Cells, notes: Inspection) -> None:
    """Warn of what is doubtful in a concept column."""
    if column.not_labelled:
        notes.warn_of_column(
            column.name,
            f"Column {column.name!r} has {few(map(repr, column.not_labelled))}, which is read as "
            "not labelled. If it means absent, or is a value of its own, declare that.",
        )
    if column.binary:
        return
    values = set(map(normalise, column.values))
    words = Counter({word: n for word, n in words.items() if word in values})
    if holds_mean_grades(words):
        notes.warn_of_column(
            column.name,
            f"Column {column.name!r} seems to hold mean grades, and each mean is read as a value "
            "of its own. Round them to whole numbers.",
        )
        _propose_rounding(column, words, notes)
    elif separator := likely_separator(words):
        example = max(column.values, key=lambda value: len(split_cell(value, [separator])))
        notes.warn_of_column(
            column.name,
            f"Column {column.name!r} seems to join several values in a cell, as in "
            f"{quote(example)}, and each combination is read as a value of its own. Declare the "
            "separator to get a yes/no concept for each value.",
        )
        _propose_splitting(column, column.values, separator, notes)
    else:
        _warn_of_spellings(column, words, table, notes)
        _warn_of_marks(column, words, notes)
        _warn_of_codes(column, words, notes)


def warn_of_classes(column: Column, words: Counter[str], table: Cells, notes: Inspection) -> None:
    """Warn of classes that may be a misspelling, or no class at all."""
    _warn_of_spellings(column, words, table, notes)
    if marks := not_known_marks(words):
        notes.warn_of_column(
            column.name,
            f"Column {column.name!r} has {few(map(repr, sorted(marks)))}, which is read as a "
            "class. If the class is not known, delete those rows.",
        )


def propose_for_left_out(name: str, cells: Sequence[str], reason: str, notes: Inspection) -> None:
    """Say in the drafted codebook how a column that was left out could be a concept."""
    if reason not in (MEAN_GRADES, JOINED_VALUES, ONE_VALUE):
        return
    words = count_words(cells)
    spelling = spellings(cells)
    marks = not_known_marks(words)
    column = Column(name, "ignored", not_labelled=[spelling[mark] for mark in sorted(marks)])
    words = Counter({word: number for word, number in words.items() if word not in marks})
    values = [shown for word, shown in spelling.items() if word in words]
    if reason == MEAN_GRADES:
        notes.note_for_codebook(name, "It may hold mean grades.")
        _propose_rounding(column, words, notes)
    elif reason == JOINED_VALUES and (separator := likely_separator(words)):
        notes.note_for_codebook(name, "It may join several findings in a cell.")
        _propose_splitting(column, values, separator, notes)
    else:
        notes.note_for_codebook(name, f"It may be a concept with {few(values)} among its `values`.")


def holds_mean_grades(words: Counter[str]) -> bool:
    """Whether the words are numbers in the range of grades, and not all whole."""
    numbers = {word: number for word in words if (number := as_number(word)) is not None}
    in_range = all(0 <= number <= vocabulary.HIGHEST_GRADE for number in numbers.values())
    if len(numbers) < len(words) or not in_range:
        return False
    fractions = [word for word, number in numbers.items() if not number.is_integer()]
    if len(fractions) == 1 and words.keys() - fractions <= YES_NO.keys():
        return len(words) > 1 and not mostly(words, YES_NO)  # 0.5 among 0 and 1 is "perhaps"
    return bool(fractions) and max(numbers.values()) >= 1


def likely_separator(words: Counter[str]) -> str | None:
    """The sign with which the cells seem to join values of a short list, if there is one."""
    if any(listed_values(word) for word in words):
        return ","
    for separator in _PLAIN_SEPARATORS + _SIGNS_ALSO_IN_NAMES:
        cells = [frozenset(split_cell(word, [separator])) for word in words]
        joined = [parts for parts in cells if len(parts) > 1]
        uses = Counter(part for parts in cells for part in parts)
        if len(uses) > MAX_VALUES:
            continue
        if separator in _PLAIN_SEPARATORS:
            likely = any(uses[part] > 1 for parts in joined for part in parts)
        else:  # "ill-defined" is one value, so ask for parts that stand alone or change places
            likely = len(set(joined)) < len(joined) or any(p <= words.keys() for p in joined)
        if likely:
            return separator
    return None


def _propose_rounding(column: Column, words: Counter[str], notes: Inspection) -> None:
    numbers = [number for word in words if (number := as_number(word)) is not None]
    grades = range(math.floor(min(numbers)), math.ceil(max(numbers)) + 1)
    notes.propose(column, role="concept", values=[str(grade) for grade in grades], round=True)


def _propose_splitting(column: Column, cells: list[str], separator: str, notes: Inspection) -> None:
    parts = spellings(part for cell in cells for part in split_cell(cell, [separator]))
    named = count_words(parts.values())
    notes.propose(
        column,
        role="concept",
        values=[shown for word, shown in parts.items() if word in named.keys() - _NONE_WORDS],
        separator=[separator],
        none_of_them=[shown for word, shown in parts.items() if word in _NONE_WORDS],
    )


def _warn_of_spellings(
    column: Column, words: Counter[str], table: Cells, notes: Inspection
) -> None:
    """Warn of two spellings of a word, and of a rare word one slip away from a commoner one."""
    shown = {normalise(value): value for value in column.values}
    skeleton = {word: _skeleton(word) for word in words}
    may_have_typos = set(filter(_may_have_typos, words))
    synonyms: dict[str, str] = {}
    for common, rare in combinations(sorted(words, key=lambda word: (-words[word], word)), 2):
        is_rare = words[rare] <= max(_RARE_CELLS, words[common] / 2)
        typo = is_rare and {common, rare} <= may_have_typos and _one_typo_apart(common, rare)
        if (typo or skeleton[common] == skeleton[rare]) and shown[rare] not in synonyms:
            synonyms[shown[rare]] = synonyms.get(shown[common], shown[common])
            rows = zip(table.column(column.name) or [], table.row_names, strict=True)
            row = next(row_name for cell, row_name in rows if normalise(cell) == rare)
            notes.warn_of_column(
                column.name,
                f"Column {column.name!r} has {rare!r} ({row}) beside {common!r}. They are read "
                "as different. If they are the same, mend one or declare it a synonym.",
            )
    if synonyms:
        values = [value for value in column.values if value not in synonyms]
        notes.propose(column, values=values, synonyms=synonyms)


def _skeleton(word: str) -> str:
    """A word without accents, inner gaps, a plural s, and the letters that only Britain writes."""
    letters = "".join(c for c in unicodedata.normalize("NFD", word) if not unicodedata.combining(c))
    letters = re.sub(r"(?<=[^\W\d])[-_ ]+(?=\w)|(?<=\d)[-_ ]+(?=[^\W\d])| ", "", letters)
    letters = re.sub(r"(?<=[a-z]{3})s$", "", letters)
    return re.sub(r"[ao](?=e[a-z]{2})|(?<=[a-z]{3}o)u(?=r)", "", letters)


def _may_have_typos(word: str) -> bool:
    """Say whether a value may be mistyped. "grade 2" or "type ii" differ by a sign on purpose."""
    return len(word) >= _SHORTEST_WITH_TYPOS and not re.search(r"\d|\b[ivx]+$|\b\w$", word)


def _one_typo_apart(a: str, b: str) -> bool:
    if not one_slip_apart(a, b) or a == "a" + b or b == "a" + a:  # as in: typical, atypical
        return False
    return all(a.replace(one, other) != b.replace(one, other) for one, other in _OPPOSITES)


def _warn_of_marks(column: Column, words: Counter[str], notes: Inspection) -> None:
    """Warn of values that are often codes for "not known", and sometimes are not."""
    marks = not_known_marks(words) | set(filter(_MAY_BE_NOT_KNOWN.fullmatch, words))
    if "9" in words and not words.keys() & {"6", "7", "8", "10"}:  # far above the other grades
        marks.add("9")
    if not marks:
        return
    doubtful = [value for value in column.values if normalise(value) in marks]
    notes.warn_of_column(
        column.name,
        f"Column {column.name!r} has {few(map(repr, doubtful))}, which is read as a value. "
        "If it means not known, blank it or declare it as not labelled.",
    )
    so_far = notes.proposals.get(column.name, column)
    values = [value for value in so_far.values if value not in doubtful]
    notes.propose(column, values=values, not_labelled=column.not_labelled + doubtful)


def _warn_of_codes(column: Column, words: Counter[str], notes: Inspection) -> None:
    """Warn of a categorical concept that may have been meant as yes and no."""
    in_words = any(word.isalpha() and word in YES_NO for word in words)
    on_a_scale = len(words) >= _VALUES_OF_A_SCALE and not in_words
    if not on_a_scale and ("0" in words or any(YES_NO.get(word) for word in words)):
        notes.warn_of_column(
            column.name,
            f"Column {column.name!r} is read as a categorical concept ({few(column.values)}). If "
            "it should be yes or no, mend the other values or declare them as synonyms.",
        )
