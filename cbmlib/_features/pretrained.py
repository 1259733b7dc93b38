"""Build a backbone from timm, from transformers, or from a module of your own."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import nn

from cbmlib._features.backbones import Backbone
from cbmlib._features.hub import cached_first
from cbmlib._features.preprocessing import Preprocessing
from cbmlib.errors import InputError
from cbmlib.settings import TrainingSettings

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # each channel's mean and deviation
_TIMM_HUB = ("hf-hub:", "hf_hub:")  # timm's two spellings
_EXAMPLES = (
    "Give a timm name such as 'resnet18', 'resnet50' or 'vit_base_patch16_224', a transformers "
    "name such as 'facebook/dinov2-small' or 'google/vit-base-patch16-224', such a model's folder, "
    "or a torch module."
)
_Built = tuple[nn.Module, dict[str, Any], Any, Any]  # a network, its blueprint, mean and std


def check_backbone_name(name: str) -> None:
    """Refuse a name that is known to be wrong without a download."""
    if _is_a_place(name.removeprefix("timm/")):
        return
    import timm  # seconds to import, and other backbones do not need it

    unknown = InputError(f"Unknown backbone {name!r}. {_EXAMPLES}")
    if not timm.is_model(name.removeprefix("timm/")):
        raise unknown
    try:
        timm.get_pretrained_cfg(name.removeprefix("timm/"))
    except RuntimeError:  # a known architecture with an unknown tag
        raise unknown from None


def _is_a_place(name: str) -> bool:
    """Whether a name is a repository on the hub or a model's folder. Only loading it tells more."""
    return "/" in name or Path(name, "config.json").is_file()


def create_backbone(source: str | nn.Module, settings: TrainingSettings) -> Backbone:
    """A new backbone. A module is copied, so that training leaves yours as it was."""

    def preprocessing(mean: Any, std: Any) -> Preprocessing:
        return Preprocessing(
            settings.image_size,
            settings.resize,
            list(mean),
            list(std),
            settings.zoom,
            blank=settings.blank,
        )

    blueprint: dict[str, Any]
    if isinstance(source, nn.Module):
        blueprint = {"library": "module", "name": type(source).__name__}
        return Backbone(copy.deepcopy(source).cpu(), blueprint, preprocessing(*_IMAGENET))

    check_backbone_name(str(source))
    name = str(source).removeprefix("timm/")
    is_timm = name.startswith(_TIMM_HUB) or not _is_a_place(name)
    import_module("timm" if is_timm else "transformers")
    build = partial(_from_timm if is_timm else _from_transformers, name, settings)
    try:
        network, blueprint, mean, std = cached_first(name, build)
    except InputError:
        raise
    except Exception as error:  # the hub's client has many kinds
        raise InputError(
            f"Could not load the backbone {name!r} ({_first_line(error)}). Check its name and "
            f"your connection to huggingface.co, or take another. {_EXAMPLES}"
        ) from error
    try:
        return Backbone(network, blueprint, preprocessing(mean, std))
    except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"The backbone {name!r} gives no feature map for an image of {settings.image_size} px "
            f"({_first_line(error)}). Set image_size to the size that it was trained at, or take "
            f"another. {_EXAMPLES}"
        ) from error


def rebuild_backbone(
    blueprint: dict[str, Any], preprocessing: Preprocessing, module: nn.Module | None
) -> Backbone:
    """The backbone of a saved model, ready for its weights. Nothing is downloaded."""
    if blueprint["library"] == "timm":
        network = _rebuild_timm(blueprint, preprocessing.size)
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


def _from_timm(name: str, settings: TrainingSettings) -> _Built:
    import timm

    blueprint: dict[str, Any] = {"library": "timm", "name": name}
    options: dict[str, Any]
    if name.startswith(_TIMM_HUB):  # note what the repository says, to rebuild it with no network
        config, architecture, arguments = timm.models.load_model_config_from_hf(name.split(":")[1])
        options = {"img_size": settings.image_size} if config.get("fixed_input_size") else {}
        blueprint |= {"architecture": architecture, "arguments": arguments | options}
    else:
        options = _size_option(name, settings.image_size)
    network: Any = timm.create_model(name, settings.pretrained, num_classes=0, **options)
    return network, blueprint, network.pretrained_cfg["mean"], network.pretrained_cfg["std"]


def _rebuild_timm(blueprint: dict[str, Any], size: int) -> nn.Module:
    import timm

    name = blueprint.get("architecture", blueprint["name"])
    if not timm.is_model(name):
        raise InputError(f"Unknown backbone {name!r}. This model may need a later timm.")
    options = _size_option(name, size) | blueprint.get("arguments", {}) | {"num_classes": 0}
    return timm.create_model(name, pretrained=False, **options)


def _size_option(name: str, size: int) -> dict[str, Any]:
    """A timm transformer is built for one size of image, and a CNN refuses the option."""
    import timm

    config = timm.get_pretrained_cfg(name)
    return {"img_size": size} if config and config.fixed_input_size else {}


def _from_transformers(name: str, settings: TrainingSettings) -> _Built:
    library = _transformers()
    config = library.AutoConfig.from_pretrained(name)
    config = getattr(config, "vision_config", config)  # CLIP and SigLIP have a half for text too
    levels = library.ImageProcessingMixin.get_image_processor_dict(name)[0]
    if settings.pretrained:
        with _no_loading_bar():
            options = _adapt_to_maps(config)
            network = library.AutoModel.from_pretrained(name, config=config, **options).float()
    else:
        network = _from_config(config)
    blueprint = {"library": "transformers", "name": name, "config": network.config.to_dict()}
    blueprint["depths"] = settings.depths
    return network, blueprint, levels["image_mean"], levels["image_std"]


def _from_config(config: Any) -> nn.Module:
    options = _adapt_to_maps(config)
    return _transformers().AutoModel.from_config(config, **options).float()


def _adapt_to_maps(config: Any) -> dict[str, bool]:
    """Make the configuration keep every patch, and return the options that build the network."""
    if config.model_type == "vit_mae":
        config.mask_ratio = 0.0
    return {"add_pooling_layer": False} if config.model_type == "vit" else {}


@contextmanager
def _no_loading_bar() -> Iterator[None]:
    """Hide the bar that transformers shows for weights on disk. Downloads keep theirs."""

    def hidden(bar: Callable[..., Any], arguments: Any, options: dict[str, Any]) -> Any:
        return bar(*arguments, **(options | {"disable": True}))

    set_hook = getattr(_transformers().logging, "set_tqdm_hook", lambda hook: None)  # if it has one
    earlier = set_hook(hidden)
    try:
        yield
    finally:
        set_hook(earlier)


def _transformers() -> Any:
    import transformers  # seconds to import

    return transformers


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]
