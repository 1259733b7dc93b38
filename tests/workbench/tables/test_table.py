import csv
import json
import subprocess
import sys
import unicodedata
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_tables import as_text, draw, save, save_workbook, with_column, with_images

from cbmlib.errors import InputError
from cbmlib.workbench.tables import cells, recoding
from cbmlib.workbench.tables.reader import inspect_table, read_table
from cbmlib.workbench.tables.table_files import not_a_table

pytestmark = pytest.mark.filterwarnings("ignore:The table has no row for")
ROWS = [
    ["image", "label", "patient", "halo", "shape"],
    ["0.png", "bénin", "001", "yes", "œuf, plat"],
    ["1.png", "malin", "1", "no", ""],
    ["2.png", "bénin", "1", "", "none"],
    ["3.png", "malin", "1.10", "", ""],
]


def assert_clean(data):
    assert data.ids == ["0.png", "1.png", "2.png", "3.png"]
    assert (data.classes, data.labels.tolist()) == (("bénin", "malin"), [0, 1, 0, 1])
    assert data.patients == ["001", "1", "1", "1.10"]
    assert data.schema.bit_names == ["halo", "shape=none", "shape=œuf, plat"]
    assert data.concepts.tolist() == [[1, 1], [0, -1], [-1, 0], [-1, -1]]


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    draw(folder, *(f"{i}.png" for i in range(40)))
    return folder


