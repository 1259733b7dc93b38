"""`cbmlib compare`: paired differences between runs, and from a logistic regression."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from cbmlib._storage.outputs import Output
from cbmlib.errors import InputError
from cbmlib.workbench.cli import options

_OF_A_MOVED_TABLE = ("images", "codebook", "skip_missing")


@options.reads_a_table(*options.SECOND_TABLE)
def compare(
    *,
    folders: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Folders from `train`.")],
    out: Annotated[Path | None, typer.Option(help="Also write a .csv, .tsv or .xlsx.")] = None,
    positive: options.Positive = None,
    table: Annotated[
        Path | None, typer.Option(help="A second table to compare on, or the runs' own if moved.")
    ] = None,
    other_patients: options.OtherPatients = False,
    how_to_read: dict[str, Any],
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Compare runs with the first, and each with a logistic regression on its own features."""
    import numpy as np

    from cbmlib.metrics.predictions import Predictions
    from cbmlib.workbench.runs.run import Run
    from cbmlib.workbench.runs.second_table import second_source
    from cbmlib.workbench.study.comparison import AT_A_THRESHOLD, UNTUNED, compare
    from cbmlib.workbench.tables.spreadsheet import SUFFIXES, as_spreadsheet

    if len({folder.resolve() for folder in folders}) < len(folders):
        raise InputError("A run is given twice. Name each once.")
    moved = {name: value for name, value in how_to_read.items() if name in _OF_A_MOVED_TABLE}
    runs = {str(folder): Run(folder, table, **moved) for folder in folders}
    sources = {}
    if table and not all(run.source.name and run.is_own_table() for run in runs.values()):
        runs = {name: Run(run.folder) for name, run in runs.items()}
        sources = {name: second_source(run, str(table), how_to_read) for name, run in runs.items()}
    elif unused := how_to_read.keys() - moved.keys():
        raise InputError(
            f"--{min(unused)} is for a second table. Give one with --table, or drop it."
        )
    inputs = [file for run in runs.values() for file in run.files()]
    subject = [
        run.subject("compare", [sources[name].name] if sources else run.record.test)
        for name, run in runs.items()
    ]
    inputs += [table or "", how_to_read.get("codebook", "")]
    output = Output.file(out, SUFFIXES, subject, overwrite, inputs) if out else None
    from cbmlib.workbench.runs import evaluation as scoring  # torch, after the checks

    for saved in [run.description for run in runs.values()]:
        if not positive and (own := saved["decision"].get("positive")) is not None:
            positive = [saved["classes"][position] for position in np.atleast_1d(own)]

    sides: dict[str, Predictions] = {}
    with_threshold = []  # the regressions of such runs have none
    pairs = [(str(folder), str(folders[0])) for folder in folders[1:]]
    for name, run in runs.items():
        if source := sources.get(name):
            arguments = source, source.read(), device, positive, other_patients
            evaluation = scoring.with_rival(run, scoring.evaluate_rows(run, *arguments))
        else:
            evaluation = scoring.evaluate_run(run, device, positive)
        regression = f"logistic regression on the features of {name}"
        sides[name] = evaluation.predictions
        if rival := evaluation.rivals.get("regression"):
            sides[regression] = rival
            pairs.append((name, regression))
        if evaluation.model.decision.threshold is not None:
            with_threshold.append(regression)
        if "untuned" in evaluation.results.baseline_kind:
            warnings.warn(f"{name}: {UNTUNED}", stacklevel=2)
    if not pairs:
        raise InputError("This model has no regression to be compared with. Name a second run.")
    result = compare(sides, pairs)
    typer.echo(f"On the second table {table}:\n" if sources else "On the runs' own test images:\n")
    result = result[
        ~(result["against"].isin(with_threshold) & result["metric"].isin(AT_A_THRESHOLD))
    ]
    for (one, other), part in result.groupby(["run", "against"], sort=False):
        shown = part.drop(columns=["run", "against"]).set_index("metric").rename_axis(None)
        text = shown.to_string(float_format="{:.3f}".format, na_rep="")
        typer.echo(f"{one} against {other}\n{text}\n")
    typer.echo(
        "From low to high is the 95% interval of the difference. If it holds 0, or is blank for "
        "want of cases, these cases do not tell the two apart."
    )
    if output:
        output.write(as_spreadsheet(result, output.path))
        typer.echo(f"Wrote {out}.")
