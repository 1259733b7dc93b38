"""From a folder of scans and a half-filled spreadsheet to a model and a report."""

import json
import shutil
import subprocess
import sys

import openpyxl
import pandas as pd
import pytest
from cli_fixtures import FORMULA, SMALL, training
from PIL import Image
from tiny import same_weights

import cbmlib
from cbmlib.training._checkpoint import Checkpoint
from cbmlib.workbench.runs.run import CHECKPOINT, Run


def test_help_does_not_import_torch():
    words = [sys.executable, "-X", "importtime", "-m", "cbmlib", "--help"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and "torch" not in imported
    assert all(
        name in done.stdout
        for name in ["inspect", "train", "predict", "report", "suggest", "sweep"]
    )


def test_inspect_gives_counts_and_no_paths(clinic, command):
    code, text = command("inspect", clinic / "cases.csv", "--images", clinic / "scans", "--json")
    assert code == 0 and json.loads(text)["rows"] == 60
    assert str(clinic) not in text and ".png" not in text


@pytest.mark.slow
def test_output_in_a_windows_code_page_escapes_what_it_lacks(clinic, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    table = pd.read_csv(clinic / "cases.csv")
    table.assign(**{"size ≥ 2 cm": table.index % 2}).to_csv(tmp_path / "cases.csv", index=False)
    words = ["-m", "cbmlib", "inspect", tmp_path / "cases.csv", "--images", clinic / "scans"]
    done = subprocess.run([sys.executable, *words], capture_output=True, check=True)
    assert rb"size \u2265 2 cm" in done.stdout


def test_inspect_fails_with_the_problems(clinic, command, tmp_path):
    code, text = command("inspect", clinic / "cases.csv", "--images", tmp_path)
    assert code == 1 and "0.png" in text


def test_metrics_are_those_of_the_test_split(clinic):
    test = cbmlib.read_table(clinic / "cases.csv", clinic / "scans").split(1)[2]
    stored = json.loads((clinic / "run" / "metrics.json").read_text())
    assert stored == pytest.approx(dict(cbmlib.load(clinic / "run").evaluate(test)), abs=1e-6)
    assert Run(clinic / "run").test_set().ids == test.ids
    assert not (clinic / "run" / CHECKPOINT).exists()


def test_train_takes_a_named_dataset(command, tmp_path):
    code, text = command(
        "train", "phantom", "--out", tmp_path, "--labeled", 0.1, "--frozen", *SMALL
    )
    assert code == 0 and "floor" in text
    assert cbmlib.load(tmp_path).training_settings.frozen


def test_a_run_is_replaced_only_when_asked(clinic, command, tmp_path):
    run = shutil.copytree(clinic / "run", tmp_path / "run")
    code, text = command(*training(clinic, run), "--method", "cbm")
    assert code == 1 and "--overwrite" in text
    assert same_weights(cbmlib.load(run), cbmlib.load(clinic / "run"))
    assert command(*training(clinic, run), "--method", "cbm", "--overwrite")[0] == 0
    assert cbmlib.load(run).method_name == "cbm"
    assert len(list(run.glob("*.safetensors"))) == 1


def test_an_interrupted_run_goes_on_to_the_same_result(clinic, command, tmp_path, monkeypatch):
    save, saved = Checkpoint.save, []

    def save_and_stop_once(checkpoint, trainer, state):
        save(checkpoint, trainer, state)
        saved.append(state.epoch)
        if saved == [1, 2]:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", save_and_stop_once)
    assert command(*training(clinic, tmp_path))[0] != 0
    code, text = command(*training(clinic, tmp_path), "--method", "cbm")
    assert code == 1 and "other data or settings" in text
    assert command(*training(clinic, tmp_path))[0] == 0
    assert saved == [1, 2, 3]
    assert same_weights(cbmlib.load(tmp_path), cbmlib.load(clinic / "run"))


def test_predict_takes_a_folder_and_corrections(clinic, command, tmp_path):
    out, fixes = tmp_path / "out.csv", ["--set", "Red=yes", "--set", "tone = dark"]
    assert command("predict", clinic / "run", clinic / "scans", "--out", out, *fixes)[0] == 0
    written, model = pd.read_csv(out), cbmlib.load(clinic / "run")
    expected = model.predict(clinic / "scans", {"red": True, "tone": "dark"})
    assert len(written) == 60 and set(written["red"]) == set(written["tone=dark"]) == {1}
    assert written["p(other)"].tolist() == pytest.approx(expected["p(other)"].tolist())


def test_a_class_named_like_a_formula_stays_text(clinic, command, tmp_path):
    out, fixes = tmp_path / "out.xlsx", ["--set", "red=no", "--set", "blue=no"]
    model = cbmlib.load(clinic / "run")
    model.method.head.bias.data[model.classes.index(FORMULA)] = 100
    model.save(tmp_path / "run")
    assert command("predict", tmp_path / "run", clinic / "scans", "--out", out, *fixes)[0] == 0
    cell = openpyxl.load_workbook(out).active["B2"]
    assert (cell.value, cell.data_type) == (FORMULA, "s")


def test_lossless_forms_of_a_picture_give_one_prediction(clinic, tmp_path):
    grey = Image.open(clinic / "scans" / "0.png").convert("L")
    forms = {"a.png": grey, "b.bmp": grey.convert("RGB"), "c.png": grey.convert("RGBA")}
    forms["d.tif"] = grey.convert("I").point(lambda level: level * 257).convert("I;16")
    for name, form in forms.items():
        form.save(tmp_path / name)
    predicted = cbmlib.load(clinic / "run").predict(tmp_path)["p(other)"]
    assert predicted.tolist() == pytest.approx([predicted[0]] * 4, abs=1e-6)


def test_report_follows_a_table_that_has_moved(clinic, command, tmp_path):
    moved = shutil.copytree(clinic, tmp_path / "moved")
    record = moved / "run" / "run.json"
    record.write_text(record.read_text().replace(str(clinic), str(tmp_path / "gone")))
    words = ["report", moved / "run", "--out", tmp_path / "report.html"]
    assert "--table" in command(*words)[1]
    assert command(*words, "--table", moved / "cases.csv", "--images", moved / "scans")[0] == 0
    assert "not a medical device" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("train phantom --out {new} --method procosaa", "Did you mean 'procosa'"),
        ("train phantom --out {new} --backbone resnet19", "Give a timm name"),
        ("train phantom --out {new} --labeled 10", "0.1 means 10%"),
        ("train phantom --out {new} --labeled 0", "Label a few images"),
        ("train phantom --out {new} --setting epochs", "NAME=VALUE"),
        ("train phantom --out {new} --setting epochs=0", "at least 1"),
        ("train phantom --out {new} --label x", "Drop --label"),
        ("train nowhere.xlsx --out {new}", "Give the path of a table"),
        ("train breast --out {new}", "CBMLIB_DATA"),
        ("predict {run} {scans} --set green=yes", "Unknown concept 'green'"),
        ("predict {run} {scans} --set tone=pale", "dark, light, mid"),
        ("predict {run} {scans} --set red=yes --set red=no", "two values"),
        ("predict {run} {scans} --out {new}.txt", ".csv"),
        ("predict {run} {new}.png", "new.png"),
        ("predict {new} {scans}", "no saved model"),
    ],
)
def test_a_mistake_gets_one_message(clinic, command, tmp_path, monkeypatch, words, advice):
    monkeypatch.setenv("CBMLIB_DATA", str(tmp_path / "absent"))
    places = {"new": tmp_path / "new", "run": clinic / "run", "scans": clinic / "scans"}
    code, text = command(*(word.format(**places) for word in words.split()))
    assert code == 1 and text.count("Error: ") == 1 and advice in text


