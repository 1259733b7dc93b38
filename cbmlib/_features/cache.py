"""Each image's features, computed once for all splits, commands and chapters.

An entry's key is a digest of everything that it was computed from, so it cannot be stale.
"""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from importlib.metadata import version

import numpy as np
import torch
from torch import Tensor

from cbmlib._features.backbones import Backbone
from cbmlib._features.devices import one_thread
from cbmlib._features.preprocessing import CHUNK
from cbmlib._features.store import Store
from cbmlib._images.decoding import ImageSource, fingerprint
from cbmlib._images.folders import unreadable
from cbmlib.errors import InputError

_REVISION = 2  # raise it when reading, resizing or `Backbone.forward` gives other numbers
_SHARE_FOR_MAPS = 0.1  # of the cache, that one request may fill with maps that it did not ask for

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
    # Whole maps are what explanations need later, so they are kept too where there is room.
    keep_maps = wanted is maps or len(images) * maps.size <= _SHARE_FOR_MAPS * store.limit

    def look_up(sources: dict[str, ImageSource]) -> dict[str, np.ndarray]:
        found = wanted.get(store, sources)
        whole = maps.get(store, [name for name in sources if name not in found])
        if missing := [name for name in sources if name not in found and name not in whole]:
            resized = backbone.preprocessing.squares([sources[name] for name in missing])
            computed = next(backbone.scan(resized, precision)).cpu().numpy()
            for name, features in zip(missing, computed, strict=True):
                whole[name] = features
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
    arithmetic = [backbone.device.type, str(precision)]
    return _digest(
        [_REVISION, blueprint, code, weights, asdict(backbone.preprocessing), arithmetic]
    )


def _digest(parts: list[object]) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]
