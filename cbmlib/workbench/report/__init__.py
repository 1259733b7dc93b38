"""A report for a clinician on how a model does on held-out images, and its export for a paper."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cbmlib._images.decoding import fingerprint
from cbmlib._memo import one_study
from cbmlib._storage.outputs import Output
from cbmlib.data.dataset import Dataset
from cbmlib.errors import InputError
from cbmlib.model import Model
from cbmlib.workbench.report.content import gather
from cbmlib.workbench.report.rendering import as_page, export_files
from cbmlib.workbench.study.export import report_outputs
from cbmlib.workbench.study.external import validating
from cbmlib.workbench.study.folds import CrossValidation
from cbmlib.workbench.study.held_out import Evaluation, on_images, out_of_fold
from cbmlib.workbench.study.notes import noting_warnings, of_development, with_added_labels

__all__ = ["write_report"]


def write_report(
    model: Model | CrossValidation,
    data: Dataset,
    path: str | Path,
    *,
    external: Dataset | None = None,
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
        external: Images from a second source. The report is then an external validation on these,
            with the scores on `data` beside theirs.
        positive: The class for the clinical scores, if training named none.
        export: A folder for figures, tables, a model card and a methods paragraph.
        overwrite: Replace files that you have edited, or that are of other images.
        progress: Show a progress bar.
    """
    if isinstance(model, CrossValidation) and _is_foreign(data, model.data):
        if external is not None:
            raise InputError("These images were not cross-validated. Give the study's own as data.")
        external = data
        data = model.data
    scored = data if external is None else external
    subject = sorted(zip(map(fingerprint, scored.images), scored.to_frame()["label"], strict=True))
    outputs = report_outputs(path, export, subject, overwrite)
    with noting_warnings() as messages:
        if isinstance(model, CrossValidation):
            data = with_added_labels(model.data, data)
            evaluation = replace(
                out_of_fold(model.model, data, model.held_out, positive),
                design=model.design,
                covariates=model.covariates,
                warnings=model.warnings,
            )
        else:
            evaluation = on_images(model, data, positive)
        if external is not None:
            second = on_images(evaluation.model, external, positive)
            evaluation = replace(
                validating(second, data.name, evaluation.predictions),
                warnings=of_development(evaluation.warnings),
            )
    publish(replace(evaluation, warnings=[*messages, *evaluation.warnings]), *outputs, progress)


def _is_foreign(data: Dataset, own: Dataset) -> bool:
    """Whether these are other images altogether, and not the same ones after a move or an edit."""
    is_like = list(data.ids) == list(own.ids) and np.array_equal(data.labels, own.labels)
    return not is_like and set(map(fingerprint, data.images)).isdisjoint(
        map(fingerprint, own.images)
    )


@one_study()
def publish(
    evaluation: Evaluation, page: Output | None, export: Output | None, bar: bool = True
) -> None:
    content = gather(evaluation, bar)
    if export:  # first, since it is the one that a full disk is likely to stop
        export.write_all(export_files(content))
    if page:
        page.write(as_page(content).encode())
