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
    "CEM, fine-tuned": (4, "hypercbm_breast", _TUNED + "'cem'"),
    "HyperCBM, fine-tuned: moving neighbours": (4, "hypercbm_breast", _TUNED + "'hypercbm'"),
    "ProCoSA: the class": (5, "breast_defaults", "method == 'procosa'"),
    "Recipe: the class, on DINOv2": (10, "transfer_breast", "source == 'none' and roi == 'none'"),
    "Recipe with clicks": (10, "transfer_breast", "source == 'none' and roi == 'click'"),
    "Recipe with clicks: another dataset": (
        10,
        "transfer_breast",
        "source == 'varied_phantom' and roi == 'click' and labeled == 0.1",
    ),
    "SigLIP: captions, and no labels": (12, "label_free_breast", "model == 'label-free'"),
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
    """Plot the paired gain of `ours` over each rival in a designed case, with its 95% interval."""
    table = confirmation(case, ours, metric)
    own = table.loc[ours].iloc[0]
    scores, gains, margins = table.drop(ours).to_numpy(float).T
    names = table.index.drop(ours)
    figure, ax = plt.subplots(figsize=(5.2, 1.3 + 0.42 * len(names)), layout="constrained")
    plt.close(figure)  # or a notebook would show it twice
    labels = [as_text(f"{name} ({score}%)", 22) for name, score in zip(names, scores, strict=True)]
    ax.axvline(0, color="#333333", linewidth=0.8)
    ax.errorbar(gains, labels, xerr=margins, fmt="o", color=COLORS.get(case, COLORS["hypercbm"]))
    ax.set(xlabel="its gain in points, with a 95% interval", ylim=(len(names) - 0.5, -0.5))
    figure.suptitle(as_text(f"{ours}: {in_words(metric)} {own}%", 48), size=11)
    return figure
