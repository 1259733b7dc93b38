"""A codebook: what each column of a table is for, and what its cells mean."""

import json
import re
from dataclasses import dataclass, field

from cbmlib.data.schema import YES_NO, Concept
from cbmlib.workbench.tables.vocabulary import SPLIT_WORDS
from cbmlib.workbench.tables.words import normalise, normalise_name

SINGLE_ROLES = ("image", "label", "patient", "split", "roi", "unit", "reader")
MAX_CLASSES = 1_000
MAX_CONCEPTS = 1_000
MAX_VALUES = 100
_LIST = re.compile(r"(?:\{[^\[\]{}]*)?(\[[^\[\]{}]*\])\s*\}?")


@dataclass
class Column:
    """One entry of a codebook. The fields after `name` are the keys of the file.

    Attributes:
        name: The column's title in the table.
        role: One of SINGLE_ROLES, "concept" or "ignored".
        values: The classes, or a concept's values, in order. A concept without any is yes or no.
        ordered: Whether a concept's values are grades, from the lowest to the highest.
        if_readers_differ: Which of an image's classes counts: the "majority" or the "highest".
        synonyms: Other spellings, each with the value that it stands for.
        not_labelled: Marks for "not labelled", besides those of the whole codebook.
        separator: What stands between the values of one cell. With any, each value becomes a
            yes/no concept.
        none_of_them: What such a cell says if none of the values is present.
        round: Whether a number is rounded to a whole one first.
        labelled_if: Other columns, each with the cells that show that a row was labelled.
        box: The order of the four numbers of a box, by torchvision's names.
        units: What an ROI's numbers count: pixels, or shares or percent of the image's sides.
        columns: The two or four columns that hold those numbers, if no one cell does.
        drawn_on: Whether they count on a photograph as it is displayed, or as it is stored.
        foreground: What marks the lesion in a mask, as in `ROI`.
        blank: The value that a blank cell stands for. For patients, "alone" makes each blank one.
        check: The draft's open questions about this column, which stop the reading.
    """

    name: str
    role: str
    values: list[str] = field(default_factory=list)
    synonyms: dict[str, str] = field(default_factory=dict)
    not_labelled: list[str] = field(default_factory=list)
    separator: list[str] = field(default_factory=list)
    none_of_them: list[str] = field(default_factory=list)
    round: bool = False
    labelled_if: dict[str, list[str]] = field(default_factory=dict)
    box: str | None = None
    units: str | None = None
    columns: list[str] = field(default_factory=list)
    drawn_on: str | None = None
    foreground: str | None = None
    blank: str | None = None
    ordered: bool = False
    if_readers_differ: str | None = None
    check: list[str] = field(default_factory=list)

    @property
    def key(self) -> str:
        """The entry's heading in the file, for messages."""
        bare = re.fullmatch(r"[A-Za-z0-9_-]+", self.name)
        return f"[columns.{self.name if bare else json.dumps(self.name, ensure_ascii=False)}]"

    @property
    def binary(self) -> bool:
        """Whether this is one yes/no concept. Its values may be left out, or be a no and a yes."""
        if self.role != "concept" or self.separator:
            return False
        meanings = [YES_NO.get(normalise(value)) for value in self.values]
        return meanings in ([], [0, 1], [1, 0])

    def concepts(self) -> list[Concept]:
        """The concepts that the column gives: none, one, or one for each value that it joins."""
        if self.role != "concept":
            return []
        if self.separator:
            return [Concept(f"{self.name}: {value}") for value in self.values]
        return [
            Concept(self.name)
            if self.binary
            else Concept(self.name, tuple(self.values), self.ordered)
        ]

    def meanings(self) -> dict[str, str]:
        """Each normalised word that a cell may hold, with the value that it stands for."""
        if self.binary:
            known = {word: Concept(self.name).choices[code] for word, code in YES_NO.items()}
        elif self.role == "split":
            known = dict(SPLIT_WORDS)
        else:
            known = {normalise(value): value for value in self.values}
        synonyms = self.synonyms.items()
        return known | {
            normalise(word): known.get(normalise(value), value) for word, value in synonyms
        }


@dataclass
class Codebook:
    """The columns of a table. The concepts keep the order that they have here.

    Attributes:
        columns: An entry for each column.
        not_labelled: The marks for "not labelled" in every concept. A blank always is one.
        encoding: That of a text file which is not Unicode.
        ignored_images: Patterns for the image files that need no row, such as "*_mask.png".
        grey_window: As in `Dataset`.
        patient_pattern: A regular expression for the part of an image's name that is its patient.
        check: The draft's open questions about the whole table.
    """

    columns: list[Column]
    not_labelled: list[str] = field(default_factory=list)
    encoding: str | None = None
    ignored_images: list[str] = field(default_factory=list)
    grey_window: tuple[float, float] | None = None
    patient_pattern: str | None = None
    check: list[str] = field(default_factory=list)

    def with_role(self, role: str) -> Column | None:
        return next((column for column in self.columns if column.role == role), None)

    def by_name(self) -> dict[str, Column]:
        """The entries by their folded names."""
        return {normalise_name(column.name): column for column in self.columns}

    def concepts(self) -> list[Concept]:
        return [concept for column in self.columns for concept in column.concepts()]


def listed_values(cell: str) -> list[str] | None:
    """The items of a cell such as ["a", "b"] or {"choices": ["a", "b"]}, as exports write them."""
    match = _LIST.fullmatch(cell)
    if match is None:
        return None
    text = match[1] if '"' in match[1] else match[1].replace("'", '"')
    try:
        return [str(item) for item in json.loads(text)]
    except ValueError:
        return None


def split_cell(cell: str, separators: list[str]) -> list[str]:
    """The values that one cell joins."""
    parts = listed_values(cell)
    if parts is None:
        parts = re.split("|".join(map(re.escape, separators)), cell)
    return [part.strip() for part in parts if part.strip()]
