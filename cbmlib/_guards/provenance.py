"""What a model remembers of its training data, so that it can say when it meets that again."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cbmlib._images.decoding import fingerprint
from cbmlib.data.dataset import Dataset
from cbmlib.data.roi import foregrounds
from cbmlib.data.schema import MISSING


@dataclass(frozen=True)
class Provenance:
    """The training data in digests and counts. It is empty if a saved model has none.

    Attributes:
        images: A fingerprint of each training image.
        patients: A digest of each training patient's id.
        counts: How many `images` there were, `by_class`, `labeled`, with `rois`, and for
            `validation`; and how many `patients` and `units`, if they were named. `findings` has,
            for each class, how many labels set each bit to 0 and to 1: (2, L, T).
        source: If findings were transferred, the source's `name`, its number of `images`, the
            concepts that it `matched`, and those of them that were `unchecked` by any label of
            ours. Its images and patients count among those above.
        validation: A fingerprint of each image on which the epoch or the threshold was chosen.
    """

    images: frozenset[str] = frozenset()
    patients: frozenset[str] = frozenset()
    counts: dict[str, Any] = field(default_factory=dict)
    source: dict[str, Any] = field(default_factory=dict)
    validation: frozenset[str] = frozenset()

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
        }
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

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> Provenance:
        return cls(
            images=frozenset(saved["trained_on"].split()),
            patients=frozenset(saved["patients"].split()),
            counts=saved["counts"],
            source=saved["source"],
            validation=frozenset(saved["validated_on"].split()),
        )

    def to_save(self) -> dict[str, Any]:
        return {
            "counts": self.counts,
            "trained_on": " ".join(sorted(self.images)),
            "patients": " ".join(sorted(self.patients)),
            "source": self.source,
            "validated_on": " ".join(sorted(self.validation)),
        }

    def holds(self, data: Dataset) -> np.ndarray:
        """Say whether each of the N images served in training or validation, under any name."""
        seen = self.images | self.validation
        return np.array([fingerprint(image) in seen for image in data.images], dtype=bool)

    def overlaps(self, data: Dataset) -> list[str]:
        """A sentence for the images, and one for the patients, that training saw."""
        digests = pd.Series(map(fingerprint, data.images))
        messages = []
        trained_on = digests.isin(self.images).to_numpy()
        validated_on = digests.isin(self.validation).to_numpy() & ~trained_on
        uses = {"was trained on": trained_on, "had its epoch or threshold chosen on": validated_on}
        for use, rows in uses.items():
            if rows.any():
                messages.append(
                    f"The model {use} {rows.sum()} of these {len(data)} images, such as "
                    f"{Path(str(data.ids[int(rows.argmax())])).name}, which flatters the scores."
                )
        others = data.subset(~trained_on & ~validated_on)
        pairs = zip(
            [] if others.patients is None else others.patients, patient_digests(others), strict=True
        )
        if shared := sorted({str(name) for name, digest in pairs if digest in self.patients}):
            messages.append(
                f"Training had other images under {len(shared)} of these patient ids, such as "
                f"{shared[0]}. If they are the same people, that flatters the scores."
            )
        return messages


def content_of(data: Dataset) -> dict[str, Any]:
    """All of a dataset that decides a result, in values that JSON can hold."""
    return {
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
