"""Settle what a column's cells mean where that is plain, and otherwise ask."""

import re
import unicodedata
from collections import Counter
from itertools import combinations

from cbmlib.data.schema import YES_NO
from cbmlib.workbench.tables import vocabulary
from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.codebook import MAX_VALUES, Column, listed_values, split_cell
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.vocabulary import as_number, count_words, mostly, not_known_marks
from cbmlib.workbench.tables.words import few, normalise, one_slip_apart, quote, spellings

MEASUREMENT = "A measurement, such as a diameter, is no concept: give it as a --covariate."
_SAFE_SEPARATORS = ["|", ";"]
_PLAIN_SEPARATORS = [*_SAFE_SEPARATORS, "&"]
_SIGNS_ALSO_IN_NAMES = [",", "+", "/", "-", " and "]
_NONE_WORDS = {"no", "none", "nil", "absent"}
_MAY_BE_NOT_KNOWN = re.compile(r"missing|-?(77|88|99)[789]*|-[789]|#.*[!?]")
_GAPS = re.compile(r"(?<=[^\W\d])[-_ ]+(?=\w)|(?<=\d)[-_ ]+(?=[^\W\d])")
_SHORTEST_WITH_TYPOS = 4  # shorter words, such as T1 and T2, differ by one letter on purpose
_LONG_WORD = 7  # letters; two such words hardly differ by one on purpose
_RARE_CELLS = 2
_OPPOSITES = [("micro", "macro"), ("abduct", "adduct"), ("afferent", "efferent")]


def settle_binary(column: Column, cells: list[str]) -> None:
    """Ask if a yes/no column has only one answer, and something else may stand for the other."""
    meanings = {column.meanings().get(word) for word in count_words(cells)} - {None}
    if len(meanings) == 1 and "-1" in map(normalise, cells):
        other = "no" if meanings == {"present"} else "yes"
        column.check.append(
            f"Its only answers are one of yes and no, and -1, which is read as not labelled. If -1 "
            f'means {other}, write synonyms = {{ -1 = "{other}" }}.'
        )
    elif meanings == {"present"}:
        column.check.append(
            'No row says that it is absent. If a blank means that, write blank = "no". If only '
            "some rows were examined, write no in their cells."
        )


def settle_values(column: Column, words: Counter[str], table: Cells, notes: Inspection) -> None:
    """Settle a categorical concept."""
    words = Counter({word: words[word] for word in map(normalise, column.values)})
    if signs := [mark for mark in column.not_labelled if not mark.strip("-–—")]:
        column.check.append(
            f"{quote(signs[0])} is read as not labelled. If it means that there is no such "
            "finding, move it from `not_labelled` to `values`."
        )
    if holds_mean_grades(words):
        column.check.append(
            "It seems to hold mean grades, each of which would be a value of its own. To round "
            "them, write round = true, and list the whole grades as `values`."
        )
    elif separator := likely_separator(words):
        example = max(column.values, key=lambda value: len(split_cell(value, [separator])))
        _split(column, separator)
        if separator in _SAFE_SEPARATORS or listed_values(example):
            notes.warnings.append(
                f"Column {column.name!r} joins values, as in {quote(example)}. Each is a yes/no "
                "concept."
            )
        else:
            column.check.append(
                f"Does {quote(example)} join several values? If so, keep separator = "
                f'["{separator}"]. If not, delete that, and list the whole cells as `values`.'
            )
        words = count_words(
            part for word in words.elements() for part in split_cell(word, [separator])
        )
    settle_spellings(column, words, table, notes)
    marks = not_known_marks(words) | set(filter(_MAY_BE_NOT_KNOWN.fullmatch, words))
    if "9" in words and not words.keys() & {"6", "7", "8", "10"}:  # far above the other grades
        marks.add("9")
    if doubtful := [value for value in column.values if normalise(value) in marks]:
        column.check.append(
            f"Does {few(map(repr, doubtful))} mean not known? If so, take it out of `values`, and "
            f'write not_labelled = ["{doubtful[0]}"].'
        )
    if not (column.separator or notes.is_settled):
        _ask_of_order(column, marks)


