"""Each image's features, computed once for all splits, commands and chapters.

An entry's key is a digest of everything that it was computed from, so it cannot be stale.
"""

import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from importlib.metadata import version

import numpy as np
import torch
from torch import Tensor, nn

from cbmlib._features.backbones import Backbone
from cbmlib._features.devices import one_thread
from cbmlib._features.preprocessing import CHUNK, Preprocessing
from cbmlib._features.store import Store, digest, measured, open_store
from cbmlib._images.decoding import ImageSource, fingerprint
from cbmlib._images.folders import unreadable
from cbmlib._memo import remembered
from cbmlib.errors import InputError

_SHARE_FOR_MAPS = 0.1  # of the cache, that one request may fill with maps that it did not ask for
_BLOCK = 8 * CHUNK  # images

Condense = Callable[[Tensor], Tensor]


def cached_features(
    images: Sequence[ImageSource],
    backbone: Backbone,
    precision: torch.dtype = torch.float32,
    condense: Condense | None = None,
    crops: Sequence[Sequence[float]] | None = None,
) -> Iterator[np.ndarray]:
    """The images' feature maps (n, C, H, W), or what `condense` makes of them, chunk by chunk.

    With `crops`, they are the maps of those parts, as in `Preprocessing.square`.
    """
    maps = _Kind(identify(backbone, precision), backbone.shape)
    wanted = maps if condense is None else maps.condensed(condense, backbone.device)
    preprocessing = backbone.preprocessing

    def look_up(store: Store, rows: dict[str, int]) -> dict[str, np.ndarray]:
        # Whole maps are what explanations need later, so they are kept too where there is room.
        has_room = len(images) * maps.size <= _SHARE_FOR_MAPS * store.limit
        found = wanted.get(store, rows)
        whole = maps.get(store, [name for name in rows if name not in found])
        if missing := [name for name in rows if name not in found and name not in whole]:
            parts = crops and [crops[rows[name]] for name in missing]
            resized = preprocessing.squares([images[rows[name]] for name in missing], parts)
            computed = next(backbone.scan(resized, precision)).cpu().numpy()
            for name, features in zip(missing, computed, strict=True):
                whole[name] = features
                if wanted is maps or has_room:
                    store.put(maps.key(name), features)
        if condense is None or wanted is maps:
            return found | whole
        for name, features in whole.items():
            found[name] = _apply(condense, features, backbone.device)
            store.put(wanted.key(name), found[name])
        return found

    with open_store() as store:
        for start in range(0, len(images), CHUNK):
            rows = range(start, min(start + CHUNK, len(images)))
            try:
                names = [
                    fingerprint(images[r]) + (digest([crops[r]]) if crops else "") for r in rows
                ]
                features = look_up(store, dict(zip(names, rows, strict=True)))
            except InputError as error:
                raise InputError(unreadable(images[start:]) or str(error)) from error
            yield np.ascontiguousarray(np.stack([features[name] for name in names]))


def cached_summaries(
    images: Sequence[ImageSource],
    backbone: Backbone,
    precision: torch.dtype,
    learned: nn.Module,
    kind: str,
    size: int,
    compute: Callable[[Sequence[ImageSource]], Tensor],
) -> Iterator[np.ndarray]:
    """Vectors (n, size) of a `kind` that depends on a `learned` module too, chunk by chunk."""
    identity = digest([identify(backbone, precision), _checksums_of(learned), kind])

    def of_block(block: Sequence[ImageSource]) -> np.ndarray:
        def measure(rows: list[int]) -> np.ndarray:
            return compute([block[row] for row in rows]).cpu().numpy()

        return measured(block, [identity] * len(block), size, measure, at_once=_BLOCK)

    for start in range(0, len(images), _BLOCK):
        try:
            vectors = of_block(images[start : start + _BLOCK])
        except InputError as error:
            raise InputError(unreadable(images[start:]) or str(error)) from error
        yield from np.split(vectors, range(CHUNK, len(vectors), CHUNK))


def image_sizes(images: Sequence[ImageSource], preprocessing: Preprocessing) -> list[list[int]]:
    """Each image's height and width as it is displayed, which only decoding it can tell."""

    def measure(rows: list[int]) -> list[tuple[int, ...]]:
        return [preprocessing.read(images[row]).shape[:2] for row in rows]

    measures = [["size", preprocessing.grey_rule]] * len(images)
    return measured(images, measures, 2, measure).astype(int).tolist()


class _Kind:
    """What is kept of an image: one backbone's map, or a method's summary of that map."""

    def __init__(self, identity: str, shape: tuple[int, ...]) -> None:
        self.identity = identity
        self.shape = tuple(shape)
        self.size = 4 * int(np.prod(shape))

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
        return _Kind(digest([self.identity, zlib.crc32(summary.tobytes())]), summary.shape)


@torch.no_grad()
@one_thread()  # or the last digits would depend on the number of threads
def _apply(condense: Condense, features: np.ndarray, device: torch.device) -> np.ndarray:
    return condense(torch.from_numpy(features.copy())[None].to(device))[0].cpu().numpy()


def identify(backbone: Backbone, precision: torch.dtype) -> str:
    """A digest of all that a feature map depends on, beside its image."""
    checksums = partial(_checksums, backbone)
    weights = remembered(backbone.network, checksums) if backbone.stays_frozen else checksums()
    blueprint = json.loads(json.dumps(backbone.blueprint))  # as it is after saving and loading
    greys = type(backbone.preprocessing.grey_range).__name__  # a window reads DICOM otherwise
    arithmetic = [backbone.device.type, str(precision), greys]
    return digest([blueprint, *weights, asdict(backbone.preprocessing), arithmetic])


def _checksums(backbone: Backbone) -> tuple[object, list[int]]:
    """Of the network's code, and of its weights."""
    weights = _checksums_of(backbone)
    if (library := backbone.blueprint["library"]) != "module":
        return version(library), weights
    with one_thread():  # only its output tells it from other code with the same weights
        return zlib.crc32(backbone.probe().cpu().numpy().tobytes()), weights


def _checksums_of(module: nn.Module) -> list[int]:
    weights = module.state_dict().values()
    return [zlib.crc32(each.cpu().flatten().view(torch.uint8).numpy()) for each in weights]
