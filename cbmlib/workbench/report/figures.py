"""A report's figures. They are small, so that their text can be read on a phone."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

from cbmlib.notebook import plots
from cbmlib.notebook.plots import as_text
from cbmlib.workbench.report.content import Content
from cbmlib.workbench.report.wording import named, number, percent, positive_of, scored_cases, span
from cbmlib.workbench.study.shortcuts import BORDER, SIDES
from cbmlib.workbench.tables.words import count

MOST_CLASSES = 10  # in a confusion matrix
_MOST_EFFECTS = 15
_FEWEST_LABELS = 5
_MOST_MEANS = 2
_AFTER_ANSWERS = {"auroc": "AUROC", "brier": "Brier score\n(lower is better)"}
_FOR = "#d55e00"
_AGAINST = "#3d95d1"
_GREY = plots.COLORS["floor"]


def figures(content: Content) -> dict[str, Figure]:
    """Draw the figures that apply, by name. Each one's label says what it shows."""
    drawn = {"calibration": _calibration(content)}
    if len(content.confusion) <= MOST_CLASSES:
        drawn["confusion"] = _confusion(content)
    if len(content.roc):
        drawn["roc"] = _roc(content)
    if len(content.effects):
        drawn["effects"] = _effects(content)
    if len(content.decision):
        drawn["decision"] = _decision(content)
    if "auroc" in content.corrections:
        drawn["corrections"] = _corrections(content)
    if content.audit.means:
        drawn["shortcuts"] = _shortcuts(content)
    return drawn


def _canvas(label: str, height: float = 3.3, /, **labels: str) -> tuple[Figure, Any]:
    figure = Figure((4.2, height), layout="constrained", label=label)
    ax = figure.subplots()
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_title(labels.pop("title"), fontsize=9, color="#555555")  # the cases that it rests on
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
    table = content.roc
    scores = content.scores["score"]
    name = as_text(named(table["class"].iloc[0]), 24)
    labels = {"xlabel": "1 − specificity", "ylabel": f"sensitivity for {name}"}
    labels["title"] = scored_cases(content.evaluation)
    figure, ax = _unit_square("ROC curve: sensitivity against the rate of false alarms", **labels)
    area = content.scores.T["positive_auroc" if "positive_auroc" in scores else "class_auroc"]
    key = f"AUROC {percent(area['score'])}\n({span('', area['low'], area['high'])})"
    ax.plot(1 - table["specificity"], table["sensitivity"], color=_color(content), label=key)
    if "sensitivity" in scores and "specificity" in scores:
        point = 1 - scores["specificity"], scores["sensitivity"]
        ax.plot(*point, "o", color="black", label="as diagnosed")
    ax.legend(loc="lower right", frameon=False)
    return figure


def _calibration(content: Content) -> Figure:
    table = content.calibration
    evaluation = content.evaluation
    cases = scored_cases(evaluation)
    if evaluation.positive is None:
        labels = {"xlabel": "probability given to the likeliest class", "ylabel": "share right"}
        figure, ax = _unit_square("Accuracy against confidence", **labels, title=cases)
        sizes = 400 * table["count"] / table["count"].sum()
        ax.scatter(table["confidence"], table["accuracy"], sizes, color=_color(content))
        return figure
    name = as_text(positive_of(evaluation), 24)
    labels = {"xlabel": f"predicted risk of {name}", "ylabel": "observed risk", "title": cases}
    figure, ax = _unit_square("Observed against predicted risk, with 95% intervals", **labels)
    ax.vlines(table["predicted"], table["low"], table["high"], color=_color(content), linewidth=1)
    ax.plot(table["predicted"], table["observed"], "o", color=_color(content))
    return figure


def _confusion(content: Content) -> Figure:
    counts = content.confusion.to_numpy()
    names = [as_text(n, 14) for n in content.confusion]
    figure, ax = _canvas(
        "Confusion matrix",
        xlabel="the model's diagnosis",
        ylabel="the true class",
        title=scored_cases(content.evaluation),
    )
    ax.pcolormesh(counts, cmap="Blues", vmin=0, vmax=2 * counts.max())  # pale, under black text
    for (row, column), cases in np.ndenumerate(counts):
        ax.text(column + 0.5, row + 0.5, number(cases), ha="center", va="center")
    middles = np.arange(len(names)) + 0.5
    ax.set_xticks(middles, names, rotation=0 if len(names) <= 3 else 90)
    ax.set_yticks(middles, names)
    ax.invert_yaxis()
    return figure


def _decision(content: Content) -> Figure:
    table = content.decision
    name = as_text(named(content.roc["class"].iloc[0]), 24)
    figure, ax = _canvas(
        "Decision curve",
        xlabel=f"risk of {name} from which one acts",
        ylabel="net benefit",
        title=scored_cases(content.evaluation),
    )
    ax.plot(table["threshold"], table["model"], color=_color(content), label="follow the model")
    ax.plot(table["threshold"], table["always"], "--", color=_GREY, label="always act")
    ax.plot(table["threshold"], table["never"], ":", color="black", label="never act")
    top = max(table["model"].max(), table["always"].max(), 0.01)
    ax.set(ylim=(-0.15 * top, 1.35 * top))
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.legend(loc="upper right", frameon=False)
    return figure


