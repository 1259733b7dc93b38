"""Decide whether a column is a concept, and of which kind, from the little that is filled in."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from cbmlib.data.images import IMAGE_SUFFIXES
from cbmlib.data.schema import BINARY_WORDS, MISSING, Concept
from cbmlib.tables.inspection import Inspection
from cbmlib.tables.words import few, fold, one_slip_apart, spellings

_MAX_VALUES = 100
BLANK_WORDS = {"", "na", "n/a", "n.a", "#n/a", "<na>", "nan", "null", "?"}
BLANK_WORDS |= {"not applicable", "not available"}
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_NOT_LABELLED = BLANK_WORDS | {"-1"}
_YES_OR_NO = [word for word in BINARY_WORDS if word.isalpha()]
_USUAL_VALUES = 20
_NUMBER = re.compile(r"[-+]?[\d.,' ]*\d(e[-+]?\d+)?( ?(%|[mc]m))?")
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}")
_PATIENT_NAME = re.compile(
    r"(patient|pat|pt|subject|participant)( ?(id|no|nr|number|name|code))?|mrn"
)
_RECORD_NAME = re.compile(
    r"(.* )?(id|uid|age|date|sex|gender|name|filename|path|notes?|comments?|remarks?|description"
    r"|annotator|reader|hospital|scanner)( years)?"
)


def count_words(cells: Sequence[str]) -> Counter[str]:
    """How often each folded word is used as a label."""
    words: Counter[str] = Counter()
    for cell, number in Counter(cells).items():
        if (word := fold(cell)) not in _NOT_LABELLED:
            words[word] += number
    return words


def holds_file_names(words: Counter[str]) -> bool:
    return _most(words, [word for word in words if word.endswith(IMAGE_SUFFIXES)])


def why_no_concept(name: str, words: Counter[str]) -> str | None:
    """Why a column plainly is not a concept, or None if it may be one. Quotes no cell."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    spaced = " ".join(re.findall(r"[^\W_]+", re.sub(r"\(.*\)", "", spaced)))
    distinct, labelled = len(words), words.total()
    if name.startswith(("(column ", "Unnamed: ")):
        return "it has no name"
    if not words:
        return "it has no labels"
    if _most(words, _YES_OR_NO):
        return None
    if _PATIENT_NAME.fullmatch(spaced):
        return "it seems to name patients; give it as the patient column to keep each in one split"
    if distinct > 1 and words.keys() <= SPLIT_WORDS.keys():
        return "it seems to name splits; give it as the split column to use them"
    if holds_file_names(words):
        return "it holds file names"
    if _RECORD_NAME.fullmatch(spaced):
        return "by its name it is a record, not a finding"
    if _most(words, list(BINARY_WORDS)) and distinct <= _USUAL_VALUES:
        return None
    if _most(words, [word for word in words if _DATE.match(word)]):
        return "it holds dates"
    numbers = [word for word in words if _NUMBER.fullmatch(word)]
    if _most(words, numbers) and not set(numbers) <= set(map(str, range(11))):
        return "it holds measurements or ids"
    if distinct == 1:
        return "it shows only one value; label an image with another, or write yes and no"
    wordy = sum(len(word.split()) for word in words) > 3 * distinct
    unrepeated = distinct > 0.8 * labelled and (labelled >= 8 or wordy)
    numbered = distinct == labelled >= 4 and all(re.search(r"\d", word) for word in words)
    if distinct > _USUAL_VALUES or unrepeated or numbered:
        return "it holds ids or free text"
    return None


