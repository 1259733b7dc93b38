"""What a model remembers of its training data, so that it can say when it meets that again."""

from __future__ import annotations

import hashlib
import json
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cbmlib._images.decoding import fingerprint
from cbmlib.data.dataset import Dataset
from cbmlib.data.roi import foregrounds
from cbmlib.data.schema import MISSING, Schema
from cbmlib.errors import InputError


@dataclass(frozen=True)
class Provenance:
    """The training data in digests and counts. It is empty if a saved model has none.

    Attributes:
        images: A fingerprint of each training image.
        patients: A digest of each training patient's id. An id can be guessed from its digest, so
            these are never saved.
        counts: How many `images` there were, `by_class`, `labeled`, with `rois`, and for
            `validation`; and how many `patients` and `units`, if they were named. `findings` has,
            for each class, how many labels set each bit to 0 and to 1: (2, L, T). If there were
            several readers, it has the number of `readings`. It also has the data's `name`, the
            share of its labels that `hide_concepts` `kept`, and whether clicks were `simulated`.
        source: If findings were transferred, the source's `name`, its number of `images`, the
            concepts that it `matched`, and those of them that were `unchecked` by any label of
            ours. Its images and patients count among those above.
        validation: A fingerprint of each image on which the epoch or the threshold was chosen.
        adapted: After `adapt`, the local data's `name`, its numbers of `images` and of named
            `patients`, its `fingerprints` and the `scores`. Its cases count among those above too.
    """

    images: frozenset[str] = frozenset()
    patients: frozenset[str] = frozenset()
    counts: dict[str, Any] = field(default_factory=dict)
    source: dict[str, Any] = field(default_factory=dict)
    validation: frozenset[str] = frozenset()
    adapted: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, train: Dataset, val: Dataset | None) -> Provenance:
        patients = frozenset(patient_digests(train))
        counts = {
            "images": len(train),
            "by_class": np.bincount(train.labels, minlength=len(train.classes)).tolist(),
            "labeled": int(train.labeled.sum()),
            "rois": int(train.has_roi.sum()),
            "patients": len(patients),
            "validation": len(val) if val else 0,
            "units": 0 if train.units is None else len(set(train.units)),
            "findings": count_findings(train).tolist(),
            "name": train.name,
            "kept": train.labels_kept,
            "simulated": any(roi.is_simulated for roi in train.rois or [] if roi),
        }
        if train.readings is not None:
            counts["readings"] = int((train.all_readings != MISSING).any(axis=2).sum())
        own = cls(frozenset(map(fingerprint, train.images)), patients, counts)
        if not val:
            return own
        validation = frozenset(map(fingerprint, val.images))
        return replace(own, patients=patients.union(patient_digests(val)), validation=validation)

    def with_source(self, source: Dataset, matched: list[str], train: Dataset) -> Provenance:
        labels = dict(zip(train.schema.names, train.concepts.T, strict=True))
        return replace(
            self,
            images=self.images.union(map(fingerprint, source.images)),
            patients=self.patients.union(patient_digests(source)),
            source={
                "name": source.name,
                "images": len(source),
                "matched": matched,
                "unchecked": [name for name in matched if (labels[name] == MISSING).all()],
            },
        )

    def with_local(self, local: Dataset, scores: pd.DataFrame) -> Provenance:
        fingerprints = sorted(map(fingerprint, local.images))
        patients = set(patient_digests(local))
        return replace(
            self,
            images=self.images.union(fingerprints),
            patients=self.patients | patients,
            adapted={
                "name": local.name,
                "images": len(local),
                "patients": len(patients),
                "fingerprints": " ".join(fingerprints),
                "scores": json.loads(scores.to_json()),
            },
        )

    def is_mostly_in(self, data: Dataset) -> bool:
        """Whether the data holds most of the training images, and so is no second source."""
        trained_on = self.images - set(self.adapted.get("fingerprints", "").split())
        held = trained_on.intersection(map(fingerprint, data.images))
        return len(held) > self.counts.get("images", 0) / 2

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> Provenance:
        return cls(
            images=frozenset(saved["trained_on"].split()),
            patients=frozenset(saved["patients"].split()),
            counts=saved["counts"],
            source=saved["source"],
            validation=frozenset(saved["validated_on"].split()),
            adapted=saved["adapted"],
        )

    def to_save(self) -> dict[str, Any]:
        return {
            "counts": self.counts,
            "trained_on": " ".join(sorted(self.images)),
            "source": self.source,
            "validated_on": " ".join(sorted(self.validation)),
            "adapted": self.adapted,
        }

    def untaught(self, schema: Schema) -> tuple[str, ...]:
        if "findings" not in self.counts:
            return ()
        labels = np.sum(self.counts["findings"], axis=(0, 1))
        blank = (
            c.name for c, span in zip(schema, schema.spans, strict=True) if not labels[span].any()
        )
        return tuple(name for name in blank if name not in self.source.get("matched", []))

    def is_validation(self, data: Dataset) -> bool:
        """Whether these are validation images alone."""
        return len(data) > 0 and set(map(fingerprint, data.images)) <= self.validation - self.images

    def unseen(self, data: Dataset) -> Dataset:
        """Leave out, with a warning, each patient of whom training had an image or the id."""
        digests = pd.Series(map(fingerprint, data.images))
        same_image = digests.isin(self.images | self.validation).to_numpy()
        same_id = np.isin(patient_digests(data) or [""] * len(data), list(self.patients))
        seen = np.isin(data.patient_ids, data.patient_ids[same_image | same_id])
        if not seen.any():
            return data
        message = (
            f"Training {'or adapting ' * bool(self.adapted)}saw {seen.sum()} of these {len(data)} "
            f"images, or others of their patients, "
            f"such as {Path(str(data.ids[int(seen.argmax())])).name}."
        )
        advice = ""
        if not np.isin(data.patient_ids[seen], data.patient_ids[same_image]).all():
            advice = " If other people have the same ids, change those, or give --other-patients."
        if seen.all():
            raise InputError(f"{message} So none can be scored. Give new images.{advice}")
        warnings.warn(f"{message} They are not scored.{advice}", stacklevel=3)
        return data.subset(~seen)


