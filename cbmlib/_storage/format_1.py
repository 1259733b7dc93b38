"""All that cbmlib knows of format 1: its models, checkpoints, `run.json` and grey levels."""

from pathlib import Path
from typing import Any

import numpy as np

from cbmlib._images.decoding import ImageSource, decode, naming_faults
from cbmlib._images.dicom import is_dicom, open_dicom
from cbmlib._images.pixels import DEPTHS, Levels, to_rgb

# What a model, a checkpoint or a sweep's row was trained with, if it does not name the setting.
FIRST_DEFAULTS = {"schedule": "constant", "keep": "best"}
# The recipe's bottleneck was one linear layer, which is today's with zeros in these weights.
_MIXTURE = ("probe_weight", "probe_bias", "of_class", "of_class_score")


def migrate_description(saved: dict[str, Any]) -> None:
    """Bring the content of a `model.json` to the present format."""
    if saved["format_version"] != 1:
        return
    saved |= {"weights_sha256": None, "trained_on": "", "locates": False}
    saved |= {"patients": "", "counts": {}, "decision": {}, "effect_spread": None}
    saved["preprocessing"] |= {"grey_range": None, "format_1": True, "blank": ""}
    saved["training_settings"] = FIRST_DEFAULTS | saved["training_settings"]
    if saved["training_settings"]["frozen"]:
        saved["training_settings"]["precision"] = "auto"  # it had no effect on a frozen backbone


def migrate_checkpoint(about: dict[str, Any]) -> None:
    """Bring the metadata of a checkpoint to the present format."""
    if about["format_version"] == 1:
        about["run"] |= {"grey_range": [], "format_1": True, "rois": None}
        about["progress"]["kept_epoch"] = about["progress"].pop("best_epoch")


def migrate_record(saved: dict[str, Any]) -> None:
    """Bring the content of a `run.json` to the present format."""
    if saved["format_version"] == 1:
        saved |= {"weights_sha256": None, "cross_validated": False}
        saved["test_fingerprints"] = [None] * len(saved["test"])
        # That release read no ROIs, so a faulty one must not stop its runs.
        saved["source"]["options"]["roi"] = "none"


def has_checksum(saved: dict[str, Any]) -> bool:
    """Whether a model or a checkpoint must carry a checksum of its weights."""
    return saved["format_version"] != 1


def with_later_weights(stored: dict[str, Any], present: dict[str, Any]) -> dict[str, Any]:
    """Complete stored weights with an unfitted novelty detector, and the recipe's later parts."""
    novelty = {name: value for name, value in present.items() if name.startswith("novelty.")}
    mixture = [name for name in present if name.rpartition(".")[2] in _MIXTURE]
    return novelty | {name: present[name].clone().zero_() for name in mixture} | stored


def fit_arguments(
    run: dict[str, Any], method: str | None, preset: str | None, given: dict[str, Any]
) -> tuple[str | None, dict[str, Any]]:
    """The method and settings with which an unchanged call of `fit` goes on with this run."""
    if method is None and preset is None and run["method"] == "cem":
        method = "cem"
    retuned = {name: run[name] for name in ("learning_rate", "resize")}
    return method, FIRST_DEFAULTS | retuned | given


def read_as_format_1(source: ImageSource) -> np.ndarray:
    """Read an image as these models saw it: one of over 8 bits is scaled by its brightest pixel."""
    with naming_faults(source):
        dicom = isinstance(source, str | Path) and is_dicom(Path(source).expanduser())
        levels = _dicom(Path(str(source)).expanduser()) if dicom else None
    levels = levels or decode(source)
    return to_rgb(Levels(_scaled(levels.values), levels.inverted).to_bytes(None))


def _scaled(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    levels = values.astype(np.int64)
    levels -= min(levels.min(), 0)
    used = int(levels.max()).bit_length()
    depth = next((bits for bits in DEPTHS if used <= bits), used)
    if depth < 16 and not ((levels % 257).any() and (levels % 256).any()):
        depth = 16
    return (levels >> (depth - 8)).astype(np.uint8)


def _dicom(path: Path) -> Levels:
    scan, stored = open_dicom(path)
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    if scan.PhotometricInterpretation == "PALETTE COLOR":
        return Levels(apply_color_lut(stored, scan)[..., :3])
    if stored.ndim == 2 and scan.get("WindowWidth") and scan.get("WindowCenter") is not None:
        centre, width = float(np.ravel(scan.WindowCenter)[0]), float(np.ravel(scan.WindowWidth)[0])
        shade = (apply_modality_lut(stored, scan) - centre) / width + 0.5
        stored = np.clip(shade * 256, 0, 255).astype(np.uint8)
    return Levels(stored, inverted=scan.PhotometricInterpretation == "MONOCHROME1")
