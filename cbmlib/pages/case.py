"""One explained case as HTML."""

import math
from functools import lru_cache

import numpy as np
import pandas as pd
from matplotlib import colormaps
from PIL import Image, ImageDraw

from cbmlib.features.preprocessing import Preprocessing
from cbmlib.pages.html import picture, render, shrink

_BOX_COLOR = "#56e0ff"  # unlike the heatmaps, and unlike tissue


def _overlay(image: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Tint an image (H, W, 3) where a map (H, W), from 0 to 1, is high."""
    tint, opacity = colormaps["inferno"](0.45 + 0.5 * heat)[..., :3], 0.7 * heat[..., None]
    return (image * (1 - opacity) + 255 * tint * opacity).astype(np.uint8)


def boxed(image: np.ndarray, location: pd.Series) -> np.ndarray:
    drawn = Image.fromarray(image)
    box = location[["x0", "y0", "x1", "y1"]].tolist()
    ImageDraw.Draw(drawn).rectangle(box, outline=_BOX_COLOR, width=2)
    return np.asarray(drawn)


def case_html(
    image: np.ndarray,
    classes: pd.Series,
    prediction: str,
    concepts: pd.DataFrame,
    heatmaps: np.ndarray,
    preprocessing: Preprocessing,
    location: pd.Series | None,
    untouched: tuple[str, float],
) -> str:
    """A scan, its diagnosis, and a card for each concept."""
    scan = shrink(image)
    small = shrink(scan, 150)
    heats = preprocessing.lay_over(heatmaps, *small.shape[:2])
    if location is not None:
        scan = boxed(scan, location * scan.shape[1] / image.shape[1])
    cards = [
        row | {"name": name, "map": _tinted(small, heat, f"Where {name} is seen")}
        for (name, row), heat in zip(concepts.to_dict("index").items(), heats, strict=True)
    ]
    values = {
        "scan": _tinted(scan, np.zeros(scan.shape[:2]), "The scan"),
        "located": location is not None,
        "cards": cards,
        "prediction": prediction,
        # A few classes keep their places as a slider moves; of many, the likeliest come first.
        "classes": classes if len(classes) <= 5 else classes.nlargest(4),
        "others": len(classes) - 4 if len(classes) > 5 else 0,
        "untouched": untouched if concepts["corrected"].any() else None,
        "reach": max(1, math.ceil(concepts["contribution"].abs().max())),
    }
    return render("case.html", values)


def _tinted(image: np.ndarray, heat: np.ndarray, alt: str) -> str:
    return _encode(image.tobytes(), heat.astype(np.float32).tobytes(), heat.shape, alt)


@lru_cache(maxsize=128)  # a slider shows the same few pictures again and again
def _encode(image: bytes, heat: bytes, shape: tuple[int, int], alt: str) -> str:
    pixels = np.frombuffer(image, np.uint8).reshape(*shape, 3)
    return picture(_overlay(pixels, np.frombuffer(heat, np.float32).reshape(shape)), alt)