def _effects(content: Content) -> Figure:
    """Plot the effects on the positive class, the last of two, or the class that moves most."""
    table = content.effects
    evaluation = content.evaluation
    classes = list(evaluation.data.classes)
    counts = evaluation.model.provenance.counts
    position = 1 if len(classes) == 2 else int(table[classes].abs().max().argmax())
    if evaluation.positive is not None:
        position = np.atleast_1d(evaluation.positive)[-1]
    binary = [concept.name for concept in evaluation.data.schema if concept.binary]
    labels = table.get("training labels", pd.Series(np.inf, table.index))
    # An effect is a contrast, so the labels of the other values must be enough too.
    others = labels.groupby(level=0).transform("sum").sub(labels).fillna(np.inf)
    is_known = (labels >= _FEWEST_LABELS) & (others >= _FEWEST_LABELS)
    effects = table[classes[position]].drop([(name, "absent") for name in binary])
    sizes = effects.abs() * is_known[effects.index]
    effects = effects.iloc[np.sort(np.argsort(-sizes.to_numpy(), kind="stable")[:_MOST_EFFECTS])]
    names = [
        as_text(name if name in binary else f"{name}: {value}", 22) for name, value in effects.index
    ]
    lines = max(len(each.splitlines()) for each in names)
    name = named(classes[position])
    figure, ax = _canvas(
        f"What each finding does to the odds of {name}",
        1.2 + (0.12 + 0.15 * lines) * len(names),
        title=count(counts["labeled"], "labelled image") if counts else "",
        xlabel=as_text(f"change in the log-odds of {name}", 24),
    )
    for row, (effect, known) in enumerate(zip(effects, is_known[effects.index], strict=True)):
        if known:
            ax.barh(row, effect, color=_FOR if effect > 0 else _AGAINST)
        else:
            ax.text(
                0.5,
                row,
                "too few labels",
                color=_GREY,
                backgroundcolor="white",
                size=9,
                transform=ax.get_yaxis_transform(),
                ha="center",
                va="center",
            )
    ax.set_yticks(range(len(names)), names, fontsize=9)
    ax.axvline(0, color="black", linewidth=0.8, zorder=0)
    ax.set(ylim=(len(names) - 0.4, -0.6))
    return figure


def _corrections(content: Content) -> Figure:
    table = content.corrections
    noun = "labelled image" if content.evaluation.data.units is None else "labelled case"
    titles = {name: title for name, title in _AFTER_ANSWERS.items() if name in table}
    label = "The diagnosis as findings are answered, with paired 95% intervals"
    figure = Figure((4.2, 1.5 + 1.8 * len(titles)), layout="constrained", label=label)
    axes = figure.subplots(len(titles), sharex=True, squeeze=False)[:, 0]
    for ax, (name, title) in zip(axes, titles.items(), strict=True):
        start = table[name].iloc[0]
        ax.axhline(start, linestyle="--", color=_GREY, linewidth=1)
        for offset, (policy, curve) in zip((-0.1, 0.1), table.groupby("policy"), strict=True):
            key = "in random order" if policy == "random" else "the most informative first"
            places = np.arange(len(curve)) + offset
            color = plots.COLORS[str(policy)]
            ax.plot(places, curve[name], ".-", color=color, label=key)
            ends = (start + curve[f"{name}_{end}"] for end in ("low", "high"))
            ax.vlines(places, *(each.clip(0, 1) for each in ends), color=color, linewidth=1)
        ax.set_xticks(range(len(curve)), [*curve["answers"][:-1], "all"])
        ax.set_ylabel(title)
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].set_title(count(table["cases"].iloc[0], noun), fontsize=9, color="#555555")
    axes[0].yaxis.set_major_formatter(lambda share, _: f"{round(100 * share, 1):g}%")
    axes[-1].set_xlabel("findings that the expert has answered")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", frameon=False)
    return figure


def _shortcuts(content: Content) -> Figure:
    """Two classes' mean images. Text that goes with a class shows in one, and not in the other."""
    table, means = content.audit
    figure = Figure((4.6, 3.0), layout="constrained", label="The mean image of each of two classes")
    shown = list(means.items())[:_MOST_MEANS]
    for ax, (name, mean) in zip(figure.subplots(1, len(shown)), shown, strict=True):
        ax.imshow(
            mean,
            extent=(0, 1, 0, 1),
            cmap="gray",
            vmin=0,
            vmax=max(1, *(mean.max() for _, mean in shown)),
        )
        inner = 1 - 2 * BORDER
        ax.add_patch(Rectangle((BORDER, BORDER), inner, inner, fill=False, ec="#f0e442", ls="--"))
        ax.set(xticks=[], yticks=[])
        ax.set_title(as_text(named(name), 20), fontsize=10)
    if "top" in table.index:
        scores = ", ".join(f"{side} {table['auroc'][side]:.0%}" for side in SIDES)
        figure.supxlabel(
            f"AUROC on {count(table['images']['top'], 'image')}:\n{scores}", fontsize=10
        )
    return figure
