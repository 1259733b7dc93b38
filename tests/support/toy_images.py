"""Synthetic pixels, and a DICOM file that holds them."""

import numpy as np
import pytest

from cbmlib._images.decoding import read_image

GREY = np.random.default_rng(0).integers(0, 256, (12, 20), dtype=np.uint8)
COLOUR = np.random.default_rng(1).integers(0, 256, (12, 20, 3), dtype=np.uint8)
WIDE = GREY.astype(np.uint16)


def assert_shows(source, expected):
    image = read_image(source)
    assert image.dtype == np.uint8 and image.flags.writeable and image.flags.c_contiguous
    np.testing.assert_array_equal(image, np.dstack([expected] * (3 if expected.ndim == 2 else 1)))


def write_dicom(path, pixels, photometric="MONOCHROME2", bits=8, tags=()):
    pydicom = pytest.importorskip("pydicom")
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(pixels, photometric, bits)
    scan.update(dict(tags))
    scan.save_as(path, enforce_file_format=True)
    return path
