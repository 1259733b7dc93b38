"""A saved model: `model.json`, and the safetensors file that it names. No pickle, no code.

Each save writes its weights under a new name and replaces `model.json` last, in one step. So a
crash at any moment leaves either the earlier model or the new one, whole.
"""

import hashlib
import uuid
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

import cbmlib
from cbmlib._features.backbones import Backbone
from cbmlib._features.preprocessing import Preprocessing
from cbmlib._features.pretrained import rebuild_backbone
from cbmlib._guards.novelty import Novelty
from cbmlib._guards.provenance import Provenance
from cbmlib._images.pixels import GreyRange, GreyWindow
from cbmlib._storage.description import DESCRIPTION, read_description, schema_of
from cbmlib._storage.files import locked, write_file, write_json
from cbmlib._storage.migrations import FORMAT_VERSION, upgrade_weights
from cbmlib._storage.record import TrainingRecord
from cbmlib.errors import InputError, check_choice
from cbmlib.methods import METHODS
from cbmlib.methods.base import Method, Sizes
from cbmlib.metrics.calibration import Calibration
from cbmlib.metrics.clinical import Decision
from cbmlib.settings import TrainingSettings

_WEIGHTS = "weights-????????.safetensors"


class Parts(NamedTuple):
    """The arguments of a `Model`."""

    backbone: Backbone
    method: Method
    record: TrainingRecord
    decision: Decision
    novelty: Novelty
    calibration: Calibration

    def layers(self) -> nn.Module:
        parts = {"backbone": self.backbone, "method": self.method, "novelty": self.novelty}
        return nn.ModuleDict(parts)


def save_parts(parts: Parts, folder: Path, overwrite: bool) -> None:
    backbone, method, record, decision, _, calibration = parts
    description = {
        "cbmlib_version": cbmlib.__version__,
        "method": record.method_name,
        "classes": record.classes,
        "concepts": [asdict(concept) for concept in method.sizes.schema],
        "preprocessing": asdict(backbone.preprocessing),
        "grey_window": isinstance(backbone.preprocessing.grey_range, GreyWindow),
        "method_settings": asdict(method.settings),
        "training_settings": asdict(record.settings),
        "backbone": backbone.blueprint,
        "locates": method.locator is not None,
        "history": record.history,
        "decision": asdict(decision),
        "calibration": asdict(calibration),
        "effect_spread": record.effect_spread,
        **record.provenance.to_save(),
    }
    write_model(folder, description, parts.layers().state_dict(), overwrite)


def load_parts(folder: Path, own_backbone: nn.Module | None) -> Parts:
    saved, weights = read_model(folder)
    try:
        with torch.random.fork_rng([]):  # building layers draws random numbers
            parts = _build(saved, own_backbone)
        layers = parts.layers().eval()
        layers.load_state_dict(upgrade_weights(saved, weights, layers.state_dict()))
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(
            f"The model in {folder} does not fit together: {str(error)[:300]}\nIt may be damaged, "
            "come from a later cbmlib, or need the backbone that it was trained on."
        ) from error
    return parts


def _build(saved: dict[str, Any], own_backbone: nn.Module | None) -> Parts:
    """The parts that the saved weights fit."""
    check_choice("method", saved["method"], METHODS)
    kind = METHODS[saved["method"]]
    classes = tuple(saved["classes"])
    preprocessing = Preprocessing(**saved["preprocessing"])
    if preprocessing.grey_range:
        greys = GreyWindow if saved["grey_window"] else GreyRange
        preprocessing = replace(preprocessing, grey_range=greys(*preprocessing.grey_range))
    own = kind.Settings(**saved["method_settings"])
    backbone = rebuild_backbone(saved["backbone"], preprocessing, own_backbone)
    channels = backbone.shape[0]
    sizes = Sizes(channels, schema_of(saved), len(classes), backbone.depths, saved["locates"])
    record = TrainingRecord(
        saved["method"],
        TrainingSettings(**saved["training_settings"]),
        classes,
        saved["history"],
        Provenance.from_saved(saved),
        effect_spread=saved["effect_spread"],
    )
    decision = Decision(**saved["decision"])
    calibration = Calibration(**saved["calibration"])
    return Parts(backbone, kind(sizes, own), record, decision, Novelty(channels), calibration)


def as_bytes(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    # Copies, because safetensors refuses tensors that share memory or are channels-last.
    return save(
        {name: value.cpu().contiguous().clone() for name, value in tensors.items()}, metadata
    )


def write_model(
    folder: Path, description: dict[str, Any], weights: dict[str, Tensor], overwrite: bool
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        if (folder / DESCRIPTION).exists() and not overwrite:
            raise InputError(
                f"{folder} already holds a model. Choose another folder, or pass overwrite=True."
            )
        path = folder / f"weights-{uuid.uuid4().hex[:8]}.safetensors"
        content = as_bytes(weights)
        write_file(path, content)
        checksum = hashlib.sha256(content).hexdigest()
        head = {"format_version": FORMAT_VERSION, "weights": path.name, "weights_sha256": checksum}
        try:
            write_json(folder / DESCRIPTION, head | description)
        except OSError:
            path.unlink()
            raise
        remove_leftovers(folder, path.name)


def remove_leftovers(folder: Path, weights: str) -> None:
    """Remove all weights but these, and what a killed save left. The caller holds the lock."""
    for pattern in (_WEIGHTS, f".draft-*-{_WEIGHTS}", f".draft-*-{DESCRIPTION}"):
        for other in folder.glob(pattern):
            if other.name != weights:
                other.unlink()


def read_model(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    description = read_description(folder)
    path = folder / Path(description["weights"]).name
    damaged = InputError(f"{path} is missing or damaged. Copy the whole folder again.")
    try:
        content = path.read_bytes()
        weights = load(content)
    except (OSError, SafetensorError) as error:
        raise damaged from error
    if description["weights_sha256"] not in ("", hashlib.sha256(content).hexdigest()):
        raise damaged
    if any(weight.isnan().any() for weight in weights.values()):
        raise damaged
    return description, weights
