"""An architecture diagram of each method, for the book. Data flows from top to bottom."""

from typing import Any, NamedTuple

from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, Patch

from cbmlib.errors import check_choice
from cbmlib.notebook.plots import COLORS


class Box(NamedTuple):
    row: int
    column: float  # 0 is left, 1 is right, and 0.5 spans both
    kind: str
    text: str
    sources: str = ""  # the boxes that it reads. A "~" before a name means that no gradient returns


_KINDS = {  # how a box is filled, and what the legend calls it
    "fixed": ("#eeeeee", "no weights to learn"),
    "learned": ("#ffffff", "learned"),
    "loss": ("#fff3c4", "loss"),
}
_WIDTH = 5.2  # inches
_ROW = 0.86  # inches
_BOX_WIDTH = 0.84  # in columns
_BOX_HEIGHT = 0.66  # in rows
_ARROW = {"arrowstyle": "-|>", "color": "k", "shrinkA": 0, "shrinkB": 0}
_TO_MAP = "image (B, 3, S, S) → feature map $V$ (B, C, H, W)"
_BACKBONE = Box(0, 0.5, "learned", f"backbone, frozen or fine-tuned\n{_TO_MAP}")
_CLASS_LOSS = "class loss\nCE(logits, $y$)"
_CONCEPT_LOSS = "concept loss\nBCE($p$, labelled $c$)"
_HEAD = "class head\nlogits (B, L)"
_CEM = "CEM bottleneck\n$p$ (B, K), $e$ (B, K, M)"
_PROJECT = "project each location\n$v$ (B, P, M)"
_HEATMAP = "mean of heatmap\n$a$ (B, K)"
_ALIGNMENT_LOSS = "alignment loss\nBCE($\\sigma(a)$, $\\tilde c$)"
_M_STEP = (
    "concept loss BCE($\\sigma(z)$, $\\phi$). An M-step lowers\n"
    "all three losses, and a new E-step follows"
)
_ALL_MAPS = "the backbone as it is before each epoch\nall training images → $V$ (N, C, H, W)"
_MIXTURE = "$\\Sigma_y\\, p(y \\mid x)\\, p(c \\mid x, y)$\nconcepts $p$ (B, K)"

