"""`cbmlib report` and `cbmlib evaluate`: one page on a run, on its test images or on others."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import cbmlib
from cbmlib.errors import InputError
from cbmlib.workbench.cli import options, outputs

if TYPE_CHECKING:
    from cbmlib.workbench.study.evaluation import Evidence

Export = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Also write figures, tables, a model card and methods here."),
]


def report(
    run: options.Run,
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
    export: Export = None,
    positive: options.Positive = None,
    groups: options.Groups = None,
    table: options.MovedTable = None,
    images: options.MovedImages = None,
    codebook: options.MovedCodebook = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write one HTML file on how a run does on its test images."""
    from cbmlib.workbench.runs.run import RECORD, read_record

    _check(run, out, export, positive, device, overwrite)
    if table and not (run / RECORD).exists():  # a model from Python
        given = {"images": images, "codebook": codebook, "group": groups}
        evidence = _on_second_table(run, str(table), given, positive, device, only_new=True)
    else:
        record = read_record(run, table, images, codebook=codebook)
        by_image = record.source.groups(groups or [])
        from cbmlib.workbench.study.evaluation import of_run  # torch, after the checks

        evidence = of_run(run, cbmlib.load(run, device=device), record, positive)
        evidence = replace(evidence, groups=by_image)
    _write(evidence, out, export, overwrite)


def evaluate(
    run: options.Run,
    source: Annotated[str, typer.Argument(metavar="TABLE_OR_DATASET")],
    out: Annotated[Path | None, typer.Option(help="Also write a report to this file.")] = None,
    export: Export = None,
    positive: options.Positive = None,
    groups: options.Groups = None,
    images: options.Images = None,
    image: options.Column = None,
    label: options.Column = None,
    patient: options.Column = None,
    roi: options.Roi = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    codebook: options.Codebook = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Score a model on every row of a second table, for external validation."""
    _check(run, out, export, positive, device, overwrite)
    given: dict[str, Any] = {"image": image, "label": label, "patient": patient, "roi": roi}
    given |= {"images": images, "sheet": sheet, "encoding": encoding, "codebook": codebook}
    evidence = _on_second_table(run, source, given | {"group": groups}, positive, device)
    typer.echo(repr(evidence.said.scores()))
    from cbmlib.workbench.cli.printing import show_groups

    show_groups(evidence.said, evidence.groups)
    if unfamiliar := evidence.assessment.unfamiliar.sum():
        typer.echo(f"{unfamiliar} of the {len(evidence.data)} images are unlike those of training.")
    _write(evidence, out, export, overwrite)


def _check(
    run: Path,
    out: Path | None,
    export: Path | None,
    positive: str | None,
    device: str | None,
    overwrite: bool,
) -> None:
    from cbmlib._storage.description import read_description
    from cbmlib.metrics.clinical import Decision
    from cbmlib.training._arguments import check_device_name
    from cbmlib.workbench.report.exported import check_export

    check_device_name(device)
    if out:
        outputs.check_out(out, [".html", ".htm"], overwrite, outputs.is_report)
    if export:
        check_export(export, overwrite)
    saved = read_description(run)
    Decision(**saved["decision"]).about(positive, saved["classes"])


def _on_second_table(
    run: Path,
    name: str,
    given: dict[str, Any],
    positive: str | None,
    device: str | None,
    only_new: bool = False,
) -> "Evidence":
    from cbmlib.workbench.runs.second_table import second_source

    source, messages = second_source(run, name, given)
    data, groups = source.outlined(source.load()), source.groups()
    from cbmlib.workbench.study.evaluation import on_images  # torch, after the checks

    model = cbmlib.load(run, device=device)
    if only_new:
        trained_on = model.provenance.holds(data)
        if trained_on.all():
            raise InputError(f"The model was trained on every image of {name}. Give other images.")
        typer.echo(
            f"Scoring the {(~trained_on).sum()} of {len(data)} images that training did not see."
        )
        data = data.subset(~trained_on)
    evidence = on_images(model, data, positive)
    return replace(evidence, groups=groups, warnings=[*evidence.warnings, *messages])


def _write(evidence: "Evidence", out: Path | None, export: Path | None, overwrite: bool) -> None:
    if out or export:
        from cbmlib.workbench.report import publish

        publish(evidence, out, export, overwrite)
        typer.echo(f"Wrote {' and '.join(str(path) for path in (out, export) if path)}.")
