"""Choosing images to label, and reading the filled sheet back in with the table."""

from dataclasses import replace

import numpy as np
import openpyxl
import pytest
from PIL import Image
from tiny import toy_data, toy_fit
from toy_tables import write_spreadsheet

import cbmlib
from cbmlib import Concept, InputError, Schema
from cbmlib.workbench.tables.reader import inspect_table

DATA = toy_data(30)
FEW = DATA.hide_concepts(0.4)


@pytest.fixture(scope="module")
def model():
    return toy_fit(FEW, method="cbm", frozen=True)


@pytest.fixture
def table(tmp_path):
    """A half-filled table with its own column names, whose image cells lack the extension."""
    for name, pixels in zip(DATA.ids, DATA.images, strict=True):
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    frame = FEW.to_frame().reset_index().rename(columns={"image": "File", "label": "Diagnosis"})
    frame.to_csv(tmp_path / "cases.csv", index=False)
    return {"path": tmp_path / "cases.csv", "image": "File", "label": "Diagnosis"}


def words(data):
    return data.to_frame().reset_index(drop=True)


def test_it_names_distinct_unlabelled_images_and_gives_no_guess(model):
    sheet = cbmlib.suggest(model, FEW, n=8)
    assert list(sheet) == ["image", "label", *DATA.schema.names]
    assert sheet["image"].nunique() == 8 and not FEW.labeled[sheet["image"].astype(int)].any()
    assert sheet[DATA.schema.names].isna().all(axis=None)
    assert cbmlib.suggest(model, FEW, n=3).equals(sheet[:3])
    assert len(cbmlib.suggest(model, FEW, n=10**9)) == (~FEW.labeled).sum()


def test_a_partly_labelled_image_keeps_its_labels(model):
    data = DATA.hide_concepts(0.5, by="entry")
    sheet = cbmlib.suggest(model, data, n=30)
    codes = np.column_stack([sheet[name].cat.codes for name in data.schema.names])
    assert np.array_equal(codes, data.concepts[sheet["image"].astype(int)])
    assert len(sheet) == (data.concepts < 0).any(axis=1).sum()


@pytest.mark.parametrize(
    ("data", "n", "message"),
    [(DATA, 5, "Every concept"), (FEW, 0, "1 or more"), (FEW, 2.5, "whole"), ("x", 5, "dataset")],
)
def test_bad_requests_are_refused(model, data, n, message):
    with pytest.raises(InputError, match=message):
        cbmlib.suggest(model, data, n)


def test_a_black_box_and_an_existing_file_are_refused(model, tmp_path):
    with pytest.raises(InputError, match="black box"):
        cbmlib.suggest(toy_fit(FEW, method="blackbox"), FEW)
    (tmp_path / "next.csv").write_text("an hour of work")
    with pytest.raises(InputError, match="exists"):
        cbmlib.suggest(model, FEW, out=tmp_path / "next.csv")
    assert (tmp_path / "next.csv").read_text() == "an hour of work"


