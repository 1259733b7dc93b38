import base64
import io
import itertools
import json
import re
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cbmlib.errors import InputError
from cbmlib.notebook.panel import MAX_FRAMES, Menu, Panel, Slider, picture


def parsed(panel):
    return BeautifulSoup(panel._repr_html_(), "html.parser")


def stored_frames(panel):
    data = json.loads(parsed(panel).find("script", type="application/json").string)
    return ["\n".join(data["lines"][number] for number in frame) for frame in data["frames"]]


def decoded(tag):
    return Image.open(io.BytesIO(base64.b64decode(re.search('base64,(.*?)"', tag)[1])))


def test_values_are_shown_as_a_person_would_write_them():
    assert Slider("x", [0.1 + 0.2, np.float32(0.1), 1.0, 12, "a", None]).texts == [
        *["0.3", "0.1", "1", "12", "a", "none"]
    ]
    menu = Menu("x", {"10%": 0.1, "all": 1.0}, start=1.0)
    assert (menu.texts, menu.values, menu.start_index) == (["10%", "all"], [0.1, 1.0], 1)


@pytest.mark.parametrize("values", [np.linspace(0, 1, 11), dict(enumerate(np.linspace(0, 1, 11)))])
def test_the_start_is_found_despite_rounding(values):
    assert Slider("x", values, start=0.3).start_index == 3


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Slider("k", []), "no values"),
        (lambda: Slider("k", [1, 3], start=2), "Choose from: 1, 3"),
        (lambda: Panel(str, k=[1, 3]), "Make 'k' a Slider"),
        (lambda: Panel(lambda k: None, k=Slider("k", [1]))._repr_html_(), "not NoneType"),
        (lambda: picture(np.zeros((4, 4)), "scan"), "uint8"),
        (lambda: picture(np.zeros((3, 8, 8), np.uint8), "scan"), r"shape \(3, 8, 8\)"),
    ],
)
def test_mistakes_get_a_clear_message(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


@given(st.lists(st.text() | st.sampled_from(["</script>", "<!--<script>"]), min_size=1, max_size=4))
def test_every_frame_is_stored_exactly(texts):
    def view(text, k):
        return f"{text}\n{k}" if k else "first"

    panel = Panel(view, text=Menu("text", texts), k=Slider("k", range(3)))
    assert stored_frames(panel) == [view(*both) for both in itertools.product(texts, range(3))]


def test_the_start_frame_is_there_before_any_script_runs():
    page = parsed(Panel(lambda k: f"<b>{k}</b>", k=Slider("Neighbours", [1, 3, 5], start=3)))
    assert page.select_one(".cbm-frame b").text == "3"
    assert (page.input["value"], page.input["aria-valuetext"]) == ("1", "3")


def test_a_line_that_frames_share_is_stored_once():
    scan = picture(np.random.default_rng(0).integers(0, 256, (128, 128), np.uint8), "noise")

    def view(a, b):
        return [scan, *(f"<p>concept {row} is at {(a * b + row) % 20}</p>" for row in range(50))]

    html = Panel(view, a=Slider("a", range(35)), b=Slider("b", range(20)))._repr_html_()
    assert html.count("data:image") == 2  # the frame on show, and the store
    assert len(html) < 250_000


def test_too_many_frames_are_refused_before_any_is_drawn_but_work_live():
    calls = []
    panel = Panel(lambda k: calls.append(k) or "", k=Slider("k", range(MAX_FRAMES + 1)))
    with pytest.raises(InputError, match="2,001 combinations.*at most 2,000"):
        panel._repr_html_()
    assert calls == []
    panel.widget()
    assert calls == [0]


def test_a_figure_becomes_a_described_picture_and_is_closed():
    def view(k):
        figure, axes = plt.subplots(figsize=(3, 2))
        axes.set_title(f'"{k}" <votes>')
        return figure

    before = plt.get_fignums()
    assert parsed(Panel(view, k=Slider("k", [1, 2]))).img["alt"] == '"1" <votes>'
    assert plt.get_fignums() == before


@pytest.mark.parametrize("channels", [(), (3,), (4,)])
def test_a_picture_keeps_its_pixels_on_one_line(channels):
    pixels = np.full((20, 30, *channels), 200, np.uint8)
    pixels[:10] = 60
    tag = picture(pixels, "two\nbands")
    assert "\n" not in tag
    grey = np.asarray(decoded(tag).convert("L"), float)
    assert np.abs(grey - pixels.reshape(20, 30, -1)[..., 0]).mean() < 3


def test_the_live_panel_shows_the_same_frames_as_the_static_one():
    panel = Panel(
        lambda k, view: f"{k} {view!r}",
        k=Slider("k", [1, 3, 5], start=5),
        view=Menu("view", {"yes": True, "no": False, "not said": None}),
    )
    live = panel.widget()
    assert live.frame.value == "5 None"
    seen = []
    for k, label in itertools.product(range(3), ["yes", "no", "not said"]):
        live.controls["k"].index, live.controls["view"].label = k, label
        seen.append(live.frame.value)
    assert seen == stored_frames(panel)


def test_an_error_in_a_live_view_is_raised_and_shown():
    live = Panel(lambda k: str(1 / k), k=Slider("k", [1, 0])).widget()
    with pytest.raises(ZeroDivisionError):
        live.controls["k"].index = 1
    assert "ZeroDivisionError" in live.frame.value


def test_the_panel_needs_no_torch():
    code = "import sys, cbmlib.notebook.panel; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
