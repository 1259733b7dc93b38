"""Saved models: their files, and what a kill, a full disk or damage does to them."""

import errno
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from folders import FIXTURES
from safetensors.torch import load_file, save_file
from tiny import same_weights, toy_backbone, toy_data, toy_fit
from torch import nn

import cbmlib
from cbmlib import InputError
from cbmlib._storage import files, saved_model


@pytest.fixture(scope="module")
def models():
    return [toy_fit(toy_data(16), method=method, epochs=1) for method in ("cem", "cbm")]


@pytest.fixture
def folder(models, tmp_path):
    models[0].save(tmp_path / "model")
    return tmp_path / "model"


def load(folder):
    return cbmlib.load(folder, backbone=toy_backbone(), device="cpu")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def describe(folder, **changes):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_model_is_json_and_safetensors(folder):
    description = json.loads((folder / "model.json").read_text())
    assert set(contents(folder)) == {"model.json", description["weights"]}
    assert "method.head.weight" in load_file(folder / description["weights"])
    assert description["format_version"] == saved_model.FORMAT_VERSION
    assert description["concepts"][1] == {
        "name": "tone",
        "values": ["dark", "mid", "light"],
        "ordered": False,
    }
    assert description["preprocessing"]["size"] == 16


def test_loading_leaves_the_callers_random_numbers(folder):
    before = torch.get_rng_state()
    load(folder)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_model_is_overwritten_only_on_request(models, folder):
    (folder / "notes.txt").write_text("mine")
    before = contents(folder)
    with pytest.raises(InputError, match="already holds a model.*overwrite=True"):
        models[1].save(folder)
    assert contents(folder) == before
    models[1].save(folder, overwrite=True)
    assert same_weights(load(folder), models[1])
    assert sorted(Path(name).suffix for name in contents(folder)) == [
        ".json",
        ".safetensors",
        ".txt",
    ]


def test_a_kill_at_any_line_of_a_save_leaves_one_model_whole(models, folder, tmp_path):
    """A kill runs no clean-up, so it leaves what a copy of the folder holds at that moment."""
    moments = []

    def copy_at_each_line(frame, event, _):
        if frame.f_code.co_filename not in (saved_model.__file__, files.__file__):
            return None
        if not moments or contents(folder) != contents(moments[-1]):
            moments.append(shutil.copytree(folder, tmp_path / str(len(moments))))
        return copy_at_each_line

    tracer = sys.gettrace()
    sys.settrace(copy_at_each_line)
    try:
        models[1].save(folder, overwrite=True)
    finally:
        sys.settrace(tracer)

    found = []
    for moment in moments:
        for draft in moment.glob(".draft-*"):  # the kill may also come halfway through a write
            draft.write_bytes(draft.read_bytes()[:10])
        loaded = load(moment)
        found.append([same_weights(loaded, model) for model in models].index(True))
        models[1].save(moment, overwrite=True)
    assert found == sorted(found)
    assert found.count(0) >= 4
    assert found[-1] == 1


@pytest.mark.parametrize(
    ("owner", "step", "call"),
    [
        (Path, "write_bytes", 1),
        (os, "fsync", 1),
        (Path, "replace", 1),
        (Path, "write_bytes", 2),
        (os, "fsync", 2),
        (Path, "replace", 2),
    ],
)
def test_a_full_disk_at_any_step_leaves_the_folder_as_it_was(models, folder, owner, step, call):
    before, works, calls = contents(folder), getattr(owner, step), []

    def fills_up(*arguments, **options):
        calls.append(step)
        if len(calls) < call:
            return works(*arguments, **options)
        if step.startswith("write"):
            works(arguments[0], arguments[1][:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="No space left"):
        patch.setattr(owner, step, fills_up)
        models[1].save(folder, overwrite=True)
    assert contents(folder) == before


def test_a_newer_format_is_refused(folder):
    describe(folder, format_version=saved_model.FORMAT_VERSION + 1)
    with pytest.raises(InputError, match="format version.*Upgrade cbmlib"):
        load(folder)


def test_a_folder_without_a_model(tmp_path):
    with pytest.raises(InputError, match="no saved model"):
        load(tmp_path / "absent")


@pytest.mark.parametrize("text", [b"", b'{"format_ver', b"[]", b"{}", b"\xff\xfe\xfa"])
def test_a_damaged_description(folder, text):
    (folder / "model.json").write_bytes(text)
    with pytest.raises(InputError, match="model.json is damaged"):
        load(folder)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 500)])
