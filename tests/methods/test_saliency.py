from functools import cache

import numpy as np
import pytest
import torch
from by_hand import SPANS, trained
from tiny import CONCEPT_METHODS, toy_data, toy_fit
from torch.nn.functional import cosine_similarity

from cbmlib import InputError
from cbmlib.methods.hooks import View
from cbmlib.methods.saliency import KINDS, concept_maps, cosine_alignment, evidence, grad_cam


@cache
def on_timm(backbone, frozen):
    settings = {"backbone": backbone, "pretrained": False, "image_size": 64, "epochs": 1}
    return toy_fit(toy_data(16), method="cem", frozen=frozen, **settings)


@pytest.fixture(
    params=[
        *CONCEPT_METHODS,
        *[(name, frozen) for name in ("test_resnet", "test_vit") for frozen in (True, False)],
    ],
    ids=str,
)
def model(request):
    return trained(request.param) if isinstance(request.param, str) else on_timm(*request.param)


def features_of(model):
    return next(model.feature_maps(toy_data(3, seed=1)))


def mean_gradient(method, one_map, bit):
    """Of the log-odds of one bit in one image, through its probability."""
    features = one_map[None].clone().requires_grad_()
    logits = method.encode(features).logits[0].double()
    p = logits[SPANS[1]].softmax(0)[bit - 1] if bit in SPANS[1] else logits[bit].sigmoid()
    (p / (1 - p)).log().backward(inputs=[features])
    return features.grad[0].mean(dim=(1, 2))


def test_grad_cam_agrees_with_autograd_on_each_image(model):
    features = features_of(model)
    maps = grad_cam(model.method, View(features))
    assert maps.shape == (3, 6, *features.shape[2:]) and min(maps.shape[2:]) > 1 and maps.any()
    for image, bit in np.ndindex(3, 6):
        weights = mean_gradient(model.method, features[image], bit)
        wanted = sum(w * channel for w, channel in zip(weights, features[image], strict=True))
        assert torch.allclose(maps[image, bit], wanted.relu(), atol=1e-4 * maps.max().item())


def test_the_recipes_evidence_agrees_with_autograd_and_a_loop_over_places():
    method, features = trained("recipe").method, features_of(trained("recipe"))
    regions, maps = method.regions(features)[0], evidence(method, View(features))[0].flatten(1)
    summary, usual = method.condense(features)[0], method.center.view(method.summary_shape)
    (means, spreads), places = summary.view(method.summary_shape), features[0].flatten(1).T
    for bit in range(6):
        inputs = summary[None].clone().requires_grad_()
        logits = method.encode(inputs).logits[0].double()
        p = logits[SPANS[1]].softmax(0)[bit - 1] if bit in SPANS[1] else logits[bit].sigmoid()
        on_means, on_spreads = torch.autograd.grad(p.logit(), inputs)[0].view(method.summary_shape)
        for place, values in enumerate(places):
            shares = ((values - means).square() + 1e-8) / (spreads.square() + 1e-8)
            added = on_means * (values - usual[0]) + on_spreads * shares * (spreads - usual[1])
            wanted = regions[:, place] @ added.sum(dim=1)
            assert maps[bit, place].item() == pytest.approx(wanted.item(), abs=1e-3, rel=1e-2)


def test_cosine_maps_agree_with_a_loop_over_places(model):
    method, features = model.method, features_of(model)
    maps = cosine_alignment(method, View(features))
    learned = method.alignment_maps(features) is not None
    for image, bit in np.ndindex(3, 6):
        if model.method_name == "procosa":
            vector = method.bank[bit]
        elif learned:
            vector = method.embeddings(method.encode(features[[image]]))[0, bit]
        else:
            vector = mean_gradient(method, features[image], bit)
        for y, x in np.ndindex(features.shape[2:]):
            if model.method_name == "recipe":  # the third part of its summary is the plain mean
                place = features[image, :, y, x] - method.center.chunk(6)[2]
            else:
                place = (features[image, :, y, x] - method.center) / method.scale
            cosine = cosine_similarity(method.project(place) if learned else place, vector, dim=0)
            assert maps[image, bit, y, x].item() == pytest.approx(cosine.item(), abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_maps_peak_at_one_and_leave_the_model_as_it_was(model, kind):
    model.method.zero_grad()
    with torch.no_grad():
        maps = concept_maps(model.method, View(features_of(model)), kind)
    assert maps.min() >= 0 and {1} <= set(maps.max(axis=(2, 3)).flat) <= {0, 1}
    assert all(weight.grad is None for weight in model.method.parameters())


def test_a_featureless_image_has_no_alignment_peak():
    method = trained("procosa").method
    features = features_of(trained("procosa")).mean(dim=(2, 3), keepdim=True).repeat(1, 1, 4, 4)
    features[:, 0, 0, 0] *= 1 + 3e-7
    assert not concept_maps(method, View(features), "alignment").any()


def test_an_unknown_kind_of_map_is_refused():
    with pytest.raises(InputError, match="Did you mean 'gradcam'"):
        trained().explain(toy_data(1).images[0], maps="Grad-CAM")
