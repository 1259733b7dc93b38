"""The same tissue gets the same grey in every image of a dataset, and at prediction."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from tiny import toy_backbone, toy_data, toy_fit
from toy_images import GREY, WIDE, assert_shows, write_dicom

import cbmlib
from cbmlib import InputError
from cbmlib._images.decoding import read_image
from cbmlib._images.per_image import read_per_image

pydicom = pytest.importorskip("pydicom")
TISSUE = (5, 5)


def dataset(images):
    count = len(images)
    labels, concepts = np.arange(count) % 2, np.zeros((count, 1))
    return cbmlib.Dataset(images, labels, concepts, cbmlib.Schema(["halo"]), ("a", "b"))


def deep(brightest, hot_pixel=None, kind=np.uint16):
    image = np.linspace(1, brightest, 400).astype(kind).reshape(20, 20)
    image[TISSUE] = 801
    if hot_pixel:
        image[0, 0] = hot_pixel
    return image


def item(**attributes):
    group = pydicom.Dataset()
    group.update(attributes)
    return [group]


def table(descriptor, values):
    (lut,) = item()
    lut.add_new("LUTDescriptor", "US", descriptor)
    lut.add_new("LUTData", "OW", np.asarray(values, "<u2").tobytes())
    return [lut]


def test_a_dark_scan_a_bright_one_and_a_hot_pixel_agree_in_every_part_of_a_dataset(tmp_path):
    paths = [tmp_path / f"{number}.png" for number in range(3)]
    for path, image in zip(paths, [deep(1000), deep(4000), deep(1000, 60_000)], strict=True):
        Image.fromarray(image).save(path)
    data = dataset(paths)
    parts = [data.subset([row]).hide_concepts(0) for row in range(3)]
    assert [part.image(0)[TISSUE][0] for part in parts] == [801 // 16] * 3


def test_signed_values_share_their_black():
    air = deep(1000, kind=np.int16)
    air[-3:] = -1000
    data = dataset([air, deep(2000, kind=np.int16)])
    assert [data.image(row)[TISSUE][0] for row in (0, 1)] == [1801 // 16] * 2


def test_one_pixel_does_not_change_a_lone_image():
    assert read_image(deep(1000, 4000))[TISSUE][0] == read_image(deep(1000))[TISSUE][0]


def test_a_saved_model_sees_a_dark_scan_as_its_training_set_would_have(tmp_path):
    data = toy_data(16)
    twelve_bits = [image[..., 0].astype(np.uint16) * 16 + 3 for image in data.images]
    toy_fit(dataset(twelve_bits), method="blackbox", epochs=1).save(tmp_path)
    model = cbmlib.load(tmp_path, backbone=toy_backbone(), device="cpu")
    dark = deep(1000)
    found, expected = model.class_probabilities([dark, (dark // 16).astype(np.uint8)])
    np.testing.assert_allclose(found, expected, atol=1e-6)
    with pytest.raises(InputError, match="uses 16 bits, and the training images 12"):
        model.predict(deep(60_000))


@pytest.mark.parametrize("frozen", [False, True])
def test_a_model_of_8_bit_images_does_not_guess_a_deeper_ones_scale(frozen):
    with pytest.raises(InputError, match=r"uses 12 bits.*grey window"):
        toy_fit(toy_data(16), epochs=1, frozen=frozen).predict(deep(4000))


def test_bits_stored_set_the_scale_of_a_dark_dicom(tmp_path):
    path = write_dicom(tmp_path / "scan.dcm", WIDE * 4 + 1, bits=12)
    assert_shows(path, GREY // 4)
    np.testing.assert_array_equal(read_per_image(path)[..., 0], GREY)


@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_without_a_window_the_rescale_counts_and_padding_is_black(tmp_path, modality):
    paths = []
    for slope, intercept, brightest, padding in [(1, -1000, 1020, -2000), (2, -1024, 1400, 3000)]:
        stored = np.linspace(0, brightest, 400).astype(np.int16).reshape(20, 20)
        stored[TISSUE], stored[:2] = -intercept // slope, padding
        tags = {"Modality": modality, "RescaleSlope": slope, "RescaleIntercept": intercept}
        tags["PixelPaddingValue"] = padding
        paths.append(write_dicom(tmp_path / f"{slope}.dcm", stored, bits=16, tags=tags))
    first, second = map(dataset(paths).image, (0, 1))
    assert first[TISSUE][0] == second[TISSUE][0] == pytest.approx(64, abs=10)
    assert not first[:2].any() and not second[:2].any()


def test_padding_is_black_where_the_lowest_value_is_white(tmp_path):
    tags = {"PixelPaddingValue": 0, "PixelPaddingRangeLimit": 20}
    path = write_dicom(tmp_path / "scan.dcm", GREY, "MONOCHROME1", tags=tags)
    assert_shows(path, np.where(GREY <= 20, 0, 255 - GREY))


def test_a_voi_table(tmp_path):
    tags = {"VOILUTSequence": table([256, 1500, 12], np.arange(256)[::-1] * 16)}
    assert_shows(write_dicom(tmp_path / "scan.dcm", WIDE + 1500, bits=12, tags=tags), 255 - GREY)


def test_a_modality_table(tmp_path):
    tags = {"ModalityLUTSequence": table([256, 0, 16], np.arange(256)[::-1] * 256)}
    assert_shows(write_dicom(tmp_path / "scan.dcm", GREY, tags=tags), 255 - GREY)


def test_a_sigmoid_window(tmp_path):
    tags = {"WindowCenter": 100, "WindowWidth": 80, "VOILUTFunction": "SIGMOID"}
    shown = read_image(write_dicom(tmp_path / "scan.dcm", WIDE, bits=12, tags=tags))[..., 0]
    np.testing.assert_allclose(shown, 255 / (1 + np.exp(-4 * (GREY - 100.0) / 80)), atol=1)


@pytest.mark.parametrize(
    "groups", ["SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"]
)
def test_a_rescale_and_a_window_in_functional_groups(tmp_path, groups):
    transforms = item(
        PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=-1028),
        FrameVOILUTSequence=item(WindowCenter=0, WindowWidth=256),
    )
    assert_shows(
        write_dicom(tmp_path / "scan.dcm", WIDE + 900, bits=12, tags={groups: transforms}), GREY
    )


def test_a_declared_window_takes_the_place_of_a_ct_files_own(tmp_path):
    tags = {"RescaleSlope": 1, "RescaleIntercept": -1024, "WindowCenter": -600, "WindowWidth": 1500}
    scan = write_dicom(tmp_path / "ct.dcm", WIDE + 924, bits=12, tags=tags)
    data = replace(dataset([scan, GREY]), grey_window=(-100, 156))
    assert (data.image(0)[..., 0] == GREY).all() and (data.image(1)[..., 0] == GREY).all()
    assert (dataset([scan]).image(0) > 200).all()
