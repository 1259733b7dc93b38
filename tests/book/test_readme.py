"""The README's examples run, and its figures are those of the tables."""

import re
import shlex
from functools import partial
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from folders import ROOT
from PIL import Image

import cbmlib
from cbmlib import trust
from cbmlib.datasets import phantom
from cbmlib.notebook.lesson import paired_gain, results
from cbmlib.notebook.plots import NAMES
from cbmlib.notebook.stored import WHOLE_RECIPE
from cbmlib.workbench import cli

README = (ROOT / "README.md").read_text(encoding="utf-8")
PUBLISHED_KEYS = ["dataset", "method", "metric"]
PAPERS_METRICS = ["concept_accuracy", "concept_balanced_accuracy", "class_accuracy", "class_auroc"]


def commands(program):
    lines = "".join(re.findall(r"```sh\n(.*?)```", README, flags=re.DOTALL)).splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith(program)]


@pytest.mark.slow
@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_the_python_example_runs(tmp_path, monkeypatch, capsys, whole):
    if not whole:
        monkeypatch.setattr(phantom, "load", partial(phantom.load, 24))
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", README, flags=re.DOTALL)
    names = {}
    exec(example, names)
    assert "concept_auroc" in capsys.readouterr().out
    assert cbmlib.load("run").method_name == "recipe"
    if not whole:
        return
    reading = names["model"].read(names["test"])
    scores, accuracy = reading.scores(), trust.stress_test(reading)["class_accuracy"]
    assert scores["concept_accuracy"] > scores["floor_concept_accuracy"] + 0.1
    assert scores["concept_auroc"] > 0.75
    assert scores["class_accuracy"] > scores["floor_class_accuracy"] + 0.15
    assert accuracy["true"] > accuracy["predicted"] > accuracy["flipped"]


@pytest.mark.slow
def test_the_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = phantom.load(24).hide_concepts(0.5)
    Path("scans").mkdir()
    for row, name in enumerate(data.ids):
        Image.fromarray(data.image(row)).save(f"scans/{name}.png")
    data.to_frame().to_excel("cases.xlsx")
    for words in commands("cbmlib"):
        with pytest.raises(SystemExit, match="0"):
            cli.main(words[1:])
    assert len(pd.read_csv("predictions.csv")) == 24
    assert all(Path(f"{page}.html").exists() for page in ("report", "label", "review"))


def whole_recipe():
    runs = pd.concat([results("recipe_breast"), results("recipe_others")])
    return runs.query(f"{WHOLE_RECIPE} and labeled == 0.1 and backbone == 'facebook/dinov2-small'")


def headline_tables():
    """Each dataset's scores, and the runs behind each of its rows."""
    breast, cells = (whole_recipe().query(f"dataset == '{name}'") for name in ("breast", "wbcatt"))
    sources = results("transfer_breast").query("labeled == 0.1").groupby(["source", "roi"])
    printed = results("published").query("labeled == 0.1 and method in ('hypercbm', 'procosa')")
    printed = printed.pivot_table("percent", "dataset", "metric") / 100
    looked_up = "Its findings from its predicted class"

    def floor(runs):
        return runs.filter(regex="^floor_").rename(columns=lambda name: name.removeprefix("floor_"))

    def findings(runs):
        return runs.filter(regex="^concept")

    yield (
        ["concept_accuracy", "concept_balanced_accuracy", "concept_auroc", "class_auroc"],
        [
            ("Floor", floor(breast.query("roi.isna()"))),
            ("HyperCBM, as published", printed.loc[["breast"]]),
            (
                "Our CEM, fine-tuned",
                results("hypercbm_breast").query("method == 'cem' and labeled == 0.1"),
            ),
            ("**Recipe**", breast.query("roi.isna()")),
            (looked_up, findings(sources.get_group(("class alone", "none")))),
            ("**Recipe with clicks**", breast.query("roi == 'click'")),
            ("**With clicks and transfer**", sources.get_group(("varied_phantom", "click"))),
            (
                looked_up.replace("Its", "Their").replace("its", "their"),
                findings(sources.get_group(("class alone", "click"))),
            ),
        ],
    )
    yield (
        ["concept_accuracy", "concept_macro_f1", "class_accuracy"],
        [
            ("Floor", floor(cells)),
            ("ProCoSA, as published", printed.loc[["wbcatt"]]),
            ("**Recipe**", cells),
            (
                looked_up,
                findings(
                    results("recipe_others").query("dataset == 'wbcatt' and guess_from == 'class'")
                ),
            ),
        ],
    )


