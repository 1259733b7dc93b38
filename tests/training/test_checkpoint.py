"""An interrupted run goes on, and ends as if it had never stopped."""

import json
from dataclasses import replace

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tiny import VARIANTS, same_weights, toy_backbone, toy_data, toy_fit
from toy_methods import interrupt

from cbmlib import InputError

TRAIN, VAL = toy_data(24).hide_concepts(0.4), toy_data(8, seed=1)


def check_resuming(path, **settings):
    """Stop after every single epoch, and compare with a run that never stopped."""
    whole = toy_fit(TRAIN, VAL, **settings)
    for _ in range(len(whole.history)):
        with pytest.raises(KeyboardInterrupt):
            toy_fit(TRAIN, VAL, checkpoint=path / "run", after_epoch=interrupt, **settings)
    resumed = toy_fit(TRAIN, VAL, checkpoint=path / "run", after_epoch=pytest.fail, **settings)
    assert same_weights(resumed, whole)
    assert resumed.history.equals(whole.history)
    return whole


@pytest.mark.parametrize("frozen", [True, False], ids=["frozen", "fine-tuned"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_method_resumes(variant, frozen, tmp_path):
    check_resuming(tmp_path, frozen=frozen, **VARIANTS[variant])


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("optimizer", ["adamw", "adam", "sgd"])
def test_every_optimiser_resumes_at_every_precision(optimizer, precision, tmp_path):
    check_resuming(tmp_path, method="cem", epochs=3, optimizer=optimizer, precision=precision)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_channels_last_resnet_resumes(optimizer, tmp_path):
    settings = {"backbone": "test_resnet", "pretrained": False, "image_size": 32}
    model = check_resuming(tmp_path, method="cem", optimizer=optimizer, **settings)
    assert not all(weight.is_contiguous() for weight in model.backbone.parameters())


def test_a_run_that_tunes_only_the_last_block_resumes(tmp_path):
    settings = {"backbone": "test_resnet", "pretrained": False, "image_size": 64}
    check_resuming(tmp_path, method="cem", tuned_blocks=1, **settings)


@pytest.mark.parametrize("variant", ["cbm-sequential", "sscbm", "hypercbm", "procosa", "recipe"])
def test_a_run_that_trains_the_head_first_resumes(variant, tmp_path):
    check_resuming(tmp_path, frozen=False, head_first=True, **VARIANTS[variant])


def test_a_refusal_names_the_settings_with_which_the_run_goes_on(tmp_path):
    call = {"method": "sscbm", "checkpoint": tmp_path / "run"}
    with pytest.raises(KeyboardInterrupt):
        toy_fit(TRAIN, neighbors=2, keep="last", after_epoch=interrupt, **call)
    with pytest.raises(InputError, match=r"goes on with keep='last', neighbors=2\. "):
        toy_fit(TRAIN, **call)


def test_patience_and_the_best_weights_survive(tmp_path):
    settings = {"epochs": 30, "patience": 2, "learning_rate": 0.5}
    assert len(check_resuming(tmp_path, method="blackbox", **settings).history) < 30


def test_an_average_of_the_weights_survives(tmp_path):
    check_resuming(tmp_path, method="cem", frozen=False, epochs=3, keep="average")


def other_backbone():
    backbone = toy_backbone()
    backbone[0].weight.data *= -1
    return backbone


@pytest.fixture
def unfinished(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        toy_fit(
            TRAIN,
            VAL,
            method="cem",
            frozen=True,
            checkpoint=tmp_path / "run",
            after_epoch=interrupt,
        )
    return {
        "train": TRAIN,
        "val": VAL,
        "method": "cem",
        "frozen": True,
        "checkpoint": tmp_path / "run",
    }


OTHER_RUNS = {
    "seed": {"seed": 1},
    "method": {"method": "sscbm"},
    "method's setting": {"randint": 0.9},
    "backbone's weights": {"backbone": other_backbone()},
    "images": {"train": replace(TRAIN, images=TRAIN.images[::-1])},
    "classes": {"train": replace(TRAIN, labels=(TRAIN.labels + 1) % 3)},
    "number of classes": {"train": replace(TRAIN, classes=("a", "b", "c", "d"))},
    "labelled images": {"train": toy_data(24).hide_concepts(0.4, seed=1)},
    "validation": {"val": None},
}


@pytest.mark.parametrize("difference", OTHER_RUNS)
def test_the_checkpoint_of_another_run_is_refused_and_kept(unfinished, difference):
    before = unfinished["checkpoint"].read_bytes()
    with pytest.raises(InputError, match="other data or settings.*delete it"):
        toy_fit(**(unfinished | OTHER_RUNS[difference]))
    assert unfinished["checkpoint"].read_bytes() == before


@pytest.mark.parametrize("kept", [0, 4, 100, -1])
def test_a_truncated_checkpoint_is_refused(unfinished, kept):
    path = unfinished["checkpoint"]
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="not a whole checkpoint"):
        toy_fit(**unfinished)


@pytest.mark.parametrize("part", ["weights", "record"])
def test_a_checkpoint_with_changed_bytes_is_refused(unfinished, part):
    path = unfinished["checkpoint"]
    content = path.read_bytes()
    if part == "weights":
        path.write_bytes(content[:-40] + bytes(8) + content[-32:])
    else:
        path.write_bytes(content.replace(b'epoch\\": 1', b'epoch\\": 2'))
    with pytest.raises(InputError, match="not a whole checkpoint"):
        toy_fit(**unfinished)


def test_a_folder_is_no_checkpoint(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        toy_fit(TRAIN, checkpoint=tmp_path)


def test_a_checkpoint_in_a_newer_format_is_refused(unfinished):
    path = unfinished["checkpoint"]
    with safe_open(path, "pt") as file:
        about = json.loads(file.metadata()["cbmlib"]) | {"format_version": 999}
    save_file(load_file(path), path.with_name("newer"), {"cbmlib": json.dumps(about)})
    with pytest.raises(InputError, match="version 999.*Upgrade"):
        toy_fit(**(unfinished | {"checkpoint": path.with_name("newer")}))
