"""Image to feature map, with a network from timm, from transformers, or of your own."""

import copy
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cbmlib.data.preprocessing import Preprocessing
from cbmlib.errors import InputError
from cbmlib.hardware import send
from cbmlib.settings import TrainingSettings

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_EXAMPLES = (
    "Give a timm name such as 'resnet18', 'resnet50' or 'vit_base_patch16_224', a transformers "
    "name such as 'facebook/dinov2-small' or 'google/vit-base-patch16-224', or a torch module."
)


class Backbone(nn.Module):
    """Pixels (B, 3, S, S), from 0 to 255, to a feature map (B, C, H, W).

    `recipe` holds what it takes to build the same network again with no download.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, network: nn.Module, recipe: dict[str, Any], preprocessing: Preprocessing
    ) -> None:
        super().__init__()
        self.network, self.recipe, self.preprocessing = network, recipe, preprocessing
        for name in ("mean", "std"):
            levels = 255 * torch.tensor(getattr(preprocessing, name)).view(3, 1, 1)
            self.register_buffer(name, levels, persistent=False)
        self.memory_format = torch.contiguous_format
        self.shape = self.probe().shape[1:]  # (C, H, W)

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def place(self, device: torch.device) -> None:
        """Move to a device. Channels-last is faster, but a user's module may not expect it."""
        fast = self.recipe["library"] != "module" and device.type != "mps"
        self.memory_format = torch.channels_last if fast else torch.contiguous_format
        self.to(device)
        if fast:
            self.to(memory_format=self.memory_format)

    def forward(self, pixels: Tensor) -> Tensor:
        images = ((pixels - self.mean) / self.std).contiguous(memory_format=self.memory_format)
        network: Any = self.network
        if self.recipe["library"] == "timm":
            output = network.forward_features(images)
            if getattr(network, "output_fmt", None) == "NHWC":
                output = output.permute(0, 3, 1, 2)
            return _as_map(output, getattr(network, "num_prefix_tokens", 0))
        if self.recipe["library"] == "transformers":
            options = (
                {"interpolate_pos_encoding": True} if network.config.model_type == "vit" else {}
            )
            depths = self.recipe.get("depths", 1)
            tokens = _stacked(network(images, output_hidden_states=depths > 1, **options), depths)
            return _as_map(tokens, getattr(network.config, "num_register_tokens", 0))
        return _as_map(network(images), 0)

    def load(self, squares: np.ndarray) -> Tensor:
        """Bytes (B, S, S, 3) on the host to pixels (B, 3, S, S) on the device."""
        return send(torch.from_numpy(squares), self.device).permute(0, 3, 1, 2).float()

    @torch.no_grad()
    def scan(
        self, chunks: Iterable[np.ndarray], precision: torch.dtype = torch.float32
    ) -> Iterator[Tensor]:
        """The feature maps of chunks of images, with nothing learned on the way."""
        self.eval()
        for squares in chunks:
            with self.autocast(precision):
                features = self(self.load(squares))
            yield features.float()

    def autocast(self, precision: torch.dtype) -> torch.autocast:
        reduced = precision != torch.float32
        return torch.autocast(self.device.type, precision if reduced else None, enabled=reduced)

    def probe(self) -> Tensor:
        """The feature map of one fixed image of noise."""
        side = self.preprocessing.size
        noise = np.random.default_rng(0).integers(256, size=(1, side, side, 3), dtype=np.uint8)
        return next(self.scan([noise]))


def _stacked(output: Any, depths: int) -> Tensor:
    """A transformer's tokens at evenly spaced depths, side by side. Early ones keep texture."""
    last, states = output.last_hidden_state, output.hidden_states
    if depths == 1 or any(state.shape != last.shape for state in states):
        return last
    chosen = [states[(len(states) - 1) * step // depths] for step in range(1, depths + 1)]
    return torch.cat([F.layer_norm(tokens, tokens.shape[2:]) for tokens in chosen], dim=2)


def _as_map(output: Tensor, skipped_tokens: int) -> Tensor:
    """A CNN's map as it is; a transformer's patch tokens, or one vector, laid out as a map."""
    if not isinstance(output, Tensor) or output.ndim not in (2, 3, 4):
        raise InputError(
            "A backbone must return one tensor: a feature map (B, C, H, W), tokens (B, N, C) "
            "or a vector (B, C). Wrap yours in a module that does."
        )
    if output.ndim == 3:
        side = math.isqrt(output.shape[1] - skipped_tokens)  # a class token comes first
        return output[:, -side * side :].mT.unflatten(2, (side, side))
    return output if output.ndim == 4 else output[:, :, None, None]


def create_backbone(source: str | nn.Module, settings: TrainingSettings) -> Backbone:
    """A new backbone. A module is copied, so that training leaves yours as it was."""
    recipe: dict[str, Any]
    network: Any
    if isinstance(source, nn.Module):
        network, (mean, std) = copy.deepcopy(source).cpu(), _IMAGENET
        recipe = {"library": "module", "name": type(source).__name__}
    elif "/" in (name := str(source).removeprefix("timm/")):
        network, mean, std = _from_transformers(name, settings.pretrained)
        recipe = {"library": "transformers", "name": name, "config": network.config.to_dict()}
        recipe["depths"] = settings.depths
    else:
        network = _from_timm(name, settings.image_size, settings.pretrained)
        mean, std = network.pretrained_cfg["mean"], network.pretrained_cfg["std"]
        recipe = {"library": "timm", "name": name}
    square = settings.image_size, settings.resize
    return Backbone(network, recipe, Preprocessing(*square, list(mean), list(std), settings.zoom))


def rebuild_backbone(
    recipe: dict[str, Any], preprocessing: Preprocessing, module: nn.Module | None
) -> Backbone:
    """The backbone of a saved model, ready for its weights. Nothing is downloaded."""
    if recipe["library"] == "timm":
        network = _from_timm(recipe["name"], preprocessing.size, pretrained=False)
    elif recipe["library"] == "transformers":
        network = _from_config(_transformers().AutoConfig.for_model(**recipe["config"]))
    elif module is None:
        raise InputError(
            f"This model was trained on a module of your own ({recipe['name']}), and a saved "
            "model holds no code. Build that module and pass it: load(path, backbone=module)."
        )
    else:
        network = copy.deepcopy(module).cpu()
    return Backbone(network, recipe, preprocessing)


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
