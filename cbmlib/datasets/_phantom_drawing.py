"""Draws one synthetic breast ultrasound scan with the findings that it is asked for.

First comes a map of how strongly each point echoes, then the loss of sound on its way down, then
speckle. Lengths are in pixels. No random draw depends on a finding, so that switching one on
changes that finding and leaves the rest of the scan as it was.
"""

from functools import lru_cache

import numpy as np
from numpy.random import Generator
from scipy import ndimage

HEIGHT = 128
WIDTH = 160
LESION = 2  # of a scan's masks, the one that is the lesion itself
_Y = np.arange(HEIGHT, dtype=np.float32)[:, None]
_X = np.arange(WIDTH, dtype=np.float32)[None, :]
_ANGLES = np.linspace(-np.pi, np.pi, 361)
_CENTRE = 57, WIDTH / 2  # of the area in which lesions lie
_Pair = tuple[float, float]  # down, then across


def draw_scan(
    concepts: np.ndarray, rng: Generator, centred: bool = False, scanner: Generator | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """A (HEIGHT, WIDTH) grey image of bytes, and the (7, HEIGHT, WIDTH) masks of its concepts.

    Given a `scanner`, that decides the gain and the speckle, and `rng` only the anatomy.
    """
    # An absent finding has strength 0. A present one ranges from subtle to plain.
    strengths = concepts * rng.uniform(0.25, 1, len(concepts))
    irregular, indistinct, mixed, posterior, halo, calcified, thickened = strengths.tolist()

    echo = _tissue(rng)
    outside, centre, radii = _outline(irregular, centred, rng)
    inside = outside < 0

    ragged = outside + (0.4 + 1.4 * indistinct) * texture(1.3, 2.5, rng)
    echo = blend(echo, 0.85, halo * step(4 - abs(ragged - 3), 2))
    echo = blend(
        echo, _interior(mixed, rng), step(-ragged, rng.uniform(0.8, 1.8) + 3.5 * indistinct)
    )

    specks = _specks(centre, radii, rng)
    echo = blend(echo, 1.1, calcified**0.7 * specks)

    beneath = _beneath(outside, centre, radii)
    echo *= 1 - 0.75 * posterior * beneath

    echo, skin = _add_skin(echo, thickened, rng)

    masks = [  # in the order of the concepts
        abs(outside) < 6 + 3 * irregular,
        abs(outside) < 4 + 4 * indistinct,
        inside,
        beneath > 0.25,
        (outside > -1) & (outside < 10),
        specks > 0.1 if calcified else inside,
        skin,
    ]
    return _scan(echo, scanner or rng), np.stack(masks)


def _tissue(rng: Generator) -> np.ndarray:
    """Dark fat, bright gland and striped muscle, crossed by thin bright ligaments."""
    depth = _Y + 3 * texture(18, 20, rng) + rng.uniform(-0.08, 0.08) * (_X - WIDTH / 2)
    gland = step(depth + 6 * texture(4, 10, rng) - rng.uniform(24, 40), 4)
    fascia = depth - rng.uniform(92, 106)
    muscle = step(fascia, 2)
    echo = 0.32 + 0.15 * gland - 0.11 * muscle + 0.05 * texture(2.5, 7, rng)

    # Fibres are drawn level, then bent to follow the layers.
    rows = np.clip(depth, 0, HEIGHT - 1.001)
    above = rows.astype(int)
    columns = np.arange(WIDTH)
    fibres = texture(0.8, 9, rng)
    fibres = blend(fibres[above, columns], fibres[above + 1, columns], rows % 1)
    ligaments = 0.17 * np.maximum(fibres - 0.8, 0) + (0.02 + 0.04 * muscle) * fibres
    return echo + ligaments + 0.25 * bump(fascia, 1.3)


def _outline(irregular: float, centred: bool, rng: Generator) -> tuple[np.ndarray, _Pair, _Pair]:
    """Each point's distance outside the lesion (negative inside), its centre and its radii."""
    y = rng.uniform(42, 72)
    x = rng.uniform(32, WIDTH - 32)
    if centred:
        y, x = _CENTRE
    tall = rng.uniform(13, 21)
    wide = tall * rng.uniform(1.15, 1.6)
    down = (_Y - y + rng.uniform(-0.15, 0.15) * (_X - x)) / tall
    across = (_X - x) / wide

    lobes = rng.integers(4, 7)
    phases = rng.uniform(0, 2 * np.pi, 3)
    waves = np.sin(np.outer(_ANGLES, [3, lobes, lobes + 3]) + phases) @ [0.14, 0.17, 0.1]
    reach = (1 + (0.1 + irregular) * waves).astype(np.float32)
    degrees = (np.degrees(np.arctan2(down, across)) + 180.5).astype(int)
    outside = (np.sqrt(down**2 + across**2) - reach[degrees]) * (tall + wide) / 2
    return outside, (y, x), (tall, wide)


def _interior(mixed: float, rng: Generator) -> np.ndarray:
    """Almost evenly dark, unless it is mixed with bright patches."""
    patches = step(texture(1.6, 3.2, rng), 1)
    return rng.uniform(0.08, 0.17) + (0.05 + 0.33 * mixed) * patches


def _specks(centre: _Pair, radii: _Pair, rng: Generator) -> np.ndarray:
    """Small round spots scattered over the lesion's core, from 0 to 1."""
    count = rng.integers(3, 8)
    reach = 0.65 * np.sqrt(rng.random(count))
    angle = rng.uniform(0, 2 * np.pi, count)
    y = centre[0] + radii[0] * reach * np.sin(angle)
    x = centre[1] + radii[1] * reach * np.cos(angle)
    spots = bump(_Y - y, 1.2) @ bump(_X - x[:, None], 1.7)
    return np.minimum(1.5 * spots, 1).astype(np.float32)


def _beneath(outside: np.ndarray, centre: _Pair, radii: _Pair) -> np.ndarray:
    """How far each point lies in the lesion's shadow, from 0 to 1."""
    y, x = centre
    tall, wide = radii
    return step(0.85 * wide - abs(_X - x), 6) * step(_Y - y - tall / 2, 4) * step(outside, 4)


def _add_skin(echo: np.ndarray, thickened: float, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Lay the skin, a grey band between two bright lines, over the top. Also gives its mask."""
    thickness = rng.uniform(4, 6) + 11 * thickened
    below = _Y - thickness * (1 + 0.08 * np.sin(_X / 25 + rng.uniform(0, 2 * np.pi)))
    lines = 0.3 * bump(_Y - 0.5, 1.2) + 0.3 * bump(below, 1.3)
    return blend(echo, 0.56, step(-below, 1)) + lines, below < 3


def _scan(echo: np.ndarray, rng: Generator) -> np.ndarray:
    """What the scanner shows: echoes that fade with depth, in speckle."""
    gain = rng.uniform(0.88, 1.12) * np.exp(-rng.uniform(0.3, 0.7) * (_Y / HEIGHT) ** 2)
    # Speckle is the size of a sum of waves in random phase, in a beam that is wider than deep.
    amplitude = np.sqrt((texture(0.5, 1.2, rng) ** 2 + texture(0.5, 1.2, rng) ** 2) / 2)
    shown = ndimage.gaussian_filter(echo * gain * (0.72 + 0.32 * amplitude), (0.4, 0.6))
    return np.clip(255 * shown, 0, 255).astype(np.uint8)


def texture(
    tall: float, wide: float, rng: Generator, shape: tuple[int, int] = (HEIGHT, WIDTH)
) -> np.ndarray:
    """Smooth noise of mean 0 and variance 1, with grains of about this size."""
    down = _smoother(shape[0], tall)
    across = _smoother(shape[1], wide)
    noise = rng.standard_normal((down.shape[1], across.shape[1]), dtype=np.float32)
    return down @ noise @ across.T


@lru_cache
def _smoother(length: int, grain: float) -> np.ndarray:
    """A matrix that blurs a few random values into a line: quicker than blurring every pixel."""
    knots = np.arange(-grain, length + 2 * grain, max(1.5 * grain, 1))
    weights = bump(np.arange(length)[:, None] - knots, np.sqrt(2) * grain)
    return (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)


def step(distance: np.ndarray, softness: float) -> np.ndarray:
    """Rises from 0 to 1 as the distance passes 0."""
    return 0.5 + 0.5 * np.tanh(distance / softness)


def bump(distance: np.ndarray, width: float) -> np.ndarray:
    """1 at distance 0, falling away to either side."""
    # Without the cap, far points get numbers so tiny that arithmetic on them is slow.
    return np.exp(-np.minimum((distance / width) ** 2, 20))


def blend(under: np.ndarray, over: np.ndarray | float, share: np.ndarray) -> np.ndarray:
    return under + (over - under) * share
