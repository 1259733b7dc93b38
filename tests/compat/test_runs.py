"""Every command that takes a run works on the runs that each release has stored.

`fixtures/clinic` has a synthetic table in Windows-1252, and what the command in TRAIN wrote from it
in each format: with one split, with FOLDS, and with those stopped before the final model was saved.
"""

import json
import shutil
from unittest import mock

import pandas as pd
import pytest
from folders import FIXTURES

from cbmlib.workbench.runs.folder import BEGUN

TRAIN = [
    "train",
    "cases.csv",
    "--images",
    "scans",
    "--encoding",
    "cp1252",
    "--method",
    "cbm",
    "--frozen",
    "--epochs",
    "2",
]
TRAIN += ["--backbone", "./tiny-vit", "--setting", "pretrained=false", "--setting", "image_size=16"]
FOLDS = {2: "--folds 3 --positive malignant", 3: "--folds 3 --positive malignant --sensitivity 0.8"}
FOLDS[4] = FOLDS[3]
MOVED = ["--table", "cases.csv", "--images", "scans"]
NEW_TABLE = ["cases.csv", "--images", "scans", "--encoding", "cp1252"]
RUNS = sorted(path.parent.name for path in FIXTURES.glob("clinic/*/run.json"))


@pytest.fixture(autouse=True)
def in_the_clinic(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "clinic", tmp_path / "clinic"))


@pytest.mark.parametrize("run", RUNS)
def test_a_stored_run_serves_every_command(command, run):
    printed = {}
    for name, *words in [
        ["suggest", *MOVED, "-n", 5],
        ["label", *MOVED, "-n", 5],
        ["review", *MOVED],
        ["predict", "scans", "--out", "predictions.csv"],
        ["compare", *MOVED, "--out", "compared.csv"],
    ]:
        code, printed[name] = command(name, run, *words)
        assert code == 0, printed[name]
    said = command("evaluate", run, *NEW_TABLE)[1]
    assert ("none can be scored" if run.startswith("folds") else "class_auroc") in said
    assert "--encoding cp1252" in printed["suggest"] and "--seed 0" in printed["label"]
    assert ("--folds" in printed["suggest"]) == run.startswith("folds")
    assert ("not tuned" in printed["compare"]) == (run == "folds_2")
    assert pd.read_excel("next.xlsx")["striée"].isna().sum() == 5
    assert len(pd.read_csv("predictions.csv")) == 60
    scores = pd.read_csv("compared.csv", index_col="metric")["score"]
    stored = pd.read_json(f"{run}/metrics.json", typ="series")
    assert scores["class_auroc"] == pytest.approx(stored["class_auroc"], abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNS)
def test_a_stored_run_gives_a_report_that_says_what_it_lacks(command, run, tmp_path):
    code, text = command("report", run, *MOVED, "--out", tmp_path / "report.html")
    assert code == 0, text
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert ("holds no copy of its rows" in page) == (int(run[-1]) < 4)


@pytest.mark.parametrize("version", FOLDS)
def test_finished_folds_are_not_trained_again(command, version, tmp_path):
    with mock.patch("cbmlib.workbench.study.folds._train", side_effect=AssertionError):
        code, text = command(*TRAIN, *FOLDS[version].split(), "--out", f"unfinished_{version}")
    assert code == 0, text
    ended, stored = (
        json.loads((tmp_path / f"clinic/{kind}_{version}/metrics.json").read_text())
        for kind in ("unfinished", "folds")
    )
    assert ended["class_auroc"] == pytest.approx(stored["class_auroc"])


def test_the_finished_folds_of_a_moved_study_survive_overwrite(command, tmp_path):
    (tmp_path / f"clinic/unfinished_4/{BEGUN}elsewhere").mkdir()  # git keeps no empty folder
    words = [*TRAIN, *FOLDS[4].split(), "--out", "unfinished_4"]
    with mock.patch("cbmlib.workbench.study.folds._train", side_effect=AssertionError):
        assert "If the files have only moved" in command(*words)[1]
        assert command(*words, "--overwrite")[0] == 0
