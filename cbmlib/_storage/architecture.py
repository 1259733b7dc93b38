"""What a model is built from, as `model.json` holds it, and back."""

from dataclasses import asdict, replace
from typing import Any

from torch import nn

from cbmlib._features.backbones import Backbone
from cbmlib._features.preprocessing import Preprocessing
from cbmlib._features.pretrained import rebuild_backbone
from cbmlib._images.pixels import GreyRange
from cbmlib._storage.description import schema_of
from cbmlib.errors import check_choice
from cbmlib.methods import METHODS
from cbmlib.methods.base import Method
from cbmlib.settings import TrainingSettings


def describe(backbone: Backbone, method: Method, training: TrainingSettings) -> dict[str, Any]:
    return {
        "concepts": [asdict(concept) for concept in method.sizes.schema],
        "preprocessing": asdict(backbone.preprocessing),
        "method_settings": asdict(method.settings),
        "training_settings": asdict(training),
        "backbone": backbone.blueprint,
        "locates": method.locator is not None,
    }


def model_arguments(saved: dict[str, Any], own_backbone: nn.Module | None) -> dict[str, Any]:
    """The arguments of a `Model` that the saved weights fit."""
    check_choice("method", saved["method"], METHODS)
    preprocessing = Preprocessing(**saved["preprocessing"])
    if preprocessing.grey_range:
        preprocessing = replace(preprocessing, grey_range=GreyRange(*preprocessing.grey_range))
    return {
        "method_name": saved["method"],
        "method_settings": METHODS[saved["method"]].Settings(**saved["method_settings"]),
        "training_settings": TrainingSettings(**saved["training_settings"]),
        "schema": schema_of(saved),
        "classes": saved["classes"],
        "has_rois": saved["locates"],
        "backbone": rebuild_backbone(saved["backbone"], preprocessing, own_backbone),
    }
