"""When two things that a person typed mean the same."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches
from os.path import commonprefix

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\u00ad"))
_WHOLE_NUMBER = re.compile(r"(-?\d+)(\.0+|,00?|([.,]0+)?e[-+]0+)")
_LONGEST_QUOTE = 60
_MOST_DIGITS = 20
_ALIKE = 0.75  # as "halo" and "hslo" are


def tidy(text: str) -> str:
    """Remove stray and invisible spaces, and put accents in one Unicode form."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return " ".join(text.split())


def normalise(text: str) -> str:
    """Normalise a word for comparison: ignore letter case and a full stop, and read 1.0 as 1."""
    word = unicodedata.normalize("NFKC", tidy(text)).casefold().replace("\u2212", "-")
    if word.endswith(".") and word[-2:-1].isalpha():
        return word[:-1]
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(word)) else word


def normalise_name(name: str) -> str:
    """Normalise the name of a column, in which an underscore is a space."""
    return normalise(name.replace("_", " "))


def name_in_words(name: str) -> str:
    """A column's name as plain words, without its unit: "PatientAge (y)" is "patient age"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"\(.*\)", "", spaced)))


def spellings(cells: Iterable[str]) -> dict[str, str]:
    """Each normalised word with its commonest spelling, sorted so that row order has no effect."""
    commonest: dict[str, str] = {}
    for cell, _ in sorted(Counter(cells).items(), key=lambda item: (-item[1], item[0])):
        commonest.setdefault(normalise(cell), tidy(cell))
    return {word: commonest[word] for word in sorted(commonest, key=_two_before_ten)}


def one_slip_apart(a: str, b: str) -> bool:
    """Whether one letter was added, dropped, changed, or swapped with its neighbour."""
    start = len(commonprefix([a, b]))
    a = a[start:]
    b = b[start:]
    added_or_dropped = a[1:] == b or a == b[1:]
    changed = a[1:] == b[1:]
    swapped = a[:2] == b[:2][::-1] and a[2:] == b[2:]
    return a != b and (added_or_dropped or changed or swapped)


def likely_meant(name: str, known: Iterable[str]) -> str | None:
    """The known name, normalised, for which this one seems to be a slip."""
    return next(iter(get_close_matches(normalise_name(name), known, 1, _ALIKE)), None)


def count(number: int, noun: str) -> str:
    """Put a number before its noun, as in "1 row" and "1,200 rows"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def few(items: Iterable[str], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    listed = list(items)
    if len(listed) <= most:
        return ", ".join(listed)
    return f"{', '.join(listed[:most])} and {len(listed) - most:,} more"


def quote(cell: str) -> str:
    """A cell as a message shows it: in quotation marks, and cut short if it is long."""
    return repr(cell[:_LONGEST_QUOTE])


def _two_before_ten(word: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(_MOST_DIGITS), word), word
