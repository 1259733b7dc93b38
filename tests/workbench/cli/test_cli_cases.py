"""Cases of several images, several positive classes, covariates, and absent images."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cli_fixtures import training
from PIL import Image
from sklearn.metrics import roc_auc_score
from tiny import toy_data

import cbmlib

pytestmark = pytest.mark.slow
FOLDED = ["--frozen", "--folds", 3, "--setting", "learning_rate=0.03"]


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """A folder of 120 images, and their table: two views of each side of 30 patients."""
    folder, data = (
        tmp_path_factory.mktemp("views") / "scans",
        toy_data(120, classes=("0", "1", "2")),
    )
    data = data.subset(data.labels.argsort(kind="stable"))
    table = data.hide_concepts(0.5).to_frame().reset_index(drop=True)
    table["label"] = table["label"][::2].repeat(2).to_numpy()
    table["image"] = [f"{row}.png" for row in range(120)]
    table["patient"] = [f"p{row // 2 % 30}" for row in range(120)]
    table["breast"] = [f"b{row // 2}" for row in range(120)]
    table["age"] = 30 + np.arange(120) // 2
    folder.mkdir()
    for name, pixels in zip(table["image"], data.images, strict=True):
        Image.fromarray(pixels).save(folder / name)
    return folder, table


@pytest.fixture
def table(scans, tmp_path, monkeypatch):
    shutil.copytree(scans[0], tmp_path / "scans")
    scans[1].to_csv(tmp_path / "cases.csv", index=False)
    monkeypatch.chdir(tmp_path)
    return scans[1].copy()


def elsewhere(table, name="second.csv"):
    """Save the table for other patients, whose images have the same colours and other noise."""
    random = np.random.default_rng(0)
    Path("others").mkdir(exist_ok=True)
    for image in table["image"]:
        pixels = np.asarray(Image.open(f"scans/{image}"))
        Image.fromarray(random.permutation(pixels, axis=1)).save(f"others/{image}")
    table.assign(patient="new " + table["patient"]).to_csv(name, index=False)
    return [name, "--images", "others"]


@pytest.fixture
def train(table, command, tmp_path):
    return lambda *more: command(*training(tmp_path, tmp_path / "run"), *more)


@pytest.mark.parametrize(
    "design",
    [FOLDED, pytest.param(["--frozen"], marks=pytest.mark.thorough)],
    ids=["folds", "one split"],
)
def test_a_study_by_case_with_two_positive_classes_and_a_covariate(
    train, table, command, tmp_path, design
):
    positive = ["--positive", 1, "--positive", 2, "--sensitivity", 0.7]
    code, text = train(*design, *positive, "--unit", "breast", "--covariate", "age")
    assert code == 0 and "with 1 or 2 as positive" in text, text
    assert command("report", "run", "--export", "paper")[0] == 0
    rows = pd.read_csv("paper/predictions.csv")
    assert (rows.groupby("unit")["p(1)"].nunique() == 1).all()
    cases, scores = (
        rows.drop_duplicates("unit"),
        json.loads((tmp_path / "run/metrics.json").read_text()),
    )
    truth, risk = cases["label"] > 0, cases["p(1)"] + cases["p(2)"]
    assert scores["positive_auroc"] == pytest.approx(roc_auc_score(truth, risk))
    assert scores["sensitivity"] == pytest.approx((cases["prediction"] > 0)[truth].mean())
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"of {truth.sum()} class 1 or 2 cases" in page and f"on {len(cases)} cases" in page
    assert "Mean AUROC of each class" in page and "age, median" in page
    compared = pd.read_csv("paper/baselines.csv").query("metric == 'positive_auroc'")
    assert compared.set_index(["side", "against"])["other"]["model", "covariates"] > 0.95

    model = cbmlib.load("run")
    assert "age" not in model.schema.names and model.decision.positive == [1, 2]
    assert command("predict", "run", "cases.csv", "--images", "scans", "--out", "new.csv")[0] == 0
    new, alone = pd.read_csv("new.csv"), model.predict([f"scans/{n}" for n in table["image"]])
    means = alone.groupby(table["breast"])[["p(1)", "p(2)"]].transform("mean").sum(axis=1)
    assert np.allclose(new["p(1)"] + new["p(2)"], means, atol=1e-4)
    assert ((new["prediction"] > 0) == (means >= model.decision.threshold)).all()
    assert "each image is judged alone" in command("predict", "run", "scans/0.png")[1]
    code, text = command("evaluate", "run", *elsewhere(table))
    assert code == 0 and "class scores are of 60 cases" in text


def test_a_case_has_one_patient_and_one_class(train, table):
    table.assign(side=["L", "R"] * 60).to_csv("cases.csv", index=False)
    code, text = train("--unit", "side")
    assert code == 1 and "the case 'L' has another patient in row 2" in text
    assert "has another class" in train("--unit", "patient")[1]


@pytest.mark.thorough
def test_rows_whose_image_is_absent_are_left_out_when_asked(train, table, command, tmp_path):
    reading = elsewhere(table)
    (tmp_path / "others/3.png").unlink()
    for name in ("3.png", "50.png"):
        (tmp_path / "scans" / name).unlink()
    assert "--skip-missing" in train(*FOLDED)[1]
    code, text = train(*FOLDED, "--skip-missing", "--group", "age")
    assert code == 0 and "Left out 2 rows whose image is absent: '3.png' (row 5)" in text, text
    assert len(pd.read_csv("run/predictions.csv")) == 118
    assert command("report", "run", "--export", "paper")[0] == 0
    assert "image was absent" in (tmp_path / "paper/methods.md").read_text(encoding="utf-8")
    for words in (
        ["inspect"],
        ["label"],
        ["predict", "run"],
        ["evaluate", "run"],
        ["review", "run"],
    ):
        assert [command(*words, *reading, *more)[0] for more in ([], ["--skip-missing"])] == [1, 0]
    assert command("inspect", "cases.csv", "--images", "run", "--skip-missing")[0] == 1


@pytest.mark.thorough
def test_a_second_tables_export_spares_the_first_and_keeps_its_thirds(train, table, command):
    assert train(*FOLDED, "--group", "age", "--labeled", 0.5)[0] == 0
    assert command("report", "run", "--export", "paper")[0] == 0
    assert len(pd.read_csv("paper/labels_kept.csv")) == 30
    words = ["evaluate", "run", *elsewhere(table[30:100]), "--export"]
    code, text = command(*words, "paper")
    assert code == 1 and "other images" in text
    assert [command(*words, "external")[0] for _ in range(2)] == [0, 0]
    groups = pd.read_csv("external/groups.csv").groupby("group")["images"].max().to_dict()
    assert groups == {"45 to 49": 10, "50 to 69": 40, "70 to 79": 20}


def test_a_second_table_that_codes_the_classes_the_other_way_is_named(train, table, command):
    two = table.query("label != '1'")
    two.to_csv("cases.csv", index=False)
    assert train(*FOLDED, "--epochs", 20, "--positive", 2)[0] == 0
    swapped = two.replace({"label": {"0": "2", "2": "0"}})
    words = ["evaluate", "run", *elsewhere(swapped), "--out", "r.html"]
    assert "the other way round" in command(*words)[1]
    elsewhere(two.query("label == '0'"))
    assert "No training image" not in command(*words, "--overwrite")[1]
    with open("r.html", encoding="utf-8") as page:  # noqa: PTH123
        assert "No case here is class 2, so there is no sensitivity" in page.read()


def test_a_class_of_one_patient_is_named_as_the_cause(train, table, command):
    table.assign(label=np.where(table["patient"] == "p0", "ill", "calm")).to_csv(
        "cases.csv", index=False
    )
    assert "'ill' are of one patient" in command("inspect", "cases.csv", "--images", "scans")[1]
    code, text = train(*FOLDED)
    assert code == 1 and "the fold that holds that patient out" in text


def test_the_offered_command_trains_the_same_study_again(train, command, tmp_path):
    assert train(*FOLDED, "--blank", "0 0 1 0.1", "--positive", 2, "--group", "age")[0] == 0
    code, text = command("suggest", "run", "-n", 6, "--out", "next.csv")
    assert code == 0
    offered = next(line for line in text.splitlines() if "then run: " in line)
    assert command(*shlex.split(offered.partition("run: cbmlib ")[2]))[0] == 0
    first, second = (cbmlib.load(name) for name in ("run", "run-2"))
    assert first.training_settings == second.training_settings and first.decision == second.decision
    assert (tmp_path / "run-2/out-of-fold.npz").exists()


def test_a_folders_predictions_have_words_and_say_what_is_unfamiliar(clinic, command, tmp_path):
    words = ["predict", clinic / "run", clinic / "scans", "--out", tmp_path / "out.csv"]
    assert command(*words)[0] == 0
    sheet = pd.read_csv(tmp_path / "out.csv")
    assert {"red", "red (finding)", "unfamiliar"} <= set(sheet)
    sheet.assign(red=0.5).to_csv(tmp_path / "out.csv", index=False)
    assert "--overwrite" in command(*words)[1]
