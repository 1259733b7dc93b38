"""What an earlier release stored still opens, and gives what it gave then.

Never regenerate a folder under fixtures/. When a format version is released, add one beside the
others with `PYTHONPATH=tests/support python tests/compat/test_formats.py`.
"""

import ast
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from folders import FIXTURES
from tiny import toy_backbone, toy_data, toy_fit
from toy_methods import interrupt

import cbmlib
from cbmlib._storage.migrations import FORMAT_VERSION
from cbmlib._storage.outputs import Output
from cbmlib.methods import METHODS
from cbmlib.workbench.report import publish
from cbmlib.workbench.runs import run
from cbmlib.workbench.runs import train as training
from cbmlib.workbench.runs.data_spec import DataSpec
from cbmlib.workbench.study.held_out import out_of_fold
from cbmlib.workbench.study.results import join, load_results

VERSIONS = sorted(FIXTURES.glob("format_*"))
DATA = toy_data(24).hide_concepts(0.5)
CORRECTIONS = {"tone": "mid"}


def name(path):
    return f"{path.parent.name}-{path.name}"


def test_every_released_format_has_a_fixture_and_the_last_has_each_kind_of_layer():
    assert FORMAT_VERSION - len(VERSIONS) in (0, 1)  # the present one may not be released yet
    assert {"blackbox", "cbm", "hypercbm", "procosa"} <= {p.name for p in VERSIONS[-1].iterdir()}


@pytest.mark.parametrize(
    "folder", [path.parent for v in VERSIONS for path in sorted(v.glob("*/model.json"))], ids=name
)
def test_a_stored_model_predicts_what_it_did(folder):
    model = cbmlib.load(folder, backbone=toy_backbone(), device="cpu")
    corrections = CORRECTIONS if model.has_concepts else None
    assert_predicts(model, DATA.images[:3], corrections, folder / "predictions.csv")
    assert len(model.history) == 2
    assert (model.adaptation is not None) == folder.name.endswith("adapted")


@pytest.mark.parametrize("version", VERSIONS, ids=name)
def test_a_stored_checkpoint_goes_on(version, tmp_path):
    checkpoint, epochs = shutil.copy(version / run.CHECKPOINT, tmp_path), []
    settings = json.loads((version / "cbm" / "model.json").read_text())
    settings = settings["training_settings"] | settings["method_settings"]
    backbone = cbmlib.load(version / "cbm", backbone=toy_backbone(), device="cpu").backbone.network
    model = toy_fit(
        DATA,
        DATA,
        method="cbm",
        backbone=backbone,
        checkpoint=checkpoint,
        after_epoch=epochs.append,
        **settings,
    )
    assert (len(epochs), len(model.history)) == (1, 2)


@pytest.mark.parametrize("version", VERSIONS, ids=name)
@pytest.mark.slow
def test_a_stored_run_still_names_its_test_images(version):
    assert (
        list(run.Run(version).test_set().ids)
        == json.loads((version / run.RECORD).read_text())["test"]
    )


def assert_predicts(model, images, corrections, file):
    stored = pd.read_csv(file, dtype={"image": str})
    predicted = model.predict(images, corrections)
    if any(version in file.parents for version in VERSIONS[:3]):
        predicted = leaned(model, predicted)
    pd.testing.assert_frame_equal(predicted, stored, check_dtype=False, atol=1e-4)


def leaned(model, table):
    """Formats 1 to 3 showed the recipe's findings with their lean, worked out here in odds."""
    if model.method_name != "recipe":
        return table
    for span in model.schema.spans:
        bits, usual = model.schema.bit_names[span], model.method.prevalence[span].numpy()
        is_binary = len(bits) == 1
        weighed = table[bits] * (usual / (1 - usual * is_binary)) ** -model.method.settings.lean
        table[bits] = weighed.div(weighed.sum(axis=1) + is_binary * (1 - table[bits[0]]), axis=0)
    return table


def test_a_model_of_format_1_keeps_its_grey_levels_even_if_saved_again(tmp_path):
    folder = VERSIONS[0] / "recipe"
    dark = [image[..., 0].astype(np.uint16) * 3 + 1 for image in DATA.images[:3]]
    cbmlib.load(folder, backbone=toy_backbone()).save(tmp_path)
    for each in (folder, tmp_path):
        model = cbmlib.load(each, backbone=toy_backbone(), device="cpu")
        assert_predicts(model, dark, None, folder / "deep-predictions.csv")


