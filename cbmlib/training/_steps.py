"""The steps of `fit` that are not about learning: checks, the progress bar and the guards."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np
import psutil
import torch

from cbmlib._features.arrays import LARGE, check_disk
from cbmlib._features.backbones import Backbone
from cbmlib._features.devices import (
    choose_device,
    exact_convolutions,
    memory_advice,
    one_thread,
    private_random_state,
    seed_on,
)
from cbmlib._features.pretrained import create_backbone
from cbmlib._features.progress import progress_bar
from cbmlib._guards.novelty import SAMPLE
from cbmlib._guards.provenance import Provenance
from cbmlib._guards.source import Source, as_source, with_findings_of
from cbmlib._images.pixels import GreyRange, shared_range
from cbmlib._memo import remembered
from cbmlib._storage.record import TrainingRecord
from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING
from cbmlib.errors import InputError
from cbmlib.methods import METHODS
from cbmlib.methods.base import ConceptMethod, Method
from cbmlib.metrics.clinical import Decision, plan_decision
from cbmlib.model import Model
from cbmlib.training._arguments import Plan
from cbmlib.training._inputs import Splits
from cbmlib.training.loop import Trainer
from cbmlib.training.state import TrainingState
from cbmlib.training.threshold import pooled

_TEXTURES = 12  # images, by whose pixels a model knows what its own look like
_BESIDE_THE_SUMMARIES = 2e9  # bytes, for torch and the regressions


def check_data(
    plan: Plan,
    train: Dataset,
    val: Dataset | None,
    transfer_from: Dataset | Source | None,
    progress: bool,
) -> Splits:
    """Refuse images that cannot be trained on, and put `val` in the terms of `train`."""
    train = with_findings_of(transfer_from, train)
    source = as_source(transfer_from, [train, *filter(None, [val])], progress)
    _check_labels(train, plan.method, source.matched if source else ())
    val = val.recoded(train.schema, train.classes) if val is not None and len(val) else None
    return Splits(train, val, progress, source)


def check_decision(splits: Splits, positive: object, sensitivity: float | None) -> Decision:
    """Refuse a positive class or a sensitivity that these images cannot serve."""
    decision = plan_decision(positive, sensitivity, splits.train.classes)
    if sensitivity:
        everyone = pooled(splits.train, splits.val)
        decision.check_support(everyone.labels, everyone.patient_ids)
    return decision


@contextmanager
def seeded_on(name: str | torch.device | None, plan: Plan) -> Iterator[torch.device]:
    """Choose the device and seed torch. Afterwards, the caller has its own random numbers back."""
    device = choose_device(name)
    settings = plan.training
    advice = memory_advice(settings.batch_size, settings.image_size)
    with private_random_state(device), exact_convolutions(device), advice:
        seed_on(device, settings.seed)
        yield device


def build_backbone(plan: Plan, train: Dataset, device: torch.device, grey_rule: str) -> Backbone:
    """The backbone on its device, set to show images in the greys of the training set."""
    create = partial(create_backbone, plan.backbone, plan.training)
    if plan.training.frozen:
        backbone = copy(remembered((plan.backbone, plan.training, device), create))
        backbone.stays_frozen = True
    else:
        backbone = create()
    greys = _greys_of(train) if grey_rule == "shared" else None
    backbone.preprocessing = replace(backbone.preprocessing, grey_range=greys, grey_rule=grey_rule)
    backbone.move_to(device)
    seed_on(device, plan.training.seed)  # the same layers next, however the backbone was built
    return backbone


def check_room(backbone: Backbone, method: Method, count: int, plan: Plan) -> None:
    """Refuse a training set whose features cannot be held, before any are computed."""
    if not (plan.training.frozen or method.fits_bottleneck_first):
        return
    with torch.no_grad():
        one = method.condense(torch.zeros(1, *backbone.shape, device=backbone.device))
    check_disk(size := count * one.nbytes)
    memory = psutil.virtual_memory().total
    if method.fits_bottleneck_first and size > max(LARGE, memory - _BESIDE_THE_SUMMARIES):
        raise InputError(
            f"The recipe needs about {(size + _BESIDE_THE_SUMMARIES) / 1e9:.0f} GB of memory for "
            f"{count:,} images, and this machine has {memory / 1e9:.0f}. Set depths=1, which "
            "reads one layer of a transformer and not three, or train on fewer images."
        )


def _greys_of(train: Dataset) -> GreyRange | None:
    """The range of the training images alone, or a test image could change what they look like."""
    if train.grey_window:
        return train.grey_range
    extents = {name: ends for name, ends in zip(train.ids, train.grey_extents, strict=True) if ends}
    greys = shared_range(train.grey_extents)
    if greys and len(extents) > 2:
        widest = max(extents, key=lambda name: np.ptp(extents[name]))
        others = shared_range(ends for name, ends in extents.items() if name != widest)
        if others and others.width < greys.width:
            raise InputError(
                f"The image {widest} uses more bits than all other training images, which would "
                "make those look dark. Export it as they were, leave it out, or give the dataset "
                "a `grey_window`."
            )
    return greys


def record_of(plan: Plan, splits: Splits, state: TrainingState) -> TrainingRecord:
    train = splits.train
    provenance = Provenance.of(splits.train, splits.val)
    if source := splits.source:
        provenance = provenance.with_source(source.data, list(source.matched), train)
    return TrainingRecord(
        plan.method, plan.training, train.classes, state.history, provenance, train.ids
    )


def with_bar(
    epochs: Iterator[None], name: str, trainer: Trainer, state: TrainingState
) -> Iterator[None]:
    """Pass the epochs on, and show their losses in a progress bar."""
    total = trainer.settings.epochs * len(trainer.stages)
    done = len(state.history)
    with progress_bar(
        None, trainer.splits.show_bar, desc=name, total=total, initial=done, unit="epoch"
    ) as bar:
        for _ in epochs:
            bar.set_postfix({k: v for k, v in state.history[-1].items() if "loss" in k}, False)
            bar.update()
            yield
        bar.total = bar.n  # stopping early is no failure


def fit_novelty(model: Model, trainer: Trainer) -> None:
    train = trainer.splits.train
    rows = np.sort(np.random.default_rng(0).permutation(len(train))[:SAMPLE])
    vectors = torch.cat(
        [model.method.channel_means(maps).cpu() for maps in trainer.train.maps(rows)]
    )
    with one_thread():
        model.novelty.fit(vectors, torch.from_numpy(train.patient_ids[rows]))
    read = replace(model.backbone.preprocessing, blank="").read
    model.novelty.fit_texture(
        read(train.images[row]) for row in rows[:: len(rows) // _TEXTURES + 1]
    )


def _check_labels(train: Dataset, method: str, transferred: Collection[str]) -> None:
    if len(set(train.labels)) < 2:
        raise InputError("The training images must come from two or more classes. Add some.")
    if absent := [name for i, name in enumerate(train.classes) if i not in train.labels]:
        warnings.warn(
            f"No training image has the class {', '.join(map(str, absent))}, so the model cannot "
            "learn it. Add images of it to the training set.",
            stacklevel=4,
        )
    if not issubclass(METHODS[method], ConceptMethod):
        return
    if not (train.labeled.any() or transferred):
        raise InputError(
            f"No training image has a concept label, and {method} needs some. Label a few images, "
            "keep a larger share of the labels, or take method='blackbox'."
        )
    blank = np.flatnonzero((train.concepts == MISSING).all(axis=0))
    if unseen := [name for k in blank if (name := train.schema.names[k]) not in transferred]:
        warnings.warn(
            f"No training image has a label for {', '.join(unseen)}, which will be shown as not "
            "learned. Label some images, or leave them out.",
            stacklevel=4,
        )
