"""A report, rendered from its templates.

It becomes one self-contained HTML file, or files for a paper: vector figures, tables, a model card
and a methods section.
"""

import base64
import io
import re
import warnings
from html import escape
from typing import Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

import cbmlib
from cbmlib.notebook.pages.html import picture
from cbmlib.workbench.pages import TEMPLATES
from cbmlib.workbench.report import cases, methods, summary, wording
from cbmlib.workbench.report.content import Content
from cbmlib.workbench.report.doubts import warnings_of
from cbmlib.workbench.report.figures import figures
from cbmlib.workbench.report.fonts import fonts_for
from cbmlib.workbench.report.wording import TITLES, titled
from cbmlib.workbench.study.shortcuts import BORDER
from cbmlib.workbench.tables.spreadsheet import as_csv

_MARKUP = re.compile(r"[\\`*_\[\]<>&|#$~!]")
_EDITABLE_TEXT = {"svg.fonttype": "none", "pdf.fonttype": 42}  # journals refuse type 3 fonts


def _words(content: Content) -> dict[str, Any]:
    """What the page and the model card share, so that neither is kinder than the other."""
    evaluation = content.evaluation
    paragraphs = methods.methods_paragraphs(content)
    return {
        "content": content,
        "evaluation": evaluation,
        "model": evaluation.model,
        "data": evaluation.data,
        "positive": wording.positive_of(evaluation),
        "cases_scored": wording.scored_cases(evaluation),
        "of_the_data": summary.of_the_data(content),
        "of_the_results": summary.of_the_results(content),
        "of_the_findings": summary.of_the_findings(content),
        "of_the_answers": summary.of_the_answers(content),
        "warnings": warnings_of(content),
        "scores": titled(content.scores, evaluation),
        "external": wording.in_order(content.external),
        "adaptation": wording.in_order(evaluation.model.adaptation),
        "titles": wording.titles(evaluation),
        "methods": paragraphs,
        "references": methods.references(paragraphs),
        "sides": wording.SIDES,
        **{
            name: getattr(wording, name)
            for name in ("percent", "number", "shown", "gained", "span")
        },
    }


def as_page(content: Content) -> str:
    evaluation = content.evaluation
    groups = []
    if len(content.groups):
        for (column, group), part in content.groups.groupby(["column", "group"], sort=False):
            name = f"{column}: {group}"
            rows = part.set_index("metric")
            groups.append({"name": name, "images": part["images"].max(), "rows": rows})
    with warnings.catch_warnings(action="ignore"):  # the page itself names unfamiliar images
        shown = cases.cases(evaluation)
    with fonts_for(_names(content)) as lacking:
        pictures = {name: _picture(each, bool(lacking)) for name, each in figures(content).items()}
    values = {
        "version": cbmlib.__version__,
        "patients": titled(content.patients, evaluation) if len(content.patients) else None,
        "groups": groups,
        "figures": pictures,
        "views": cases.views(evaluation),
        "cases": shown,
        "border": BORDER,
        "parts": wording.PARTS,
    }
    return TEMPLATES.get_template("report.html").render(_words(content) | values)


def export_files(content: Content) -> dict[str, bytes]:
    files = {f"{name}.csv": as_csv(t) for name, t in _tables(content).items() if len(t)}
    texts = _texts(content, list(files))
    with fonts_for(_names(content)) as lacking:
        for name, figure in figures(content).items():
            files |= {f"{name}.{kind}": _vectors(figure, kind) for kind in ("svg", "pdf")}
    if lacking:
        warnings.warn(
            f"No font here has letters such as {lacking[:3]}, so the PDF figures show boxes for "
            "them. Use the SVG figures, or install a font such as Noto Sans CJK.",
            stacklevel=2,
        )
    return files | {f"{name}.md": text.encode() for name, text in texts.items()}


def _names(content: Content) -> list[object]:
    """All of the user's words that a figure may show."""
    model = content.evaluation.model
    return [*model.classes, *model.schema.bit_names]


def _picture(figure: Figure, as_vectors: bool) -> str:
    """In vectors, text is drawn by the reader's browser, with its own fonts."""
    if not as_vectors:
        return picture(figure, str(figure.get_label()))
    address = f"data:image/svg+xml;base64,{base64.b64encode(_vectors(figure, 'svg')).decode()}"
    return f'<img alt="{escape(str(figure.get_label()))}" src="{address}">'


def _tables(content: Content) -> dict[str, pd.DataFrame]:
    evaluation = content.evaluation
    rows = evaluation.results.table(evaluation.predictions, evaluation.model.untaught)
    patients = evaluation.predictions.data.patients
    rows.insert(1, "unfamiliar", evaluation.results.unfamiliar, allow_duplicates=True)
    if patients is not None and evaluation.data.patients is not None:
        rows.insert(1, "patient", list(patients), allow_duplicates=True)
    by_patient = titled(content.patients, evaluation) if len(content.patients) else content.patients
    return {
        "table_1": content.characteristics.reset_index(names="", allow_duplicates=True),
        "scores": titled(content.scores, evaluation, content.folds).reset_index(),
        "baselines": content.baselines.rename(columns={"run": "side"}),
        "calibration_line": pd.DataFrame([content.calibration_line]).dropna(how="all"),
        "decision": content.decision,
        "corrections": content.corrections,
        "external": wording.in_order(content.external).reset_index(),
        "adaptation": wording.in_order(evaluation.model.adaptation).reset_index(),
        "labels_kept": pd.DataFrame({"image": evaluation.design.get("labels_kept") or []}),
        "folds": content.folds.filter(items=list(TITLES)).reset_index(),
        "patients": by_patient.reset_index(),
        "groups": content.groups,
        "confusion": content.confusion.reset_index(names="true class", allow_duplicates=True),
        "roc": content.roc,
        "calibration": content.calibration,
        "findings": content.findings,
        "effects": content.effects.reset_index(allow_duplicates=True),
        "shortcuts": content.audit.table.reset_index(names="part"),
        "pointing": content.pointing.reset_index(names="pointer"),
        "predictions": rows,
    }


def _vectors(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    with rc_context(_EDITABLE_TEXT):  # type: ignore[arg-type]
        figure.savefig(buffer, format=kind)
    return buffer.getvalue()


def _texts(content: Content, files: list[str]) -> dict[str, str]:
    values = _words(content) | {"settings": methods.used_settings(content.evaluation.model)}
    markdown = TEMPLATES.overlay(autoescape=False, finalize=_as_text, cache_size=0)
    values["files"] = files
    names = ["methods", "model_card", "checklist"]
    return {name: markdown.get_template(f"{name}.md").render(values) + "\n" for name in names}


def _as_text(value: object) -> str:
    """Markdown may hold HTML and links, and a user's names must become neither."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(value).split()))
