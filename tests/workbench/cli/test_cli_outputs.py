"""A file is replaced unasked only if cbmlib wrote it, for the same subject, and it is unchanged."""

import errno
import os
import shutil
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from cli_fixtures import training
from tiny import toy_data, toy_fit

import cbmlib
from cbmlib import InputError
from cbmlib._storage.outputs import Output

OLD = {"a.csv": b"old a", "b.csv": b"old b", "c.csv": b"old c"}
NEW = {"a.csv": b"new a", "b.csv": b"new b"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*") if path.is_file()}


@pytest.fixture(autouse=True)
def empty_reports(monkeypatch):
    """What a report holds does not matter here, and takes seconds to work out."""
    monkeypatch.setattr("cbmlib.workbench.report.gather", lambda *_: None)
    monkeypatch.setattr("cbmlib.workbench.report.as_page", lambda _: "<p>A report</p>")
    monkeypatch.setattr("cbmlib.workbench.report.export_files", lambda _: {"scores.csv": b"1"})


@pytest.mark.parametrize(
    ("first", "other", "name"),
    [
        ("report {run}", "evaluate {run} {table} --images {scans}", "out.html"),
        ("report {run}", "report {twin}", "out.html"),
        ("predict {run} {scans}/0.png", "predict {run} {scans}/1.png", "out.csv"),
        ("predict {run} {scans}/0.png", "predict {twin} {scans}/0.png", "out.xlsx"),
        ("review {run}", "review {run} {scans}", "out.html"),
        ("label {run} -n 3", "label {copy} --images {scans}", "out.html"),
        ("label {run} -n 3", "review {run}", "out.html"),
        ("suggest {run} -n 3", "suggest {run} -n 4", "out.csv"),
    ],
)
def test_each_command_keeps_to_the_rule(clinic, command, tmp_path, first, other, name):
    places = {"run": clinic / "run", "table": clinic / "cases.csv", "scans": clinic / "scans"}
    places["twin"] = shutil.copytree(clinic / "run", tmp_path / "twin")
    places["copy"] = shutil.copy(clinic / "cases.csv", tmp_path)
    out = tmp_path / name

    def run(words, *more):
        return command(*(word.format(**places) for word in words.split()), "--out", out, *more)

    assert run(first)[0] == run(first)[0] == 0
    ours = out.read_bytes()
    code, text = run(other)
    assert code == 1 and "other images or another run" in text and out.read_bytes() == ours
    out.write_bytes(ours + b"A note")
    code, text = run(first)
    assert code == 1 and "your own work" in text and out.read_bytes() == ours + b"A note"
    assert run(other, "--overwrite")[0] == run(other)[0] == 0


def test_one_studys_export_does_not_replace_anothers(clinic, command, tmp_path):
    twin = shutil.copytree(clinic / "run", tmp_path / "twin")
    export = ["--export", tmp_path / "paper"]
    assert command("report", clinic / "run", "--out", tmp_path / "a.html", *export)[0] == 0
    code, text = command("report", twin, "--out", tmp_path / "b.html", *export)
    assert code == 1 and "another run" in text and not (tmp_path / "b.html").exists()


def test_python_has_the_same_guard(tmp_path):
    model, test, page = toy_fit(toy_data()), toy_data(12, seed=1), tmp_path / "r.html"
    (tmp_path / "cases.csv").write_text("mine")
    with pytest.raises(InputError, match="must end in .html"):
        cbmlib.report.write_report(model, test, tmp_path / "cases.csv")
    for _ in range(2):
        cbmlib.report.write_report(model, test, page)
    with pytest.raises(InputError, match="other images"):
        cbmlib.report.write_report(model, toy_data(12, seed=2), page)
    page.write_text("edited")
    with pytest.raises(InputError, match="overwrite=True"):
        cbmlib.report.write_report(model, test, page)
    assert contents(tmp_path) == {"cases.csv": b"mine", "r.html": b"edited"}
    cbmlib.report.write_report(model, test, page, overwrite=True)
    assert page.read_text() == "<p>A report</p>"


def test_predictions_that_were_saved_from_python_are_the_users(clinic, command, tmp_path):
    cbmlib.load(clinic / "run").predict(clinic / "scans").to_csv(tmp_path / "p.csv", index=False)
    code, text = command("predict", clinic / "run", clinic / "scans", "--out", tmp_path / "p.csv")
    assert code == 1 and "your own work" in text


def test_a_file_that_is_edited_while_the_work_runs_is_kept(tmp_path):
    output = Output(tmp_path, ["a.csv"], "subject")
    (tmp_path / "a.csv").write_text("mine")
    with pytest.raises(InputError, match="your own work"):
        output.write(b"ours")


def test_an_export_that_fails_at_any_step_is_replaced_whole_or_not_at_all(tmp_path):
    Output(tmp_path, list(OLD), "subject").write_all(OLD)
    (tmp_path / "mine.txt").write_bytes(b"mine")
    rename, seen = Path.replace, []

    def failing(source, target):
        seen.append(contents(tmp_path))  # which is what a kill would leave
        if next(steps, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return rename(source, target)

    for allowed in range(10):
        steps = iter(range(allowed))
        with mock.patch.object(Path, "replace", failing), pytest.raises(OSError, match="No space"):
            Output(tmp_path, list(OLD), "subject").write_all(NEW)
        assert contents(tmp_path) == OLD | {"mine.txt": b"mine"}
    assert not any(left.items() & OLD.items() and left.items() & NEW.items() for left in seen)
    Output(tmp_path, list(OLD), "subject").write_all(NEW)
    assert contents(tmp_path) == NEW | {"mine.txt": b"mine"}


@pytest.mark.parametrize("design", [[], ["--folds", 2]], ids=["one split", "folds"])
def test_a_failed_overwrite_lets_only_the_same_command_go_on(clinic, command, tmp_path, design):
    words = [*training(clinic, tmp_path / "run"), "--frozen", *design]
    assert command(*words)[0] == 0
    with mock.patch("cbmlib.model.Model.save", side_effect=OSError(errno.ENOSPC, "Full")):
        assert command(*words, "--labeled", 0.9, "--overwrite")[0] == 1
    before = contents(tmp_path / "run")
    pd.read_csv(clinic / "cases.csv")[2:].to_csv(tmp_path / "other.csv", index=False)
    for other in (["train", tmp_path / "other.csv", *words[2:]], [*words, "--seed", 2]):
        code, text = command(*other)
        assert code == 1 and "already holds a run" in text and contents(tmp_path / "run") == before
    assert command(*words, "--labeled", 0.9)[0] == 0
    assert "already holds a run" in command(*words, "--labeled", 0.9)[1]


def test_unfinished_folds_are_not_lost_to_another_command(clinic, command, tmp_path):
    words = [*training(clinic, tmp_path), "--frozen", "--folds", 2]
    with mock.patch("cbmlib.model.Model.save", side_effect=KeyboardInterrupt):
        command(*words)
    code, text = command(*words, "--seed", 2)
    assert code == 1 and "unfinished folds" in text and command(*words)[0] == 0
