"""The committed grids are valid, and the tables beside them hold their runs and no others."""

import subprocess

import numpy as np
import pytest
from cases import copied_within_class
from folders import BOOK
from oracle import oracle_for
from scipy import stats
from tiny import toy_data, toy_fit

import cbmlib
from cbmlib.data.folds import deal_folds
from cbmlib.methods import METHODS
from cbmlib.notebook.lesson import paired_gain, results
from cbmlib.settings.methods import BUILT_IN
from cbmlib.workbench.experiments.grids import read_grid
from cbmlib.workbench.experiments.results import ResultTable

GRIDS = sorted((BOOK / "results").glob("*.toml"))


@pytest.mark.parametrize("grid", GRIDS, ids=lambda path: path.stem)
def test_a_grid_is_finished_or_says_that_it_is_not(grid):
    wanted = {run.identity for run in read_grid(grid)}
    table = ResultTable(grid.with_suffix(".csv"))
    done = set(table.identities)
    assert done <= wanted
    mark = "# NOT RUN." if not done else "# NOT FINISHED." if done < wanted else "# "
    text = grid.read_text(encoding="utf-8")
    assert text.startswith(mark) and ("# NOT " in text) == (done < wanted)
    assert all(row["commit"] and "modified" not in row["commit"] for row in table.rows)


def test_each_claim_has_its_papers_gain():
    printed = results("published").set_index(["dataset", "labeled", "metric", "method"])["percent"]
    for claim in results("claims").itertuples():
        data = claim.table.split("_")[1].replace("birds", "cub")
        new, old = (
            printed[data, claim.labeled, claim.metric, name] for name in (claim.method, claim.rival)
        )
        assert claim.published == pytest.approx(new - old)


def test_the_manual_gives_the_simulations_coverage():
    manual, table = (BOOK / "reference/study.md").read_text(encoding="utf-8"), results("simulation")
    intervals = table[~table["promise"].str.match("called|true ")]
    for world, rows in intervals.groupby("world"):
        overall, worst = (
            rows["kept"].sum() / rows["made"].sum(),
            (rows["kept"] / rows["made"]).min(),
        )
        assert f"| {world} | {overall:.0%} | {worst:.0%} |" in manual
    by_kind = intervals.groupby("promise")[["kept", "made"]].sum()
    assert (by_kind["kept"] / by_kind["made"]).min() >= 0.92


def test_the_manual_gives_the_power_and_the_coverage_of_a_comparison():
    manual = (BOOK / "reference/study.md").read_text(encoding="utf-8")
    table = results("paired_intervals")
    for row in table.query("cases == 250 and true_gain > 0.04").itertuples():
        assert f"| {row.features} | {row.power:.0%} | {row.coverage:.0%} |" in manual
        assert row.power >= 0.65
    assert f"at least {int(100 * table['coverage'].min())}%" in manual
    assert table["coverage"].min() >= 0.93


def test_the_manual_gives_what_adapting_costs():
    manual = (BOOK / "reference/study.md").read_text(encoding="utf-8")
    for (model, asked), rows in results("adapt_breast").groupby(["model", "asked"]):
        means = 100 * rows[["class_auroc", "sensitivity", "specificity", "brier"]].mean()
        cells = " | ".join(map("{:.1f}".format, means))
        assert f"| {model.capitalize()}, for {asked:.0%} | {len(rows)} | {cells} |" in manual
        assert model != "adapted" or rows["sensitivity"].mean() >= asked


def test_the_manual_gives_the_stored_agreement_on_lidc():
    manual, table = (
        (BOOK / "reference/study.md").read_text(encoding="utf-8"),
        results("readers_lidc"),
    )
    for labelled, rows in table.groupby("labelled"):
        ours, ridge = (each.mean(numeric_only=True) for _, each in rows.groupby("model"))
        cells = [ours["concept_kappa"], ridge["concept_kappa"], ours["concept_mean_error"]]
        numbers = " | ".join(map("{:.2f}".format, cells))
        assert f"| {labelled.capitalize()} | {ours['nodules']:.0f} | {numbers} |" in manual
    assert f"Two readers have a kappa of {ours['between_readers_kappa']:.2f}" in manual
    assert f"a mean error of {ours['floor_concept_mean_error']:.2f}" in manual


