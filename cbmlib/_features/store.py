"""The cache's folder: a file for each entry, with a checksum, and a limit on their total size."""

import math
import os
import warnings
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pooch

from cbmlib.errors import InputError

_SUFFIX = ".features"  # no other file in the folder is ever deleted
_DEFAULT_GB = 10
_SLACK = 0.05  # the share of the limit that is written between two counts of the folder


def cache_folder() -> Path:
    return Path(
        os.environ.get("CBMLIB_CACHE") or pooch.os_cache("cbmlib") / "computed"
    ).expanduser()


class Store:
    """Arrays by key. An entry that is damaged, or half written, counts as absent."""

    def __init__(self) -> None:
        self.folder, self.limit = cache_folder(), _limit()
        self._uncounted = 0  # bytes written since the folder was last pruned

    def get(self, key: str, shape: tuple[int, ...]) -> np.ndarray | None:
        path = self.folder / (key + _SUFFIX)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        values, checksum = content[:-4], content[-4:]
        if len(values) != 4 * math.prod(shape) or checksum != _checksum(key, values):
            return None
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
        self._uncounted, entries, total = 0, [], 0
        for path in self.folder.glob("*" + _SUFFIX):
            with suppress(OSError):  # another process may be pruning too
                entries.append((path.stat(), path))
        for about, path in sorted(entries, key=lambda entry: entry[0].st_mtime_ns, reverse=True):
            total += about.st_size
            if total > self.limit:
                with suppress(OSError):
                    path.unlink()


def _checksum(key: str, values: bytes) -> bytes:
    return zlib.crc32(values, zlib.crc32(key.encode())).to_bytes(4)


def _limit() -> float:
    text = os.environ.get("CBMLIB_CACHE_GB") or _DEFAULT_GB
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(f"CBMLIB_CACHE_GB must be a number of gigabytes, such as 10, not {text!r}.")
