"""Splitting a dataset, hiding its labels, and putting it in another's terms."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import toy_data

from cbmlib import Concept, InputError, Schema

DATA = toy_data(200)
seeds = st.integers(0, 10**6)


def rows(part):
    return [int(name) for name in part.ids]


@given(seeds)
def test_a_split_is_7_1_2_within_each_class_and_loses_nothing(seed):
    parts = DATA.split(seed)
    assert [len(part) for part in parts] == [140, 20, 40]
    assert sorted(row for part in parts for row in rows(part)) == list(range(200))
    for part, share in zip(parts, (0.7, 0.1, 0.2), strict=True):
        assert np.abs(np.bincount(part.labels) - share * np.bincount(DATA.labels)).max() <= 2
        np.testing.assert_array_equal(part.concepts, DATA.concepts[rows(part)])
        assert all(
            DATA.images[row] is image for row, image in zip(rows(part), part.images, strict=True)
        )


def test_the_seed_decides_the_split():
    assert rows(DATA.split(1)[2]) == rows(DATA.split(1)[2]) != rows(DATA.split(2)[2])


@given(seeds)
def test_a_patient_stays_on_one_side(seed):
    patients = [f"p{number}" for number in np.random.default_rng(seed).integers(40, size=200)]
    parts = replace(DATA, patients=patients).split(seed)
    assert sum(len(set(part.patients)) for part in parts) == len(set(patients))


def test_an_official_split_is_kept_and_a_missing_part_comes_from_training():
    train, val, test = replace(DATA, splits=["train"] * 160 + ["test"] * 40).split()
    assert rows(test) == list(range(160, 200))
    assert (len(train), len(val)) == (140, 20)


def test_too_few_images_to_split():
    with pytest.raises(InputError, match="add images"):
        toy_data(3).split()


@given(st.floats(0, 1), seeds)
def test_hiding_by_image_keeps_whole_images_evenly_over_the_classes(keep, seed):
    hidden = DATA.hide_concepts(keep, seed)
    kept = hidden.labeled
    assert kept.sum() == (max(1, round(200 * keep)) if keep else 0)
    np.testing.assert_array_equal(hidden.concepts, np.where(kept[:, None], DATA.concepts, -1))
    by_class = np.bincount(DATA.labels[kept], minlength=3)
    assert np.abs(by_class - keep * np.bincount(DATA.labels)).max() <= 2


def test_hiding_by_entry_keeps_single_labels():
    concepts = DATA.hide_concepts(0.3, by="entry").concepts
    kept = concepts >= 0
    assert kept.mean() == pytest.approx(0.3, abs=0.05)
    assert {1, 2, 3} <= set(kept.sum(axis=1))
    np.testing.assert_array_equal(concepts[kept], DATA.concepts[kept])


@pytest.mark.parametrize("by", ["image", "entry"])
def test_a_larger_share_contains_a_smaller_one(by):
    few, many = (DATA.hide_concepts(keep, 3, by).concepts >= 0 for keep in (0.1, 0.4))
    assert many[few].all()


def test_hiding_leaves_the_original_and_keeps_no_way_back():
    data = replace(toy_data(10), regions=[np.ones] * 10)
    hidden = data.hide_concepts(0.5)
    assert data.labeled.all()
    assert hidden.regions is None
    assert hidden.concepts.base is None
    assert hidden.hide_concepts(1).labeled.sum() == 5


def test_recoding_matches_by_name():
    data = toy_data(20).hide_concepts(0.7, by="entry")
    schema = Schema([Concept("Tone", ("light", "MID", "dark")), "new", "red"])
    recoded = data.recoded(schema, ["C", "b", "a"])
    np.testing.assert_array_equal(recoded.labels, 2 - data.labels)
    red, tone = data.concepts.T[:2]
    expected = [np.where(tone < 0, -1, 2 - tone), np.full(20, -1), red]
    np.testing.assert_array_equal(recoded.concepts.T, expected)
    with pytest.raises(InputError, match="Unknown class 'c'"):
        data.recoded(data.schema, ["a", "b"])


def test_labels_in_words():
    frame = replace(toy_data(1), labels=[2], concepts=[[1, 0, -1, 0]]).to_frame()
    assert list(frame.iloc[0].fillna("blank")) == ["c", "present", "dark", "blank", "absent"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": [0]}, "labels of shape"),
        ({"patients": ["one"]}, "for each image"),
        ({"labels": [0, 3]}, "Each label must be a position"),
        ({"concepts": [[0, 3, 0, 0]] * 2}, "Each code of 'tone'"),
        ({"concepts": [[np.nan, 0, 0, 0]] * 2}, "-1 if it is not labelled"),
        ({"splits": ["train", "valid"]}, "Did you mean 'val'"),
    ],
)
def test_parts_that_do_not_fit_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        replace(toy_data(2), **changes)
