"""A ResNet cut in two, so that only its last residual blocks need to run in training."""

import copy

from torch import nn

from cbmlib._features.backbones import Backbone
from cbmlib.errors import InputError

_STEM = ["conv1", "bn1", "act1", "maxpool"]
_STAGES = ["layer1", "layer2", "layer3", "layer4"]


def last_blocks(backbone: Backbone, count: int) -> nn.Sequential:
    """The backbone's own last blocks: training them changes it."""
    return _layers(backbone, count)[-count:]


def before_last_blocks(backbone: Backbone, count: int) -> Backbone:
    """A copy of all the other layers, as a backbone whose maps can be cached."""
    layers = copy.deepcopy(_layers(backbone, count)[:-count]).cpu()
    early = Backbone(layers, {"library": "module"}, backbone.preprocessing)
    early.move_to(backbone.device)
    return early


def _layers(backbone: Backbone, count: int) -> nn.Sequential:
    from timm.models import ResNet  # takes seconds

    network = backbone.network
    if backbone.blueprint["library"] != "timm" or not isinstance(network, ResNet):
        raise InputError(
            'tuned_blocks needs a ResNet from timm, such as "resnet18". Name one, or leave the '
            "setting out to fine-tune the whole backbone."
        )
    blocks = [block for stage in _STAGES for block in getattr(network, stage)]
    if count > len(blocks):
        raise InputError(f"This ResNet has {len(blocks)} blocks. Ask for no more tuned_blocks.")
    return nn.Sequential(*(getattr(network, name) for name in _STEM), *blocks)
