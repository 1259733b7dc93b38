"""Resized images and frozen feature maps, computed once.

An entry's key is a digest of everything that it was computed from, so it cannot be stale. Small
entries stay in memory. Large ones go to the folder CBMLIB_CACHE, which is safe to delete.
"""

import hashlib
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pooch
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from cbmlib.data.images import ImageSource, read_image
from cbmlib.errors import InputError
from cbmlib.features.backbones import Backbone
from cbmlib.features.preprocessing import CHUNK, Preprocessing
from cbmlib.storage.files import replacing

LARGE = 2**28  # bytes; an entry past this goes to disk
WORTH_KEEPING = 2**29  # bytes; a trained model caches the features of no larger dataset
_MEMORY = 2**30  # bytes; past this, the entries least recently used are dropped
_REVISION = 1  # raise it when reading or resizing gives other pixels than before
_recent: dict[str, np.ndarray] = {}


def squares_of(
    images: Sequence[ImageSource], preprocessing: Preprocessing, progress: bool = False
) -> np.ndarray:
    """Every image, resized: (N, S, S, 3) bytes."""
    key = digest([preprocessing, digest_images(images)])
    shape = (len(images), preprocessing.size, preprocessing.size, 3)
    return _remember(key, shape, np.uint8, preprocessing.squares(images), progress)


def whole(maps: Tensor) -> Tensor:
    return maps


def features_of(
    images: Sequence[ImageSource],
    backbone: Backbone,
    progress: bool = False,
    condense: Callable[[Tensor], Tensor] = whole,
) -> np.ndarray:
    """Every image's feature map (N, C, H, W), or what `condense` makes of it."""
    # The probe tells apart two networks that have the same weights and different code.
    probe = condense(backbone.probe()).cpu().numpy()
    key = digest([digest_weights(backbone), probe, backbone.preprocessing, digest_images(images)])
    maps = backbone.scan(backbone.preprocessing.squares(images))
    chunks = (condense(chunk).cpu().numpy() for chunk in maps)
    return _remember(key, (len(images), *probe.shape[1:]), np.float32, chunks, progress)


def in_chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Copies of a few rows at a time, so that an array on disk is never read whole."""
    return (np.array(array[start : start + CHUNK]) for start in range(0, len(array), CHUNK))


def gather(chunks: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Join chunks into `count` rows: in memory or, if large, in a temporary file."""
    rows, filled = np.empty(0), 0
    for chunk in chunks:
        if not filled:
            shape = (count, *chunk.shape[1:])
            if count * chunk[0].nbytes > LARGE:
                _folder().mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryFile(dir=_folder()) as file:
                    rows = np.memmap(file, chunk.dtype, "w+", shape=shape)
            else:
                rows = np.empty(shape, chunk.dtype)
        rows[filled : filled + len(chunk)] = chunk
        filled += len(chunk)
    return rows


def digest(parts: Iterable[object]) -> str:
    total = hashlib.sha256(bytes([_REVISION]))
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(repr((part.shape, part.dtype.str)).encode() + part.tobytes())
        else:
            total.update(part if isinstance(part, bytes) else repr(part).encode())
    return total.hexdigest()


def digest_weights(module: nn.Module) -> str:
    weights = module.state_dict().values()
    return digest(w.cpu().flatten().view(torch.uint8).numpy() for w in weights)


def digest_images(images: Sequence[ImageSource]) -> str:
    """A file counts by its bytes, never by its name or date."""

    def content(image: ImageSource) -> object:
        if isinstance(image, str | Path) and Path(image).is_file():
            return Path(image).read_bytes()
        return image if isinstance(image, np.ndarray) else read_image(image)

    return digest(map(content, images))


def _folder() -> Path:
    return Path(os.environ.get("CBMLIB_CACHE") or pooch.os_cache("cbmlib") / "computed")


def _remember(
    key: str, shape: tuple[int, ...], dtype: type, chunks: Iterable[np.ndarray], progress: bool
) -> np.ndarray:
    def counted() -> Iterator[np.ndarray]:
        total = math.ceil(shape[0] / CHUNK)
        yield from tqdm(chunks, "Reading images", total, leave=False) if progress else chunks

    if math.prod(shape) * np.dtype(dtype).itemsize > LARGE:
        path = _folder() / f"{key}.bin"
        if not path.exists():
            _write(path, counted())
        return np.memmap(path, dtype, "r", shape=shape)

    _recent[key] = _recent.pop(key) if key in _recent else gather(counted(), shape[0])
    while sum(entry.nbytes for entry in _recent.values()) > _MEMORY:
        del _recent[next(iter(_recent))]
    return _recent[key]


def _write(path: Path, chunks: Iterable[np.ndarray]) -> None:
    try:
        with replacing(path) as draft, draft.open("wb") as file:
            for chunk in chunks:
                file.write(chunk.tobytes())
    except OSError as error:
        raise InputError(
            f"Could not write to the cache in {path.parent} ({error.strerror}). Empty that "
            "folder, or set CBMLIB_CACHE to one with more room."
        ) from error
