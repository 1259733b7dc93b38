"""Read a single-frame DICOM file as a viewer first shows it (PS3.3, section C.11)."""

from pathlib import Path
from typing import Any

import numpy as np

from cbmlib._images.pixels import GreyRange, Levels, check_frames, check_size
from cbmlib.errors import InputError

DICOM_SUFFIXES = (".dcm", ".dicom")
_HOUNSFIELD = GreyRange(-1024, 4096)  # from air to dense bone


def is_dicom(path: Path) -> bool:
    """Scanners often give no extension, so look for the mark that follows the preamble."""
    with path.open("rb") as file:
        start = file.read(132)
    # Without a preamble, the file begins with an attribute of group 2 or 8.
    is_bare = path.suffix.lower() in DICOM_SUFFIXES and start[:2] in (b"\x02\0", b"\x08\0")
    return is_bare or start[128:] == b"DICM"


def patient_of(path: Path) -> str:
    """The PatientID of a readable image, if it is DICOM and has one."""
    if not is_dicom(path):
        return ""
    from pydicom import dcmread

    return str(dcmread(path, force=True, stop_before_pixels=True).get("PatientID") or "").strip()


def open_dicom(path: Path) -> tuple[Any, np.ndarray]:
    """The file's attributes, and its stored values."""
    try:
        import pydicom
    except ImportError as error:
        raise InputError("DICOM needs pydicom. Run: pip install 'pydicom>=3'") from error

    scan = pydicom.dcmread(path, defer_size="1 MB", force=True)
    if "TransferSyntaxUID" not in scan.file_meta:
        syntaxes = pydicom.uid.ExplicitVRLittleEndian, pydicom.uid.ImplicitVRLittleEndian
        scan.file_meta.TransferSyntaxUID = syntaxes[bool(scan.original_encoding[0])]
    if "Rows" not in scan:
        raise InputError("this DICOM file holds no image. It may be a report or an index.")
    check_frames(int(scan.get("NumberOfFrames") or 1))
    check_size(scan.Rows, scan.Columns)
    try:
        return scan, scan.pixel_array  # pydicom turns YBR into RGB
    except RuntimeError as error:
        raise InputError(
            f"its compression ({scan.file_meta.TransferSyntaxUID.name}) could not be decoded. "
            "Export it uncompressed, or run: pip install 'pylibjpeg[all]'"
        ) from error


def read_dicom(path: Path) -> Levels:
    scan, stored = open_dicom(path)
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    if scan.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, scan)[..., :3]
        # Entries of 8 bits may be stored in words of 16 (PS3.3, C.7.6.3.1.5).
        has_8_bits = scan.RedPaletteColorLookupTableDescriptor[2] == 8 and colours.max() < 256
        return Levels(Levels(colours).to_bytes(GreyRange(0, 2**8 if has_8_bits else 2**16)))
    if stored.ndim == 3:
        return Levels(Levels(stored).to_bytes(GreyRange(0, 2**scan.BitsStored)))

    _lift_functional_groups(scan)
    inverted = scan.PhotometricInterpretation == "MONOCHROME1"
    padding = _padding(scan, stored)

    def levels_of(values: np.ndarray) -> Levels:
        return Levels(np.where(padding, np.inf if inverted else -np.inf, values), inverted)  # black

    rescaled = apply_modality_lut(stored, scan)
    values, grey_range = _grey_values(scan, stored, rescaled)
    if not grey_range:
        return levels_of(values)
    unwindowed = levels_of(rescaled) if stored.itemsize > 1 else None
    return Levels(levels_of(values).to_bytes(grey_range), unwindowed=unwindowed)


def _lift_functional_groups(scan: Any) -> None:
    """An enhanced file keeps its rescale and window in sequences, where pydicom does not look."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in scan.get(groups) or []:
            for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for attributes in group.get(name) or []:
                    scan.update(attributes)


def _grey_values(
    scan: Any, stored: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, GreyRange | None]:
    """The rescaled `values` after the file's own window, and their range if the file settles it."""
    from pydicom.pixels import apply_voi

    if scan.get("VOILUTSequence"):
        entries, first, bits = scan.VOILUTSequence[0].LUTDescriptor
        inputs = np.rint(values).clip(first, first + (entries or 2**16) - 1).astype(np.int64)
        return apply_voi(inputs, scan), GreyRange(0, 2**bits)
    if scan.get("WindowWidth") and scan.get("WindowCenter") is not None:
        return _windowed(scan, values), GreyRange(0, 255)
    if scan.get("Modality") == "CT":
        return values, _HOUNSFIELD
    if scan.get("ModalityLUTSequence"):
        return values, GreyRange(0, 2 ** scan.ModalityLUTSequence[0].LUTDescriptor[2])
    # "16 bits" often names only the container, so there the dataset's values decide.
    if scan.get("BitsStored", 16) < 16 and np.array_equal(values, stored):
        black = -(2 ** (scan.BitsStored - 1)) if scan.PixelRepresentation else 0
        return values, GreyRange(black, 2**scan.BitsStored)
    return values, None


def _windowed(scan: Any, values: np.ndarray) -> np.ndarray:
    """Window to 0..255. pydicom fills the range of the bits stored, so it is told of eight."""
    from pydicom import Dataset
    from pydicom.pixels import apply_windowing

    view = Dataset()
    view.PhotometricInterpretation = "MONOCHROME2"
    view.BitsStored = 8
    view.PixelRepresentation = 0
    view.WindowCenter = scan.WindowCenter
    view.WindowWidth = scan.WindowWidth
    narrow = float(np.ravel(scan.WindowWidth)[0]) < 1  # which LINEAR does not allow
    view.VOILUTFunction = scan.get("VOILUTFunction") or ("LINEAR_EXACT" if narrow else "LINEAR")
    return apply_windowing(values, view)


def _padding(scan: Any, stored: np.ndarray) -> np.ndarray:
    """Mark the pixels whose stored value means "outside the scan"."""
    value = scan.get("PixelPaddingValue")
    limit = scan.get("PixelPaddingRangeLimit")
    if value is None:
        return np.zeros(stored.shape, dtype=bool)
    ends = np.array([value, value if limit is None else limit]).astype(stored.dtype)
    return (ends.min() <= stored) & (stored <= ends.max())
