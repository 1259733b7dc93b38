import pickle

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from cbmlib.datasets import designed, phantom
from cbmlib.datasets._phantom_drawing import draw_scan
from cbmlib.errors import InputError

NAMES = [
    "irregular shape",
    "not circumscribed margin",
    "hyperechoic or heterogeneous",
    "posterior features",
    "halo",
    "calcifications",
    "skin thickening",
]


@pytest.fixture(scope="module")
def data():
    return phantom.load()


def flip(name, seed):
    """The change in pixels when one concept is switched on, and its masks without and with it."""
    position = NAMES.index(name)
    concepts = np.random.default_rng(seed).integers(2, size=len(NAMES))
    images, masks = [], []
    for value in (0, 1):
        concepts[position] = value
        image, regions = draw_scan(concepts, np.random.default_rng([1, seed]))
        images.append(image.astype(int))
        masks.append(regions[position])
    return images[1] - images[0], *masks


def test_defaults(data):
    assert (data.name, len(data), data.classes) == ("phantom", 600, ("benign", "malignant"))
    assert data.schema.names == NAMES
    assert data.labeled.all()
    assert {(image.shape, image.dtype.name) for image in data.images} == {((128, 160), "uint8")}


def test_an_image_depends_on_its_seed_and_position_alone(data):
    few = phantom.load(5)
    np.testing.assert_array_equal(few.images, data.images[:5])
    np.testing.assert_array_equal(few.concepts, data.concepts[:5])
    np.testing.assert_array_equal(few.labels, data.labels[:5])
    assert len({image.tobytes() for image in [*data.images, *phantom.load(5, 1).images]}) == 605


@pytest.mark.parametrize("name", NAMES)
def test_a_concept_is_drawn_mainly_inside_its_mask(name):
    for seed in range(12):
        change, without, with_it = flip(name, seed)
        energy = change**2
        assert (abs(change) >= 10).sum() >= 10
        assert with_it.mean() < 0.25
        # A new outline moves the halo with it.
        least = 0.6 if name == "irregular shape" else 0.8
        assert energy[with_it].sum() > least * energy.sum()
        assert energy[without].sum() > 0.1 * energy.sum()


@pytest.mark.parametrize(("name", "sign"), list(zip(NAMES[2:], [1, -1, 1, 1, 1], strict=True)))
def test_a_shadow_darkens_and_the_other_findings_brighten(name, sign):
    assert all(np.sign(flip(name, seed)[0].sum()) == sign for seed in range(5))


def test_regions_are_small_to_keep_and_never_empty(data):
    for region in data.regions:
        saved = pickle.dumps(region)
        masks = pickle.loads(saved)()
        assert len(saved) < 20_000
        assert (masks.shape, masks.dtype) == ((7, 128, 160), bool)
        assert masks.any(axis=(1, 2)).all()


def test_the_lesion_is_dark_and_varies_in_place_and_size(data):
    lesions = np.array([region()[2] for region in data.regions])
    areas = lesions.sum(axis=(1, 2))
    assert areas.max() > 2.5 * areas.min()
    assert lesions.mean(axis=0).max() < 0.6
    for row in np.flatnonzero(data.concepts[:, 2] == 0):
        image = data.images[row]
        assert np.median(image[lesions[row]]) < np.median(image)


def test_concepts_are_common_and_depend_on_one_another(data):
    assert ((data.concepts.mean(axis=0) > 0.2) & (data.concepts.mean(axis=0) < 0.6)).all()
    correlations = np.corrcoef(data.concepts.T)[np.triu_indices(7, 1)]
    assert 0.1 < correlations.min() < correlations.max() < 0.7


def test_the_class_follows_several_concepts_with_noise(data):
    def accuracy(concepts):
        return cross_val_score(LogisticRegression(C=10), concepts, data.labels).mean()

    together = accuracy(data.concepts)
    assert 0.9 < together < 0.97
    assert max(accuracy(data.concepts[:, [k]]) for k in range(7)) < together - 0.05


@pytest.mark.parametrize("n", [0, -3, 2.5, "600", None, True, 10**9])
def test_a_bad_count_is_refused(n):
    with pytest.raises(InputError, match="n must be a whole number"):
        phantom.load(n)


@pytest.mark.parametrize("seed", [-1, 0.5, None])
def test_a_bad_seed_is_refused(seed):
    with pytest.raises(InputError, match="seed must be a whole number"):
        phantom.load(1, seed)


def test_look_alikes_of_any_draw_share_their_findings():
    one, other = designed.look_alikes(32, seed=1), designed.look_alikes(16, seed=2)
    assert (one.concepts[16:] == other.concepts).all()
    darkest = [np.quantile(d.images[:16], 0.05, axis=(1, 2)) for d in (one, other)]
    contrasts = [
        low / np.median(d.images[:16], axis=(1, 2))
        for low, d in zip(darkest, (one, other), strict=True)
    ]
    assert np.corrcoef(*contrasts)[0, 1] > 0.8
    assert not np.array_equal(one.images[0], other.images[0])


def test_no_single_finding_settles_a_combination():
    data = designed.combinations(60)
    shape, shadow, halo = data.concepts[:, [0, 3, 4]].T
    assert (data.labels == shape ^ shadow ^ halo).all()


def test_a_subtype_fixes_its_findings_and_its_lesion_is_in_the_middle():
    data = designed.subtypes(32)
    assert (data.concepts[:16] == data.concepts[16:]).all() and len(data.classes) == 16
    differences = (data.concepts[:16, None] != data.concepts[:16]).sum(axis=2)
    assert differences[~np.eye(16, dtype=bool)].min() == 3
    for seed in range(3):
        lesion = draw_scan(np.zeros(7, int), np.random.default_rng(seed), centred=True)[1][2]
        assert np.allclose(np.argwhere(lesion).mean(axis=0), [57, 80], atol=2)
