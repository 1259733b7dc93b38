"""Sliders that work with a kernel and without one.

A panel joins a few controls, each over a finite list of values, to a function that draws them.
Displayed as it is, it stores every frame in the page; `widget()` draws each frame on demand.
"""

import itertools
import math
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from typing import Any

import ipywidgets
import numpy as np
from IPython.display import display
from matplotlib.figure import Figure

from cbmlib.errors import InputError
from cbmlib.notebook.pages.html import TEMPLATES, as_json, picture, render

MAX_FRAMES = 2000
"""The most combinations of values that a panel will store in a page."""

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_View = Callable[..., str | Figure | Sequence[str | Figure]]


class _Control:
    def __init__(
        self, label: str, values: Iterable[Any] | Mapping[str, Any], start: Any = None
    ) -> None:
        self.label = label
        if isinstance(values, Mapping):
            self.values = list(values.values())
            self.texts = [str(text) for text in values]
        else:
            self.values = list(values)
            self.texts = [_shown(value) for value in self.values]
        if not self.values:
            raise InputError(f"The control {label!r} has no values. Give it at least one.")
        self.start_index = self._index_of(start)

    def _index_of(self, start: Any) -> int:
        if start in self.values:
            return self.values.index(start)
        if start is None:
            return 0
        # By its text, 0.3 also finds the 0.30000000000000004 that np.linspace makes.
        for texts in ([_shown(value) for value in self.values], self.texts):
            if _shown(start) in texts:
                return texts.index(_shown(start))
        raise InputError(
            f"The control {self.label!r} cannot start at {start!r}. "
            f"Choose from: {', '.join(self.texts)}."
        )


class Slider(_Control):
    """A slider over a finite list of values.

    Args:
        label: The text beside the slider.
        values: Numbers, strings or None, or a mapping from the text shown to the value.
        start: The value shown first. By default None if it is a value, or else the first.
    """


class Menu(_Control):
    """A drop-down menu. It takes the same arguments as `Slider`."""


class Panel:
    """Controls and the view that they change.

    As a cell's output, a panel calls `view` for every combination of values (at most
    `MAX_FRAMES`), and then needs no kernel. A line that several frames share is stored once, so
    keep each picture on a line of its own.

    Args:
        view: Takes one keyword argument for each control, and returns HTML, a matplotlib figure
            or a list of those. The HTML is trusted, so the view must escape users' text. A
            figure's alt text is its label (`set_label`), or else its titles.
        **controls: A `Slider` or a `Menu` for each of the view's arguments.

    Example:
        >>> Panel(lambda k: f"<p>{k} neighbours vote.</p>", k=Slider("Neighbours", [1, 3, 5]))
    """

    def __init__(self, view: _View, /, **controls: Slider | Menu) -> None:
        for name, control in controls.items():
            if not isinstance(control, _Control):
                raise InputError(f"Make {name!r} a Slider(label, values) or a Menu(label, values).")
        self.view = view
        self.controls = controls
        self._resets: dict[str, list[str]] = {}  # the controls that a control sends to their start

    def widget(self) -> "LivePanel":
        """The same panel as ipywidgets, which call the view at each change and need a kernel.

        Returns:
            A box whose `controls[name]` is a selection widget (set its `index` or `label`), and
            whose `frame.value` is the HTML on show. While that lags behind the controls, as
            when the kernel is busy or has stopped, it is dimmed under a notice.
        """
        return LivePanel(self)

    def __repr__(self) -> str:
        return f"Panel({', '.join(self.controls)})"

    def _repr_html_(self) -> str:
        sizes = [len(control.values) for control in self.controls.values()]
        if math.prod(sizes) > MAX_FRAMES:
            raise InputError(
                f"This panel has {math.prod(sizes):,} combinations of values, and a page stores "
                f"at most {MAX_FRAMES:,}. Give its controls fewer values, or show panel.widget()."
            )
        line_numbers: dict[str, int] = {}
        frames = {
            indices: [
                line_numbers.setdefault(line, len(line_numbers))
                for line in self._frame(indices).split("\n")
            ]
            for indices in itertools.product(*map(range, sizes))
        }
        lines = list(line_numbers)
        start = tuple(control.start_index for control in self.controls.values())
        data = {
            "texts": [control.texts for control in self.controls.values()],
            "lines": lines,
            "frames": list(frames.values()),
            "resets": {
                name: {other: self.controls[other].start_index for other in others}
                for name, others in self._resets.items()
            },
        }
        return TEMPLATES.get_template("panel.html").render(
            controls=self.controls,
            menus=[name for name, control in self.controls.items() if isinstance(control, Menu)],
            first_frame="\n".join(lines[number] for number in frames[start]),
            data=as_json(data),
        )

    def _frame(self, indices: Iterable[int]) -> str:
        chosen = zip(self.controls.items(), indices, strict=True)
        drawn = self.view(**{name: control.values[index] for (name, control), index in chosen})
        return "\n".join(map(_html, drawn if isinstance(drawn, list | tuple) else [drawn]))


