"""An unfinished run as one safetensors file, rewritten after each epoch."""

import hashlib
import json
import zlib
from collections.abc import Iterable
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from cbmlib._images.decoding import ImageSource
from cbmlib._images.per_image import read_per_image
from cbmlib._storage.files import write_file
from cbmlib._storage.migrations import FORMAT_VERSION, upgrade_checkpoint, upgrade_weights
from cbmlib._storage.saved_model import as_bytes
from cbmlib.data.roi import ROI, foregrounds
from cbmlib.errors import InputError
from cbmlib.training.loop import Trainer
from cbmlib.training.state import TrainingState

_IN_WORDS = {  # the parts of a run that are no setting
    "backbone": "the same backbone ({0[0]})",
    "data": "the same images and labels",
    "rois": "the same ROIs, or none if it had none",
    "source": "the same source to transfer from",
    "grey_range": "the same grey window",
}


class UnusableCheckpointError(InputError):
    """The checkpoint is damaged, or belongs to a run with other data or settings."""

    def __init__(self, message: str, path: Path | None = None) -> None:
        super().__init__(message)
        self.path = path


class Checkpoint:
    """The file from which `fit` goes on, and to which it saves. With no path, it does neither."""

    def __init__(self, path: str | Path | None) -> None:
        self.path = Path(path).expanduser() if path else None
        if self.path and self.path.is_dir():
            raise InputError(f"The checkpoint {self.path} is a folder. Give the path of a file.")
        self.run: dict[str, Any] = {}  # what `resume` finds, and `save` stores
        self.begun = _read(self.path) if self.path and self.path.exists() else None
        self.grey_rule = self.begun[0]["run"]["grey_rule"] if self.begun else "shared"

    def resume(self, method_name: str, trainer: Trainer) -> TrainingState:
        """Load the stored weights into a new trainer, and return where the run stood."""
        if self.path:
            self.run = _identify(method_name, trainer)
        if not self.begun:
            return TrainingState()
        about, tensors = self.begun
        self._check_same_run(about["run"])
        state = TrainingState(**about["progress"])
        current: dict[str, Tensor] = {}
        groups = {"weights": current, "best": state.kept_weights}
        for key, value in tensors.items():
            group, name = key.split("/", 1)
            target = (
                groups[group] if group in groups else state.optimizer.setdefault(int(group), {})
            )
            target[name] = value
        for weights in filter(None, groups.values()):
            weights |= upgrade_weights(about, weights, trainer.weights.state_dict())
        trainer.weights.load_state_dict(current)
        return state

    def save(self, trainer: Trainer, state: TrainingState) -> None:
        if not self.path:
            return
        counters = vars(state).copy()
        tensors = {f"weights/{name}": value for name, value in trainer.weights.state_dict().items()}
        tensors |= {f"best/{name}": value for name, value in counters.pop("kept_weights").items()}
        for index, moments in counters.pop("optimizer").items():
            tensors |= {f"{index}/{name}": value for name, value in moments.items()}
        about = json.dumps(
            {"format_version": FORMAT_VERSION, "run": self.run, "progress": counters}
        )
        metadata = {"cbmlib": about, "crc32": _checksum(about, tensors)}
        write_file(self.path, as_bytes(tensors, metadata))

    def _check_same_run(self, begun: dict[str, Any]) -> None:
        changed = [name for name, value in begun.items() if self.run.get(name) != value]
        if not changed:
            return
        needed = [
            _IN_WORDS[name].format(begun[name]) if name in _IN_WORDS else f"{name}={begun[name]!r}"
            for name in (["method"] if "method" in changed else changed)
        ]
        raise UnusableCheckpointError(
            f"{self.path} is an unfinished run with other data or settings. It goes on with "
            f"{', '.join(needed)}. Or delete it to start again.",
            self.path,
        )


def _identify(method_name: str, trainer: Trainer) -> dict[str, Any]:
    """All that decides how a run ends, so that a checkpoint serves no other."""
    backbone = trainer.backbone
    method = trainer.method
    train = trainer.splits.train
    parts: list[object] = [train.classes, train.schema.bit_names]
    for data in filter(None, [train, trainer.splits.val]):
        parts += [_digest(map(_content, data.images)), data.labels, data.concepts]
        parts += [] if data.readings is None else [data.readings]
    parts += [concept.name for concept in train.schema if concept.ordered]
    rois = chain(map(_roi_content, train.rois or []), foregrounds(train.rois))
    weights = map(_bytes, backbone.state_dict().values())
    return {
        "method": method_name,
        "backbone": [backbone.blueprint["name"], _digest(weights)],
        "data": _digest(parts),
        "rois": _digest(rois) if method.locator else None,
        "source": trainer.splits.source and _digest(trainer.splits.source.identity()),
        "grey_range": list(backbone.preprocessing.grey_range or []),
        "grey_rule": backbone.preprocessing.grey_rule,
        **asdict(trainer.settings),
        **asdict(method.settings),
    }


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    damaged = UnusableCheckpointError(
        f"{path} is not a whole checkpoint. Delete it to start again.", path
    )
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
            text = metadata["cbmlib"]
            about = upgrade_checkpoint(json.loads(text), path)
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        if about["has_checksum"] and metadata["crc32"] != _checksum(text, tensors):
            raise damaged
    except (SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise damaged from error
    return about, tensors


def _checksum(about: str, tensors: dict[str, Tensor]) -> str:
    total = zlib.crc32(about.encode())
    for name in sorted(tensors):
        total = zlib.crc32(_bytes(tensors[name]), zlib.crc32(name.encode(), total))
    return str(total)


def _bytes(tensor: Tensor) -> Any:
    return tensor.detach().cpu().flatten().view(torch.uint8).numpy()


def _content(image: ImageSource) -> object:
    if isinstance(image, str | Path) and Path(image).is_file():
        return Path(image).read_bytes()
    return image if isinstance(image, np.ndarray) else read_per_image(image)


def _roi_content(roi: ROI | None) -> object:
    return roi and (roi.coordinates if roi.mask is None else _content(roi.mask))


def _digest(parts: Iterable[object]) -> str:
    """Stored checkpoints hold these digests, so the way to compute them must never change."""
    total = hashlib.sha256(bytes([1]))
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(repr((part.shape, part.dtype.str)).encode() + part.tobytes())
        else:
            total.update(part if isinstance(part, bytes) else repr(part).encode())
    return total.hexdigest()
