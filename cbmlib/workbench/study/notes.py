"""What a report must tell of a study's data, beside its scores."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING
from cbmlib.workbench.tables.words import count


@contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """Yields a list that gathers the warnings for a report. They are shown as usual too."""
    messages: list[str] = []
    show = warnings.showwarning

    def note(message: Any, category: Any, *place: Any, **more: Any) -> None:
        if category is UserWarning and str(message) not in messages:
            messages.append(str(message))
        show(message, category, *place, **more)

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = note
        yield messages


def of_development(messages: Iterable[str]) -> list[str]:
    """The warnings of training, in words for a report on other data."""
    return [f"Of the development data: {message}" for message in messages]


def with_added_labels(trained: Dataset, now: Dataset) -> Dataset:
    """The rows as training had them, with their blanks filled from `now`. A warning counts those.

    Nothing else of `now` is taken, since the stored folds and scores would not agree with it.
    """
    with warnings.catch_warnings(action="ignore"):  # a value that the model lacks adds no label
        unclassed = replace(now, labels=np.zeros_like(now.labels), classes=trained.classes)
        later = dict(
            zip(now.ids, unclassed.recoded(trained.schema, trained.classes).concepts, strict=True)
        )
    found = [later.get(name, own) for name, own in zip(trained.ids, trained.concepts, strict=True)]
    concepts = np.where(trained.concepts == MISSING, found, trained.concepts)
    marks = dict(zip(now.ids, now.rois or [], strict=False))
    own_rois = zip(trained.ids, trained.rois or [None] * len(trained), strict=True)
    data = replace(trained, concepts=concepts, rois=[roi or marks.get(n) for n, roi in own_rois])
    if added := np.sum(concepts != trained.concepts) + np.sum(data.has_roi != trained.has_roi):
        warnings.warn(
            f"This report counts {count(added, 'label')} of findings or places from after "
            "training. The model did not learn from those.",
            stacklevel=2,
        )
    return data