def content_of(data: Dataset) -> dict[str, Any]:
    """All of a dataset that decides a result, in values that JSON can hold."""
    content = {
        "ids": list(data.ids),
        "images": [fingerprint(image) for image in data.images],
        "patients": data.patient_ids.tolist(),
        "rois": [
            roi and (roi.coordinates if roi.mask is None else fingerprint(roi.mask))
            for roi in data.rois or []
        ],
        "foregrounds": foregrounds(data.rois),
        "classes": data.classes,
        "labels": data.labels.tolist(),
        "schema": [(concept.name, concept.values) for concept in data.schema],
        "concepts": data.concepts.tolist(),
        "units": None if data.units is None else list(data.units),
        "splits": None if data.splits is None else list(data.splits),
        "grey_window": list(data.grey_window or []),
    }
    if data.readings is not None or any(data.schema.ordered):  # stored digests have neither
        content |= {"readings": data.all_readings.tolist(), "ordered": data.schema.ordered}
    return content


def count_findings(data: Dataset) -> np.ndarray:
    """How many labels in each class set each bit to 0, and how many to 1: (2, L, T)."""
    bits = data.schema.to_bits(data.concepts)
    counts = np.zeros((2, len(data.classes), bits.shape[1]), dtype=int)
    for value in (0, 1):
        np.add.at(counts[value], data.labels, bits == value)
    return counts


def patient_digests(data: Dataset) -> list[str]:
    """A digest of each image's patient id. It is empty if patients are not named."""
    names = [] if data.patients is None else [str(name).casefold() for name in data.patients]
    return [hashlib.blake2b(name.encode(), digest_size=8).hexdigest() for name in names]
