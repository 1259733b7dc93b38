"""`cbmlib compare`: paired differences between runs, and from a logistic regression."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from cbmlib._storage.outputs import Output
from cbmlib.errors import InputError
from cbmlib.workbench.cli import options


def compare(
    folders: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Folders from `train`.")],
    out: Annotated[Path | None, typer.Option(help="Also write a .csv, .tsv or .xlsx.")] = None,
    positive: options.Positive = None,
    table: options.MovedTable = None,
    images: options.MovedImages = None,
    codebook: options.MovedCodebook = None,
    skip_missing: options.SkipMissing = False,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Compare runs with the first, and each with a logistic regression on its own features."""
    import numpy as np

    from cbmlib.metrics.predictions import Predictions
    from cbmlib.workbench.runs.run import Run
    from cbmlib.workbench.study.comparison import AT_A_THRESHOLD, UNTUNED, compare
    from cbmlib.workbench.tables.spreadsheet import SUFFIXES, as_spreadsheet

    if len({folder.resolve() for folder in folders}) < len(folders):
        raise InputError("A run is given twice. Name each once.")
    runs = {str(each): Run(each, table, images, codebook, None, skip_missing) for each in folders}
    inputs = [file for run in runs.values() for file in run.files()]
    subject = [run.subject("compare", run.record.test) for run in runs.values()]
    output = Output.file(out, SUFFIXES, subject, overwrite, inputs) if out else None
    from cbmlib.workbench.runs.evaluation import evaluate_run  # torch, after the checks

    for saved in [run.description for run in runs.values()]:
        if not positive and (own := saved["decision"].get("positive")) is not None:
            positive = [saved["classes"][position] for position in np.atleast_1d(own)]

    sides: dict[str, Predictions] = {}
    with_threshold = []  # the regressions of such runs have none
    pairs = [(str(folder), str(folders[0])) for folder in folders[1:]]
    for name, run in runs.items():
        evaluation = evaluate_run(run, device, positive)
        regression = f"logistic regression on the features of {name}"
        sides |= {name: evaluation.predictions, regression: evaluation.rivals["regression"]}
        pairs.append((name, regression))
        if evaluation.model.decision.threshold is not None:
            with_threshold.append(regression)
        if "untuned" in evaluation.results.baseline_kind:
            warnings.warn(f"{name}: {UNTUNED}", stacklevel=2)
    result = compare(sides, pairs)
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
