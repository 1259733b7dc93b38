"""Choosing a device, and training on a real GPU. A test skips where its device is absent."""

import sys
import warnings

import numpy as np
import pytest
import torch
from pretend_gpu import pretend_gpu
from tiny import VARIANTS, toy_backbone, toy_data, toy_fit
from torch.optim.optimizer import register_optimizer_step_pre_hook
from toy_methods import close, interrupt

import cbmlib
from cbmlib import InputError, TrainingError
from cbmlib._features.devices import choose_device
from cbmlib.notebook import lesson
from cbmlib.workbench.jobs.cluster import attempt_on

CUDA = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")]
MPS = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no Apple GPU (MPS)")
on_cuda = pytest.mark.parametrize("device", [pytest.param("cuda", marks=CUDA)])
on_any_gpu = pytest.mark.parametrize(
    "device", [pytest.param("cuda", marks=CUDA), pytest.param("mps", marks=MPS)]
)
TRAIN, VAL = toy_data().hide_concepts(0.5, by="entry"), toy_data(12, seed=1)
RESNET = {"backbone": "test_resnet", "pretrained": False, "image_size": 64}
WHEEL = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]


@pytest.fixture
def card(monkeypatch):
    """Returns a function that makes torch list one card, on which CUDA cannot really start."""

    def start_cuda():
        raise AssertionError("CUDA was started")

    def install(capability=(8, 0), driver_works=True, kernels=WHEEL):
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: driver_works)
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: kernels)
        monkeypatch.setattr(torch.cuda.random, "_lazy_init", start_cuda)
        monkeypatch.setattr(torch.cuda, "_lazy_init", start_cuda)

    toy_fit(TRAIN, epochs=1)  # torch's late imports look at the functions that are patched
    return install


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ({"driver_works": False}, "driver.*Update it"),
        ({"capability": (6, 1)}, "no kernels.*6.1.*Install"),
        ({"capability": (7, 0)}, "no kernels.*7.0.*Install"),
        ({"capability": (13, 0)}, "no kernels.*13.0.*Install"),
    ],
)
def test_a_gpu_that_torch_cannot_use_leads_to_the_cpu(card, fault, advice):
    card(**fault)
    with pytest.warns(UserWarning, match=f"Using the CPU.*{advice}") as caught:
        model = toy_fit(TRAIN, device=None)
    assert model.backbone.device.type == "cpu"
    assert len(caught) == 1 and "\n" not in str(caught[0].message)
    for name in ("cuda", "cuda:0", torch.device("cuda")):
        with pytest.raises(InputError, match=f"cannot use the device.*{advice}"):
            toy_fit(TRAIN, device=name)


@pytest.mark.parametrize(
    ("capability", "kernels"),
    [
        ((7, 5), WHEEL),
        ((8, 9), WHEEL),
        ((9, 0), ["sm_90a"]),
        ((13, 0), [*WHEEL, "compute_120"]),
        ((9, 4), ["gfx942"]),
    ],
)
def test_a_gpu_with_kernels_is_chosen(card, capability, kernels):
    card(capability, kernels=kernels)
    assert choose_device() == torch.device("cuda")


@pytest.mark.parametrize("driver_works", [True, False])
def test_the_cpu_by_name_neither_starts_cuda_nor_reseeds_it(card, driver_works, tmp_path):
    card(driver_works=driver_works)
    backbone = toy_backbone()
    torch.cuda.manual_seed_all(7)
    waiting = torch.cuda._lazy_seed_tracker.get_calls()
    with warnings.catch_warnings(action="error"):
        model = cbmlib.fit(
            TRAIN, method="cem", backbone=backbone, image_size=16, epochs=1, device="cpu"
        )
        model.save(tmp_path)
        assert len(cbmlib.load(tmp_path, backbone=backbone, device="cpu").predict(VAL)) == len(VAL)
    assert torch.cuda._lazy_seed_tracker.get_calls() == waiting


def test_only_the_gpu_in_use_is_seeded_and_it_is_put_back(monkeypatch):
    backbone, states = toy_backbone(), ["the caller's"]
    with pretend_gpu("cuda"), monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "manual_seed_all", lambda seed: states.append("all"))
        patch.setattr(torch.cuda, "manual_seed", states.append)
        patch.setattr(torch.cuda, "get_rng_state", lambda device: states[0])
        patch.setattr(torch.cuda, "set_rng_state", lambda state, device: states.append(state))
        settings = {"method": "cem", "backbone": backbone, "image_size": 16, "epochs": 1, "seed": 7}
        cbmlib.fit(TRAIN, device="cpu", **settings)
        assert states == ["the caller's"]
        cbmlib.fit(TRAIN, device="cuda", **settings)
    assert 7 in states and "all" not in states and states[-1] == "the caller's"


@pytest.fixture
def cudnn():
    torch.backends.cudnn.allow_tf32 = True  # as torch starts
    yield torch.backends.cudnn
    torch.backends.cudnn.allow_tf32 = True


