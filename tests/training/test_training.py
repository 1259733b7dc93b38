"""The loop: seeds, early stopping, stages and precision."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.special import logit
from tiny import VARIANTS, same_weights, toy_backbone, toy_data, toy_fit, weights
from torch import nn
from torch.nn import functional as F
from torch.optim.optimizer import register_optimizer_step_pre_hook
from toy_methods import close

from cbmlib._features.devices import choose_precision
from cbmlib.methods import METHODS
from cbmlib.settings import TrainingSettings
from cbmlib.training.state import TrainingState

TRAIN, VAL = toy_data().hide_concepts(0.4), toy_data(12, seed=1)


def snapshots(train, val=None, **settings):
    """The model, and a copy of its weights after each epoch."""
    seen = []

    def note(model):
        seen.append({name: value.clone() for name, value in weights(model).items()})

    return toy_fit(train, val, after_epoch=note, **settings), seen


def changed(one, other, prefix=""):
    return any(not torch.equal(one[k], other[k]) for k in one if k.startswith(prefix))


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_seed_alone_decides_the_result(variant):
    models = []
    for callers_seed, seed in [(1, 7), (2, 7), (1, 8)]:
        torch.manual_seed(callers_seed)
        models.append(toy_fit(TRAIN, seed=seed, epochs=1, **VARIANTS[variant]))
    assert same_weights(models[0], models[1])
    assert not same_weights(models[0], models[2])


def test_the_callers_random_numbers_are_undisturbed():
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = states()
    toy_fit(TRAIN, VAL, method="hypercbm").evaluate(VAL)
    assert states() == before


def test_watching_a_run_does_not_change_it():
    watched = toy_fit(
        TRAIN, VAL, method="cem", after_epoch=lambda m: (m.predict(VAL), torch.rand(9))
    )
    assert same_weights(watched, toy_fit(TRAIN, VAL, method="cem"))


@pytest.mark.parametrize("frozen", [True, False])
def test_early_stopping_waits_and_then_restores_the_best_weights(frozen):
    # A third of these classes are wrong, so the validation loss falls and then rises.
    val = toy_data(30, seed=1)
    val = replace(val, labels=(val.labels + (np.arange(30) % 3 == 0)) % 3)
    settings = {"epochs": 60, "patience": 3, "learning_rate": 0.05, "precision": "float32"}
    model, seen = snapshots(TRAIN, val, method="blackbox", frozen=frozen, **settings)
    losses = model.history["val_loss"]
    best = losses.argmin()
    assert len(losses) == best + 1 + 3 < 60
    assert not changed(weights(model), seen[best])
    assert changed(weights(model), seen[-1])
    close(-np.log(model.class_probabilities(val)[np.arange(30), val.labels]).mean(), losses[best])


def judged(losses, **settings):
    """The epochs run and the epoch kept, given each validation image's loss in each epoch."""
    progress, settings = TrainingState(), TrainingSettings(epochs=len(losses), **settings)
    while not progress.finished(settings):
        progress.epoch += 1
        if progress.judge(losses[progress.epoch - 1], settings):
            progress.kept_epoch = progress.epoch
    return progress.epoch, progress.kept_epoch


def test_the_same_rise_is_noise_in_25_images_and_clear_in_2500():
    def rising(images):
        noise = stats.zscore(np.random.default_rng(0).normal(size=(40, images)), axis=1)
        return 0.6 + 0.005 * np.arange(40)[:, None] + 0.5 * noise

    assert judged(rising(25), keep="best") == (11, 1)
    assert judged(rising(25)) == judged(rising(2500), keep="last") == (40, 40)
    losses = rising(2500)
    t = [stats.ttest_rel(later, losses[9]).statistic for later in losses[10:]]
    last_unclear = 11 + np.flatnonzero(np.array(t) <= 2)[-1]
    assert 10 < last_unclear < 20 and judged(losses) == (last_unclear + 10, last_unclear)


@pytest.mark.parametrize(
    ("keep", "earliest", "latest"), [("best", 1, 2), ("late", 5, 15), ("last", 20, 20)]
)
def test_a_misleading_validation_set_and_each_way_to_keep(keep, earliest, latest):
    val = replace(VAL, labels=(VAL.labels + 1) % 3)
    model, seen = snapshots(TRAIN, val, method="blackbox", epochs=20, keep=keep, learning_rate=0.02)
    (kept,) = model.history.query("kept")["epoch"]
    assert earliest <= kept <= latest
    assert not changed(weights(model), seen[kept - 1])


