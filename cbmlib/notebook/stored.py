"""The book's table of scores, which grows by chapter, and the plot of a designed case."""

import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.figure import Figure

from cbmlib.metrics import in_words
from cbmlib.notebook.lesson import confirmation, paired_gain, results
from cbmlib.notebook.plots import COLORS, as_text

# The stored runs of the recipe in which no part is changed.
WHOLE_RECIPE = (
    "guess_from == 'both' and pooling == 'windows' and depths == 3 and crop and side_channel"
)
_FOLDS = 5
_TUNED = "labeled == 0.1 and seed <= 2 and method == "  # the folds that both methods have
_ROWS = {  # a row's name: the chapter that adds it, its table, and its runs in that table
    "CEM, all labels": (1, "breast_steps", "method == 'cem'"),
    "CEM: no target": (1, "breast_defaults", "method == 'cem'"),
    "SSCBM: fixed neighbours": (2, "breast_defaults", "method == 'sscbm'"),
    "SSCBM with HECRL": (3, "breast_steps", "method == 'hypercbm'"),
    "CEM, fine-tuned, on ten folds": (4, "hypercbm_breast", _TUNED + "'cem'"),
    "HyperCBM, likewise: moving neighbours": (4, "hypercbm_breast", _TUNED + "'hypercbm'"),
    "ProCoSA: the class": (5, "breast_defaults", "method == 'procosa'"),
    "Recipe: the class, on DINOv2": (10, "transfer_breast", "source == 'none' and roi == 'none'"),
    "Recipe with clicks": (10, "transfer_breast", "source == 'none' and roi == 'click'"),
    "Recipe with clicks: another dataset": (
        10,
        "transfer_breast",
        "source == 'varied_phantom' and roi == 'click' and labeled == 0.1",
    ),
    "SigLIP: captions, and no labels": (14, "label_free_breast", "model == 'label-free'"),
}


def scoreboard(chapter: int) -> pd.DataFrame:
    """BrEaST's scores up to a chapter, in percent, with each gain over the CEM in concept AUROC."""
    runs = {
        name: 100 * results(table).query(query).set_index(["seed", "fold"]).filter(like="_auroc")
        for name, (first, table, query) in _ROWS.items()
        if first <= chapter
    }
    rows = {"floor": [50.0, "", 50.0]}
    for name, own in runs.items():
        gains = own["concept_auroc"] - runs["CEM: no target"]["concept_auroc"].loc[own.index]
        gain = "{:+z.1f}\xa0±\xa0{:.1f}".format(*paired_gain(gains, 0, _FOLDS))
        scores = own.mean().round(1)
        rows[name] = [scores["concept_auroc"], gain if gains.any() else "", scores["class_auroc"]]
    return pd.DataFrame.from_dict(rows, "index", columns=["concept AUROC", "gain", "class AUROC"])


def plot_gains(case: str, ours: str, metric: str) -> Figure:
    """Plot each model's score in a designed case, with the 95% interval of its gap to `ours`."""
    table = confirmation(case, ours, metric).replace("", 0)
    scores, _, margins = table.to_numpy(float).T
    figure, ax = plt.subplots(figsize=(5.2, 1.1 + 0.42 * len(table)), layout="constrained")
    plt.close(figure)  # or a notebook would show it twice
    color = COLORS.get(case, COLORS["hypercbm"])
    ax.axvline(scores[table.index == ours].item(), color=color, linewidth=0.8)
    for name, score, margin in zip(table.index, scores, margins, strict=True):
        shade = color if name == ours else "#555555"
        ax.errorbar(score, as_text(f"{name} ({score}%)", 22), xerr=margin, fmt="o", color=shade)
    ax.set(xlabel=as_text(f"{in_words(metric)} (%)", 30), ylim=(len(table) - 0.5, -0.5))
    return figure
