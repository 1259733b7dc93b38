"""A check of cbmlib on this machine. It downloads nothing, and its output names no file."""

import os
import platform
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

import cbmlib
from cbmlib._features.devices import choose_device, choose_precision, exact_convolutions
from cbmlib.data.dataset import Dataset
from cbmlib.datasets import phantom
from cbmlib.model import Model, load
from cbmlib.settings.methods import BUILT_IN
from cbmlib.training.fit import fit

_LIBRARIES = ("torch", "timm", "transformers", "numpy", "pandas", "scikit-learn", "ipywidgets")
_RESNET: dict[str, Any] = {"backbone": "resnet18", "pretrained": False, "progress": False}
_SCANS = 32
_SIDE = 64
_BATCH = 32
_TIMED_ON_A_GPU = (256, 224)  # images, and their side
_TIMED_ON_A_CPU = (32, 64)
_TOLERANCE = 0.01  # between two devices' probabilities


def examine(name: str | None, say: Callable[[str], object]) -> int:
    """Run every check, say how each went, and return how many failed."""
    device = choose_device(name)
    precision = choose_precision("auto", device)
    for line in _about(device):
        say(line)
    data = phantom.load(_SCANS, roi="click")
    bits = str(precision).removeprefix("torch.")
    forms: dict[str, dict[str, Any]] = {
        "frozen": {"frozen": True},
        f"fine-tuned in {bits}": {"frozen": False, "precision": bits},
    }
    checks = {
        f"{method}, {form}": partial(_against_the_cpu, data, device, method=method, **settings)
        for method in BUILT_IN
        for form, settings in forms.items()
    }
    failed = 0
    for title, check in (checks | {"speed": partial(_time_an_epoch, data, device)}).items():
        try:
            with _empty_cache(), warnings.catch_warnings(action="ignore"):
                say(f"ok      {title}: {check()}")
        except Exception as error:  # whatever it was, the other checks go on
            failed = failed + 1
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(place.filename).name}, line {place.lineno}"
            say(f"FAILED  {title}: {type(error).__name__}: {error} ({where})")
    return failed


def _about(device: torch.device) -> Iterator[str]:
    system = f"{platform.system()} {platform.machine()}"
    yield f"cbmlib {cbmlib.__version__}, Python {platform.python_version()}, {system}"
    yield ", ".join(f"{library} {version(library)}" for library in _LIBRARIES)
    if device.type == "cuda":
        major, minor = torch.cuda.get_device_capability(device)
        card = f"{torch.cuda.get_device_name(device)}, capability {major}.{minor}"
        yield f"Device: {card}, CUDA {torch.version.cuda}"
    elif device.type == "mps":
        yield "Device: an Apple GPU"
    else:
        threads = f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
        yield f"Device: the CPU ({threads}). No GPU is checked."
        if torch.version.cuda is None and platform.system() != "Darwin":
            yield (
                "This build of torch has no CUDA. If you have an NVIDIA card, install a build that "
                "has (https://pytorch.org/get-started)."
            )


@contextmanager
def _empty_cache() -> Iterator[None]:
    """Features from the cache would spare the backbone its turn on the device."""
    earlier = os.environ.get("CBMLIB_CACHE", "")
    with TemporaryDirectory() as folder:
        os.environ["CBMLIB_CACHE"] = folder
        try:
            yield
        finally:
            os.environ["CBMLIB_CACHE"] = earlier


def _against_the_cpu(data: Dataset, device: torch.device, **settings: Any) -> str:
    train = data.hide_concepts(0.5)
    model = fit(train, device=device, image_size=_SIDE, epochs=2, **_RESNET, **settings)
    if model.has_concepts and not np.isfinite(model.explain(data.images[0]).maps).all():
        raise ArithmeticError("the concept maps hold NaN")
    with TemporaryDirectory() as folder:
        model.save(folder)
        on_the_cpu = load(folder, device="cpu")
    here, there = (each.predict(data).iloc[:, 2:].to_numpy(float) for each in (model, on_the_cpu))
    difference = np.abs(here - there).max()
    finding = f"its probabilities differ from the CPU's by at most {difference:.1g}"
    if not difference <= _TOLERANCE:
        raise ArithmeticError(finding)
    return finding


def _time_an_epoch(data: Dataset, device: torch.device) -> str:
    count, side = _TIMED_ON_A_CPU if device.type == "cpu" else _TIMED_ON_A_GPU
    ends: list[float] = []  # an epoch ends by reading its loss, so the device has finished
    settings: dict[str, Any] = _RESNET | {"image_size": side, "batch_size": _BATCH, "epochs": 4}
    scans = data.subset(np.arange(count) % len(data))
    settings["after_epoch"] = lambda _: ends.append(time.perf_counter())
    model = fit(scans, method="cem", device=device, **settings)
    ours = count / np.median(np.diff(ends))
    bare = count / np.median([_bare_epoch(model, count, side) for _ in range(4)][1:])
    return (
        f"a ResNet-18 at {side} px trains on {ours:.0f} images a second, {ours / bare:.0%} of the "
        f"bare backbone's {bare:.0f}"
    )


def _bare_epoch(model: Model, count: int, side: int) -> float:
    """The seconds for the forward and backward passes alone."""
    backbone = model.backbone.train()
    device = model.backbone.device
    pixels = 255 * torch.rand(_BATCH, 3, side, side, device=device)
    start = time.perf_counter()
    with exact_convolutions(device):
        for _ in range(count // _BATCH):
            with backbone.autocast(choose_precision("auto", device)):
                loss = backbone(pixels).float().mean()
            loss.backward()
    next(weight.grad for weight in backbone.parameters() if weight.grad is not None).sum().item()
    return time.perf_counter() - start
