"""Write files so that a crash, a full disk or a second command leaves the earlier ones whole."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cbmlib.errors import InputError


def write_file(path: Path, content: bytes) -> None:
    """Write a draft, which takes the place of `path` only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        draft.write_bytes(content)
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error  # and not the draft
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, content: object) -> None:
    write_file(path, f"{json.dumps(content, indent=1)}\n".encode())


def digest(content: object) -> str:
    """A short name for some bytes, or for any values that JSON can hold."""
    if not isinstance(content, bytes):
        content = json.dumps(content, sort_keys=True, default=str).encode()
    return hashlib.sha256(content).hexdigest()[:16]


@contextmanager
def locked(path: Path, wait: float = 0) -> Iterator[None]:
    """Keep other processes from writing a folder or a file. A kill releases the lock."""
    path = path.resolve()
    file = path / ".lock" if path.is_dir() else path.with_name(f".{path.name}.lock")
    try:
        with FileLock(file, is_singleton=True).acquire(timeout=wait):  # its holder may enter again
            yield
    except Timeout:
        raise InputError(
            f"Another cbmlib command is writing to {path}. Let it end, or choose another place."
        ) from None