@pytest.mark.parametrize("val", [VAL, None], ids=["validated", "not validated"])
def test_the_average_is_that_of_the_second_halfs_weights(val):
    model, seen = snapshots(TRAIN, val, method="cem", frozen=False, epochs=6, keep="average")
    assert changed(weights(model), seen[-1], "backbone")
    for name, value in weights(model).items():
        if value.is_floating_point():
            torch.testing.assert_close(
                value, torch.stack([each[name] for each in seen[3:]]).mean(0)
            )


def test_a_validation_loss_of_zero_is_still_a_loss(monkeypatch):
    def perfect(self, batch):
        return {"class": torch.zeros(len(batch.labels))}

    monkeypatch.setattr(METHODS["blackbox"], "validation_losses", perfect)
    history = toy_fit(TRAIN, VAL, method="blackbox", epochs=9, patience=2).history
    assert history["val_loss"].tolist() == [0, 0, 0]


@pytest.mark.parametrize("method", ["cbm", "cem"])
def test_the_head_starts_as_naive_bayes_on_the_labels(method):
    data = toy_data(classes=("a", "b")).hide_concepts(0.5)
    model = toy_fit(data, method=method, frozen=True, learning_rate=0.0, epochs=1)
    red, labels = data.concepts[data.labeled, 0], data.labels[data.labeled]
    prevalence = (red.sum() + 1) / (len(red) + 2)
    rates = [(red[labels == y].sum() + 2 * prevalence) / (sum(labels == y) + 2) for y in (0, 1)]
    state = model.method.encode(model.method.center.view(1, -1, 1, 1))
    absent, present = (
        model.method.classify(state.corrected(torch.tensor([[value] + [torch.nan] * 5]))).diff()
        for value in (0.0, 1.0)
    )
    close((present - absent).item(), (logit(rates[1]) - logit(rates[0])) / len(data.schema) ** 0.5)


@pytest.mark.parametrize(("frozen", "expected"), [(True, 1), (False, 2)])
def test_steps_on_frozen_features_take_one_thread_and_give_the_others_back(frozen, expected):
    counts, before = set(), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with register_optimizer_step_pre_hook(lambda *_: counts.add(torch.get_num_threads())):
            toy_fit(TRAIN, frozen=frozen)
        assert (counts, torch.get_num_threads()) == ({expected}, 2)
    finally:
        torch.set_num_threads(before)


def test_without_validation_all_epochs_run_and_the_last_is_kept():
    model, seen = snapshots(TRAIN, method="cem", epochs=4, patience=1)
    assert list(model.history["epoch"]) == [1, 2, 3, 4]
    assert not changed(weights(model), seen[-1])


def test_validation_losses_are_means_over_the_whole_split():
    val = toy_data(70, seed=1).hide_concepts(0.3, by="entry")
    model = toy_fit(TRAIN, val, method="cem", epochs=1, frozen=True, concept_weight=2.0)
    row, reading = model.history.iloc[0], model.read(val)
    parts = zip(
        val.schema.distributions(reading.concept_probabilities()), val.concepts.T, strict=True
    )
    chances = np.concatenate([p[codes >= 0, codes[codes >= 0]] for p, codes in parts])
    close(row["val_concept"], -np.log(chances).sum() / 70)  # every label counts once
    close(
        row["val_class"],
        F.cross_entropy(torch.tensor(reading.class_logits()), torch.tensor(val.labels)),
    )
    close(row["val_loss"], row["val_class"] + row["val_concept"])


@pytest.mark.parametrize("mode", ["sequential", "independent"])
def test_validation_without_concept_labels_still_works(mode):
    history = toy_fit(TRAIN, VAL.hide_concepts(0), method="cbm", mode=mode).history
    assert history["val_loss"].notna().tolist() == [False, False, True, True]


@pytest.mark.parametrize("mode", ["sequential", "independent"])
def test_two_stages_train_the_concepts_and_then_only_the_head(mode):
    model, (first, second, _, last) = snapshots(TRAIN, method="cbm", mode=mode)
    assert list(model.history["stage"]) == ["concept", "concept", "class", "class"]
    for part in ("backbone", "method.bottleneck"):
        assert changed(first, second, part)
        assert not changed(second, last, part)
    assert not changed(first, second, "method.head")
    assert changed(second, last, "method.head")


