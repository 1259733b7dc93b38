"""A saved model: `model.json`, and the safetensors file that it names. No pickle, no code.

Each save writes its weights under a new name and replaces `model.json` last, in one step. So a
crash at any moment leaves either the earlier model or the new one, whole.
"""

import json
import uuid
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from cbmlib.errors import InputError
from cbmlib.storage.files import replacing, write_json

FORMAT_VERSION = 1
DESCRIPTION = "model.json"


def write_tensors(
    path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    # Copies, because safetensors refuses tensors that share memory or are channels-last.
    copies = {name: value.cpu().contiguous().clone() for name, value in tensors.items()}
    with replacing(path) as draft:
        draft.write_bytes(save(copies, metadata))


def write_model(
    folder: Path, description: dict[str, Any], weights: dict[str, Tensor], overwrite: bool
) -> None:
    earlier = None
    if (folder / DESCRIPTION).exists():
        if not overwrite:
            raise InputError(
                f"{folder} already holds a model. Choose another folder, or pass overwrite=True."
            )
        earlier = _weights_path(folder, _read_description(folder))
    path = folder / f"weights-{uuid.uuid4().hex[:8]}.safetensors"
    described = {"format_version": FORMAT_VERSION, "weights": path.name} | description
    write_tensors(path, weights)
    try:
        write_json(folder / DESCRIPTION, described)
    except OSError:
        path.unlink()
        raise
    if earlier:
        earlier.unlink(missing_ok=True)


def read_model(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    description = _read_description(folder)
    path = _weights_path(folder, description)
    try:
        return description, load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged. Copy the whole folder again.") from error


def check_version(description: dict[str, Any], path: Path) -> None:
    if description["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {description['format_version']}, and this cbmlib reads "
            f"up to version {FORMAT_VERSION}. Upgrade cbmlib."
        )


def _read_description(folder: Path) -> dict[str, Any]:
    path = folder / DESCRIPTION
    if not path.is_file():
        raise InputError(
            f"There is no saved model in {folder}: it has no {DESCRIPTION}. Give the folder that "
            "`model.save` or `cbmlib train --out` wrote."
        )
    try:
        description = json.loads(path.read_bytes())
        check_version(description, path)
        _weights_path(folder, description)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or not cbmlib's. Use another folder.") from error
    return description


def _weights_path(folder: Path, description: dict[str, Any]) -> Path:
    return folder / Path(description["weights"]).name
