"""Pair the rows of a table with the image files that their typed paths may mean."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from difflib import get_close_matches
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from cbmlib._images.decoding import IMAGE_SUFFIXES
from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.inspection import SEE_RESHAPING, SHOWN_OF_A_KIND, Inspection
from cbmlib.workbench.tables.words import count, few, normalise

NameKey = Callable[[str], str]  # names with the same key count as the same
_MOST_NAMES_COMPARED = 5_000  # difflib takes about a second for ten cells and so many names
_LEAST_LIKENESS = 0.8
_LONGEST_FILE_NAME = 255
_OPTIONS_SHOWN = 5
_MOST_FILES_SEARCHED = 1_000_000
_IMAGE_ENDING = re.compile(r"\.(?:png|jpe?g|bmp|tiff?|dcm)(?=\s*[,;|&+]|\s|$)", re.IGNORECASE)
_LEADING_ZEROS = re.compile(r"(?<![\d.])0+(?=\d)")
_ADDED_BY_EXPORT = re.compile(
    r"^(?=\d*[a-f])[0-9a-f]{8}-"  # Label Studio's prefix; digits alone may be a date
    r"|_(png|jpe?g|bmp|tiff?)\.rf\.[0-9a-f]+"  # Roboflow's suffix
    r"|\.(png|jpe?g|bmp|tiff?|dcm)(?=\.\w+$)"  # the first of two extensions
    r"|\?\w+=.*"  # the query of a link
)


def locate_images(
    folder: Path, name: str, cells: Sequence[str], row_names: Sequence[str], notes: Inspection
) -> dict[int, Path]:
    """The file of each row that has one. The other rows are noted as problems."""
    typed = [cell.replace("\\", "/") for cell in cells]
    matches = _match(folder, typed, notes)
    near_misses = _near_misses(folder, typed, matches)
    first_row: dict[Path, int] = {}
    for row, (cell, files) in enumerate(zip(cells, matches, strict=True)):
        if not cell:
            kind = "rows without an image"
            fault = "it is blank. Name the image. If the row holds totals or units, delete it."
        elif not files:
            kind = "missing images"
            fault = f"there is no {cell!r} in {folder}. "
            if row in near_misses:
                fault += f"Did you mean {name_in(folder, near_misses[row])!r}? "
            fault += "Mend the name or the images folder, delete the row, or add --skip-missing."
            if len(_IMAGE_ENDING.findall(cell)) > 1:
                fault = f"{cell!r} names several images. Give each image a row. {SEE_RESHAPING}"
        elif len(files) > 1:
            kind = "unclear image names"
            options = ", ".join(sorted(name_in(folder, file) for file in files[:_OPTIONS_SHOWN]))
            fault = f"{cell!r} could be any of {options}. Write the one that you mean."
        elif first_row.setdefault(files[0], row) != row:
            kind = "repeated images"
            first = row_names[first_row[files[0]]]
            fault = f"{cell!r} is in {first} too. Keep one row for an image, with at most one ROI."
            fault += " If each row is one reader's, `train` takes their column as --reader."
        else:
            continue
        notes.add_problem(kind, f"{row_names[row]}, column {name!r}: {fault}")
    return {row: file for file, row in first_row.items()}


def rows_with_images(folder: Path, table: Cells, notes: Inspection) -> list[int]:
    """The rows whose image is there. If none is, the folder is wrong, and all stay as problems."""
    cells = table.column(notes.roles["image"]) or []
    matches = _match(folder, [cell.replace("\\", "/") for cell in cells], Inspection())
    absent = [row for row, files in enumerate(matches) if not files]
    if not 0 < len(absent) < len(cells):
        return list(range(len(cells)))
    listed = few(f"{cells[row]!r} ({table.row_names[row]})" for row in absent)
    notes.warnings.append(f"Left out {count(len(absent), 'row')} whose image is absent: {listed}.")
    return [row for row, files in enumerate(matches) if files]


def warn_of_spare_images(
    folder: Path, used: Collection[Path], table: Cells, ignored: Sequence[str], notes: Inspection
) -> None:
    """Warn of the images that lie among those of the table, and that no cell names."""
    inside = {file for file in used if file.is_relative_to(folder)}
    if not inside:
        return
    root = Path(os.path.commonpath({file.parent for file in inside}))
    spare = [file for file in files_below(root) if is_image_name(file) and file not in inside]
    if not spare:
        return
    named: set[str] = set()  # such as the masks that another column lists
    for name, cells in zip(table.names, table.columns, strict=True):
        if name != notes.roles["image"]:
            named.update(*(re.split(r"\s*[&|;,/\\]\s*", cell) for cell in set(cells)))
    names = [name_in(folder, file) for file in spare if file.name not in named]
    names = [name for name in names if not any(fnmatch(name, pattern) for pattern in ignored)]
    if names:
        notes.warnings.append(
            f"The table has no row for {count(len(names), 'image')} in {root}: {few(names)}. "
            "Add rows for any that should be used, or list them as `ignored_images` in a codebook."
        )


def _match(folder: Path, typed: list[str], notes: Inspection) -> list[list[Path]]:
    """The files that each path may mean, by the strictest rule that finds any."""
    # One search serves all rows. Otherwise a missing scan could be replaced by its mask, which
    # has the same name in another folder.
    rules = [(search, key) for key in (normalise, plain_name) for search in (follow, search_below)]
    for search, key in rules:
        matches = search(folder, typed, key)
        if any(matches):
            break
    else:
        return matches

    def example(rows: list[int]) -> str:
        return f"{typed[rows[0]]!r} is {name_in(folder, matches[rows[0]][0])}"

    hits = [row for row, files in enumerate(matches) if files]
    elsewhere = [row for row in hits if _in_another_folder(folder, typed[row], matches[row][0])]
    if search is search_below and elsewhere:
        likely = matches[elsewhere[0]][0].parent
        notes.ask(
            f"The images are not in the folder that the table names: perhaps {example(elsewhere)}. "
            f"If those are the scans, and not their masks, give --images {likely}."
        )
    elif search is search_below:
        notes.warnings.append(
            f"No image lies where the table says, so they were looked up by name: {example(hits)}. "
            "If that is wrong, give the folder of the images."
        )
    near = hits if key is plain_name else []
    left = [row for row, files in enumerate(matches) if not files]
    if left and key is normalise:
        taken = {files[0] for files in matches if len(files) == 1}
        retried = search(folder, [typed[row] for row in left], plain_name)
        for row, files in zip(left, retried, strict=True):
            if files and taken.isdisjoint(files):
                matches[row] = files
                near.append(row)
    if near := [row for row in near if len(matches[row]) == 1]:
        notes.warnings.append(
            f"In {count(len(near), 'row')} the name differs from the file's by leading zeros or "
            f"by what an export added: {example(near)}. If that is wrong, write the names in full."
        )
    return matches


def _in_another_folder(folder: Path, typed: str, file: Path) -> bool:
    named = normalise(Path(typed).parent.name)
    return bool(named) and file.parent != folder and named != normalise(file.parent.name)


def _near_misses(folder: Path, typed: list[str], matches: list[list[Path]]) -> dict[int, Path]:
    """Find, for each row without a file, the most similar image that no other row names."""
    missing = [row for row, files in enumerate(matches) if typed[row] and not files]
    if not missing:
        return {}
    taken = {files[0] for files in matches if files}
    spare: dict[str, Path] = {}
    for file in files_below(folder):
        if is_image_name(file) and file not in taken:
            spare.setdefault(plain_name(file.stem), file)
    compared = list(spare)[:_MOST_NAMES_COMPARED]
    near = {}
    for number, row in enumerate(missing):
        name = Path(typed[row][-_LONGEST_FILE_NAME:])
        stem = plain_name(name.stem if is_image_name(name) else name.name)
        if stem in spare:
            near[row] = spare[stem]
        elif number < SHOWN_OF_A_KIND:
            alike = [other for other in compared if _is_part(stem, other) or _is_part(other, stem)]
            alike = alike or get_close_matches(stem, compared, n=1, cutoff=_LEAST_LIKENESS)
            if alike:
                near[row] = spare[alike[0]]
    return near


def _is_part(part: str, name: str) -> bool:
    """Whether a name is another with something added, as "scan1 (copy)" is, and "scan12" is not."""
    if not part or part not in name:
        return False
    return re.search(rf"(?<![^\W_]){re.escape(part)}(?![^\W_])", name) is not None


def plain_name(name: str) -> str:
    """Normalise a file's name, and drop leading zeros and whatever an export added."""
    return _LEADING_ZEROS.sub("", _ADDED_BY_EXPORT.sub("", normalise(unquote(name))))