@pytest.mark.parametrize("mode", ["joint", "sequential", "independent"])
def test_only_in_joint_training_does_the_class_shape_the_concepts(mode):
    relabelled = replace(TRAIN, labels=(TRAIN.labels + 1) % 3)
    one, other = (weights(toy_fit(data, method="cbm", mode=mode)) for data in (TRAIN, relabelled))
    for part in ("backbone", "method.bottleneck"):
        assert changed(one, other, part) == (mode == "joint")


@pytest.mark.parametrize("mode", ["sequential", "independent"])
def test_only_the_independent_head_owes_nothing_to_the_images(mode):
    swapped = replace(TRAIN, images=toy_data(seed=5).images)
    one, other = (weights(toy_fit(data, method="cbm", mode=mode)) for data in (TRAIN, swapped))
    assert changed(one, other, "method.head") == (mode == "sequential")


@pytest.mark.parametrize("frozen", [True, False])
def test_a_frozen_backbone_stays_as_it_was_and_yours_always_does(frozen):
    yours, original = toy_backbone(), toy_backbone().state_dict()
    model = toy_fit(TRAIN, VAL, method="cem", backbone=yours, frozen=frozen)
    assert changed(model.backbone.network.state_dict(), original) == (not frozen)
    assert not changed(yours.state_dict(), original)


def test_an_epoch_sees_each_image_once_in_batches_no_larger_than_asked():
    batches, backbone = [], nn.Sequential(nn.Identity(), toy_backbone())
    backbone[0].register_forward_hook(lambda m, _, x: batches.append(x) if m.training else None)
    toy_fit(toy_data(33), backbone=backbone, epochs=1, batch_size=16, augment="none")
    assert [len(batch) for batch in batches] == [11, 11, 11]
    assert len(torch.cat(batches).unique(dim=0)) == 33


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("method", ["cem", "hypercbm", "procosa"])
def test_sixteen_bit_training_follows_float32(method, precision):
    kinds, backbone = set(), toy_backbone()
    backbone[0].register_forward_hook(lambda m, _, x: kinds.add(x.dtype) if m.training else None)
    settings = {"method": method, "epochs": 4, "learning_rate": 2e-3}
    reduced = toy_fit(TRAIN, VAL, backbone=backbone, precision=precision, **settings)
    full = toy_fit(TRAIN, VAL, precision="float32", **settings)
    assert kinds == {getattr(torch, precision)}
    assert all(weight.dtype == torch.float32 for weight in reduced.backbone.parameters())
    losses = reduced.history["train_concept"]
    assert losses.iloc[-1] < losses.iloc[0]
    np.testing.assert_allclose(losses, full.history["train_concept"], rtol=0.15)


@pytest.mark.parametrize("optimizer", ["adamw", "adam", "sgd"])
def test_steps_that_overflow_float16_are_skipped_and_training_goes_on(optimizer):
    # In this mode PyTorch fills memory that nobody has written with NaN, so reading it shows.
    torch.use_deterministic_algorithms(True)
    try:
        settings = {"epochs": 12, "batch_size": 48, "concept_weight": 300.0, "learning_rate": 1e-4}
        _, seen = snapshots(
            TRAIN, method="cbm", precision="float16", optimizer=optimizer, **settings
        )
    finally:
        torch.use_deterministic_algorithms(False)
    assert not changed(seen[0], seen[1], "method")
    assert changed(seen[-2], seen[-1], "method")


@pytest.mark.parametrize(
    ("capability", "expected"), [((6, 0), "float32"), ((7, 5), "float16"), ((8, 0), "bfloat16")]
)
def test_automatic_precision_follows_the_card(capability, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert choose_precision("auto", torch.device("cuda")) == getattr(torch, expected)
    assert choose_precision("auto", torch.device("mps")) == torch.float32


@pytest.mark.parametrize("progress", [True, False])
@pytest.mark.parametrize("terminal", [True, False])
def test_the_progress_bar_is_for_terminals_that_want_it(progress, terminal, capsys, monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    toy_fit(TRAIN, VAL, method="cem", progress=progress)
    assert ("val_loss" in capsys.readouterr().err) == (progress and terminal)


def test_the_cosine_schedule_is_torchs():
    rates = []
    with register_optimizer_step_pre_hook(
        lambda optimizer, *_: rates.append([group["lr"] for group in optimizer.param_groups])
    ):
        toy_fit(toy_data(), schedule="cosine", learning_rate=0.1, backbone_rate=0.5, epochs=2)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    reference = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=6)
    assert len(rates) == 6
    for found in rates:
        assert found == pytest.approx([reference.get_last_lr()[0] * share for share in (1, 0.5)])
        optimizer.step()
        reference.step()
