"""Time and peak memory as the input grows. Each case runs once, in a process of its own."""

import itertools
import multiprocessing
import re
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from measuring import Unavailable, generated, ratio, seconds
from PIL import Image
from reuse import empty_cache

from cbmlib import Schema, fit, read_table
from cbmlib._features.preprocessing import CHUNK
from cbmlib.methods.base import Sizes
from cbmlib.methods.cem import CEM
from cbmlib.methods.hidp import hidp_pseudo_labels
from cbmlib.methods.hooks import View
from cbmlib.methods.neighbors import cosine_pseudo_labels
from cbmlib.methods.recipe import Recipe
from cbmlib.methods.saliency import concept_maps, kinds_of

_STATUS = Path("/proc/self/status")


def _resident():
    """Megabytes of anonymous memory, and of mapped files, which the system can drop at will."""
    kilobytes = dict(re.findall(r"(Rss\w+):\s+(\d+)", _STATUS.read_text()))
    anonymous, *mapped = (int(kilobytes[name]) for name in ("RssAnon", "RssFile", "RssShmem"))
    return np.array([anonymous, sum(mapped)]) * 1024 / 1e6


def _watch(prepare, arguments):
    """Seconds, and the most that each kind of memory grew, sampled every 10 ms."""
    work, done = prepare(*arguments), threading.Event()
    samples = [_resident()]

    def sample():
        while not done.wait(0.01):
            samples.append(_resident())

    threading.Thread(target=sample, daemon=True).start()
    time = seconds(work)
    done.set()
    return time, *(np.max([*samples, _resident()], axis=0) - samples[0])


def _rows(bench, side, setup, prepare, *arguments):
    if not _STATUS.exists():
        raise Unavailable("it reads memory from /proc, and so needs Linux.")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        values = pool.submit(_watch, prepare, arguments).result()
    measures = {"time": "s", "peak anonymous memory added": "MB", "peak mapped files added": "MB"}
    for (measure, unit), value in zip(measures.items(), values, strict=True):
        yield bench.row(measure, "synthetic", side, unit, [value], setup, precision="float32")


def _search(method, images, concepts, by, grid, device):
    torch.manual_seed(0)
    targets = torch.randint(2, (images, concepts)).float()
    hidden = torch.rand(images, concepts if by == "entry" else 1) >= 0.1
    targets = targets.masked_fill(hidden, torch.nan).to(device)
    # One chunk of noise stands in for the backbone, shifted so that no two images are equal.
    noise = torch.rand(CHUNK, 512, grid, grid, device=device)
    maps = (noise[: images - start] + start / images for start in range(0, images, CHUNK))
    if method == "HIDP":
        return lambda: hidp_pseudo_labels(maps, targets, 2, None, 0.1).cpu()
    return lambda: cosine_pseudo_labels(maps, targets, 2).cpu()


def neighbors(bench):
    few, many = bench.size((100, 300), (3_700, 37_000), (3_700, 37_000))
    grid = bench.size(2, 4, 7)  # ResNet-18's at 128 px, and at 224 px
    cases = [*itertools.product([few, many], [11, 112], ["image"]), (few, 112, "entry")]
    for method in ("SSCBM's search", "HIDP"):
        for images, concepts, by in cases[-2:] if bench.quick else cases:
            side = f"{method}, {images} images, {concepts} concepts, by {by}"
            setup = f"feature maps of 512x{grid}x{grid}, 10% of labels kept"
            arguments = method, images, concepts, by, grid, bench.device
            yield from _rows(bench, side, setup, _search, *arguments)


def _fit_recipe(count, width, device):
    """The stand-in has the width of DINOv2's three depths, on a map of 4 x 4 and not 16 x 16."""
    data = replace(generated(count, 16, 7), rois=[(8, 8)] * count).hide_concepts(0.1)
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, width, 4, 4), torch.nn.Tanh())
    settings = {"backbone": backbone, "image_size": 16, "device": device, "progress": False}
    return partial(fit, data, method="recipe", crop=False, **settings)


def recipe(bench):
    width = bench.size(8, 1152, 1152)
    for count in bench.size([100], [3_000, 30_000], [3_000, 30_000]):
        setup = f"the recipe with clicks on a tenth, on a stand-in backbone of {width} channels"
        with empty_cache():
            yield from _rows(
                bench, f"{count} images", setup, _fit_recipe, count, width, bench.device
            )


def maps(bench):
    """The ratio is the exponent: 1 if the time grows in step with the number of concepts."""
    few, many = bench.size((4, 8), (100, 400), (100, 400))
    for kind, shape in [(Recipe, (1152, 16, 16)), (CEM, (512, 7, 7))]:
        features, times = torch.randn(4, *shape, device=bench.device), {}
        for count in (few, many):
            sizes = Sizes(shape[0], Schema(map(str, range(count))), 10)
            method = kind(sizes, kind.Settings()).to(bench.device)
            work = partial(concept_maps, method, View(features), kinds_of(method)[0])
            times[count] = [seconds(work) for _ in range(6)][1:]
            exponent = np.log(ratio(times[count], times[few])) / np.log(many / few)
            side, against = (
                f"{kind.__name__}, {count} concepts",
                exponent if count == many else None,
            )
            setup = f"four feature maps of {shape}"
            yield bench.row("concept maps", "synthetic", side, "s", times[count], setup, against)


def _write_cases(folder, count):
    """Images of noise, and a table in which one row in ten has concept labels."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({"image": [f"{row}.png" for row in range(count)]})
    table["label"] = random.choice(["benign", "malignant"], count)
    for number in range(11):
        words = random.choice(["yes", "no"], count)
        table[f"finding {number}"] = np.where(table.index % 10 == 0, words, "")
    for name in table.image:
        Image.fromarray(random.integers(256, size=(32, 32), dtype=np.uint8)).save(folder / name)
    return table


def _read(path):
    return partial(read_table, path)


def _read_and_train(path, device):
    import timm  # noqa: F401 (so that importing it is not timed)

    def work():
        train, val, _ = read_table(path).split()
        settings = {"backbone": "test_resnet", "pretrained": False, "image_size": 32, "epochs": 2}
        fit(
            train,
            val,
            method="sscbm",
            precision="float32",
            device=device,
            progress=False,
            **settings,
        )

    return work


def tables(bench):
    *trained, read = bench.size((200, 400), (600, 6_000, 100_000), (600, 6_000, 100_000))
    setup = "a CSV table with 11 concepts, and a 32 px PNG file for each row"
    with tempfile.TemporaryDirectory() as folder:
        table, path = _write_cases(Path(folder), read), Path(folder) / "cases.csv"
        for count in trained:
            table[:count].to_csv(path, index=False)
            side, how = f"read_table and fit, {count} images", "2 epochs of SSCBM on test_resnet"
            yield from _rows(bench, side, f"{setup}; {how}", _read_and_train, path, bench.device)
        table.to_csv(path, index=False)
        yield from _rows(bench, f"read_table, {read} rows", setup, _read, path)