def test_a_run_of_format_1_names_its_settings_and_ends_with_them_as_it_would_have(tmp_path):
    """It is stopped once more on the way."""
    folder = VERSIONS[0]
    backbone = cbmlib.load(folder / "recipe", backbone=toy_backbone()).backbone.network
    checkpoint = shutil.copy(folder / "cem-checkpoint.safetensors", tmp_path)
    call = {"frozen": True, "backbone": backbone, "epochs": 4, "checkpoint": checkpoint}
    with pytest.raises(cbmlib.InputError, match="goes on with method='cem'"):
        toy_fit(DATA, DATA, method=None, **call)
    call |= needed_settings(DATA, DATA, **call)
    with pytest.raises(KeyboardInterrupt):
        toy_fit(DATA, DATA, after_epoch=interrupt, **call)
    model = toy_fit(DATA, DATA, **call)
    assert_predicts(model, DATA.images[:3], CORRECTIONS, folder / "cem-checkpoint-predictions.csv")


def needed_settings(*splits, **call):
    """Those that the refusal of a checkpoint tells the user to pass."""
    with pytest.raises(cbmlib.InputError, match="goes on with") as refusal:
        toy_fit(*splits, **call)
    pairs = re.findall(r"(\w+)=([\w']+(?:\.\d+)?)", str(refusal.value))
    return {name: ast.literal_eval(value) for name, value in pairs}


def test_a_recipe_that_was_begun_in_format_1_keeps_its_concepts(tmp_path):
    folder = VERSIONS[0]
    backbone = cbmlib.load(folder / "recipe", backbone=toy_backbone()).backbone.network
    checkpoint = shutil.copy(folder / "recipe-checkpoint.safetensors", tmp_path)
    call = {"method": "recipe", "backbone": backbone, "checkpoint": checkpoint}
    model = toy_fit(DATA, DATA, **call | needed_settings(DATA, DATA, **call))
    stored, bits = pd.read_csv(folder / "recipe" / "predictions.csv"), DATA.schema.bit_names
    predicted = leaned(model, model.predict(DATA.images[:3], CORRECTIONS))
    assert np.allclose(predicted[bits], stored[bits], atol=1e-3)
    assert len(model.history) == 2


@pytest.mark.parametrize("version", VERSIONS[1:], ids=name)
def test_stored_out_of_fold_predictions_still_open(version):
    results = load_results(version / run.OUT_OF_FOLD)[0]
    stored = pd.read_csv(version / run.PREDICTIONS, dtype={"image": str})
    table = results.table(results.with_labels(DATA, None), ())
    pd.testing.assert_frame_equal(table, stored, check_dtype=False, atol=1e-4)


def test_folds_of_format_2_give_a_report_when_joined_with_later_ones(tmp_path):
    old, new = (load_results(version / run.OUT_OF_FOLD)[0] for version in VERSIONS[1:3])
    model = cbmlib.load(VERSIONS[1] / "cbm", backbone=toy_backbone())
    mixed = join([old.subset(old.fold == 1), new.subset(old.fold == 2)])
    publish(out_of_fold(model, DATA, mixed, "c"), Output(tmp_path, ["r.html"], ""), None, False)
    assert "regression that was not tuned" in (tmp_path / "r.html").read_text(encoding="utf-8")


def store_folds(folder):
    options = {"method": "cbm", "frozen": True, "image_size": 16, "epochs": 1, "progress": False}
    result = cbmlib.cross_validate(DATA, 2, backbone=toy_backbone(), **options)
    result.held_out.save(folder / run.OUT_OF_FOLD)
    result.predictions.to_csv(folder / run.PREDICTIONS, index=False, float_format="%.6f")


def store(folder):
    store_folds(folder)
    models = {"recipe-roi": toy_fit(replace(DATA, rois=[(5, 5)] * len(DATA)), method="recipe")}
    grades = cbmlib.Schema([replace(each, ordered=not each.binary) for each in DATA.schema])
    models["recipe-grades"] = toy_fit(toy_data(24, schema=grades), method="recipe")
    models["recipe-adapted"] = models["recipe-grades"].adapt(toy_data(40, 1, grades), 0.8, "c")
    for method, kind in METHODS.items():
        small = {"embedding_size": 2} if hasattr(kind.Settings, "embedding_size") else {}
        models[method] = toy_fit(DATA, DATA, method=method, **small)
    for method, model in models.items():
        model.save(folder / method)
        predicted = model.predict(DATA.images[:3], CORRECTIONS if model.has_concepts else None)
        predicted.to_csv(folder / method / "predictions.csv", index=False, float_format="%.6f")
    # A stored backbone, since random initial weights may differ between machines.
    backbone = cbmlib.load(folder / "cbm", backbone=toy_backbone()).backbone.network
    with pytest.raises(KeyboardInterrupt):
        path = folder / run.CHECKPOINT
        toy_fit(DATA, DATA, method="cbm", backbone=backbone, checkpoint=path, after_epoch=interrupt)
    options = {"backbone": toy_backbone(), "image_size": 16, "epochs": 1, "method": "cem"}
    training.train_run(DataSpec("phantom", {}), folder / "run", 0.1, False, options)
    (folder / "run" / run.RECORD).rename(folder / run.RECORD)
    shutil.rmtree(folder / "run")


if __name__ == "__main__":
    store(FIXTURES / f"format_{FORMAT_VERSION}")
