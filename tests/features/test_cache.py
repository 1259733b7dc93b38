"""The cache saves work, is never stale, mends itself, and keeps to its limit."""

import errno
import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from tiny import same_weights, spotted_data, toy_backbone, toy_data, toy_fit
from torch import nn

import cbmlib
from cbmlib import InputError, trust
from cbmlib._features import arrays
from cbmlib._features.backbones import Backbone
from cbmlib._features.cache import cached_features, cached_summaries
from cbmlib._features.pretrained import create_backbone
from cbmlib._images.decoding import fingerprint
from cbmlib._memo import one_study
from cbmlib.methods.recipe.summary import summarize
from cbmlib.notebook.widgets import CaseExplorer
from cbmlib.settings import TrainingSettings
from cbmlib.training import _steps
from cbmlib.workbench.report import write_report

IMAGES = toy_data(5).images
ENTRY_BYTES = 8 * 4 * 4 * 4 + 4
RESNET = {"backbone": "test_resnet", "pretrained": False, "image_size": 64}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CBMLIB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def passes(monkeypatch):
    """Each image that passes a backbone outside a training step, but for the probe's noise."""
    seen, forward = [], Backbone.forward

    def noting(self, pixels):
        if not self.training:
            seen.extend(image.numpy().tobytes() for image in pixels if image.diff().std() < 90)
        return forward(self, pixels)

    monkeypatch.setattr(Backbone, "forward", noting)
    return seen


def backbone(**settings):
    return create_backbone(toy_backbone(), TrainingSettings(**({"image_size": 16} | settings)))


def features(images, network=None, **options):
    return np.concatenate(list(cached_features(images, network or backbone(), **options)))


def fresh_features(images, network):
    """What the cache returns, checked against a pass that it has no part in."""
    cached = features(images, network)
    direct = np.concatenate(list(network.scan(network.preprocessing.squares(images))))
    np.testing.assert_allclose(cached, direct, atol=1e-5)
    return cached


def test_only_new_images_pass_the_backbone_in_whatever_order(passes):
    first = features(IMAGES[:3])
    second = features([image.copy() for image in [*IMAGES[::-1], IMAGES[4]]])
    assert len(passes) == 5
    np.testing.assert_array_equal(second[4:1:-1], first)


@pytest.mark.parametrize("method", ["recipe", "sscbm"])
def test_other_splits_and_a_reloaded_model_run_no_backbone(method, passes, tmp_path):
    data = toy_data(40)
    for seed in (1, 2):
        train, val, test = data.split(seed)
        model = toy_fit(train, val, method=method, frozen=True, **RESNET)
        model.evaluate(test)
    model.save(tmp_path / "model")
    model = cbmlib.load(tmp_path / "model", device="cpu")
    write_report(model, test, tmp_path / "report.html")
    cbmlib.suggest(model, train.hide_concepts(0.5))
    assert len(passes) == 40


def test_a_fine_tuned_backbone_sees_each_test_image_once(passes, tmp_path):
    model, test = toy_fit(toy_data(), epochs=1), toy_data(12, seed=1)
    passes.clear()  # the training images' last pass, which describes what is usual
    test = replace(test, regions=[lambda: np.ones((4, 20, 28), dtype=bool)] * 12)
    write_report(model, test, tmp_path / "report.html")
    CaseExplorer(model, test)
    trust.localization(model, test)
    assert len(passes) == 12


def test_a_summary_is_kept_apart_from_the_map_and_from_other_summaries(passes):
    maps = torch.from_numpy(features(IMAGES))
    for condense in (summarize, lambda maps: 2 * summarize(maps), lambda maps: maps + 1):
        np.testing.assert_allclose(features(IMAGES, condense=condense), condense(maps), atol=1e-4)
    assert len(passes) == 5


def test_a_file_that_changed_with_the_same_name_size_and_date(tmp_path):
    path, results = tmp_path / "scan.bmp", []
    for image in IMAGES[:2]:
        Image.fromarray(image).save(path)
        os.utime(path, (0, 0))
        results.append(fresh_features([path], backbone()))
    assert not np.array_equal(*results)


@pytest.mark.parametrize("kind", [np.array, Image.fromarray])
def test_an_image_that_changed_in_place(kind):
    images = [kind(image) for image in IMAGES]
    before = fresh_features(images, backbone())
    if isinstance(images[3], np.ndarray):
        images[3][10, 14] ^= 128
    else:
        images[3].putpixel((14, 10), (255, 0, 255))
    assert not np.array_equal(fresh_features(images, backbone()), before)


def test_other_weights_code_preprocessing_or_precision():
    before = fresh_features(IMAGES, backbone())
    weight, statistics, code, plain = (backbone() for _ in range(4))
    weight.network[0].weight.data[0, 0, 0, 0] += 1
    statistics.network[1].running_mean += 1
    code.network[2] = nn.Tanh()
    plain = Backbone(toy_backbone(), plain.blueprint, replace(plain.preprocessing, mean=[0.0] * 3))
    for network in [
        weight,
        statistics,
        code,
        plain,
        backbone(image_size=20),
        backbone(resize="crop"),
    ]:
        assert not np.array_equal(fresh_features(IMAGES, network), before)
    assert 1e-4 < np.abs(features(IMAGES, precision=torch.bfloat16) - before).max() < 0.1


@pytest.mark.parametrize(
    "spoil",
    [
        lambda own, other: b"",
        lambda own, other: own[:100],
        lambda own, other: own[:8] + bytes(300) + own[308:],
        lambda own, other: other,
    ],
    ids=["empty", "cut short", "zeroed", "another image's"],
)
def test_a_damaged_entry_is_computed_again_and_mended(spoil, folder, passes):
    before = features(IMAGES)
    entry, other, *_ = folder.iterdir()
    entry.write_bytes(spoil(entry.read_bytes(), other.read_bytes()))
    for _ in range(2):
        np.testing.assert_allclose(features(IMAGES), before, atol=1e-5)
    assert len(passes) == 6


