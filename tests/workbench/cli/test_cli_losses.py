"""No command loses what a user made or gave it."""

import errno
import os
import shutil
from pathlib import Path
from unittest import mock

import openpyxl
import pandas as pd
import pytest
from cli_fixtures import SMALL, training
from openpyxl.comments import Comment


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_not_even_overwrite_replaces_an_input(clinic, command, tmp_path):
    study, scans = tmp_path / "study", ["--images", clinic / "scans"]
    study.mkdir()
    for name in ("patients.csv", "predictions.csv"):
        shutil.copy(clinic / "cases.csv", study / name)
    (study / "roc.pdf").write_text("mine")
    (tmp_path / "link.csv").symlink_to(study / "patients.csv")
    table, run, before = study / "patients.csv", clinic / "run", contents(study)
    for words in [
        ["report", run, "--table", table, "--out", tmp_path / "r.html", "--export", study],
        ["evaluate", run, table, *scans, "--export", study],
        ["predict", run, table, *scans, "--out", tmp_path / "link.csv"],
        ["predict", run, clinic / "scans", "--corrections", table, "--out", table],
        ["compare", run, "--table", table, "--out", table],
        ["predict", run, clinic / "scans", "--out", clinic / "cases.csv"],
        ["train", study / "predictions.csv", *scans, "--folds", 2, "--out", study, *SMALL],
    ]:
        code, text = command(*words, "--overwrite")
        assert code == 1 and "is an input" in text and contents(study) == before


@pytest.mark.parametrize("failing", ["weights", "out-of-fold", "predictions", "metrics"])
def test_a_full_disk_leaves_the_earlier_run_whole(clinic, command, tmp_path, failing):
    words, rename = [*training(clinic, tmp_path), "--folds", 2, "--frozen"], Path.replace
    assert command(*words)[0] == 0
    before = contents(tmp_path)

    def full(draft, target):
        if target.name.startswith(failing):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return rename(draft, target)

    with mock.patch.object(Path, "replace", full):
        code, text = command(*words, "--labeled", 0.9, "--overwrite")
    assert code == 1 and "disk is full" in text and contents(tmp_path) == before
    assert command(*words, "--labeled", 0.9, "--overwrite")[0] == 0
    assert contents(tmp_path).keys() != before.keys() and len([*tmp_path.iterdir()]) == len(before)


def test_overwrite_replaces_a_folds_damaged_checkpoint(clinic, command, tmp_path):
    words = [*training(clinic, tmp_path), "--folds", 2]
    with mock.patch("cbmlib.training._steps.fit_novelty", side_effect=KeyboardInterrupt):
        command(*words)
    (checkpoint,) = tmp_path.glob("*/*.safetensors")
    checkpoint.write_bytes(b"damaged")
    assert "not a whole checkpoint" in command(*words)[1]
    assert command(*words, "--overwrite")[0] == 0


def test_a_comment_or_a_row_makes_an_output_the_users(clinic, command, tmp_path):
    predict = ["predict", clinic / "run", clinic / "scans", "--out", tmp_path / "p.xlsx"]
    assert command(*training(clinic, tmp_path / "study"), "--folds", 2, "--frozen")[0] == 0
    compare = ["compare", tmp_path / "study", "--out", tmp_path / "c.csv"]
    assert [command(*words)[0] for words in (predict, predict, compare, compare)] == [0] * 4
    book = openpyxl.load_workbook(predict[-1])
    book.active["B2"].comment = Comment("check this", "")
    book.save(predict[-1])
    with compare[-1].open("a") as file:
        file.write("radiologist,run,class_auroc,0.9,,,,\n")
    assert all("may hold your own work" in command(*words)[1] for words in (predict, compare))


@pytest.mark.parametrize("again", ["{}", "{} ", "{}\u00a0"])
def test_two_columns_that_correct_one_finding_are_a_problem(clinic, command, tmp_path, again):
    table = pd.read_csv(clinic / "cases.csv")
    finding = table.columns[2]
    (tmp_path / "f.csv").write_text(f"image,{finding},{again.format(finding.upper())}\n0.png,0,1\n")
    words = ["predict", clinic / "run", clinic / "scans", "--corrections", tmp_path / "f.csv"]
    code, text = command(*words)
    assert code == 1 and "Several columns are named" in text


def test_piped_output_has_no_bar_and_no_warning_twice(clinic, command, tmp_path, monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    pd.read_csv(clinic / "cases.csv").assign(age=range(60)).to_csv(tmp_path / "t.csv", index=False)
    words = ["train", tmp_path / "t.csv", *training(clinic, tmp_path / "run")[2:]]
    for code, text in [
        command(*words, "--folds", 2),
        command("suggest", tmp_path / "run", "--out", tmp_path / "n.csv"),
    ]:
        warnings = [line for line in text.splitlines() if line.startswith("Warning")]
        assert code == 0 and "\r" not in text and 0 < len(warnings) == len(set(warnings))
