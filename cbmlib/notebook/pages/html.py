"""Templates, and pictures that live inside a page."""

import base64
import io
import json
import sys
from html import escape
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from cbmlib.errors import InputError

_FIGURE_DPI = 130
_SCREEN_DPI = 100
WEBP = {"quality": 82, "method": 2}
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("cbmlib.notebook.pages"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)


def render(template: str, values: dict[str, Any]) -> str:
    return TEMPLATES.get_template(template).render(values)


def as_json(data: object) -> str:
    """Write JSON for a script element. Without a "<", nothing in it can end the element."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")


def data_address(image: Image.Image, kind: str, **options: Any) -> str:
    """An address that holds the image itself, in the file format `kind`."""
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def shrink(image: np.ndarray, side: int = 256) -> np.ndarray:
    """The image, no larger than `side` either way."""
    small = Image.fromarray(image)
    small.thumbnail((side, side))
    return np.asarray(small)


def picture(source: Figure | np.ndarray, alt: str) -> str:
    """An `<img>` tag on one line that holds its own compressed image.

    Args:
        source: A matplotlib figure, which is closed, or uint8 pixels of shape (H, W), (H, W, 3)
            or (H, W, 4).
        alt: What the picture shows, for a reader who cannot see it.
    """
    if isinstance(source, Figure):
        image = _photograph(source)
        scale = _SCREEN_DPI / _FIGURE_DPI
    else:
        pixels = np.asarray(source)
        if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in [(), (3,), (4,)]:
            raise InputError(
                "A picture needs a figure, or uint8 pixels of shape (H, W), (H, W, 3) or "
                f"(H, W, 4), not {pixels.dtype} of shape {pixels.shape}."
            )
        image = Image.fromarray(pixels)
        scale = 1
    return (
        f'<img alt="{escape(" ".join(alt.split()))}" width="{round(image.width * scale)}" '
        f'height="{round(image.height * scale)}" '
        f'src="{data_address(image, "webp", **WEBP)}">'
    )


def _photograph(figure: Figure) -> Image.Image:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="tiff", dpi=_FIGURE_DPI, bbox_inches="tight", facecolor="white")
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close(figure)
    return Image.open(buffer).convert("RGB")
