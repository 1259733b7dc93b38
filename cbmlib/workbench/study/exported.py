"""The folder of an export, in which a file that its reader has edited is theirs."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from cbmlib._storage.files import replacing, write_json
from cbmlib.errors import InputError

_MANIFEST = ".cbmlib-export.json"
_FIGURES = ("roc", "calibration", "confusion", "effects", "corrections")
_TABLES = ["scores", "folds", "patients", "groups", "confusion", "roc", "calibration", "findings"]
_TABLES += ["effects", "shortcuts", "pointing", "predictions"]
FILES = [
    *(f"{name}.{kind}" for name in _FIGURES for kind in ("svg", "pdf")),
    *(f"{name}.csv" for name in _TABLES),
    *("methods.md", "model_card.md", "checklist.md"),
]


def check_export(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --export the name of a folder.")
    ours = _written(folder)
    theirs = [name for name in FILES if (folder / name).exists() and name not in ours]
    if theirs and not overwrite:
        raise InputError(
            f"{folder / theirs[0]} exists, and may hold your own work: it is not as an export left "
            "it. Choose another folder, or add --overwrite."
        )


def write_export(folder: Path, files: Mapping[str, bytes], overwrite: bool) -> None:
    """What an earlier export wrote, and this one has not, goes too, since it would be stale."""
    check_export(folder, overwrite)
    earlier, digests = _written(folder), [_digest(name, content) for name, content in files.items()]
    write_json(folder / _MANIFEST, [*earlier.values(), *digests])  # so that a kill strands no file
    for name, content in files.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(content)
    for name in earlier.keys() - files.keys():
        (folder / name).unlink()
    write_json(folder / _MANIFEST, digests)


def _written(folder: Path) -> dict[str, str]:
    """The files that are as an export left them, with their digests."""
    with suppress(OSError, ValueError, TypeError):
        listed = set(json.loads((folder / _MANIFEST).read_bytes()))
        present = [name for name in FILES if (folder / name).is_file()]
        digests = {name: _digest(name, (folder / name).read_bytes()) for name in present}
        return {name: digest for name, digest in digests.items() if digest in listed}
    return {}


def _digest(name: str, content: bytes) -> str:
    return f"{name} {hashlib.sha256(content).hexdigest()}"
