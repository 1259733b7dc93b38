"""The recipe's mathematics against plain loops, scipy and scikit-learn."""

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal
from sklearn.linear_model import Ridge
from toy_methods import close, noise

from cbmlib import Schema
from cbmlib.methods.concepts import Layout
from cbmlib.methods.recipe import findings, regression
from cbmlib.methods.recipe.findings import fit_findings
from cbmlib.methods.recipe.grades import Grades
from cbmlib.methods.recipe.mixture import mix
from cbmlib.methods.recipe.prior_variances import negative_log_marginal_likelihood, signal_to_noise
from cbmlib.methods.recipe.probe import fit_probe
from cbmlib.methods.recipe.regression import ridge


def yes_or_no(count):
    return Grades(Schema(map(str, range(count))))


def centred(*shape, seed=0):
    values = noise(*shape, seed=seed)
    return (values - values.mean(dim=0)) / shape[-1] ** 0.5


@pytest.mark.parametrize("size", [5, 40], ids=["tall", "wide"])
@pytest.mark.parametrize("per_patient", [1, 3])
def test_ridge_holds_out_each_patient_as_a_new_fit_would(size, per_patient):
    inputs, targets = 3 * centred(20, size), noise(20, 2, seed=1)
    patients = torch.from_numpy(np.random.default_rng(0).permutation(20) // per_patient)
    weight, held_out = ridge(inputs, targets, patients)
    close(weight.T, Ridge().fit(inputs, targets).coef_, tolerance=1e-4)
    for patient in patients.unique():
        own = patients == patient
        refit = Ridge().fit(inputs[~own], targets[~own]).predict(inputs[own])
        close(held_out[own] + targets.mean(dim=0), refit, tolerance=1e-4)


def test_surprise_is_the_normal_log_density():
    factors, values = noise(3, 6, 8).double(), noise(6, 2, seed=1).double()
    kernels, variances = factors @ factors.mT, torch.tensor([0.5, 2, 0.1]).double()
    covariance = 1 + sum(v * kernel for v, kernel in zip(variances, kernels, strict=True))
    density = multivariate_normal(cov=covariance).logpdf(values.T).sum()
    close(
        negative_log_marginal_likelihood(kernels, variances, values),
        -density - 6 * np.log(2 * np.pi),
    )


@pytest.mark.parametrize("gaps", [0, 0.6])
def test_the_labels_decide_which_part_is_trusted_and_whether_the_class_is(gaps):
    parts, classes = centred(150, 3, 6), torch.eye(5).repeat(30, 1)
    jitter = 0.2 * noise(150, 8, seed=1)
    hidden = torch.from_numpy(np.random.default_rng(0).random((150, 8)) < gaps)

    def trust(signal):
        return signal_to_noise(parts, (signal + jitter).masked_fill(hidden, torch.nan), classes)

    of_parts, of_class = trust(parts[:, 1] @ noise(6, 8, seed=2))
    assert of_parts[1] > 5 and of_parts[1] > 20 * max(of_parts[0], of_parts[2], of_class)
    of_parts, of_class = trust(classes @ noise(5, 8, seed=3))
    assert of_class > 5 and of_class > 20 * of_parts.max()
    of_parts, of_class = trust(0)
    assert max(of_parts.max(), of_class) < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_mixing_averages_the_probabilities(seed):
    layout, logits, scores = Layout([1, 3, 1]), 4 * noise(6, 4, 5, seed=seed), noise(6, 4, seed=9)
    expected = sum(
        scores.softmax(dim=1)[:, [label]] * layout.probabilities(logits[:, label])
        for label in range(4)
    )
    close(layout.probabilities(mix(logits, scores, layout)), expected)
    assert mix(1000 * logits, 1000 * scores, layout).isfinite().all()


def test_a_patients_other_images_do_not_flatter_the_probe():
    """The classes are a coin toss for each patient, whose three images are nearly the same."""
    patients = torch.arange(90) // 3
    parts = centred(30, 2, 200)[patients] + 0.05 * centred(90, 2, 200, seed=1)
    labels = patients % 2
    right = {}
    for name, groups in {"patients": patients, "images": torch.arange(90)}.items():
        scores = fit_probe(parts, torch.eye(2)[labels], groups).held_out_scores
        right[name] = scores.softmax(dim=1)[torch.arange(90), labels].mean()
    assert right["patients"] < 0.6 and right["images"] > 0.9


@pytest.mark.parametrize("signal", [0, 0.3, 3])
def test_after_forty_images_the_probes_mean_risk_on_new_ones_is_the_prevalence(signal):
    labels, risks = (torch.arange(400) % 4 == 0).long(), []
    for seed in range(10):
        parts = noise(400, 2, 50, seed=seed) + signal * labels[:, None, None] * noise(
            2, 50, seed=99
        )
        parts = (parts - parts[:40].mean(dim=0)) / 50**0.5
        probe = fit_probe(parts[:40], torch.eye(2)[labels[:40]], torch.arange(40))
        risks.append((parts[40:].flatten(1) @ probe.weight.T + probe.bias).softmax(dim=1)[:, 1])
    assert torch.cat(risks).mean() == pytest.approx(0.25, abs=0.03)


def test_a_class_with_no_label_gets_the_usual_findings():
    classes, layout = torch.eye(9).repeat(3, 1), Layout([1] * 8)
    targets = classes[:, :8].masked_fill(classes[:, 8:] == 1, torch.nan)  # a finding for each class
    usual = layout.logits(targets.nanmean(dim=0))
    fitted = fit_findings(
        centred(27, 2, 4), classes, 0 * classes, targets, layout, yes_or_no(8), usual
    )
    rates = (fitted["score.bias"] + fitted["of_class"]).sigmoid()
    assert rates.diagonal().min() > 0.9 and 0.02 < rates[8].min() < rates[8].max() < 0.2


def test_labels_that_the_class_settles_do_not_upset_the_search():
    """With this seed, an unbounded line search reaches a covariance that it cannot factorise."""
    generator = torch.Generator().manual_seed(67)
    parts = torch.randn(20, 6, 3, generator=generator) / 3**0.5
    classes = torch.eye(10)[torch.arange(20) % 10]
    targets = classes @ (torch.rand(10, 100, generator=generator) < 0.3).float()
    of_parts, of_class = signal_to_noise(parts, targets, classes)
    assert of_class > 100 * of_parts.sum()


@pytest.mark.parametrize("size", [5, 40], ids=["tall", "wide"])
def test_ridge_with_spreads_is_ridge_on_scaled_inputs(size, monkeypatch):
    monkeypatch.setattr(regression, "_GROUPS_AT_ONCE", 3)
    inputs, targets, spreads = centred(20, size), noise(20, 2, seed=1), 3 * noise(size).abs()
    weight, held_out = ridge(inputs, targets, torch.arange(20) // 2, spreads)
    close(weight.T, Ridge().fit(inputs * spreads, targets).coef_, tolerance=1e-4)
    refit = Ridge().fit(inputs[:18] * spreads, targets[:18]).predict(inputs[18:] * spreads)
    close(held_out[18:] + targets.mean(dim=0), refit, tolerance=1e-4)


@pytest.mark.parametrize("limits", [["_FEW_IMAGES"], ["_FEW_IMAGES", "_TOO_MANY_TO_COPY"]])
def test_many_labelled_images_give_the_fit_that_few_do(limits, monkeypatch):
    parts, classes, layout = centred(30, 2, 20), torch.eye(2).repeat(15, 1), Layout([1, 1])
    targets = (parts[:, 0, :2] > 0).float().index_fill(0, torch.arange(10), torch.nan)
    arguments = parts, classes, noise(30, 2), targets, layout, yes_or_no(2), torch.zeros(2)
    few = fit_findings(*arguments)
    for name in limits:
        monkeypatch.setattr(findings, name, 0)
    for name, weight in fit_findings(*arguments).items():
        close(weight, few[name], tolerance=0.02)
