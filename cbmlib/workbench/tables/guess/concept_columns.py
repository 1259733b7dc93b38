"""Guess whether a column is a concept, and of which kind, from the little that is filled in."""

import re
from collections import Counter
from collections.abc import Sequence

from cbmlib.data.schema import BINARY_WORDS, YES_NO
from cbmlib.workbench.tables import vocabulary
from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.codebook import MAX_VALUES, SINGLE_ROLES, Column
from cbmlib.workbench.tables.guess import values
from cbmlib.workbench.tables.guess.patients import PATIENT_NAME
from cbmlib.workbench.tables.inspection import SEE_CODEBOOK, Inspection
from cbmlib.workbench.tables.words import count, few, name_in_words, one_slip_apart, spellings

_YES_OR_NO = [word for word in BINARY_WORDS if word.isalpha() and len(word) > 1]
_NO_NAME = ("(column ", "Unnamed: ")
_USUAL_VALUES = 20  # a column with more is taken for ids or free text
_WORDS_IN_A_VALUE = 3  # longer cells are taken for sentences
_UNREPEATED_SHARE = 0.8  # of cells that differ from all others, in ids and free text
# With fewer labels, values need not repeat.
_CELLS_TO_JUDGE_TEXT = 8
_CELLS_TO_JUDGE_IDS = 4
# Below either of these, other words among yes and no are slips.
_RARE_CELLS = 3
_RARE_SHARE = 0.1
_NUMBER = re.compile(r"[-+]?[\d.,' ]*\d(e[-+]?\d+)?( ?(%|[mc]m))?")
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}")
_TICKS = {"x", "✓", "✔", "√", "+"}
# Which side, view or sex an image is of, whatever the column is called.
_RECORD_VALUES = (
    {"l", "r", "left", "right"},
    {"cc", "mlo"},
    {"ap", "pa"},
    {"m", "f", "male", "female"},
)
_RECORD_NAME = re.compile(
    r"(.* )?(id|uid|age|date|sex|gender|name|filename|path|notes?|comments?|remarks?|description"
    r"|annotator|reader|hospital|scanner|laterality|side|view|site|cent(re|er)|clinic"
    r"|institution|machine|device|vendor|manufacturer|modality|operator|fold|batch)( years)?"
)


def why_no_concept(name: str, cells: Sequence[str]) -> str | None:
    """Why a column plainly is not a concept, or None if it may be one. Quotes no cell."""
    words, _ = _values_and_marks(cells)
    if name.startswith(_NO_NAME):
        return "it has no name"
    if not words:
        return "it has no labels"
    if vocabulary.mostly(words, _YES_OR_NO) or words.keys() == {"y", "n"}:
        return None
    only_yes_and_no = words.keys() <= YES_NO.keys()
    if PATIENT_NAME.fullmatch(name_in_words(name)) and not only_yes_and_no:  # PT may be a finding
        return "it names patients"
    if len(words) > 1 and words.keys() <= vocabulary.SPLIT_WORDS.keys():
        return "it seems to name splits; give it as the split column to use them"
    if vocabulary.holds_file_names(words):
        return "it holds file names"
    is_record = len(words) > 1 and any(words.keys() <= each for each in _RECORD_VALUES)
    if is_record or _RECORD_NAME.fullmatch(name_in_words(name)):
        return "it is a record, not a finding"
    if values.holds_mean_grades(words):
        return "it holds mean grades, which a codebook can round, or measurements for --covariate"
    if (
        words.keys() <= _TICKS
        or only_yes_and_no
        or (vocabulary.mostly(words, BINARY_WORDS) and len(words) <= _USUAL_VALUES)
    ):
        return None
    if vocabulary.mostly(words, filter(_DATE.match, words)):
        return "it holds dates"
    numbers = set(filter(_NUMBER.fullmatch, words))
    if vocabulary.mostly(words, numbers) and not numbers <= vocabulary.GRADES:
        return "it holds measurements or ids; a measurement can be a --covariate"
    if len(words) == 1:
        return "it shows only one value; label an image with another, or declare the values"
    if _hardly_repeats(words):
        is_joined = values.likely_separator(words)
        return (
            "it joins many values; name it as a concept"
            if is_joined
            else "it holds ids or free text"
        )
    return None


def awaits_labels(name: str, cells: Sequence[str]) -> bool:
    """Whether a column has no label yet, and a name that may be a finding's."""
    words = name_in_words(name)
    is_other = (
        words in SINGLE_ROLES or PATIENT_NAME.fullmatch(words) or _RECORD_NAME.fullmatch(words)
    )
    return not (is_other or name.startswith(_NO_NAME) or vocabulary.count_words(cells))