def test_a_workbook_offers_the_values_and_keeps_text_as_text(model, tmp_path):
    schema = Schema(["=red", Concept("tone", ("=1", "a,b", "c")), "label", "stripes"])
    data = replace(FEW, schema=schema, classes=("=SUM(A1)", "b", "c"))
    cbmlib.suggest(model, data, 12, tmp_path / "next.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "next.xlsx").active
    assert all(cell.data_type != "f" for row in sheet for cell in row)
    assert [cell.value for cell in sheet[1]][2:5] == ["=red", "tone", "label (concept)"]
    assert sheet["D2"].number_format == "@"
    menus = {str(menu.sqref): menu.formula1 for menu in sheet.data_validations.dataValidation}
    assert menus == dict.fromkeys(["C2:C13", "E2:E13", "F2:F13"], '"no,yes"')


@pytest.mark.parametrize("name", ["next.xlsx", "next.csv", "next.tsv"])
def test_the_filled_sheet_reads_back_in_with_the_table(model, table, tmp_path, name):
    before = cbmlib.read_table(**table)
    sheet = cbmlib.suggest(model, before, 5, tmp_path / name)
    with pytest.warns(UserWarning, match="adds no label"):
        assert words(cbmlib.read_table(**table, more_labels=tmp_path / name)).equals(words(before))

    rows = [before.ids.index(image) for image in sheet["image"]]
    sheet[DATA.schema.names] = words(DATA).loc[rows, DATA.schema.names].to_numpy()
    write_spreadsheet(sheet[::-1], tmp_path / name)
    expected = words(FEW)
    expected.loc[rows] = words(DATA).loc[rows]
    assert words(cbmlib.read_table(**table, more_labels=tmp_path / name)).equals(expected)


def test_a_blind_sheet_tells_nothing_and_still_finds_its_rows(model, table, tmp_path):
    before = cbmlib.read_table(**table).hide_concepts(0.7, by="entry")
    out = tmp_path / "sent" / "next.xlsx"
    plain, sheet = cbmlib.suggest(model, before, 30), cbmlib.suggest(model, before, 30, out, True)
    assert list(sheet) == ["image", *before.schema.names] and sheet["image"].is_monotonic_increasing
    answers = sheet[before.schema.names].astype(object)
    assert set(answers.fillna("").to_numpy().flat) == {"", "?"}
    assert answers.notna().sum().tolist() == plain[before.schema.names].notna().sum().tolist()

    # The expert knows each image by its copy alone.
    copies = [np.asarray(Image.open(out.parent / f"next-images/{c}.png")) for c in sheet["image"]]
    rows = [[np.array_equal(copy, image) for image in DATA.images].index(True) for copy in copies]
    assert {before.ids[row] for row in rows} == set(plain["image"])
    sheet[DATA.schema.names] = words(DATA).loc[rows, DATA.schema.names].to_numpy()
    write_spreadsheet(sheet, out)
    expected = words(FEW)
    expected.loc[rows] = words(DATA).loc[rows]
    with pytest.warns(UserWarning, match="no row for"):  # the copies, which lie among the images
        after = cbmlib.read_table(**table, more_labels=out)
    assert words(after).equals(expected)


BLANK, FILLED = np.flatnonzero(~FEW.labeled)[:2], np.flatnonzero(FEW.labeled)[0]
SAID = ["no", "yes"][FEW.concepts[FILLED, 0]]


def test_sheets_as_people_save_them_add_up(table, tmp_path):
    typed = f"For Monday\n\nIMAGE;Red;notes\n{BLANK[0]}.PNG; Yes ;hard\n;;\n{FILLED};{SAID};\n"
    (tmp_path / "a.csv").write_text(typed, encoding="utf-16")
    (tmp_path / "b.csv").write_text(f"File,red,tone\n{BLANK[0]},1,\n{BLANK[1]},?,Dark\n")
    with pytest.warns(UserWarning, match="In a.csv: Left out 'notes'"):
        data = cbmlib.read_table(**table, more_labels=[tmp_path / "a.csv", tmp_path / "b.csv"])
    expected = words(FEW)
    expected.loc[BLANK[0], "red"], expected.loc[BLANK[1], "tone"] = "present", "dark"
    assert words(data).equals(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"image,red\n{FILLED},{'no' if SAID == 'yes' else 'yes'}", "contradicts"),
        (f"image,label\n{FILLED},other", "column 'Diagnosis': 'other' contradicts"),
        (f"image,red\n{BLANK[0]},yse", "In more.csv: Row 2, column 'red': 'yse'"),
        (f"image,redd\n{BLANK[0]},yes", "'redd' meant as 'red'"),
        ("image,red\nstranger.png,yes", "stranger.png is not in the table"),
        ("image,red\nnowhere.png,yes", "there is no 'nowhere.png'"),
        (f"image,red\n{BLANK[0]},yes\n{BLANK[0]},no", "Keep one row"),
        ("image,red\nscan-0123456789ab-012345,yes", "no image of the table has the code"),
        ("red,blue\nyes,no", "no column 'image'"),
        (None, "Cannot read"),
    ],
)
def test_a_fault_in_a_sheet_is_named(table, tmp_path, text, message):
    Image.new("L", (8, 8)).save(tmp_path / "stranger.png")
    if text:
        (tmp_path / "more.csv").write_text(text)
    found = inspect_table(**table, more_labels=tmp_path / "more.csv")
    assert found.dataset is None
    assert message in found.describe_problems() and "more.csv" in found.describe_problems()


def test_a_sheet_of_ours_is_read_as_utf8_whatever_the_tables_code_page(table, tmp_path):
    text = table["path"].read_text().replace("red", "край")
    table["path"].write_text(text, encoding="cp1251")
    (tmp_path / "next.csv").write_text(f"image,край\n{BLANK[0]},yes", encoding="utf-8-sig")
    data = cbmlib.read_table(**table, encoding="cp1251", more_labels=tmp_path / "next.csv")
    assert words(data).loc[BLANK[0], "край"] == "present"


def test_each_class_gets_its_share_of_the_labels_whatever_the_model(model):
    data = replace(toy_data(80), labels=np.repeat([0, 1, 2], [10, 20, 50]))
    is_labelled = np.isin(range(80), range(30, 40))  # ten, all of the largest class
    data = replace(data, concepts=np.where(is_labelled[:, None], data.concepts, -1))
    assert cbmlib.suggest(model, data, 6)["label"].value_counts().to_dict() == {"a": 2, "b": 4}
    sheet = cbmlib.suggest(model, data, 30)
    assert sheet["label"].value_counts().to_dict() == {"a": 5, "b": 10, "c": 15}
    assert not sheet["image"].astype(int).groupby(sheet["label"]).is_monotonic_increasing.any()
    assert sheet.equals(cbmlib.suggest(toy_fit(DATA), data, 30))
