"""A hidden or test label never reaches training."""

from dataclasses import replace

import numpy as np
import pytest
from tiny import VARIANTS, same_weights, spotted_data, toy_data, toy_fit
from toy_methods import CONCEPT_VARIANTS

DATA = toy_data(40)


def prepare(data, by):
    train, val, _ = data.split(seed=0)
    return train.hide_concepts(0.4, seed=1, by=by), val.hide_concepts(0.5, seed=1, by=by)


def visible(by):
    """Where the labels that training may see lie in the whole table."""
    mask = np.zeros(DATA.concepts.shape, dtype=bool)
    for part in prepare(DATA, by):
        mask[list(map(int, part.ids))] = part.concepts >= 0
    return mask


def with_other_labels(where):
    values = [len(concept.choices) for concept in DATA.schema]
    return replace(DATA, concepts=np.where(where, (DATA.concepts + 1) % values, DATA.concepts))


def test_changing_every_hidden_and_test_label_leaves_the_weights():
    """One method is enough: `hide_concepts` erases those labels before `fit` is called."""
    changed = with_other_labels(~visible("entry"))
    assert (changed.concepts != DATA.concepts).mean() > 0.5
    one, other = (toy_fit(*prepare(data, "entry"), method="hypercbm") for data in (DATA, changed))
    assert same_weights(one, other)
    assert one.history.equals(other.history)


@pytest.mark.parametrize("frozen", [True, False], ids=["frozen", "fine-tuned"])
@pytest.mark.parametrize("method", ["hypercbm", "procosa", "recipe"])
def test_changing_the_test_images_and_classes_leaves_the_weights(method, frozen):
    splits = ["train"] * 24 + ["val"] * 6 + ["test"] * 10
    others = toy_data(40, seed=1)

    def with_other_rows(rows):
        images = [(others if row in rows else DATA).images[row] for row in range(40)]
        labels = np.where(np.isin(range(40), rows), (DATA.labels + 1) % 3, DATA.labels)
        data = replace(DATA, images=images, labels=labels, splits=splits)
        return toy_fit(*prepare(data, "image"), method=method, frozen=frozen)

    model = with_other_rows([])
    assert same_weights(model, with_other_rows(range(30, 40)))
    assert not same_weights(model, with_other_rows([0]))  # the control


@pytest.mark.parametrize("variant", CONCEPT_VARIANTS)
def test_changing_one_visible_label_changes_the_weights(variant):
    """The control: the comparison above is sharp enough to notice a single label."""
    train, _ = prepare(DATA, "entry")
    row, column = np.argwhere(train.concepts >= 0)[0]
    where = np.zeros(DATA.concepts.shape, dtype=bool)
    where[int(train.ids[row]), column] = True
    changed, _ = prepare(with_other_labels(where), "entry")
    one, other = (toy_fit(data, frozen=True, **VARIANTS[variant]) for data in (train, changed))
    assert not same_weights(one, other)


@pytest.mark.parametrize("frozen", [True, False], ids=["frozen", "fine-tuned"])
@pytest.mark.parametrize("variant", ["cem-bits-balanced", "sscbm", "hypercbm", "procosa"])
def test_validation_data_only_chooses_the_epoch(variant, frozen):
    train, val = prepare(DATA, "image")
    settings = {"epochs": 1, "frozen": frozen} | VARIANTS[variant]
    assert same_weights(toy_fit(train, val, **settings), toy_fit(train, **settings))


@pytest.mark.parametrize("by", ["image", "entry"])
@pytest.mark.parametrize("kind", ["click", "mask"])
def test_only_the_rois_that_training_keeps_reach_the_weights(kind, by):
    data, others = spotted_data(40, kind), spotted_data(40, kind, seed=1).rois
    train, _ = prepare(data, by)
    kept = [int(name) for name in train.subset(train.has_roi).ids]

    def with_other_rois(rows):
        rois = [others[row] if row in rows else roi for row, roi in enumerate(data.rois)]
        return toy_fit(*prepare(replace(data, rois=rois), by), method="recipe", image_size=32)

    model = with_other_rois([])
    assert same_weights(model, with_other_rois(set(range(40)) - set(kept)))
    assert not same_weights(model, with_other_rois(kept[:1]))  # the control
