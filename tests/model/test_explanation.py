import numpy as np
import pytest
from bs4 import BeautifulSoup
from by_hand import AWKWARD, SPANS, awkward_model, case_of, spot_finder, spotted, trained
from scipy.special import logit
from tiny import CONCEPT_METHODS, toy_data, toy_fit

from cbmlib import Dataset, InputError
from cbmlib.methods.saliency import KINDS, concept_maps

IMAGE = toy_data(1, seed=5).images[0]


def texts(explanation, selector):
    page = BeautifulSoup(explanation._repr_html_(), "html.parser")
    assert not page.select("script")
    return [element.text for element in page.select(selector)]


@pytest.mark.parametrize("variant", [*CONCEPT_METHODS, "recipe-strict", "recipe-hidden"])
@pytest.mark.parametrize("corrections, answers", [(None, {}), ({"tone": "Light"}, {1: 2})])
def test_contributions_are_the_drop_in_log_odds_without_each_concept(variant, corrections, answers):
    model = trained(variant)
    case, explanation = case_of(model, IMAGE), model.explain(IMAGE, corrections)
    bits, classes = case.bits(answers), case.classes(answers)
    assert explanation.classes.tolist() == pytest.approx(classes, abs=1e-5)
    assert explanation.prediction == "abc"[classes.argmax()]
    read = case.as_read(bits)
    called = model.schema.decide(np.array(bits), model.method.lean().numpy())
    strict = case.classes_from(model.schema.to_bits(called).tolist())
    beyond = (logit(classes) - logit(strict))[classes.argmax()]
    has_embeddings = case.state.present.shape[-1] > 1
    assert explanation.beyond_concepts == pytest.approx(
        np.nan if has_embeddings else beyond, abs=1e-3, nan_ok=True
    )
    for k, row in enumerate(explanation.concepts.itertuples()):
        usual = model.method.prevalence.tolist()
        without = [usual[bit] if bit in SPANS[k] else p for bit, p in enumerate(read)]
        drop = (logit(case.classes_from(read)) - logit(case.classes_from(without)))[
            classes.argmax()
        ]
        assert row.contribution == pytest.approx(drop, abs=1e-4)
        assert row.probability == pytest.approx(
            bits[SPANS[k][called[k] if k == 1 else 0]], abs=1e-5
        )
        assert row.value == model.schema.concepts[k].choices[called[k]]
        assert row.corrected == (k in answers)


def test_with_two_classes_a_cbm_adds_its_weight_times_the_surprise():
    model = toy_fit(toy_data(classes=("a", "b")), method="cbm", frozen=True)
    explanation, method = model.explain(IMAGE), model.method
    weights = (method.head.weight[1] - method.head.weight[0]).detach().numpy()
    case = case_of(model, IMAGE)
    swing = (case.state.present - case.state.absent).flatten().numpy()
    terms = weights * swing * (case.seen - method.prevalence.numpy())
    wanted = [terms[span].sum() * (1 if explanation.prediction == "b" else -1) for span in SPANS]
    assert explanation.concepts["contribution"].tolist() == pytest.approx(wanted, abs=1e-5)


def test_grad_cam_fades_with_the_score_and_alignment_does_not():
    model = trained("procosa")
    for kind in KINDS:
        explanation = model.explain(IMAGE, {"tone": "light"}, kind)
        grids = concept_maps(model.method, next(model.views(IMAGE)), kind)[0, [0, 3, 4, 5]]
        scores = explanation.concepts["probability"].to_numpy() if kind == "gradcam" else np.ones(4)
        wanted = model.backbone.preprocessing.lay_over(grids * scores[:, None, None], 20, 28)
        assert wanted.any() and explanation.maps == pytest.approx(wanted, abs=1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "resize, size, spot",
    [
        ("stretch", (64, 128), (12, 104)),
        ("stretch", (128, 64), (104, 12)),
        ("crop", (64, 160), (12, 100)),
        ("crop", (160, 64), (60, 44)),
    ],
)
def test_a_planted_spot_is_found_in_wide_and_tall_images(kind, resize, size, spot):
    image = spotted(*size, *spot)
    image[spot[0] - 4 : spot[0] + 4, spot[1] - 4 : spot[1] + 4] = 255
    (heat,) = spot_finder(resize).explain(image, maps=kind).maps
    assert heat.shape == size
    assert np.argwhere(heat > heat.max() / 2).mean(axis=0) == pytest.approx(spot, abs=2)
    if resize == "crop":  # what the model did not see stays dark
        assert not np.delete(heat, range(48, 112), axis=np.argmax(size)).any()