def test_suggest_fill_in_and_train_again(clinic, command, tmp_path):
    train = cbmlib.read_table(clinic / "cases.csv", clinic / "scans").split(seed=1)[0]
    waiting = set(train.subset(~train.labeled).ids)
    first, second = tmp_path / "first.xlsx", tmp_path / "second.csv"
    code, text = command("suggest", clinic / "run", "-n", 5, "--out", first)
    assert code == 0 and "5 images" in text and "--more-labels" in text
    sheet = pd.read_excel(first)
    assert set(sheet["image"]) < waiting and len(sheet) == 5
    assert command("suggest", clinic / "run", "--out", first)[0] == 1

    sheet.assign(red="yes", tone="dark", blue="no", stripes="no").to_excel(first, index=False)
    code, text = command(*training(clinic, tmp_path / "run"), "--more-labels", first)
    assert code == 0, text
    assert command("suggest", tmp_path / "run", "-n", 99, "--out", second)[0] == 0
    assert set(pd.read_csv(second)["image"]) == waiting - set(sheet["image"])
    reading = [clinic / "cases.csv", "--images", clinic / "scans", "--more-labels", first]
    assert json.loads(command("inspect", *reading, "--json")[1])["rows_with_concepts"] == 35
    code, text = command("suggest", tmp_path / "run", "--out", tmp_path / "third.csv")
    assert "--seed 1 " in text and f"--more-labels {first} --more-labels" in text

    first.unlink()  # as after copying its labels into the table
    code, text = command("report", tmp_path / "run", "--out", tmp_path / "report.html")
    assert code == 0 and "first.xlsx is gone" in text


def test_suggest_names_no_test_image_after_the_table_is_sorted(clinic, command, tmp_path):
    pd.read_csv(clinic / "cases.csv")[::-1].to_csv(tmp_path / "cases.csv", index=False)
    options = ["--table", tmp_path / "cases.csv", "-n", 99, "--out", tmp_path / "next.csv"]
    assert command("suggest", clinic / "run", *options)[0] == 0
    assert not set(pd.read_csv(tmp_path / "next.csv")["image"]) & set(
        Run(clinic / "run").record.test
    )
