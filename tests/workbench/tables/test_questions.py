"""The draft takes a safe reading, or asks and stops. An ordinary column gets no question."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
import tomlkit
from folders import BOOK
from toy_tables import draw, save, with_column

from cbmlib.workbench.tables.codebook_file import draft_codebook
from cbmlib.workbench.tables.reader import inspect_table

ROWS = 40


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    draw(folder, *(f"{i}.png" for i in range(ROWS)))
    return folder


def with_columns(folder, columns, **options):
    columns = {"image": range(ROWS), "label": ["a", "a", "b", "b"] * 10} | columns
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    return inspect_table(save(folder, rows), **options)


def saying(notes, words):
    return [message for message in notes.warnings if words in message]


def asking(notes, words):
    """The questions with these words. Any question stops the reading."""
    assert not (notes.problems and notes.dataset)
    return [message for message in notes.problems if words in message]


def entry(notes, name="finding"):
    return notes.codebook.by_name()[name]


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("Case", [500 + i // 2 for i in range(ROWS)]),
        ("nodule_id", [f"N{i % 15}" for i in range(ROWS)]),
        ("StudyInstanceUID", [f"1.2.840.{i % 39}" for i in range(ROWS)]),
        ("Case", [f"C{i % 8}" for i in range(ROWS)]),
        ("Fall", [700 + i // 4 for i in range(ROWS)]),  # told by rows that follow each other
        ("code", [f"K{i % 13}" for i in range(ROWS)]),  # told by its many codes
        ("dossier", [f"D{i % 24}" for i in range(ROWS)]),  # told by rows that share their class
    ],
)
def test_a_column_that_repeats_like_a_patient(scans, name, ids):
    (question,) = asking(with_columns(scans, {name: ids}), "--patient")
    assert f"Column {name!r}" in question and "codebook" in question
    assert len(set(with_columns(scans, {name: ids}, patient=name).dataset.patients)) == len(
        set(ids)
    )
    assert with_columns(scans, {name: ids}, patient="none").dataset.patients is None


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("case", range(100, 100 + ROWS)),
        ("age", np.random.default_rng(0).integers(40, 65, ROWS)),
        ("site_id", [11, 12] * 20),
        ("lesion", ["mass", "cyst", "scar", "node", "duct"] * 8),
        ("spacing", [f"0.0{i // 4}1" for i in range(ROWS)]),
        ("grade", [i // 8 for i in range(ROWS)]),
    ],
)
def test_other_repeats_are_not_taken_for_patients(scans, name, cells):
    notes = with_columns(scans, {name: cells})
    assert notes.patients is None and all("ordered = true" in each for each in notes.problems)


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["cyst", "duct", "cyst|duct"], "|"),
        (["cyst; duct", "cyst; node"], ";"),
        (["cyst", "duct", "cyst, duct"], ","),
        (["CYST-DUCT", "DUCT-CYST"], "-"),
        (["cyst", "duct", "cyst and duct"], " and "),
        (["cyst", "['cyst', 'duct']"], ","),
        (["cyst", '{"choices": ["duct", "cyst"]}'], ","),
    ],
)
def test_joined_values(scans, cells, separator):
    notes = with_column(scans, cells * 4)
    is_plain = separator in "|;" or "[" in cells[-1]
    assert (saying if is_plain else asking)(notes, "join") and bool(notes.dataset) == is_plain
    proposal = entry(notes)
    assert proposal.separator == [separator]
    assert [value.lower() for value in proposal.values[:2]] == ["cyst", "duct"]


def test_many_combinations_are_not_called_free_text(scans):
    cells = [f"{a}|{b}" for a in "abcdef" for b in "ghijk"]
    assert "joins many values" in with_column(scans, cells).left_out["finding"]


@pytest.mark.parametrize(
    ("rare", "common"),
    [("ill-defined", "ill defined"), ("hypo echoic", "hypoechoic"), ("type2", "type 2")],
)
def test_spellings_that_differ_in_a_hyphen_or_a_space_are_one(scans, rare, common):
    data = with_column(scans, [rare] * 9 + [common] * 10 + ["other"] * 5).dataset
    assert data.to_frame()["finding"].value_counts().to_dict() == {common: 19, "other": 5}


@pytest.mark.parametrize(
    ("rare", "common"),
    [("nodule", "nodules"), ("hemorrhage", "haemorrhage"), ("tumour", "tumor"), ("cafe", "café")],
)
def test_other_close_spellings_are_asked_about_however_common(scans, rare, common):
    notes = with_column(scans, [rare] * 9 + [common] * 10)
    assert len(asking(notes, f"Is {rare!r} (row 2) a slip for {common!r}?")) == 1


def test_a_class_one_letter_from_another_is_asked_about(scans):
    labels = ["benign", "malignant"] * 19 + ["benign", "malignent"]
    assert asking(with_columns(scans, {"label": labels}), "'malignent' (row 41)")


@pytest.mark.parametrize(
    "values",
    [
        ["macrolobulated", "microlobulated"],
        ["circumscribed", "non-circumscribed", "well-defined", "ill-defined"],
        ["-", "+", "++"],
        ["<5 mm", ">5 mm"],
        ["ER-", "ER+"],
        ["M", "N", "S"],
    ],
)
def test_distinct_values_pass_in_silence(scans, values):
    notes = with_column(scans, values[:1] + values[1:] * 6)
    assert notes.warnings == [] and set(notes.dataset.schema.concepts[0].values) == set(values)


@pytest.mark.parametrize("mark", ["_", "-", "--", ".", "Unknown", "not assessed", "n.d."])
@pytest.mark.parametrize("values", [["oval", "round"], ["no", "yes"], ["0", "1"]])
def test_marks_for_not_known_are_not_labelled(scans, mark, values):
    notes = with_column(scans, [*values, mark, mark] * 3)
    if "-" in mark and values[0] == "oval":  # where no value says "absent", a dash may
        assert asking(notes, "no such finding")
        return
    assert notes.dataset.concepts[:4, 0].tolist() == [0, 1, -1, -1]
    assert repr(mark) in saying(notes, "read as not labelled")[0]


@pytest.mark.parametrize("cells", ["1 2 3 9", "intact broken missing", "oval -", "oval flat #REF!"])
def test_what_may_be_such_a_mark_is_asked_about(scans, cells):
    notes = with_column(scans, cells.split() * 4)
    assert repr(cells.split()[-1]) in asking(notes, "mean not known")[0]


def test_a_mark_among_the_classes_is_asked_about(scans):
    assert asking(with_columns(scans, {"label": ["a", "b", "b", "unknown"] * 10}), "a class?")


@pytest.mark.parametrize("cells", ["1 1 1 1 1 1.5 2.67", "3.25 3.5 4", "0 1 1 0,33 0,67"])
def test_mean_grades(scans, cells):
    assert "mean grades" in with_column(scans, cells.split()).left_out["finding"]
    assert asking(with_column(scans, cells.split(), concepts=["finding"]), "mean grades")


@pytest.mark.parametrize(
    ("name", "cells", "choices", "codes"),
    [
        ("pattern", "2 1 1 1 1", "1 2", [1, 0]),
        ("pattern", "3 1 1 1 1", "1 3", [1, 0]),
        ("halo", "Y N n", "absent present", [1, 0]),
        ("halo", "y no yes", "absent present", [1, 0]),
        ("halo", "N N", "absent present", [0, 0]),
        ("PT", "1 0 0", "absent present", [1, 0]),
    ],
)
def test_ordinary_codes(scans, name, cells, choices, codes):
    data = with_column(scans, cells.split(), name).dataset
    assert data.schema.concepts[0].choices == tuple(choices.split())
    assert data.concepts[:2, 0].tolist() == codes


def test_a_sheet_fills_marks_and_agrees_with_letters(scans, tmp_path):
    sheet = save(tmp_path, "image,finding\n0,yes\n2,no\n1,unknown\n")
    data = with_column(scans, ["Y", "N", "-"], more_labels=sheet).dataset
    assert data.concepts[:4, 0].tolist() == [1, 0, 0, -1]


@pytest.mark.parametrize(
    ("boxes", "status", "words"),
    [
        (["echo___1", "echo___2"], "scan_complete", "0 1 0 2"),
        (
            ["Echo (choice=A)", "Echo (choice=B)"],
            "Complete?",
            "Unchecked Checked Incomplete Complete",
        ),
    ],
)
def test_checkboxes_of_an_unopened_form(scans, boxes, status, words):
    off, on, unopened, done = words.split()
    columns = {boxes[0]: [on] + [off] * 39, boxes[1]: [off, on] + [off] * 38}
    notes = with_columns(scans, columns | {status: [done] * 10 + [unopened] * 30})
    assert notes.dataset.schema.names == boxes and status in notes.left_out
    assert notes.dataset.labeled.tolist() == [True] * 10 + [False] * 30
    assert with_columns(scans, columns | {status: [done] * 40}).dataset.labeled.all()
    assert "In 38 rows" in asking(with_columns(scans, columns), "never opened")[0]


def test_a_finding_named_complete_is_a_concept(scans):
    assert with_column(scans, ["0", "1"], "rim_complete").dataset.schema.names == ["rim_complete"]


def test_a_class_with_no_training_image(scans):
    columns = {"label": ["a", "b"] * 19 + ["c"] * 2, "split": ["train"] * 30 + ["test"] * 10}
    assert saying(with_columns(scans, columns), "No training image has the class 'c',")
    assert not saying(with_columns(scans, columns | {"split": ["test"] * 40}), "No training image")


@pytest.mark.parametrize("name", ["patient_id", "Patient No.", "PatientID", "Subject", "MRN"])
def test_a_column_named_as_a_patient_is_used(scans, name):
    notes = with_columns(scans, {name: [f"P{i % 10}" for i in range(ROWS)]})
    assert notes.dataset.patients[:11:10] == ["P0", "P0"] and saying(notes, "taken as the patient")


def answered(folder, notes, old="", new=""):
    """Read by the draft, with this edit and with every question deleted."""
    draft = tomlkit.parse(draft_codebook(notes).replace(old, new))
    for part in [draft, *draft["columns"].values()]:
        part.pop("check", None)
    return inspect_table(
        folder / "cases.csv", codebook=save(folder, tomlkit.dumps(draft), "c.toml")
    )


def test_blank_patients_are_asked_about_once(scans):
    notes = with_columns(scans, {"patient": [f"P{i // 2}" for i in range(20)] + [""] * 20})
    assert len(notes.problems) == 1
    data = answered(
        scans, notes, 'role = "patient"\n', 'role = "patient"\nblank = "alone"\n'
    ).dataset
    assert len(set(data.patients)) == 30


@pytest.mark.parametrize(
    ("cells", "answer", "codes"),
    [
        (["1", "-1", "-1", "1"], 'synonyms = { -1 = "no" }', [1, 0, 0, 1]),
        (["X", "", "x", ""], 'blank = "no"', [1, 0, 1, 0]),
        (["yes", "", "", "yes"], 'blank = "no"', [1, 0, 0, 1]),
    ],
)
def test_a_finding_that_is_never_absent_stops_until_it_is_answered(scans, cells, answer, codes):
    notes = with_column(scans, cells * 10)
    assert asking(notes, answer)
    unedited = save(scans, draft_codebook(notes), "c.toml")
    assert asking(inspect_table(scans / "cases.csv", codebook=unedited), answer)
    heading = "[columns.finding]\n"
    assert (
        answered(scans, notes, heading, f"{heading}{answer}\n").dataset.concepts[:4, 0].tolist()
        == codes
    )


def test_all_questions_come_at_once(scans):
    columns = {
        "grade": [1, 2, 3, 9, 1] * 8,
        "halo": [1, -1] * 20,
        "Case": [i // 2 + 50 for i in range(ROWS)],
    }
    assert len(with_columns(scans, columns).problems) == 4


@pytest.mark.parametrize(
    "cells",
    [
        ["no", "no", "yes", "yes"] * 10,
        ["", "no", "yes", "yes"] + ["no", "no", "yes", "yes"] * 8 + ["no", "no", "yes", "no"],
        ["cyst", "fibroma", "ductal", "lobular"] * 10,
        ["a", "a", "b", "b"] + [""] * 36,
    ],
)
def test_a_column_that_gives_the_class_is_a_concept_only_if_it_is_named(scans, cells):
    notes = with_columns(scans, {"result": cells})
    assert not len(notes.dataset.schema) and "gives the class away" in notes.left_out["result"]
    named = with_columns(scans, {"result": cells}, concepts=["result"])
    assert named.dataset.schema.names == ["result"]


def test_a_telling_finding_and_a_rare_class_are_not_taken_for_that(scans):
    telling = ["no", "no", "yes", "yes"] * 8 + ["yes", "no"] * 4
    assert with_columns(scans, {"halo": telling}).dataset.schema.names == ["halo"]
    rare = {"label": ["a"] * 38 + ["b"] * 2, "halo": ["no", "yes"] * 20}
    assert with_columns(scans, rare).dataset.schema.names == ["halo"]


@pytest.mark.parametrize(("name", "cells"), [("Seite", "L R"), ("x", "CC MLO"), ("site", "A B")])
def test_a_side_a_view_and_a_site_are_no_findings(scans, name, cells):
    assert not len(with_columns(scans, {name: cells.split() * 20}).dataset.schema)


def test_a_column_for_each_class_is_named_as_the_cause(scans):
    classes = {name: [int(i % 3 == k) for i in range(ROWS)] for k, name in enumerate("abc")}
    frame = pd.DataFrame({"image": range(ROWS), "halo": [0, 1] * 20} | classes)
    assert asking(inspect_table(frame, scans), "together are the class")
    assert inspect_table(frame, scans, label="a").dataset.schema.names == ["halo"]


def test_a_data_frame_reads_as_its_file_does(scans):
    halo = [1, 0, None, 1] * 10
    frame = pd.DataFrame({"image": range(ROWS), "label": ["a", "b"] * 20, "halo": halo})
    frame.to_csv(scans / "frame.csv", index=False)
    from_file = inspect_table(scans / "frame.csv").dataset.to_frame()
    for given in (frame, frame.set_index("image")):
        pd.testing.assert_frame_equal(inspect_table(given, scans).dataset.to_frame(), from_file)


def test_merged_cells_and_a_header_of_two_rows(scans):
    book = openpyxl.Workbook()
    rows = [["image", "label", "patient", "Findings", None], [None, None, None, "halo", "cyst"]]
    rows += [[0, "a", "p", "yes", "no"], [1, None, None, None, "yes"], [2, "b", "q", "no", "no"]]
    for row in rows:
        book.active.append(row)
    for cells in ["A1:A2", "B1:B2", "C1:C2", "D1:E1", "B3:B4", "C3:C4", "D3:D4"]:
        book.active.merge_cells(cells)
    book.save(scans / "merged.xlsx")
    data = inspect_table(scans / "merged.xlsx").dataset
    assert data.schema.names == ["halo", "cyst"] and data.patients == ["p", "p", "q"]
    assert data.concepts.tolist() == [[1, 0], [1, 1], [0, 0]] and data.labels.tolist() == [0, 0, 1]


LAYOUTS = [
    ("image,melanoma,nevus,keratosis\n0,1,0,0\n1,0,1,0\n", ["melanoma", "nevus"]),
    ("left_image,right_image,label\n0.png,1.png,a\n2.png,,b\n", ["a", "b", "a"]),
    ("image,label\n0.png;1.png,a\n2.png,b\n", ["a", "a", "b"]),
]


@pytest.mark.parametrize("position", range(len(LAYOUTS)))
def test_the_manuals_lines_reshape_each_layout(scans, position):
    text, labels = LAYOUTS[position]
    manual = (BOOK / "reference/tables.md").read_text(encoding="utf-8")
    lines = manual.partition("## Other layouts")[2].split("```")[1].split("\n\n")[position + 1]
    names = {"frame": pd.read_csv(save(scans, text))}
    exec(lines, names)
    assert inspect_table(names["frame"], scans).dataset.to_frame()["label"].tolist() == labels


def test_a_sheets_age_is_no_slip_for_image(scans, tmp_path):
    sheet = save(tmp_path, "image,age,finding\n2,50,no\n")
    assert with_column(scans, ["yes", "no"], more_labels=sheet).dataset.concepts[2, 0] == 0
