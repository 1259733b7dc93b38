"""No command loses a user's file, mixes up two runs, or makes them wait for a plain mistake."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from cli_fixtures import training

import cbmlib

HOLD = """
import sys, pathlib
from cbmlib._storage.files import locked
with locked(pathlib.Path(sys.argv[1])):
    print(flush=True)
    input()
"""
WITHOUT_TORCH = """
import json, sys
from cbmlib.workbench.cli import main
for words in json.loads(sys.argv[1]):
    try:
        main(words)
    except SystemExit as stop:
        assert stop.code == 1 and "torch" not in sys.modules, words
"""


@pytest.fixture
def copy(clinic, tmp_path):
    """A clinic of this test's own, and the words that report on its run."""
    folder = shutil.copytree(clinic, tmp_path / "clinic")
    data = ["--table", folder / "cases.csv", "--images", folder / "scans"]
    return folder, ["report", folder / "run", *data, "--out", folder / "report.html"]


def test_predict_leaves_the_label_table_unless_told(copy, command):
    folder, _ = copy
    table = folder / "cases.csv"
    before, words = (
        table.read_bytes(),
        ["predict", folder / "run", folder / "scans", "--out", table],
    )
    code, text = command(*words)
    assert code == 1 and "--overwrite" in text and table.read_bytes() == before
    assert command(*words, "--overwrite")[0] == 0 and "prediction" in pd.read_csv(table)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
def test_predict_writes_over_its_own_output(clinic, command, tmp_path, suffix):
    words = ["predict", clinic / "run", clinic / "scans", "--out", tmp_path / f"out.{suffix}"]
    assert [command(*words, *more)[0] for more in (["--set", "red=yes"], [], [])] == [0, 0, 0]


@pytest.mark.parametrize(
    "edit",
    [
        {"note": "looks fine"},
        {"checked": [0, 1]},
        {"size": [0.5, None]},
        {"prediction": "cyst"},
        None,
    ],
    ids=str,
)
def test_predictions_that_were_worked_on_are_the_users(clinic, command, tmp_path, edit):
    out, scans = tmp_path / "out.xlsx", [clinic / "scans" / f"{n}.png" for n in (0, 1)]
    words = ["predict", clinic / "run", *scans, "--out", out]
    command(*words)
    if edit:
        pd.read_excel(out).assign(**edit).to_excel(out, index=False)
    else:
        book = openpyxl.load_workbook(out)
        book.create_sheet("mine")
        book.save(out)
    before = out.read_bytes()
    assert command(*words)[0] == 1 and out.read_bytes() == before


def test_report_writes_over_a_report_and_no_other_page(copy, command):
    folder, report = copy
    (folder / "report.html").write_text("<p>My own page</p>")
    assert [command(*report, *more)[0] for more in ([], ["--overwrite"], [])] == [1, 0, 0]


def test_a_run_that_another_command_holds_is_refused_until_that_is_killed(
    clinic, command, tmp_path
):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, tmp_path], **pipes) as other:
        other.stdout.readline()
        code, text = command(*training(clinic, tmp_path), "--overwrite")
        with pytest.raises(cbmlib.InputError, match="Another cbmlib command"):
            cbmlib.load(clinic / "run").save(tmp_path)
        other.kill()
    assert code == 1 and "Another cbmlib command" in text
    assert command(*training(clinic, tmp_path))[0] == 0
    assert {path.name for path in tmp_path.glob(".*")} <= {".lock"}


def test_after_a_kill_during_overwrite_the_old_record_is_not_used(copy, command, monkeypatch):
    def killed(draft, target):
        if target == folder / "run" / "run.json":
            raise KeyboardInterrupt
        return rename(draft, target)

    (folder, report), rename = copy, Path.replace
    again = [*training(folder, folder / "run"), "--seed", 2]
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", killed)
        assert command(*again, "--overwrite")[0] != 0
    code, text = command(*report)
    assert code == 1 and "belongs to another model" in text
    assert not (folder / "run" / "metrics.json").exists()
    assert command(*again)[0] == 0
    code, text = command(*report)
    assert code == 0 and "Warning" not in text


def test_test_images_replaced_by_training_images_are_not_scored(copy, command):
    folder, report = copy
    train, _, test = cbmlib.read_table(folder / "cases.csv", folder / "scans").split(1)
    for source, target in zip(train.images[:3], test.images, strict=False):
        shutil.copy(source, target)
    _, text = command(*report)
    assert "3 of the run's 12 test images" in text and "Training saw 4 of these 12" in text
    assert "Training saw 4 of these 12" in (folder / "report.html").read_text(encoding="utf-8")
    with pytest.warns(UserWarning, match="Training saw 4 of these 12"):
        cbmlib.load(folder / "run").evaluate(test)


