"""Read an image, whatever its file format, as 8-bit RGB."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError

from cbmlib._images import dicom, pixels
from cbmlib._images.pixels import MAX_PIXELS, GreyRange, Levels
from cbmlib._memo import remembered
from cbmlib.errors import InputError

ImageSource = str | Path | np.ndarray | Image.Image
_PILLOW_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp")
IMAGE_SUFFIXES = _PILLOW_SUFFIXES + dicom.DICOM_SUFFIXES
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP")
_DEEP_MODES = ("I", "F")
_PHOTOMETRIC_TAG = 262
_WHITE_IS_ZERO = 0
_AS_PNG = "Export it as PNG or JPEG."
_ONE_SLICE = "Export the slice that shows the finding as PNG or DICOM."
UNSUPPORTED = {  # name: (suffixes, what to do)
    "HEIC": ((".heic", ".heif"), _AS_PNG),
    "AVIF": ((".avif",), _AS_PNG),
    "JPEG 2000": ((".jp2", ".j2k", ".jpx"), _AS_PNG),
    "JPEG XL": ((".jxl",), _AS_PNG),
    "Netpbm": ((".pgm", ".ppm", ".pnm"), _AS_PNG),
    "a camera's raw file": ((".cr2", ".cr3", ".nef", ".arw", ".dng"), _AS_PNG),
    "PDF": ((".pdf",), "Export the scan in it as PNG."),
    "NIfTI": ((".nii", ".nii.gz"), _ONE_SLICE),
    "NRRD": ((".nrrd",), _ONE_SLICE),
    "MetaImage": ((".mha", ".mhd"), _ONE_SLICE),
    "a whole-slide image": ((".svs", ".ndpi", ".mrxs"), "Export the region of interest as PNG."),
    "a video": ((".mp4", ".avi", ".mov"), "Export the frame that shows the finding as PNG."),
}


def read_image(source: ImageSource, grey_range: GreyRange | None = None) -> np.ndarray:
    """An image as (height, width, 3) bytes, upright, with black where it is transparent.

    Args:
        source: A path, a PIL image, or an array (height, width) or (height, width, channels) of
            integers, or of floats from 0 to 1.
        grey_range: For an image of more than 8 bits, that of its dataset. By default its own.
    """
    return pixels.to_rgb(decode(source).to_bytes(grey_range))


def decode(source: ImageSource) -> Levels:
    if not isinstance(source, ImageSource):
        raise InputError(
            f"Give an image as a path, a PIL image or a NumPy array, not {type(source).__name__}."
        )
    with naming_faults(source):
        if isinstance(source, np.ndarray):
            return pixels.from_array(source)
        if isinstance(source, Image.Image):
            return _pixels(source)
        return _read_file(Path(source).expanduser())


@contextmanager
def naming_faults(source: ImageSource) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # decoders raise errors of many types on a damaged file
        name = source if isinstance(source, str | Path) else "the image"
        raise InputError(f"Cannot read {name}: {_cause(error, Path(name))}") from error


def deep_extent(image: ImageSource) -> tuple[float, float] | None:
    """The lowest and the highest value of an image, if it has more than 8 bits."""
    with suppress(InputError):  # a broken image is reported when it is needed
        if not _has_8_bits(image) and (levels := decode(image)).deep:
            return levels.extent()
    return None


def fingerprint(image: ImageSource) -> str:
    """A digest of an image's content. A file counts by its bytes, never by its name or date."""
    if isinstance(image, str | Path):
        with naming_faults(image):
            return remembered(image, lambda: _digest(Path(image).expanduser().read_bytes()))
    values, inverted, _ = decode(image)
    return _digest(f"{values.shape} {values.dtype} {inverted}".encode() + values.tobytes())


def _digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=12).hexdigest()


def orientation(path: Path) -> int:
    """A photograph's EXIF orientation, from 1 to 8. At 1, it is stored as it is displayed."""
    with suppress(Exception), Image.open(path, formats=_FORMATS) as file:
        if (code := file.getexif().get(ExifTags.Base.Orientation)) in range(1, 9):
            return int(code or 1)
    return 1


def unsupported_format(path: Path) -> str | None:
    """The name of a file's format, if by its ending it is an image that cannot be read."""
    name = path.name.lower()
    return next((kind for kind, (ends, _) in UNSUPPORTED.items() if name.endswith(ends)), None)


def _has_8_bits(image: ImageSource) -> bool:
    """Whether a file's header says so, which saves decoding it."""
    if isinstance(image, str | Path):
        with suppress(Exception), Image.open(Path(image).expanduser(), formats=_FORMATS) as file:
            return not file.mode.startswith(_DEEP_MODES)
    return False


def _read_file(path: Path) -> Levels:
    if dicom.is_dicom(path):
        return dicom.read_dicom(path)
    with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
        if image.format == "TIFF":
            pages = [page.tell() for page in ImageSequence.Iterator(image) if not _is_reduced(page)]
            pixels.check_frames(len(pages))
            image.seek(min(pages, default=0))
        elif image.format != "MPO":  # a camera's JPEG, whose further frames are previews
            pixels.check_frames(getattr(image, "n_frames", 1))
        return _pixels(image)


def _is_reduced(page: Any) -> bool:
    """Whether a TIFF's page is a thumbnail of another."""
    return bool(page.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1)


def opacity(source: ImageSource) -> np.ndarray | None:
    """The alpha channel (height, width, 1) of a file, if it varies."""
    with suppress(Exception), Image.open(Path(str(source)).expanduser(), formats=_FORMATS) as file:
        layers = np.asarray((ImageOps.exif_transpose(file) or file).convert("RGBA"))
        return layers[..., 3:] if np.ptp(layers[..., 3]) else None
    return None


def _pixels(image: Image.Image) -> Levels:
    pixels.check_size(image.height, image.width)
    sixteen_bit = any(";16" in str(tile[3]) for tile in getattr(image, "tile", ()))
    upright = ImageOps.exif_transpose(image) or image
    if upright.mode.startswith(_DEEP_MODES):  # Pillow's convert() would clip these to white
        inverted = getattr(image, "tag_v2", {}).get(_PHOTOMETRIC_TAG) == _WHITE_IS_ZERO
        return pixels.as_levels(np.asarray(upright), inverted)
    colours = np.asarray(upright.convert("RGBA" if upright.has_transparency_data else "RGB"))
    # Of 16-bit colour Pillow keeps the high byte, which leaves little of 12-bit data.
    if sixteen_bit and colours[..., :3].max() < 16:
        raise InputError(
            "it is 16-bit colour that uses 12 bits or fewer, and would be read as black. "
            "Export it as 8-bit colour or 16-bit grey."
        )
    return pixels.from_array(colours)


def _cause(error: Exception, path: Path) -> str:
    match error:
        case OSError() if os.path.isdir(path):  # noqa: PTH112 (it takes over-long names)
            return "it is a folder. Name an image file."
        case InputError():
            return str(error)
        case FileNotFoundError():
            return "there is no such file. Check the path."
        case PermissionError():
            return "permission is denied. Make the file readable."
        case UnidentifiedImageError() if kind := unsupported_format(path):
            return f"it is {kind}, which cbmlib does not read. {UNSUPPORTED[kind][1]}"
        case UnidentifiedImageError():
            return "it is empty, damaged, or not a PNG, JPEG, TIFF, BMP or DICOM. Export it again."
        case Image.DecompressionBombError() | Image.DecompressionBombWarning():
            return f"it is past the limit of {MAX_PIXELS:,} pixels. Crop it or scale it down."
    return f"it is damaged ({str(error) or type(error).__name__}). Copy or export it again."
