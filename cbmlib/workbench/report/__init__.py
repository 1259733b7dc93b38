"""A report for a clinician on how a model does on held-out images, and its export for a paper."""

from dataclasses import replace
from pathlib import Path

from cbmlib._images.decoding import fingerprint
from cbmlib._memo import one_study
from cbmlib._storage.outputs import Output
from cbmlib.data.dataset import Dataset
from cbmlib.model import Model
from cbmlib.workbench.report.content import gather
from cbmlib.workbench.report.rendering import as_page, export_files
from cbmlib.workbench.study.export import report_outputs
from cbmlib.workbench.study.folds import CrossValidation
from cbmlib.workbench.study.held_out import Evaluation, on_images, out_of_fold
from cbmlib.workbench.study.notes import noting_warnings, with_added_labels

__all__ = ["write_report"]


def write_report(
    model: Model | CrossValidation,
    data: Dataset,
    path: str | Path,
    *,
    positive: str | list[str] | None = None,
    export: str | Path | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> None:
    """Write one HTML file: what was missed, the warnings, the scores, the findings and the errors.

    Args:
        model: A trained model, or the result of `cross_validate`.
        data: Test images, or those that were cross-validated. Any that a single model's training
            saw are left out. The file holds copies of about a dozen.
        path: The .html file to write.
        positive: The class for the clinical scores, if training named none.
        export: A folder for figures, tables, a model card and a methods paragraph.
        overwrite: Replace files that you have edited, or that are of other images.
        progress: Show a progress bar.
    """
    subject = sorted(zip(map(fingerprint, data.images), data.to_frame()["label"], strict=True))
    outputs = report_outputs(path, export, subject, overwrite)
    if isinstance(model, CrossValidation):
        with noting_warnings() as messages:
            data = with_added_labels(model.data, data)
        evaluation = replace(
            out_of_fold(model.model, data, model.held_out, positive),
            design=model.design,
            covariates=model.covariates,
            warnings=messages + model.warnings,
        )
    else:
        evaluation = on_images(model, data, positive)
    publish(evaluation, *outputs, progress)


@one_study()
def publish(
    evaluation: Evaluation, page: Output | None, export: Output | None, bar: bool = True
) -> None:
    content = gather(evaluation, bar)
    if export:  # first, since it is the one that a full disk is likely to stop
        export.write_all(export_files(content))
    if page:
        page.write(as_page(content).encode())
