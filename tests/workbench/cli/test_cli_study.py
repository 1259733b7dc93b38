"""A whole study from the command line: folds, groups, a second table, and new cases."""

import json
import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest
from cli_fixtures import SMALL, training
from PIL import Image
from tiny import toy_data

import cbmlib
from cbmlib.workbench import cli
from cbmlib.workbench.runs import train as runs

FOLDED = ["--frozen", "--folds", 3, "--positive", "other"]


@pytest.fixture(scope="module")
def study(clinic, tmp_path_factory):
    """The clinic with groups, a cross-validated run, and a second clinic's table."""
    folder = tmp_path_factory.mktemp("study")
    shutil.copytree(clinic / "scans", folder / "scans")
    table = pd.read_csv(clinic / "cases.csv").rename(columns={"label": "Diagnosis"})
    table["machine"], table["age"] = ["GE", "ge ", "Canon"] * 20, np.arange(20, 80)
    table.to_csv(folder / "cases.csv", index=False)
    words = [
        *training(folder, folder / "run"),
        *FOLDED,
        "--label",
        "Diagnosis",
        "--sensitivity",
        0.9,
    ]
    with pytest.raises(SystemExit, match="0"):
        cli.main([*map(str, words), "--group", "machine"])

    (folder / "second").mkdir()
    data = toy_data(24, seed=5, classes=tuple(sorted(set(table["Diagnosis"]))))
    second = data.to_frame().reset_index().rename(columns={"label": "Diagnosis"})
    second["image"] += ".png"
    for name, pixels in zip(second["image"], data.images, strict=True):
        Image.fromarray(pixels).save(folder / "second" / name)
    second.insert(1, "Case no", [f"{row:03}" for row in range(24)])
    second.to_csv(folder / "second/cases.csv", index=False)
    return folder


def test_a_cross_validated_run_has_its_scores_predictions_and_final_model(study):
    scores = json.loads((study / "run/metrics.json").read_text())
    table, model = pd.read_csv(study / "run/predictions.csv"), cbmlib.load(study / "run")
    positives = table.query("label == 'other'")
    assert scores["sensitivity"] == pytest.approx(np.mean(positives["prediction"] == "other"))
    assert len(table) == model.provenance.counts["images"] == 60
    assert {"fold_mean_class_auroc", "ppv", "specificity", "brier"} <= scores.keys()
    assert "machine" not in model.schema.names and model.decision.threshold is not None
    assert not (study / "run/unfinished-folds").exists()


def test_its_report_is_out_of_fold_and_by_group(study, command, tmp_path):
    words = ["report", study / "run", "--out", tmp_path / "r.html", "--export", tmp_path]
    code, text = command(*words, "--group", "age")
    assert code == 0 and "trained on" not in text, text
    scores = pd.read_csv(tmp_path / "scores.csv", index_col="metric")["score"]
    stored = json.loads((study / "run/metrics.json").read_text())
    assert scores.to_dict() == pytest.approx({name: stored[name] for name in scores.index})
    groups = pd.read_csv(tmp_path / "groups.csv").groupby("group")["images"].max().to_dict()
    assert groups == {"GE": 40, "Canon": 20, "20 to 39": 20, "40 to 59": 20, "60 to 79": 20}
    assert "3-fold cross-validation" in (tmp_path / "methods.md").read_text(encoding="utf-8")
    assert command("suggest", study / "run", "-n", 99, "--out", tmp_path / "next.csv")[0] == 0
    assert len(pd.read_csv(tmp_path / "next.csv")) == 30


def test_a_run_of_one_kind_replaces_the_other_whole_and_no_file_of_the_users(
    clinic, command, tmp_path, monkeypatch
):
    (tmp_path / "predictions.csv").write_text("mine")
    assert "predictions.csv" in command(*training(clinic, tmp_path), *FOLDED)[1]
    with monkeypatch.context() as patch:
        patch.setattr(runs, "Record", lambda *_, **__: (_ for _ in ()).throw(KeyboardInterrupt))
        assert command(*training(clinic, tmp_path), *FOLDED, "--overwrite")[0] != 0
    assert command(*training(clinic, tmp_path), *FOLDED)[0] == 0
    assert command(*training(clinic, tmp_path), "--frozen", "--overwrite")[0] == 0
    assert len(list(tmp_path.glob("[!.]*"))) == 4


def test_compare_gives_paired_differences_and_a_baseline(study, command, tmp_path):
    words = [*training(study, tmp_path / "box"), *FOLDED, "--label", "Diagnosis"]
    assert command(*words, "--method", "blackbox")[0] == 0
    out = ["--out", tmp_path / "gains.csv"]
    code, text = command("compare", study / "run", tmp_path / "box", *out)
    assert code == 0 and text.count("against logistic regression") == 2
    first, second = (
        json.loads((run / "metrics.json").read_text()) for run in (study / "run", tmp_path / "box")
    )
    gain = pd.read_csv(tmp_path / "gains.csv").query("metric == 'class_auroc'").iloc[0]
    assert gain["difference"] == pytest.approx(second["class_auroc"] - first["class_auroc"])


def test_compare_needs_enough_patients(clinic, command):
    assert "6 patients, too few" in command("compare", clinic / "run")[1]


