"""`cbmlib compare`: paired differences between runs, and from a logistic regression."""

from pathlib import Path
from typing import Annotated

import typer

import cbmlib
from cbmlib.errors import InputError
from cbmlib.workbench.cli import options, outputs


def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Folders from `train`.")],
    out: Annotated[Path | None, typer.Option(help="Also write a .csv, .tsv or .xlsx.")] = None,
    positive: options.Positive = None,
    table: options.MovedTable = None,
    images: options.MovedImages = None,
    codebook: options.MovedCodebook = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Compare runs with the first, and each with a logistic regression on its own features."""
    from cbmlib._storage.description import read_description
    from cbmlib.metrics.predictions import Predictions
    from cbmlib.training._arguments import check_device_name
    from cbmlib.workbench.runs.run import read_record
    from cbmlib.workbench.study.comparison import AT_A_THRESHOLD, COLUMNS, compare
    from cbmlib.workbench.tables.spreadsheet import SUFFIXES, write_spreadsheet

    check_device_name(device)
    if out:
        outputs.check_out(out, SUFFIXES, overwrite, lambda path: outputs.has_columns(path, COLUMNS))
    if len({run.resolve() for run in runs}) < len(runs):
        raise InputError("A run is given twice. Name each once.")
    for saved in map(read_description, runs):
        if positive is None and saved["decision"].get("positive") is not None:
            positive = saved["classes"][saved["decision"]["positive"]]
    records = [read_record(run, table, images, codebook=codebook) for run in runs]
    from cbmlib.workbench.study.evaluation import baseline_of, of_run  # torch, after the checks

    tuned = []  # the baselines of runs with a threshold, which they lack
    sides: dict[str, Predictions] = {}
    pairs = [(str(run), str(runs[0])) for run in runs[1:]]
    for run, record in zip(runs, records, strict=True):
        evidence = of_run(run, cbmlib.load(run, device=device), record, positive)
        regression = f"logistic regression on the features of {run}"
        sides |= {str(run): evidence.said, regression: baseline_of(evidence, record)}
        pairs.append((str(run), regression))
        if evidence.model.decision.threshold is not None:
            tuned.append(regression)
    result = compare(sides, pairs)
    result = result[~(result["against"].isin(tuned) & result["metric"].isin(AT_A_THRESHOLD))]
    for (one, other), part in result.groupby(["run", "against"], sort=False):
        shown = part.drop(columns=["run", "against"]).set_index("metric").rename_axis(None)
        typer.echo(f"{one} against {other}\n{shown.to_string(float_format='{:.3f}'.format)}\n")
    typer.echo(
        "From low to high is the 95% interval of the difference. If it holds 0, these cases do not "
        "tell the two apart. It does not cover the luck of training."
    )
    if out:
        write_spreadsheet(result, out)
        typer.echo(f"Wrote {out}.")
