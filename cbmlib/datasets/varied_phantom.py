"""The varied phantom: synthetic scans that differ as those of many patients and scanners do.

Each finding takes the forms that the BI-RADS lexicon describes, and normal tissue has look-alikes
of them. Echoes are in decibels above fat, and lengths in millimetres.
"""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from cbmlib.data.dataset import Dataset
from cbmlib.datasets._phantom_drawing import blend, bump, step, texture
from cbmlib.datasets.phantom import draw_dataset

SIDE = 224  # pixels


def load(n: int = 600, seed: int = 0, roi: str | None = None) -> Dataset:
    """Draw `n` scans with the phantom's concepts, for the recipe to transfer from."""
    return draw_dataset("varied_phantom", draw_scan, n, seed, roi)


def draw_scan(concepts: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """A (SIDE, SIDE) grey image of bytes with these findings, and its lesion's mask for each."""
    scan = _Scan(rng)
    strengths = concepts * rng.uniform(0.5, 1, len(concepts))
    irregular, ragged, mixed, posterior, halo, calcified, thickened = strengths.tolist()
    outside = scan.outline(irregular, ragged) + 0.15 * scan.noise(0.3, 0.8)
    echo = scan.tissue(thickened)
    echo = scan.add_rim(echo, outside, halo, ragged)
    echo = scan.add_lesion(echo, outside, mixed, max(ragged, halo))
    echo = scan.add_calcifications(echo, outside, calcified)
    echo = scan.add_shadows(echo, outside, posterior)
    return scan.display(scan.add_skin(echo, thickened)), np.stack([outside < 0] * len(concepts))


class _Scan:
    """One field of view, with the place and the size of its lesion."""

    def __init__(self, rng: Generator) -> None:
        self.rng = rng
        self.pick = rng.uniform
        depth = self.pick(25, 50)
        width = self.pick(35, 50)
        self.pixel = depth / SIDE, width / SIDE
        self.y = np.linspace(0, depth, SIDE, dtype=np.float32)[:, None]
        self.x = np.linspace(0, width, SIDE, dtype=np.float32)[None, :]
        self.radius = min(np.exp(self.pick(np.log(3.5), np.log(12))), depth / 3.5)
        self.centre = self.radius + self.pick(2, depth / 4), width * self.pick(0.35, 0.65)

    def noise(self, tall: float, wide: float) -> np.ndarray:
        return texture(tall / self.pixel[0], wide / self.pixel[1], self.rng, (SIDE, SIDE))

    def outline(self, irregular: float, ragged: float) -> np.ndarray:
        """Each point's distance outside the lesion, which is negative inside."""
        down = self.y - self.centre[0]
        across = self.x - self.centre[1]
        flatness = 1 + self.pick(0.05, 0.45) * (1 - 0.5 * irregular)
        down = (down + self.pick(-0.2, 0.2) * across) * flatness
        across = across / flatness
        outside = np.hypot(down, across) - self.radius
        lobes = self.noise(0.35 * self.radius, 0.35 * self.radius)
        outside += self.radius * (0.04 + 0.28 * irregular) * lobes * bump(outside, self.radius)
        # A margin that is not circumscribed may be microlobulated, or angular to spiculated.
        outside += ragged * self.pick(0, 0.7) * self.noise(0.5, 0.6)
        angles = self.pick(-np.pi, np.pi, (self.rng.integers(3, 12), 1, 1))
        spikes = np.exp(-abs(np.arctan2(down, across) - angles) / self.pick(0.04, 0.15))
        return outside - ragged * self.pick(0, 0.5) * self.radius * spikes.max(axis=0)

    def tissue(self, oedema: float) -> np.ndarray:
        """Fat lobules, gland, striped muscle and dark lung, with bright fibres between them."""
        level = self.y + self.pick(0.5, 2) * self.noise(9, 9) + self.pick(-0.15, 0.15) * self.x
        top = self.pick(4, 16)
        floor = self.centre[0] + self.radius + self.pick(1, 20)
        patchy = self.noise(1.2, 3.5) + self.pick(-0.5, 1.5)
        gland = step(level - top, 1) * step(patchy, 0.7) * step(floor - level, 0.5)
        muscle = step(level - floor, 0.5)
        lung = step(level - floor - self.pick(6, 14), 1.5)
        rows = np.broadcast_arrays(level / self.pixel[0], np.arange(SIDE))
        fibres = ndimage.map_coordinates(self.noise(0.15, 2.5), rows, order=1, mode="mirror")
        lobules = self.noise(self.pick(0.9, 2), 6) + 0.1 * self.noise(0.5, 1)
        ligaments = bump(lobules, 0.15) * step(self.noise(0.7, 1.5), 1)
        echo = self.pick(4, 13) * gland - self.pick(4, 16) * lung + 9 * bump(level - floor, 0.4)
        echo += (self.pick(1, 3) + 3 * muscle) * np.maximum(fibres, -0.5)
        echo += self.pick(5, 14) * ligaments * (1 - muscle)
        echo += (1.2 + 2 * gland) * (self.noise(0.5, 1.2) + self.noise(0.2, 0.6))
        return echo + self.pick(0, 7) * oedema * step(top + 4 - level, 2)

    def add_rim(
        self, echo: np.ndarray, outside: np.ndarray, halo: float, ragged: float
    ) -> np.ndarray:
        """A halo is a thick, ill-defined and uneven bright zone. A thin capsule is none."""
        reach = self.pick(2, 5) * (1 + 0.3 * self.noise(2, 2))
        zone = step(reach - outside, 2) * (halo > 0)
        echo = blend(echo, 6 + 7 * halo + 2.5 * self.noise(0.4, 0.8), 0.85 * zone)
        facing = abs(np.gradient(outside, self.pixel[0], axis=0)).clip(0, 1) ** 2
        return echo + self.pick(0, 12) * (ragged + halo == 0) * facing * bump(outside - 0.5, 0.4)

    def add_lesion(
        self, echo: np.ndarray, outside: np.ndarray, mixed: float, ragged: float
    ) -> np.ndarray:
        """It is evenly anechoic to isoechoic, or else heterogeneous, or now and then bright."""
        inside = self.pick(-17, -3) + self.noise(2, 3)
        if mixed and self.rng.random() < 0.15:
            inside = self.pick(2, 8) + self.noise(2, 3)
        elif mixed:
            islands = step(self.noise(self.pick(0.4, 1.2), self.pick(1, 2)) - 0.2, 1)
            inside = self.pick(-12, -5) + 13 * mixed * islands
        inside += (self.pick(0.3, 1.5) + mixed) * (self.noise(0.3, 0.9) + self.noise(0.15, 0.5))
        indistinct = ragged * self.pick(0.3, 2) * step(self.noise(3, 3) + 0.5, 1)
        return blend(echo, inside, step(-outside, self.pick(0.2, 0.6) + indistinct))

    def add_calcifications(
        self, echo: np.ndarray, outside: np.ndarray, calcified: float
    ) -> np.ndarray:
        """A few bright dots in the lesion, too small to cast a shadow."""
        count = self.rng.integers(2, 12)
        size = self.pick(0.2, 0.45)
        y, x = self.rng.normal(self.centre, 0.45 * self.radius, (count, 2)).T
        dots = bump(self.y - y, size) @ bump(self.x - x[:, None], 1.5 * size)
        return blend(echo, 10 + 12 * calcified, dots.clip(0, 1) * (outside < 0) * (calcified > 0))

    def add_shadows(self, echo: np.ndarray, outside: np.ndarray, posterior: float) -> np.ndarray:
        """Shadowing, enhancement or both, by how much of the lesion the beam has crossed."""
        crossed = ((outside < 0).cumsum(axis=0) * self.pixel[0] / (1.5 * self.radius)).clip(0, 1)
        side = step(self.rng.choice([-1, 1]) * (self.x - self.centre[1]), 2)
        kinds = [-20, 11 * step(outside, 1), -18 + side * (18 + 10 * step(outside, 1))]
        effect = posterior * crossed * kinds[self.rng.choice(3, p=[0.5, 0.4, 0.1])]
        # Ligaments and a lesion's edges cast thin shadows, which are no finding.
        thin = np.maximum(self.noise(30, 0.7) - 0.8, 0) * step(self.y - self.pick(3, 12), 3)
        return echo + ndimage.gaussian_filter1d(effect, 2) - self.pick(0, 7) * thin

    def add_skin(self, echo: np.ndarray, thickened: float) -> np.ndarray:
        """Skin is thickened beyond 2 mm. It is then darker, and its lower line fades."""
        below = self.y - self.pick(0.8, 1.9) - thickened * (3.5 + 0.5 * self.noise(30, 6))
        dermis = self.pick(4, 11) - 6 * thickened + self.noise(0.15, 2)
        lines = 8 * bump(self.y - 0.2, 0.25) + 7 * (1 - 0.7 * thickened) * bump(below, 0.3)
        return blend(echo, dermis, step(-below, 0.2)) + lines

    def display(self, echo: np.ndarray) -> np.ndarray:
        """Apply one scanner's speckle, smoothing, gain and dynamic range."""
        grain = self.pick(0.06, 0.12), self.pick(0.12, 0.35)
        power = np.mean([self.noise(*grain) ** 2 for _ in range(self.rng.integers(3, 9))], axis=0)
        echo = echo + self.pick(4, 9) * np.log10(power) - self.pick(0, 0.35) * self.y
        grey = self.pick(0.4, 0.65) + ndimage.gaussian_filter(echo, self.pick(0.2, 0.6)) / (
            self.pick(42, 65)
        )
        return (255 * grey.clip(0, 1) ** self.pick(1.1, 1.7)).astype(np.uint8)
