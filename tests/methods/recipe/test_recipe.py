"""The recipe's parts against plain loops and scikit-learn, and what `fit` does by default."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from tiny import toy_data, toy_fit
from toy_methods import close, interrupt, noise

import cbmlib
from cbmlib._features.pretrained import create_backbone
from cbmlib.methods.concepts import Layout
from cbmlib.methods.recipe.regression import fit_most_probable, zeros
from cbmlib.methods.recipe.summary import WINDOWS, summarize
from cbmlib.settings import TrainingSettings
from cbmlib.training._arguments import resolve

TRAIN = toy_data(60).hide_concepts(0.3)
fit_recipe = partial(toy_fit, method="recipe")


def most_probable(inputs, targets, layout):
    model = torch.nn.Module()
    model.weight = zeros(inputs.shape[1], targets.shape[1])
    model.forward = lambda: inputs @ model.weight
    fit_most_probable(model, targets, layout)
    return model.weight


@pytest.mark.parametrize("shape", [(5, 4), (2, 2), (1, 1)])
def test_the_summary_is_a_weighted_mean_and_spread(shape):
    maps = noise(2, 3, *shape)
    found = summarize(maps).view(2, 2, len(WINDOWS), 3)
    down, across = np.meshgrid(*(np.linspace(-1, 1, side) for side in shape), indexing="ij")
    for image, window, channel in np.ndindex(2, len(WINDOWS), 3):
        weights = np.exp(-(down**2 + across**2) / (2 * WINDOWS[window] ** 2))
        values = maps[image, channel].numpy()
        mean = np.average(values, weights=weights)
        spread = math.sqrt(np.average((values - mean) ** 2, weights=weights))
        close(found[image, :, window, channel], [mean, spread], tolerance=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_regression_is_scikit_learns_for_each_concept_with_its_own_gaps(seed):
    random, inputs = np.random.default_rng(seed), noise(50, 6, seed=seed)
    codes = random.integers([2, 3], size=(50, 2))
    codes[random.random(codes.shape) < 0.3] = -1
    schema = cbmlib.Schema(["a", cbmlib.Concept("b", ("x", "y", "z"))])
    targets = torch.from_numpy(schema.to_bits(codes))
    weight = most_probable(inputs, targets, Layout(schema.widths))
    for column, span in zip(codes.T, schema.spans, strict=True):
        reference = LogisticRegression(C=1, fit_intercept=False, tol=1e-8)
        reference.fit(inputs.numpy()[column >= 0], column[column >= 0])
        close(weight[:, span].T, reference.coef_, tolerance=5e-3)


def test_a_soft_target_counts_as_both_labels_in_proportion():
    inputs, soft = noise(30, 4), noise(30, 1, seed=1).sigmoid()
    weight = most_probable(inputs, soft, Layout([1]))
    reference = LogisticRegression(C=1, fit_intercept=False, tol=1e-8)
    reference.fit(inputs.repeat(2, 1), [1] * 30 + [0] * 30, torch.cat([soft, 1 - soft])[:, 0])
    close(weight.T, reference.coef_, tolerance=5e-3)


def test_the_concepts_owe_nothing_to_the_seed_or_the_epochs():
    one, other = fit_recipe(TRAIN, seed=1, epochs=1), fit_recipe(TRAIN, seed=2, epochs=5)
    assert np.array_equal(*(model.read(TRAIN).concept_probabilities() for model in (one, other)))


def test_leaning_moves_the_cut_and_no_probability():
    plain, leaning = (fit_recipe(TRAIN, lean=lean) for lean in (0.0, 1.0))
    table = leaning.predict(TRAIN)
    assert table.equals(plain.predict(TRAIN))
    labels = TRAIN.concepts[TRAIN.labeled, 0]
    prevalence = (labels.sum() + 1) / (len(labels) + 2)
    for model, cut in [(plain, 0.5), (leaning, prevalence)]:
        called = model.read(TRAIN).findings()
        assert (called[:, 0] == (table["red"] > cut)).all()
        right = (called == TRAIN.concepts)[TRAIN.labeled].mean()
        assert model.predictions(TRAIN).scores()["concept_value_accuracy"] == pytest.approx(right)
    assert (plain.read(TRAIN).findings() != leaning.read(TRAIN).findings()).any()


def test_mean_pooling_cannot_see_where_things_are():
    maps = noise(3, 8, 4, 4)
    for pooling, same in [("mean", True), ("windows", False)]:
        method = fit_recipe(TRAIN, pooling=pooling, side_channel="hidden").method
        moved = torch.allclose(method(maps), method(maps.roll(2, dims=2)), atol=1e-4)
        assert moved == same


@pytest.mark.parametrize(("source", "used"), [("both", True), ("image", False), ("nothing", False)])
def test_the_class_reaches_the_concepts_only_through_the_guesses(source, used):
    shuffled = replace(TRAIN, labels=np.roll(TRAIN.labels, 1))
    one, other = (fit_recipe(data, guess_from=source).read(TRAIN) for data in (TRAIN, shuffled))
    assert np.allclose(one.concept_probabilities(), other.concept_probabilities(), 0, 1e-5) != used


def test_depths_stack_a_transformers_layers_and_survive_saving(tmp_path):
    settings = TrainingSettings(image_size=28, depths=3)
    backbone = create_backbone("facebook/dinov2-small", settings).eval()
    pixels = 255 * noise(1, 3, 28, 28).sigmoid()
    layers = backbone.network((pixels - backbone.mean) / backbone.std, output_hidden_states=True)
    for found, depth in zip(backbone(pixels)[0, :, 1, 0].chunk(3), (4, 8, 12), strict=True):
        token = layers.hidden_states[depth][0, 3]  # after the class token and the first row
        close(found, (token - token.mean()) / (token.var(correction=0) + 1e-5).sqrt())

    model = cbmlib.fit(TRAIN, image_size=28, epochs=1, progress=False)
    assert repr(model) == "<recipe on a frozen facebook/dinov2-small>"
    model.save(tmp_path)
    assert cbmlib.load(tmp_path).predict(TRAIN).equals(model.predict(TRAIN))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("backbone", "given", "expected"),
    [
        (None, {"epochs": 3, "balance": True}, ("facebook/dinov2-small", True)),
        (None, {"precision": "auto", "augment": "mild"}, ("facebook/dinov2-small", True)),
        (None, {"precision": "bfloat16"}, ("facebook/dinov2-small", True)),
        ("resnet50", {"frozen": True, "augment": "rotate"}, ("resnet50", True)),
        (None, {"frozen": True, "pretrained": False}, ("resnet18", True)),
        (None, {"frozen": False, "lean": 0.0}, ("facebook/dinov2-small", False)),
    ],
)
def test_with_no_method_named_it_is_the_recipe(backbone, given, expected):
    method, backbone, training, *_ = resolve(None, backbone, None, given)
    assert (method, backbone, training.frozen) == ("recipe", *expected)


def test_no_setting_and_no_backbone_chooses_another_method():
    assert repr(toy_fit(TRAIN, method=None)) == "<recipe on a frozen Sequential>"
    assert repr(toy_fit(TRAIN, method=None, frozen=False)) == "<recipe on a fine-tuned Sequential>"
    with pytest.raises(cbmlib.InputError, match="setting of recipe: 'randint'"):
        toy_fit(TRAIN, method=None, randint=0.5)


def test_a_leftover_checkpoint_does_not_change_the_method(tmp_path):
    run = partial(toy_fit, TRAIN, frozen=True, checkpoint=tmp_path / "run.safetensors")
    with pytest.raises(KeyboardInterrupt):
        run(method="cem", after_epoch=interrupt)
    with pytest.raises(cbmlib.InputError, match="method='cem'"):
        run(method=None)
