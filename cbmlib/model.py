"""A trained model: predict, explain, evaluate, save."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

import cbmlib
from cbmlib.data.dataset import Dataset, name_images
from cbmlib.data.folders import find_images
from cbmlib.data.images import ImageSource, fingerprint
from cbmlib.data.pixels import GreyRange
from cbmlib.data.schema import Schema, column_title
from cbmlib.errors import InputError, check_choice
from cbmlib.explanation import Explanation, explain_case, sights
from cbmlib.features.backbones import Backbone
from cbmlib.features.cache import cached_features
from cbmlib.features.devices import choose_device
from cbmlib.features.preprocessing import Preprocessing
from cbmlib.features.pretrained import rebuild_backbone
from cbmlib.location import COORDINATES, given_rois, marks_of
from cbmlib.methods import METHODS
from cbmlib.methods.base import ConceptMethod, Sizes
from cbmlib.methods.concepts import ConceptState
from cbmlib.methods.locator import Locator, Marks
from cbmlib.metrics import Scores, class_scores
from cbmlib.reading import Reading, check_finite
from cbmlib.settings import Settings, TrainingSettings
from cbmlib.storage import saved_model
from cbmlib.storage.description import schema_of

Images = Dataset | ImageSource | Sequence[ImageSource]


class Model:
    """A backbone and a method on top of it. Get one from `fit` or `load`.

    Where a function takes `images`, give a dataset, a file, a folder, an array, a PIL image, or a
    list of these. `corrections` maps concept names to values: `{"halo": True, "shape": "round"}`.

    `roi` tells a model that `locates` to look elsewhere: a click (x, y), a box (x0, y0, x1, y1) or
    a mask, in pixels of the image as it is displayed. For several images give a list, with None
    where the model is to find the place itself, or True for a dataset's own ROIs.
    """

    def __init__(
        self,
        backbone: Backbone,
        method_name: str,
        method_settings: Settings,
        training_settings: TrainingSettings,
        schema: Schema,
        classes: Sequence[str],
        has_rois: bool = False,
    ) -> None:
        self.backbone, self.method_name = backbone, method_name
        self.training_settings = training_settings
        self.schema, self.classes = schema, tuple(classes)
        sizes = Sizes(backbone.shape[0], schema, len(classes), backbone.depths, has_rois)
        self.method = METHODS[method_name](sizes, method_settings)
        self._history: list[dict[str, Any]] = []
        self._training_ids: Sequence[str] = ()
        self._trained_on: set[str] = set()  # fingerprints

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
    def history(self) -> pd.DataFrame:
        """The terms of the training and validation loss, one row an epoch.

        The column `kept` marks the epoch whose weights the model has.
        """
        return pd.DataFrame(self._history)

    @property
    def pseudo_labels(self) -> pd.DataFrame | None:
        """The latest guesses for the training set's missing labels, NaN where a label was given.

        None if the method makes none. They are not saved.
        """
        guesses = getattr(self.method, "pseudo_labels", None)
        if guesses is None:
            return None
        index = pd.Index(self._training_ids, name="image")
        return pd.DataFrame(guesses.cpu().numpy().copy(), index, self.schema.bit_names)

    def to(self, device: str | torch.device) -> Model:
        """Move to a device, and return the same model."""
        self.backbone.place(choose_device(device))
        self.method.to(self.backbone.device)
        return self

    def feature_maps(self, images: Images, condensed: bool = False) -> Iterator[Tensor]:
        """The backbone's output, in chunks of (n, C, H, W), or only what the method keeps of it."""
        self.method.eval()
        precision = getattr(torch, self.training_settings.prediction_precision)
        condense = self.method.condense if condensed else None
        sources = _listed(images)[0]
        chunks = cached_features(sources, self.backbone, precision, condense, self.locates)
        return (torch.from_numpy(chunk).to(self.backbone.device) for chunk in chunks)

    def _marked_maps(self, images: Images, roi: Any) -> Iterator[tuple[Tensor, Marks | None]]:
        """Each chunk of feature maps, with the ROIs that were given for it."""
        sources, start = _listed(images)[0], 0
        if roi is not None:
            self._locator()
            rois = given_rois(roi, images, len(sources))
            every = [
                part.to(self.backbone.device) for part in marks_of(rois, sources, self.backbone)
            ]
        for features in self.feature_maps(sources):
            rows, start = slice(start, start + len(features)), start + len(features)
            yield features, None if roi is None else Marks(*(part[rows] for part in every))

    def _locator(self) -> Locator:
        if self.method.locator is None:
            raise InputError(
                "This model has not learned where to look. Train the recipe on images of which "
                "some have an ROI."
            )
        return self.method.locator

    def locate(self, images: Images) -> pd.DataFrame:
        """Where the model looks: `image`, the point `x`, `y`, and the box `x0`, `y0`, `x1`, `y1`.

        They are pixels of the image as it is displayed. It finds one place in every image, even in
        one that has no lesion.
        """
        locator, (sources, names) = self._locator(), _listed(images)
        found = torch.cat([locator(maps).coordinates() for maps in self.feature_maps(sources)])
        preprocessing = self.backbone.preprocessing
        rows = [
            preprocessing.in_pixels(points, *preprocessing.read(source).shape[:2])
            for points, source in zip(found.cpu().numpy(), sources, strict=True)
        ]
        table = pd.DataFrame(rows, columns=COORDINATES)
        table.insert(0, "image", list(names))
        return table

    @torch.no_grad()
    def read(self, images: Images, roi: Any = None) -> Reading:
        """Run the backbone once, and keep the concepts for questions and corrections."""
        return self._read(images, roi, labeled=True)

    def _read(self, images: Images, roi: Any, labeled: bool) -> Reading:
        method, labels, truth = self.concept_method(), None, None
        if labeled and isinstance(images, Dataset):
            images = images.recoded(self.schema, self.classes)
            labels, truth = images.labels, images.concepts
        if roi is None:
            seen = self.feature_maps(images, condensed=True)
        else:
            seen = (method.look(*marked) for marked in self._marked_maps(images, roi))
        state = ConceptState(*map(torch.cat, zip(*map(method.encode, seen), strict=True)))
        return Reading(method, state, self.schema, self.classes, _listed(images)[1], labels, truth)

    @torch.no_grad()
    def predict(
        self, images: Images, corrections: Mapping[str, object] | None = None, roi: Any = None
    ) -> pd.DataFrame:
        """One row an image: `image`, `prediction`, `p(<class>)` and the concepts' probabilities.

        A categorical concept has a column `<concept>=<value>` for each value.
        """
        (sources, names), concepts = _listed(images), {}
        images = images if isinstance(images, Dataset) else sources  # a folder is listed once
        if self.has_concepts or corrections or roi is not None:
            bits = self._bits(corrections)
            reading = self._read(images, roi, labeled=False)
            classes = reading.class_probabilities(bits)
            probabilities = reading.concept_probabilities(bits).T
            concepts = dict(zip(self.schema.bit_names, probabilities, strict=True))
        else:
            classes = self.class_probabilities(images)
        columns: dict[str, Any] = {"image": list(names)}
        columns["prediction"] = [self.classes[best] for best in classes.argmax(axis=1)]
        columns |= {f"p({name})": p for name, p in zip(self.classes, classes.T, strict=True)}
        columns |= {column_title(name, columns): p for name, p in concepts.items()}
        return pd.DataFrame(columns)

    @torch.no_grad()
    def class_probabilities(self, images: Images) -> np.ndarray:
        """(N, L), in the order of `classes`."""
        chunks = self.feature_maps(images, condensed=True)
        logits = torch.cat([self.method(features) for features in chunks])
        return check_finite(logits).cpu().double().softmax(dim=1).numpy()

    def explain(
        self,
        image: ImageSource,
        corrections: Mapping[str, object] | None = None,
        maps: str | None = None,
        roi: Any = None,
    ) -> Explanation:
        """One image's concepts, what each adds to the diagnosis, and where each is seen.

        `maps` is the recipe's own "evidence", "gradcam", or cosine "alignment". By default it is
        the first of these that the method has. The first two fade with the concept's probability.
        """
        bits, (sources, names) = self._bits(corrections), _listed(image)
        if len(sources) > 1:
            raise InputError(f"explain takes one image, not {len(sources)}. Call it for each.")
        method = self.concept_method()
        features, marks = next(self._marked_maps(image, roi))
        with torch.no_grad():
            state = method.encode(method.look(features, marks))
        case = Reading(method, state, self.schema, self.classes, names)
        preprocessing = self.backbone.preprocessing
        sight = sights(method, features, maps, marks)[0]
        return explain_case(case, bits, preprocessing.read(sources[0]), sight, preprocessing)

    def evaluate(self, data: Dataset, roi: Any = None) -> Scores:
        """Metric name to a number in 0..1, over the whole of `data`, with the no-image floors."""
        if not isinstance(data, Dataset):
            raise InputError("evaluate needs a dataset with labels. For bare images, use predict.")
        if self.has_concepts or roi is not None:
            scores = self.read(data, roi).scores()
        else:
            labels = data.recoded(self.schema, self.classes).labels
            scores = class_scores(labels, self.class_probabilities(data))
        scores.notes += self.warn_if_trained_on(data)
        return scores

    def warn_if_trained_on(self, data: Dataset) -> list[str]:
        """Warn of images that training saw, under any name, and return that warning in a list."""
        pairs = zip(data.ids, data.images, strict=True)
        shared = [name for name, image in pairs if fingerprint(image) in self._trained_on]
        if not shared:
            return []
        message = (
            f"The model was trained on {len(shared)} of these {len(data)} images, such as "
            f"{Path(str(shared[0])).name}, which flatters the scores."
        )
        warnings.warn(message, stacklevel=3)
        return [message]

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write the model to a folder. A model that is there already is kept unless `overwrite`."""
        description = {
            "cbmlib_version": cbmlib.__version__,
            "method": self.method_name,
            "classes": self.classes,
            "concepts": [asdict(concept) for concept in self.schema],
            "preprocessing": asdict(self.backbone.preprocessing),
            "method_settings": asdict(self.method.settings),
            "training_settings": asdict(self.training_settings),
            "backbone": self.backbone.blueprint,
            "locates": self.locates,
            "history": self._history,
            "trained_on": " ".join(sorted(self._trained_on)),
        }
        folder = Path(path).expanduser()
        saved_model.write_model(folder, description, self._weights().state_dict(), overwrite)

    def _weights(self) -> nn.Module:
        return nn.ModuleDict({"backbone": self.backbone, "method": self.method})

    def concept_method(self) -> ConceptMethod:
        """The method, for what a black box cannot do."""
        if not isinstance(self.method, ConceptMethod):
            raise InputError(
                "A black box has no concepts to show or correct. Train with another method."
            )
        return self.method

    def _bits(self, corrections: Mapping[str, object] | None) -> np.ndarray:
        self.concept_method()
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
    saved, weights = saved_model.read_model(Path(path).expanduser())
    try:
        check_choice("method", saved["method"], METHODS)
        preprocessing = Preprocessing(**saved["preprocessing"])
        if preprocessing.grey_range:
            preprocessing = replace(preprocessing, grey_range=GreyRange(*preprocessing.grey_range))
        own = METHODS[saved["method"]].Settings(**saved["method_settings"])
        training = TrainingSettings(**saved["training_settings"])
        schema = schema_of(saved)
        with torch.random.fork_rng([]):
            network = rebuild_backbone(saved["backbone"], preprocessing, backbone)
            classes, has_rois = saved["classes"], saved["locates"]
            model = Model(network, saved["method"], own, training, schema, classes, has_rois)
        model._history, model._trained_on = saved["history"], set(saved["trained_on"].split())
        model._weights().eval().load_state_dict(weights)
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(
            f"The model in {path} does not fit together: {str(error)[:300]}\nIt may be damaged, "
            "come from a later cbmlib, or need the backbone that it was trained on."
        ) from error
    return model.to(choose_device(device))


def _listed(images: Images) -> tuple[Sequence[ImageSource], Sequence[str]]:
    """The images one by one, and their names."""
    if isinstance(images, Dataset):
        sources, names = images.images, images.ids
    else:
        stack = isinstance(images, np.ndarray) and images.ndim == 4
        given: Any = [images] if isinstance(images, ImageSource) and not stack else images
        sources = [
            found
            for item in given
            for found in (find_images([item]) if isinstance(item, str | Path) else [item])
        ]
        names = name_images(sources)
    if not len(sources):
        raise InputError("There are no images to look at. Give at least one.")
    return sources, names
