"""The one guard on what cbmlib writes for a user, such as a report, a sheet or an export.

A file is replaced unasked only if cbmlib wrote it, for the same subject, and it is unchanged. A
manifest in its folder holds a digest of each such file and of its subject.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from cbmlib._storage.files import digest, write_file, write_json
from cbmlib.errors import InputError

MANIFEST = ".cbmlib-outputs.json"
PAGES = (".html", ".htm")


def spare_inputs(targets: Iterable[Path], inputs: Iterable[str | Path]) -> None:
    """Refuse to write over a file that is being read, under whatever name or link."""
    existing = [target for target in targets if target.is_file()]
    read = [path for path in map(Path, inputs if existing else []) if path.is_file()]
    if at_stake := [str(target) for target in existing if any(map(target.samefile, read))]:
        raise InputError(
            f"This would replace {', '.join(at_stake)}, which is an input. Not even --overwrite "
            "does that. Write to another place."
        )


@dataclass(frozen=True)
class Output:
    """The permission to write some files in one folder. Making it refuses what is not allowed.

    Attributes:
        folder: Where the files go.
        names: Every name that may be written.
        subject: What they are about, such as a run and its images, in values that JSON can hold.
        overwrite: Whether the user has asked to replace whatever is there.
        inputs: The files that are being read, which are never replaced.
    """

    folder: Path
    names: Sequence[str]
    subject: object
    overwrite: bool = False
    inputs: Sequence[str | Path] = ()

    @classmethod
    def file(
        cls,
        path: str | Path,
        suffixes: Sequence[str],
        subject: object,
        overwrite: bool = False,
        inputs: Sequence[str | Path] = (),
    ) -> "Output":
        """The permission to write one file, whose name must have one of these endings."""
        path = Path(path).expanduser()
        if path.suffix.lower() not in suffixes:
            raise InputError(f"The name {path} must end in {' or '.join(suffixes)}.")
        return cls(path.parent, [path.name], subject, overwrite, inputs)

    def __post_init__(self) -> None:
        self._check()

    @property
    def path(self) -> Path:
        return self.folder / self.names[0]

    def write(self, content: bytes) -> None:
        """Write the one file."""
        self._check()  # again, since the work may have taken minutes
        write_file(self.path, content)
        write_json(self.folder / MANIFEST, self._manifest_with({self.names[0]: content}))

    def write_all(self, files: Mapping[str, bytes]) -> None:
        """Write all these files or none. Earlier ones of ours go, since they would be stale."""
        self._check()
        self.folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".draft-", dir=self.folder) as scratch, ExitStack() as undo:
            for name, content in files.items():
                write_file(Path(scratch, name), content)
            write_json(Path(scratch, MANIFEST), self._manifest_with(files))
            # All old files leave before a new one comes, so that not even a kill mixes them.
            leaving = [
                (self.folder / name, Path(scratch, f"old-{name}"))
                for name in [*{*files, *self._ours()}, MANIFEST]
                if (self.folder / name).exists()
            ]
            coming = [(Path(scratch, name), self.folder / name) for name in [MANIFEST, *files]]
            for source, target in leaving + coming:
                source.replace(target)
                undo.callback(target.rename, source)
            undo.pop_all()

    def _check(self) -> None:
        paths = [self.folder / name for name in self.names]
        spare_inputs(paths, self.inputs)
        if self.folder.is_file():
            raise InputError(f"{self.folder} is a file. Give the name of a folder.")
        if folders := [path for path in paths if path.is_dir()]:
            raise InputError(f"{folders[0]} is a folder. Give the name of a file.")
        if self.overwrite:
            return
        ours = self._ours()
        advice = "Choose another name, or add --overwrite (in Python, overwrite=True)."
        if theirs := [str(path) for path in paths if path.exists() and path.name not in ours]:
            raise InputError(
                f"{', '.join(theirs)} {'exist' if theirs[1:] else 'exists'}, and may hold your own "
                f"work, which cbmlib did not write. {advice}"
            )
        if set(ours.values()) - {digest(self.subject)}:
            place = self.folder if paths[1:] else self.path
            raise InputError(f"{place} was written for other images or another run. {advice}")

    def _manifest(self) -> dict[str, str]:
        """The digest of each file's subject, under that of its name and content."""
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.folder / MANIFEST).read_bytes()))
        return {}

    def _manifest_with(self, files: Mapping[str, bytes]) -> dict[str, str]:
        written = [_entry(name, content) for name, content in files.items()]
        return self._manifest() | dict.fromkeys(written, digest(self.subject))

    def _ours(self) -> dict[str, str]:
        """The subject of each of these files that is as cbmlib left it."""
        manifest = self._manifest()
        present = [path for name in self.names if (path := self.folder / name).is_file()]
        entries = {path.name: _entry(path.name, path.read_bytes()) for path in present}
        return {name: manifest[entry] for name, entry in entries.items() if entry in manifest}


def _entry(name: str, content: bytes) -> str:
    return digest([name, digest(content)])
