"""The cache saves work, and is never stale."""

import errno
import os
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from tiny import same_weights, toy_backbone, toy_data, toy_fit
from torch import nn

from cbmlib import InputError
from cbmlib.features import cache
from cbmlib.features.preprocessing import Preprocessing
from cbmlib.features.pretrained import create_backbone
from cbmlib.settings import TrainingSettings

IMAGES = toy_data(5).images


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CBMLIB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_recent", {})
    return tmp_path / "cache"


@pytest.fixture(params=["memory", "disk"])
def either_store(request, monkeypatch):
    if request.param == "disk":
        monkeypatch.setattr(cache, "LARGE", 0)


def backbone(module=None, **settings):
    return create_backbone(
        module or toy_backbone(), TrainingSettings(**({"image_size": 16} | settings))
    )


def fresh_features(images, network):
    """What the cache returns, checked against a pass that it has no part in."""
    cached = cache.features_of(images, network)
    direct = np.concatenate(list(network.scan(network.preprocessing.squares(images))))
    np.testing.assert_array_equal(cached, direct)
    squares = np.stack([network.preprocessing.square(image) for image in images])
    np.testing.assert_array_equal(cache.squares_of(images, network.preprocessing), squares)
    return np.array(cached)


def test_a_second_request_reads_no_image(either_store, monkeypatch):
    first = cache.features_of(IMAGES, backbone())
    monkeypatch.setattr(Preprocessing, "square", lambda *_: pytest.fail("an image was resized"))
    np.testing.assert_array_equal(cache.features_of([i.copy() for i in IMAGES], backbone()), first)


def test_a_file_that_changed_with_the_same_name_size_and_date(either_store, tmp_path):
    path, results = tmp_path / "scan.bmp", []
    for image in IMAGES[:2]:
        Image.fromarray(image).save(path)
        os.utime(path, (0, 0))
        results.append(fresh_features([path], backbone()))
    assert not np.array_equal(*results)


@pytest.mark.parametrize("kind", [np.array, Image.fromarray])
def test_an_image_that_changed_in_place(either_store, kind):
    images = [kind(image) for image in IMAGES]
    before = fresh_features(images, backbone())
    if isinstance(images[3], np.ndarray):
        images[3][10, 14] ^= 128
    else:
        images[3].putpixel((14, 10), (255, 0, 255))
    assert not np.array_equal(fresh_features(images, backbone()), before)


def changed_backbones():
    weight, statistics, code, normalisation = (backbone() for _ in range(4))
    weight.network[0].weight.data[0, 0, 0, 0] += 1
    statistics.network[1].running_mean += 1
    code.network[2] = nn.Tanh()
    plain = replace(normalisation.preprocessing, mean=[0.0] * 3)
    normalisation = type(normalisation)(toy_backbone(), normalisation.blueprint, plain)
    return [
        weight,
        statistics,
        code,
        normalisation,
        backbone(image_size=20),
        backbone(resize="crop"),
    ]


def test_other_weights_code_preprocessing_or_order(either_store):
    before = fresh_features(IMAGES, backbone())
    for network in changed_backbones():
        assert not np.array_equal(fresh_features(IMAGES, network), before)
    assert not np.array_equal(fresh_features(IMAGES[::-1], backbone()), before)


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize("method", ["sscbm", "hypercbm"])
def test_large_entries_go_to_disk_and_training_is_the_same(method, frozen, folder, monkeypatch):
    train, val = toy_data(70).hide_concepts(0.3), toy_data(8, seed=1)
    in_memory = toy_fit(train, val, method=method, frozen=frozen)
    assert not folder.exists()
    monkeypatch.setattr(cache, "LARGE", 0)
    on_disk = toy_fit(train, val, method=method, frozen=frozen)
    assert len(list(folder.iterdir())) == 2  # one entry a split, and no temporary file
    assert same_weights(on_disk, in_memory)


def test_memory_is_bounded_by_dropping_what_was_used_longest_ago(monkeypatch):
    preprocessing = backbone().preprocessing
    monkeypatch.setattr(cache, "_MEMORY", 2 * 16 * 16 * 3)
    first, second, _, _ = (cache.squares_of([IMAGES[row]], preprocessing) for row in (0, 1, 0, 2))
    assert cache.squares_of([IMAGES[0]], preprocessing) is first
    assert cache.squares_of([IMAGES[1]], preprocessing) is not second


def test_a_failure_halfway_leaves_no_entry(either_store, folder, tmp_path):
    (tmp_path / "broken.png").write_bytes(b"not a picture")
    with pytest.raises(InputError, match="broken.png"):
        cache.features_of([*toy_data(70).images, tmp_path / "broken.png"], backbone())
    assert not cache._recent
    assert not list(folder.glob("*"))


def test_a_full_cache_folder_gives_advice(folder, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(cache, "LARGE", 0)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left.*CBMLIB_CACHE"):
        cache.features_of(IMAGES, backbone())
    assert not list(folder.iterdir())