def test_the_default_neighbours_had_the_best_vote_on_validation_images():
    manual = (BOOK / "reference/equations.md").read_text(encoding="utf-8")
    scores = results("defaults_neighbors").pivot_table("brier", "neighbors", "dataset")
    scores = scores[["breast", "birds", "wbcatt"]].assign(mean=scores.mean(axis=1))
    for method in ("cbm+ssl", "cem+ssl", "sscbm", "hypercbm"):
        assert BUILT_IN[method]().neighbors == scores["mean"].idxmin()
    for count in (2, 5, 8, 12, 16):
        assert f"| {count} | {' | '.join(map('{:.3f}'.format, scores.loc[count]))} |" in manual


def test_procosas_spatial_terms_are_off_because_they_gained_nothing_on_validation_images():
    manual = (BOOK / "reference/equations.md").read_text(encoding="utf-8").lower()
    terms = ["prior_strength", "spatial_weight"]
    for set_up, runs in results("defaults_spatial").groupby("set_up"):
        scores = 100 * runs.pivot(index="seed", columns=terms, values="concept_auroc")
        gains = [paired_gain(scores[on], scores[0, 0]) for on in [(0.1, 0), (0, 0.2), (0.1, 0.2)]]
        assert all(gain <= margin for gain, margin in gains)
        cells = " | ".join("{:+z.1f} ± {:.1f}".format(*gain) for gain in gains)
        assert f"| {set_up} | {cells} |" in manual
    assert [getattr(BUILT_IN["procosa"](), term) for term in terms] == [0, 0]


def test_every_stored_row_names_a_commit_in_the_history():
    listed = subprocess.run(["git", "rev-list", "HEAD"], cwd=BOOK, capture_output=True, text=True)
    history = set(listed.stdout.split())
    if not any(commit.startswith("5f47dbd") for commit in history):  # the first release
        pytest.skip("this copy lacks the project's history")
    for path in (BOOK / "results").glob("*.csv"):
        assert set(results(path.stem).get("commit", [])) <= history, path.name


def test_the_oracle_votes_for_the_hidden_labels_and_no_method_of_fit_does(monkeypatch):
    whole = toy_data(24)
    train = whole.hide_concepts(0.25)
    with pytest.raises(cbmlib.InputError):
        toy_fit(train, method="oracle")
    monkeypatch.setitem(METHODS, "oracle", oracle_for(whole))
    votes = toy_fit(train, method="oracle").pseudo_labels.to_numpy()
    assert np.isnan(votes[train.labeled]).all()
    assert (votes == whole.schema.to_bits(whole.concepts))[~train.labeled].all()


def test_a_paired_gain_is_the_t_interval_and_wider_for_folds():
    new, old = np.random.default_rng(0).normal(size=(2, 20))
    mean, margin = paired_gain(new, old)
    assert (mean - margin, mean + margin) == pytest.approx(
        stats.ttest_rel(new, old).confidence_interval()
    )
    assert paired_gain(new, old, folds=5)[1] == pytest.approx(margin * (1 + 20 / 4) ** 0.5)


def test_only_the_corrected_interval_covers_the_true_gain_over_repeated_folds():
    """Two nearest-mean classifiers read features that are equally good, so the true gain is 0."""
    random, labels = np.random.default_rng(0), np.arange(252) % 2
    parts = [part for _ in range(4) for part in deal_folds(labels, np.arange(252), 5, random)]

    def accuracies(x):
        for kept, held in parts:
            zero, one = (x[kept][labels[kept] == label].mean(axis=0) for label in (0, 1))
            yield np.mean(((x[held] - (zero + one) / 2) @ (one - zero) > 0) == labels[held])

    covered = []
    for _ in range(400):
        new, old = (
            list(accuracies(random.normal(0.3 * labels[:, None], size=(252, 10)))) for _ in range(2)
        )
        gains = [paired_gain(new, old, folds) for folds in (None, 5)]
        covered.append([abs(mean) <= margin for mean, margin in gains])
    plain, corrected = np.mean(covered, axis=0)
    assert plain < 0.7 and corrected > 0.92


@pytest.mark.real_data
def test_on_the_birds_the_class_look_up_recovers_every_hidden_label(real_data):
    """So the stored CEM with all labels is that rival."""
    birds = cbmlib.load_dataset("birds", real_data("birds").parent)
    for seed in range(11, 21):
        train = birds.split(seed)[0]
        copied = copied_within_class(train.hide_concepts(0.1, seed))
        assert (copied.concepts == train.concepts).all()
