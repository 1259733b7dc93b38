"""A saved model: `model.json`, and the safetensors file that it names. No pickle, no code.

Each save writes its weights under a new name and replaces `model.json` last, in one step. So a
crash at any moment leaves either the earlier model or the new one, whole.
"""

import hashlib
import uuid
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from cbmlib._storage.description import DESCRIPTION, FORMAT_VERSION, read_description
from cbmlib._storage.files import locked, replacing, write_json
from cbmlib.errors import InputError

_WEIGHTS = "weights-????????.safetensors"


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
        path, content = folder / f"weights-{uuid.uuid4().hex[:8]}.safetensors", as_bytes(weights)
        with replacing(path) as draft:
            draft.write_bytes(content)
        checksum = hashlib.sha256(content).hexdigest()
        head = {"format_version": FORMAT_VERSION, "weights": path.name, "weights_sha256": checksum}
        try:
            write_json(folder / DESCRIPTION, head | description)
        except OSError:
            path.unlink()
            raise
        # The earlier model's weights, and any that a killed save left.
        for other in [*folder.glob(_WEIGHTS), *folder.glob(f".draft-*-{_WEIGHTS}")]:
            if other != path:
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
    if description["weights_sha256"] not in (None, hashlib.sha256(content).hexdigest()):
        raise damaged
    if any(weight.isnan().any() for weight in weights.values()):
        raise damaged
    return description, weights
