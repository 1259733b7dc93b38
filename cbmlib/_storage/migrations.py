"""Bring what was stored in formats 1 to 3 to the present format. No other module knows of them.

Each loader calls its function here once. That fills in every key, so no reader needs a default.
"""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from cbmlib.errors import InputError
from cbmlib.settings import Settings, TrainingSettings
from cbmlib.settings.methods import BUILT_IN

FORMAT_VERSION = 4  # of models, checkpoints, run.json and held-out results

Saved = dict[str, Any]

# What was done before these settings existed.
_FIRST_SETTINGS = {"schedule": "constant", "keep": "best"}
_FIRST_RECIPE = {"side_channel": "hidden", "crop": False}
# The recipe's bottleneck in format 1 was one linear layer, which is today's with zeros in these.
_MIXTURE = ("probe_weight", "probe_bias", "of_class", "of_class_score")
_RESULTS_SINCE_3 = (
    *("regressed", "looked_up", "with_covariates"),
    *("answered", "contributions", "threshold_patients"),
)


def upgrade_model(saved: Saved, path: Path) -> Saved:
    """The content of a `model.json`."""
    version = _version(saved, path)
    if version == 1:
        saved |= {"weights_sha256": "", "trained_on": "", "patients": "", "counts": {}}
        saved |= {"locates": False, "decision": {}, "effect_spread": None}
        saved["preprocessing"] = {"zoom": 1.0, "grey_range": None} | saved["preprocessing"]
        saved["preprocessing"] |= {"format_1": True, "blank": ""}
        saved["training_settings"] = _FIRST_SETTINGS | saved["training_settings"]
        if saved["training_settings"]["frozen"]:
            saved["training_settings"]["precision"] = "auto"  # it had no effect then
    if version <= 3:
        per_image = saved["preprocessing"].pop("format_1")
        saved["preprocessing"]["grey_rule"] = "per_image" if per_image else "shared"
        saved["decision"] = {"positive": None, "threshold": None} | saved["decision"]
        if saved["counts"].get("validation") and saved["decision"]["threshold"] is not None:
            saved["decision"]["chosen_on"] = "validation images"
        if saved["method"] == "recipe":
            saved["method_settings"] |= _FIRST_RECIPE
        saved = {"grey_window": False, "source": {}, "validated_on": ""} | saved
    saved = {"calibration": {"slope": 1.0, "intercepts": [0.0]}, "adapted": {}} | saved
    return {"patients": ""} | saved  # digests of their ids, which format 4 does not keep


def upgrade_weights(saved: Saved, stored: Saved, wanted: Saved) -> Saved:
    """The `stored` weights of a model or a checkpoint, with all the names that are `wanted`."""
    stored = dict(stored)
    for name in wanted if saved["format_version"] <= 3 else []:
        if name == "novelty.texture":
            stored[name] = wanted[name]
        elif name == "method.overlap":
            stored[name] = wanted[name].clone().zero_().fill_diagonal_(1)
        elif name == "method.grade_lean":
            stored[name] = wanted[name].clone().zero_()
        elif name == "method.is_taught":
            stored[name] = wanted[name].clone().fill_(1)
        elif name.endswith(".head_shift"):
            # The recipe's lean was in the findings that its head read.
            leaning = name.replace("head_shift", "base_logits")
            stored |= {name: stored[leaning], leaning: stored[leaning].clone().zero_()}
    if saved["format_version"] > 1:
        return stored
    unfitted = {name: value for name, value in wanted.items() if name.startswith("novelty.")}
    mixture = [name for name in wanted if name.rpartition(".")[2] in _MIXTURE]
    return unfitted | {name: wanted[name].clone().zero_() for name in mixture} | stored


def upgrade_settings(settings: Saved, method: str) -> Saved:
    """The settings of a checkpoint or a sweep's row."""
    return _FIRST_SETTINGS | (_FIRST_RECIPE if method == "recipe" else {}) | settings


def upgrade_checkpoint(saved: Saved, path: Path) -> Saved:
    """The metadata of a checkpoint."""
    version = _version(saved, path)
    if version == 1:
        saved["run"] |= {"grey_range": [], "format_1": True, "rois": None}
        saved["progress"]["kept_epoch"] = saved["progress"].pop("best_epoch")
    if version <= 3:
        run = upgrade_settings(saved["run"], saved["run"]["method"])
        run["grey_rule"] = "per_image" if run.pop("format_1") else "shared"
        later = asdict(TrainingSettings()) | asdict(BUILT_IN.get(run["method"], Settings)())
        saved["run"] = later | {"source": None} | run
    return saved | {"has_checksum": version > 1}


