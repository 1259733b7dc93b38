"""What a command may write over: its own earlier output, and nothing else unless it is told to."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from cbmlib._storage.files import spare_inputs
from cbmlib.errors import InputError

_REPORT_MARKS = ("test report</title>", "This is a research tool, not a medical device.")


def check_out(
    path: Path,
    suffixes: Sequence[str],
    overwrite: bool = False,
    is_ours: Callable[[Path], bool] = lambda _: False,
    inputs: Iterable[str | Path] = (),
    flag: str = "--out",
) -> None:
    spare_inputs([path], inputs)
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{flag} must end in {' or '.join(suffixes)}, which {path} does not.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give {flag} the name of a file.")
    if path.exists() and not overwrite and not is_ours(path):
        raise InputError(
            f"{path} exists, and may hold your own work: it is not as this command would have "
            f"left it. Choose another {flag}, or add --overwrite."
        )


def check_page(path: Path, kind: str, overwrite: bool) -> None:
    from cbmlib.workbench.expert.page import identity_of

    check_out(path, [".html", ".htm"], overwrite, lambda page: bool(identity_of(page, kind)))


def is_report(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        start = file.read(10_000)
    return all(mark in start for mark in _REPORT_MARKS)


def holds_predictions(path: Path, saved: dict[str, Any]) -> bool:
    """Whether a file is what `predict` wrote, with no column, sheet or cell added or changed."""
    from cbmlib._storage.description import schema_of
    from cbmlib.metrics.clinical import Decision
    from cbmlib.workbench.runs.case_sheet import is_untouched
    from cbmlib.workbench.tables.spreadsheet import unescape

    try:
        table = _read(path)
        if is_untouched(table):
            return True
        classes = [title for title in table if title.startswith("p(")]
        probabilities = table.iloc[:, 2:].astype(float)
        predictions = [classes.index(f"p({unescape(name)})") for name in table["prediction"]]
        rules = Decision(), Decision(**saved["decision"])
        follows_a_rule = any(
            predictions == list(rule(probabilities[classes].to_numpy())) for rule in rules
        )
    except Exception:  # whatever cannot be read like this is not ours
        return False
    own = 0 if saved["method"] == "blackbox" else len(schema_of(saved).bit_names)
    # Columns past this model's are another model's concepts, or else the user's own 0s and 1s.
    added = probabilities.iloc[:, len(classes) + own :].isin([0, 1]).all().any()
    return (
        list(table.columns[:2]) == ["image", "prediction"]
        and follows_a_rule
        and bool(((probabilities >= 0) & (probabilities <= 1 + 1e-6)).all(axis=None))
        and not added
    )


def holds_comparison(path: Path) -> bool:
    """Whether a file is what `compare` wrote: each row is one of its metrics, and adds up."""
    from cbmlib.workbench.study.comparison import COLUMNS, METRICS

    try:
        table = _read(path)
        numbers = table[COLUMNS[3:]].replace("", "nan").astype(float)
    except Exception:  # whatever cannot be read like this is not ours
        return False
    error = numbers["score"] - numbers["other"] - numbers["difference"]
    return (
        list(table.columns) == COLUMNS
        and table["metric"].isin(METRICS).all()
        and not table.duplicated(COLUMNS[:3]).any()
        and error.abs().lt(1e-9).all()
    )


def _read(path: Path) -> Any:
    import openpyxl
    import pandas as pd

    as_text: dict[str, Any] = {"dtype": str, "keep_default_na": False}
    if path.suffix.lower() == ".xlsx":
        book = openpyxl.load_workbook(path)
        cells = (cell for row in book.active.rows for cell in row)
        if len(book.sheetnames) > 1 or any(cell.comment for cell in cells):
            raise ValueError("a sheet or a comment was added")
        return pd.read_excel(path, **as_text)
    return pd.read_csv(path, sep="\t" if path.suffix.lower() == ".tsv" else ",", **as_text)