_DIAGRAMS = {
    "cbm": {
        "V": _BACKBONE,
        "h": Box(1, 0, "fixed", "mean over locations\n$h$ (B, C)", "V"),
        "p": Box(2, 0, "learned", "linear, sigmoid\nconcepts $p$ (B, K)", "h"),
        "concept": Box(2, 1, "loss", _CONCEPT_LOSS, "p"),
        "set": Box(3, 0, "fixed", "intervention: an expert\nmay replace any $p_k$", "p"),
        "head": Box(4, 0, "learned", _HEAD, "set"),
        "class": Box(4, 1, "loss", _CLASS_LOSS, "head"),
    },
    "cem": {
        "V": _BACKBONE,
        "h": Box(1, 0, "fixed", "mean over locations\n$h$ (B, C)", "V"),
        "pair": Box(2, 0, "learned", "linear, LeakyReLU\n$e^+, e^-$ (B, K, M)", "h"),
        "p": Box(2, 1, "learned", "shared scorer\nconcepts $p$ (B, K)", "pair"),
        "concept": Box(1, 1, "loss", _CONCEPT_LOSS, "p"),
        "set": Box(3, 1, "fixed", "RandInt, or an expert,\nmay replace any $p_k$", "p"),
        "e": Box(3, 0, "fixed", "$p\\,e^+ + (1 - p)\\,e^-$\n$e$ (B, K, M)", "pair set"),
        "head": Box(4, 0, "learned", _HEAD, "e"),
        "class": Box(4, 1, "loss", _CLASS_LOSS, "head"),
    },
    "sscbm": {
        "V": _BACKBONE,
        "e": Box(1, 0, "learned", _CEM, "V"),
        "v": Box(1, 1, "learned", _PROJECT, "V"),
        "head": Box(2, 0, "learned", _HEAD, "e"),
        "a": Box(2, 1, "fixed", _HEATMAP, "e v"),
        "class": Box(3, 0, "loss", _CLASS_LOSS, "head"),
        "align": Box(3, 1, "loss", _ALIGNMENT_LOSS, "a ~vote"),
        "concept": Box(4, 0, "loss", _CONCEPT_LOSS, "e"),
        "vote": Box(4, 1, "fixed", "neighbours vote, once\n$\\tilde c$ (N, K)", "~V"),
    },
    "hecrl": {
        "e": Box(0, 0, "learned", _CEM),
        "concept": Box(0, 1, "loss", _CONCEPT_LOSS, "e"),
        "H": Box(1, 0, "fixed", "cosine threshold\n$\\mathbf{H}$ (B, K, K)", "~e"),
        "W": Box(1, 1, "learned", "attention in each edge\n$\\mathbf{W}$ (B, K)", "e ~H"),
        "X": Box(2, 0.5, "learned", "two HGNN+ layers\nrefined $e$ (B, K, M)", "e ~H W"),
        "head": Box(3, 0, "learned", _HEAD, "X"),
        "class": Box(3, 1, "loss", _CLASS_LOSS, "head"),
    },
    "hidp": {
        "V": Box(0, 0.5, "learned", _ALL_MAPS),
        "near": Box(1, 0, "fixed", "pooled cosines choose\nthe voters (N, n)", "~V"),
        "smooth": Box(1, 1, "fixed", "smooth over ε-balls\n$\\hat V$ (N, P, C)", "~V"),
        "d": Box(2, 0.5, "fixed", "distances of $\\hat V$ weigh\nthe voters (N, n)", "near smooth"),
        "vote": Box(3, 0, "fixed", "the weighted vote\n$\\tilde c$ (N, K)", "d"),
        "align": Box(3, 1, "loss", _ALIGNMENT_LOSS, "~vote"),
    },
    "hypercbm": {
        "V": _BACKBONE,
        "e": Box(1, 0, "learned", _CEM, "V"),
        "v": Box(1, 1, "learned", _PROJECT, "V"),
        "X": Box(2, 0, "learned", "HECRL\nrefined $e$ (B, K, M)", "e"),
        "a": Box(2, 1, "fixed", _HEATMAP, "X v"),
        "head": Box(3, 0, "learned", _HEAD, "X"),
        "align": Box(3, 1, "loss", _ALIGNMENT_LOSS, "a ~vote"),
        "class": Box(4, 0, "loss", _CLASS_LOSS, "head"),
        "vote": Box(4, 1, "fixed", "HIDP, each epoch\n$\\tilde c$ (N, K)", "~V"),
        "concept": Box(5, 0, "loss", _CONCEPT_LOSS, "e"),
    },
    "procosa": {
        "V": _BACKBONE,
        "e": Box(1, 0, "learned", "CEM bottleneck\n$z$ (B, K), $e^+, e^-$", "V"),
        "heat": Box(1, 1, "learned", "cosine heatmaps\n(B, K, P)", "V"),
        "blind": Box(2, 0, "fixed", "labels, or the prior\n$\\phi^0$ (B, K)", "~e ~a"),
        "a": Box(2, 1, "fixed", "softmax pooling, gate\n$a$, $w$ (B, K)", "heat"),
        "head": Box(3, 0, "learned", _HEAD, "e ~blind"),
        "phi": Box(3, 1, "fixed", "E-step, given $y$\n$\\phi$ (B, K)", "~blind ~head"),
        "class": Box(4, 0, "loss", _CLASS_LOSS, "head"),
        "align": Box(4, 1, "loss", "BCE($\\sigma(a)$, $\\phi$) +\nheatmap entropy", "a ~phi"),
        "concept": Box(5, 0.5, "loss", _M_STEP, "e ~phi"),
    },
    "recipe": {
        "V": Box(0, 0.5, "fixed", f"frozen DINOv2, at three depths\n{_TO_MAP}"),
        "regions": Box(1, 0, "learned", "locator: a crop, and\n3 regions (B, 3, P)", "~V"),
        "bump": Box(1, 1, "loss", "ridge regression\non the clicks", "regions"),
        "h": Box(2, 0, "fixed", "the crop's map, as mean\nand spread (B, 6C)", "~regions"),
        "probe": Box(2, 1, "learned", "ridge probe, all scans\n$p(y \\mid x)$ (B, L)", "~h"),
        "p": Box(3, 0, "learned", _MIXTURE, "~h ~probe"),
        "bayes": Box(
            3, 1, "fixed", "the diagnosis\n$p(y \\mid x, \\mathrm{answers})$", "~probe ~p"
        ),
        "head": Box(
            4, 0, "learned", "strict bottleneck: a linear\nhead on the values (B, L)", "~p"
        ),
        "class": Box(4, 1, "loss", _CLASS_LOSS, "head"),
    },
}


