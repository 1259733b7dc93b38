"""One prediction, explained: the concepts, what each adds, and where each is seen."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cbmlib.features.preprocessing import Preprocessing
from cbmlib.reading import Reading


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """What `Model.explain` returns. It draws itself in a notebook.

    Attributes:
        image: The image, as (height, width, 3) bytes.
        classes: The probability of each class.
        concepts: One row a concept: its likeliest `value`; the `probability` that it is present
            or, if categorical, has that value; its `contribution` to the log-odds of the predicted
            class, against the concept's usual prevalence; and whether it was `corrected`.
    """

    image: np.ndarray
    classes: pd.Series
    concepts: pd.DataFrame
    _heatmaps: np.ndarray  # (K, H, W), over the square that the backbone saw
    _preprocessing: Preprocessing
    _untouched: pd.Series  # the classes before any correction
    _scored: list[str]  # for each concept, the value whose probability is given

    @property
    def prediction(self) -> str:
        return str(self.classes.idxmax())

    @property
    def maps(self) -> np.ndarray:
        """Where each concept is seen: (K, height, width) over the image, from 0 to 1."""
        return self._preprocessing.lay_over(self._heatmaps, *self.image.shape[:2])

    def __repr__(self) -> str:
        table = self.concepts.to_string(float_format="{:.2f}".format)
        return f"{self.prediction} ({self.classes.max():.1%})\n{table}"

    def _repr_html_(self) -> str:
        from cbmlib.pages.case import case_html  # the core needs no HTML until now

        cards = self.concepts.assign(scored=self._scored)
        return case_html(
            self.image, self.classes, cards, self._heatmaps, self._preprocessing, self._untouched
        )


def explain_case(
    case: Reading,
    corrections: np.ndarray,
    image: np.ndarray,
    bit_maps: np.ndarray,
    kind: str,
    preprocessing: Preprocessing,
) -> Explanation:
    """Explain the reading of one image under corrections (T,), given its maps (T, H, W)."""
    schema, probabilities = case.schema, case.concept_probabilities(corrections)[0]
    codes = schema.decide(probabilities)
    shown = [span.start + probabilities[span].argmax() for span in schema.spans]  # a bit each
    concepts = pd.DataFrame(
        {
            "value": [c.choices[k] for c, k in zip(schema, codes, strict=True)],
            "probability": probabilities[shown],
            "contribution": case.contributions(corrections)[0],
            "corrected": [not np.isnan(corrections[span]).all() for span in schema.spans],
        },
        index=pd.Index(schema.names, name="concept"),
    )
    classes = pd.Series(case.class_probabilities(corrections)[0], case.classes)
    # As in HyperCBM's Fig. 3, Grad-CAM fades with the concept's score.
    heatmaps = bit_maps[shown] * (probabilities[shown, None, None] if kind == "gradcam" else 1)
    untouched = pd.Series(case.class_probabilities()[0], case.classes)
    values_of_bits = [value for concept in schema for value in concept.values or ["present"]]
    scored = [values_of_bits[bit] for bit in shown]
    return Explanation(image, classes, concepts, heatmaps, preprocessing, untouched, scored)
