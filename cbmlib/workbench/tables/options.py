"""How to read a table. `read_table`, the commands and a sweep's grid all take these options."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path


@dataclass(frozen=True)
class TableOptions:
    """The arguments of `read_table` after its path, where each is described."""

    images: str | Path | None = None
    image: str | None = None
    label: str | None = None
    patient: str | None = None
    split: str | None = None
    roi: str | None = None
    concepts: Sequence[str] | None = None
    sheet: str | None = None
    encoding: str | None = None
    more_labels: str | Path | Sequence[str | Path] = ()
    codebook: str | Path | None = None
    unit: str | None = None
    skip_missing: bool = False
    reader: str | None = None


TABLE_OPTIONS = tuple(option.name for option in fields(TableOptions))
