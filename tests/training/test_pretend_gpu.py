"""Every method on a pretend GPU, and planted bugs that show what it can find."""

import numpy as np
import pytest
import torch
from pretend_gpu import pretend_gpu
from tiny import VARIANTS, spotted_data, toy_backbone, toy_data, toy_fit

import cbmlib
from cbmlib import trust

TRAIN, VAL = toy_data(16).hide_concepts(0.5, by="entry"), toy_data(6, seed=1)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    """Remembered features would spare a frozen backbone its turn on the GPU."""
    monkeypatch.setenv("CBMLIB_CACHE", str(tmp_path / "cache"))


def stop(model):
    raise KeyboardInterrupt


def probabilities(model):
    return model.predict(VAL).iloc[:, 2:].to_numpy()


@pytest.mark.parametrize("frozen", [True, False], ids=["frozen", "fine-tuned"])
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.slow
def test_a_method_trains_resumes_predicts_explains_and_is_saved(kind, variant, frozen, tmp_path):
    settings = VARIANTS[variant] | {
        "frozen": frozen,
        "device": None,
        "checkpoint": tmp_path / "run",
    }
    with pretend_gpu(kind) as gpu:
        with pytest.raises(KeyboardInterrupt):
            toy_fit(TRAIN, VAL, after_epoch=stop, **settings)
        resumed_epochs = []
        model = toy_fit(TRAIN, VAL, after_epoch=resumed_epochs.append, **settings)
        assert len(resumed_epochs) == len(model.history) - 1
        assert {weight.device.type for weight in model.method.parameters()} == {kind}
        if not frozen:
            assert (torch.float16 in gpu.dtypes) == (kind == "cuda")

        on_gpu = probabilities(model)
        right = model.class_probabilities(VAL).argmax(axis=1) == VAL.labels
        assert model.evaluate(VAL)["class_accuracy"] == pytest.approx(right.mean())
        if model.has_concepts:
            assert (model.predict(VAL, {"red": True})["red"] == 1).all()
            assert np.isfinite(model.explain(VAL.images[0], {"red": True}).maps).all()
        if model.pseudo_labels is not None:
            assert len(model.pseudo_labels) == len(TRAIN)
        model.save(tmp_path / "model")
        loaded = cbmlib.load(tmp_path / "model", backbone=toy_backbone())
        assert loaded.backbone.device.type == kind
        np.testing.assert_allclose(probabilities(loaded), on_gpu, atol=1e-6)
    on_cpu = cbmlib.load(tmp_path / "model", backbone=toy_backbone(), device="cpu")
    np.testing.assert_allclose(probabilities(on_cpu), on_gpu, atol=0.02)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_the_recipe_finds_the_lesion_and_takes_a_corrected_place(kind):
    data = spotted_data(24, "box")
    with pretend_gpu(kind):
        model = toy_fit(data.hide_concepts(0.5), method="recipe", image_size=48, device=None)
        assert model.method.locator.weight.device.type == kind
        assert trust.pointing(model, data)["pointing"] > 0.8
        assert model.read(data, roi=True).scores()["concept_auroc"] > 0.8
        assert model.explain(data.images[0], roi=(30, 20)).location["x"] == pytest.approx(30.5)


def test_a_reading_follows_its_model_to_another_device():
    with pretend_gpu("cuda"):
        model = toy_fit(TRAIN, method="recipe", device=None)
        reading, bits = model.read(VAL, propagate=True), model.schema.to_bits(VAL.concepts)
        bits[:, 1:] = np.nan
        before = reading.class_probabilities(bits)
        model.to("cpu")
        np.testing.assert_allclose(reading.class_probabilities(bits), before, atol=1e-6)
        np.testing.assert_allclose(reading.corrected(bits).class_probabilities(), before, atol=1e-6)


BUGS = {
    "mixed devices": (lambda maps: maps + torch.zeros(maps.shape), "same device"),
    "an index on the GPU": (lambda maps: torch.ones(9999)[maps.argmax()[None]], "same device"),
    "numpy": (lambda maps: maps.detach().numpy(), "to numpy"),
    "a CPU generator": (
        lambda maps: torch.rand(1, device=maps.device, generator=torch.Generator()),
        "generator",
    ),
}


def fit_with(bug, device):
    def plant(module, inputs, maps):
        bug(maps)

    backbone = toy_backbone()
    backbone.register_forward_hook(plant)
    return toy_fit(TRAIN, backbone=backbone, device=device, epochs=1, precision="float32")


@pytest.mark.parametrize("name", BUGS)
@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_a_bug_that_a_cpu_hides_is_caught(kind, name):
    bug, message = BUGS[name]
    with pretend_gpu(kind):
        fit_with(bug, "cpu")
        with pytest.raises((RuntimeError, TypeError), match=message):
            fit_with(bug, kind)


def test_float64_is_caught_on_mps_only():
    with pretend_gpu("cuda"):
        fit_with(lambda maps: maps.double(), "cuda")
    with pretend_gpu("mps"), pytest.raises(TypeError, match="float64"):
        fit_with(lambda maps: maps.double(), "mps")