def test_the_page_shows_the_numbers_and_what_was_changed():
    model = trained()
    before, after = model.explain(IMAGE), model.explain(IMAGE, {"tone": "mid", "red": False})
    assert texts(after, ".cbm-p") == [f"{p:.1%}" for p in after.classes]
    assert texts(after, ".cbm-set .cbm-value-seen") == ["set: absent", "set: mid"]
    assert texts(after, ".cbm-set .cbm-row")[::2] == ["p(present)0.00", "p(mid)1.00"]
    was = f"Before any change: {before.prediction}, {before.classes.max():.1%}"
    assert was in texts(after, ".cbm-key")
    assert repr(before).startswith(f"{before.prediction} ({before.classes.max():.1%})")


@pytest.mark.parametrize("variant", [*CONCEPT_METHODS, "recipe-strict", "recipe-hidden"])
@pytest.mark.parametrize("corrections, answers", [(None, {}), ({"red": False}, {0: 0})])
def test_the_bars_add_up_to_the_diagnosis(variant, corrections, answers):
    model = trained(variant)
    case, explanation = case_of(model, IMAGE), model.explain(IMAGE, corrections)
    adds = [float(text) for text in texts(explanation, ".cbm-adds b")]
    baseline, concepts, interactions, *beyond, total = map(float, texts(explanation, ".cbm-sums b"))
    classes, usual = case.classes(answers), case.classes_from(model.method.prevalence.tolist())
    assert total == pytest.approx(logit(classes.max()), abs=0.006)
    assert baseline == pytest.approx(logit(usual[classes.argmax()]), abs=0.006)
    assert concepts == pytest.approx(sum(adds), abs=0.026)
    assert len(beyond) == (variant in ("recipe", "recipe-strict"))
    assert baseline + concepts + interactions + sum(beyond) == pytest.approx(total, abs=0.026)


def test_with_two_classes_a_linear_head_has_no_interactions_and_a_threshold_is_named():
    data = toy_data(classes=("a", "b"))
    model = toy_fit(data, data, method="cbm", frozen=True, positive="b", sensitivity=0.9)
    explanation = model.explain(IMAGE)
    assert texts(explanation, ".cbm-sums [hidden] span") == ["interactions"]
    rule = (
        f"The model says b from {model.decision.threshold:.1%} up. The line marks that threshold."
    )
    assert rule in texts(explanation, ".cbm-key")


def test_of_many_classes_the_likeliest_are_shown():
    toy = toy_data()
    data = Dataset(toy.images, np.arange(48) % 12, toy.concepts, toy.schema, tuple("abcdefghijkl"))
    explanation = toy_fit(data, method="cbm", frozen=True).explain(IMAGE)
    likeliest = explanation.classes.sort_values(ascending=False).index[:4]
    assert texts(explanation, ".cbm-diagnosis span") == list(likeliest)
    assert "and 8 less likely classes" in texts(explanation, ".cbm-key")


@pytest.mark.parametrize("value", ["<script>", "a$b_c$", "_x"])
def test_names_stay_text(value):
    explanation = awkward_model()[0].explain(IMAGE, {"a$b_c": value})
    assert texts(explanation, ".cbm-name") == texts(explanation, ".cbm-diagnosis span") == AWKWARD
    assert texts(explanation, ".cbm-set .cbm-value-seen") == [f"set: {value}"]
    assert all(name in repr(explanation) for name in AWKWARD)


def test_a_black_box_and_several_images_are_refused():
    with pytest.raises(InputError, match="black box has no concepts"):
        trained("blackbox").explain(IMAGE)
    with pytest.raises(InputError, match="one image, not 2"):
        trained().explain([IMAGE, IMAGE])
