"""Image to feature map, with a network from timm, from transformers, or of your own."""

import inspect
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cbmlib._features.devices import exact_convolutions, send
from cbmlib._features.preprocessing import Preprocessing
from cbmlib.errors import InputError


class Backbone(nn.Module):
    """Pixels (B, 3, S, S), from 0 to 255, to a feature map (B, C, H, W).

    `blueprint` holds what it takes to build the same network again with no download.
    """

    mean: Tensor
    std: Tensor
    stays_frozen = False  # if so, the folds of a study share the network

    def __init__(
        self, network: nn.Module, blueprint: dict[str, Any], preprocessing: Preprocessing
    ) -> None:
        super().__init__()
        self.network = network
        self.blueprint = blueprint
        self.preprocessing = preprocessing
        for name in ("mean", "std"):
            levels = 255 * torch.tensor(getattr(preprocessing, name)).view(3, 1, 1)
            self.register_buffer(name, levels, persistent=False)
        self.memory_format = torch.contiguous_format
        self.shape = self.probe().shape[1:]  # (C, H, W)

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def depths(self) -> int:
        """The number of layers whose channels stand side by side in the feature map."""
        asked = self.blueprint.get("depths", 1)
        return 1 if self.shape[0] % asked else asked

    def move_to(self, device: torch.device) -> None:
        """Move to a device. Channels-last is faster, but a user's module may not expect it."""
        fast = self.blueprint["library"] != "module" and device.type != "mps"
        self.memory_format = torch.channels_last if fast else torch.contiguous_format
        self.to(device)
        if fast:
            self.to(memory_format=self.memory_format)

    def forward(self, pixels: Tensor) -> Tensor:
        images = ((pixels - self.mean) / self.std).contiguous(memory_format=self.memory_format)
        network: Any = self.network
        if self.blueprint["library"] == "timm":
            output = network.forward_features(images)
            if getattr(network, "output_fmt", None) == "NHWC":
                output = output.permute(0, 3, 1, 2)
            return _as_map(output, getattr(network, "num_prefix_tokens", 0))
        if self.blueprint["library"] == "transformers":
            tokens = _tokens(network, images, self.blueprint.get("depths", 1))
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
        for chunk in chunks:
            with self.autocast(precision), exact_convolutions(self.device):
                features = self(self.load(chunk))
            yield features.float()

    def autocast(self, precision: torch.dtype) -> torch.autocast:
        reduced = precision != torch.float32
        return torch.autocast(self.device.type, precision if reduced else None, enabled=reduced)

    def probe(self) -> Tensor:
        """The feature map of one fixed image of noise."""
        side = self.preprocessing.size
        noise = np.random.default_rng(0).integers(256, size=(1, side, side, 3), dtype=np.uint8)
        return next(self.scan([noise]))


def _tokens(network: Any, images: Tensor, depths: int) -> Tensor:
    """A transformer's tokens at evenly spaced depths, side by side. Early ones keep texture."""
    options: dict[str, Any] = {"output_hidden_states": depths > 1}
    if "interpolate_pos_encoding" in inspect.signature(network.forward).parameters:
        options["interpolate_pos_encoding"] = True  # or it takes one size of image only
    if network.config.model_type == "vit_mae":  # it sorts its patches by this noise
        patches = (images.shape[-1] // network.config.patch_size) ** 2
        options["noise"] = torch.arange(patches, device=images.device).expand(len(images), -1)
    output = network(images, **options)
    last = output.last_hidden_state
    states = output.hidden_states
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