def test_past_the_limit_what_was_used_longest_ago_goes_and_no_other_file(
    folder, monkeypatch, passes
):
    monkeypatch.setenv("CBMLIB_CACHE_GB", str(2.5 * ENTRY_BYTES / 1e9))
    features(IMAGES[:2])
    (folder / "notes.txt").write_text("mine" * 1000)
    for entry in folder.iterdir():
        os.utime(entry, (0, 0))
    for row in (0, 2, 0):
        features([IMAGES[row]])
    assert len(passes) == 3
    assert len(list(folder.glob("*.features"))) == 2 and (folder / "notes.txt").exists()


def test_a_long_pass_lists_the_folder_once_and_leaves_it_under_the_limit(folder, monkeypatch):
    images, network, listed, glob = toy_data(300).images, backbone(), [], Path.glob
    monkeypatch.setattr(Path, "glob", lambda *words: listed.append(words) or glob(*words))
    monkeypatch.setattr("cbmlib._features.store._SLACK", 10)  # so only the end prunes
    monkeypatch.setenv("CBMLIB_CACHE_GB", str(100 * ENTRY_BYTES / 1e9))

    def means(block):
        return torch.from_numpy(features(block, network)).mean(dim=(2, 3))

    chunks = cached_summaries(images, network, torch.float32, nn.Identity(), "means", 8, means)
    assert arrays.gather(chunks, len(images)).shape == (300, 8)
    assert len(listed) == 1
    assert 0 < sum(entry.stat().st_size for entry in folder.iterdir()) <= 100 * ENTRY_BYTES


def test_a_study_whose_maps_just_exceed_the_cache_computes_most_of_them_once(passes, monkeypatch):
    data, network = spotted_data(100, "click"), nn.Conv2d(3, 2, 1)
    monkeypatch.setenv("CBMLIB_CACHE_GB", str(0.9 * len(data) * 2 * 48 * 48 * 4 / 1e9))
    settings = {"backbone": network, "image_size": 48, "epochs": 1, "progress": False}
    cbmlib.cross_validate(data, crop=False, labeled=0.1, method="recipe", device="cpu", **settings)
    assert len(data) <= len(passes) <= 2 * len(data)


def test_the_folds_of_a_study_share_most_crops_and_a_second_run_computes_nothing(passes):
    data, network = spotted_data(60, "click"), nn.Conv2d(3, 4, 4, stride=4)
    settings = {"backbone": network, "image_size": 48, "epochs": 1, "progress": False}
    cbmlib.cross_validate(data, labeled=0.2, device="cpu", **settings)
    first = len(passes)
    cbmlib.cross_validate(data, labeled=0.2, device="cpu", **settings)
    assert 2 * len(data) <= first == len(passes) <= 3 * len(data)


def test_a_study_forgets_its_files_when_it_ends(tmp_path):
    path, names = tmp_path / "scan.bmp", set()
    for image in IMAGES[:2]:
        Image.fromarray(image).save(path)
        with one_study():
            names.add(fingerprint(path))
    assert len(names) == 2


def test_two_locators_never_share_a_summary():
    data = spotted_data(24, "click")
    model = toy_fit(data, method="recipe", image_size=48)
    before = model.features(data)
    model.method.locator.weight.neg_()
    direct = model.method.pool(torch.cat(list(map(model.method.condense_at, model.views(data)))))
    np.testing.assert_allclose(model.features(data), direct, atol=1e-3)
    assert np.abs(before - direct.numpy()).max() > 0.1


@pytest.mark.parametrize("lacking", ["memory", "free space"])
def test_work_that_cannot_fit_is_refused_before_any_feature(lacking, passes, monkeypatch):
    for module in (arrays, _steps):
        monkeypatch.setattr(module, "LARGE", 0)
    meter = "psutil.virtual_memory" if lacking == "memory" else "shutil.disk_usage"
    monkeypatch.setattr(meter, lambda *_: SimpleNamespace(total=1e9, free=0))
    with pytest.raises(InputError, match=f"GB of {lacking}"):
        toy_fit(spotted_data(24, "click"), method="recipe")
    assert not passes


def test_a_limit_of_zero_stores_nothing_and_a_wrong_one_is_named(folder, monkeypatch):
    monkeypatch.setenv("CBMLIB_CACHE_GB", "0")
    fresh_features(IMAGES, backbone())
    assert not folder.exists()
    monkeypatch.setenv("CBMLIB_CACHE_GB", "10 GB")
    with pytest.raises(InputError, match="CBMLIB_CACHE_GB must be a number"):
        features(IMAGES)


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize("method", ["sscbm", "hypercbm"])
def test_large_arrays_go_to_disk_and_training_is_the_same(method, frozen, folder, monkeypatch):
    train, val = toy_data(70).hide_concepts(0.3), toy_data(8, seed=1)
    in_memory = toy_fit(train, val, method=method, frozen=frozen)
    monkeypatch.setattr(arrays, "LARGE", 0)
    assert same_weights(toy_fit(train, val, method=method, frozen=frozen), in_memory)
    assert {path.suffix for path in folder.iterdir()} <= {".features"}  # no temporary file


def test_with_a_full_disk_the_work_goes_on_with_one_warning(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.warns(UserWarning, match="No space left.*CBMLIB_CACHE") as caught:
        fresh_features(IMAGES, backbone())
    assert len(caught) == 1
