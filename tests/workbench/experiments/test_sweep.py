import csv
import json
import shutil
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
from folders import FIXTURES
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import cbmlib
from cbmlib import InputError, trust
from cbmlib.datasets import phantom
from cbmlib.methods import METHODS
from cbmlib.workbench.experiments import run_one, sweep
from cbmlib.workbench.experiments.grids import read_grid
from cbmlib.workbench.experiments.results import ResultTable

TINY = """
dataset = "phantom"
backbone = "test_resnet"
pretrained = false
frozen = true
image_size = 32
epochs = 2
device = "cpu"
"""


@pytest.fixture(scope="module")
def small():
    return phantom.load(80)


@pytest.fixture
def run(tmp_path, small, monkeypatch):
    """Sweeps the given lines, on a smaller phantom, into out.csv."""
    monkeypatch.setattr(phantom, "load", lambda: small)

    def run(lines):
        (tmp_path / "grid.toml").write_text(TINY + lines)
        return sweep(tmp_path / "grid.toml", tmp_path / "out.csv", progress=False)

    return run


def grid_of(folder, text):
    (folder / "grid.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return read_grid(folder / "grid.toml")


def cells(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_scoring_the_validation_set_draws_no_warning(run, recwarn):
    assert run('method = "cem"').table["val_class_accuracy"].notna().all()
    assert not [each for each in recwarn if "flatters" in str(each.message)]


def test_blocks_add_and_override(tmp_path):
    runs = grid_of(
        tmp_path,
        """
        dataset = "breast"
        labeled = 0.1
        seed = [1, 2]
        [[runs]]
        method = ["cbm+ssl", "cem+ssl", "sscbm", "hypercbm", "procosa"]
        labeled = [0.1, 0.4]
        [[runs]]
        method = ["blackbox", "cbm", "cem", "hypercbm"]
        labeled = 1
        [[runs]]
        method = "hypercbm"
        hidp = [true, false]  # the first is in the first block already
        """,
    )
    assert len(runs) == 2 * (5 * 2 + 4 + 1)
    assert [(r.labeled, r.settings["seed"]) for r in runs if not r.settings.get("hidp", 1)] == [
        (0.1, 1),
        (0.1, 2),
    ]


def test_a_preset_is_resolved_and_overridden(tmp_path):
    (run,) = grid_of(tmp_path, 'dataset = "breast"\npreset = "hypercbm-breast"\nepochs = 3')
    assert (run.method, run.backbone) == ("hypercbm", "resnet34.tv_in1k")
    assert (run.settings["epochs"], run.settings["epsilon"]) == (3, 6)


def test_a_grid_is_tested_on_the_folds_that_cross_validate_deals(run, small, monkeypatch):
    seen = []

    def noting_fit(train, val, **options):
        seen.append((train, val, options["seed"]))
        return cbmlib.fit(train, val, **options)

    monkeypatch.setattr(run_one, "fit", noting_fit)
    lines = 'method = ["cbm", "cem"]\nlabeled = 0.25\nfolds = 3\nseed = 7'
    table = run(lines).table
    assert table[["folds", "fold", "seed"]].values.tolist() == [[3, n, 7] for n in (1, 2, 3)] * 2
    assert table["val_class_auroc"].isna().all() and table["class_auroc"].notna().all()

    tiny = {"backbone": "test_resnet", "pretrained": False, "image_size": 32, "epochs": 1}
    dealt = cbmlib.cross_validate(small, 3, seed=7, method="blackbox", frozen=True, **tiny)
    held_out = [set(rows) for _, rows in dealt.predictions.groupby("fold")["image"]]
    assert [set(small.ids) - set(train.ids) for train, _, _ in seen] == held_out * 2
    for (train, val, seed), (other, _, other_seed) in zip(seen[:3], seen[3:], strict=True):
        assert val is None and train.labeled.sum() == round(0.25 * len(train))
        assert seed == other_seed and (train.concepts == other.concepts).all()
    assert len({seed for _, _, seed in seen}) == 3

    assert (run(lines).ran, run(lines.replace("folds = 3", "")).ran) == (0, 2)


def test_folds_stay_finished_in_a_table_that_pandas_saved(run, tmp_path):
    lines = "method = 'cbm'\n[[runs]]\n[[runs]]\nfolds = 2"
    assert run(lines).ran == 3
    pd.read_csv(tmp_path / "out.csv").to_csv(tmp_path / "out.csv", index=False)
    assert run(lines).skipped == 3


def test_a_grid_can_take_back_a_presets_radius(tmp_path):
    (tmp_path / "grid.toml").write_text(
        'dataset="breast"\npreset="hypercbm-breast"\nepsilon="none"'
    )
    (run,) = read_grid(tmp_path / "grid.toml")
    assert run.settings["epsilon"] is None


@given(st.lists(st.integers(0, 5), min_size=1), st.lists(st.sampled_from([0, 0.5, 1]), min_size=1))
def test_a_grid_is_the_product_of_its_axes(tmp_path_factory, seeds, shares):
    text = f'dataset = "phantom"\nseed = {seeds}\nlabeled = {shares}'
    runs = grid_of(tmp_path_factory.getbasetemp(), text)
    expected = dict.fromkeys((seed, share) for seed in seeds for share in shares)
    assert [(run.settings["seed"], run.labeled) for run in runs] == list(expected)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('method = ["hypercbm", "cem"]\nhidp = false', r"cem has no setting hidp.*\[\[runs\]\]"),
        ("[[runs]]\n[[runs]]\nseeds = [1]", "block 2.*Did you mean 'seed'"),
        ("labeled = [0.1, 10]", "between 0 and 1"),
        ('labeled = "10%"', "must be a number"),
        ("table = 'cases.csv'", "Name the data in one line"),
        ("label = 'diagnosis'", "label is for a table"),
        ("seed = []", "seed is empty"),
        ("seed = [1, -1]", "seed must be a whole number"),
        ("method = cem", "not valid TOML"),
        ("method = [['cem']]", "name in quotes"),
        ("[runs]\nseed = 1", "double brackets"),
        ("folds = 1", "two or more folds"),
        ("folds = 'five'", "number of folds"),
        (f"seed = {[*range(200)]}\nfolds = 100", "20,000 runs"),
        ("hide_by = 'row'", "Unknown hide_by"),
        ("[[runs]]\ndataset = ['phantom', 'brest']", "Did you mean 'breast'"),
        ("[[runs]]\nbackbone = ['test_resnet', 'resnet19']", "Unknown backbone"),
        ("[[runs]]\n[[runs]]\nseed = 9\ndevice = 'cuda:99'", "no device"),
        (f"seed = {[*range(200)]}\npatience = {[*range(1, 201)]}", "40,000 runs"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_grid_is_refused_before_any_run(run, tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        run(lines)
    assert not (tmp_path / "out.csv").exists()


def test_a_row_is_what_the_same_calls_give_by_hand(run, small):
    row = run("method = 'cem'\nlabeled = 0.5\nseed = 3\nhide_by = 'entry'").table.iloc[0]
    train, val, test = small.split(3)
    train, val = train.hide_concepts(0.5, 3, "entry"), val.hide_concepts(0.5, 3, "entry")
    settings = json.loads(row.settings)
    model = cbmlib.fit(train, val, method="cem", backbone="test_resnet", device="cpu", **settings)
    scores = model.evaluate(test)
    assert row[list(scores)].to_dict() == pytest.approx(scores, rel=1e-12)
    assert row.val_concept_accuracy == pytest.approx(model.evaluate(val)["concept_accuracy"])
    assert list(row[:6]) == ["phantom", "cem", "test_resnet", True, 0.5, 3]
    assert (row.epochs_run, row.cbmlib_version) == (2, cbmlib.__version__)


def test_a_failed_run_is_not_stored_and_stops_nothing(run):
    lines = "method = ['cbm', 'blackbox']\nlabeled = 0"
    first, second = run(lines), run(lines)
    assert list(first.table.method) == ["blackbox"]
    assert "cbm on phantom" in first.failed[0] and "No training image has" in first.failed[0]
    assert (first.ran, first.skipped, second.ran, second.skipped) == (1, 0, 0, 1)
    assert second.failed == first.failed


def test_an_interrupted_sweep_goes_on(run, tmp_path, monkeypatch):
    def interrupted(*splits, **settings):
        if settings["seed"] == 3:
            raise KeyboardInterrupt
        return cbmlib.fit(*splits, **settings)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(run_one, "fit", interrupted)
        run("seed = [2, 3]")
    (stored,) = cells(tmp_path / "out.csv")
    result = run("seed = [1, 2, 3]")
    assert (result.ran, result.skipped) == (2, 1)
    assert [row["seed"] for row in cells(tmp_path / "out.csv")] == ["1", "2", "3"]
    assert cells(tmp_path / "out.csv")[1] == stored


def test_a_changed_default_runs_again_and_a_new_setting_does_not(run, monkeypatch):
    run("method = 'cem'")

    @dataclass(frozen=True)
    class Added(METHODS["cem"].Settings):
        novelty: bool = False

    @dataclass(frozen=True)
    class Changed(METHODS["cem"].Settings):
        balance: bool = not METHODS["cem"].Settings().balance

    monkeypatch.setattr(METHODS["cem"], "Settings", Added)
    assert run("method = 'cem'").ran == 0
    assert run("method = 'cem'\nnovelty = true").ran == 1
    monkeypatch.setattr(METHODS["cem"], "Settings", Changed)
    assert run("method = 'cem'").ran == 1


def test_version_1_still_opens(tmp_path):
    out = Path(shutil.copy(FIXTURES / "sweep_v1.csv", tmp_path))
    result = sweep(FIXTURES / "sweep_v1.toml", out)
    assert (result.ran, result.skipped, result.failed) == (0, 2, [])
    assert list(result.table.class_auroc) == pytest.approx(
        [float(row["class_auroc"]) for row in cells(out)]
    )
    assert out.read_bytes() == (FIXTURES / "sweep_v1.csv").read_bytes()


def test_other_rows_and_columns_survive_a_spreadsheet_and_a_sweep(run, tmp_path):
    out = tmp_path / "out.csv"
    theirs = pd.read_csv(FIXTURES / "sweep_v1.csv", dtype=str, keep_default_na=False)
    theirs = theirs.assign(frozen="TRUE", note=['für "Abb. 2",\nlinks', "NA"], code="007")
    theirs.to_csv(out, index=False, encoding="utf-8-sig", lineterminator="\r\n")
    with out.open("a") as file:
        file.write(",,,\n")
    assert list(run("method = 'cem'").table.method) == ["cem"]
    kept = [{name: row[name] for name in theirs} for row in cells(out)]
    assert kept[:2] == theirs.to_dict("records") and len(kept) == 3
    assert sweep(FIXTURES / "sweep_v1.toml", out).skipped == 2


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: b"image,label\n1.png,benign\n", "not a sweep's table"),
        (lambda text: b"PK\x03\x04\xff\xfe", "not a sweep's table"),
        (lambda text: text.replace(b",", b";"), "commas between"),
        (lambda text: text.replace(b",1\n", b",2\n").replace(b"settings", b"x"), "later cbmlib"),
        (lambda text: text.replace(b"{", b"", 1), "Run 1 .* is damaged"),
        (lambda text: text.replace(b",1\n", b",1,a note\n"), "name of its own"),
    ],
)
def test_other_files_are_refused_and_left_alone(run, tmp_path, spoil, message):
    content = spoil((FIXTURES / "sweep_v1.csv").read_bytes())
    (tmp_path / "out.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        run("")
    assert (tmp_path / "out.csv").read_bytes() == content


def test_bad_paths_are_named(tmp_path):
    grid = FIXTURES / "sweep_v1.toml"
    (tmp_path / "file").touch()
    for arguments, message in [
        ((tmp_path / "none.toml", tmp_path / "out.csv"), "Cannot read the grid"),
        ((grid, tmp_path / "out.xlsx"), r"with \.csv"),
    ]:
        with pytest.raises(InputError, match=message):
            sweep(*arguments)
    with pytest.raises(OSError, match="file"):
        sweep(grid, tmp_path / "file" / "out.csv")


def test_two_sweeps_on_one_table_lose_no_row(tmp_path):
    template = cells(FIXTURES / "sweep_v1.csv")[0]

    def add_rows(seeds):
        table = ResultTable(tmp_path / "out.csv")
        for seed in seeds:
            settings = json.loads(template["settings"]) | {"seed": seed}
            table.add(template | {"seed": seed, "settings": json.dumps(settings)}, {})

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(add_rows, [range(15), range(24, 9, -1)]))
    assert sorted(int(row["seed"]) for row in cells(tmp_path / "out.csv")) == list(range(25))


def test_a_row_names_the_commit_of_the_checkout(run):
    head = subprocess.run(
        ["git", "rev-parse", "HEAD"], cwd=FIXTURES, capture_output=True, text=True
    )
    commit = run("method = 'cem'").table.commit.fillna("")[0]
    assert commit.removesuffix("-modified") == head.stdout.strip()


def test_a_grid_may_name_a_table(clinic, tmp_path, monkeypatch):
    monkeypatch.setenv("CLINIC", str(clinic))
    shutil.copy(clinic / "cases.csv", tmp_path)
    lines = TINY.replace('dataset = "phantom"', 'table = "cases.csv"\nimages = "$CLINIC/scans"')
    lines += 'method = "cbm"\n[[runs]]\n[[runs]]\nconcepts = ["red", "tone"]'
    (tmp_path / "grid.toml").write_text(lines)
    first, second = (
        sweep(tmp_path / "grid.toml", tmp_path / "out.csv", progress=False) for _ in "12"
    )
    assert (first.ran, first.failed, second.ran, second.skipped) == (2, [], 0, 2)
    assert str(clinic) not in (tmp_path / "out.csv").read_text()

    row = first.table.iloc[1]
    data = cbmlib.read_table(clinic / "cases.csv", clinic / "scans", concepts=["red", "tone"])
    train, val, test = data.split(0)
    settings = json.loads(row.settings) | {"backbone": "test_resnet", "device": "cpu"}
    scores = cbmlib.fit(train, val, method="cbm", **settings).evaluate(test)
    assert row[list(scores)].to_dict() == pytest.approx(scores)


@pytest.mark.slow
@pytest.mark.thorough
def test_rows_with_rois_are_kept_apart_and_say_how_often_the_lesion_is_found(tmp_path):
    lines = 'method = "recipe"\nlabeled = 0.1\nimage_size = 64\nroi = ["none", "click"]\n'
    (tmp_path / "grid.toml").write_text(TINY.replace("image_size = 32\n", "") + lines)
    table = sweep(tmp_path / "grid.toml", tmp_path / "out.csv", progress=False).table
    assert table["pointing"].isna().tolist() == table["roi"].isna().tolist() == [True, False]

    train, val, _ = phantom.load(roi="click").split_and_hide(0.1, seed=0)
    settings = json.loads(table["settings"].iloc[1])
    model = cbmlib.fit(train, val, backbone="test_resnet", device="cpu", progress=False, **settings)
    by_hand = trust.pointing(model, phantom.load(roi="mask").split(seed=0)[2])
    assert table.iloc[1][by_hand.index].tolist() == pytest.approx(by_hand.tolist(), abs=1e-4)


@pytest.mark.parametrize("change", ["classes", "image"])
def test_a_sweep_stops_if_its_data_has_changed(clinic, tmp_path, change):
    shutil.copytree(clinic / "scans", tmp_path / "scans")
    table, grid = pd.read_csv(clinic / "cases.csv"), tmp_path / "grid.toml"
    table.to_csv(tmp_path / "cases.csv", index=False)
    grid.write_text(TINY.replace('dataset = "phantom"', 'table = "cases.csv"\nimages = "scans"'))
    sweep(grid, tmp_path / "out.csv")
    before = (tmp_path / "out.csv").read_bytes()

    table.to_csv(tmp_path / "cases.csv", sep=";", index=False)  # which is the same data
    assert sweep(grid, tmp_path / "out.csv").skipped == 1
    if change == "classes":
        table.assign(label=table["label"][::-1].to_numpy()).to_csv(
            tmp_path / "cases.csv", index=False
        )
    else:
        Image.new("L", (9, 9)).save(tmp_path / "scans/0.png")
    with pytest.raises(InputError, match="data of cases.csv is not what the rows"):
        sweep(grid, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == before


def test_cross_validate_with_redraw_gives_a_sweeps_rows(run, small):
    rows = run('method = "cem"\nfolds = 3\nlabeled = 0.3\nseed = 2').table
    settings = {k: v for k, v in tomllib.loads(TINY).items() if k != "dataset"} | {"method": "cem"}
    result = cbmlib.cross_validate(small, 3, labeled=0.3, seed=2, redraw=True, **settings)
    metrics = ["concept_auroc", "concept_accuracy", "class_auroc"]
    assert result.fold_scores[metrics].to_numpy() == pytest.approx(rows[metrics].to_numpy())


def test_a_worker_reads_a_table_again_for_each_sweep(clinic, tmp_path):
    table = pd.read_csv(clinic / "cases.csv")
    table.to_csv(tmp_path / "t.csv", index=False)
    lines = [f'table = "t.csv"\nimages = "{clinic / "scans"}"\nmethod = "cem"\nepochs = 1']
    lines += ['backbone = "test_resnet"\npretrained = false\nimage_size = 32']
    (tmp_path / "grid.toml").write_text("\n".join(lines))
    (one,) = read_grid(tmp_path / "grid.toml")
    assert isinstance(run_one.attempt(one, sweep="first"), dict)
    table.assign(label="").to_csv(tmp_path / "t.csv", index=False)
    assert isinstance(run_one.attempt(one, sweep="first"), dict)
    assert "problem" in run_one.attempt(one, sweep="second")
