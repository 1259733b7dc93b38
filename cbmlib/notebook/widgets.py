"""Explorers for one case and for a whole split. Neither runs the backbone once it is made.

Shown as they are, they work without a kernel. Call `.widget()` for live ipywidgets.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import ipywidgets
import numpy as np

from cbmlib.data.dataset import Dataset
from cbmlib.data.schema import MISSING
from cbmlib.explanation import explain_case, heatmaps_of
from cbmlib.intervention import POLICIES, THRESHOLDS, correction_curve, deleted, next_questions
from cbmlib.model import Model
from cbmlib.notebook.pages.case import case_html
from cbmlib.notebook.pages.explorer import explorer_html
from cbmlib.notebook.pages.head import linear_heads
from cbmlib.notebook.pages.html import render, shrink
from cbmlib.notebook.panel import MAX_FRAMES, Menu, Panel, Slider
from cbmlib.notebook.plots import COLORS, POLICY_NAMES
from cbmlib.reading import Reading

__all__ = ["CaseExplorer", "SplitExplorer"]

_SCANS_IN_A_PAGE = 20
_WEIGHTS_IN_A_PAGE = 500_000
# For a head that is not linear, whose every state is stored:
_STORED_SCANS = 5
_STORED_CARDS = 20_000
_RANDOM_ORDERS = 10


def _threshold_slider() -> Slider:
    return Slider("Delete concepts above", THRESHOLDS, start=1.0)


class CaseExplorer:
    """Choose a scan, delete or correct its concepts, and see maps and diagnosis change.

    It names the concept whose answer would say most of the class. The live form has every
    scan, and a menu for each concept. A page has up to 20 scans, and computes the class head
    itself, so any concepts can be set on their cards. HyperCBM's head is not linear, so its page
    stores states: up to five scans, with one correction at a time or all.

    Args:
        model: A concept model.
        data: The scans to choose from.
        maps: The kind of map, as in `Model.explain`.
        propagate: Let an answer move the other concepts, as in `Model.read`.
    """

    def __init__(
        self, model: Model, data: Dataset, maps: str | None = None, propagate: bool | None = None
    ) -> None:
        self._reading = model.read(data, propagate=propagate)
        labels = self._reading.known()[0]
        self._preprocessing = model.backbone.preprocessing
        self._heatmaps = [
            each
            for view in model.views(data)
            for each in heatmaps_of(self._reading.method, view, maps)
        ]
        self._image = lru_cache(_SCANS_IN_A_PAGE)(
            lambda row: shrink(self._preprocessing.read(data.images[row]))
        )
        self._html = lru_cache(32)(self._explain)  # many thresholds delete the same concepts
        names = [PurePath(str(name)).name for name in data.ids]  # a page names no private folder
        if len(set(names)) < len(names):
            names = [f"{name} (row {row})" for row, name in enumerate(names)]
        self._scans = {
            f"{name}, truly {model.classes[label]}": row
            for row, (name, label) in enumerate(zip(names, labels, strict=True))
        }

    def widget(self) -> Any:
        """Live ipywidgets. Its `controls` are scan, threshold, concept_0, concept_1 and so on."""

        def view(scan: int, threshold: float, **codes: int) -> str:
            return self._draw(scan, threshold, np.array(list(codes.values())))

        controls: dict[str, Menu | Slider] = {"scan": Menu("Scan", self._scans)}
        controls["threshold"] = _threshold_slider()
        for position, concept in enumerate(self._reading.schema):
            values = {f"set to {value}": code for code, value in enumerate(concept.choices)}
            controls[f"concept_{position}"] = Menu(concept.name, {"as seen": MISSING} | values)
        live = _CasePanel(view, **controls).widget()
        reset = ipywidgets.Button(description="Reset").add_class("cbm-reset")
        reset.on_click(lambda _: live.reset(controls.keys() - {"scan"}))
        # The menus go side by side, so that they and the diagnosis are on screen together.
        state, scan, threshold, *rows, notices, frame = live.children
        menus = ipywidgets.Box(rows).add_class("cbm-menus")
        live.children = (state, scan, threshold, menus, reset, notices, frame)
        return live

    def __repr__(self) -> str:
        return f"<CaseExplorer of {len(self._scans)} scans>"

    def _repr_html_(self) -> str:
        reading = self._reading
        fitting = _WEIGHTS_IN_A_PAGE // (len(reading.schema.bit_names) * len(reading.classes))
        rows = range(min(len(reading), _SCANS_IN_A_PAGE, max(1, fitting)))
        shown = reading.subset(rows)
        heads = linear_heads(shown)
        if heads is None:
            return self._stored_states()._repr_html_()
        return explorer_html(
            shown,
            heads,
            list(self._scans),
            list(map(self._image, rows)),
            self._heatmaps,
            self._preprocessing,
        )

    def _stored_states(self) -> Panel:
        schema = self._reading.schema
        states = min(MAX_FRAMES, _STORED_CARDS // len(schema)) // len(THRESHOLDS)
        singles = [(concept.name, value) for concept in schema for value in concept.choices]
        if (room := max(0, states - 2)) < len(
            singles
        ):  # keep the best questions about the first scan
            order = next_questions(self._reading.subset([0])).index.tolist()
            singles = sorted(singles, key=lambda single: order.index(single[0]))[:room]
        menu: dict[str, Any] = {"nothing": {}, "every concept, as labelled": None}
        menu |= {f"{name}: {value}": {name: value} for name, value in singles}

        def view(scan: int, threshold: float, correction: dict[str, str] | None) -> str:
            truth = self._reading.known()[1][scan]
            return self._draw(
                scan, threshold, truth if correction is None else schema.codes(correction)
            )

        fitting = max(1, min(_STORED_SCANS, states // len(menu)))
        return _CasePanel(
            view,
            scan=Menu("Scan", dict(list(self._scans.items())[:fitting])),
            threshold=_threshold_slider(),
            correction=Menu("Correct", menu, start={}),
        )

    def _draw(self, row: int, threshold: float, codes: np.ndarray) -> str:
        zeroed = deleted(self._reading.subset([row]), threshold)[0] == 0
        return self._html(row, tuple(zeroed), tuple(codes))

    def _explain(self, row: int, zeroed: tuple[bool, ...], codes: tuple[int, ...]) -> str:
        case = self._reading.subset([row])
        given = np.array(codes)
        bits = case.schema.to_bits(given)
        bits[np.isnan(bits) & zeroed] = 0  # the expert has the last word
        shown = explain_case(case, bits, self._image(row), self._heatmaps[row], self._preprocessing)
        removed = shown.concepts["corrected"] & (given == MISSING)
        pairs = zip(case.schema, given, strict=True)
        answers = {each.name: each.choices[code] for each, code in pairs if code != MISSING}
        question = next(iter(next_questions(case, answers).index), None)
        return case_html(shown, list(self._scans)[row], removed.tolist(), question=question)


class _CasePanel(Panel):
    """A correction belongs to one scan, so another scan starts with none."""

    def __init__(self, view: Callable[..., str], **controls: Menu | Slider) -> None:
        super().__init__(view, **controls)
        self._resets = {"scan": [name for name in controls if name not in ("scan", "threshold")]}


class SplitExplorer(Panel):
    """Accuracy over a whole split, under a deletion threshold, a budget and a policy.

    Deletion comes first, so a policy takes a deleted concept for one that is surely absent. The
    random policy is the mean over ten orders.

    Args:
        model: A concept model.
        data: Images with concept labels, which play the expert.
        propagate: Let an answer move the other concepts, as in `Model.read`.
    """

    def __init__(self, model: Model, data: Dataset, propagate: bool | None = None) -> None:
        reading = model.read(data, propagate=propagate)
        self._images = len(data)
        self._floor = np.bincount(reading.known()[0]).max() / len(data)
        self._curves = {}
        for threshold in THRESHOLDS:
            start = reading.corrected(deleted(reading, threshold))
            self._curves[threshold] = {policy: _accuracies(start, policy) for policy in POLICIES}
        self._budgets = np.unique(np.linspace(0, len(model.schema), 11).round().astype(int))
        super().__init__(
            self._draw,
            threshold=_threshold_slider(),
            budget=Slider("Concepts corrected", self._budgets.tolist()),
            policy=Menu(
                "Policy", {POLICY_NAMES[name]: name for name in POLICIES}, start="information"
            ),
        )

    def _draw(self, threshold: float, budget: int, policy: str) -> str:
        worst = min(min(curve) for curves in self._curves.values() for curve in curves.values())
        tenths = min(9, math.floor(10 * worst))
        values = {
            "curves": self._curves[threshold],
            "untouched": self._curves[1.0][policy][0],
            "floor": self._floor,
            "images": self._images,
            "policy": policy,
            "budget": budget,
            "budgets": self._budgets,
            "levels": np.arange(tenths, 11) / 10,
            "colors": COLORS,
            "names": POLICY_NAMES,
        }
        return render("split.html", values)


def _accuracies(reading: Reading, policy: str) -> list[float]:
    seeds = range(_RANDOM_ORDERS if policy == "random" else 1)
    curves = [correction_curve(reading, policy, seed=seed)["class_accuracy"] for seed in seeds]
    return list(np.mean(curves, axis=0))
