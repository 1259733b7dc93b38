"""ROIs in a table, in a further sheet, and on the command line."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from tiny import spotted_data
from toy_tables import write_codebook

import cbmlib
from cbmlib.workbench.tables.reader import inspect_table


@pytest.fixture
def read(tmp_path):
    """Reads a table of 60 x 40 px images that has these cells in one more column."""
    mask = np.zeros((40, 60), np.uint8)
    mask[5:9, 10:20] = 255
    (tmp_path / "masks").mkdir()
    Image.fromarray(mask).save(tmp_path / "masks/m.png")
    Image.fromarray(mask[:20]).save(tmp_path / "masks/small.png")

    def run(cells, title="roi", **options):
        rows = range(len(cells))
        for row in rows:
            pixels = np.random.default_rng(row).integers(256, size=(40, 60), dtype=np.uint8)
            Image.fromarray(pixels).save(tmp_path / f"{row}.png")
        table = {"image": [f"{row}.png" for row in rows], "label": ["ab"[row % 2] for row in rows]}
        table |= {"halo": [row // 2 % 2 for row in rows], title: cells}
        pd.DataFrame(table).to_csv(tmp_path / "cases.csv", index=False)
        return inspect_table(tmp_path / "cases.csv", **options)

    return run


def texts(notes):
    return [str(roi or "") for roi in notes.dataset.rois or []]


@pytest.mark.parametrize(("title", "options"), [(" ROI ", {}), ("where", {"roi": "Where"})])
def test_clicks_boxes_and_masks_as_people_type_them(read, tmp_path, title, options):
    cells = ["12 8", "(12.5, 8)", "[1; 2; 30; 41]", "Masks\\M.PNG", "", "n/a", "-"]
    notes = read(cells, title, **options)
    assert texts(notes) == [
        "12 8",
        "12.5 8",
        "1 2 30 41",
        str(tmp_path / "masks/m.png"),
        "",
        "",
        "",
    ]
    assert notes.dataset.schema.names == ["halo"] and "4 images marked" in repr(notes)
    assert notes.dataset.rois[2].pixels(40, 60).sum() == 29 * 38


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("8 55", "outside its image, which is 60 px wide and 40 px high"),
        ("-1 5", "outside its image"),
        ("10 10 90 30", "outside its image"),
        ("61 10 63 30", "outside its image"),
        ("30 20 10 10", "not a width and a height"),
        ("12", "is no ROI"),
        ("lost.png", "no mask 'lost.png'"),
        ("masks/small.png", "is 60 by 20 px"),
        ("3.png", "the image itself"),
    ],
)
def test_a_faulty_roi_is_a_problem_with_its_row(read, cell, message):
    (problem,) = read(["1 2", "30 4", "55 36", cell]).problems
    assert problem.startswith("Row 5, column 'roi'") and message in problem


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["yes", "no", "", "yes"], {}),
        (["3", "2", "3", "2"], {}),
        (["upper outer", "lower inner"] * 2, {}),
        (["(1, 2)", "(2, 3)"] * 3, {}),
        (["1 2", "3 4", "5 6", "7 8"], {"concepts": ["roi"]}),
    ],
)
def test_a_column_named_roi_that_was_a_concept_stays_one(read, cells, options):
    data = read(cells, **options).dataset
    assert "roi" in data.schema.names and data.rois is None


def test_they_can_be_left_unused_and_are_never_taken_from_a_decimal_comma(read):
    assert read(["1 2", "3 4", "5 6", "999 8"], roi="none").dataset.rois is None
    sizes = ["12,5", "3,25", "47,1", "9,9"]
    assert "decimal comma" in read(sizes).problems[0]
    assert texts(read(sizes, roi="roi"))[0] == "12 5"


def test_a_codebook_declares_the_column(read, tmp_path):
    cells, codebook = ["1 2", "", "3 4 5 6", ""], tmp_path / "codebook.toml"
    write_codebook(read(cells, "where", roi="where"), codebook)
    assert texts(read(cells, "where", codebook=codebook)) == cells
    assert read(cells, "where", codebook=codebook, roi="none").dataset.rois is None
    codebook.write_text(codebook.read_text().replace('role = "roi"', 'role = "ignored"'))
    assert read(cells, "where", codebook=codebook).dataset.rois is None


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize(
    ("title", "first", "options"),
    [("notes", "", {}), ("roi", "1 2", {}), ("at", "1 2", {"roi": "at"})],
)
def test_a_further_sheet_brings_rois(read, tmp_path, title, first, options, declared):
    cells, sheet = [first, "", "", ""], tmp_path / "next.csv"
    if declared:
        write_codebook(read(cells, title, **options), tmp_path / "codebook.toml")
        options = {"codebook": tmp_path / "codebook.toml"}
    sheet.write_text('image,roi\n2.png,5 6\n0.png,"(1, 2)"\n1.png,\n')
    assert texts(read(cells, title, more_labels=sheet, **options)) == ["1 2", "", "5 6", ""]
    sheet.write_text("image,roi\n2.png,500 6\n")
    (problem,) = read(cells, title, more_labels=sheet, **options).problems
    assert "row 2 of next.csv" in problem and "outside its image" in problem


def test_from_a_table_to_a_corrected_place_on_the_command_line(command, tmp_path):
    data = spotted_data(40, "click").hide_concepts(0.5)
    table = data.to_frame().assign(where=[str(roi or "") for roi in data.rois])
    table.to_csv(tmp_path / "cases.csv")
    for name, pixels in zip(data.ids, data.images, strict=True):
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    run, small = tmp_path / "run", ["--backbone", "test_resnet", "--setting", "pretrained=false"]
    assert "20 images marked" in command("inspect", tmp_path / "cases.csv", "--roi", "where")[1]
    words = ["train", tmp_path / "cases.csv", "--roi", "where", "--frozen", "--epochs", 2, *small]
    assert command(*words, "--out", run)[0] == 0 and cbmlib.load(run).locates
    said = [command("predict", run, tmp_path / "0.png", "--roi", roi) for roi in ("5 5", "60,40")]
    assert said[0][0] == 0 and said[0] != said[1]
    assert "one image" in command("predict", run, tmp_path, "--roi", "5 5")[1]
    assert command("suggest", run, "--out", tmp_path / "next.csv")[0] == 0
    assert list(pd.read_csv(tmp_path / "next.csv"))[:3] == ["image", "label", "roi"]
    assert command("report", run, "--out", tmp_path / "report.html")[0] == 0
    assert "The box is" in (tmp_path / "report.html").read_text()
