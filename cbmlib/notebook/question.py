"""The book's one figure: where does the target for a missing concept come from?"""

from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse, FancyBboxPatch
from PIL import Image

from cbmlib.data.dataset import Dataset
from cbmlib.datasets import varied_phantom
from cbmlib.notebook.plots import COLORS

_SOURCES = {  # the chapter that adds each, its name, and the method whose colour lights it up
    1: ("nowhere", "cem"),
    2: ("fixed\nneighbours", "sscbm"),
    4: ("moving\nneighbours", "hypercbm"),
    5: ("the class", "procosa"),
    10: ("another\ndataset", "recipe"),
}
_GREY = "#777777"
_CONCEPTS = np.linspace(3.7, 7.3, 7)  # their positions across
# The rows' positions, from the top down.
_MODEL = 1.3
_TARGETS = 3.7
_TILES = 6.3
_TEXT: dict[str, Any] = {"ha": "center", "va": "center", "size": 10.5}


def question(data: Dataset, chapter: int | None = None) -> Figure:
    """The model and its sources of targets up to a chapter, with that chapter's part lit up."""
    figure, ax = plt.subplots(figsize=(5.2, 4.3), layout="constrained")
    plt.close(figure)  # or a notebook would show it twice
    ax.set(xlim=(-0.1, 10.1), ylim=(8.3, 0), aspect="equal")
    ax.axis("off")
    scan, *others = np.flatnonzero(data.labels == len(data.classes) - 1)[:5]
    _draw_model(ax, data.image(scan), data.classes[-1], chapter)
    for x, (first, (name, method)) in zip(range(1, 10, 2), _SOURCES.items(), strict=True):
        if chapter is not None and first > chapter:
            _box(ax, x, _TILES, 1.7, 1.4, "#cccccc", ls=":")
            ax.text(x, _TILES, f"chapter {first}", color=_GREY, **_TEXT)
            continue
        color, width = (COLORS[method], 3) if chapter in (None, first) else (_GREY, 1)
        _box(ax, x, _TILES, 1.7, 1.4, color, lw=width)
        ax.text(x, _TILES + 1.35, name, weight="bold" if first == chapter else None, **_TEXT)
        if first > 1:
            _arrow(ax, (x, _TILES - 0.75), (5.5 + (x - 5.5) / 2.5, _TARGETS + 0.4), color, width)
        if first in (1, 5):
            ax.text(x, _TILES, "no target" if first == 1 else data.classes[-1], **_TEXT)
        elif first == 10:
            _thumbnail(ax, varied_phantom.load(1).image(0), x, _TILES, 1.2)
        else:
            for shift, row in zip((-0.4, 0.4), others[first - 2 : first], strict=False):
                _thumbnail(ax, data.image(row), x + shift, _TILES - 0.2, 0.75)
            ax.text(x, _TILES + 0.45, "once" if first == 2 else "each epoch", _TEXT, size=9)
    return figure


def _draw_model(ax: Axes, scan: np.ndarray, diagnosis: str, chapter: int | None) -> None:
    _thumbnail(ax, scan, 1.2, _MODEL, 2.4)
    _arrow(ax, (2.5, _MODEL), (3.3, _MODEL))
    ax.scatter(_CONCEPTS, [_MODEL] * 7, 190, "white", edgecolors="#333333", zorder=3)
    ax.text(5.5, 0.35, "predicted concepts", **_TEXT)
    _arrow(ax, (7.75, _MODEL), (8.25, _MODEL))
    ax.text(9.2, _MODEL, diagnosis, **_TEXT)
    if chapter in (3, 4):  # HECRL's hyperedges
        color, width = (COLORS["hypercbm"], 3) if chapter == 3 else ("#cccccc", 1)
        for middle in _CONCEPTS[[1, 3, 5]]:
            ax.add_patch(Ellipse((middle, _MODEL), 1.95, 1.05, fill=False, ec=color, lw=width))
    for x in _CONCEPTS:
        _box(ax, x, _TARGETS, 0.48, 0.6, "#333333")
        ax.text(x, _TARGETS, "?", **_TEXT)
    _arrow(ax, (5.5, _TARGETS - 0.4), (5.5, _MODEL + 0.65))
    ax.text(5.7, 2.65, "loss", _TEXT, ha="left")
    ax.text(3.2, _TARGETS, "targets for an\nunlabelled scan", _TEXT, ha="right")


def _thumbnail(ax: Axes, image: np.ndarray, x: float, y: float, side: float) -> None:
    square = np.asarray(Image.fromarray(image).resize((256, 256)))
    ax.imshow(square, extent=(x - side / 2, x + side / 2, y + side / 2, y - side / 2), zorder=2)


def _box(ax: Axes, x: float, y: float, wide: float, high: float, color: str, **line: Any) -> None:
    corner = (x - wide / 2, y - high / 2)
    style = "round,pad=0,rounding_size=0.1"
    ax.add_patch(FancyBboxPatch(corner, wide, high, style, fill=False, ec=color, **line))


def _arrow(ax: Axes, start: Any, end: Any, color: str = "#333333", width: float = 1) -> None:
    arrow = {"arrowstyle": "-|>", "color": color, "lw": width, "shrinkA": 0, "shrinkB": 0}
    ax.annotate("", end, start, arrowprops=arrow)
