"""`model.json`: what a saved model is, apart from its weights. Reading it needs no torch."""

import json
import math
from numbers import Real
from pathlib import Path
from typing import Any

from cbmlib._storage.migrations import upgrade_model
from cbmlib.data.schema import Concept, Schema
from cbmlib.errors import InputError
from cbmlib.settings import TrainingSettings

DESCRIPTION = "model.json"


def read_description(folder: Path) -> dict[str, Any]:
    """The checked content of a folder's `model.json`, in the present format."""
    path = folder / DESCRIPTION
    if not path.is_file():
        raise InputError(
            f"There is no saved model in {folder}: it has no {DESCRIPTION}. Give the folder that "
            "`model.save` or `cbmlib train --out` wrote."
        )
    damaged = f"{path} is damaged, or not cbmlib's"
    try:
        saved = upgrade_model(json.loads(path.read_bytes()), path)
        faults = _faults(saved)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{damaged}. Copy the whole folder again.") from error
    if faults:
        raise InputError(f"{damaged}: {'; '.join(faults)}. Copy the whole folder again.")
    return saved


def schema_of(saved: dict[str, Any]) -> Schema:
    return Schema(Concept(**concept) for concept in saved["concepts"])


def _faults(saved: dict[str, Any]) -> list[str]:
    """Values that would give wrong answers, and no error, if they were used."""
    try:
        training = TrainingSettings(**saved["training_settings"])
        schema = schema_of(saved)
    except InputError as error:
        return [str(error).rstrip(".")]
    preprocessing = saved["preprocessing"]
    classes = saved["classes"]
    mean, std, grey_range = (preprocessing[key] for key in ("mean", "std", "grey_range"))
    square = preprocessing["size"], preprocessing["resize"], preprocessing["zoom"]
    positive, threshold = (saved["decision"][key] for key in ("positive", "threshold"))
    slope, intercepts = (saved["calibration"][key] for key in ("slope", "intercepts"))
    holds = {
        "the calibration needs a slope above 0, and an intercept for each class": (
            _numbers([slope], 1)
            and slope > 0
            and (_numbers(intercepts, 1) or _numbers(intercepts, len(classes)))
        ),
        "the classes need two or more different names": (
            isinstance(classes, list)
            and all(isinstance(name, str | Real) for name in classes)
            and len(set(classes)) == len(classes) > 1
        ),
        "each concept needs a name": all(isinstance(name, str) for name in schema.names),
        "the preprocessing differs from the training settings": (
            square == (training.image_size, training.resize, training.zoom)
            and preprocessing["blank"] == training.blank
        ),
        "mean needs three numbers from 0 to 1": _numbers(mean, 3)
        and 0 <= min(mean) <= max(mean) <= 1,
        "grey_rule must be shared or per_image": preprocessing["grey_rule"]
        in ("shared", "per_image"),
        "std needs three numbers above 0": _numbers(std, 3) and min(std) > 0,
        "grey_range needs a level and a width": (
            grey_range is None or (_numbers(grey_range, 2) and grey_range[1] > 0)
        ),
        "the history must be a list of epochs": (
            isinstance(saved["history"], list)
            and all(isinstance(e, dict) for e in saved["history"])
        ),
        "the weights need a file's name and a checksum": isinstance(saved["weights"], str)
        and isinstance(saved["weights_sha256"], str),
        "trained_on and patients must be text": isinstance(saved["trained_on"], str)
        and isinstance(saved["patients"], str),
        "the positive class must be one of the classes": positive is None
        or set(positive if isinstance(positive, list) else [positive]) < set(range(len(classes))),
        "a threshold needs a positive class, and a value from 0 to 1": threshold is None
        or (positive is not None and _numbers([threshold], 1) and 0 <= threshold <= 1),
    }
    return [rule for rule, kept in holds.items() if not kept]


def _numbers(values: Any, count: int) -> bool:
    finite = (isinstance(value, Real) and math.isfinite(value) for value in values)
    return len(values) == count and all(finite)