CLEAN = as_text(ROWS)
FORMS = {
    "clean": CLEAN,
    "semicolons": as_text(ROWS, delimiter=";"),
    "bars": as_text(ROWS, delimiter="|"),
    "quoted": as_text(ROWS, quoting=csv.QUOTE_ALL, lineterminator="\r\n"),
    "old mac": as_text(ROWS, lineterminator="\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "unicode text": as_text(ROWS, delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "loose accents": unicodedata.normalize("NFD", CLEAN),
    "title": "sep=;\nScans, by image, label, and a, b, c\nimage\n\n" + as_text(ROWS, delimiter=";"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,,\n \n"),
    "margins": as_text([["", *row, ""] for row in ROWS]),
    "spaces": as_text([[f" {cell}\xa0" for cell in row] for row in ROWS]),
    "header case": CLEAN.replace("image,label,patient", "IMAGE,Label,Patient"),
    "header again": as_text([*ROWS[:3], ROWS[0], *ROWS[3:]]),
    "full stops": CLEAN.replace("malin,1,no", "malin.,1,No."),
    "exponents": CLEAN.replace("yes", "1.00E+00"),
    "wide letters": CLEAN.replace("yes", "ｙｅｓ"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_every_way_to_save_reads_the_same(tmp_path, form):
    draw(tmp_path, *(row[0] for row in ROWS[1:]))
    assert_clean(read_table(save(tmp_path, FORMS[form])))


def test_a_code_page_is_read_once_it_is_named(tmp_path):
    draw(tmp_path, *(row[0] for row in ROWS[1:]))
    assert_clean(read_table(save(tmp_path, CLEAN.encode("cp1252")), encoding="cp1252"))


def test_a_workbook_with_a_title_and_other_sheets(scans, tmp_path):
    rows = [["Study"], [], *([None, *row] for row in ROWS)]
    rows[3][4], rows[4][4] = True, 0.0
    path = save_workbook(tmp_path, {"Key": [["image", "the file"], ["a", "b"]], "Cases": rows})
    assert_clean(read_table(path, scans))


def test_two_sheets_of_cases_need_a_choice(scans):
    path = save_workbook(scans, {"Old": ROWS[:3], "New": ROWS})
    with pytest.raises(InputError, match="'Old', 'New'.*Name the one"):
        read_table(path)
    assert_clean(read_table(path, sheet="new"))
    with pytest.raises(InputError, match="Unknown sheet"):
        read_table(path, sheet="Next")


def test_zeros_that_excel_only_shows_are_kept(tmp_path):
    draw(tmp_path, "007.png", "7.png")
    book = openpyxl.load_workbook(save_workbook(tmp_path, {"a": [ROWS[0][:2], [7, 0], [7, 1]]}))
    book["a"]["A2"].number_format = "000"
    book.save(tmp_path / "cases.xlsx")
    assert inspect_table(tmp_path / "cases.xlsx").dataset.ids == ["007.png", "7.png"]


def test_a_named_encoding_is_used_or_refused(scans):
    path = save(scans, "image,label\n0.png,łagodny\n1.png,złośliwy\n".encode("cp1250"))
    assert list(inspect_table(path, encoding="cp1250").classes) == ["złośliwy", "łagodny"]
    for wrong in ["utf-8", "no such"]:
        assert f"not text in {wrong}" in inspect_table(path, encoding=wrong).problems[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        (as_text(ROWS[:1]), "no rows under its header"),
        (as_text(ROWS[1:]), "no column 'image'"),
        (CLEAN.encode("cp1252"), "not text.*--encoding"),
        (b"\xd0\xcf\x11\xe0", "old .xls"),
        (b"PK\x03\x04", "damaged"),
        (CLEAN.replace("1.png,", '1.png,"'), "in row 3, a quotation mark"),
        (CLEAN.replace("malin,1,", "malin, sure,1,"), "Row 3 has more cells"),
        (CLEAN.replace("shape", "Halo"), "2 columns are named 'halo'"),
        (CLEAN.replace("malin", "Bénin"), "must name 2 to"),
        (CLEAN.replace("1.10", ""), "'patient' names no patient in row 5"),
        (CLEAN.replace("3.png", "2.PNG"), "Row 5.* is in row 4 too"),
        (CLEAN + "Total,4,,,\n", "Row 6, column 'image'.*delete the row"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(scans, content, cause):
    with pytest.raises(InputError, match=cause):
        read_table(save(scans, content))


def test_a_short_row_is_not_passed_in_silence(scans):
    with pytest.warns(UserWarning, match="more cells than row 5"):
        assert_clean(read_table(save(scans, CLEAN.replace("1.10,,", "1.10"))))


def test_all_problems_come_at_once_with_the_rows_as_seen(tmp_path):
    draw(tmp_path, "a.png", "b.png")
    (tmp_path / "broken.png").write_text("no image")
    text = "Title\n\nimage,label,patient,split,halo\na.png,x,p,train,yes\n\nb.png,y,P,test,yse\n"
    text += "broken.png,?,q,tset,no\n" + "".join(f"gone{i}.png,x,r,val,\n" for i in range(25))
    with pytest.raises(InputError) as error:
        read_table(save(tmp_path, text))
    for part in [
        "30 problems",
        "Row 6, column 'halo': 'yse'",
        "Row 7, column 'label'",
        "Row 7, column 'split': 'tset'",
        "is in train (row 4) and test (row 6)",
        "broken.png: it is empty, damaged",
        "Row 8, column 'image': there is no 'gone0.png'",
        "15 more missing images",
    ]:
        assert part in str(error.value)


def test_every_spelling_of_yes_no_and_not_labelled(scans):
    yes, no = [" YES", "True", "present ", "1", "1.0", "1,0"], ["No", "FALSE", "Absent", "0", "0.0"]
    blank = ["", "NA", "n/a", "?", "-1", "-1.0", "#N/A", "not applicable"]
    data = with_column(scans, yes + no + blank).dataset
    assert data.schema.bit_names == ["finding"]
    assert data.concepts[:, 0].tolist() == [1] * 6 + [0] * 5 + [-1] * 29


@pytest.mark.parametrize(
    "cells",
    [
        *(f"yes no yes no {slip}" for slip in ["yse", "2", "maybe", "yes?", "#REF!"]),
        *["no no yse", "no no 2", "0 1 0 1 2", "0 0 0 11", "absent presnet", "yes x"],
        *["y n y n u", "yes yes -"],
    ],
)
def test_a_slip_in_a_yes_no_column_is_a_problem(scans, cells):
    notes = with_column(scans, cells.split())
    assert notes.dataset is None
    assert f"column 'finding': {cells.split()[-1]!r}" in notes.problems[-1]


@pytest.mark.parametrize(
    ("cells", "values", "warning"),
    [
        ("nil Round round None", "nil None Round", None),
        ("no shadowing enhancement", "enhancement no shadowing", None),
        ("absent typical typical atypical", "absent atypical typical", None),
        ("present none", "none present", None),
        ("2 2 2.0 10", "2 10", None),
        ("oval. oval round", "oval round", None),
        ("no no", "absent present", "no positive label"),
    ],
)
def test_kinds_of_concept_from_a_few_labels(scans, cells, values, warning):
    notes = with_column(scans, cells.split())
    assert notes.dataset.schema.concepts[0].choices == tuple(values.split())
    assert [warning in message for message in notes.warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("Age (years)", ["4", "4", "7"], "a record"),
        ("years", ["41", "41", "unknown", "63"], "measurements"),
        ("size", ["1,5", "1,5", "2"], "measurements"),
        ("case", ["A1", "A2", "A3", "A4"], "ids"),
        ("subset", ["train", "test"], "give it as the split column"),
        ("seen", ["2024-01-02", "2024-01-02", "3/4/24"], "dates"),
        ("mask", ["m.png", "n.png"], "file names"),
        ("impression", ["looks like a cyst to me", "ask for the earlier scan"], "free text"),
        ("shape", ["oval", "Oval"], "only one value"),
        ("halo", [], "no labels"),
        ("", ["yes", "no"], "no name"),
    ],
)
def test_what_is_no_concept_is_left_out_with_a_reason(scans, name, cells, reason):
    notes = with_column(scans, cells, name)
    assert notes.dataset.concepts.shape == (40, 0)
    assert reason in notes.left_out[name or "(column C)"]
    assert reason in notes.warnings[0] and reason in str(notes)


def test_listed_concepts_are_taken_or_refused_but_never_dropped(scans):
    assert with_column(scans, ["20", "30"], "age", concepts=["AGE"]).dataset.schema.names == ["age"]
    assert with_column(scans, [], concepts=["finding"]).dataset.schema.names == ["finding"]
    assert "1 different value" in with_column(scans, ["oval"], concepts=["finding"]).problems[0]
    assert "no column 'halo'" in with_column(scans, [], concepts=["halo"]).problems[0]
    assert "another role" in with_column(scans, [], concepts=["label"]).problems[0]
    assert "no column 'who'" in with_column(scans, [], patient="who").problems[0]


@given(order=st.permutations(range(6)), upper=st.lists(st.booleans(), min_size=6, max_size=6))
def test_codes_depend_on_neither_row_order_nor_letter_case(scans, order, upper):
    words = ["b10", "a", "b2"] * 2
    rows = [[f"{i}.png", *[words[i].upper() if upper[i] else words[i]] * 2] for i in order]
    data = inspect_table(save(scans, [["image", "label", "kind"], *rows]), concepts="kind").dataset
    expected = [[2, 0, 1][i % 3] for i in order]
    assert data.labels.tolist() == data.concepts[:, 0].tolist() == expected


def test_image_cells_as_people_type_them(tmp_path):
    names = ["001.png", "1.0.png", "1.png", "Sub/Scan.JPG", unicodedata.normalize("NFD", "é.png")]
    draw(tmp_path, *names, "far.png")
    notes = with_images(tmp_path, "001", "1.0", "1", r".\sub\scan.jpg", "É", tmp_path / "far.png")
    assert notes.dataset.ids == [*names, "far.png"]


def test_an_image_is_never_guessed(tmp_path):
    draw(tmp_path, "a.png", "a.jpg", "b.png", "masks/c.png")
    unclear, missing, long = with_images(tmp_path, "a", "b.png", "c.png", "x" * 5000).problems
    assert "any of a.jpg, a.png" in unclear and "no 'c.png'" in missing and "Row 5" in long


def test_images_in_folders_below_are_found_with_a_warning(tmp_path):
    names = ["all/x/a.png", "all/p/scan.png", "all/q/scan.png"]
    draw(tmp_path, *names)
    notes = with_images(tmp_path, "a.png", "p/scan.png", r"C:\old\q\scan.png")
    assert notes.dataset.ids == names
    assert "'a.png' is all/x/a.png" in notes.warnings[0]


def test_a_file_for_each_split(scans):
    files = {
        "train": save(scans, ROWS[:4], "a.csv"),
        "test": save(scans, [ROWS[0][::-1], ROWS[4][::-1]], "b.csv"),
    }
    data = read_table(files)
    assert_clean(data)
    assert data.splits == ["train"] * 3 + ["test"]
    save(scans, [ROWS[0], ["9.png", *ROWS[1][1:]]], "b.csv")
    assert "train (row 2 of a.csv) and test (row 2 of b.csv)" in inspect_table(files).problems[0]
    save(scans, [ROWS[0][:4], ROWS[4][:4]], "b.csv")
    assert "differ in 'shape'" in inspect_table(files).problems[0]
    assert "Unknown split" in inspect_table({"holdout": files["train"]}).problems[0]


def test_the_json_has_counts_and_no_file_names(scans):
    assert inspect_table(save(scans, CLEAN)).to_json()["concepts"]["halo"] == {
        "kind": "binary",
        "labeled": 2,
        "values": {"absent": 1, "present": 1},
    }
    for text, label in [(CLEAN.replace("3.", "x."), None), (CLEAN, "image"), (CLEAN[31:], None)]:
        facts = json.dumps(inspect_table(save(scans, text), label=label).to_json())
        assert ".png" not in facts and scans.name not in facts and '"problems": 0' not in facts


@pytest.mark.parametrize(
    ("module", "limit"),
    [(cells, "MAX_ROWS"), (cells, "MAX_COLUMNS"), (cells, "MAX_BYTES"), (recoding, "MAX_CONCEPTS")],
)
def test_limits(scans, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(InputError, match="past the limit"):
        read_table(save(scans, CLEAN))


def test_a_workbook_that_expands_is_refused_unopened(scans, tmp_path, monkeypatch):
    path = save_workbook(tmp_path, {"Cases": ROWS})
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet9.xml", b" " * 30_000_000)
    monkeypatch.delattr(openpyxl, "load_workbook")
    assert "unpacks to 30 MB, past the limit" in inspect_table(path, scans).problems[0]


def test_a_workbook_of_very_wide_empty_rows_is_refused(scans, tmp_path, monkeypatch):
    book = openpyxl.load_workbook(save_workbook(tmp_path, {"Cases": ROWS}))
    book["Cases"]["XFD3"].number_format = "0"
    book.save(tmp_path / "cases.xlsx")
    assert_clean(inspect_table(tmp_path / "cases.xlsx", scans).dataset)
    monkeypatch.setattr(cells, "MAX_WORKBOOK_CELLS", 10_000)
    assert "10,000 cells" in inspect_table(tmp_path / "cases.xlsx", scans).problems[0]


def test_a_folder_is_named_for_what_it_is(tmp_path):
    draw(tmp_path, "scans/benign/a.png", "scans/malignant/deep/b.png")
    with pytest.raises(InputError, match=r"is a folder.*each class \(benign, malignant\)"):
        read_table(tmp_path / "scans")
    assert "Give the folder with --images" in not_a_table(tmp_path / "scans/benign")
    assert "There is no file" in not_a_table(tmp_path / "gone")
    save(tmp_path, CLEAN)
    assert "Name one that it holds: cases.csv" in not_a_table(tmp_path)


def test_a_missing_table_or_folder_is_named(scans):
    assert "gone.csv: No such file" in str(inspect_table(scans / "gone.csv"))
    assert "no folder" in str(inspect_table(save(scans, CLEAN), scans / "gone"))


def test_reading_a_table_does_not_load_torch():
    code = "import sys, cbmlib.workbench.tables.reader"
    code += "; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.real_data
def test_the_published_breast_workbook(real_data):
    folder = real_data("breast")
    notes = inspect_table(
        next(folder.glob("*.xlsx")),
        folder / "BrEaST-Lesions_USG-images_and_masks",
        image="Image_filename",
        label="Classification",
        patient="CaseID",
    )
    concepts = notes.to_json()["concepts"]
    assert notes.classes == {"benign": 154, "malignant": 98, "normal": 4}
    assert concepts["Halo"]["values"] == {"absent": 197, "present": 55}
    assert concepts["Shape"]["values"] == {"irregular": 140, "oval": 97, "round": 15}
    assert {"Age", "Pixel_size", "Interpretation", "Diagnosis"} <= notes.left_out.keys()
    assert ['separator = ["&"]' in question for question in notes.problems] == [True] * 4
    assert "is repeated" not in str(notes) and "has no row" not in str(notes)


@pytest.mark.real_data
@pytest.mark.thorough
def test_the_published_wbcatt_tables(real_data):
    files = {s: real_data("wbcatt") / f"pbc_attr_v1_{s}.csv" for s in ["train", "val", "test"]}
    notes = inspect_table(files, image="path")
    assert [len(part) for part in notes.dataset.split()] == [6165, 1028, 3103]
    assert sum(len(concept.choices) for concept in notes.dataset.schema) == 31
    assert "5 rows went to a split further" in str(notes) and "Both are left out" in str(notes)
    ours = notes.dataset.to_frame().replace({"absent": "no", "present": "yes"})
    published = pd.concat(map(pd.read_csv, files.values())).set_index("path").loc[ours.index]
    own = ~np.array(notes.dataset.is_copy)
    np.testing.assert_array_equal(ours[own], published[ours.columns][own])