class _Dropdown(ipywidgets.Dropdown):
    """A menu that knows who sets it.

    The browser resets the controls that depend on a menu. A busy kernel may hear of a choice after
    a correction that was made later, and would discard that.
    """

    is_set_by_browser = False

    def set_state(self, sync_data: dict[str, Any]) -> None:
        self.is_set_by_browser = True
        try:
            super().set_state(sync_data)
        finally:
            self.is_set_by_browser = False


class LivePanel(ipywidgets.VBox):
    def __init__(self, panel: Panel) -> None:
        self._panel = panel
        self._name = f"cbm-{uuid.uuid4().hex}"
        self.controls = {}
        self._readouts = {}
        rows = []
        self._drawings = itertools.count()
        for name, control in panel.controls.items():
            # Positions stand in for the values, because ipywidgets reads None as "no selection".
            options = [(text, index) for index, text in enumerate(control.texts)]
            choice = {"options": options, "value": control.start_index}
            # A widget's own description would be read as TeX, and by version 7 as HTML.
            parts = [ipywidgets.HTML(escape(control.label)).add_class("cbm-label")]
            if isinstance(control, Menu):
                parts.append(_Dropdown(**choice))
            else:  # a slider's own readout can be typed in, to no effect
                self._readouts[name] = ipywidgets.HTML().add_class("cbm-value")
                parts += [ipywidgets.SelectionSlider(**choice, readout=False), self._readouts[name]]
            self.controls[name] = parts[1]
            self.controls[name].observe(self._changed, "index")
            row = ipywidgets.HBox(parts).add_class("cbm-control")
            rows.append(row.add_class(f"cbm-control-{name}"))
        self.frame = ipywidgets.HTML().add_class("cbm-frame")
        self._drawn_for = ipywidgets.HTML(layout={"display": "none"})
        resets = {
            name: {other: panel.controls[other].start_index for other in others}
            for name, others in panel._resets.items()
        }
        notices = ipywidgets.HTML(render("live.html", {"panel": self._name, "resets": resets}))
        notices.add_class("cbm-notices")
        super().__init__([self._drawn_for, *rows, notices, self.frame])
        self.add_class("cbm-panel").add_class("cbm-live").add_class(self._name)
        self._redraw()

    def __repr__(self) -> str:
        return "Live controls. Run the notebook again to see them."

    def _ipython_display_(self, **_: Any) -> None:
        """A notice goes first, for a notebook that is reopened. Living controls hide it."""
        notice = f'<p class="{self._name}-gone">{self!r}</p>'
        display({"text/html": notice, "text/plain": ""}, raw=True, metadata={"cbmlib": "live"})
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        display({_WIDGET_VIEW: view, "text/plain": repr(self)}, raw=True)

    def reset(self, names: Iterable[str]) -> None:
        """Put these controls back at their start, and draw once."""
        for name in names:
            self.controls[name].unobserve(self._changed, "index")
            self.controls[name].index = self._panel.controls[name].start_index
            self.controls[name].observe(self._changed, "index")
        self._redraw()

    def _changed(self, change: Any) -> None:
        name = next(name for name, control in self.controls.items() if control is change.owner)
        is_done = getattr(change.owner, "is_set_by_browser", False)
        self.reset([] if is_done else self._panel._resets.get(name, []))

    def _redraw(self) -> None:
        indices = {name: control.index for name, control in self.controls.items()}
        try:
            self.frame.value = self._panel._frame(indices.values())
        except Exception as error:
            # Jupyter sends a callback's error to its log, which would leave a stale frame on show.
            self.frame.value = f'<p role="alert">{escape(f"{type(error).__name__}: {error}")}</p>'
            raise
        finally:
            for name, readout in self._readouts.items():
                readout.value = escape(self._panel.controls[name].texts[indices[name]])
            sliders = {name: _left(self.controls[name]) for name in self._readouts}
            state: dict[str, Any] = {"panel": self._name, "indices": indices, "sliders": sliders}
            state["drawing"] = next(self._drawings)
            self._drawn_for.value = render("drawn_for.html", state)


def _left(slider: Any) -> str:
    """How CSS begins to write the place of a slider's handle, such as "50%" or "33."."""
    whole, rest = divmod(100 * slider.index, max(1, len(slider.options) - 1))
    return f"{whole}." if rest else f"{whole}%"


def _html(part: object) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, Figure):
        titles = [part.get_suptitle(), *(axes.get_title() for axes in part.axes)]
        return picture(part, str(part.get_label()) or "; ".join(filter(None, titles)) or "Figure")
    raise InputError(
        "A panel's view must return HTML, a matplotlib figure or a list of those, "
        f"not {type(part).__name__}."
    )


def _shown(value: object) -> str:
    if value is None:
        return "none"
    return f"{value:g}" if isinstance(value, float | np.floating) else str(value)
