"""An unfinished run as one safetensors file, rewritten after each epoch."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from cbmlib.errors import InputError
from cbmlib.settings import TrainingSettings
from cbmlib.storage.saved_model import FORMAT_VERSION, check_version, write_tensors
from cbmlib.training.loop import Progress


class OtherRunError(InputError):
    """The checkpoint belongs to a run with other data or settings."""


def save_checkpoint(
    path: Path, run: dict[str, Any], weights: nn.Module, progress: Progress
) -> None:
    """`run` identifies the data and settings, so that no other run can pick this one up."""
    counters = vars(progress).copy()
    tensors = {f"weights/{name}": value for name, value in weights.state_dict().items()}
    tensors |= {f"best/{name}": value for name, value in counters.pop("best_weights").items()}
    for index, moments in counters.pop("optimizer").items():
        tensors |= {f"{index}/{name}": value for name, value in moments.items()}
    about = {"format_version": FORMAT_VERSION, "run": run, "progress": counters}
    write_tensors(path, tensors, {"cbmlib": json.dumps(about)})


def method_of(path: Path) -> str | None:
    """The method of the unfinished run in this file, if there is one."""
    return _read(path, tensors=False)[0]["run"]["method"] if path.is_file() else None


def resume(path: Path, run: dict[str, Any], weights: nn.Module) -> Progress:
    """Load a checkpoint's weights, and return where it stood."""
    about, tensors = _read(path, tensors=True)
    stored = asdict(TrainingSettings()) | about["run"]  # a later setting counts as its default
    if changed := [name for name, value in stored.items() if run.get(name) != value]:
        raise OtherRunError(
            f"{path} is an unfinished run with other data or settings ({', '.join(changed[:4])}). "
            "Repeat those to go on with it, or delete it to start again."
        )
    progress = Progress(**about["progress"])
    current: dict[str, Tensor] = {}
    groups = {"weights": current, "best": progress.best_weights}
    for key, value in tensors.items():
        group, name = key.split("/", 1)
        target = groups[group] if group in groups else progress.optimizer.setdefault(int(group), {})
        target[name] = value
    weights.load_state_dict(current)
    return progress


def _read(path: Path, tensors: bool) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safe_open(path, "pt") as file:
            about, keys = json.loads(file.metadata()["cbmlib"]), file.keys() if tensors else []
            check_version(about, path)
            return about, {key: file.get_tensor(key).clone() for key in keys}
    except (SafetensorError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a whole checkpoint. Delete it to start again.") from error
