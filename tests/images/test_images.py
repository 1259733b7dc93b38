import struct
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from PIL import Image, TiffImagePlugin
from toy_images import COLOUR, GREY, WIDE, assert_shows, write_dicom

from cbmlib._images.decoding import read_image
from cbmlib._images.folders import find_images
from cbmlib.errors import InputError


def write_png(path, width, height, depth=8, colour_type=0, rows=b""):
    """For the files that Pillow cannot write."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = [struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA"])
def test_every_lossless_form_gives_the_same_array(tmp_path, suffix, mode):
    image = Image.fromarray(GREY).convert(mode)
    image.save(tmp_path / f"scan.{suffix}")
    assert_shows(tmp_path / f"scan.{suffix}", GREY)
    assert_shows(image, GREY)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("factor", [1, 4, 16, 64, 256, 257])
def test_deep_files_are_neither_white_nor_black(tmp_path, suffix, factor):
    Image.fromarray(WIDE * factor).save(tmp_path / f"scan.{suffix}")
    assert_shows(tmp_path / f"scan.{suffix}", GREY)


@given(arrays(np.uint8, (3, 5)))
def test_arrays_of_any_type_agree_however_dark(grey):
    for form in [grey, grey[..., None], grey.astype(np.uint16) * 257, grey.astype(int), grey / 255]:
        assert_shows(form, grey)


def test_deep_tiff_in_which_zero_is_white(tmp_path):
    Image.fromarray(65535 - WIDE * 257).save(tmp_path / "scan.tif", tiffinfo={262: 0})
    assert_shows(tmp_path / "scan.tif", GREY)


def test_sixteen_bit_colour_is_read_or_refused_but_never_black(tmp_path):
    def saved(factor):
        rows = (COLOUR.astype(np.uint16) * factor).astype(">u2")
        data = b"".join(b"\0" + row.tobytes() for row in rows)
        return write_png(tmp_path / "scan.png", 20, 12, 16, 2, data)

    assert_shows(saved(257), COLOUR)
    with pytest.raises(InputError, match="16-bit colour"):
        read_image(saved(16))


def test_what_is_transparent_turns_black():
    pixels = np.array([[[200, 100, 50, alpha] for alpha in (255, 51, 0)]], dtype=np.uint8)
    assert_shows(Image.fromarray(pixels), np.array([[[200, 100, 50], [40, 20, 10], [0, 0, 0]]]))


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
def test_exif_rotation_is_applied_once(tmp_path, suffix):
    exif = Image.Exif()
    exif[274] = 6  # turn clockwise to view
    Image.fromarray(COLOUR).save(tmp_path / f"plain.{suffix}")
    Image.fromarray(COLOUR).save(tmp_path / f"turned.{suffix}", exif=exif)
    plain = read_image(tmp_path / f"plain.{suffix}")
    assert_shows(tmp_path / f"turned.{suffix}", np.rot90(plain, -1))


@pytest.mark.parametrize(
    ("pixels", "photometric", "bits", "tags", "expected"),
    [
        (GREY, "MONOCHROME2", 8, {}, GREY),
        (WIDE * 16, "MONOCHROME2", 12, {}, GREY),
        (WIDE * 16, "MONOCHROME2", 16, {}, GREY),
        (4095 - WIDE * 16, "MONOCHROME1", 12, {}, GREY),
        (WIDE * 16, "MONOCHROME2", 12, {"WindowCenter": [2048, 9], "WindowWidth": [4096, 9]}, GREY),
        (
            WIDE + 900,
            "MONOCHROME2",
            12,
            {"RescaleSlope": 1, "RescaleIntercept": -1028, "WindowCenter": 0, "WindowWidth": 256},
            GREY,
        ),
        (COLOUR, "RGB", 8, {}, COLOUR),
        (np.dstack([GREY, GREY * 0 + 128, GREY * 0 + 128]), "YBR_FULL", 8, {}, GREY),
    ],
)
def test_dicom(tmp_path, pixels, photometric, bits, tags, expected):
    assert_shows(write_dicom(tmp_path / "IM0001", pixels, photometric, bits, tags), expected)


@pytest.mark.parametrize(("bits", "factor"), [(16, 257), (8, 1), (8, 256)])
def test_dicom_palette(tmp_path, bits, factor):
    table = np.random.default_rng(2).integers(0, 256, (256, 3), dtype=np.uint16)
    tags = {}
    for name, column in zip(["Red", "Green", "Blue"], table.T, strict=True):
        tags[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, bits]
        tags[f"{name}PaletteColorLookupTableData"] = (column * factor).astype("<u2").tobytes()
    assert_shows(write_dicom(tmp_path / "scan.dcm", GREY, "PALETTE COLOR", 8, tags), table[GREY])


def test_dicom_without_pydicom_says_what_to_install(tmp_path, monkeypatch):
    path = write_dicom(tmp_path / "scan.dcm", GREY)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(InputError, match="pip install"):
        read_image(path)


def test_several_frames_are_refused(tmp_path):
    frame = Image.fromarray(GREY)
    frame.save(tmp_path / "stack.tif", save_all=True, append_images=[frame, frame])
    for path in [tmp_path / "stack.tif", write_dicom(tmp_path / "clip.dcm", np.stack([GREY] * 3))]:
        with pytest.raises(InputError, match=f"{path.name}: it has 3 frames"):
            read_image(path)


def test_a_camera_jpeg_with_a_preview_is_one_image(tmp_path):
    frame = Image.fromarray(COLOUR)
    frame.save(tmp_path / "photo.jpg", "MPO", save_all=True, append_images=[frame.resize((5, 3))])
    assert read_image(tmp_path / "photo.jpg").shape == COLOUR.shape


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    with pytest.raises(InputError, match="limit of 80,000,000 pixels"):
        read_image(write_png(tmp_path / "slide.png", side, side))


def test_missing_and_broken_files_are_named(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "whole.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "whole.png").read_bytes()[:300])
    (tmp_path / "empty.png").touch()
    for name, cause in [("cut", "damaged"), ("empty", "empty"), ("gone", "no such file")]:
        with pytest.raises(InputError, match=f"{name}.png: .*{cause}"):
            read_image(tmp_path / f"{name}.png")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros((3, 8, 8)), "shape"),
        (np.zeros((0, 8)), "shape"),
        (np.full((2, 2), np.nan), "NaN"),
        (np.full((2, 2), -1.5), "between 0 and 1"),
        (None, "not NoneType"),
    ],
)
def test_bad_arrays(source, cause):
    with pytest.raises(InputError, match=cause):
        read_image(source)


def test_find_images(tmp_path):
    for name in ["b.PNG", "a/z.jpg", "._b.PNG", ".trash/c.png", "text/notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    write_dicom(tmp_path / "a" / "IM1", GREY)
    found = find_images([tmp_path / "._b.PNG", str(tmp_path)])
    assert found == [tmp_path / name for name in ["._b.PNG", "a/IM1", "a/z.jpg", "b.PNG"]]
    for paths, cause in [(["gone"], "no file or folder"), (["text"], "holds no"), ([], "at least")]:
        with pytest.raises(InputError, match=cause):
            find_images(tmp_path / name for name in paths)


@pytest.mark.real_data
def test_a_published_scan_is_black_outside_its_fan(real_data):
    path = next(real_data("breast").rglob("case005.png"))
    stored = np.asarray(Image.open(path))
    assert stored[stored[..., 3] == 0].max() == 255
    assert_shows(path, np.where(stored[..., 3:] == 0, 0, stored[..., :3]))


def test_dicom_without_a_preamble(tmp_path):
    whole = write_dicom(tmp_path / "a.dcm", GREY).read_bytes()
    (tmp_path / "b.dcm").write_bytes(whole[132:])
    assert_shows(tmp_path / "b.dcm", GREY)


def test_a_tiffs_thumbnail_is_no_frame(tmp_path):
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "a.tif", new=True) as file:
        for is_reduced, pixels in enumerate([GREY, GREY[::2, ::2]]):
            Image.fromarray(pixels).save(file, "tiff", tiffinfo={254: is_reduced})
            file.newFrame()
    assert_shows(tmp_path / "a.tif", GREY)


def test_a_fourth_stain_is_not_taken_for_transparency():
    stain = np.zeros_like(GREY)
    stain[:2, :2] = 255
    with pytest.raises(InputError, match="fourth channel"):
        read_image(np.dstack([COLOUR, stain]))
    soft_edge = np.roll(stain, 2) // 3
    assert read_image(np.dstack([stain | 3 * soft_edge] * 3 + [stain | soft_edge])).any()
