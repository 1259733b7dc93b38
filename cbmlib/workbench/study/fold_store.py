"""The finished folds of a study, under names that no other data or settings would look for."""

import hashlib
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from cbmlib._storage.files import digest
from cbmlib._storage.migrations import upgrade_folds
from cbmlib._storage.saved_model import as_bytes
from cbmlib.errors import InputError
from cbmlib.training._arguments import Plan
from cbmlib.workbench.study.results import HeldOutResults, load_results

Outcome = tuple[HeldOutResults, np.ndarray]  # with the effects (values, L) of the fold's model


class FoldStore:
    """A folder of folds. `study` is all that decides them, beside the `plan` of each fit."""

    def __init__(self, folder: Path, study: dict[str, Any], plan: Plan) -> None:
        backbone = plan.backbone
        if isinstance(backbone, nn.Module):
            backbone = repr(backbone), hashlib.sha256(as_bytes(backbone.state_dict())).hexdigest()
        study = study | {
            "method": plan.method,
            "backbone": backbone,
            "training": asdict(plan.training),
            "settings": asdict(plan.own),
            "kind of settings": type(plan.own).__qualname__,
        }
        self.stem = folder / digest(study)
        self.frozen = plan.training.frozen
        upgrade_folds(folder, study, self.stem.name)

    def epochs(self, name: str) -> Path | None:
        """The path of one fit's checkpoint. On frozen features a fit is too quick to need one."""
        return None if self.frozen else Path(f"{self.stem}-{name}.safetensors")

    def get(self, name: str) -> Outcome | None:
        with suppress(InputError, KeyError):  # a damaged one is trained again
            results, more = load_results(Path(f"{self.stem}-{name}.npz"))
            return results, more["effects"]
        return None

    def put(self, name: str, outcome: Outcome) -> None:
        outcome[0].save(Path(f"{self.stem}-{name}.npz"), effects=outcome[1])
        if epochs := self.epochs(name):
            epochs.unlink(missing_ok=True)
