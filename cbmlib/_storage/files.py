"""Write files so that a crash, a full disk or a second command leaves the earlier ones whole."""

import errno
import glob
import json
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from cbmlib.errors import InputError

_ABANDONED_AFTER = 3600  # seconds; a younger draft may be another writer's


def spare_inputs(targets: Iterable[Path], inputs: Iterable[str | Path]) -> None:
    """Refuse to write over a file that is being read, under whatever name or link."""
    existing = [target for target in targets if target.is_file()]
    read = [path for path in map(Path, inputs if existing else []) if path.is_file()]
    if at_stake := [str(target) for target in existing if any(map(target.samefile, read))]:
        raise InputError(
            f"This would replace {', '.join(at_stake)}, which is an input. Not even --overwrite "
            "does that. Write to another place."
        )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to. It takes the place of `path` only once it is complete."""
    path = path.expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error  # and not the draft
    finally:
        draft.unlink(missing_ok=True)
    for other in path.parent.glob(f".draft-????????-{glob.escape(path.name)}"):
        with suppress(OSError):
            if time.time() - other.stat().st_mtime > _ABANDONED_AFTER:
                other.unlink()


@contextmanager
def writing_advice(path: Path) -> Iterator[None]:
    """Turn a failure to write a table, which a spreadsheet may hold open, into advice."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            advice = "The disk is full: free some space, and repeat the command."
        else:
            advice = "Close it if it is open, or choose another place."
        raise InputError(f"Cannot write {path}: {error.strerror or error}. {advice}") from error


def write_json(path: Path, content: object) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


@contextmanager
def locked(path: Path, wait: float = 0) -> Iterator[None]:
    """Keep other processes from writing a folder or a file. A kill releases the lock."""
    path = path.resolve()
    file = path / ".lock" if path.is_dir() else path.with_name(f".{path.name}.lock")
    lock = FileLock(file, is_singleton=True)  # so that its holder may enter again
    try:
        lock.acquire(timeout=wait)
        while lock.lock_counter == 1 and not file.exists():
            lock.release()  # the last holder removed the file just as this one opened it
            lock.acquire(timeout=wait)
    except Timeout:
        raise InputError(
            f"Another cbmlib command is writing to {path}. Let it end, or choose another place."
        ) from None
    except OSError as error:  # some network drives have no locks, and must do without
        if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
            raise
    try:
        yield
    finally:
        if lock.lock_counter <= 1:
            with suppress(OSError):  # Windows cannot remove an open file, and filelock then does
                file.unlink()
        lock.release()
