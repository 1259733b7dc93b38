"""`cbmlib report` and `cbmlib evaluate`: one page on a run, on its test images or on others."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cbmlib._storage.outputs import Output
from cbmlib.workbench.cli import options
from cbmlib.workbench.study.export import report_outputs

if TYPE_CHECKING:
    from cbmlib.workbench.runs.run import Run
    from cbmlib.workbench.study.held_out import Evaluation

_Outputs = tuple[Output | None, Output | None]  # the page and the export
Export = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Also write figures, tables, a model card and methods here."),
]


def report(
    folder: options.RunFolder,
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
    export: Export = None,
    positive: options.Positive = None,
    groups: options.Groups = None,
    table: options.MovedTable = None,
    images: options.MovedImages = None,
    codebook: options.MovedCodebook = None,
    skip_missing: options.SkipMissing = False,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write one HTML file on how a run does on its test images."""
    from cbmlib.workbench.runs.run import RECORD, Run

    run = Run(folder, table, images, codebook, None, skip_missing)
    if table and not (folder / RECORD).exists():  # a model from Python
        given = {
            "images": images,
            "codebook": codebook,
            "group": groups,
            "skip_missing": skip_missing,
        }
        evaluation, outputs = _on_table(
            run, str(table), given, out, export, overwrite, positive, device
        )
        evaluation = replace(evaluation, developed_on=None)  # that is for `evaluate` to claim
    else:
        images_scored = sorted(zip(run.record.test, run.record.test_fingerprints, strict=True))
        outputs = _permit(run, out, export, overwrite, positive, images_scored)
        from cbmlib.workbench.runs.evaluation import evaluate_run  # torch, after the checks

        evaluation = evaluate_run(run, device, positive, groups or [])
    _write(evaluation, outputs)


@options.reads_a_table(*options.SECOND_TABLE)
def evaluate(
    *,
    folder: options.RunFolder,
    source: Annotated[str, typer.Argument(metavar="TABLE_OR_DATASET")],
    out: Annotated[Path | None, typer.Option(help="Also write a report to this file.")] = None,
    export: Export = None,
    positive: options.Positive = None,
    groups: options.Groups = None,
    other_patients: options.OtherPatients = False,
    how_to_read: dict[str, Any],
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Score a model on the new rows of a second table, for external validation."""
    from cbmlib.workbench.runs.run import Run

    given = how_to_read | {"group": groups}
    evaluation, outputs = _on_table(
        Run(folder), source, given, out, export, overwrite, positive, device, other_patients
    )
    from cbmlib._guards.novelty import describe_unfamiliar
    from cbmlib.workbench.report.doubts import of_the_transport
    from cbmlib.workbench.report.wording import as_columns
    from cbmlib.workbench.study.external import side_by_side
    from cbmlib.workbench.study.tabulation import groups_as_text

    predictions = evaluation.predictions
    typer.echo(predictions.scores().as_text(predictions.intervals()))
    if evaluation.developed_on:
        table = side_by_side(evaluation)
        names = (
            f"Internal is {evaluation.developed_on}, and external"
            if evaluation.internal
            else "External"
        )
        typer.echo(f"\n{names} is {evaluation.data.name}:\n{as_columns(table)}")
        for message in of_the_transport(evaluation, table):
            warnings.warn(message, stacklevel=2)
    if evaluation.groups.size:
        typer.echo(groups_as_text(predictions, evaluation.groups))
    if (unfamiliar := evaluation.results.unfamiliar).any():
        typer.echo(describe_unfamiliar(unfamiliar, list(evaluation.results.ids)))
    _write(evaluation, outputs)


def _permit(
    run: "Run",
    out: Path | None,
    export: Path | None,
    overwrite: bool,
    positive: object,
    images: Sequence[object],
    inputs: Sequence[str | Path] = (),
) -> _Outputs:
    from cbmlib.metrics.clinical import Decision

    Decision(**run.description["decision"]).about(positive, run.description["classes"])
    subject = run.subject("report", images)
    return report_outputs(out, export, subject, overwrite, [*inputs, *run.files()])


def _on_table(
    run: "Run",
    name: str,
    given: dict[str, Any],
    out: Path | None,
    export: Path | None,
    overwrite: bool,
    positive: object,
    device: str | None,
    other_patients: bool = False,
) -> tuple["Evaluation", _Outputs]:
    from cbmlib._images.decoding import fingerprint
    from cbmlib.workbench.runs.second_table import second_source
    from cbmlib.workbench.study.notes import noting_warnings

    with noting_warnings() as messages:
        source = second_source(run, name, given)
        rows = source.read()
    images = [source.name, *sorted(map(fingerprint, rows.data.images))]
    inputs = [*source.files(), given.get("codebook") or ""]
    outputs = _permit(run, out, export, overwrite, positive, images, inputs)
    from cbmlib.workbench.runs.evaluation import (  # torch, after the checks
        evaluate_rows,
        with_rival,
    )

    evaluation = evaluate_rows(run, source, rows, device, positive, other_patients)
    if out or export:
        evaluation = with_rival(run, evaluation)
    if len(evaluation.data) < len(rows.data):
        typer.echo(
            f"Scored {len(evaluation.data)} of {len(rows.data)} images. The rest are not new."
        )
    return replace(evaluation, warnings=[*evaluation.warnings, *messages]), outputs


def _write(evaluation: "Evaluation", outputs: _Outputs) -> None:
    from cbmlib.workbench.report import publish

    page, export = outputs
    if written := [*([page.path] if page else []), *([export.folder] if export else [])]:
        publish(evaluation, page, export)
        typer.echo(f"Wrote {' and '.join(map(str, written))}.")
