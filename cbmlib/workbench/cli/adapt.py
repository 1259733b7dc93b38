"""`cbmlib adapt`: a run's calibration and threshold, corrected for another clinic."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cbmlib.workbench.cli import options


@options.reads_a_table(*options.SECOND_TABLE)
def adapt(
    *,
    folder: options.RunFolder,
    source: Annotated[str, typer.Argument(metavar="TABLE_OR_DATASET")],
    out: Annotated[Path, typer.Option(help="The folder for the adapted model.")],
    sensitivity: options.Sensitivity = None,
    positive: options.Positive = None,
    other_patients: options.OtherPatients = False,
    how_to_read: dict[str, Any],
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Correct a model's risks and threshold on a few local cases with their classes."""
    from cbmlib.workbench.runs.adapt import adapt_run
    from cbmlib.workbench.runs.run import Run

    aims = {"sensitivity": sensitivity, "positive": positive or None}
    model = adapt_run(
        Run(folder), source, how_to_read, out, aims, device, other_patients, overwrite
    )
    from cbmlib.workbench.report.wording import as_columns

    local = model.provenance.adapted
    cases = f"{local['patients']} local patients" if local["patients"] else "local images"
    typer.echo(
        f"On the {cases}, each after adapting to the others, with 95% intervals:\n"
        f"{as_columns(model.adaptation)}"
    )
    if not local["patients"]:
        typer.echo("The table names no patients. If any has several images, add a column of them.")
    if (threshold := model.decision.threshold) is not None:
        typer.echo(f"The new threshold is a risk of {threshold:.1%}, on the corrected scale.")
    typer.echo(f"The adapted model and metrics.json are in {out}.")