@pytest.mark.parametrize("users_own", ["tf32", "ieee"])
def test_cudnn_is_exact_in_training_and_predicting_and_then_as_it_was(users_own, cudnn):
    backbone, seen = toy_backbone(), set()
    cudnn.conv.fp32_precision = users_own

    def note(module, inputs):
        if inputs[0].is_cuda:
            seen.add((cudnn.enabled, cudnn.deterministic, cudnn.conv.fp32_precision))

    backbone.register_forward_pre_hook(note)
    with pretend_gpu("cuda"):
        toy_fit(TRAIN, backbone=backbone, device="cuda").predict(VAL)
    assert seen == {(True, True, "ieee")} and not cudnn.deterministic
    assert cudnn.conv.fp32_precision == users_own


def test_a_chapter_turns_tf32_off_for_the_readers_own_network(cudnn, monkeypatch):
    monkeypatch.setattr(lesson, "_PHANTOM_SCANS", 4)
    monkeypatch.setattr(lesson, "_STYLE", {})
    lesson.start("phantom")
    with pretend_gpu("cuda"):
        toy_fit(TRAIN, device="cuda")
    assert not cudnn.allow_tf32


@pytest.mark.parametrize(
    ("kind", "precision", "fused"),
    [("mps", "float16", False), ("mps", "float32", True), ("cuda", "float16", True)],
)
def test_no_fused_step_meets_the_loss_scaler_on_an_apple_gpu(kind, precision, fused):
    seen = set()
    hook = register_optimizer_step_pre_hook(lambda opt, *_: seen.add(opt.defaults["fused"]))
    with hook, pretend_gpu(kind):
        toy_fit(TRAIN, device=kind, frozen=False, precision=precision, epochs=8)
    assert seen == {fused}


def test_a_gpu_that_stays_broken_ends_its_worker_or_its_sweep(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: device-side assert triggered")

    def fail_for_good(device):
        patch.setattr(torch, "ones", fail)
        fail()

    with pretend_gpu("cuda"), monkeypatch.context() as patch:
        patch.setattr("os._exit", sys.exit)
        assert "device-side" in attempt_on("cuda", 0, fail)
        with pytest.raises(TrainingError, match="cannot use it again.*device-side"):
            attempt_on("cuda", None, fail_for_good)
        with pytest.raises(SystemExit):
            attempt_on("cuda", 0, fail_for_good)


@on_any_gpu
def test_every_method_trains_and_predicts_the_same_on_the_cpu(device, tmp_path):
    for variant, settings in VARIANTS.items():
        for frozen in (True, False):
            model = toy_fit(TRAIN, VAL, device=device, frozen=frozen, **settings)
            assert model.method.head.weight.device.type == torch.device(device).type
            model.save(tmp_path, overwrite=True)
            loaded = cbmlib.load(tmp_path, backbone=toy_backbone(), device="cpu")
            here, there = (m.predict(VAL).iloc[:, 2:].to_numpy() for m in (loaded, model))
            np.testing.assert_allclose(here, there, atol=0.02, err_msg=variant)


@on_any_gpu
def test_an_adapted_model_stays_on_its_device(device):
    model = toy_fit(TRAIN, device=device, method="recipe")
    adapted = model.adapt(toy_data(seed=7))
    assert adapted.backbone.device == model.backbone.device
    logits = np.log(model.class_probabilities(VAL))
    close(adapted.class_probabilities(VAL), adapted.calibration.probabilities(logits, None))


@on_any_gpu
def test_an_interrupted_run_goes_on(device, tmp_path):
    settings = RESNET | {"device": device, "method": "cem", "precision": "float32"}
    with pytest.raises(KeyboardInterrupt):
        toy_fit(TRAIN, VAL, checkpoint=tmp_path / "run", after_epoch=interrupt, **settings)
    resumed, whole = (
        toy_fit(TRAIN, VAL, checkpoint=c, **settings) for c in (tmp_path / "run", None)
    )
    close(list(resumed.history["train_loss"]), list(whole.history["train_loss"]), tolerance=0.02)


@on_cuda
@pytest.mark.parametrize("precision", ["auto", "float16"])
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_mixed_precision_lowers_the_loss(device, optimizer, precision):
    settings = RESNET | {"optimizer": optimizer, "precision": precision, "learning_rate": 5e-3}
    losses = toy_fit(TRAIN, method="cem", device=device, epochs=10, **settings).history[
        "train_loss"
    ]
    assert losses.iloc[-1] < losses.iloc[0]


@on_cuda
def test_the_callers_random_numbers_on_the_gpu_are_undisturbed(device):
    before = torch.cuda.get_rng_state()
    toy_fit(TRAIN, method="cem", device=device)
    assert torch.equal(torch.cuda.get_rng_state(), before)


@on_cuda
def test_really_running_out_of_memory_gives_advice(device):
    backbone = toy_backbone()
    backbone.register_forward_hook(lambda m, _, x: x.new_empty(2**42) if m.training else None)
    with pytest.raises(TrainingError, match="Halve batch_size"):
        toy_fit(TRAIN, backbone=backbone, device=device)
