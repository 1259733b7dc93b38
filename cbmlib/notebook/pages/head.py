"""A model's class head as numbers, from which `head.js` computes the diagnosis in a browser."""

import itertools
import math
from dataclasses import asdict
from typing import Any

import numpy as np

from cbmlib.data.schema import MISSING
from cbmlib.errors import InputError
from cbmlib.methods.base import ConceptMethod
from cbmlib.reading import Reading

MAX_NUMBERS = 10_000_000  # of all the heads in a page, which is about 100 MB
_DECIMALS = 6
_TRIALS = 4
_TOLERANCE = 1e-3  # of a logit: above the rounding of 32 bits, and below what a page shows


def linear_heads(reading: Reading) -> list[dict[str, Any]] | None:
    """Each image's logits as `baseline + weights @ (bits - prevalence)`; None if they are not so.

    The head is measured and not read from its weights, so this holds for any method. Where all
    images have the same head, as in a CBM, the list has only one.
    """
    usual = reading.method.prevalence.cpu().numpy()
    predicted = reading.concept_probabilities()
    steps = np.vstack([0 * usual, np.eye(len(usual))])  # which no shift moves
    random = np.random.default_rng(0)
    values = [len(concept.choices) for concept in reading.schema]
    trials = reading.schema.to_bits(random.integers(values, size=(_TRIALS, len(values))))
    heads: list[tuple[np.ndarray, np.ndarray]] = []
    for row in range(len(reading)):
        case = reading.subset([row]).bare_head()
        tried = np.vstack([predicted[row], trials])
        logits = case.class_logits(tried[None])[0]
        surprises = _as_the_head_reads(tried, reading.method) - usual
        if heads and _gives(*heads[0], surprises, logits):
            heads.append(heads[0])
            continue
        _check_size((row + 1) * steps.shape[0] * len(reading.classes), len(reading))
        at_zero, *raised = case.class_logits(steps[None])[0]
        weights = (np.array(raised) - at_zero).T
        heads.append((at_zero + weights @ usual, weights))
        if not _gives(*heads[-1], surprises, logits):
            return None
    if all(head is heads[0] for head in heads):
        del heads[1:]
    return [{"baseline": _listed(start), "weights": _listed(weights)} for start, weights in heads]


def _as_the_head_reads(bits: np.ndarray, method: ConceptMethod) -> np.ndarray:
    shift = method.head_shift
    return method.layout.shifted(shift.new_tensor(bits), shift).cpu().numpy()


def tabled_heads(reading: Reading) -> list[dict[str, Any]]:
    """Each image's logits under every combination of answers, for a head that is not linear."""
    answers = [range(MISSING, len(concept.choices)) for concept in reading.schema]
    fitting = MAX_NUMBERS // (math.prod(map(len, answers)) * len(reading.classes))
    if fitting < len(reading):
        mend = f"Take at most {fitting} images with -n, or use" if fitting else "Use"
        raise InputError(
            "This model mixes its concepts before the diagnosis, so a page must store every "
            f"combination of findings, and they are too many. {mend} another method's model."
        )
    bits = reading.schema.to_bits(np.array(list(itertools.product(*answers))))
    cases = (reading.subset([row]) for row in range(len(reading)))
    return [{"table": _listed(case.class_logits(bits[None])[0])} for case in cases]


def model_for_page(reading: Reading, heads: list[dict[str, Any]]) -> dict[str, Any]:
    """What the script's `Head` takes."""
    schema = reading.schema
    method = reading.method
    return {
        "classes": list(map(str, reading.classes)),
        "concepts": [
            {
                "name": concept.name,
                "choices": concept.choices,
                "bits": [*range(span.start, span.stop)],
                "ordered": concept.ordered,
                "isLearned": concept.name not in reading.untaught,
            }
            for concept, span in zip(schema, schema.spans, strict=True)
        ],
        "groups": [each.nonzero().flatten().tolist() for each in method.layout.membership.T],
        "lean": reading.lean.tolist(),
        "headShift": method.head_shift.tolist(),
        "prevalence": reading.method.prevalence.tolist(),
        "decision": asdict(reading.decision),
        "slope": reading.calibration.slope,
        "intercepts": np.broadcast_to(
            reading.calibration.intercepts, len(reading.classes)
        ).tolist(),
        "diagnosisFrom": reading.diagnosis_from,
        "propagates": reading.propagates,
        "propagation": _propagation(reading),
        "seen": reading.concept_probabilities().tolist(),
        "heads": heads,
    }


def _propagation(reading: Reading) -> dict[str, Any] | None:
    """The mixture's logits. Its probabilities would be a number for each image, class and bit."""
    propagation = reading.propagation
    if not propagation:
        return None
    return {
        "classScores": propagation.class_scores.tolist(),
        "ofImage": propagation.of_image.tolist(),
        "ofClass": propagation.of_class.tolist(),
        "ofHead": propagation.of_head.tolist(),
        "overlap": _listed(propagation.overlap.cpu().double().numpy()),
        "errorRate": propagation.error_rate,
    }


def _gives(
    baseline: np.ndarray, weights: np.ndarray, surprises: np.ndarray, logits: np.ndarray
) -> bool:
    return np.allclose(baseline + surprises @ weights.T, logits, rtol=0, atol=_TOLERANCE)


def _check_size(numbers: int, images: int) -> None:
    if numbers > MAX_NUMBERS:
        raise InputError(
            f"The class heads of these {images} images are past a page's limit of "
            f"{MAX_NUMBERS:,} numbers. Take fewer images."
        )


def _listed(numbers: np.ndarray) -> Any:
    return numbers.round(_DECIMALS).tolist()
