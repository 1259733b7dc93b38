"""Near misses in file names, images with no row, and copies of a picture."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageDraw
from toy_images import write_dicom
from toy_tables import draw, save, with_images

from cbmlib._images.copies import originals
from cbmlib.workbench.tables.reader import inspect_table


@pytest.mark.parametrize(
    ("cell", "file"),
    [
        ("12", "0012.png"),
        ("012.png", "12.png"),
        ("7/scan_3.png", "007/scan_03.png"),
        ("left%20side.png", "left side.png"),
        ("3fa85f64-scan.png", "scan.png"),
        ("scan.jpg", "scan_jpg.rf.0a1b2c3d4e5f.jpg"),
        ("scan.png", "scan.jpg.png"),
        ("scan.png?size=full", "scan.png"),
    ],
)
def test_an_unambiguous_near_miss_is_matched_with_a_warning(tmp_path, cell, file):
    draw(tmp_path, file, "1000.png")
    notes = with_images(tmp_path, cell, "1000.png")
    assert notes.dataset.ids == [file, "1000.png"]
    assert "In 1 row the name differs" in notes.warnings[0] and file in notes.warnings[0]


def test_an_exports_folders_and_prefix_together(tmp_path):
    draw(tmp_path, "all/a.png", "all/b.png")
    notes = with_images(tmp_path, "/upload/2/3fa85f64-a.png", "/upload/2/9c0de1f2-b.png")
    assert f"--images {tmp_path / 'all'}" in notes.problems[0]
    assert inspect_table(tmp_path / "cases.csv", tmp_path / "all").dataset.ids == ["a.png", "b.png"]


def test_a_near_miss_is_not_matched_if_it_is_in_doubt(tmp_path):
    draw(tmp_path, "05.png", "005.png", "08.png", "1.5.png", "x.png")
    problems = with_images(tmp_path, "5", "8", "08", "1.05", "20240102-x.png").problems
    assert "'5' could be any of 005.png, 05.png" in problems[0]
    assert ["there is no" in problem for problem in problems[1:]] == [True] * 3


@pytest.mark.parametrize(
    ("cell", "file"),
    [
        ("scan.png", "later/scan.png"),
        ("scan.jpg", "scan.png"),
        ("scan.png", "scan (copy).png"),
        ("left_braest.png", "left_breast.png"),
    ],
)
def test_other_near_misses_are_named(tmp_path, cell, file):
    draw(tmp_path, file, "other.png")
    (problem,) = with_images(tmp_path, cell, "other.png").problems
    assert f"Did you mean {file!r}?" in problem


def test_another_rows_image_is_not_offered(tmp_path):
    draw(tmp_path, "scan_101.png")
    assert "Did you mean" not in with_images(tmp_path, "scan_101.png", "scan_102.png").problems[0]


def test_a_folder_too_deep_is_matched_by_the_longest_end(tmp_path):
    names = [f"{patient}/first/ap.png" for patient in "pq"]
    draw(tmp_path / "study", *names)
    table = save(tmp_path, f"image,label\nstudy/{names[0]},a\nstudy/{names[1]},b\n")
    assert inspect_table(table, tmp_path / "study").dataset.ids == names


def test_images_with_no_row(tmp_path):
    draw(tmp_path, "all/p/a.png", "all/q/b.png", "all/r/c.png", "all/p/a_mask.png", "all/._a.png")
    draw(tmp_path, "figures/plot.png")
    table = save(tmp_path, "image,label,mask\nall/p/a.png,x,a_mask.png\nall/q/b.png,y,\n")
    assert f"no row for 1 image in {tmp_path / 'all'}: all/r/c.png." in str(inspect_table(table))


def synthetic_scan(seed, lesion=None):
    """A bright fan on black, filled with a texture, and perhaps with a small dark spot."""
    texture = np.random.default_rng(seed).integers(60, 200, (30, 40), dtype=np.uint8)
    fan = Image.new("L", (400, 300))
    ImageDraw.Draw(fan).pieslice((-80, -280, 480, 280), 50, 130, fill=255)
    scan = Image.composite(Image.fromarray(texture).resize(fan.size), fan, fan)
    if lesion:
        ImageDraw.Draw(scan).circle(lesion, 7, fill=0)
    return scan


@pytest.mark.parametrize(
    ("size", "quality"), [((400, 300), 50), ((150, 112), 80), ((224, 224), 90)]
)
def test_a_copy_saved_in_another_way_is_caught(tmp_path, size, quality):
    for seed in range(3):
        synthetic_scan(seed).save(tmp_path / f"{seed}.png")
    synthetic_scan(0).resize(size).save(tmp_path / "copy.jpg", quality=quality)
    data = with_images(tmp_path, 0, 1, "copy", 2).dataset
    assert data.patient_ids.tolist() == [0, 1, 0, 2] and data.is_copy == [False, False, True, False]


@pytest.mark.parametrize("pose", list(Image.Transpose))
def test_a_mirrored_or_turned_copy_stays_with_its_original(tmp_path, pose):
    for seed in range(2):
        synthetic_scan(seed).save(tmp_path / f"{seed}.png")
    synthetic_scan(0).transpose(pose).save(tmp_path / "copy.jpg")
    assert with_images(tmp_path, 0, 1, "copy").dataset.patient_ids.tolist() == [0, 1, 0]
    assert "has another class" in with_images(tmp_path, 0, "copy", 1).problems[0]


def test_a_rare_pair_with_two_classes_is_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr("cbmlib.workbench.tables.grouping._RARE_SLIPS", 0.2)
    draw(tmp_path, "a.png", "b.png", shade=9)
    draw(tmp_path, "c.png", "d.png")
    draw(tmp_path, "e.png", shade=0)
    notes = with_images(tmp_path, *"abcde")
    assert notes.cells.column("image") == [*"cde"]
    assert notes.dataset.ids == ["c.png", "d.png", "e.png"]
    assert notes.dataset.patient_ids.tolist() == [0, 1, 0]


def test_a_copy_follows_its_original_out_of_training_and_shares_its_findings(tmp_path):
    draw(tmp_path, "a.png", "b.bmp", shade=9)
    draw(tmp_path, "c.png", "d.png")
    text = "image,label,split,halo\na,x,train,yes\nb,x,test,\nc,y,train,no\nd,x,train,no\n"
    data = inspect_table(save(tmp_path, text)).dataset
    assert data.splits == ["test", "test", "train", "train"]
    assert data.concepts[:, 0].tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("form", ["{}_{}.png", "patient{}/{}.png"])
def test_patients_in_the_files_names_are_asked_about(tmp_path, form):
    names = [form.format(100 + i // 2, ["left", "right"][i % 2]) for i in range(24)]
    draw(tmp_path, *names)
    rows = [[name, "ab"[i // 2 % 2]] for i, name in enumerate(names)]
    table = save(tmp_path, [["image", "label"], *rows])
    assert "--patient file-names" in inspect_table(table).problems[0]
    data = inspect_table(table, patient="file-names").dataset
    assert data.patient_ids.tolist() == [i // 2 for i in range(24)]


@pytest.mark.parametrize(
    ("ids", "expected"), [("AABBCD", [0, 0, 1, 1, 2, 3]), ("AAAAAA", range(6))]
)
def test_dicom_names_the_patients_unless_all_have_one_id(tmp_path, ids, expected):
    for row, name in enumerate(ids):
        pixels = np.asarray(synthetic_scan(row))
        write_dicom(tmp_path / f"{row}.dcm", pixels, tags={"PatientID": name})
    assert with_images(tmp_path, *range(6)).dataset.patient_ids.tolist() == list(expected)


def test_masks_are_not_taken_for_absent_scans(tmp_path):
    draw(tmp_path, "masks/a.png", "masks/b.png")
    assert "not their masks" in with_images(tmp_path, "scans/a.png", "scans/b.png").problems[0]


def test_scans_that_share_a_frame_are_not_copies(tmp_path):
    scans = [synthetic_scan(seed) for seed in range(20)]
    scans += [synthetic_scan(0, lesion) for lesion in [(200, 150), (160, 200)]]
    for number, scan in enumerate(scans):
        scan.save(tmp_path / f"{number}.png")
    notes = with_images(tmp_path, *range(len(scans)))
    assert len(notes.dataset) == 22 and notes.dataset.is_copy is None


def test_copies_are_found_far_apart_without_a_matrix_of_all_pairs():
    thumbnails = np.random.default_rng(0).integers(0, 250, (12_000, 24, 24), dtype=np.uint8)
    thumbnails[[5_000, 11_999]] = thumbnails[3] + 2
    tracemalloc.start()
    first = originals(thumbnails)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert {row: first[row] for row in np.flatnonzero(first != range(12_000))} == {
        5_000: 3,
        11_999: 3,
    }
    assert peak < len(thumbnails) ** 2 / 4


def test_two_eyes_are_noticed_in_any_order_and_numbers_within_a_class_are_not(tmp_path):
    eyes = [f"{i % 11}_{['od', 'os'][i // 11]}.png" for i in range(22)]
    by_class = [f"{'ab'[i % 2]} ({i // 2}).png" for i in range(22)]
    draw(tmp_path, *eyes, *by_class)
    assert "file-names" in with_images(tmp_path, *eyes).problems[0]
    assert with_images(tmp_path, *by_class).dataset


def test_a_copy_keeps_a_finding_of_its_own(tmp_path):
    draw(tmp_path, "a.png", "b.png", shade=9)
    draw(tmp_path, "c.png")
    data = inspect_table(save(tmp_path, "image,label,halo\na,x,yes\nb,x,no\nc,y,no\n")).dataset
    assert data.concepts[:, 0].tolist() == [1, 0, 0]