def follow(folder: Path, paths: list[str], key: NameKey) -> list[list[Path]]:
    """Find the files that each path reaches from the folder. An exact match wins."""
    listings: dict[Path, dict[str, list[Path]]] = {}

    def children(parent: Path, name: str) -> list[Path]:
        if parent not in listings:
            readable = parent.is_dir() and os.access(parent, os.R_OK)
            listings[parent] = _by_name([*parent.iterdir(), parent / ".."] if readable else [], key)
        return listings[parent].get(key(name), [])

    def reach(typed: str) -> list[Path]:
        exact = folder / typed
        if os.path.isfile(exact):  # noqa: PTH113 (unlike Path.is_file, it takes over-long names)
            return [Path(os.path.normpath(exact)) if ".." in typed else exact]
        reached = [folder]
        parts = Path(typed).parts
        if Path(typed).is_absolute():
            reached = [Path(parts[0])]
            parts = parts[1:]
        for part in parts:
            reached = [child for parent in reached for child in children(parent, part)]
        files = [path for path in reached if path.is_file()]
        return [file for file in files if file.with_suffix("") == exact] or files

    return [reach(path) if path else [] for path in paths]


def search_below(folder: Path, paths: list[str], key: NameKey) -> list[list[Path]]:
    """Find the files, at any depth, that share the longest end with each path."""
    wanted = [tuple(map(key, path.split("/"))) for path in paths]
    ends = {parts[start:] for parts in wanted for start in range(len(parts))}
    files_of = defaultdict(list)
    for name, files in _by_name(files_below(folder), key).items():
        for file in files:
            end: tuple[str, ...] = (name,)
            parents = list(file.parent.parts)
            while end in ends:
                files_of[end].append(file)
                if not parents:
                    break
                end = (key(parents.pop()), *end)

    def longest(parts: tuple[str, ...]) -> list[Path]:
        shared = (parts[start:] for start in range(len(parts)) if parts[start:] in files_of)
        return files_of.get(next(shared, ()), [])

    return [longest(parts) for parts in wanted]


def files_below(folder: Path) -> Iterator[Path]:
    """The files at any depth, in order, outside hidden folders."""
    return islice(_walk(folder), _MOST_FILES_SEARCHED)


def is_image_name(file: Path) -> bool:
    return file.suffix.lower() in IMAGE_SUFFIXES and not file.name.startswith(".")


def name_in(folder: Path, file: Path) -> str:
    """A file's path from the folder, or its whole path if it lies elsewhere."""
    return file.as_posix().removeprefix(folder.as_posix().rstrip("/") + "/")


def _by_name(paths: Iterable[Path], key: NameKey) -> dict[str, list[Path]]:
    """Each path under its name, and an image also under its name without the extension."""
    index = defaultdict(list)
    for path in paths:
        names = {key(path.name)}
        if path.suffix.lower() in IMAGE_SUFFIXES:
            names |= {key(path.stem), key(path.name).rpartition(".")[0]}
        for name in names - {""}:
            index[name].append(path)
    return index


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(files))
