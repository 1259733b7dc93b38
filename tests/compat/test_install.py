"""Installed outside the checkout, the package is whole."""

import shutil
import subprocess
import sys
import sysconfig

import nbformat
import pytest
from folders import ROOT

pytestmark = pytest.mark.slow
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]
PROGRAM = """
import sys
import cbmlib
from cbmlib.workbench import cli
from cbmlib.notebook import lesson
from cbmlib.datasets import phantom
from cbmlib.workbench.report import write_report

assert cbmlib.__file__.startswith(sys.prefix), cbmlib.__file__
train, val, test = phantom.load(120).split(seed=1)
model = cbmlib.fit(train.hide_concepts(0.3), val, image_size=56, progress=False)
assert "halo" in model.explain(test.image(0))._repr_html_()
write_report(model, test, "report.html")
assert len(lesson.results("recipe_breast"))
"""


def run(*words, cwd):
    done = subprocess.run([str(word) for word in words], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of what the package is built from, so that the build litters no checkout."""
    copy = tmp_path / "source"
    for folder in ["cbmlib", "book/results"]:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ["pyproject.toml", "README.md", "LICENSE"]:
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.mark.parametrize("kind", ["wheel", pytest.param("git", marks=pytest.mark.thorough)])
def test_it_trains_explains_and_reports(kind, source, tmp_path, monkeypatch):
    if kind == "git":
        run("git", "init", cwd=source)
        run("git", "add", ".", cwd=source)
        run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All", cwd=source)
        package = f"git+{source.as_uri()}"
    else:
        run(*PIP, "wheel", *OFFLINE, source, cwd=tmp_path)
        (package,) = tmp_path.glob("cbmlib-*.whl")

    # A new environment that borrows the dependencies. It does not see the editable cbmlib.
    home = tmp_path / "environment"
    run(sys.executable, "-m", "venv", "--without-pip", home, cwd=tmp_path)
    (site,) = home.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = home / "bin/python"
    if kind == "git":
        run(python, *PIP[1:], "install", "--ignore-installed", *OFFLINE, package, cwd=tmp_path)
    else:  # as a reader does it, by the first cell of a chapter
        monkeypatch.delenv("VIRTUAL_ENV", raising=False)  # IPython would import from there
        cell = nbformat.read(ROOT / "book/09_claims.ipynb", as_version=4).cells[1].source
        (tmp_path / "first.ipy").write_text(cell)
        first_cell = [python, "-I", "-m", "IPython", "--no-banner", tmp_path / "first.ipy"]
        without = subprocess.run(first_cell, cwd=home, capture_output=True, text=True)
        assert "Get its .whl file from the download menu" in without.stdout + without.stderr
        for option in ("IGNORE_INSTALLED", "NO_DEPS", "NO_INDEX"):
            monkeypatch.setenv(f"PIP_{option}", "1")
        run(*first_cell, cwd=tmp_path)

    def files(package):
        found = (path for path in package.rglob("*.*") if "__pycache__" not in path.parts)
        return {path.relative_to(package) for path in found}

    assert files(source / "cbmlib") <= files(site / "cbmlib")
    shutil.rmtree(source)
    assert "suggest" in run(home / "bin/cbmlib", "--help", cwd=tmp_path)
    run(python, "-I", "-c", PROGRAM, cwd=tmp_path)
    assert "What the model sees" in (tmp_path / "report.html").read_text(encoding="utf-8")
