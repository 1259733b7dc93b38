"""Write a run into a folder, so that no finished or unfinished one is lost unasked."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cbmlib._storage.description import DESCRIPTION, read_description
from cbmlib.errors import InputError
from cbmlib.workbench.runs.run import (
    CHECKPOINT,
    FOLDS,
    LOCAL,
    METRICS,
    OUT_OF_FOLD,
    PREDICTIONS,
    RECORD,
)

RUN_FILES = (DESCRIPTION, METRICS, RECORD, LOCAL)
BEGUN = ".unfinished-"  # an empty folder, whose name ends in a digest of the command
_DRAFT = ".draft-run"


def check_folder(begun: Path, overwrite: bool, files: Sequence[str]) -> None:
    """A command that has `begun` in a folder was allowed to, and may go on. No other is."""
    folder = begun.parent
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out the name of a folder.")
    if overwrite or begun.exists():
        return
    if taken := [name for name in files if (folder / name).exists()]:
        what = PREDICTIONS if taken == [PREDICTIONS] else "a run"
        raise InputError(
            f"{folder} already holds {what}. Choose another --out, or add --overwrite."
        )
    if any(folder.glob(f"{BEGUN}*")) and any(folder.glob(f"{FOLDS}/*")):
        raise InputError(
            f"{folder} holds unfinished folds with other data or settings. Repeat that command to "
            "go on with it, choose another --out, or add --overwrite. If the files have only "
            "moved, --overwrite keeps the finished folds."
        )


@contextmanager
def replacing_run(folder: Path) -> Iterator[Path]:
    """Yields a folder to write a run to. Until all of it is written, any earlier run stays."""
    from cbmlib._storage.saved_model import remove_leftovers  # torch, after all the checks

    draft = folder / _DRAFT
    shutil.rmtree(draft, ignore_errors=True)
    try:
        yield draft
        weights = read_description(draft)["weights"]
        # The earlier results go first, or a kill would leave them to the new model.
        if (folder / OUT_OF_FOLD).exists():  # without it, a table of that name is the user's
            (folder / PREDICTIONS).unlink(missing_ok=True)
        for name in (OUT_OF_FOLD, METRICS, LOCAL):
            (folder / name).unlink(missing_ok=True)
        if not (draft / RECORD).exists():
            (folder / RECORD).unlink(missing_ok=True)
        for name in (weights, DESCRIPTION, OUT_OF_FOLD, PREDICTIONS, LOCAL, RECORD, METRICS):
            if (draft / name).exists():
                (draft / name).replace(folder / name)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    remove_leftovers(folder, weights)
    # The signs of an unfinished run go last, so that the same command mends a save cut short.
    for path in [*folder.glob(f".draft-*-{CHECKPOINT}"), folder / CHECKPOINT]:
        path.unlink(missing_ok=True)
    for path in [folder / FOLDS, *folder.glob(f"{BEGUN}*")]:
        shutil.rmtree(path, ignore_errors=True)
