"""Where a report and its export may be written."""

from collections.abc import Sequence
from pathlib import Path

from cbmlib._storage.outputs import PAGES, Output

_FIGURES = ("roc", "calibration", "confusion", "effects", "corrections", "decision", "shortcuts")
_TABLES = (
    *("scores", "folds", "patients", "groups", "confusion", "roc", "calibration", "findings"),
    *("effects", "shortcuts", "pointing", "predictions", "table_1", "baselines"),
    *("calibration_line", "decision", "corrections", "labels_kept", "external", "adaptation"),
)
FILES = [
    *(f"{name}.{kind}" for name in _FIGURES for kind in ("svg", "pdf")),
    *(f"{name}.csv" for name in _TABLES),
    *("methods.md", "model_card.md", "checklist.md"),
]


def report_outputs(
    page: str | Path | None,
    export: str | Path | None,
    subject: object,
    overwrite: bool,
    inputs: Sequence[str | Path] = (),
) -> tuple[Output | None, Output | None]:
    """The permissions to write the page and the export, of those that are asked for."""
    return (
        Output.file(page, PAGES, subject, overwrite, inputs) if page else None,
        Output(Path(export).expanduser(), FILES, subject, overwrite, inputs) if export else None,
    )
