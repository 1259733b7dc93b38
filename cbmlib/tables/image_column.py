"""Find the file that each image cell names, and prove that it can be read."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from cbmlib.data.images import IMAGE_SUFFIXES, read_image
from cbmlib.errors import InputError
from cbmlib.tables.inspection import Inspection
from cbmlib.tables.words import fold

_MOST_FILES_SEARCHED = 1_000_000
_BATCH = 64


def locate_images(
    folder: Path, name: str, cells: Sequence[str], places: Sequence[str], found: Inspection
) -> dict[int, Path]:
    """The file of each row that has one. The other rows are noted as problems."""
    listings: dict[Path, dict[str, list[Path]]] = {}
    typed = [cell.replace("\\", "/") for cell in cells]
    matches = [_follow(folder, path, listings) if path else [] for path in typed]
    if not any(matches):
        # Only then: otherwise a missing scan could be replaced by its mask of the same name.
        matches = _search_below(folder, typed)
        for cell, files in islice(((c, f) for c, f in zip(cells, matches, strict=True) if f), 1):
            found.warnings.append(
                f"No image lies where the table says, so they were looked up by name: {cell!r} is "
                f"{name_in(folder, files[0])}. If that is wrong, give the folder of the images."
            )

    first_row: dict[Path, int] = {}
    for row, (cell, files) in enumerate(zip(cells, matches, strict=True)):
        if not cell:
            kind, fault = "rows without an image", "it is blank. Name the image, or delete the row."
        elif not files:
            kind = "missing images"
            fault = f"there is no {cell!r} in {folder}. Mend the name or the images folder"
            fault += ", or delete the row."
        elif len(files) > 1:
            kind = "unclear image names"
            options = ", ".join(sorted(name_in(folder, file) for file in files[:5]))
            fault = f"{cell!r} could be any of {options}. Write the one that you mean."
        elif first_row.setdefault(files[0], row) != row:
            kind = "repeated images"
            fault = f"{cell!r} is in {places[first_row[files[0]]]} too. Keep one row for an image."
        else:
            continue
        found.add_problem(kind, f"{places[row]}, column {name!r}: {fault}")
    return {row: file for file, row in first_row.items()}


def check_images(
    files: dict[int, Path], name: str, places: Sequence[str], found: Inspection
) -> list[list[int]]:
    """Read every image and note the broken ones. Returns the groups of rows with equal pixels."""
    rows_of = defaultdict(list)
    progress = tqdm(
        _fingerprints(list(files.values())),
        desc="Checking images",
        total=len(files),
        delay=2,
        leave=False,
        disable=None,
    )
    for row, result in zip(files, progress, strict=True):
        if isinstance(result, bytes):
            rows_of[result].append(row)
        else:
            found.add_problem("unreadable images", f"{places[row]}, column {name!r}: {result}")
    return [rows for rows in rows_of.values() if len(rows) > 1]


def name_in(folder: Path, file: Path) -> str:
    """A file's path from the folder, or its whole path if it lies elsewhere."""
    return file.as_posix().removeprefix(folder.as_posix().rstrip("/") + "/")


def _fingerprints(files: list[Path]) -> Iterator[bytes | str]:
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        for start in range(0, len(files), _BATCH):  # in batches, so that Ctrl-C stops it soon
            yield from pool.map(_fingerprint, files[start : start + _BATCH])


def _fingerprint(file: Path) -> bytes | str:
    """A digest of the pixels, or why there are none."""
    try:
        pixels = read_image(file)
    except InputError as error:
        return str(error)
    return hashlib.sha256(pixels.data).digest() + str(pixels.shape).encode()


def _follow(folder: Path, typed: str, listings: dict[Path, dict[str, list[Path]]]) -> list[Path]:
    """The files that a path may mean. An exact match wins."""
    exact = folder / typed
    if os.path.isfile(exact):  # noqa: PTH113 (unlike Path.is_file, it takes over-long names)
        return [Path(os.path.normpath(exact)) if ".." in typed else exact]
    reached = [Path(exact.anchor) if Path(typed).is_absolute() else folder]
    for part in Path(typed).parts[Path(typed).is_absolute() :]:
        for parent in reached:
            if parent not in listings:
                readable = parent.is_dir() and os.access(parent, os.R_OK)
                listings[parent] = _by_name([*parent.iterdir(), parent / ".."] if readable else [])
        reached = [path for parent in reached for path in listings[parent].get(fold(part), [])]
    files = [path for path in reached if path.is_file()]
    return [file for file in files if file.with_suffix("") == exact] or files


def _by_name(paths: Iterable[Path]) -> dict[str, list[Path]]:
    index = defaultdict(list)
    for path in paths:
        index[fold(path.name)].append(path)
        if path.suffix.lower() in IMAGE_SUFFIXES:
            index[fold(path.stem)].append(path)
    return index


def _search_below(folder: Path, typed: list[str]) -> list[list[Path]]:
    """For each path, the files of that name at any depth; those in a folder of its name first."""
    below = _by_name(islice(_walk(folder), _MOST_FILES_SEARCHED))
    with_parent = defaultdict(list)
    for name, files in below.items():
        for file in files:
            with_parent[fold(file.parent.name), name].append(file)
    ends = [("", *map(fold, path.split("/")))[-2:] for path in typed]
    return [with_parent.get((parent, name)) or below.get(name, []) for parent, name in ends]


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(files))
