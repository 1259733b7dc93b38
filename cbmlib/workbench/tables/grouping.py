"""What must stay together in every split and fold: a patient's images, and copies of an image."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from cbmlib._images.decoding import fingerprint
from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING
from cbmlib.data.splits import SPLITS
from cbmlib.workbench.tables.inspection import Inspection
from cbmlib.workbench.tables.words import count, few

_RARE_SLIPS = 0.001  # of the rows; so few say nothing against the other labels


def parts_of_names(images: Sequence[str], pattern: str) -> list[str]:
    """The part of each name that the pattern finds, or a blank."""
    found = (re.search(pattern, name.replace("\\", "/")) for name in images)
    return [match[0] if match else "" for match in found]


def from_headers(patients: list[str]) -> list[str]:
    """DICOM's ids, less any that most files have, since that is a placeholder."""
    sizes = Counter(patients)
    return [name if 2 * sizes[name] <= len(patients) else "" for name in patients]


def grouped(
    data: Dataset,
    sources: list[list[str]],
    originals: dict[int, int],
    row_names: list[str],
    notes: Inspection,
) -> Dataset:
    """The data with its patients, and with the copies of an image made into one case.

    Args:
        data: With any units, and no patients yet.
        sources: For each, every row's patient or a blank. Rows that any of them joins are joined.
        originals: For each row whose image is a copy, the first row with that picture.
        row_names: Where a person finds each row.
        notes: The account of the reading.
    """
    kept = _undisputed(data, originals, row_names, notes)
    if notes.has_faults:
        return data
    data = data.subset(kept)
    notes.cells = notes.cells.subset(kept)
    row_names = notes.cells.row_names
    sources = [names and [names[row] for row in kept] for names in sources]
    position = {row: new for new, row in enumerate(kept)}
    originals = {position[row]: position[originals[row]] for row in kept if row in originals}
    if originals:
        data = _copies_as_cases(data, originals, row_names, notes)
    if data.units or any(map(any, sources)):
        patients = _joined(data, [*sources, list(data.units or [])])
        notes.patients = len(set(patients)) if any(map(any, sources)) else None
        check_patients_stay_whole(patients, data.splits or [], row_names, notes)
        data = replace(data, patients=patients)
    return data


def _undisputed(
    data: Dataset, originals: dict[int, int], row_names: list[str], notes: Inspection
) -> list[int]:
    """All rows but those of a picture whose copies differ in class."""
    unlike = {
        row: first for row, first in originals.items() if data.labels[row] != data.labels[first]
    }
    for row, first in unlike.items():
        original = f"{data.ids[first]} ({row_names[first]})"
        fault = f"{data.ids[row]} is a copy of {original}, and has another class."
        if len(unlike) <= _RARE_SLIPS * len(data):
            notes.warnings.append(f"{fault} Both are left out.")
        else:
            notes.add_problem(
                "copies with two classes", f"{row_names[row]}: {fault} Delete or mend a row."
            )
    disputed = set(unlike.values())
    return [row for row in range(len(data)) if originals.get(row, row) not in disputed]


def _copies_as_cases(
    data: Dataset, originals: dict[int, int], row_names: list[str], notes: Inspection
) -> Dataset:
    """Copies fill each other's blanks, and share a case and the split furthest from training."""
    firsts = [originals.get(row, row) for row in range(len(data))]
    concepts = data.concepts.copy()
    splits = list(data.splits or [])
    for row, first in originals.items():
        concepts[first] = np.where(concepts[first] == MISSING, concepts[row], concepts[first])
        if splits:
            splits[first] = max(splits[first], splits[row], key=SPLITS.index)
    splits = splits and [splits[first] for first in firsts]
    message = (
        f"An earlier picture is repeated in {few(row_names[row] for row in originals)}, "
        "perhaps saved again, mirrored or turned. Copies stay together, and count once."
    )
    if moved := sum(new != old for new, old in zip(splits, data.splits or [], strict=True)):
        message += f" For that, {count(moved, 'row')} went to a split further from training."
    notes.warnings.append(message)
    pictures = [fingerprint(data.images[first]) for first in firsts]
    units = _joined(data, [list(data.units or []), pictures])
    is_copy = [row in originals for row in range(len(data))]
    return replace(
        data,
        concepts=np.where(data.concepts == MISSING, concepts[firsts], data.concepts),
        splits=splits or None,
        patients=None,
        units=units,
        is_copy=is_copy,
    )


def _joined(data: Dataset, sources: list[list[str]]) -> list[str]:
    """A name for each row's group: its first in these sources, or else one from its content."""
    groups = DisjointSet(range(len(data)))
    for names in sources:
        first_with: dict[str, int] = {}
        for row, name in enumerate(names):
            groups.merge(first_with.setdefault(name, row) if name else row, row)
    name_of: dict[int, str] = {}
    for row, name in (pair for names in sources for pair in enumerate(names) if pair[1]):
        name_of.setdefault(groups[row], name)
    return [name_of.get(groups[row]) or fingerprint(data.images[row]) for row in range(len(data))]


def check_patients_stay_whole(
    patients: list[str], splits: Sequence[str], row_names: list[str], notes: Inspection
) -> None:
    splits_of: dict[str, dict[str, str]] = defaultdict(dict)
    for patient, split, row_name in zip(patients, splits, row_names, strict=False):
        splits_of[patient].setdefault(split, row_name)
    for patient, sides in splits_of.items():
        if patient and len(sides) > 1:
            where = " and ".join(f"{split} ({row_name})" for split, row_name in sides.items())
            notes.add_problem(
                "patients in two splits",
                f"Patient {patient!r} is in {where}. Put all of a patient's images in one split.",
            )
