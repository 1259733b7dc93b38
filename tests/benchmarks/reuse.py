"""What the cache of features saves, and how small fits fare on a busy CPU."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from measuring import draw, published, ratio, seconds

import cbmlib
from cbmlib._features.backbones import Backbone
from cbmlib._features.preprocessing import CHUNK
from cbmlib._features.pretrained import create_backbone
from cbmlib.settings import TrainingSettings
from cbmlib.training.fit import fit

RECIPE = "the recipe on DINOv2-small at 224 px"


@contextmanager
def empty_cache():
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, CBMLIB_CACHE=folder):
        yield Path(folder)


def command(*words, check=True):
    words = [sys.executable, "-m", "cbmlib", *map(str, words)]
    subprocess.run(words, cwd=Path(cbmlib.__file__).parents[1], capture_output=True, check=check)


def commands(bench):
    published("breast")
    size = bench.size(28, 224, 224)
    targets = {"second, another seed": "<= 0.333", "five folds": "<= 1.5"}
    times = {side: [] for side in ["first", *targets, "with a wrong method"]}
    for _ in range(bench.size(1, 2, 3)):
        with empty_cache() as folder:
            train = ["train", "breast", "--labeled", 0.1, "--setting", f"image_size={size}"]
            for seed, side in enumerate(["first", "second, another seed"]):
                words = [*train, "--device", bench.device, "--seed", seed, "--out", folder / side]
                times[side].append(seconds(command, *words))
            wrong = [*train, "--method", "wrong", "--out", folder / "wrong"]
            times["with a wrong method"].append(seconds(partial(command, check=False), *wrong))
        with empty_cache() as folder:
            words = [*train, "--device", bench.device, "--folds", 5, "--out", folder / "folds"]
            times["five folds"].append(seconds(command, *words))
    for side, own in times.items():
        against = ratio(own, times["first"]) if side in targets else None
        target = targets.get(side, "")
        setup = f"{RECIPE}, 252 images, a new process each time"
        yield bench.row("cbmlib train", "breast", side, "s", own, setup, against, target, "float32")


def study(bench):
    """With the features in the cache, against the imports that no such command can do without."""
    published("breast")
    imports = "import torch, sklearn.linear_model, transformers.models.dinov2.modeling_dinov2"
    train = ["train", "breast", "--roi", "click", "--labeled", 0.1, "--folds", bench.size(2, 5, 5)]
    train += ["--positive", "malignant", "--setting", f"image_size={bench.size(28, 224, 224)}"]
    times = {"imports": [], "five folds": [], "second report": []}
    with empty_cache() as folder:
        train += ["--device", bench.device]
        command(*train, "--out", folder / "first")
        command(*(report := ["report", folder / "first", "--out", folder / "page.html"]))
        for seed in range(1, bench.size(2, 4, 4)):  # other folds, and so other locators
            times["imports"].append(seconds(subprocess.check_call, [sys.executable, "-c", imports]))
            words = [*train, "--seed", seed, "--out", folder / str(seed)]
            times["five folds"].append(seconds(command, *words))
            times["second report"].append(seconds(command, *report))
    setup = f"{RECIPE}, 252 images, a tenth with labels and clicks, a new process each time"
    for side, own in times.items():
        against = () if side == "imports" else (ratio(own, times["imports"]), "<= 2.5")
        yield bench.row("a study", "breast", side, "s", own, setup, *against, precision="float32")


def passes(bench):
    """A count and no time, so a small backbone will do."""
    data = draw(published("breast", roi="click"), bench.size(40, 252, 252))
    network = torch.nn.Conv2d(3, 8, 2, 2)
    maps_gb, forward = len(data) * 8 * 32 * 32 * 4 / 1e9, Backbone.forward
    for share in bench.size([0.9], [1.2, 0.9, 0.5], [1.2, 0.9, 0.5]):
        with (
            empty_cache(),
            mock.patch.dict(os.environ, CBMLIB_CACHE_GB=str(share * maps_gb)),
            mock.patch.object(Backbone, "forward", autospec=True, side_effect=forward) as spy,
        ):
            options = {"crop": False, "backbone": network, "image_size": 64, "progress": False}
            cbmlib.cross_validate(data, labeled=0.1, device=bench.device, **options)
        each = sum(len(call.args[1]) for call in spy.call_args_list) / len(data)
        side, setup = f"a cache of {share:.0%} of the maps", "five folds of the recipe with clicks"
        target = "<= 2" if share >= 0.9 else ""
        yield bench.row(
            "passes an image", "breast", side, "", [each], setup, None, target, "float32"
        )


def first_run(bench):
    """Timed after the imports. The bare pass gets a loaded network and ready images."""
    data, size = published("breast"), bench.size(28, 224, 224)
    backbone = create_backbone("facebook/dinov2-small", TrainingSettings(image_size=size))
    backbone.move_to(bench.device)
    images = torch.randn(len(data), 3, size, size, device=bench.device)

    @torch.no_grad()
    def bare():
        for batch in images.split(CHUNK):
            backbone.network(batch).last_hidden_state.sum().item()

    def recipe():
        train, val, test = data.split_and_hide(0.1, seed=1)
        with empty_cache():
            settings = {"image_size": size, "device": bench.device, "progress": False}
            fit(train, val, **settings).evaluate(test)

    bare_times, own = np.transpose(
        [(seconds(bare), seconds(recipe)) for _ in range(bench.size(1, 3, 3))]
    )
    row = partial(
        bench.row, "a first run", "breast", setup=f"{RECIPE}, 252 images", precision="float32"
    )
    yield row("bare backbone", "s", bare_times)
    yield row("fit and evaluate", "s", own, ratio=ratio(own, bare_times), target="<= 1.25")


def busy_machine(bench):
    train, val, _ = published("breast").split_and_hide(0.1, seed=1)
    settings = {"frozen": True, "image_size": 128, "epochs": bench.size(1, 10, 10)}
    small_fit = partial(fit, train, val, method="sscbm", device="cpu", progress=False, **settings)
    small_fit()  # fills the cache
    setup = "SSCBM on cached ResNet-18 features at 128 px, ten epochs"
    for machine, others in [("quiet", 0), ("busy", torch.get_num_threads())]:
        with ExitStack() as stack:
            for _ in range(others):
                spinning = subprocess.Popen([sys.executable, "-c", "while True: pass"])
                stack.callback(spinning.kill)
            with mock.patch("cbmlib._features.devices.one_thread", nullcontext):
                every = [seconds(small_fit) for _ in range(3)]
            one = [seconds(small_fit) for _ in range(3)]
        row = partial(
            bench.row, f"a small fit, {machine}", "breast", setup=setup, precision="float32"
        )
        yield row("all threads", "s", every)
        yield row("one thread", "s", one, ratio=ratio(one, every))


def sixteen_bits(bench):
    """The recipe's scores in each precision. A CPU without bfloat16 emulates it, slowly."""
    data, size = draw(published("breast"), bench.size(60, 252, 252)), bench.size(28, 224, 224)
    setup, probabilities = f"{RECIPE}, 10% of the labels, five seeds", {}
    for precision in ("float32", "bfloat16"):
        scores, settings = [], {"image_size": size, "precision": precision, "device": bench.device}
        for seed in range(5):
            train, val, test = data.split_and_hide(0.1, seed)
            model = fit(train, val, seed=seed, progress=False, **settings)
            scores.append(model.evaluate(test))
            probabilities[precision, seed] = model.class_probabilities(test)
        for metric in ("concept_auroc", "class_auroc"):
            values = [100 * each[metric] for each in scores]
            yield bench.row(metric, "breast", precision, "%", values, setup, precision=precision)
    shifts = [
        100 * np.abs(probabilities["bfloat16", s] - probabilities["float32", s]).max()
        for s in range(5)
    ]
    yield bench.row(
        "largest change of p(class)",
        "breast",
        "bfloat16",
        "points",
        shifts,
        setup,
        precision="bfloat16",
    )
