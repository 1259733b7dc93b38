"""Arrays with a row for each image, which may not fit in memory."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np

from cbmlib._features.store import cache_folder, one_request
from cbmlib.errors import InputError

LARGE = 2**28  # bytes; an array past this goes to a temporary file
_ROWS = 64


@one_request()  # the chunks may come from many small requests to the cache
def gather(chunks: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Join chunks into `count` rows: in memory or, if large, in a temporary file."""
    rows = np.empty(0)
    filled = 0
    for chunk in chunks:
        if not filled:
            rows = _empty((count, *chunk.shape[1:]), chunk.dtype, count * chunk[0].nbytes)
        rows[filled : filled + len(chunk)] = chunk
        filled += len(chunk)
    return rows


def in_chunks(array: np.ndarray, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """Copies of these rows or all, a few at a time, since an array on disk may not fit at once."""
    rows = np.arange(len(array)) if rows is None else rows
    return (np.asarray(array[rows[start : start + _ROWS]]) for start in range(0, len(rows), _ROWS))


def check_disk(size: int) -> None:
    """Refuse so many bytes if they find no room. A mapped file that fills the disk is fatal."""
    if size <= LARGE:
        return
    folder = cache_folder()
    folder.mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(folder).free < size:
        raise InputError(
            f"This needs {size / 1e9:.1f} GB of free space in {folder}. Make room, or set "
            "CBMLIB_CACHE to a folder that has it."
        )


def _empty(shape: tuple[int, ...], dtype: np.dtype, size: int) -> np.ndarray:
    if size <= LARGE:
        return np.empty(shape, dtype)
    check_disk(size)
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        return np.memmap(file, dtype, "w+", shape=shape)
