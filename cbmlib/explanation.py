"""One prediction, explained: the concepts, what each adds, and where each is seen."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from cbmlib._features.preprocessing import Preprocessing
from cbmlib.data.schema import NOT_LEARNED
from cbmlib.methods.base import ConceptMethod
from cbmlib.methods.hooks import View
from cbmlib.methods.recipe.rois import COORDINATES
from cbmlib.methods.saliency import concept_maps, kinds_of
from cbmlib.metrics.clinical import Decision
from cbmlib.reading import Reading


class Heatmaps(NamedTuple):
    """Where a model looked in one image. A corrected concept does not change it."""

    maps: np.ndarray  # (T, H, W)
    kind: str
    lesion: np.ndarray | None  # its point and box, as shares of the square's side


def heatmaps_of(method: ConceptMethod, view: View, kind: str | None) -> list[Heatmaps]:
    """Compute the heatmaps of each image in a view."""
    kind = kinds_of(method)[0] if kind is None else kind
    maps = concept_maps(method, view, kind)
    lesions = view.lesion.coordinates().cpu().numpy() if view.lesion else [None] * len(maps)
    return [Heatmaps(each, kind, lesion) for each, lesion in zip(maps, lesions, strict=True)]


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """What `Model.explain` returns. It draws itself in a notebook.

    Attributes:
        image: The image, as (height, width, 3) bytes.
        classes: The probability of each class.
        concepts: One row a concept: the `value` that is called, or "not learned"; the `probability`
            that it is present or, if categorical, has that value; its `contribution` to the
            log-odds of the predicted class, against its usual prevalence; and whether it was
            `corrected`.
        location: Where the model looked, as in `Model.locate`. None unless the model `locates`.
        beyond_concepts: The model's log-odds for the positive class, or else for the predicted
            one, less those of a strict bottleneck on the same findings. It is 0 in a strict
            bottleneck, and NaN in a CEM and its kin, whose embeddings carry the image.
    """

    image: np.ndarray
    classes: pd.Series
    concepts: pd.DataFrame
    location: pd.Series | None
    beyond_concepts: float
    _prediction: str
    _heatmaps: np.ndarray  # (K, H, W), over the square that the backbone saw
    _preprocessing: Preprocessing
    _untouched: tuple[str, float]  # the diagnosis before any correction; its probability or risk
    _scored: list[str]  # for each concept, the value whose probability is given
    _log_odds: np.ndarray  # of the diagnosis, as from `Reading.sums`
    _reads_values: bool
    _decision: Decision
    _before: np.ndarray  # each concept's `probability` before any correction
    _leans: bool

    @property
    def prediction(self) -> str:
        """The diagnosis: the likeliest class, unless the model has a threshold."""
        return self._prediction

    @property
    def maps(self) -> np.ndarray:
        """Each concept's heatmap over the image: (K, height, width), from 0 to 1."""
        return self._preprocessing.lay_over(self._heatmaps, *self.image.shape[:2])

    def __repr__(self) -> str:
        table = self.concepts.to_string(float_format="{:.2f}".format)
        if self._reads_values:
            _, of_head, total = self._log_odds
            table += f"\nBeyond the findings: {total - of_head:+z.2f} for {self.prediction}"
        return f"{self.prediction} ({self.classes.rename(str)[self.prediction]:.1%})\n{table}"

    def _repr_html_(self) -> str:
        from cbmlib.notebook.pages.case import case_html  # the core needs no HTML until now

        return case_html(self)


def explain_case(
    case: Reading,
    corrections: np.ndarray,
    image: np.ndarray,
    saliency: Heatmaps,
    preprocessing: Preprocessing,
) -> Explanation:
    """Explain the reading of one image under corrections (T,)."""
    schema = case.schema
    probabilities = case.concept_probabilities(corrections)[0]
    codes = schema.decide(probabilities, case.lean)
    shown = [  # a bit each
        span.start + (0 if concept.binary else code)
        for concept, span, code in zip(schema, schema.spans, codes, strict=True)
    ]
    concepts = pd.DataFrame(
        {
            "value": [c.choices[k] for c, k in zip(schema, codes, strict=True)],
            "probability": probabilities[shown],
            "contribution": case.contributions(corrections)[0],
            "corrected": [not np.isnan(corrections[span]).all() for span in schema.spans],
        },
        index=pd.Index(schema.names, name="concept"),
    )
    is_unknown = concepts.index.isin(case.untaught) & ~concepts["corrected"]
    concepts.loc[is_unknown, "value"] = NOT_LEARNED
    concepts.loc[is_unknown, "probability"] = np.nan
    classes = pd.Series(case.class_probabilities(corrections)[0], case.classes)
    # As in HyperCBM's Fig. 3, a map fades with the concept's score.
    fading = 1 if saliency.kind == "alignment" else probabilities[shown, None, None]
    heatmaps = saliency.maps[shown] * fading
    location = None
    if saliency.lesion is not None:
        location = pd.Series(
            preprocessing.in_pixels(saliency.lesion, *image.shape[:2]), COORDINATES
        )
    before = case.class_probabilities()[0]
    first, now = (int(case.decision(each)) for each in (before, classes.to_numpy()))
    told = first if case.decision.threshold is None else np.array(case.decision.positive)
    prediction = str(case.classes[now])
    untouched = (str(case.classes[first]), before[told].sum())
    values_of_bits = [value for concept in schema for value in concept.values or ["present"]]
    scored = [values_of_bits[bit] for bit in shown]
    return Explanation(
        image,
        classes,
        concepts,
        location,
        beyond_concepts=float(case.beyond_concepts(corrections)[0]),
        _prediction=prediction,
        _heatmaps=heatmaps,
        _preprocessing=preprocessing,
        _untouched=untouched,
        _scored=scored,
        _log_odds=case.sums(corrections)[0],
        _reads_values=case.diagnosis_from != "probabilities",
        _decision=case.decision,
        _leans=bool(case.lean.any()),
        _before=case.concept_probabilities()[0, shown],
    )
