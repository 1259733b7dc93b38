"""What all parts share: sizes, inputs, clocks and the form of a row."""

import platform
import re
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import cbmlib
from cbmlib._features.devices import choose_precision


class Unavailable(Exception):
    """A part cannot be measured here. The message says what it needs."""


@dataclass(frozen=True)
class Bench:
    device: torch.device
    quick: bool

    def size(self, quick, cpu, gpu):
        """The one of three sizes that suits this run."""
        return quick if self.quick else cpu if self.device.type == "cpu" else gpu

    @property
    def precision(self):
        """What `fit` takes on this device."""
        return choose_precision("auto", self.device)

    @property
    def hardware(self):
        listing = Path("/proc/cpuinfo")
        model = re.search("model name.*: (.*)", listing.read_text()) if listing.exists() else None
        parts = [model[1] if model else platform.machine(), torch.backends.cpu.get_cpu_capability()]
        if self.device.type != "cpu":
            cuda = self.device.type == "cuda"
            parts.insert(0, torch.cuda.get_device_name(self.device) if cuda else self.device.type)
        return ", ".join(
            [*parts, f"{torch.get_num_threads()} threads", f"torch {torch.__version__}"]
        )

    def row(
        self, measure, dataset, side, unit, values, setup, ratio=None, target="", precision=None
    ):
        precision = self.precision if precision is None else precision
        return {
            "measure": measure,
            "dataset": dataset,
            "side": side,
            "unit": unit,
            "median": f"{np.median(values):.4g}",
            "min": f"{min(values):.4g}",
            "max": f"{max(values):.4g}",
            "repeats": len(values),
            "ratio": "" if ratio is None else f"{ratio:.3f}",
            "target": target,
            "hardware": self.hardware,
            "precision": str(precision).removeprefix("torch."),
            "setup": setup,
        }


def ratio(values, baseline):
    """The median of the ratios within each turn, which were measured close together."""
    return np.median(np.divide(values, baseline))


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def draw(data, count):
    return data.subset(np.random.default_rng(0).permutation(len(data))[:count])


def published(name, **options):
    try:
        return cbmlib.load_dataset(name, download=False, **options)
    except cbmlib.InputError as error:
        raise Unavailable(str(error)) from error


def generated(count, side, concepts):
    """Synthetic: images of noise, with random labels."""
    random = np.random.default_rng(0)
    images = list(random.integers(256, size=(count, side, side, 3), dtype=np.uint8))
    schema = cbmlib.Schema(f"concept {number}" for number in range(concepts))
    codes = random.integers(2, size=(count, concepts))
    classes = [f"class {number}" for number in range(10)]
    return cbmlib.Dataset(images, np.arange(count) % 10, codes, schema, classes, name="synthetic")
