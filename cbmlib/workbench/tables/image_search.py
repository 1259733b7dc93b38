"""Look for the files that a typed path may mean."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from cbmlib._images.decoding import IMAGE_SUFFIXES
from cbmlib.workbench.tables.words import normalise

NameKey = Callable[[str], str]  # names with the same key count as the same
_MOST_FILES_SEARCHED = 1_000_000
_LEADING_ZEROS = re.compile(r"(?<![\d.])0+(?=\d)")
_ADDED_BY_EXPORT = re.compile(
    r"^(?=\d*[a-f])[0-9a-f]{8}-"  # Label Studio's prefix; digits alone may be a date
    r"|_(png|jpe?g|bmp|tiff?)\.rf\.[0-9a-f]+"  # Roboflow's suffix
    r"|\.(png|jpe?g|bmp|tiff?|dcm)(?=\.\w+$)"  # the first of two extensions
    r"|\?\w+=.*"  # the query of a link
)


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
        reached, parts = [folder], Path(typed).parts
        if Path(typed).is_absolute():
            reached, parts = [Path(parts[0])], parts[1:]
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
