"""Find a dataset's files, and download and unpack those that are missing."""

import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pooch

from cbmlib import __version__
from cbmlib._features.progress import is_watched
from cbmlib.errors import InputError

_USER_AGENT = f"cbmlib/{__version__}"  # Mendeley is reported to refuse that of Python's clients
UNPROMISED = "unpromised"  # the checksum of an archive that its server may pack anew


@dataclass(frozen=True)
class RemoteFile:
    """A published file. Only one with a checksum is ever downloaded.

    Attributes:
        file: Its name in the dataset's folder.
        url: Where it is published, or where to ask for it.
        checksum: "sha256:..." or "md5:...". If it is UNPROMISED, the loader checks what it reads.
        holds: For an archive, the file or folder in it that shows it has been unpacked.
        note: What to know before getting it by hand.
    """

    file: str
    url: str
    checksum: str = ""
    holds: str = ""
    note: str = ""

    @property
    def top(self) -> str:
        """The name that it gives to a file or folder in the dataset's folder, once it is ready."""
        return (self.holds or self.file).split("/")[0]


def locate(name: str, root: str | Path | None) -> Path:
    """The folder of a dataset, which need not exist yet."""
    named = root or os.environ.get("CBMLIB_DATA")
    if not named:
        return Path(pooch.os_cache("cbmlib")) / name
    parent = Path(named).expanduser().absolute()
    if not parent.is_dir():
        setting = "root" if root else "CBMLIB_DATA"
        raise InputError(
            f"{setting} names {parent}, and there is no such folder. Create it, or set {setting} "
            f"to the folder that holds the folder {name!r}."
        )
    return parent / name


def fetch(folder: Path, sources: Sequence[RemoteFile], download: bool) -> None:
    """Make sure that the folder holds these files, with the archives unpacked."""
    missing = [
        source for source in sources if not (folder / (source.holds or source.file)).exists()
    ]
    for source in missing:
        if (folder / source.top).exists():
            raise InputError(
                f"{folder / source.top} is incomplete: {folder / source.holds} is missing. "
                f"Move it away and start again:{_steps(folder, [source])}"
            )
    absent = [source for source in missing if not (folder / source.file).exists()]
    by_hand = [source for source in absent if not (download and source.checksum)]
    if by_hand:
        reason = "" if download else ", and download=False"
        raise InputError(f"Files are missing from {folder}{reason}.{_steps(folder, absent)}")
    nearest_existing = next(path for path in [folder, *folder.parents] if path.exists())
    if missing and not os.access(nearest_existing, os.W_OK):
        raise InputError(
            f"Files are missing from {folder}, which is read-only. Set CBMLIB_DATA to a folder "
            f"that you can write to, or have this done:{_steps(folder, missing)}"
        )
    for index, source in enumerate(missing):
        if source in absent:
            _download(folder, source, still_needed=missing[index:])
        elif source.checksum:
            _verify(folder, source)
        if source.holds:
            _unpack(folder, source)


def _steps(folder: Path, sources: Sequence[RemoteFile]) -> str:
    """How to do by hand what `fetch` would do."""
    lines = []
    for source in sources:
        path = folder / source.file
        steps = [] if path.exists() else [f"Get {source.url} and save it as {path}.", source.note]
        if source.holds:
            steps.append(f"Unpacking {source.file} must give {folder / source.holds}.")
        lines.append("\n- " + " ".join(filter(None, steps)))
    return "".join(lines)


def _download(folder: Path, source: RemoteFile, still_needed: Sequence[RemoteFile]) -> None:
    downloader = pooch.HTTPDownloader(progressbar=is_watched(), headers={"User-Agent": _USER_AGENT})
    # pooch gives the file its name only after the checksum has matched.
    checksum = None if source.checksum == UNPROMISED else source.checksum
    try:
        pooch.retrieve(source.url, checksum, source.file, folder, downloader=downloader)
    except OSError as error:
        raise InputError(
            f"The download of {source.file} failed ({error}). "
            f"Try again, or do it by hand:{_steps(folder, still_needed)}"
        ) from None
    except ValueError:
        raise InputError(
            f"The download of {source.file} does not have the checksum {source.checksum}, so it "
            "was discarded: it was damaged on the way, or the published file has changed. "
            f"Try again, or do it by hand:{_steps(folder, still_needed)}"
        ) from None


def _verify(folder: Path, source: RemoteFile) -> None:
    algorithm, digest = source.checksum.split(":")
    if pooch.file_hash(str(folder / source.file), algorithm) != digest:
        raise InputError(
            f"{folder / source.file} does not have the checksum {source.checksum}: it is damaged, "
            f"or another version. Delete it and get it again from {source.url}, or, to use it "
            f"as it is, unpack it yourself to give {folder / source.holds}."
        )


def _unpack(folder: Path, source: RemoteFile) -> None:
    """Unpack aside and then rename, so that an interrupted run leaves nothing half done."""
    archive = folder / source.file
    try:
        with tempfile.TemporaryDirectory(prefix="unpacking-", dir=folder) as scratch:
            if archive.suffix == ".zip":
                shutil.unpack_archive(archive, scratch)
            else:
                shutil.unpack_archive(archive, scratch, filter="data")
            if not Path(scratch, source.holds).exists():
                raise OSError(f"it holds no {source.holds}")
            # The entry that marks the archive as unpacked moves last.
            for entry in sorted(Path(scratch).iterdir(), key=lambda e: e.name == source.top):
                if not (folder / entry.name).exists():
                    entry.rename(folder / entry.name)
    except (OSError, EOFError, zipfile.BadZipFile, tarfile.TarError, zlib.error) as error:
        raise InputError(
            f"{archive} could not be unpacked ({error}). Check that the disk has room. "
            f"If the file is damaged, delete it and get it again from {source.url}."
        ) from None


def check_present(paths: Sequence[Path]) -> None:
    """Refuse an incomplete copy now, and not in the middle of training."""
    if missing := [path for path in paths if not path.is_file()]:
        raise InputError(
            f"This copy of the dataset lacks {len(missing)} of {len(paths)} files, such as "
            f"{missing[0]}. Put them back, or move the unpacked folder away and load it again."
        )


def read_labels(path: Path, columns: Sequence[str], separator: str = ",") -> pd.DataFrame:
    """A published table of labels, or an error if the file is something else."""
    try:
        table = pd.read_excel(path) if path.suffix == ".xlsx" else pd.read_csv(path, sep=separator)
        if lacking := [column for column in columns if column not in table]:
            raise ValueError(f"it has no column {lacking[0]!r}")
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} cannot be read as the published table ({str(error).strip()}). Get it again, "
            "and leave it unedited. For a table of your own, use cbmlib.read_table."
        ) from None
    return table
