"""Figures, with one colour for each method throughout. Each function returns its figure."""

import math
from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib import pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING
from cbmlib.errors import InputError, check_choice
from cbmlib.metrics import in_words

__all__ = ["COLORS", "NAMES", "as_text", "compare", "curves", "history", "reliability", "scans"]

NAMES = {
    "blackbox": "Black box",
    "cbm": "CBM",
    "cem": "CEM",
    "cbm+ssl": "CBM+SSL",
    "cem+ssl": "CEM+SSL",
    "sscbm": "SSCBM",
    "hypercbm": "HyperCBM",
    "procosa": "ProCoSA",
    "recipe": "Recipe",
}
POLICY_NAMES = {
    "random": "random",
    "uncertain": "most uncertain",
    "coop": "CooP",
    "oracle": "oracle",
    "information": "information",
}
# Methods take Okabe and Ito's colours, which most colour-blind readers can tell apart.
COLORS = {
    "blackbox": "#333333",
    "cbm": "#0072b2",
    "cem": "#e69f00",
    "cbm+ssl": "#56b4e9",
    "cem+ssl": "#b5a800",
    "sscbm": "#009e73",
    "hypercbm": "#cc79a7",
    "procosa": "#882255",  # from Tol's, since Okabe and Ito's last means "present" here
    "recipe": "#5d3a9b",
    "floor": "#777777",
    "random": "#999999",
    "uncertain": "#44aa99",
    "coop": "#aa4499",
    "oracle": "#999933",
    "information": "#332288",
}
_STROKES = [("-", "o"), ("--", "s"), (":", "^"), ("-.", "D")]  # for lines that share a colour
_INK = "#333333"
_GRID = "#e6e6e6"
_MOST_FINDINGS = 12  # a longer caption would dwarf its image
_WIDTH = 5.2  # inches; a phone shrinks a wider figure until its text cannot be read
_SCANS_IN_A_ROW = 2
_SCAN_INCHES = 2.5  # the width of an image
_LINE_INCHES = 0.19  # the height of a line of text
_TALLEST_SCAN = 1.5  # in widths; a taller image is drawn narrower
_DOTS_AREA = 300  # in square points, shared among the dots of one reliability diagram


def as_text(text: object, width: int = 80) -> str:
    """A user's text for matplotlib: wrapped, and with no dollar sign read as mathematics."""
    printable = "".join(letter if letter.isprintable() else " " for letter in str(text))
    return fill(printable, width).replace("$", r"\$")


def scans(data: Dataset, rows: Sequence[int] = range(4)) -> Figure:
    """Images in rows of two, each with its class and the findings that it is labelled with."""
    shown = list(rows)[: len(data)]
    figure, axes = _subplots(len(shown), 3, _SCANS_IN_A_ROW)
    heights = []  # in inches
    for ax, row in zip(axes, shown, strict=True):
        findings = [
            concept.name if concept.binary else f"{concept.name}: {concept.values[code]}"
            for concept, code in zip(data.schema, data.concepts[row], strict=True)
            if code != MISSING and not (concept.binary and code == 0)
        ]
        if len(findings) > _MOST_FINDINGS:
            findings[_MOST_FINDINGS - 1 :] = [f"and {len(findings) - _MOST_FINDINGS + 1} more"]
        findings = findings or ["no finding" if data.labeled[row] else "not labelled"]
        title = as_text(data.classes[data.labels[row]], 20)
        image = data.image(row)
        caption = "\n".join(as_text(finding, 28) for finding in findings)
        ax.imshow(image)
        ax.set(xticks=[], yticks=[], anchor="N", frame_on=False)
        ax.set_title(title, fontweight="bold")
        ax.set_xlabel(caption)
        lines = len(f"{title}\n{caption}".splitlines())
        aspect = min(_TALLEST_SCAN, image.shape[0] / image.shape[1])
        heights.append(_SCAN_INCHES * aspect + _LINE_INCHES * lines + 0.2)
    figure.set_figheight(max(heights) * math.ceil(len(shown) / _SCANS_IN_A_ROW))
    return figure


def history(table: pd.DataFrame) -> Figure:
    """Plot each term of `model.history`, on the training and the validation set."""
    columns = [name for name in table.columns if name.startswith("train_") and name != "train_loss"]
    terms = [name.removeprefix("train_") for name in columns]
    figure, axes = _subplots(len(terms), 0.4 + 2.5 * math.ceil(len(terms) / 2), columns=2)
    colors = {"training": _INK, "validation": COLORS["floor"]}
    keys: dict[str, Artist] = {}
    for ax, term in zip(axes, terms, strict=True):
        splits = {f"train_{term}": "training", f"val_{term}": "validation"}
        losses = table.set_index("epoch").filter(list(splits)).rename(columns=splits)
        sns.lineplot(
            losses, palette=colors, marker=".", markersize=3, mec=None, legend=False, ax=ax
        )
        keys |= zip(losses.columns, ax.lines, strict=False)
        ax.set(title=f"{term} loss", xlabel="epoch")
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes[0].set_ylabel("loss")
    _legend(figure, list(keys.items()))
    return figure


