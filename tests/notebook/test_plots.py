from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from by_hand import AWKWARD, awkward_model, trained
from matplotlib import pyplot as plt
from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from tiny import toy_data

from cbmlib import Dataset, InputError, Schema
from cbmlib.notebook import diagrams, plots

CURVE = pd.DataFrame({"share": [0, 0.5, 1], "class_accuracy": [0.6, 0.8, 0.9]})
BINS = pd.DataFrame({"confidence": [0.6, 0.9], "accuracy": [0.5, 1], "count": [1, 3]})


@pytest.fixture
def drawn(monkeypatch):
    """Returns a function that gives the lines of plain text that reach a figure's canvas."""

    def draw(figure):
        lines = []

        def note(renderer, gc, x, y, text, prop, angle, ismath=False, mtext=None):
            assert not ismath and y > 0 and y < renderer.height + 1, text
            lines.append(text)

        monkeypatch.setattr(RendererAgg, "draw_text", note)
        FigureCanvasAgg(figure).draw()
        assert not plt.fignum_exists(figure.number)
        return lines

    return draw


@pytest.mark.parametrize(
    "plot, content",
    [(plots.curves, CURVE), (plots.reliability, BINS), (plots.compare, {"class_auroc": 0.8})],
)
def test_names_of_models_are_drawn_as_text(drawn, plot, content):
    assert set(AWKWARD) <= set(drawn(plot(dict.fromkeys(AWKWARD, content))))


def test_names_of_concepts_and_classes_are_drawn_as_text(drawn):
    data = awkward_model()[1].subset(range(4))
    lines = drawn(plots.scans(replace(data, labels=np.arange(4), concepts=np.ones((4, 4)))))
    wanted = {"<script>": 5, "a$b_c": 1, "a$b_c$": 5, "_x": 5, "a$b_c: a$b_c$": 4}
    assert {text: lines.count(text) for text in wanted} == wanted


def test_scans_tell_no_finding_from_no_label_and_shorten_long_lists(drawn):
    codes = np.array([[0], [-1], [1]]).repeat(40, axis=1)
    schema = Schema(f"finding {k}" for k in range(40))
    lines = drawn(plots.scans(Dataset(toy_data(3).images, np.zeros(3), codes, schema, ("a",))))
    assert {"no finding", "not labelled", "finding 10", "and 29 more"} <= set(lines)


@pytest.mark.parametrize("variant", ["blackbox", "cbm-sequential", "procosa"])
def test_history_draws_each_term(drawn, variant):
    table = trained(variant).history.assign(val_class=0.5)
    figure = plots.history(table)
    assert {"training", "validation", "class loss"} <= set(drawn(figure))
    for ax in figure.axes:
        term = ax.get_title().removesuffix(" loss")
        losses = table[["epoch", f"train_{term}"]].dropna()
        np.testing.assert_array_equal(ax.lines[0].get_xydata(), losses)


def test_compare_draws_scores_and_floors_and_no_concepts_for_a_black_box(drawn):
    scores = {name: trained(name).evaluate(toy_data(seed=1)) for name in ("blackbox", "cbm")}
    figure = plots.compare(scores, ["concept_accuracy", "class_auroc"])
    concepts, classes = ([line.get_xdata()[0] for line in ax.lines] for ax in figure.axes)
    assert concepts == [scores["cbm"]["concept_accuracy"], scores["cbm"]["floor_concept_accuracy"]]
    assert classes == [scores["blackbox"]["class_auroc"], scores["cbm"]["class_auroc"], 0.5]
    assert {"Black box", "CBM", f"{100 * concepts[0]:.1f}"} <= set(drawn(figure))


def test_variants_of_a_method_share_its_colour_but_not_its_stroke():
    figure = plots.curves({"CBM, joint": CURVE, "CBM, sequential": CURVE}, floor=0.55)
    joint, sequential, floor = figure.axes[0].lines
    assert joint.get_xydata().tolist() == CURVE.to_numpy().tolist()
    assert joint.get_color() == sequential.get_color() == plots.COLORS["cbm"]
    assert joint.get_linestyle() != sequential.get_linestyle() and floor.get_ydata()[0] == 0.55


def test_a_reliability_dot_grows_with_its_cases():
    (dots,) = plots.reliability({"cem": BINS}).axes[0].collections
    assert dots.get_offsets().tolist() == [[0.6, 0.5], [0.9, 1]]
    assert dots.get_sizes()[1] == 3 * dots.get_sizes()[0]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: plots.curves(CURVE), "tables by name"),
        (lambda: plots.reliability({}), "tables by name"),
        (lambda: plots.curves({"cbm": CURVE}, "accuracy"), "Did you mean 'class_accuracy'"),
        (lambda: plots.history(pd.DataFrame()), "nothing to draw"),
    ],
)
def test_bad_requests_say_what_to_do(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("name", ["cbm", "cem", "sscbm", "hecrl", "hypercbm", "procosa"])
def test_in_a_diagram_each_loss_reaches_the_parts_that_it_trains(name):
    boxes = diagrams._DIAGRAMS[name]

    def reached(key):
        solid = [source for source in boxes[key].sources.split() if not source.startswith("~")]
        return {key}.union(*map(reached, solid))

    trained = {key: reached(key) for key, box in boxes.items() if box.kind == "loss"}
    learned = {key for key, box in boxes.items() if box.kind == "learned"}
    assert learned <= set().union(*trained.values())
    assert "head" not in trained["concept"] and trained["concept"] & learned
    assert trained["concept"] & learned <= trained["class"]
