"""The account of how a table was read."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING, Concept
from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.codebook import Codebook
from cbmlib.workbench.tables.words import count, few

SHOWN_OF_A_KIND = 10
SEE_CODEBOOK = "A codebook settles this: see `inspect --write-codebook`."
_QUESTIONS = "questions"
SEE_RESHAPING = "The manual's page on tables shows how, under 'Other layouts'."
SEE_PREVIEW = "Look at `inspect --preview preview.png`."


@dataclass(repr=False)
class Inspection:
    """What was found in a table. Print it, or show it in a notebook.

    Attributes:
        dataset: The dataset, or None if there are problems.
        warnings: What was done, or deserves a look. None of it makes a result wrong.
        rows: The number of rows under the header.
        cells: Those rows, as they were typed.
        roles: The column that gives the image, label, patient, split and ROI.
        classes: The number of images in each class.
        splits: The number of images in each given split.
        patients: The number of patients, if a column names them.
        rois: The number of rows with an ROI.
        concepts: Each concept, with its code in every row.
        readings: The codes (N, R, K) of several readers, of which those are the consensus.
        left_out: Each unused column, with the reason.
        codebook: The codebook by which the table was read, whether given or guessed.
        is_settled: Whether a model was trained on this table already, so it is too late to ask.
        is_for_labelling: Whether the classes may be missing, and an empty column is a concept.
        clinical: The normalised names of the columns of groups and covariates.
        doubted: The rows whose image or ROI may be misread, which a preview shows first.
    """

    dataset: Dataset | None = None
    warnings: list[str] = field(default_factory=list)
    rows: int = 0
    cells: Cells = field(default_factory=lambda: Cells([], [], []))
    roles: dict[str, str] = field(default_factory=dict)
    classes: dict[str, int] = field(default_factory=dict)
    splits: dict[str, int] = field(default_factory=dict)
    patients: int | None = None
    rois: int = 0
    concepts: dict[Concept, np.ndarray] = field(default_factory=dict)
    readings: np.ndarray | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    codebook: Codebook | None = None
    is_settled: bool = False
    is_for_labelling: bool = False
    clinical: set[str] = field(default_factory=set)
    doubted: list[int] = field(default_factory=list)
    _problems: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def needed_roles(self) -> tuple[str, ...]:
        return ("image",) if self.is_for_labelling else ("image", "label")

    def add_problem(self, kind: str, message: str) -> None:
        """Note a problem. Of many of one kind, only the first few are printed."""
        if message.startswith("row "):
            message = "Row " + message.removeprefix("row ")
        self._problems[kind].append(message)

    def ask(self, question: str) -> None:
        """Note a doubt that could change a result. It says how to answer, and is never cut off."""
        if self.is_settled:
            self.warnings.append(question)
        else:
            self._problems[_QUESTIONS].append(question)

    @property
    def problems(self) -> list[str]:
        """Everything that must be mended before training."""
        return [message for messages in self._problems.values() for message in messages]

    @property
    def has_faults(self) -> bool:
        """Whether anything is wrong, apart from open questions."""
        return bool(self._problems.keys() - {_QUESTIONS})

    def describe_problems(self) -> str:
        """The problems as a list to read, with long runs of one kind cut short."""
        lines = [f"The table has {count(len(self.problems), 'problem')}:"]
        for kind, messages in self._problems.items():
            shown = messages if kind == _QUESTIONS else messages[:SHOWN_OF_A_KIND]
            lines += [f"  - {message}" for message in shown]
            if len(messages) > len(shown):
                lines.append(f"  - ... and {len(messages) - len(shown):,} more {kind}.")
        if _QUESTIONS in self._problems:
            lines.append(
                "To answer in a codebook, draft one with `cbmlib inspect --write-codebook "
                "codebook.toml`. Edit it, delete each `check`, and give it with --codebook."
            )
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        """The counts, fit to share: no paths, file names or patients' names."""
        labelled = np.zeros(self.rows, dtype=bool)
        for codes in self.concepts.values():
            labelled |= codes != MISSING
        return {
            "rows": self.rows,
            "rows_with_concepts": int(labelled.sum()),
            "rows_with_roi": self.rois,
            "columns": dict(self.roles),
            "classes": dict(self.classes),
            "patients": self.patients,
            "splits": dict(self.splits),
            "concepts": {c.name: _summary(c, codes) for c, codes in self.concepts.items()},
            "left_out": dict(self.left_out),
            "problems": len(self.problems),
            "warnings": len(self.warnings),
        }

    def __repr__(self) -> str:
        sections = [self._describe_table()] if self.rows else []
        if self.left_out:
            sections.append(_block("Left out", self.left_out))
        if self.warnings:
            sections.append("\n  - ".join(["Warnings", *self.warnings]))
        sections.append(self.describe_problems() if self.problems else "No problems.")
        return "\n\n".join(sections)

    def _describe_table(self) -> str:
        facts = self.to_json()
        roles = {role: f"column {name!r}" for role, name in self.roles.items()}
        if self.patients:
            source = roles.get("patient", "from the files")
            roles["patient"] = f"{source}: {count(self.patients, 'patient')}"
        if "roi" in roles:
            roles["roi"] += f": {count(self.rois, 'image')} marked"
        if self.readings is not None:
            readings = count((self.readings != MISSING).any(axis=2).sum(), "reading")
            most = f"{readings}, up to {self.readings.shape[1]} of an image"
            roles["reader"] = f"{roles.get('reader', 'one for each sheet')}: {most}"
        stand_in = "case" if "unit" in roles else "image"
        roles.setdefault("patient", f"no column: each {stand_in} counts as a patient")
        given = f"{roles.pop('split', 'by file')}: {_counts(self.splits)}"
        roles["split"] = given if self.splits else "not given: it will be drawn 7:1:2"
        concepts = {
            name: f"{c['kind']}, {c['labeled']:,} labelled: {_counts(c['values'])}"
            for name, c in facts["concepts"].items()
        }
        classes = {name: f"{number:,}" for name, number in self.classes.items()}
        blocks = {"Columns": roles, "Classes": classes, "Concepts": concepts}
        rows = count(self.rows, "row" if self.readings is None else "image")
        head = f"{rows}, {facts['rows_with_concepts']:,} with concept labels"
        return "\n\n".join([head, *(_block(title, b) for title, b in blocks.items() if b)])


def _summary(concept: Concept, codes: np.ndarray) -> dict[str, Any]:
    counts = np.bincount(codes[codes != MISSING], minlength=len(concept.choices)).tolist()
    return {
        "kind": "binary" if concept.binary else "ordered" if concept.ordered else "categorical",
        "labeled": sum(counts),
        "values": dict(zip(concept.choices, counts, strict=True)),
    }


def _counts(numbers: dict[str, int]) -> str:
    return few((f"{name} ({number:,})" for name, number in numbers.items()), most=12)


def _block(title: str, entries: dict[str, str]) -> str:
    width = max(map(len, entries))
    return "\n".join([title, *(f"  {name:{width}}  {text}" for name, text in entries.items())])
