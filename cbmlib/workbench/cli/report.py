"""`cbmlib report` and `cbmlib evaluate`: one page on a run, on its test images or on others."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cbmlib.errors import InputError
from cbmlib.workbench.cli import options, outputs

if TYPE_CHECKING:
    from cbmlib.workbench.runs.run import Run
    from cbmlib.workbench.study.held_out import Evaluation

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
    _check(run, out, export, positive, overwrite)
    if table and not (folder / RECORD).exists():  # a model from Python
        given = {
            "images": images,
            "codebook": codebook,
            "group": groups,
            "skip_missing": skip_missing,
        }
        evaluation = _on_second_table(run, str(table), given, positive, device, only_new=True)
    else:
        by_image = run.data_spec.groups(groups or [])
        evaluation = replace(run.evaluation(device, positive), groups=by_image)
    _write(evaluation, out, export, overwrite)


@options.reads_a_table(
    "images",
    "image",
    "label",
    "patient",
    "roi",
    "sheet",
    "encoding",
    "codebook",
    "unit",
    "skip_missing",
)
def evaluate(
    *,
    folder: options.RunFolder,
    source: Annotated[str, typer.Argument(metavar="TABLE_OR_DATASET")],
    out: Annotated[Path | None, typer.Option(help="Also write a report to this file.")] = None,
    export: Export = None,
    positive: options.Positive = None,
    groups: options.Groups = None,
    how_to_read: dict[str, Any],
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Score a model on every row of a second table, for external validation."""
    from cbmlib.workbench.runs.run import Run

    run = Run(folder)
    subject = str(Path(source).expanduser().absolute()) if Path(source).suffix else source
    inputs = [subject, how_to_read.get("codebook", "")]
    _check(run, out, export, positive, overwrite, subject, inputs)
    evaluation = _on_second_table(run, source, how_to_read | {"group": groups}, positive, device)
    typer.echo(repr(evaluation.predictions.scores()))
    from cbmlib.workbench.study.tabulation import groups_as_text

    if evaluation.groups.size:
        typer.echo(groups_as_text(evaluation.predictions, evaluation.groups))
    if unfamiliar := evaluation.results.unfamiliar.sum():
        typer.echo(
            f"{unfamiliar} of the {len(evaluation.data)} images are unlike those of training."
        )
    _write(evaluation, out, export, overwrite, subject)


def _check(
    run: "Run",
    out: Path | None,
    export: Path | None,
    positive: object,
    overwrite: bool,
    subject: str = "",
    inputs: Sequence[str | Path] = (),
) -> None:
    from cbmlib.metrics.clinical import Decision
    from cbmlib.workbench.study.exported import check_export

    inputs = [*inputs, *run.files()]
    if out:
        outputs.check_out(out, [".html", ".htm"], overwrite, outputs.is_report, inputs)
    if export:
        check_export(export, overwrite, subject, inputs)
    Decision(**run.description["decision"]).about(positive, run.description["classes"])


def _on_second_table(
    run: "Run",
    name: str,
    given: dict[str, Any],
    positive: object,
    device: str | None,
    only_new: bool = False,
) -> "Evaluation":
    from cbmlib.workbench.runs.run import RECORD
    from cbmlib.workbench.runs.second_table import second_source

    source, messages = second_source(run, name, given)
    study = run.record.data_spec if (run.folder / RECORD).exists() else None
    data, groups = source.outlined(source.load()), source.groups(study=study)
    from cbmlib.workbench.study.held_out import on_images  # torch, after the checks

    model = run.model(device)
    if only_new:
        trained_on = model.provenance.holds(data)
        if trained_on.all():
            raise InputError(f"The model was trained on every image of {name}. Give other images.")
        typer.echo(
            f"Scoring the {(~trained_on).sum()} of {len(data)} images that training did not see."
        )
        data = data.subset(~trained_on)
    evaluation = on_images(model, data, positive)
    if evaluation.predictions.cases.intervals()["high"].get("class_auroc", 1) < 0.5:
        messages.append(
            "The diagnosis is clearly worse than a guess. This table may code the classes the "
            "other way round from the one that the model was trained on."
        )
        warnings.warn(messages[-1], stacklevel=2)
    evaluation = replace(evaluation, groups=groups, design=source.options)
    return replace(evaluation, warnings=[*evaluation.warnings, *messages])


def _write(
    evaluation: "Evaluation",
    out: Path | None,
    export: Path | None,
    overwrite: bool,
    subject: str = "",
) -> None:
    if out or export:
        from cbmlib.workbench.report import publish

        publish(evaluation, out, export, overwrite, subject=subject)
        typer.echo(f"Wrote {' and '.join(str(path) for path in (out, export) if path)}.")