def upgrade_run(saved: Saved, path: Path, moved_table: Path | None) -> Saved:
    """The content of a `run.json`. Where it has no `rows`, the table must serve as it is now."""
    version = _version(saved, path)
    if version > 3:
        return saved
    options = saved["source"]["options"]
    if version == 1:
        saved |= {"weights_sha256": "", "cross_validated": False}
        saved["test_fingerprints"] = [None] * len(saved["test"])
        options["roi"] = "none"  # it read no ROIs, so a faulty one must not stop it
    table = moved_table or Path(saved["source"]["name"])
    if not options.keys() & {"encoding", "codebook"} and _has_a_code_page(table):
        options["encoding"] = "cp1252"  # which was assumed
    warnings = []
    if table.suffix:
        warnings.append(
            "This run holds no copy of its rows, so it is described by its table as that is now. "
            "If the table was edited after training, train again."
        )
    if version == 1 and path.with_name("checkpoint.safetensors").exists():
        warnings.append(
            "The run is unfinished, so its test images may be those of another model. Repeat the "
            "train command to finish it."
        )
    if saved["cross_validated"] and options.get("more_labels"):
        warnings.append(
            "Some findings were labelled in a later round, and are scored with the rest. If the "
            "model chose those images for its doubt, the findings' scores are too low."
        )
    flags = {"folds": 5 if saved["cross_validated"] else None}
    flags["labeled"] = saved["labeled"] if saved["labeled"] < 1 else None
    unknown = dict.fromkeys(["rows", "codebook", "trained_on", "labels_kept", "with_covariates"])
    return unknown | {"warnings": warnings, "flags": flags, "files": {}} | saved


def upgrade_results(arrays: dict[str, np.ndarray], path: Path) -> dict[str, np.ndarray]:
    """The arrays of an `out-of-fold.npz`, or of one finished fold."""
    count = len(arrays["ids"])
    arrays = {"after_answers": np.zeros((count, 0))} | arrays
    if "format_version" in arrays:
        _version(arrays, path)
        return arrays
    if arrays.keys().isdisjoint(_RESULTS_SINCE_3):
        arrays |= dict.fromkeys(_RESULTS_SINCE_3, np.zeros((count, 0)))
    since_3 = arrays["threshold_patients"].size > 0  # a later run may hold folds of format 2
    return arrays | {
        "lean": np.zeros_like(arrays["concepts"]),  # it was in the probabilities
        "baseline_kind": np.full(count, "tuned" if since_3 else "untuned"),
        "threshold_kind": np.full(count, "inner folds" if since_3 else "set aside"),
    }


def upgrade_folds(folder: Path, study: Saved, name: str) -> None:
    """Rename a study's finished folds, which formats 2 and 3 named by a digest of its `repr`."""
    if study["method"] == "recipe" and not _FIRST_RECIPE.items() <= study["settings"].items():
        return
    data = study["data"]
    decision = study["decision"]
    design = [study["folds"], study["repeats"], study["labeled"]]
    design += [_Repr("Decision", decision, "patients", "chosen_on"), *study["source"]]
    design += ["inner folds"] if decision["sensitivity"] else []
    design += [each for each in (data["units"], study["covariates"]) if each is not None]
    concepts = (_Repr("Concept", {"name": n, "values": values}) for n, values in data["schema"])
    parts = (
        [*design, *data["foregrounds"], *data["grey_window"]],
        study["method"],
        study["backbone"],
        _Repr("TrainingSettings", study["training"], "head_first"),
        _Repr(study["kind of settings"], study["settings"], "reduction", *_FIRST_RECIPE),
        (data["ids"], data["images"], data["patients"], data["rois"]),
        (data["classes"], data["labels"], tuple(concepts), data["concepts"]),
    )
    text = repr(parts) + "head_first" * study["training"]["head_first"]
    text += "sum" * (study["settings"].get("reduction") == "sum")
    earlier = hashlib.sha256(text.encode()).hexdigest()[:16]
    for path in [] if study["redraw"] else list(folder.glob(f"{earlier}-*")):
        path.replace(path.with_name(path.name.replace(earlier, name)))


def _has_a_code_page(table: Path) -> bool:
    is_text = table.is_file() and table.suffix.lower() != ".xlsx"
    return is_text and "\ufffd" in table.read_bytes().decode(errors="replace")


class _Repr:
    """Prints as a dataclass of this name did before it had the `later` fields."""

    def __init__(self, name: str, fields: Saved, *later: str) -> None:
        shown = (f"{key}={value!r}" for key, value in fields.items() if key not in later)
        self.text = f"{name}({', '.join(shown)})"

    def __repr__(self) -> str:
        return self.text


def _version(saved: Saved, path: Path) -> int:
    if saved["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {saved['format_version']}, and this cbmlib reads up to "
            f"version {FORMAT_VERSION}. Upgrade cbmlib."
        )
    return int(saved["format_version"])
