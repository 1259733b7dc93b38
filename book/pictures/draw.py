"""Draw the README's two pictures, beside this file."""

from pathlib import Path

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib import pyplot as plt
from matplotlib.figure import Figure

import cbmlib
from cbmlib.metrics import in_words
from cbmlib.notebook import plots
from cbmlib.notebook.lesson import results
from cbmlib.notebook.stored import WHOLE_RECIPE

PRESENT, ABSENT = "#d55e00", "#3d95d1"
DOTS = {"jitter": False, "size": 6, "alpha": 0.35}
MEAN = {"color": "black", "marker": "|", "markersize": 14, "linewidth": 1, "linestyle": "none"}


def correction() -> Figure:
    """A synthetic test scan whose diagnosis one true correction puts right."""
    train, val, test = cbmlib.load_dataset("phantom").split(seed=1)
    model = cbmlib.fit(train.hide_concepts(0.1, 1), val.hide_concepts(0.1, 1), seed=1)
    reading, names = model.read(test), test.schema.names
    single = np.where(np.eye(len(names), dtype=bool), test.concepts[:, None], np.nan)
    before, after = reading.class_probabilities()[:, 1], reading.class_probabilities(single)[..., 1]
    mended = np.minimum(0.5 - before[:, None], after - 0.5) * (2 * test.labels[:, None] - 1)
    mended[:, 2:4] = -1  # in real scans, these two findings do not speak for cancer
    row, concept = np.unravel_index(
        np.where(test.labels[:, None], mended, -1).argmax(), after.shape
    )

    figure, (scan, *sides) = plt.subplots(1, 3, figsize=(9, 2.7), width_ratios=[3, 2, 2])
    scan.imshow(test.image(row))
    scan.set(title="A synthetic scan, truly malignant", xticks=[], yticks=[])
    predicted = reading.concept_probabilities()[row]
    corrected = reading.concept_probabilities(single[:, concept])[row]
    titles = ["As the model sees it", "After one correction"]
    for ax, p, title, risk in zip(
        sides, [predicted, corrected], titles, [before[row], after[row, concept]], strict=True
    ):
        ax.barh(names, 100 * p, color=np.where(p > 0.5, PRESENT, ABSENT))
        ax.set(xlim=(0, 100), ylim=(len(names) - 0.4, -0.6), xlabel="probability (%)")
        ax.set_title(f"{title}:\n{risk:.0%} malignant")
    sides[1].set_yticklabels([])
    return figure


def comparison() -> Figure:
    """Each fold's test scores on BrEaST with a tenth of the concept labels."""
    recipe = results("recipe_breast").query(f"{WHOLE_RECIPE} and labeled == 0.1 and roi.isna()")
    papers = results("breast_defaults").query("method in ['cem', 'sscbm', 'hypercbm', 'procosa']")
    tuned = results("hypercbm_breast").query("method == 'cem' and labeled == 0.1")
    runs = pd.concat([papers, tuned, recipe.iloc[::-1]], ignore_index=True)
    on_dino = runs["backbone"].str.contains("dinov2")
    names = runs["method"].map(plots.NAMES) + np.where(on_dino, ", on DINOv2", "")
    names += np.where(runs["frozen"], "", ", fine-tuned")

    figure, axes = plt.subplots(1, 3, figsize=(9, 2.9), sharey=True)
    for ax, metric in zip(axes, ["concept_accuracy", "concept_auroc", "class_auroc"], strict=True):
        scores = {"x": 100 * runs[metric], "y": names, "ax": ax}
        sns.stripplot(**scores, hue=runs["method"], palette=plots.COLORS, legend=False, **DOTS)
        sns.pointplot(**scores, errorbar=None, label="mean", legend=False, **MEAN)
        for prefix, line, label in [
            ("floor", "--", "floor"),
            ("class_floor", ":", "given the class"),
        ]:
            level = 100 * np.mean(runs.get(f"{prefix}_{metric}", np.nan))
            ax.axvline(level, linestyle=line, color=plots.COLORS["floor"], label=label)
        ax.set(xlabel=f"{in_words(metric)} (%)", ylabel="")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


if __name__ == "__main__":
    plt.rcParams |= {"figure.constrained_layout.use": True, "axes.titlesize": 10}
    plt.rcParams |= {"axes.spines.top": False, "axes.spines.right": False}
    for draw in (correction, comparison):
        draw().savefig(Path(__file__).parent / f"{draw.__name__}.png", dpi=130)
