"""Without a codebook, a doubtful column gets a warning, and an ordinary one gets none."""

import numpy as np
import pytest
from toy_tables import draw, save, with_column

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


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("Case", [500 + i // 2 for i in range(ROWS)]),
        ("nodule_id", [f"N{i % 15}" for i in range(ROWS)]),
        ("StudyInstanceUID", [f"1.2.840.{i % 39}" for i in range(ROWS)]),
        ("Case", [f"C{i % 8}" for i in range(ROWS)]),
        ("Fall", [700 + i // 4 for i in range(ROWS)]),  # told by rows that follow each other
        ("dossier", [f"D{i % 24}" for i in range(ROWS)]),  # told by rows that share their class
    ],
)
def test_a_column_that_repeats_like_a_patient(scans, name, ids):
    (warning,) = saying(with_columns(scans, {name: ids}), "--patient")
    assert f"Column {name!r} repeats" in warning and "codebook" in warning
    given = with_columns(scans, {name: ids}, patient=name)
    assert given.patients == len(set(ids)) and not saying(given, "--patient")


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
    assert not saying(with_columns(scans, {name: cells}), "--patient")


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
    assert "codebook" in saying(notes, "join several values")[0]
    proposal = notes.proposals["finding"]
    assert proposal.separator == [separator]
    assert [value.lower() for value in proposal.values[:2]] == ["cyst", "duct"]


def test_many_combinations_are_not_called_free_text(scans):
    cells = [f"{a}|{b}" for a in "abcdef" for b in "ghijk"]
    assert "join several values" in with_column(scans, cells).left_out["finding"]


@pytest.mark.parametrize(
    ("rare", "common"),
    [
        ("nodule", "nodules"),
        ("ill-defined", "ill defined"),
        ("hypo echoic", "hypoechoic"),
        ("hemorrhage", "haemorrhage"),
        ("tumour", "tumor"),
        ("cafe", "café"),
        ("type2", "type 2"),
    ],
)
def test_two_spellings_however_common(scans, rare, common):
    notes = with_column(scans, [rare] * 9 + [common] * 10)
    assert len(saying(notes, f"{rare!r} (row 2) beside {common!r}")) == 1
    assert notes.proposals["finding"].synonyms == {rare: common}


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
    assert notes.dataset.concepts[:4, 0].tolist() == [0, 1, -1, -1]
    assert repr(mark) in saying(notes, "read as not labelled")[0]


@pytest.mark.parametrize("cells", ["1 2 3 9", "intact broken missing", "oval -", "oval flat #REF!"])
def test_what_may_be_such_a_mark_is_pointed_out(scans, cells):
    notes = with_column(scans, cells.split() * 4)
    assert repr(cells.split()[-1]) in saying(notes, "read as a value")[0]


def test_a_mark_among_the_classes_is_pointed_out(scans):
    assert saying(with_columns(scans, {"label": ["a", "b", "b", "unknown"] * 10}), "as a class")


@pytest.mark.parametrize("cells", ["1 1 1 1 1 1.5 2.67", "3.25 3.5 4", "0 1 1 0,33 0,67"])
def test_mean_grades(scans, cells):
    assert "mean grades" in with_column(scans, cells.split()).left_out["finding"]
    assert saying(with_column(scans, cells.split(), concepts=["finding"]), "mean grades")


@pytest.mark.parametrize(
    ("name", "cells", "choices", "codes"),
    [
        ("side", "2 1 1 1 1", "1 2", [1, 0]),
        ("side", "3 1 1 1 1", "1 3", [1, 0]),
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
    assert "In 30 rows (row 12" in saying(notes, "mean not labelled")[0]
    assert notes.dataset.schema.names == boxes and status in notes.left_out
    assert notes.proposals[boxes[1]].labelled_if == {status: [done.lower()]}
    assert not saying(with_columns(scans, columns | {status: [done] * 40}), "checkboxes")
    assert "In 38 rows" in saying(with_columns(scans, columns), "checkboxes")[0]


def test_a_finding_named_complete_is_a_concept(scans):
    assert with_column(scans, ["0", "1"], "rim_complete").dataset.schema.names == ["rim_complete"]


def test_a_class_with_no_training_image(scans):
    columns = {"label": ["a", "b"] * 19 + ["c"] * 2, "split": ["train"] * 30 + ["test"] * 10}
    assert saying(with_columns(scans, columns), "No training image has the class 'c',")
    assert not saying(with_columns(scans, columns | {"split": ["test"] * 40}), "No training image")
