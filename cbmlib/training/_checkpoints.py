"""An unfinished run as one safetensors file, rewritten after each epoch."""

import hashlib
import json
import zlib
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from cbmlib._images.decoding import ImageSource
from cbmlib._storage.description import FORMAT_VERSION, check_version
from cbmlib._storage.files import replacing
from cbmlib._storage.format_1 import read_as_format_1
from cbmlib._storage.saved_model import as_bytes
from cbmlib.data.dataset import Dataset
from cbmlib.data.roi import ROI
from cbmlib.errors import InputError
from cbmlib.methods import METHODS
from cbmlib.model import Model
from cbmlib.settings import TrainingSettings
from cbmlib.settings.training import FIRST_DEFAULTS
from cbmlib.training.state import Progress


class UnusableCheckpointError(InputError):
    """The checkpoint is damaged, or belongs to a run with other data or settings."""


def identify(model: Model, train: Dataset, val: Dataset | None) -> dict[str, Any]:
    """All that decides how a run ends, so that a checkpoint serves no other."""
    parts: list[object] = [model.classes, model.schema.bit_names]
    for data in filter(None, [train, val]):
        parts += [_digest(map(_content, data.images)), data.labels, data.concepts]
    weights = map(_bytes, model.backbone.state_dict().values())
    preprocessing = model.backbone.preprocessing
    return {
        "method": model.method_name,
        "backbone": [model.backbone.blueprint["name"], _digest(weights)],
        "data": _digest(parts),
        "rois": _digest(map(_roi_content, train.rois or [])) if model.locates else None,
        "grey_range": list(preprocessing.grey_range or []),
        "format_1": preprocessing.format_1,
        **asdict(model.training_settings),
        **asdict(model.method.settings),
    }


def save_checkpoint(
    path: Path, run: dict[str, Any], weights: nn.Module, progress: Progress
) -> None:
    counters = vars(progress).copy()
    tensors = {f"weights/{name}": value for name, value in weights.state_dict().items()}
    tensors |= {f"best/{name}": value for name, value in counters.pop("kept_weights").items()}
    for index, moments in counters.pop("optimizer").items():
        tensors |= {f"{index}/{name}": value for name, value in moments.items()}
    about = json.dumps({"format_version": FORMAT_VERSION, "run": run, "progress": counters})
    with replacing(path) as draft:
        draft.write_bytes(as_bytes(tensors, {"cbmlib": about, "crc32": _checksum(about, tensors)}))


def begun_in_format_1(path: Path) -> dict[str, Any] | None:
    """The run in this file, if the first release began it. It ends by that release's rules."""
    run = _read(path)[0]["run"] if path.is_file() else None
    return run if run and run["format_1"] else None


def backbone_to_resume(path: Path, usual: str) -> str:
    """The presets once named timm's default weights. A run that began on those ends on them."""
    begun_on = _read(path)[0]["run"]["backbone"][0] if path.is_file() else None
    return begun_on if begun_on == usual.removesuffix(".tv_in1k") else usual


def resume(path: Path, run: dict[str, Any], weights: nn.Module) -> Progress:
    """Load a checkpoint's weights, and return where it stood."""
    about, tensors = _read(path)
    own_defaults = asdict(METHODS[run["method"]].Settings())  # for settings that came later
    stored = asdict(TrainingSettings()) | own_defaults | FIRST_DEFAULTS | about["run"]
    if changed := [name for name, value in stored.items() if run.get(name) != value]:
        if "method" in changed:
            changed = [f'it has method="{stored["method"]}"']
        raise UnusableCheckpointError(
            f"{path} is an unfinished run with other data or settings ({', '.join(changed[:4])}). "
            "Repeat those to go on with it, or delete it to start again."
        )
    progress = Progress(**about["progress"])
    current: dict[str, Tensor] = {}
    groups = {"weights": current, "best": progress.kept_weights}
    for key, value in tensors.items():
        group, name = key.split("/", 1)
        target = groups[group] if group in groups else progress.optimizer.setdefault(int(group), {})
        target[name] = value
    weights.load_state_dict(current)
    return progress


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    damaged = UnusableCheckpointError(
        f"{path} is not a whole checkpoint. Delete it to start again."
    )
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
            about = json.loads(metadata["cbmlib"])
            check_version(about, path)
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        if about["format_version"] == 1:
            about["run"] |= {"grey_range": [], "format_1": True, "rois": None}
            about["progress"]["kept_epoch"] = about["progress"].pop("best_epoch")
        elif metadata["crc32"] != _checksum(metadata["cbmlib"], tensors):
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
    return image if isinstance(image, np.ndarray) else read_as_format_1(image)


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