def _ask_of_order(column: Column, marks: set[str]) -> None:
    """Three or more numbers may be grades, codes or measurements. The draft takes the first."""
    numbers = {value: as_number(normalise(value)) for value in column.values}
    known = {value: number for value, number in numbers.items() if number is not None}
    if len(known) < len(numbers) or len(known.keys() - marks) < 3:
        return
    column.values = sorted(known, key=known.__getitem__)
    column.ordered = True
    column.check.append(
        f"Are {few(column.values)} grades? If so, keep ordered = true, and add to `values` any "
        f"that no row has. If they are mere codes, write ordered = false. {MEASUREMENT}"
    )


def _split(column: Column, separator: str) -> None:
    parts = spellings(part for cell in column.values for part in split_cell(cell, [separator]))
    named = count_words(parts.values())
    column.values = [shown for word, shown in parts.items() if word in named.keys() - _NONE_WORDS]
    column.none_of_them = [shown for word, shown in parts.items() if word in _NONE_WORDS]
    column.separator = [separator]


def settle_spellings(column: Column, words: Counter[str], table: Cells, notes: Inspection) -> None:
    """Join values that differ only in hyphens and spaces. Ask about any others that are close."""
    shown = {normalise(value): value for value in column.values}
    skeleton = {word: _skeleton(word) for word in shown}
    may_have_typos = set(filter(_may_have_typos, shown))
    for common, rare in combinations(sorted(shown, key=lambda word: (-words[word], word)), 2):
        is_rare = words[rare] <= max(_RARE_CELLS, words[common] / 2) or len(rare) >= _LONG_WORD
        typo = is_rare and {common, rare} <= may_have_typos and _one_typo_apart(common, rare)
        is_open = column.synonyms.keys().isdisjoint([shown[common], shown[rare]])
        if not (is_open and (typo or skeleton[common] == skeleton[rare])):
            continue
        if _GAPS.sub("", common) == _GAPS.sub("", rare) and len(column.values) > 2:
            column.values.remove(shown[rare])
            column.synonyms[shown[rare]] = shown[common]
            notes.warnings.append(f"In column {column.name!r}, {rare!r} is read as {common!r}.")
        else:
            rows = zip(table.column(column.name) or [], table.row_names, strict=True)
            row = next((name for cell, name in rows if rare == normalise(cell)), "among others")
            column.check.append(
                f"Is {rare!r} ({row}) a slip for {common!r}? If so, mend it. Or take it out of "
                f'`values`, and write synonyms = {{ "{shown[rare]}" = "{shown[common]}" }}.'
            )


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


def _skeleton(word: str) -> str:
    """A word without accents, inner gaps, a plural s, and the letters that only Britain writes."""
    letters = "".join(c for c in unicodedata.normalize("NFD", word) if not unicodedata.combining(c))
    letters = _GAPS.sub("", letters).replace(" ", "")
    letters = re.sub(r"(?<=[a-z]{3})s$", "", letters)
    return re.sub(r"[ao](?=e[a-z]{2})|(?<=[a-z]{3}o)u(?=r)", "", letters)


def _may_have_typos(word: str) -> bool:
    """Say whether a value may be mistyped. "grade 2" or "type ii" differ by a sign on purpose."""
    return len(word) >= _SHORTEST_WITH_TYPOS and not re.search(r"\d|\b[ivx]+$|\b\w$", word)


def _one_typo_apart(a: str, b: str) -> bool:
    if not one_slip_apart(a, b) or a == "a" + b or b == "a" + a:  # as in: typical, atypical
        return False
    return all(a.replace(one, other) != b.replace(one, other) for one, other in _OPPOSITES)
