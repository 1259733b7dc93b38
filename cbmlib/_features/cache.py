"""Each image's features, computed once for all splits, commands and chapters.

An entry's key is a digest of everything that it was computed from, so it cannot be stale. The
folder has a file for each entry, with a checksum, and a limit on their total size.
"""

import hashlib
import json
import math
import os
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pooch
import torch
from torch import Tensor

from cbmlib._features.backbones import Backbone
from cbmlib._features.devices import one_thread
from cbmlib._features.preprocessing import CHUNK
from cbmlib._images.decoding import ImageSource, fingerprint
from cbmlib._images.folders import unreadable
from cbmlib.errors import InputError

_REVISION = 2  # raise it when reading, resizing or `Backbone.forward` gives other numbers
_SHARE_FOR_MAPS = 0.1  # of the cache, that one request may fill with maps that it did not ask for
_SUFFIX = ".features"  # no other file in the folder is ever deleted
_DEFAULT_GB = 10
_SLACK = 0.05  # the share of the limit that is written between two counts of the folder

Condense = Callable[[Tensor], Tensor]


def cached_features(
    images: Sequence[ImageSource],
    backbone: Backbone,
    precision: torch.dtype = torch.float32,
    condense: Condense | None = None,
    learned: bool = False,
) -> Iterator[np.ndarray]:
    """The images' feature maps (n, C, H, W), or what `condense` makes of them, chunk by chunk.

    A `learned` summary differs from one model to the next, so then only the maps are kept.
    """
    if condense and learned:
        for computed in cached_features(images, backbone, precision):
            yield np.stack([_apply(condense, each, backbone.device) for each in computed])
        return
    store, maps = Store(), _Kind(_identify(backbone, precision), backbone.shape)
    wanted = maps if condense is None else maps.condensed(condense, backbone.device)
    misfits, preprocessing = _Kind(maps.identity + "d", (1,)), backbone.preprocessing
    # Whole maps are what explanations need later, so they are kept too where there is room.
    keep_maps = wanted is maps or len(images) * maps.size <= _SHARE_FOR_MAPS * store.limit

    def look_up(sources: dict[str, ImageSource]) -> dict[str, np.ndarray]:
        found = wanted.get(store, sources)
        whole = maps.get(store, [name for name in sources if name not in found])
        for bits in misfits.get(store, [*found, *whole]).values():  # as reading them would
            preprocessing.warn_of_depth(int(bits[0]))
        if missing := [name for name in sources if name not in found and name not in whole]:
            resized = preprocessing.squares([sources[name] for name in missing])
            computed = next(backbone.scan(resized, precision)).cpu().numpy()
            for name, features in zip(missing, computed, strict=True):
                whole[name] = features
                if misfit := preprocessing.misfit(sources[name]):
                    store.put(misfits.key(name), np.array([misfit]))
                if keep_maps:
                    store.put(maps.key(name), features)
        if condense is None or wanted is maps:
            return found | whole
        for name, features in whole.items():
            found[name] = _apply(condense, features, backbone.device)
            store.put(wanted.key(name), found[name])
        return found

    try:
        for start in range(0, len(images), CHUNK):
            chunk = images[start : start + CHUNK]
            try:
                names = [fingerprint(image) for image in chunk]
                features = look_up(dict(zip(names, chunk, strict=True)))
            except InputError as error:
                raise InputError(unreadable(images[start:]) or str(error)) from error
            yield np.ascontiguousarray(np.stack([features[name] for name in names]))
    finally:
        store.prune()


def cache_folder() -> Path:
    folder = os.environ.get("CBMLIB_CACHE") or pooch.os_cache("cbmlib") / "computed"
    return Path(folder).expanduser()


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


class _Kind:
    """What is kept of an image: one backbone's map, or a method's summary of that map."""

    def __init__(self, identity: str, shape: tuple[int, ...]) -> None:
        self.identity, self.shape, self.size = identity, tuple(shape), 4 * int(np.prod(shape))

    def key(self, image: str) -> str:
        return f"{self.identity}-{image}"

    def get(self, store: Store, images: Iterable[str]) -> dict[str, np.ndarray]:
        entries = {image: store.get(self.key(image), self.shape) for image in images}
        return {image: entry for image, entry in entries.items() if entry is not None}

    def condensed(self, condense: Condense, device: torch.device) -> "_Kind":
        """A summary is known by what it makes of one fixed map of noise."""
        noise = np.random.default_rng(0).standard_normal(self.shape, dtype=np.float32)
        summary = _apply(condense, noise, device)
        if np.array_equal(summary, noise):
            return self
        return _Kind(_digest([self.identity, zlib.crc32(summary.tobytes())]), summary.shape)


@torch.no_grad()
@one_thread()  # or the last digits would depend on the number of threads
def _apply(condense: Condense, features: np.ndarray, device: torch.device) -> np.ndarray:
    return condense(torch.from_numpy(features.copy())[None].to(device))[0].cpu().numpy()


def _identify(backbone: Backbone, precision: torch.dtype) -> str:
    weights = [
        zlib.crc32(weight.cpu().flatten().view(torch.uint8).numpy())
        for weight in backbone.state_dict().values()
    ]
    library = backbone.blueprint["library"]
    if library == "module":  # only its output tells it from other code with the same weights
        with one_thread():
            code: object = zlib.crc32(backbone.probe().cpu().numpy().tobytes())
    else:
        code = version(library)
    blueprint = json.loads(json.dumps(backbone.blueprint))  # as it is after saving and loading
    greys = type(backbone.preprocessing.grey_range).__name__  # a window reads DICOM otherwise
    arithmetic = [backbone.device.type, str(precision), greys]
    return _digest(
        [_REVISION, blueprint, code, weights, asdict(backbone.preprocessing), arithmetic]
    )


def _digest(parts: list[object]) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def _checksum(key: str, values: bytes) -> bytes:
    return zlib.crc32(values, zlib.crc32(key.encode())).to_bytes(4)


def _limit() -> float:
    text = os.environ.get("CBMLIB_CACHE_GB") or _DEFAULT_GB
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(f"CBMLIB_CACHE_GB must be a number of gigabytes, such as 10, not {text!r}.")
