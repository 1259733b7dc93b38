"""Tables with a row for each reading, sheets from several readers, and columns of grades."""

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from PIL import Image
from toy_readers import graded_data
from toy_tables import draw, save, with_column, write_codebook

from cbmlib import Concept
from cbmlib.workbench.runs.run import Run
from cbmlib.workbench.tables.reader import inspect_table

LONG = """image,rad_id,label,patient,halo,shape
0.png,A,benign,p0,no,oval
1.png,A,,,yes,
0.png,B,Benign,p0,yes,round
1.png,B,malignant,p1,yes,
0.png,C,benign,p0,no,round
2.png,,malignant,p2,,
"""


@pytest.fixture
def folder(tmp_path):
    draw(tmp_path, *(f"{number}.png" for number in range(40)))
    return tmp_path


def answered(notes, folder, old="", new=""):
    """The draft's path, with its questions deleted and one edit made."""
    for column in notes.codebook.columns:
        column.check = []
    write_codebook(notes, path := folder / "codebook.toml")
    path.write_text(path.read_text().replace(old, new))
    return path


def test_repeated_images_give_one_question_and_then_their_readings(folder):
    notes = inspect_table(save(folder, LONG))
    (question,) = notes.problems
    assert '--reader "rad_id"' in question
    for options in ({"reader": "RAD_ID"}, {"codebook": answered(notes, folder)}):
        notes = inspect_table(folder / "cases.csv", **options)
        data = notes.dataset
        assert (data.labels.tolist(), data.patients) == ([0, 1, 1], ["p0", "p1", "p2"])
        assert data.readings[:, :, 0].tolist() == [[0, 1, 0], [1, 1, -1], [-1, -1, -1]]
        assert data.concepts.tolist() == [[0, 1], [1, -1], [-1, -1]]
        assert "5 readings, up to 3 of an image" in repr(notes)


def test_a_single_repeat_is_no_sign_of_readers(folder):
    rows = [[f"{i % 39}.png", "ab"[i % 39 % 2], "yes" if i % 2 else "no"] for i in range(40)]
    (problem,) = inspect_table(save(folder, [["image", "label", "halo"], *rows])).problems
    assert "Keep one row for an image" in problem


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("0.png,C", "0.png,a", "2 rows of the reader 'a'"),
        ("C,benign,p0", "C,benign,p9", "An image has one patient"),
        ("C,benign,p0,no", "C,benign,p0,noo", "Row 6, column 'halo'"),
    ],
)
def test_a_fault_in_any_reading_is_named(folder, old, new, message):
    (problem,) = inspect_table(save(folder, LONG.replace(old, new)), reader="rad_id").problems
    assert message in problem


@pytest.mark.parametrize("rule, labels", [("majority", [0, 1, 1, 0]), ("highest", [1, 1, 1, 0])])
def test_readers_who_differ_on_the_class_need_a_rule(folder, rule, labels):
    text = LONG.replace("C,benign", "C,malignant").replace("1.png,A,", "1.png,A,benign")
    notes = inspect_table(save(folder, text + "3.png,A,benign,p3,,\n"), reader="rad_id")
    (question,) = notes.problems
    assert "for 2 images" in question and "if_readers_differ" in question
    path = answered(
        notes, folder, 'role = "label"', f'role = "label"\nif_readers_differ = "{rule}"'
    )
    assert inspect_table(folder / "cases.csv", codebook=path).dataset.labels.tolist() == labels


def test_each_sheet_can_be_one_readers(folder):
    sheets = [
        save(folder, "image,roi,finding\n1.png,x=0 y=0,yes\n2.png,,yes\n", "one.csv"),
        save(folder, "image,roi,finding\n1.png,x=1 y=1,yes\n2.png,,no\n3.png,,?\n", "two.csv"),
        save(folder, "image,label,finding\n0.png,a,yes\n4.png,a,no\n", "suggested.csv"),
    ]
    assert "--reader sheets" in with_column(folder, ["yes", "no"], more_labels=sheets).problems[-1]
    data = with_column(folder, ["yes", "no"], more_labels=sheets, reader="sheets").dataset
    wanted = [[1, -1, -1], [0, 1, 1], [1, 0, -1], [-1, -1, -1], [0, -1, -1]]
    assert data.readings[:5, :, 0].tolist() == wanted and data.rois[1].coordinates == (0, 0)


def test_numbers_may_be_grades_or_codes_so_the_reader_asks(folder):
    notes = with_column(folder, ["10", "7", "8", "7"])
    (question,) = notes.problems
    assert "ordered = true" in question and "--covariate" in question
    for word in ("true", "false"):
        path = answered(notes, folder, "\nordered = true", f"\nordered = {word}")
        (concept,) = inspect_table(folder / "cases.csv", codebook=path).dataset.schema
        assert concept == Concept("finding", ("7", "8", "10"), word == "true")
    assert with_column(folder, ["1", "2", "1"]).problems == []
    assert not with_column(folder, ["1", "2", "3"], is_settled=True).dataset.schema.ordered[0]


def test_a_study_of_graded_readings_runs_from_the_table_to_its_report(tmp_path, command):
    data = graded_data(60)
    rows = []
    for row, readings in enumerate(data.readings):
        Image.fromarray(data.images[row]).save(tmp_path / f"{row}.png")
        about = {"image": f"{row}.png", "label": data.classes[data.labels[row]]}
        rows += [
            about | {"reader": reader, "margin": margin + 1, "halo": halo}
            for reader, (margin, halo) in zip("ABC", readings, strict=True)
            if margin >= 0
        ]
    pd.DataFrame(rows).to_csv(table := tmp_path / "ratings.csv", index=False)
    codebook = answered(inspect_table(table), tmp_path)
    run = tmp_path / "run"
    small = ["--backbone", "test_resnet", "--setting=pretrained=false", "--setting=image_size=32"]
    small += ["--epochs", 2, "--folds", 2, "--positive", "malignant"]
    assert command("train", table, "--codebook", codebook, "--out", run, *small)[0] == 0
    assert (Run(run).rows.data.readings == data.readings).all()
    page, export = tmp_path / "report.html", tmp_path / "paper"
    assert command("report", run, "--out", page, "--export", export)[0] == 0
    findings = pd.read_csv(export / "findings.csv", index_col="finding")
    assert findings.index.tolist() == ["margin", "halo"]
    assert np.isfinite(findings[["kappa", "readers_kappa", "from_class_kappa"]]).all(axis=None)
    report = BeautifulSoup(page.read_text(encoding="utf-8"), "html.parser")
    assert [len(report.select(f"#{name} tbody tr")) for name in ("concepts", "grades")] == [1, 1]
    assert "no ceiling" in report.text and "one reader's answers" in report.text
    assert "concept_kappa" in command("compare", run)[1]
