"""A sweep's data, read once, with the digest by which a change in it is noticed."""

import json
from functools import lru_cache

from cbmlib._guards.provenance import content_of
from cbmlib._storage.files import digest
from cbmlib.data.dataset import Dataset
from cbmlib.datasets import SYNTHETIC
from cbmlib.workbench.experiments.grids import SweepRun
from cbmlib.workbench.runs.data_spec import DataSpec


def data_of(run: SweepRun, sweep: str) -> tuple[DataSpec, Dataset, str]:
    """The run's source, its data and their digest, as this `sweep` first read them."""
    source = run.source()
    return loaded(source.name, json.dumps(source.options), sweep)


@lru_cache(maxsize=2)  # reading a table checks all its images
def loaded(name: str, options: str, sweep: str) -> tuple[DataSpec, Dataset, str]:
    """A worker outlives a sweep, and the table may be edited before the next one."""
    source = DataSpec(name, json.loads(options))
    data = source.load()
    # Drawn images may round otherwise on another machine. The prefix keeps a digest text in Excel.
    return source, data, "d" + digest(name if name in SYNTHETIC else content_of(data))
