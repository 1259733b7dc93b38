"""Does the papers' step, ResNet-34 on 256 images at 299 px, fit a 15 GB card?"""

from functools import partial

import torch
from measuring import generated

import cbmlib
from cbmlib._features.pretrained import create_backbone
from cbmlib.settings import TrainingSettings

_BATCH, _CARD = 256, 15
_COPIES = 5  # the weights, their gradients, AdamW's two moments, and the best epoch's weights


def saved_for_backward(backbone, images):
    """Bytes that a training pass keeps, weights aside. Shared storage counts once."""
    storages, side = {}, backbone.preprocessing.size

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    hooks = torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor)
    with hooks, backbone.autocast(torch.bfloat16):
        backbone.train()(torch.rand(images, 3, side, side))
    weights = {weight.data_ptr() for weight in backbone.parameters()}
    return sum(storage.nbytes() for place, storage in storages.items() if place not in weights)


def papers_batch(bench):
    size = bench.size(64, 299, 299)
    backbone = create_backbone("resnet34", TrainingSettings(pretrained=False, image_size=size))
    backbone.move_to(torch.device("cpu"))
    # Two batch sizes tell what grows with the batch from the 16-bit copies of the weights.
    one, two = (saved_for_backward(backbone, images) for images in (1, 2))
    saved = (one + (two - one) * (_BATCH - 1)) / 1e9
    weights = _COPIES * sum(weight.nbytes for weight in backbone.parameters()) / 1e9

    row = partial(bench.row, "memory of a training step", "synthetic", unit="GB")
    step = f"ResNet-34, batch {_BATCH} at {size} px"
    setup = f"{step}, scaled from a CPU pass; no workspace, gradients in flight or CUDA context"
    estimate = partial(row, setup=setup, precision="bfloat16")
    yield estimate("saved for backward", values=[saved])
    yield estimate("weights, gradients and optimiser", values=[weights])
    total, target = saved + weights, f"< 1 of a {_CARD} GB card"
    yield estimate("estimate in all", values=[total], ratio=total / _CARD, target=target)

    if bench.device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(bench.device)
        data = generated(_BATCH, size, 112).hide_concepts(0.1)
        settings = {"pretrained": False, "image_size": size, "epochs": 2}
        cbmlib.fit(data, preset="procosa", device=bench.device, progress=False, **settings)
        peak = torch.cuda.max_memory_reserved(bench.device) / 1e9
        setup = f"{step}, ProCoSA with 112 concepts; what torch reserved"
        yield row("measured peak", values=[peak], setup=setup, ratio=peak / _CARD, target=target)
