"""A report's figures. They are small, so that their text can be read on a phone."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from cbmlib.notebook import plots
from cbmlib.notebook.plots import as_text
from cbmlib.workbench.report.content import Content
from cbmlib.workbench.report.summary import number

MOST_CLASSES = 10  # in a confusion matrix
_MOST_EFFECTS = 15
_FOR, _AGAINST, _GREY = "#d55e00", "#3d95d1", plots.COLORS["floor"]


def figures(content: Content) -> dict[str, Figure]:
    """Draw the figures that apply, by name. Each one's label says what it shows."""
    drawn = {"calibration": _calibration(content)}
    if len(content.confusion) <= MOST_CLASSES:
        drawn["confusion"] = _confusion(content)
    if len(content.roc):
        drawn["roc"] = _roc(content)
    if len(content.effects):
        drawn["effects"] = _effects(content)
    if content.curves:
        drawn["corrections"] = _corrections(content)
    return drawn


def _canvas(label: str, height: float = 3.6, /, **labels: str) -> tuple[Figure, Any]:
    figure = Figure((4.2, height), layout="constrained", label=label)
    ax = figure.subplots()
    ax.spines[["top", "right"]].set_visible(False)
    ax.set(**labels)
    return figure, ax


def _unit_square(label: str, **labels: str) -> tuple[Figure, Any]:
    figure, ax = _canvas(label, **labels)
    ax.plot([0, 1], [0, 1], "--", color=_GREY, linewidth=1)
    ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure, ax


def _color(content: Content) -> str:
    return plots.COLORS.get(content.evaluation.model.method_name, _FOR)


def _roc(content: Content) -> Figure:
    table, scores = content.roc, content.scores["score"]
    name = as_text(table["class"].iloc[0], 24)
    labels = {"xlabel": "1 − specificity", "ylabel": f"sensitivity for {name}"}
    figure, ax = _unit_square("ROC curve: sensitivity against the rate of false alarms", **labels)
    ax.plot(1 - table["specificity"], table["sensitivity"], color=_color(content))
    if "sensitivity" in scores and "specificity" in scores:
        point = 1 - scores["specificity"], scores["sensitivity"]
        ax.plot(*point, "o", color="black", label="as diagnosed")
        ax.legend(loc="lower right", frameon=False)
    return figure


def _calibration(content: Content) -> Figure:
    table, evaluation = content.calibration, content.evaluation
    if evaluation.positive is None:
        labels = {"xlabel": "probability given to the likeliest class", "ylabel": "share right"}
        figure, ax = _unit_square("Accuracy against confidence", **labels)
        sizes = 400 * table["count"] / table["count"].sum()
        ax.scatter(table["confidence"], table["accuracy"], sizes, color=_color(content))
        return figure
    name = as_text(evaluation.data.classes[evaluation.positive], 24)
    labels = {"xlabel": f"predicted risk of {name}", "ylabel": "observed risk"}
    figure, ax = _unit_square("Observed against predicted risk, with 95% intervals", **labels)
    ax.vlines(table["predicted"], table["low"], table["high"], color=_color(content), linewidth=1)
    ax.plot(table["predicted"], table["observed"], "o", color=_color(content))
    return figure


def _confusion(content: Content) -> Figure:
    counts, names = content.confusion.to_numpy(), [as_text(n, 14) for n in content.confusion]
    labels = {"xlabel": "the model's diagnosis", "ylabel": "the true class"}
    figure, ax = _canvas("Confusion matrix", **labels)
    ax.pcolormesh(counts, cmap="Blues", vmin=0, vmax=2 * counts.max())  # pale, under black text
    for (row, column), cases in np.ndenumerate(counts):
        ax.text(column + 0.5, row + 0.5, number(cases), ha="center", va="center")
    middles = np.arange(len(names)) + 0.5
    ax.set_xticks(middles, names, rotation=0 if len(names) <= 3 else 90)
    ax.set_yticks(middles, names)
    ax.invert_yaxis()
    return figure


def _effects(content: Content) -> Figure:
    """Plot the effects on the positive class, the last of two, or the class that moves most."""
    table, evaluation = content.effects, content.evaluation
    classes = list(evaluation.data.classes)
    position = evaluation.positive
    if position is None:
        position = 1 if len(classes) == 2 else int(table[classes].abs().max().argmax())
    effects = table[classes[position]]
    rows = np.sort(np.argsort(-effects.abs().to_numpy(), kind="stable")[:_MOST_EFFECTS])
    spread = table.get(f"sd({classes[position]})")
    figure, ax = _canvas(
        f"What each finding does to the odds of {classes[position]}", 1 + 0.34 * len(rows)
    )
    shown = effects.iloc[rows]
    ax.barh(
        range(len(rows)),
        shown,
        xerr=None if spread is None else spread.iloc[rows],
        color=np.where(shown > 0, _FOR, _AGAINST),
    )
    names = [as_text(f"{concept}: {value}", 26) for concept, value in shown.index]
    ax.set_yticks(range(len(rows)), names, fontsize=9)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set(ylim=(len(rows) - 0.4, -0.6))
    ax.set_xlabel(as_text(f"change in the log-odds of {classes[position]}", 24))
    return figure


def _corrections(content: Content) -> Figure:
    labels = {"xlabel": "share of findings corrected", "ylabel": "accuracy of the diagnosis"}
    figure, ax = _canvas("Accuracy of the diagnosis as findings are corrected", **labels)
    for policy, curve in content.curves.items():
        style = {"color": plots.COLORS[policy], "label": plots.POLICY_NAMES[policy]}
        ax.plot(curve["share"], curve["class_accuracy"], **style)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
