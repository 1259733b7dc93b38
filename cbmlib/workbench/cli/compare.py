"""`cbmlib compare`: paired differences between runs, and from a logistic regression."""

from pathlib import Path
from typing import Annotated

import typer

from cbmlib.errors import InputError
from cbmlib.workbench.cli import options, outputs


def compare(
    folders: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Folders from `train`.")],
    out: Annotated[Path | None, typer.Option(help="Also write a .csv, .tsv or .xlsx.")] = None,
    positive: options.Positive = None,
    table: options.MovedTable = None,
    images: options.MovedImages = None,
    codebook: options.MovedCodebook = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Compare runs with the first, and each with a logistic regression on its own features."""
    from cbmlib.metrics.predictions import Predictions
    from cbmlib.workbench.runs.run import Run
    from cbmlib.workbench.study.comparison import AT_A_THRESHOLD, COLUMNS, compare
    from cbmlib.workbench.tables.spreadsheet import SUFFIXES, write_spreadsheet

    if out:
        outputs.check_out(out, SUFFIXES, overwrite, lambda path: outputs.has_columns(path, COLUMNS))
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise InputError("A run is given twice. Name each once.")
    runs = {str(folder): Run(folder, table, images, codebook) for folder in folders}
    for saved in [run.description for run in runs.values()]:
        if positive is None and saved["decision"].get("positive") is not None:
            positive = saved["classes"][saved["decision"]["positive"]]
    training_sets = {name: run.training_set() for name, run in runs.items()}
    from cbmlib.workbench.study.held_out import baseline_of  # torch, after the checks

    tuned = []  # the baselines of runs with a threshold, which they lack
    sides: dict[str, Predictions] = {}
    pairs = [(str(folder), str(folders[0])) for folder in folders[1:]]
    for name, run in runs.items():
        evaluation = run.evaluation(device, positive)
        regression = f"logistic regression on the features of {name}"
        sides[name] = evaluation.predictions
        sides[regression] = baseline_of(evaluation, training_sets[name])
        pairs.append((name, regression))
        if evaluation.model.decision.threshold is not None:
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