@pytest.mark.parametrize("file", ["model.json", "checkpoint.safetensors"])
def test_overwrite_replaces_a_damaged_run(copy, command, file):
    folder, _ = copy
    (folder / "run" / file).write_text("damaged")
    assert command(*training(folder, folder / "run"), "--overwrite")[0] == 0
    assert len(list((folder / "run").glob("[!.]*"))) == 4


@pytest.mark.thorough
def test_a_tilde_is_the_home_folder(copy, command, tmp_path, monkeypatch):
    folder, _ = copy
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.chdir(tmp_path)
    assert command(*training(type(folder)("~"), "~/new"))[0] == 0
    assert command("report", "~/new", "--out=~/new.html")[0] == 0
    assert command("predict", "~/new", "~/scans", "--out", "~/new.csv")[0] == 0
    cbmlib.report.write_report(
        cbmlib.load("~/new"), cbmlib.read_table("~/cases.csv", "~/scans"), "~/new.htm"
    )
    assert len(list(folder.glob("new*"))) == 4 and not (tmp_path / "~").exists()


def test_a_full_disk_is_said_in_words(clinic, command, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    code, text = command(*training(clinic, tmp_path))
    assert code == 1 and f"disk is full, so {tmp_path}" in text and "Errno" not in text


def test_predict_names_what_it_skips_and_all_that_it_cannot_read(copy, command):
    folder, _ = copy
    for name in ["phone.HEIC", "volume.nii.gz", "odd.xyz", "notes.txt"]:
        (folder / "scans" / name).write_bytes(b"other")
    words = ["predict", folder / "run", folder / "scans"]
    code, text = command(*words)
    assert code == 0 and all(word in text for word in ["it is HEIC", "it is NIfTI", "odd.xyz"])
    assert "notes.txt" not in text
    assert "it is NIfTI" in command("predict", folder / "run", folder / "scans/volume.nii.gz")[1]
    for name in ["0.png", "59.png", "9.png"]:
        (folder / "scans" / name).write_bytes(b"broken")
    code, text = command(*words)
    assert code == 1 and text.count("Cannot read") == 3


def test_a_folder_is_not_a_table(clinic, command, tmp_path):
    code, text = command("train", clinic / "scans", "--out", tmp_path)
    assert code == 1 and "folder" in text and "table" in text and "There is no" not in text


@pytest.mark.slow
def test_a_wrong_argument_is_reported_before_torch_is_imported(clinic, tmp_path):
    (tmp_path / "grid.toml").write_text('dataset = "phantom"\nseed = [1, -1]')
    mistakes = [
        "train phantom --out {new} --method procosaa",
        "train phantom --out {new} --preset nobody",
        "train phantom --out {new} --method cbm --setting k_min=3",
        "train phantom --out {new} --epochs 0",
        "train phantom --out {new} --labeled 10",
        "train phantom --out {new} --device gpu",
        "train phantom --out {run}",
        "train nowhere.xlsx --out {new}",
        "train {clinic}/cases.csv --images {clinic}/scans --label other --out {new}",
        "predict {new} {clinic}/scans",
        "predict {run} {new}.png",
        "predict {run} {clinic}/scans --set green=yes",
        "predict {run} {clinic}/scans --out {clinic}/cases.csv",
        "report {run} --out {new}.pdf",
        "report {new}",
        "suggest {run} -n 0",
        "suggest {run} --out {clinic}/cases.csv",
        "sweep {new.parent}/grid.toml --out {new}.csv",
    ]
    paths = {"new": tmp_path / "new", "run": clinic / "run", "clinic": clinic}
    commands = [[word.format(**paths) for word in line.split()] for line in mistakes]
    words = [sys.executable, "-c", WITHOUT_TORCH, json.dumps(commands)]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and done.stderr.count("Error: ") == len(mistakes), done.stderr


def test_a_run_finds_its_codebook_again_and_knows_a_value_that_no_row_has(
    copy, command, monkeypatch
):
    folder, _ = copy
    monkeypatch.chdir(folder)
    assert (
        command("inspect", "cases.csv", "--images", "scans", "--write-codebook", "book.toml")[0]
        == 0
    )
    book = folder / "book.toml"
    book.write_text(book.read_text().replace('"mid"]', '"mid", "pale"]'))
    assert command(*training(folder, "new"), "--codebook", "book.toml")[0] == 0
    monkeypatch.chdir(folder / "scans")
    code, text = command("predict", "../new", "0.png", "--set", "tone=pale", "--set", "red=Y")
    assert code == 0 and "tone=pale" in text
    moved = book.rename(folder / "moved.toml")
    assert "give --codebook" in command("report", "../new")[1]
    assert command("report", "../new", "--codebook", moved)[0] == 0
