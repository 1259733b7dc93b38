"""A report for a clinician on how a model does on held-out images, and its export for a paper."""

from dataclasses import replace
from pathlib import Path

from cbmlib._storage.files import replacing
from cbmlib._storage.memo import one_study
from cbmlib.data.dataset import Dataset
from cbmlib.model import Model
from cbmlib.workbench.report.content import gather
from cbmlib.workbench.report.rendering import as_page, export_files
from cbmlib.workbench.study.exported import check_export, write_export
from cbmlib.workbench.study.folds import CrossValidation
from cbmlib.workbench.study.held_out import Evaluation, on_images, out_of_fold

__all__ = ["write_report"]


def write_report(
    model: Model | CrossValidation,
    data: Dataset,
    path: str | Path,
    *,
    positive: str | list[str] | None = None,
    export: str | Path | None = None,
    progress: bool = True,
) -> None:
    """Write one HTML file: what was missed, the warnings, the scores, the findings and the errors.

    Args:
        model: A trained model, or the result of `cross_validate`.
        data: Images that the model was not trained on, or those that were cross-validated. The
            file holds copies of about a dozen.
        path: The file to write.
        positive: The class for the clinical scores, if training named none.
        export: A folder for figures, tables, a model card and a methods paragraph. A file that
            you have edited there is never replaced.
        progress: Show a progress bar.
    """
    folder = None if export is None else Path(export).expanduser()
    if folder:
        check_export(folder, overwrite=False)
    if isinstance(model, CrossValidation):
        evaluation = out_of_fold(model.model, data, model.held_out, positive)
        evaluation = replace(evaluation, design=model.design, covariates=model.covariates)
    else:
        evaluation = on_images(model, data, positive)
    publish(evaluation, Path(path), folder, False, progress)


@one_study()
def publish(
    evaluation: Evaluation,
    path: Path | None,
    export: Path | None,
    overwrite: bool,
    bar: bool = True,
    subject: str = "",
) -> None:
    content = gather(evaluation, bar)
    if path:
        with replacing(path) as draft:
            draft.write_text(as_page(content), encoding="utf-8")
    if export:
        write_export(export, export_files(content), overwrite, subject)