def read_concept(name: str, cells: Sequence[str], places: Sequence[str], found: Inspection) -> None:
    """Add a column to the concepts found, or say what is wrong with it."""
    words = count_words(cells)
    if words.keys() <= BINARY_WORDS.keys():
        concept, code_of = Concept(name), BINARY_WORDS
        found.warnings += _one_sided(name, words)
    elif strays := _strays(words):
        for cell, place in zip(cells, places, strict=True):
            if fold(cell) in strays:
                found.add_problem(
                    f"cells of column {name!r}",
                    f"{place}, column {name!r}: {cell[:60]!r} stands in a column of yes and no. "
                    "Write yes or no, or leave it blank. If it is a value of its own, give every "
                    "value a name, such as none, mild and marked.",
                )
        return
    elif not 2 <= len(words) <= _MAX_VALUES or holds_file_names(words):
        found.add_problem(
            "columns",
            f"Column {name!r} has {len(words):,} different value{'s' * (len(words) > 1)} "
            f"({few(words, 3)}). A concept needs yes and no, or 2 to {_MAX_VALUES} named values. "
            "Label more images, or leave the column out.",
        )
        return
    else:
        values = {word: shown for word, shown in spellings(cells).items() if word in words}
        concept = Concept(name, tuple(values.values()))
        code_of = {word: code for code, word in enumerate(values)}
        found.warnings += likely_typos(name, cells, places)
        on_a_scale = len(words) > 4 and not words.keys() & _YES_OR_NO
        if not on_a_scale and (any(BINARY_WORDS.get(word) for word in words) or "0" in words):
            found.warnings.append(
                f"Column {name!r} is read as a categorical concept ({few(concept.values)}). "
                "If it should be yes or no, mend the other values."
            )
    codes = {cell: code_of.get(fold(cell), MISSING) for cell in set(cells)}
    found.concepts[concept] = np.array([codes[cell] for cell in cells], dtype=np.int16)


def likely_typos(name: str, cells: Sequence[str], places: Sequence[str]) -> list[str]:
    """A warning for each rare word that is one slip away from a commoner one."""
    words = count_words(cells)
    spelt = [word for word in words if len(word) > 3 and not re.search(r"\d|\b[ivx]+$|\b\w$", word)]
    return [
        f"Column {name!r} has {rare!r} ({place}) beside {common!r}. "
        "They are read as different; mend it if it is a typo."
        for rare in spelt
        for common in spelt
        if words[rare] <= max(2, words[common] / 2)
        and (words[rare], common) < (words[common], rare)
        if one_slip_apart(rare, common) and rare != "a" + common and common != "a" + rare
        for place in [next(p for cell, p in zip(cells, places, strict=True) if fold(cell) == rare)]
    ]


def _most(words: Counter[str], chosen: list[str]) -> bool:
    return 2 * sum(words[word] for word in chosen) > words.total()


def _one_sided(name: str, words: Counter[str]) -> list[str]:
    codes = {BINARY_WORDS[word] for word in words}
    if 1 not in codes:
        return [f"Concept {name!r} has no positive label. Label some images that show it."]
    if 0 not in codes:
        return [
            f"Concept {name!r} has no negative label. A blank or -1 means not labelled: "
            "write no where it is absent."
        ]
    return []


def _strays(words: Counter[str]) -> set[str]:
    """The words that seem to be slips in a yes/no column, and not values of a categorical one."""
    binary = words.keys() & BINARY_WORDS.keys()
    others = words.keys() - binary
    in_words = any(word.isalpha() for word in binary)
    if not binary:
        return set()
    slips = {word for word in others if _is_slip(word)}
    if slips or (in_words and any(_NUMBER.fullmatch(word) for word in others)):
        return slips | {word for word in others if _NUMBER.fullmatch(word)} if in_words else others
    if in_words and len(binary) == 1 and not BINARY_WORDS[min(binary)]:
        return set()  # as in: no, shadowing, enhancement
    if others <= {"none", "nil"} and all(BINARY_WORDS[word] for word in binary):
        return set()  # as in: none, present
    if binary == {"1"} and len(others) > 1:
        return set()  # a scale that starts at 1
    synonyms = len(binary) > len({BINARY_WORDS[word] for word in binary})
    rare = sum(words[word] for word in others) < max(3, 0.1 * words.total())
    return others if rare or synonyms else set()


def _is_slip(word: str) -> bool:
    bare = word.strip("?!.,;()'\" ")
    if bare in ("y", "n", "t", "f", "-", "", *BINARY_WORDS) or re.fullmatch(r"#.*[!?]", word):
        return True
    return any(one_slip_apart(bare, known) for known in _YES_OR_NO)
