"""A run holds its rows, so no later edit of the table makes its report false."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from cli_fixtures import training

from cbmlib.workbench import cli
from cbmlib.workbench.runs.evaluation import evaluate_run
from cbmlib.workbench.runs.run import Run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module", params=[[], ["--folds", "2"]], ids=["one split", "folds"])
def trained(clinic, tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("edits")
    shutil.copytree(clinic / "scans", folder / "scans")
    table = pd.read_csv(clinic / "cases.csv").drop(columns="patient")
    table = table.assign(age=np.arange(20, 80), note=[f"secret note {n}" for n in range(60)])
    table.to_csv(folder / "cases.csv", index=False)
    words = [*map(str, training(folder, folder / "run")), "--frozen", "--covariate", "age"]
    with pytest.raises(SystemExit, match="0"):
        cli.main([*words, *request.param])
    return folder, table, evaluate_run(Run(folder / "run"), "cpu", None)


@pytest.fixture
def after(trained):
    """Saves a version of the table, or deletes it, and gives the run's evaluation."""
    folder = trained[0]
    saved = (folder / "cases.csv").read_bytes()

    def evaluation(table, groups=()):
        (folder / "cases.csv").unlink()
        if table is not None:
            table.to_csv(folder / "cases.csv", index=False)
        return evaluate_run(Run(folder / "run"), "cpu", None, groups)

    yield evaluation
    (folder / "cases.csv").write_bytes(saved)


EDITS = {
    "patients": lambda table: table.assign(patient=np.arange(60) // 3),
    "covariate": lambda table: table.assign(age=table["age"][::-1].to_numpy()),
    "classes": lambda table: table.assign(label=table["label"][::-1].to_numpy()),
    "findings": lambda table: table.replace({"present": "absent", "absent": "present"}),
    "rows": lambda table: table[::-2],
    "renamed": lambda table: table.rename(columns={"label": "diagnosis"}),
    "deleted": lambda table: None,
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_changes_nothing_that_the_report_says(trained, after, edit):
    _, table, before = trained
    now = after(EDITS[edit](table))
    assert now.data.patients is None and now.data.to_frame().equals(before.data.to_frame())
    assert now.covariates.equals(before.covariates)
    assert now.predictions.scores() == before.predictions.scores()
    assert np.array_equal(now.results.baseline, before.results.baseline)
    is_readable = edit not in ("renamed", "deleted")
    assert any("changed since training" in text for text in now.warnings) == is_readable


def test_added_labels_count_and_the_report_says_so(trained, after):
    _, table, before = trained
    now = after(table.fillna({"red": "present"}))
    assert now.data.labeled.all() and not before.data.labeled.all()
    assert any("counts 30 labels" in text for text in now.warnings)
    assert np.array_equal(now.results.regressed, before.results.regressed)


def test_a_later_column_can_group_the_rows_in_whatever_order(trained, after):
    table = trained[1]
    now = after(table.assign(site=np.where(table["age"] < 30, "east", "west"))[::-1], ["site"])
    assert now.groups["site"].to_dict() == {
        f"{n}.png": "east" if n < 10 else "west" for n in range(60)
    }


def test_the_run_holds_its_warnings_and_no_column_that_it_did_not_use(trained):
    folder, _, evaluation = trained
    text = (folder / "run/run.json").read_text()
    assert "secret note" not in text and json.loads(text)["codebook"]["columns"]
    assert any("Left out 'note'" in warning for warning in evaluation.warnings)


def test_a_changed_image_is_named_in_the_report(trained, tmp_path):
    folder, _, before = trained
    scans = shutil.copytree(folder / "scans", tmp_path / "scans")
    with (scans / before.data.ids[0]).open("ab") as file:
        file.write(b"more")
    now = evaluate_run(Run(folder / "run", images=scans), "cpu", None)
    assert any(f"{before.data.ids[0]}, have changed" in text for text in now.warnings)