@pytest.mark.thorough
def test_one_run_on_one_split_is_compared_with_a_regression(command, tmp_path):
    assert command("train", "phantom", "--out", tmp_path, "--frozen", *SMALL)[0] == 0
    code, text = command("compare", tmp_path, "--positive", "malignant")
    assert code == 0 and "against logistic regression" in text and "sensitivity" in text


def test_evaluate_scores_a_second_table_and_warns_of_what_it_cannot(study, command, tmp_path):
    table = pd.read_csv(study / "second/cases.csv")
    table.loc[:1, "tone"], table.loc[2, "red"], table["patient"] = "pale", "maybe", "p3"
    table.drop(columns="blue").to_csv(tmp_path / "other.csv", sep=";", index=False)
    words = ["evaluate", study / "run", tmp_path / "other.csv", "--images", study / "second"]
    code, text = command(*words)
    assert code == 1 and "none can be scored" in text and "--other-patients" in text
    code, text = command(*words, "--out", tmp_path / "r.html", "--other-patients")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert code == 0 and "sensitivity" in text, text
    assert all("does not know the value" in each for each in (text, page))
    predicted = cbmlib.load(study / "run").predict([study / "second" / n for n in table["image"]])
    right = predicted["prediction"] == table["Diagnosis"].str.lstrip("'")
    assert f"{right.mean():.3f}" in next(line for line in text.splitlines() if "class_acc" in line)


def test_a_second_table_may_hold_one_class_and_one_value(study, command, tmp_path):
    table = pd.read_csv(study / "second/cases.csv").query("Diagnosis == 'other'")
    table.assign(tone="dark").to_csv(tmp_path / "other.csv", index=False)
    words = ["evaluate", study / "run", tmp_path / "other.csv", "--images", study / "second"]
    code, text = command(*words, "--out", tmp_path / "r.html")
    assert code == 0 and "sensitivity" in text and "specificity" not in text


def test_a_model_from_python_is_reported_on_the_rows_that_it_did_not_see(clinic, command, tmp_path):
    cbmlib.load(clinic / "run").save(tmp_path / "run")
    words = ["report", tmp_path / "run", "--out", tmp_path / "r.html"]
    assert "--table" in command(*words)[1]
    code, text = command(*words, "--table", clinic / "cases.csv", "--images", clinic / "scans")
    assert code == 0 and "12 of 60 images" in text


@pytest.mark.parametrize("suffix", ["xlsx", "csv"])
def test_predict_from_a_table_with_corrections(study, command, tmp_path, suffix):
    new, fixes, out = tmp_path / "new.csv", tmp_path / "fixes.csv", tmp_path / f"out.{suffix}"
    new.write_text("Case no;image;note\n007;1.png;=1+1\n008;0.png;\n009;2.png;1.50\n")
    fixes.write_text("Image,Tone,red\n0.png,LIGHT,n/a\n2,,Y\n")
    words = ["predict", study / "run", new, "--images", study / "second", "--out", out]
    code, text = command(*words, "--corrections", fixes, "--set", "red=no")
    assert code == 0, text
    read = pd.read_excel if suffix == "xlsx" else pd.read_csv
    sheet = read(out, dtype={"Case no": str})
    assert sheet["Case no"].tolist() == ["007", "008", "009"]
    assert sheet["red (finding)"].tolist() == ["absent", "absent", "present"]
    assert (sheet["tone (finding)"][1], sheet["corrected"][1]) == ("light", "red; tone")
    alone = cbmlib.load(study / "run").predict(study / "second/0.png", {"tone": "light", "red": 0})
    assert sheet["p(other)"][1] == pytest.approx(alone["p(other)"][0], abs=1e-5)
    if suffix == "xlsx":
        assert openpyxl.load_workbook(out).active["C2"].data_type == "s"

    assert command(*words)[0] == 0
    edited = read(out, dtype=str).assign(**{"red (finding)": "unsure"})
    edited.to_excel(out, index=False) if suffix == "xlsx" else edited.to_csv(out, index=False)
    assert "--overwrite" in command(*words)[1]


def test_predictions_with_a_threshold_are_still_the_commands_own(study, command, tmp_path):
    words = ["predict", study / "run", study / "second", "--out", tmp_path / "out.csv"]
    assert [command(*words)[0], command(*words)[0]] == [0, 0]


def test_every_fault_of_a_sheet_of_corrections_is_named(study, command, tmp_path):
    (tmp_path / "fixes.csv").write_text("image,tone,size\n0.png,pale,big\n1.png,dark,\n")
    words = [
        "predict",
        study / "run",
        study / "second/0.png",
        "--corrections",
        tmp_path / "fixes.csv",
    ]
    code, text = command(*words)
    assert code == 1 and all(part in text for part in ["row 2", "'pale'", "row 3", "'size'"])


@pytest.mark.parametrize(
    ("more", "advice"),
    [
        (["--folds", 1], "two or more"),
        (["--repeats", 2], "--folds 5"),
        (["--positive", "ill"], "positive class"),
        (["--group", "sex"], "no column 'sex'"),
        (["--blank", "0 0 40 10"], "in shares"),
    ],
)
def test_a_mistake_in_a_study_is_refused(clinic, command, tmp_path, more, advice):
    code, text = command(*training(clinic, tmp_path / "run"), *more)
    assert code == 1 and advice in text and not (tmp_path / "run").exists()
