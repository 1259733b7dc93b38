"""A model goes to another clinic: `evaluate`, `compare` and `adapt` on a second table."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from cli_fixtures import SMALL
from PIL import Image
from sklearn.metrics import roc_auc_score
from tiny import toy_data

import cbmlib
from cbmlib.workbench import cli

RECIPE = [*SMALL, "--method", "recipe", "--positive", "ill"]


def write_clinic(folder, count, seed, darker=0):
    """Synthetic. The model looks for red and blue, so a darker scanner hides the disease."""
    data = toy_data(count, seed, classes=("calm", "ill"))
    table = data.to_frame().reset_index()
    table["image"] += ".png"
    table["patient"] = [f"{folder.name}{row}" for row in range(count)]
    folder.mkdir()
    for name, pixels in zip(table["image"], data.images, strict=True):
        paler = (pixels.astype(int) - [darker, 0, darker]).clip(0).astype(np.uint8)
        Image.fromarray(paler).save(folder / name)
    columns = ["image", "label", "patient"] if darker else table.columns
    table[columns].to_csv(folder / "cases.csv", index=False)
    return folder / "cases.csv"


@pytest.fixture(scope="module")
def clinics(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinics")
    home = write_clinic(folder / "home", 90, 0)
    write_clinic(folder / "away", 80, 1, darker=70)
    write_clinic(folder / "later", 80, 2, darker=70)
    designs = {"folds": ["--folds", 3, "--labeled", 0.5, "--sensitivity", 0.9], "split": []}
    for name, design in designs.items():
        with pytest.raises(SystemExit, match="0"):
            cli.main([*map(str, ["train", home, "--out", folder / name, *RECIPE, *design])])
    return folder


@pytest.mark.parametrize("run", ["folds", "split"])
def test_the_export_sets_both_sources_side_by_side(clinics, command, tmp_path, run):
    away = write_clinic(tmp_path / "away", 150, 1, darker=70).parent
    shutil.copy(away / "0.png", away / "copy.png")
    with (away / "cases.csv").open("a") as file:
        file.write(f"copy.png,{pd.read_csv(away / 'cases.csv')['label'][0]},another\n")
    words = ["--out", tmp_path / "r.html", "--export", tmp_path / "paper"]
    code, text = command("evaluate", clinics / run, away / "cases.csv", *words)
    assert code == 0, text
    table = pd.read_csv(tmp_path / "paper/external.csv", index_col="metric")
    own = json.loads((clinics / run / "metrics.json").read_text())
    said = pd.read_csv(tmp_path / "paper/predictions.csv").query("image != 'copy.png'")
    for metric in ("class_auroc", "sensitivity", "brier"):
        assert table["internal"][metric] == pytest.approx(own[metric])
    assert table["external"]["class_auroc"] == pytest.approx(
        roc_auc_score(said["label"] == "ill", said["p(ill)"])
    )
    assert table["external_low"]["calibration_intercept"] > 0
    page = BeautifulSoup((tmp_path / "r.html").read_text("utf-8"), "html.parser").text
    card, methods, checklist = (
        (tmp_path / f"paper/{name}.md").read_text("utf-8").replace("\\", "")
        for name in ("model_card", "methods", "checklist")
    )
    warnings = [line.removeprefix("Warning: ") for line in text.splitlines() if "Warning: " in line]
    assert len(warnings) > 1 and all(each in page and each in card for each in warnings)
    assert ("sensitivity of 90%, and misses it" if run == "folds" else "has fallen") in text
    assert "external validation" in methods and "“cases (first)”" in methods
    assert ("kept only 50%" in methods) == (run == "folds") and "tuned regression" in card
    assert all(
        (tmp_path / "paper" / name).exists() for name in checklist.split("`")[1::2] if "." in name
    )
    assert not (tmp_path / "paper/findings.csv").exists()
    assert "labelled" not in (tmp_path / "paper/table_1.csv").read_text("utf-8-sig")


def test_the_runs_own_table_is_no_external_validation(clinics, command, tmp_path):
    moved = shutil.copytree(clinics / "home", tmp_path / "moved")
    code, text = command("evaluate", clinics / "split", moved / "cases.csv")
    assert code == 0 and "xternal" not in text


def test_without_its_own_images_a_run_is_still_validated(clinics, command, tmp_path):
    home = write_clinic(tmp_path / "home", 40, 0)
    assert "add --folds 5" in command("train", home, "--out", tmp_path / "run", *RECIPE)[1]
    shutil.rmtree(home.parent)
    code, text = command(
        "evaluate", tmp_path / "run", clinics / "away/cases.csv", "--export", tmp_path
    )
    assert code == 0 and "internal scores are not shown" in text, text
    assert "internal" not in pd.read_csv(tmp_path / "external.csv")


def test_two_runs_are_paired_on_a_second_table(clinics, command, tmp_path):
    runs, away = [clinics / "folds", clinics / "split"], clinics / "away/cases.csv"
    code, text = command("compare", *runs, "--table", away, "--out", tmp_path / "gains.csv")
    assert code == 0 and "On the second table" in text, text
    first, second = (cbmlib.load(run).evaluate(cbmlib.read_table(away))["brier"] for run in runs)
    gain = pd.read_csv(tmp_path / "gains.csv").query("metric == 'brier'").iloc[0]
    assert gain["difference"] == pytest.approx(second - first) and gain["low"] < gain["high"]
    moved = shutil.copytree(clinics / "home", tmp_path / "moved") / "cases.csv"
    moved.write_text(moved.read_text() + "\n")
    assert "own test images" in command("compare", runs[0], "--table", moved)[1]


def test_adapting_finds_the_missed_cases_and_remembers_its_patients(clinics, command, tmp_path):
    run, away, later = clinics / "folds", clinics / "away/cases.csv", clinics / "later/cases.csv"
    files = {path: path.read_bytes() for path in run.iterdir() if path.is_file()}
    code, text = command("adapt", run, away, "--out", tmp_path / "new")
    assert code == 0 and "80 local patients" in text, text
    assert files == {path: path.read_bytes() for path in run.iterdir() if path.is_file()}
    before, after = (
        cbmlib.load(r).evaluate(cbmlib.read_table(later)) for r in (run, tmp_path / "new")
    )
    assert (
        before["sensitivity"] < 0.7 < 0.8 < after["sensitivity"]
        and after["brier"] < before["brier"]
    )

    returning = shutil.copytree(later.parent, tmp_path / "returning") / "cases.csv"
    returning.write_text(
        later.read_text().replace("later3\n", "away3\n").replace("later4\n", "home4\n")
    )
    code, text = command("evaluate", tmp_path / "new", returning, "--export", tmp_path / "paper")
    assert code == 0 and "Scored 78 of 80" in text, text
    assert "adapted to 80 images of 80 patients" in (tmp_path / "paper/methods.md").read_text(
        "utf-8"
    )
    stored = pd.read_json(tmp_path / "new/metrics.json")["after"]["sensitivity"]
    exported = pd.read_csv(tmp_path / "paper/adaptation.csv", index_col="metric")
    assert exported["after"]["sensitivity"] == pytest.approx(stored)
    assert command("predict", tmp_path / "new", later, "--out", tmp_path / "p.csv")[0] == 0
    assert "cbmlib evaluate" in command("report", tmp_path / "new", "--out", tmp_path / "r.html")[1]


def test_a_table_that_still_has_the_local_rows_is_an_external_validation(
    clinics, command, tmp_path
):
    whole = write_clinic(tmp_path / "whole", 110, 3, darker=70)
    pd.read_csv(whole)[:70].drop(columns="patient").to_csv(whole.with_stem("local"), index=False)
    text = command("adapt", clinics / "split", whole.with_stem("local"), "--out", tmp_path / "new")[
        1
    ]
    assert "names no patients" in text and "local patients" not in text
    text = command("evaluate", tmp_path / "new", whole)[1]
    assert "Scored 40 of 110" in text and "External is" in text
    assert "cbmlib adapt" not in text and "not all at hand" not in text


@pytest.mark.parametrize("lost", ["new/run.json", "new/local-cases.json", "local/0.png"])
def test_the_card_says_if_the_models_patients_could_not_be_looked_for(
    clinics, command, tmp_path, lost
):
    local = shutil.copytree(clinics / "away", tmp_path / "local") / "cases.csv"
    assert command("adapt", clinics / "split", local, "--out", tmp_path / "new")[0] == 0
    (tmp_path / lost).unlink()
    words = ["evaluate", tmp_path / "new", clinics / "later/cases.csv", "--export", tmp_path]
    command(*words, "--other-patients")
    assert "not all at hand" in (tmp_path / "model_card.md").read_text("utf-8")


@pytest.mark.parametrize("lost", ["run.json", "local-cases.json"])
def test_without_the_ids_of_its_patients_a_model_scores_no_table_unasked(
    clinics, command, tmp_path, lost
):
    run, later = tmp_path / "new", clinics / "later/cases.csv"
    assert command("adapt", clinics / "split", clinics / "away/cases.csv", "--out", run)[0] == 0
    (run / lost).unlink()
    code, text = command("evaluate", run, later)
    assert code == 1 and "lacks the ids" in text and "--other-patients" in text


def test_a_model_from_python_scores_other_patients_on_the_users_word(clinics, command, tmp_path):
    cbmlib.load(clinics / "split").save(tmp_path / "model")
    words = ["evaluate", tmp_path / "model", clinics / "later/cases.csv"]
    code, text = command(*words)
    assert code == 1 and "lacks the ids" in text
    assert command(*words, "--other-patients")[0] == 0


def test_adapting_replaces_nothing_unasked(clinics, command, tmp_path):
    run, away = clinics / "split", clinics / "away/cases.csv"
    assert "another folder" in command("adapt", run, away, "--out", run, "--overwrite")[1]
    other = shutil.copytree(clinics / "folds", tmp_path / "other")
    assert "already holds a run" in command("adapt", run, away, "--out", other)[1]
    refused = command("adapt", run, away, "--out", other, "--overwrite", "--sensitivity", 0.99)
    assert "needs 99 positive" in refused[1] and (other / "out-of-fold.npz").exists()
    assert "already holds a run" in command("adapt", run, away, "--out", other)[1]
    assert command("adapt", run, away, "--out", other, "--overwrite")[0] == 0
    assert not (other / "out-of-fold.npz").exists()


def test_a_table_without_findings_takes_those_of_its_source(clinics, command, tmp_path):
    words = [
        "train",
        clinics / "away/cases.csv",
        "--out",
        tmp_path / "run",
        *RECIPE,
        "--transfer-from",
    ]
    assert "holds a model" in command(*words, clinics / "split")[1]
    code, text = command(*words, clinics / "home/cases.csv")
    assert code == 0 and "Label more" not in text, text
    assert cbmlib.load(tmp_path / "run").schema == cbmlib.load(clinics / "split").schema
    assert command("report", tmp_path / "run", "--out", tmp_path / "r.html")[0] == 0


def test_one_column_cannot_have_two_roles(clinics, command):
    text = command("inspect", clinics / "home/cases.csv", "--unit", "image")[1]
    assert "cannot have both" in text and "There is no column" not in text
