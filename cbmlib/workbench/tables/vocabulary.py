"""The words that tables use for yes, no, not labelled and the splits. All are normalised."""

import re
from collections import Counter
from collections.abc import Iterable

from cbmlib._images.decoding import IMAGE_SUFFIXES
from cbmlib.workbench.tables.words import normalise

BLANK_WORDS = {"", "na", "n/a", "n.a", "#n/a", "<na>", "nan", "null", "?"}
BLANK_WORDS |= {"not applicable", "not available"}
NOT_LABELLED = BLANK_WORDS | {"-1"}  # -1 may be the name of a class, but not of a finding
BY_SHEETS = "sheets"  # in place of a column of readers
NO_ROI = "none"  # as the option `roi`: use no ROIs, even if the table has some
NO_PATIENTS = "none"  # as the option `patient`: each image is a patient of its own
BY_FILE_NAMES = "file-names"  # as that option: a part of each image's name is its patient
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
HIGHEST_GRADE = 10
GRADES = {str(grade) for grade in range(HIGHEST_GRADE + 1)}
_NOT_KNOWN = re.compile(
    r"[-_.?/–—]+|unk|unknown|n[./]?[dk]|tbd"
    r"|not[ _](known|done|assessed|assessable|evaluated|recorded|reported|rated|labell?ed)"
)
_DECIMAL = re.compile(r"-?\d{1,9}([.,]\d+)?(e[-+]?\d\d?)?")


def count_words(cells: Iterable[str]) -> Counter[str]:
    """How often each normalised word is used as a label."""
    words: Counter[str] = Counter()
    for cell, number in Counter(cells).items():
        if (word := normalise(cell)) not in NOT_LABELLED:
            words[word] += number
    return words


def not_known_marks(words: Counter[str]) -> set[str]:
    """The words of a column that seem to say "not known", such as a dash."""
    marks = {word for word in words if _NOT_KNOWN.fullmatch(word)}
    if any(word.startswith("+") for word in words):  # beside a plus, a dash is a minus
        return {mark for mark in marks if mark.strip("-–—")}
    return marks


def as_number(word: str) -> float | None:
    """The number that a word spells with a decimal point or comma, if it spells one."""
    return float(word.replace(",", ".")) if _DECIMAL.fullmatch(word) else None


def mostly(words: Counter[str], chosen: Iterable[str]) -> bool:
    """Whether the chosen words fill more than half of the labelled cells."""
    return 2 * sum(words[word] for word in chosen) > words.total()


def holds_file_names(words: Counter[str]) -> bool:
    return mostly(words, [word for word in words if word.endswith(IMAGE_SUFFIXES)])