def as_rows(metrics, rows):
    lines = []
    for title, runs in rows:
        means = 100 * runs.reindex(columns=metrics).mean()
        lines.append(f"| {title} | {' | '.join(map('{:.1f}'.format, means))} |".replace(" nan", ""))
    return "\n".join(lines)


def test_the_headline_figures_are_the_stored_ones():
    for table in headline_tables():
        assert as_rows(*table) in README


def test_the_recipes_lead_is_given_with_its_interval():
    rows = dict(next(headline_tables())[1])
    new, old = (
        rows[name].set_index(["seed", "fold"])["class_auroc"]
        for name in ("**Recipe**", "Our CEM, fine-tuned")
    )
    assert "{:+.1f} ± {:.1f}".format(*paired_gain(100 * (new - old), 0, folds=5)) in README


def test_the_figures_in_its_sentences_are_the_stored_ones():
    runs = whole_recipe().query("dataset == 'breast' and roi == 'click'")
    assert f"{runs['pointing'].mean():.0%} of new scans" in README
    asked = results("answers_breast").query("policy == 'information' and wrong == 0")
    before, after = 100 * asked.groupby("corrected")["class_auroc"].mean()[:2]
    assert f"from {before:.1f} to {after:.1f}" in README
    strict = results("recipe_breast").query("roi == 'click' and not side_channel")
    assert f"class AUROC there is {100 * strict['class_auroc'].mean():.1f}" in README


def test_its_verdicts_and_the_tables_of_chapter_9_are_the_stored_ones():
    names = {}
    cells = nbformat.read(ROOT / "book/09_claims.ipynb", as_version=4).cells
    for cell in cells[2:]:
        if cell.cell_type == "code" and "judge" not in names:
            exec(cell.source, names)
    text = "\n".join(cell.source for cell in cells).replace("\xa0", " ")
    breast, birds = map(names["judge"], ["HyperCBM", "ProCoSA"])
    for claim, row in pd.concat([breast, birds]).iterrows():
        ours = f"{row.gain:+z.1f} ± {row.margin:.1f}"
        assert f"| {claim} | {row.published:.1f} / {ours} | {row.verdict} |" in text

    printed = results("published").query("labeled == 0.1").drop_duplicates(PUBLISHED_KEYS)
    printed = printed.set_index(PUBLISHED_KEYS)["percent"]
    for data, table, methods, metrics in [
        ("breast", "hypercbm_breast", ["cem", "sscbm", "hypercbm"], PAPERS_METRICS),
        ("cub", "procosa_birds_entries", ["sscbm", "procosa"], PAPERS_METRICS[::2]),
    ]:
        for method in methods:
            ours = 100 * names["arm"](table, method).query("seed not in (3, 4)")[metrics].mean()
            pairs = [f"{printed[data, method, m]:.1f} / {ours[m]:.1f}" for m in metrics]
            assert f"| {NAMES[method]} | {' | '.join(pairs)} |" in text

    assert "level with SSCBM and the CEM" in README and (breast.gain.abs() < breast.margin).all()
    assert f"{birds.gain.iloc[0]:.1f} points at 5% and {birds.gain.iloc[1]:.1f} at 10%" in README
    for method, kind in [("procosa", "alignment"), ("procosa", "centre")]:
        assert f"{names['heatmaps'](method, kind)['pointing'].mean():.1%}" in README


def test_its_links_lead_to_files():
    targets = re.findall(r"\]\((?!http)([^)#]+)", README)
    assert targets and [target for target in targets if not (ROOT / target).exists()] == []
