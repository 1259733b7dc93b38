"""The cache folder: a file for each array, with a checksum, and a limit on their total size."""

import hashlib
import json
import math
import os
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import numpy as np
import pooch
from numpy.typing import ArrayLike

from cbmlib._images.decoding import ImageSource, fingerprint
from cbmlib._memo import remembered, start_of_study
from cbmlib.errors import InputError

_REVISION = 4  # raise it when any code whose results are kept here gives other numbers
_SUFFIX = ".features"  # no other file in the folder is ever deleted
_DEFAULT_GB = 10
_SLACK = 0.05  # the share of the limit that is written between two counts of the folder
_shared: ContextVar["Store | None"] = ContextVar("store", default=None)


def measured(
    images: Sequence[ImageSource],
    measures: Sequence[object],
    size: int,
    measure: Callable[[list[int]], ArrayLike],
    at_once: int = 16,
) -> np.ndarray:
    """So many numbers for each image (N, size), from the cache or from `measure`.

    Args:
        images: Each counts by its content.
        measures: For each image, all else that its numbers depend on.
        size: How many numbers an image has.
        measure: Computes them for a few positions in `images`.
        at_once: The most positions that it gets.
    """
    values = np.empty((len(images), size), np.float32)
    missing = []
    keys = [f"{digest([m])}-{fingerprint(i)}" for i, m in zip(images, measures, strict=True)]
    with open_store() as store:
        for row, key in enumerate(keys):
            if (found := store.get(key, (size,))) is None:
                missing.append(row)
            else:
                values[row] = found
        for start in range(0, len(missing), at_once):
            rows = missing[start : start + at_once]
            values[rows] = measure(rows)
            for row in rows:
                store.put(keys[row], values[row])
    return values


@contextmanager
def open_store() -> Iterator["Store"]:
    """The store for one request, after which the folder is under its limit again."""
    store = _shared.get() or Store()
    try:
        yield store
    finally:
        if store is not _shared.get():
            store.prune()


@contextmanager
def one_request() -> Iterator[None]:
    """Make the requests inside count as one, since pruning lists the whole folder."""
    with open_store() as store:
        token = _shared.set(store)
        try:
            yield
        finally:
            _shared.reset(token)


def cache_folder() -> Path:
    folder = os.environ.get("CBMLIB_CACHE") or pooch.os_cache("cbmlib") / "computed"
    return Path(folder).expanduser()


class Store:
    """Arrays by key. An entry that is damaged, or half written, counts as absent."""

    def __init__(self) -> None:
        self.folder = cache_folder()
        self.limit = _limit()
        self._uncounted = 0  # bytes written since the folder was last pruned

    def get(self, key: str, shape: tuple[int, ...]) -> np.ndarray | None:
        path = self.folder / (key + _SUFFIX)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        values = memoryview(content)[:-4]
        checksum = content[-4:]
        if len(values) != 4 * math.prod(shape):
            return None
        checked = remembered("checked entries", set[str])
        if key not in checked and checksum != _checksum(key, values):
            return None
        checked.add(key)
        with suppress(OSError):
            path.touch()  # what was used longest ago is deleted first
        return np.frombuffer(values, np.float32).reshape(shape)

    def put(self, key: str, array: np.ndarray) -> None:
        if array.nbytes > self.limit:
            return
        values = np.asarray(array, np.float32).tobytes()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / (key + _SUFFIX)).write_bytes(values + _checksum(key, values))
        except OSError as error:
            self.limit = self._uncounted = 0
            warnings.warn(
                f"Cannot write to the cache in {self.folder} ({error.strerror}), so features will "
                "be computed again next time. Set CBMLIB_CACHE to a folder with room.",
                stacklevel=1,
            )
            return
        self._uncounted += len(values)
        if self._uncounted > _SLACK * self.limit:
            self.prune()

    def prune(self) -> None:
        """If anything was written, bring the folder back under its limit."""
        if not self._uncounted:
            return
        self._uncounted = 0
        entries = []
        total = 0
        start = start_of_study()
        for path in self.folder.glob("*" + _SUFFIX):
            with suppress(OSError):  # another process may be pruning too
                about = path.stat()
                # A study reads its images in a circle, so the entry used longest ago is the next
                # that it needs. Its entries count as equally new, and then the same ones stay.
                entries.append((-min(about.st_mtime_ns, start), about.st_size, path.name))
        for _, size, name in sorted(entries):
            total += size
            if total > self.limit:
                with suppress(OSError):
                    (self.folder / name).unlink()


def digest(parts: list[object]) -> str:
    return hashlib.sha256(json.dumps([_REVISION, *parts], sort_keys=True).encode()).hexdigest()[:24]


def _checksum(key: str, values: bytes | memoryview) -> bytes:
    return zlib.crc32(values, zlib.crc32(key.encode())).to_bytes(4)


def _limit() -> float:
    text = os.environ.get("CBMLIB_CACHE_GB") or _DEFAULT_GB
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(f"CBMLIB_CACHE_GB must be a number of gigabytes, such as 10, not {text!r}.")
