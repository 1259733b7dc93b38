"""Build a backbone from timm, from transformers, or from a module of your own."""

import copy
from typing import Any

from torch import nn

from cbmlib.errors import InputError
from cbmlib.features.backbones import Backbone
from cbmlib.features.preprocessing import Preprocessing
from cbmlib.settings import TrainingSettings

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_EXAMPLES = (
    "Give a timm name such as 'resnet18', 'resnet50' or 'vit_base_patch16_224', a transformers "
    "name such as 'facebook/dinov2-small' or 'google/vit-base-patch16-224', or a torch module."
)


def create_backbone(source: str | nn.Module, settings: TrainingSettings) -> Backbone:
    """A new backbone. A module is copied, so that training leaves yours as it was."""
    blueprint: dict[str, Any]
    network: Any
    if isinstance(source, nn.Module):
        network, (mean, std) = copy.deepcopy(source).cpu(), _IMAGENET
        blueprint = {"library": "module", "name": type(source).__name__}
    elif "/" in (name := str(source).removeprefix("timm/")):
        network, mean, std = _from_transformers(name, settings.pretrained)
        blueprint = {"library": "transformers", "name": name, "config": network.config.to_dict()}
        blueprint["depths"] = settings.depths
    else:
        network = _from_timm(name, settings.image_size, settings.pretrained)
        mean, std = network.pretrained_cfg["mean"], network.pretrained_cfg["std"]
        blueprint = {"library": "timm", "name": name}
    square = settings.image_size, settings.resize
    return Backbone(
        network, blueprint, Preprocessing(*square, list(mean), list(std), settings.zoom)
    )


def rebuild_backbone(
    blueprint: dict[str, Any], preprocessing: Preprocessing, module: nn.Module | None
) -> Backbone:
    """The backbone of a saved model, ready for its weights. Nothing is downloaded."""
    if blueprint["library"] == "timm":
        network = _from_timm(blueprint["name"], preprocessing.size, pretrained=False)
    elif blueprint["library"] == "transformers":
        network = _from_config(_transformers().AutoConfig.for_model(**blueprint["config"]))
    elif module is None:
        raise InputError(
            f"This model was trained on a module of your own ({blueprint['name']}), and a saved "
            "model holds no code. Build that module and pass it: load(path, backbone=module)."
        )
    else:
        network = copy.deepcopy(module).cpu()
    return Backbone(network, blueprint, preprocessing)


def _from_timm(name: str, size: int, pretrained: bool) -> nn.Module:
    import timm  # seconds to import, and a user's own module does not need it

    unknown = InputError(f"Unknown backbone {name!r}. {_EXAMPLES}")
    if not timm.is_model(name):
        raise unknown
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:  # a known architecture with an unknown tag
        raise unknown from None
    options: dict[str, Any] = {"img_size": size} if config and config.fixed_input_size else {}
    try:
        return timm.create_model(name, pretrained=pretrained, num_classes=0, **options)
    except Exception as error:  # the hub's client has many kinds
        raise _not_loaded(name, error) from error


def _from_transformers(name: str, pretrained: bool) -> tuple[nn.Module, Any, Any]:
    library = _transformers()
    try:
        config = library.AutoConfig.from_pretrained(name)
        levels = library.ImageProcessingMixin.get_image_processor_dict(name)[0]
        if pretrained:
            network = library.AutoModel.from_pretrained(name, **_without_pooler(config)).float()
        else:
            network = _from_config(config)
        return network, levels["image_mean"], levels["image_std"]
    except Exception as error:
        raise _not_loaded(name, error) from error


def _from_config(config: Any) -> nn.Module:
    return _transformers().AutoModel.from_config(config, **_without_pooler(config)).float()


def _without_pooler(config: Any) -> dict[str, bool]:
    return {"add_pooling_layer": False} if config.model_type == "vit" else {}


def _transformers() -> Any:
    import transformers  # seconds to import

    return transformers


def _not_loaded(name: str, error: Exception) -> InputError:
    cause = (str(error).strip() or type(error).__name__).splitlines()[0]
    return InputError(
        f"Could not load the backbone {name!r} ({cause}). Check its name and your connection to "
        f"huggingface.co, or take another. {_EXAMPLES}"
    )


def check_backbone_name(name: str) -> None:
    """A name on the hub can only be checked by loading it."""
    import timm

    if "/" not in name.removeprefix("timm/") and not timm.is_model(name.removeprefix("timm/")):
        raise InputError(f"Unknown backbone {name!r}. {_EXAMPLES}")
