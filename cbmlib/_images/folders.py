"""Find the images in folders, and list those that cannot be read."""

import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from cbmlib._images import decoding, dicom
from cbmlib._images.decoding import IMAGE_SUFFIXES, UNSUPPORTED, ImageSource
from cbmlib.errors import InputError

_MOST_LISTED = 50
_NO_IMAGES = {
    ".csv",
    ".tsv",
    ".xlsx",
    ".txt",
    ".md",
    ".json",
    ".toml",
    ".html",
    ".safetensors",
    ".db",
    ".ini",
}


def find_images(paths: Iterable[str | Path]) -> list[Path]:
    """Files as they are given, and for each folder all the image files under it, sorted."""
    found = []
    for given in [paths] if isinstance(paths, str | Path) else paths:
        path = Path(given).expanduser()
        if path.is_file():
            found.append(path)
        elif path.is_dir():
            found += _images_in(path)
        else:
            raise InputError(f"There is no file or folder {path}. Check the path.")
    if not found:
        raise InputError("Give at least one image file, or a folder of images.")
    return found


def unreadable(images: Iterable[ImageSource]) -> str:
    """A message that lists every image that cannot be read. It is empty if there is none."""
    faults = []
    for image in images:
        try:
            decoding.decode(image)
        except InputError as error:
            faults.append(str(error))
    if len(faults) < 2:
        return "".join(faults)
    lines = [f"{len(faults):,} images cannot be read:", *faults[:_MOST_LISTED]]
    if len(faults) > _MOST_LISTED:
        lines.append(f"... and {len(faults) - _MOST_LISTED:,} more.")
    return "\n  - ".join(lines)


def _images_in(folder: Path) -> list[Path]:
    images = []
    others = []
    for file in sorted(folder.rglob("*")):
        hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
        if hidden or not file.is_file() or file.name == "DICOMDIR":
            continue
        if file.suffix.lower() in IMAGE_SUFFIXES or dicom.is_dicom(file):
            images.append(file)
        else:
            others.append(file)
    skipped = _describe(others)
    if not images:
        raise InputError(
            f"The folder {folder} holds no PNG, JPEG, TIFF, BMP or DICOM file. {skipped}".strip()
        )
    if skipped:
        warnings.warn(f"In {folder}: {skipped}", stacklevel=3)
    return images


def _describe(others: list[Path]) -> str:
    """Files that are no readable images, by kind. Tables and notes beside the scans are usual."""
    kinds = {file: decoding.unsupported_format(file) or file.suffix.lower() for file in others}
    sentences = []
    for kind, count in Counter(kinds.values()).items():
        if kind in _NO_IMAGES:
            continue
        example = next(file.name for file in others if kinds[file] == kind)
        more = f" and {count - 1:,} more like it" if count > 1 else ""
        if kind in UNSUPPORTED:
            sentences.append(f"Skipped {example}{more}: it is {kind}. {UNSUPPORTED[kind][1]}")
        else:
            sentences.append(f"Skipped {example}{more}: it is no image that cbmlib reads.")
    return " ".join(sentences)