def guess_concept(name: str, cells: Sequence[str], table: Cells, notes: Inspection) -> Column:
    """The entry for a concept column. It declares no slip, so applying it finds their rows."""
    words, marks = _values_and_marks(cells)
    spelling = spellings(cells)
    column = Column(name, "concept")
    column.not_labelled = [shown for word, shown in spelling.items() if word in marks]
    if words and words.keys() <= _TICKS:
        column.synonyms = {spelling[tick]: "yes" for tick in words}
    kept = set() if column.synonyms else words.keys() - _strays(words)
    if not kept <= YES_NO.keys():
        if not 2 <= len(kept) <= MAX_VALUES or vocabulary.holds_file_names(words):
            notes.left_out[name] = f"it has {count(len(words), 'different value')}"
            mend = "Label more images" if len(kept) < 2 else "Group its values into a few bands"
            notes.add_problem(
                "columns",
                f"Column {name!r} has {count(len(words), 'different value')} ({few(words, 3)}). "
                f"A concept needs yes and no, or 2 to {MAX_VALUES} named values. {mend}, or leave "
                f"the column out. {values.MEASUREMENT} {SEE_CODEBOOK}",
            )
            return Column(name, "ignored")
        column.values = [shown for word, shown in spelling.items() if word in kept]
    if not column.binary:
        values.settle_values(column, words, table, notes)
    elif not notes.is_for_labelling:  # more labels may be all that it lacks
        values.settle_binary(column, list(cells))
    if column.not_labelled and not column.check:
        listed = few(map(repr, column.not_labelled))
        notes.warnings.append(f"In column {name!r}, {listed} is read as not labelled.")
    return column


def _values_and_marks(cells: Sequence[str]) -> tuple[Counter[str], set[str]]:
    """The words of a column, and apart from them its marks for "not known"."""
    words = vocabulary.count_words(cells)
    marks = vocabulary.not_known_marks(words)
    if len(words) - len(marks) < 2:  # beside a single value, a dash may well mean "absent"
        return words, set()
    return Counter({word: number for word, number in words.items() if word not in marks}), marks


def _hardly_repeats(words: Counter[str]) -> bool:
    distinct = len(words)
    labelled = words.total()
    if distinct > _USUAL_VALUES:
        return True
    if distinct == labelled >= _CELLS_TO_JUDGE_IDS and all(re.search(r"\d", w) for w in words):
        return True
    sentences = sum(len(word.split()) for word in words) > _WORDS_IN_A_VALUE * distinct
    unrepeated = distinct > _UNREPEATED_SHARE * labelled
    return unrepeated and (labelled >= _CELLS_TO_JUDGE_TEXT or sentences)


def _strays(words: Counter[str]) -> set[str]:
    """The words that seem to be slips in a yes/no column, and not values of a categorical one."""
    binary = words.keys() & YES_NO.keys()
    if binary == words.keys() or values.holds_mean_grades(words):
        return set()
    if not (binary >= {"y", "n"} or binary.intersection(_YES_OR_NO)):
        binary -= {"y", "n"}  # alone, N may stand for "normal"
    others = words.keys() - binary
    if not binary or (binary == {"1"} and others <= vocabulary.GRADES):  # codes that start at 1
        return set()
    slips = set(filter(_is_slip, others))
    numbers = set(filter(_NUMBER.fullmatch, others))
    meanings = {YES_NO[word] for word in binary}
    if any(word.isalpha() for word in binary):
        if slips or numbers:
            return slips | numbers
        if len(binary) == 1 and meanings == {0}:
            return set()  # as in: no, shadowing, enhancement
    elif slips:
        return others
    if others <= {"none", "nil"} and meanings == {1}:
        return set()  # as in: none, present
    if binary == {"1"} and len(others) > 1:
        return set()  # as in: 1, 2a, 2b
    spelt_in_two_ways = len(binary) > len(meanings)
    rare = sum(words[word] for word in others) < max(_RARE_CELLS, _RARE_SHARE * words.total())
    return others if rare or spelt_in_two_ways else set()


def _is_slip(word: str) -> bool:
    bare = word.strip("?!.,;()'\" ")
    if bare in ("t", "f", "-", "", *YES_NO) or re.fullmatch(r"#.*[!?]", word):
        return True
    return any(one_slip_apart(bare, known) for known in _YES_OR_NO)
