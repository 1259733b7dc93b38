"""A trained model: predict, explain, evaluate, save."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from cbmlib._features.arrays import gather
from cbmlib._features.backbones import Backbone
from cbmlib._features.cache import cached_features
from cbmlib._features.devices import choose_device
from cbmlib._guards.novelty import NO_DIAGNOSIS, Novelty, warn_of_unfamiliar
from cbmlib._images.decoding import ImageSource
from cbmlib._storage.record import TrainingRecord
from cbmlib._storage.saved_model import Parts, load_parts, save_parts
from cbmlib.adaptation import before_and_after, check_enough, recalibrate
from cbmlib.data.dataset import Dataset, Images, list_images
from cbmlib.errors import InputError, check_share
from cbmlib.explanation import Explanation, explain_case, heatmaps_of
from cbmlib.methods.base import ConceptMethod, Method
from cbmlib.methods.concepts import ConceptState
from cbmlib.methods.hooks import View
from cbmlib.methods.recipe.locator import Locator
from cbmlib.methods.recipe.propagation import ERROR_RATE, Propagation
from cbmlib.methods.recipe.rois import given_rois, location_table, rois_on_grid
from cbmlib.metrics import Scores
from cbmlib.metrics.calibration import Calibration
from cbmlib.metrics.clinical import Decision
from cbmlib.metrics.predictions import REVERSED, Predictions, by_unit, prediction_table
from cbmlib.reading import Reading, check_finite

Corrections = Mapping[str, object]
_MOST_FOR_EFFECTS = 100  # images


class Outputs(NamedTuple):
    """All that a model says of N images. A black box has no `concepts` and no `reading`."""

    names: Sequence[str]
    classes: np.ndarray  # (N, L) probabilities
    unfamiliar: np.ndarray  # (N,)
    withheld: np.ndarray  # (N,) the pictures of another kind, which get no diagnosis
    concepts: np.ndarray | None = None  # (N, T) probabilities, with any corrections in place
    reading: Reading | None = None  # before any correction


class Model:
    """A backbone and a method on top of it. Get one from `fit` or `load`.

    Where a function takes `images`, give a dataset, a file, a folder, an array, a PIL image, or a
    list of these. `corrections` maps concept names to values: `{"halo": True, "shape": "round"}`.

    `roi` tells a model that `locates` to look elsewhere: a click (x, y), a box (x0, y0, x1, y1) or
    a mask, in pixels of the image as it is displayed. For several images give a list, with None
    where the model is to find the place itself, or True for a dataset's own ROIs.

    With `propagate`, a correction also moves the other concepts. The default recipe does that
    unless you say False. A strict bottleneck and the papers' methods cannot.

    `predict` and `explain` give no diagnosis for a blank picture, noise or another kind of image
    than those of training, unless you say `diagnose_all`.
    """

    def __init__(
        self,
        backbone: Backbone,
        method: Method,
        record: TrainingRecord,
        decision: Decision | None = None,
        novelty: Novelty | None = None,
        calibration: Calibration | None = None,
    ) -> None:
        self.backbone = backbone
        self.method = method
        self.record = record
        self.decision = decision or Decision()
        self.novelty = novelty or Novelty(backbone.shape[0])  # which stays on the CPU
        self.calibration = calibration or Calibration()
        self.method_name = record.method_name
        self.training_settings = record.settings
        self.schema = method.sizes.schema
        self.classes = record.classes
        self.provenance = record.provenance

    def __repr__(self) -> str:
        state = "frozen" if self.training_settings.frozen else "fine-tuned"
        return f"<{self.method_name} on a {state} {self.backbone.blueprint['name']}>"

    @property
    def has_concepts(self) -> bool:
        """False for the black box."""
        return isinstance(self.method, ConceptMethod)

    @property
    def locates(self) -> bool:
        """Whether it has learned from ROIs to find the lesion."""
        return self.method.locator is not None

    @property
    def untaught(self) -> tuple[str, ...]:
        """The concepts that are shown as not learned, since no label or source taught them."""
        return self.provenance.untaught(self.schema)

    @property
    def history(self) -> pd.DataFrame:
        """The terms of the training and validation loss, one row an epoch.

        The column `kept` marks the epoch whose weights the model has.
        """
        return pd.DataFrame(self.record.history)

    @property
    def pseudo_labels(self) -> pd.DataFrame | None:
        """The latest guesses for the training set's missing labels, NaN where a label was given.

        None if the method makes none. They are not saved.
        """
        guesses = getattr(self.method, "pseudo_labels", None)
        if guesses is None:
            return None
        index = pd.Index(self.record.ids, name="image")
        return pd.DataFrame(guesses.cpu().numpy().copy(), index, self.schema.bit_names)

    def to(self, device: str | torch.device) -> Model:
        """Move to a device, and return the same model."""
        self.backbone.move_to(choose_device(device))
        self.method.to(self.backbone.device)
        return self

    @property
    def _precision(self) -> torch.dtype:
        return getattr(torch, self.training_settings.prediction_precision)

    def feature_maps(self, images: Images, condensed: bool = False) -> Iterator[Tensor]:
        """The backbone's output, in chunks of (n, C, H, W), or only what the method keeps of it."""
        self.method.eval()
        read = self.method.condensed if condensed else cached_features
        chunks = read(list_images(images)[0], self.backbone, self._precision)
        return (torch.from_numpy(chunk).to(self.backbone.device) for chunk in chunks)

    @torch.no_grad()
    def features(self, images: Images) -> np.ndarray:
        """The vector (N, D) that the bottleneck reads of each image, centred as in training."""
        sources = list_images(images)[0]
        chunks = (self.method.pool(each).cpu().numpy() for each in self._features(sources))
        return np.asarray(gather(chunks, len(sources)))

    def views(self, images: Images, roi: Any = None) -> Iterator[View]:
        """Each chunk of the feature maps that the method reads, and where it looks in them."""
        self.method.eval()
        sources = list_images(images)[0]
        grid_rois = None
        if roi is not None:
            self._locator()
            grid_rois = rois_on_grid(given_rois(roi, images, len(sources)), sources, self.backbone)
        return self.method.views(sources, self.backbone, self._precision, grid_rois)

    def _locator(self) -> Locator:
        if self.method.locator is None:
            raise InputError(
                "This model has not learned where to look. Train the recipe on images of which "
                "some have an ROI."
            )
        return self.method.locator

    def locate(self, images: Images) -> pd.DataFrame:
        """Find the lesion: `image`, the point `x`, `y`, and the box `x0`, `y0`, `x1`, `y1`.

        They are pixels of the image as it is displayed. It finds one place in every image, even in
        one that has no lesion.
        """
        locator = self._locator()
        sources, names = list_images(images)
        lesions = [locator(maps) for maps in self.feature_maps(sources)]
        return location_table(lesions, sources, names, self.backbone.preprocessing)

    def read(
        self,
        images: Images,
        roi: Any = None,
        propagate: bool | None = None,
        error_rate: float | None = None,
    ) -> Reading:
        """Run the backbone once, and keep the concepts for questions and corrections.

        `error_rate` is the share of the expert's answers that the recipe expects to be wrong. By
        default it is 0.05, or 0 if it has learned from several readers how they really answer.
        """
        self.concept_method()
        check_share("The expert's error rate", error_rate or 0)
        data = images.recoded(self.schema, self.classes) if isinstance(images, Dataset) else None
        chunks = self._features(images, roi)
        names = list_images(images)[1]
        reading = self._reading(chunks, names, propagate, error_rate)
        if data is None:
            return reading
        return replace(reading, labels=data.labels, truth=data.concepts, readings=data.all_readings)

    def _features(self, images: Images, roi: Any = None) -> Iterator[Tensor]:
        if roi is None:
            return self.feature_maps(images, condensed=True)
        return map(self.method.condense_at, self.views(images, roi))

    @torch.no_grad()
    def _reading(
        self,
        chunks: Iterable[Tensor],
        names: Sequence[str],
        propagate: bool | None = None,
        error_rate: float | None = None,
    ) -> Reading:
        method = self.concept_method()
        has_side_channel = method.diagnosis_from == "image"
        if error_rate is None:
            error_rate = 0 if "readings" in self.provenance.counts else ERROR_RATE
        states = []
        factors = []
        for features in chunks:
            states.append(method.encode(features))
            if propagate or has_side_channel:
                factors.append(method.propagation(features, error_rate))
        state = ConceptState(*(torch.cat(parts) for parts in zip(*states, strict=True)))
        return Reading(
            method,
            state,
            self.schema,
            self.classes,
            names,
            decision=self.decision,
            propagation=Propagation.join(factors) if factors else None,
            untaught=self.untaught,
            diagnosis_from=method.diagnosis_from,
            propagates=has_side_channel if propagate is None else propagate,
            calibration=self.calibration,
        )

    @torch.no_grad()
    def outputs(
        self,
        images: Images,
        corrections: Corrections | list[Corrections] | None = None,
        roi: Any = None,
        propagate: bool | None = None,
        diagnose_all: bool = True,
    ) -> Outputs:
        """Read the features once, for `predict`, `class_probabilities` and `evaluate` alike."""
        sources, names = list_images(images)
        images = images if isinstance(images, Dataset) else sources  # a folder is listed once
        chunks = self._features(images, roi)
        means = []
        units = images.units if isinstance(images, Dataset) else None

        def noting_means() -> Iterator[Tensor]:
            for features in chunks:
                means.append(self.method.channel_means(features).cpu())
                yield features

        reading = concepts = None
        if self.has_concepts or corrections or propagate:
            bits = self._bits(corrections)
            if bits.ndim == 2 and len(bits) != len(names):
                raise InputError(f"{len(names)} images need as many corrections, not {len(bits)}.")
            reading = self._reading(noting_means(), names, propagate)
            classes = reading.class_probabilities(bits)
            concepts = reading.concept_probabilities(bits)
        else:
            logits = check_finite(torch.cat([self.method(each) for each in noting_means()]))
            classes = self.calibration.probabilities(logits.cpu().double().numpy(), None)
        unfamiliar, withheld = self._screen(torch.cat(means), sources, diagnose_all)
        classes = by_unit(classes, units, withheld)
        return Outputs(names, classes, unfamiliar, withheld, concepts, reading)

    def _screen(
        self, means: Tensor, sources: Sequence[ImageSource], diagnose_all: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which images are unfamiliar, and which get no diagnosis."""
        withheld = np.zeros(len(sources), dtype=bool)
        if not diagnose_all:
            read = replace(self.backbone.preprocessing, blank="").read
            withheld = self.novelty.foreign(means, map(read, sources))
        return self.novelty(means).numpy() | withheld, withheld

    def unfamiliar(self, images: Images) -> np.ndarray:
        """Say whether each of the N images has features unlike those of the training images.

        It catches another kind of image, and can miss a subtle shift. With fewer than 20 training
        images, it flags only blank pictures and noise.
        """
        return self.outputs(images, diagnose_all=False).unfamiliar

    def predict(
        self,
        images: Images,
        corrections: Corrections | list[Corrections] | None = None,
        roi: Any = None,
        propagate: bool | None = None,
        diagnose_all: bool = False,
    ) -> pd.DataFrame:
        """One row an image: `image`, `prediction`, `p(<class>)` and the concepts' probabilities.

        A categorical concept has a column `<concept>=<value>` for each value. `corrections` may be
        a list with one mapping for each image. A warning names the images that are `unfamiliar`.
        The row of another kind of picture is empty, and so is the column of an `untaught` concept.
        """
        return self.to_table(self.outputs(images, corrections, roi, propagate, diagnose_all))

    def to_table(self, outputs: Outputs) -> pd.DataFrame:
        """Lay outputs out as `predict` does, and warn of the unfamiliar images."""
        names, classes, unfamiliar, withheld, concepts, _ = outputs
        warn_of_unfamiliar(unfamiliar, withheld, names)
        predicted = self.decision(classes)
        table = prediction_table(
            names, self.classes, classes, predicted, self.schema, concepts, self.untaught
        )
        for title in table.columns[1:]:
            table[title] = table[title].mask(withheld)
        return table

    def class_probabilities(self, images: Images) -> np.ndarray:
        """The probability (N, L) of each class, in the order of `classes`, whatever the picture."""
        return self.outputs(images).classes

    def explain(
        self,
        image: ImageSource,
        corrections: Corrections | None = None,
        maps: str | None = None,
        roi: Any = None,
        propagate: bool | None = None,
        diagnose_all: bool = False,
    ) -> Explanation:
        """One image's concepts, what each adds to the diagnosis, and where each is seen.

        `maps` is the recipe's own "evidence", "gradcam", or cosine "alignment". By default it is
        the first of these that the method has. The first two fade with the concept's probability.
        """
        bits = self._bits(corrections)
        sources, names = list_images(image)
        if len(sources) > 1:
            raise InputError(f"explain takes one image, not {len(sources)}. Call it for each.")
        method = self.concept_method()
        view = next(self.views(image, roi))
        features = method.condense_at(view)
        case = self._reading([features], names, propagate)
        unfamiliar, withheld = self._screen(method.channel_means(features), sources, diagnose_all)
        if withheld.any():
            raise InputError(f"This image {NO_DIAGNOSIS}")
        warn_of_unfamiliar(unfamiliar, withheld, names)
        preprocessing = self.backbone.preprocessing
        saliency = heatmaps_of(method, view, maps)[0]
        return explain_case(case, bits, preprocessing.read(sources[0]), saliency, preprocessing)

    def effects(self, images: Images | None = None) -> pd.DataFrame:
        """What setting each concept's value does to each class's log-odds against the others.

        There is a row for each concept and value, and a column for each class. Each is measured
        from a case whose concepts all stand at their prevalence in training or, for the default
        recipe, from one with no answer. The model that `cross_validate` gives also has the columns
        `sd(<class>)`: the spread over the folds. The folds share their labels, so that is far less
        than an effect's uncertainty.

        In the default recipe, and in a CEM and its kin, an effect depends on the image. It is then
        the mean over up to 100 of the `images`, or by default the effect on the mean of the
        training images' features.
        """
        if images is not None:
            sources = list_images(images)[0]
            rows = np.random.default_rng(0).permutation(len(sources))[:_MOST_FOR_EFFECTS]
            return self.read([sources[row] for row in rows]).effects()
        self.method.eval()
        average = self.method.average_features(self.novelty.mean.to(self.backbone.device))
        reading = self._reading([average], ["the average image"])
        if reading.state.present.shape[-1] > 1 and not self.provenance.counts:
            raise InputError("This model knows no average image. Call effects(images).")
        table = reading.effects()
        if self.record.effect_spread is not None:
            table[[f"sd({name})" for name in self.classes]] = self.record.effect_spread
        return table

    def evaluate(self, data: Dataset, roi: Any = None, positive: object = None) -> Scores:
        """Metric name to a number in 0..1, with the no-image floors.

        Patients whom training saw are left out. If a class is named as `positive`, here or in
        `fit`, its clinical scores are among the metrics.
        """
        if not isinstance(data, Dataset):
            raise InputError("evaluate needs a dataset with labels. For bare images, use predict.")
        if isinstance(roi, list):  # so that they are left out with their images
            data = replace(data, rois=given_rois(roi, data, len(data)))
            roi = True if data.rois else None
        if self.provenance.is_validation(data):  # by which settings are chosen
            message = "These are the model's validation images. Their scores are not a test's."
            warnings.warn(message, stacklevel=2)
            return self.predictions(data, roi, positive).scores()
        new = self.provenance.unseen(data)
        scores = self.predictions(new, roi, positive).scores()
        if len(new) < len(data):
            scores.notes.append(
                f"Left out, since training saw them: {len(data) - len(new)} images."
            )
        return scores

    def predictions(self, data: Dataset, roi: Any = None, positive: object = None) -> Predictions:
        """The predictions beside the true labels, ready to be scored."""
        position = self.decision.about(positive, self.classes).positive
        data = data.recoded(self.schema, self.classes)
        _, classes, _, _, concepts, reading = self.outputs(data, roi=roi)
        lean = reading.lean if reading else 0.0
        return Predictions(data, classes, self.decision(classes), concepts, position, lean=lean)

    def adapt(
        self, local: Dataset, sensitivity: float | None = None, positive: object = None
    ) -> Model:
        """A new model, whose calibration and threshold are fitted to another clinic's cases.

        `local` needs only classes, in the mix that the clinic sees. The weights stay, so this
        cannot mend a poor AUROC. The new model's `adaptation` has the scores before and after.
        `sensitivity` and `positive` are as in `fit`, and by default this model's own.
        """
        if not isinstance(local, Dataset):
            raise InputError("adapt needs a dataset with classes, as from read_table.")
        if self.provenance.adapted:
            raise InputError(
                "This model is adapted already. Adapt the one that it was made from, with all of "
                "your local cases."
            )
        aim = self.decision.aimed_at(positive, sensitivity, self.classes)
        local = self.provenance.unseen(local).recoded(self.schema, self.classes)
        check_enough(local, aim)
        logits = np.log(self.class_probabilities(replace(local, units=None)).clip(min=1e-300))
        risks = self.calibration.probabilities(logits, local.units)
        before = Predictions(local, risks, self.decision(risks), positive=aim.positive)
        if before.is_worse_than_a_guess():
            raise InputError(
                f"{REVERSED} Check the local classes, since adapting cannot mend this."
            )
        calibration, decision = recalibrate(logits, local, aim)
        parts = deepcopy(self._parts())._replace(decision=decision, calibration=calibration)
        adapted = Model(*parts)
        adapted.provenance = self.provenance.with_local(
            local, before_and_after(logits, before, aim)
        )
        return adapted

    @property
    def adaptation(self) -> pd.DataFrame | None:
        """If `adapt` made this model, the local scores `before` and `after`, with 95% intervals.

        Each patient was scored after adapting to the other local patients alone.
        """
        adapted = self.provenance.adapted
        return pd.DataFrame(adapted["scores"], dtype=float) if adapted else None

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write the model to a folder. A model that is there already is kept unless `overwrite`."""
        save_parts(self._parts(), Path(path).expanduser(), overwrite)

    def _parts(self) -> Parts:
        record = replace(self.record, classes=self.classes, provenance=self.provenance)
        return Parts(
            self.backbone, self.method, record, self.decision, self.novelty, self.calibration
        )

    def concept_method(self) -> ConceptMethod:
        """The method, for what a black box cannot do."""
        if not isinstance(self.method, ConceptMethod):
            raise InputError(
                "A black box has no concepts to show or correct. Train with another method."
            )
        return self.method

    def _bits(self, corrections: Corrections | list[Corrections] | None) -> np.ndarray:
        self.concept_method()
        if isinstance(corrections, list):
            return np.stack([self._bits(c) for c in corrections]) if corrections else self._bits({})
        return self.schema.to_bits(self.schema.codes(corrections or {}))


def load(
    path: str | Path, *, backbone: nn.Module | None = None, device: str | None = None
) -> Model:
    """Read a saved model. It needs no network, and runs no code from the folder.

    Args:
        path: The folder that `Model.save` wrote.
        backbone: If the model was trained on your own module, another of the same kind.
        device: By default the best that there is.
    """
    return Model(*load_parts(Path(path).expanduser(), backbone)).to(choose_device(device))
