"""Each paper's settings, by name. Any argument of `fit` overrides them."""

from dataclasses import dataclass, replace
from typing import Any

# Torchvision's weights, which HyperCBM's code loads. To timm, a plain "resnet34" means others.
_RESNET_34 = "resnet34.tv_in1k"
_RESNET_50 = "resnet50.tv_in1k"


@dataclass(frozen=True)
class _Preset:
    """A paper's method, with what it used for every method and what only for its own."""

    method: str
    backbone: str
    shared: dict[str, Any]
    own: dict[str, Any]


def _hypercbm(backbone: str, epochs: int, rate: float, k: int, weights: list[float]) -> _Preset:
    """Section 4.1 of the paper. Batch size, decay and no augmentation are from its code."""
    shared = {
        "image_size": 224,
        "resize": "crop",
        "augment": "none",
        "epochs": epochs,
        "keep": "best",
        "patience": 5,
        "schedule": "constant",
        "batch_size": 32,
        "optimizer": "adam",
        "learning_rate": rate,
        "backbone_rate": 1.0,
        "weight_decay": 4e-5,
        "categorical": "bits",
        "anchor": 0.0,
        "embedding_size": 16,
        "concept_weight": weights[0],
        "neighbors": 2,  # SSCBM's, since the paper gives no number
    }
    own = {"alignment_weight": weights[1], "k_min": k, "epsilon": 6.0}
    return _Preset("hypercbm", backbone, shared, own)


# Appendix B.4 of ProCoSA, which gives these as SSCBM's settings too. It names no patience and no
# momentum, so 10 and 0.9 are ours.
_PROCOSA = {
    "image_size": 299,
    "resize": "stretch",
    "augment": "none",
    "epochs": 100,
    "keep": "best",
    "patience": 10,
    "schedule": "constant",
    "batch_size": 256,
    "optimizer": "sgd",
    "learning_rate": 0.05,
    "backbone_rate": 1.0,
    "weight_decay": 5e-6,
    "categorical": "bits",
    "anchor": 0.0,
    "embedding_size": 32,
    "concept_weight": 1.0,
    "neighbors": 2,
}

PRESETS = {
    "sscbm": _Preset("sscbm", _RESNET_34, _PROCOSA, {"alignment_weight": 0.1}),
    "hypercbm-breast": _hypercbm(_RESNET_34, 150, 5e-4, 2, [0.5, 0.1]),
    "hypercbm-pas": _hypercbm(_RESNET_34, 250, 5e-4, 3, [1.0, 0.1]),
    "hypercbm-skincon": _hypercbm(_RESNET_50, 100, 5e-3, 3, [2.0, 1.0]),
    "procosa": _Preset(
        "procosa",
        _RESNET_34,
        _PROCOSA,
        {
            "bottleneck": "embedding",
            "e_step": "literal",
            "iterations": 5,
            "alignment_weight": 1.0,  # Table 7
            "spatial_weight": 0.2,
            "reduction": "sum",
            "offset": False,
            "prior_strength": 0.1,  # ours, as is the ramp: the paper gives neither a value
            "ramp": 0.1,
        },
    ),
}

# HyperCBM's released code never stops early, and weights its concept loss. Its text says neither.
_AS_RELEASED = {"keep": "last", "imbalance_weights": True}
PRESETS |= {
    f"{name}-code": replace(preset, shared=preset.shared | _AS_RELEASED)
    for name, preset in PRESETS.items()
    if preset.method == "hypercbm"
}