def test_missing_or_truncated_weights(folder, damage):
    damage(next(folder.glob("*.safetensors")))
    with pytest.raises(InputError, match="missing or damaged.*whole folder"):
        load(folder)


@pytest.mark.parametrize("share", [0.3, 0.6, 0.99])
def test_weights_with_a_few_bytes_zeroed(folder, share):
    path = next(folder.glob("*.safetensors"))
    content = bytearray(path.read_bytes())
    filled = np.flatnonzero(content)  # zeroing a zero would damage nothing
    start = filled[int(share * len(filled))]
    content[start : start + 4] = bytes(4)
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        load(folder)


def test_nan_in_weights_of_format_1_which_have_no_checksum(tmp_path):
    folder = shutil.copytree(FIXTURES / "format_1/cbm", tmp_path / "old")
    path = next(folder.glob("*.safetensors"))
    weights = {name: value.clone() for name, value in load_file(path).items()}
    weights["method.head.bias"][0] = torch.nan
    save_file(weights, path)
    with pytest.raises(InputError, match="damaged"):
        load(folder)


@pytest.mark.parametrize("method", ["blackbox", "cem"])
def test_nan_never_becomes_a_class(method):
    data = toy_data(16)
    model = toy_fit(data, method=method, epochs=1)
    model.backbone.network[1].running_var[0] = -1
    for ask in (model.predict, model.evaluate, model.class_probabilities):
        with pytest.raises(InputError, match="NaN"):
            ask(toy_data(4, seed=1))


@pytest.mark.parametrize(
    ("part", "changes", "fault"),
    [
        ("preprocessing", {"std": [0, 0, 0]}, "std"),
        ("preprocessing", {"mean": [float("nan"), 0.5, 0.5]}, "mean"),
        ("preprocessing", {"mean": [124, 116, 104]}, "mean"),
        ("preprocessing", {"size": 32}, "differs"),
        ("preprocessing", {"resize": "strech"}, "differs"),
        ("preprocessing", {"zoom": -1}, "differs"),
        ("preprocessing", {"grey_range": [0, 0]}, "grey_range"),
        ("training_settings", {"frozen": "yes"}, "frozen"),
        (None, {"classes": ["a", "a", "c"]}, "different names"),
        (None, {"classes": "abc"}, "different names"),
        (None, {"history": 3}, "history"),
        (None, {"weights_sha256": None}, "checksum"),
    ],
)
def test_a_wrong_value_in_the_description(folder, part, changes, fault):
    saved = json.loads((folder / "model.json").read_text())
    describe(folder, **({part: saved[part] | changes} if part else changes))
    with pytest.raises(InputError, match=f"model.json is damaged.*{fault}"):
        load(folder)


def test_a_save_replaces_a_damaged_model_and_clears_what_kills_left(models, folder):
    (folder / "model.json").write_text("{")
    left = ["weights-0badf00d.safetensors", ".draft-0badf00d-model.json"]
    for name in [*left, f".draft-0badf00d-{left[0]}", "weights-mine.safetensors"]:
        (folder / name).write_text("left")
    models[1].save(folder, overwrite=True)
    assert same_weights(load(folder), models[1])
    assert len(contents(folder)) == 3 and "weights-mine.safetensors" in contents(folder)


def test_a_description_that_does_not_fit_the_weights(folder):
    describe(folder, classes=["a", "b"])
    with pytest.raises(InputError, match="does not fit together"):
        load(folder)


def test_your_own_backbone_must_be_given_again(folder):
    with pytest.raises(InputError, match=r"load\(path, backbone=module\)"):
        cbmlib.load(folder)
    with pytest.raises(InputError, match="the backbone that it was trained on"):
        cbmlib.load(folder, backbone=nn.Conv2d(3, 5, 4))


def test_classes_that_were_renamed_are_saved_under_their_new_names(tmp_path):
    model = toy_fit(toy_data())
    model.classes = ("x", "y", "z")
    model.save(tmp_path)
    assert cbmlib.load(tmp_path, backbone=toy_backbone()).classes == ("x", "y", "z")
