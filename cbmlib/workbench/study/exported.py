"""The folder of an export, in which a file that its reader has edited is theirs."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from cbmlib._storage.files import replacing, spare_inputs, write_json
from cbmlib.errors import InputError

_MANIFEST = ".cbmlib-export.json"
_FIGURES = ("roc", "calibration", "confusion", "effects", "corrections", "decision", "shortcuts")
_TABLES = ["scores", "folds", "patients", "groups", "confusion", "roc", "calibration", "findings"]
_TABLES += ["effects", "shortcuts", "pointing", "predictions", "table_1", "baselines"]
_TABLES += ["calibration_line", "decision", "corrections", "labels_kept"]
FILES = [
    *(f"{name}.{kind}" for name in _FIGURES for kind in ("svg", "pdf")),
    *(f"{name}.csv" for name in _TABLES),
    *("methods.md", "model_card.md", "checklist.md"),
]


def check_export(
    folder: Path, overwrite: bool, subject: str = "", inputs: Iterable[str | Path] = ()
) -> None:
    """The `subject` is the second table that is scored, or else empty."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --export the name of a folder.")
    ours = _written(folder)
    theirs = [name for name in FILES if (folder / name).exists() and name not in ours]
    try:
        spare_inputs([folder / name for name in FILES], inputs)
    except InputError as error:
        listed = f" In {folder}, no export wrote {', '.join(theirs)}." if theirs[1:] else ""
        raise InputError(f"{error}{listed}") from None
    if theirs and not overwrite:
        raise InputError(
            f"In {folder}, {', '.join(theirs)} {'exist' if theirs[1:] else 'exists'}, and may hold "
            "your own work, which no export left there. Choose another folder, or add --overwrite "
            f"to replace {'them all' if theirs[1:] else 'it'}."
        )
    subjects = {line for line in _manifest(folder) if line.startswith("subject ")}
    if ours and not overwrite and _named(subject) not in (subjects or {_named("")}):
        scored = subject or "the run's own test images"
        raise InputError(
            f"{folder} holds the results of other images than {scored}. Choose another folder, so "
            "that you keep both, or add --overwrite."
        )


def write_export(folder: Path, files: Mapping[str, bytes], overwrite: bool, subject: str) -> None:
    """What an earlier export wrote, and this one has not, goes too, since it would be stale."""
    check_export(folder, overwrite, subject)
    earlier, digests = _written(folder), [_digest(name, content) for name, content in files.items()]
    digests.append(_named(subject))
    write_json(folder / _MANIFEST, [*earlier.values(), *digests])  # so that a kill strands no file
    for name, content in files.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(content)
    for name in earlier.keys() - files.keys():
        (folder / name).unlink()
    write_json(folder / _MANIFEST, digests)


def _manifest(folder: Path) -> set[str]:
    with suppress(OSError, ValueError, TypeError):
        return set(map(str, json.loads((folder / _MANIFEST).read_bytes())))
    return set()


def _written(folder: Path) -> dict[str, str]:
    """The files that are as an export left them, with their digests."""
    listed, present = _manifest(folder), [name for name in FILES if (folder / name).is_file()]
    digests = {name: _digest(name, (folder / name).read_bytes()) for name in present}
    return {name: digest for name, digest in digests.items() if digest in listed}


def _named(subject: str) -> str:
    """Only a digest of a table's path is kept, since an export is meant to be passed on."""
    return _digest("subject", subject.encode())


def _digest(name: str, content: bytes) -> str:
    return f"{name} {hashlib.sha256(content).hexdigest()}"
