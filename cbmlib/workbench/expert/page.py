"""The pages on which an expert labels scans, or reviews what a model says of them."""

import hashlib
import re
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cbmlib._images.decoding import ImageSource
from cbmlib._storage.outputs import Output
from cbmlib.data.schema import Schema, column_title
from cbmlib.errors import InputError
from cbmlib.notebook.pages.html import as_json, data_address
from cbmlib.workbench.pages import TEMPLATES
from cbmlib.workbench.tables.spreadsheet import OWN_COLUMNS, escape, escape_answer

MAX_IMAGES = 500
MAX_MEGABYTES = 200
_LOSSLESS_MEGABYTES = 20  # a larger page would be too large to send by mail
_IDENTITY = re.compile(r'<meta name="cbmlib-(\w+)" content="([0-9a-f]{32})">')


def check_images_fit(images: int) -> None:
    if images > MAX_IMAGES:
        raise InputError(
            f"A page holds at most {MAX_IMAGES} images, and these are {images:,}. Take fewer, as "
            f"with -n {MAX_IMAGES}."
        )


def identity_of(path: Path, kind: str) -> str | None:
    """What a browser files a page's answers under, if the file is a page of this kind."""
    with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
        match = _IDENTITY.search(file.read(1_000))
        return match[2] if match and match[1] == kind else None
    return None


def with_pictures(
    cases: Sequence[dict[str, Any]],
    images: Sequence[ImageSource],
    read: Callable[[ImageSource], np.ndarray],
    lossless: bool = True,
) -> list[dict[str, Any]]:
    """The cases, each with its image at full size. Only pixels go in, and nothing of the file."""
    pictured: list[dict[str, Any]] = []
    size = 0
    for case, pixels in zip(cases, map(read, images), strict=True):
        picture = _picture(pixels, lossless)
        size += len(picture)
        if lossless and size > _LOSSLESS_MEGABYTES * 10**6:
            return with_pictures(cases, images, read, lossless=False)
        if size > MAX_MEGABYTES * 10**6:
            raise InputError(
                f"A page holds at most {MAX_MEGABYTES} MB of images, and the first "
                f"{len(pictured)} of these fill that. Take fewer, as with -n {len(pictured)}."
            )
        pictured.append(case | {"picture": picture, "size": pixels.shape[1::-1]})
    return pictured


def write_page(
    out: Output,
    kind: str,
    schema: Schema,
    cases: Sequence[dict[str, Any]],
    model: dict[str, Any] | None = None,
    **shown: Any,
) -> None:
    """A page that replaces one of its kind keeps the answers that a browser holds for it.

    Args:
        out: The HTML file.
        kind: "label" or "review", which names its template.
        schema: The findings to ask for.
        cases: For each image: the `code` that its answers are kept under, its `name` in the sheet,
            the positions of the findings that are `asked`, whether it `asksPlace`, and its picture.
        model: For a review, what `model_for_page` gives.
        **shown: Further values for the template.
    """
    identity = identity_of(out.path, kind) or uuid.uuid4().hex
    findings = [
        {
            "name": concept.name,
            "title": escape(column_title(concept.name, OWN_COLUMNS)),
            "cells": [escape_answer(value) for value in concept.values or ("no", "yes")],
        }
        for concept in schema
    ]
    data = {
        "kind": kind,
        "identity": identity,
        "sheet": _sheet_name(kind, identity, cases, findings),
        "findings": findings,
        "cases": [case | {"cell": escape(case["name"])} for case in cases],
        "model": model,
    }
    values = {"kind": kind, "identity": identity, "schema": schema, "count": len(cases)}
    values |= {"limits": (MAX_IMAGES, MAX_MEGABYTES), "data": as_json(data)}
    page = TEMPLATES.get_template(f"{kind}.html").render(values | shown)
    out.write(page.encode(errors="replace"))


def _sheet_name(
    kind: str, identity: str, cases: Sequence[dict[str, Any]], findings: list[dict[str, Any]]
) -> str:
    """Other questions get another name, so that no sheet is offered in the place of another."""
    asked = sorted((case["code"], case["asked"], case["asksPlace"]) for case in cases)
    ending = hashlib.sha256(as_json([identity, asked, findings]).encode()).hexdigest()[:6]
    return f"{'labels' if kind == 'label' else 'corrections'}-{ending}.csv"


def _picture(pixels: np.ndarray, lossless: bool) -> str:
    is_grey = (pixels == pixels[..., :1]).all()
    image = Image.fromarray(pixels[..., 0] if is_grey else pixels)
    return data_address(image, "png") if lossless else data_address(image, "jpeg", quality=85)