def compare(
    scores: Mapping[str, Mapping[str, float]],
    metrics: Sequence[str] = ("concept_accuracy", "concept_auroc", "class_auroc"),
) -> Figure:
    """The scores of several models on one split, with the no-image floor as a dashed line."""
    figure, axes = _subplots(len(metrics), 0.3 + len(metrics) * (0.7 + 0.25 * len(scores)))
    keys = {}
    for ax, metric in zip(axes, metrics, strict=True):
        for row, (name, values) in enumerate(scores.items()):
            if metric in values:
                ax.plot(values[metric], row, "o", color=_color(name, row), markersize=9)
                point = (values[metric], row)
                text = f"{100 * values[metric]:.1f}"
                label = ax.annotate(text, point, (8, 0), textcoords="offset points")
                label.set(va="center", bbox={"color": "white", "pad": 0})  # over the floor's line
        floors = [each[f"floor_{metric}"] for each in scores.values() if f"floor_{metric}" in each]
        if floors:
            line = ax.axvline(floors[0], linestyle="--", color=COLORS["floor"], zorder=1)
            keys["floor: a guess that sees no image"] = line
        ax.set(xlabel=in_words(metric), xlim=(min(0.45, ax.get_xlim()[0]), 1.09))
        ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        ax.grid(axis="y", color=_GRID)
        ax.set_yticks(range(len(scores)), [_name(name) for name in scores])
        ax.set_ylim(len(scores) - 0.4, -0.6)
    _legend(figure, list(keys.items()))
    return figure


def curves(
    tables: Mapping[str, pd.DataFrame], metric: str = "class_accuracy", floor: float | None = None
) -> Figure:
    """Correction curves or deletion curves, by name."""
    figure, (ax,) = _subplots(1, 4)
    along = "share" if "share" in _first(tables) else "threshold"
    keys = []
    for (name, table), style in zip(tables.items(), _styles(list(tables)), strict=True):
        check_choice("metric", metric, table.columns.tolist())
        keys.append((_name(name), ax.plot(table[along], table[metric], markersize=4, **style)[0]))
    if floor is not None:
        keys.append(("floor", ax.axhline(floor, linestyle="--", color=COLORS["floor"])))
    if along == "share":
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    label = "share of concepts corrected" if along == "share" else "concepts deleted above"
    ax.set(xlabel=label, ylabel=in_words(metric))
    ax.yaxis.set_major_formatter(lambda share, _: f"{round(100 * share, 2):g}%")
    ax.grid(axis="y", color=_GRID)
    _legend(figure, keys)
    return figure


def reliability(tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Reliability diagrams from `trust.reliability`. A dot's area shows its number of cases."""
    figure, (ax,) = _subplots(1, 4)
    lowest = _first(tables)["confidence"].min()
    keys = []
    for (name, table), style in zip(tables.items(), _styles(list(tables)), strict=True):
        points = (table["confidence"], table["accuracy"])
        sizes = table["count"]
        keys.append((_name(name), ax.plot(*points, markersize=2, **style)[0]))
        ax.scatter(
            *points, _DOTS_AREA * sizes / sizes.sum(), color=style["color"], marker=style["marker"]
        )
        lowest = min(lowest, table["confidence"].min())
    keys.append(("calibrated", ax.plot([0, 1], [0, 1], "--", color=COLORS["floor"], zorder=0)[0]))
    ax.set(xlabel="confidence", ylabel="accuracy", xlim=(lowest - 0.05, 1.03), ylim=(-0.03, 1.06))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    _legend(figure, keys)
    return figure


def _subplots(count: int, height: float, columns: int = 1) -> tuple[Figure, list[Axes]]:
    if not count:
        raise InputError("There is nothing to draw. Give at least one image, epoch or metric.")
    figure = plt.figure(figsize=(_WIDTH, height), layout="constrained")
    plt.close(figure)  # or a notebook would show it twice
    axes = [
        figure.add_subplot(math.ceil(count / columns), min(columns, count), number + 1)
        for number in range(count)
    ]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _first(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    if not isinstance(tables, Mapping) or not tables:
        raise InputError('Give the tables by name, such as {"cbm": table}.')
    return next(iter(tables.values()))


def _legend(figure: Figure, keys: Sequence[tuple[str, Artist]]) -> None:
    handles = [artist for _, artist in keys]
    blanks = [" "] * len(keys)
    legend = figure.legend(handles, blanks, loc="outside lower center", ncols=2, frameon=False)
    # Written afterwards, since a legend may leave out a name that starts with an underscore.
    for text, (name, _) in zip(legend.get_texts(), keys, strict=True):
        text.set_text(name)


def _name(key: str) -> str:
    return as_text((NAMES | POLICY_NAMES).get(key, key), 28)


def _color(name: str, index: int) -> str:
    """Choose a colour by a name's first word, so that "CBM, sequential" is drawn as CBM."""
    words = str(name).lower().replace("black box", "blackbox").replace(",", " ")
    return COLORS.get(words.partition(" ")[0], f"C{index}")


def _styles(names: Sequence[str]) -> list[dict[str, Any]]:
    """A colour for each name, and another stroke each time that a colour comes again."""
    colors = [_color(name, index) for index, name in enumerate(names)]
    strokes = [_STROKES[colors[:i].count(color) % len(_STROKES)] for i, color in enumerate(colors)]
    return [
        {"color": color, "linestyle": line, "marker": marker}
        for color, (line, marker) in zip(colors, strokes, strict=True)
    ]