def diagram(name: str) -> Figure:
    """The diagram of "cbm", "cem", "sscbm", "hecrl", "hidp", "hypercbm", "procosa" or "recipe"."""
    check_choice("diagram", name, _DIAGRAMS)
    boxes = _DIAGRAMS[name]
    color = COLORS.get(name, COLORS["hypercbm"])
    rows = 1 + max(box.row for box in boxes.values())
    figure, ax = plt.subplots(figsize=(_WIDTH, rows * _ROW + 0.6), layout="constrained")
    plt.close(figure)  # or a notebook would show it twice
    ax.set(xlim=(-0.56, 1.56), ylim=(rows - 0.6, -0.4))
    ax.axis("off")

    patches = {key: ax.add_patch(_patch(box, color)) for key, box in boxes.items()}
    for key, box in boxes.items():
        ax.text(box.column, box.row, box.text, ha="center", va="center", size=10.5)
        for source in box.sources.split():
            start = source.lstrip("~")
            stroke = ":" if source.startswith("~") else "-"
            if abs(box.row - boxes[start].row) > 1:
                _around(ax, boxes[start], box, stroke)
                continue
            arrow = _ARROW | {"patchA": patches[start], "patchB": patches[key], "ls": stroke}
            ends = _centre(box, boxes[start]), _centre(boxes[start], box)
            ax.annotate("", *ends, arrowprops=arrow)

    fills = [Patch(label=label, **_look(kind, color)) for kind, (_, label) in _KINDS.items()]
    has_dotted = any("~" in box.sources for box in boxes.values())
    handles = [*fills, *(ax.plot([], [], "k:", label="no gradient returns") if has_dotted else [])]
    figure.legend(
        handles=handles, loc="outside lower center", ncols=2, frameon=False, fontsize=10.5
    )
    return figure


def _around(ax: Axes, start: Box, end: Box, stroke: str) -> None:
    """Draw an arrow along the margin, past the boxes between. A longer one lies further out."""
    side = 1 if 1 in (start.column, end.column) else -1
    edge = 0.5 + side * (0.5 + _BOX_WIDTH / 2)
    lane = edge + side * (0.13 if stroke == ":" or end.row - start.row > 2 else 0.075)
    ax.plot([edge, lane, lane], [start.row, start.row, end.row], "k", ls=stroke, lw=1)
    ax.annotate("", (edge, end.row), (lane, end.row), arrowprops=_ARROW | {"ls": stroke})


def _look(kind: str, color: str) -> dict[str, Any]:
    outline = {"ec": color, "lw": 2} if kind == "learned" else {"ec": "#999999", "lw": 0.8}
    return {"fc": _KINDS[kind][0], **outline}


def _patch(box: Box, color: str) -> FancyBboxPatch:
    width = _BOX_WIDTH + (1 if box.column == 0.5 else 0)
    corner = box.column - width / 2, box.row - _BOX_HEIGHT / 2
    return FancyBboxPatch(
        corner, width, _BOX_HEIGHT, "round,pad=0,rounding_size=0.03", **_look(box.kind, color)
    )


def _centre(box: Box, other: Box) -> tuple[float, float]:
    """The point at which an arrow aims. It meets a wide box straight above or below."""
    return (other.column if box.column == 0.5 else box.column), box.row
