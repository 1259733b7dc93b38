"""The source of a transfer: match its concepts to ours, and keep our own images out of it."""

from __future__ import annotations

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cbmlib._guards.provenance import content_of, patient_digests
from cbmlib._images.copies import copies_among
from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING, Concept, Schema
from cbmlib.errors import InputError

_FEWEST_IMAGES = 10


@dataclass(frozen=True, eq=False)
class Source:
    """The labelled images of another dataset, with their labels as bits (N, T) of our schema."""

    data: Dataset
    targets: np.ndarray
    matched: dict[str, list[str]]  # each concept that it covers, and which of its values
    fits: dict[object, Any] = field(default_factory=dict)  # so that all folds share one

    def identity(self) -> list[object]:
        """All of it that decides what a model learns."""
        content = content_of(self.data)
        return [content["images"], content["rois"], self.targets.tolist()]


def with_findings_of(source: object, data: Dataset) -> Dataset:
    """Data that has no concepts at all takes those of the source, without labels."""
    if len(data.schema) or not isinstance(source, Dataset):
        return data
    return data.recoded(source.schema, data.classes)


def as_source(
    source: Dataset | Source | None, ours: list[Dataset], announce: bool
) -> Source | None:
    """Check the argument `transfer_from`, and say which concepts it covers."""
    if source is None or isinstance(source, Source):
        return source
    if not isinstance(source, Dataset):
        raise InputError("transfer_from takes a dataset, as from load_dataset or read_table.")
    schema = ours[0].schema
    if not _matched(_as_bits(source, schema), schema):
        raise InputError(
            f"The source {source.name} labels none of these concepts: {_listed(schema)}. Its own "
            f"are: {_listed(source.schema)}. Give a concept and its values the same names in both."
        )
    source = _without(source, ours)
    targets = _as_bits(source, schema)
    labeled = ~np.isnan(targets).all(axis=1)
    if labeled.sum() < _FEWEST_IMAGES or not (matched := _matched(targets, schema)):
        raise InputError(
            f"The source {source.name} has only {labeled.sum()} labelled images that are not in "
            f"the data. It needs {_FEWEST_IMAGES} or more, with and without a finding."
        )
    if announce:
        covered = Schema(f"{name} ({', '.join(v)})" if v else name for name, v in matched.items())
        rest = Schema(concept for concept in schema if concept.name not in matched)
        print(f"Matched in the source {source.name}: {_listed(covered)}.")
        print(f"Not matched: {_listed(rest)}." if len(rest) else "That is every concept.")
    return Source(source.subset(labeled), targets[labeled], matched)


def _as_bits(source: Dataset, schema: Schema) -> np.ndarray:
    """Its labels as our bits, NaN where it has no such concept, value or label."""
    bits = np.full((len(source), len(schema.bit_names)), np.nan, dtype=np.float32)
    columns = {_plain(name): column for column, name in enumerate(source.schema.names)}
    for concept, span in zip(schema, schema.spans, strict=True):
        if (column := columns.get(_plain(concept.name))) is None:
            continue
        theirs = source.schema.concepts[column]
        codes = source.concepts[:, column]
        spelt = {_plain(value): value for value in theirs.choices}
        for bit, value in enumerate(concept.values or ["present"], start=span.start):
            with suppress(InputError):
                shows = codes == theirs.code(spelt.get(_plain(value), value))
                if shows.any() and not shows[codes != MISSING].all():
                    bits[:, bit] = np.where(codes == MISSING, np.nan, shows)
    return bits


def _matched(bits: np.ndarray, schema: Schema) -> dict[str, list[str]]:
    known = ~np.isnan(bits).all(axis=0)
    return {
        concept.name: [value for value, has in zip(concept.values, known[span]) if has]  # noqa: B905
        for concept, span in zip(schema, schema.spans, strict=True)
        if known[span].any()
    }


def _without(source: Dataset, ours: list[Dataset]) -> Dataset:
    """Leave out the patients whom it shares with our data, or a test label could reach training."""
    patients = {patient for data in ours for patient in patient_digests(data)}
    same_image = copies_among(source.images, [image for data in ours for image in data.images])
    same_id = np.array([each in patients for each in patient_digests(source)] or False)
    shared = np.isin(source.patient_ids, source.patient_ids[same_image | same_id])
    if others := shared.sum() - same_image.sum():
        warnings.warn(
            f"The source {source.name} has {others} other images of the data's patients, which are "
            "left out of it. If these are other people with the same ids, change their ids.",
            stacklevel=2,
        )
    if same_image.any():
        message = f"{same_image.sum()} of the data's own images, which are left out of it"
        warnings.warn(f"The source {source.name} has {message}.", stacklevel=2)
    return source.subset(~shared)


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+|\b-\b", " ", name).strip().casefold()


def _listed(schema: Schema) -> str:
    return ", ".join(map(Concept.in_words, schema))
