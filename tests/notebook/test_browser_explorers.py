from urllib.request import urlopen

import numpy as np
import pytest
from browser_fixtures import drag, drag_threshold
from bs4 import BeautifulSoup
from by_hand import AWKWARD, COUNTS, awkward_model, cases, labelled, spot_finder, spotted, trained
from folders import ROOT, SUPPORT
from PIL import Image
from playwright.sync_api import expect
from tiny import VARIANTS, toy_data, toy_fit
from toy_readers import graded_data

from cbmlib import Dataset, Schema
from cbmlib.intervention import THRESHOLDS, correction_curve, deleted, next_questions
from cbmlib.notebook.widgets import CaseExplorer, SplitExplorer

pytestmark = pytest.mark.browser

PATIENCE_MS = 30_000
IN_LAB = f"""
import sys
sys.path[:0] = {[str(SUPPORT), str(ROOT)]}
from by_hand import awkward_model
from cbmlib.notebook import plots
from cbmlib.notebook.widgets import CaseExplorer, SplitExplorer
model, data = awkward_model()
"""


def choose(panel, name, label):
    panel.locator(f".cbm-control-{name} select").select_option(label=label)


def check_case(panel, correct):
    """Drag the threshold down and back, set a$b_c to "_x" with `correct`, and reset."""
    model, data = awkward_model()
    case, shown = model.read(data).subset([0]), []

    def shows(probabilities):
        shown.append(tuple(f"{p:.1%}" for p in probabilities))
        expect(panel.locator(".cbm-p")).to_have_text(shown[-1], timeout=PATIENCE_MS)
        expect(panel.locator(".cbm-prediction")).to_have_text(AWKWARD[probabilities.argmax()])

    shows(model.class_probabilities(data)[0])
    drag_threshold(panel, 0.3)
    shows(case.class_probabilities(deleted(case, 0.3))[0])
    drag(panel, "threshold", 1)
    correct()
    shows(model.explain(data.images[0], {"a$b_c": "_x"}).classes.to_numpy())
    assert len(set(shown)) == 3
    stop = drag_threshold(panel, 0.3)
    expect(panel.locator(".cbm-control-threshold .cbm-value")).to_have_text(f"{stop:g}")
    panel.get_by_role("button", name="Reset").click()
    shows(model.class_probabilities(data)[0])
    expect(panel.locator(".cbm-name")).to_have_text(AWKWARD)
    expect(panel.locator(".cbm-diagnosis span")).to_have_text(AWKWARD)


def check_split(panel):
    model, data = awkward_model()
    reading = model.read(data)
    start = reading.corrected(deleted(reading, 0.3))
    wanted = [
        model.read(data).scores()["class_accuracy"],
        correction_curve(start)["class_accuracy"][0],
        correction_curve(start, "information")["class_accuracy"][2],
        correction_curve(start, "oracle")["class_accuracy"][2],
    ]
    assert len(set(wanted)) >= 3
    steps = [
        lambda: None,
        lambda: drag(panel, "threshold", 2 / 9),
        lambda: drag(panel, "budget", 0.5),
        lambda: choose(panel, "policy", "oracle"),
    ]
    for step, accuracy in zip(steps, wanted, strict=True):
        step()
        expect(panel.locator(".cbm-accuracy")).to_have_text(f"{accuracy:.1%}", timeout=PATIENCE_MS)


def test_static_explorers_show_what_the_model_gives_on_a_desktop_and_a_phone(show_html):
    model, data = awkward_model()
    explorers = CaseExplorer(model, data.subset([0])), SplitExplorer(model, data)
    html = "".join(explorer._repr_html_() for explorer in explorers)
    for width in (1280, 375):
        page = show_html(html)
        page.set_viewport_size({"width": width, "height": 667})
        case, split = page.locator(".cbm-panel").all()
        expect(case.locator(".cbm-diagnosis")).to_be_in_viewport(ratio=1)
        check_case(case, case.get_by_role("button", name="_x", exact=True).click)
        check_split(split)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.problems == []


@pytest.mark.thorough
def test_live_explorers_an_explanation_and_a_figure_work_in_jupyterlab(run_in_lab):
    cells = ["plots.scans(data)", "model.explain(data.images[0])"]
    cells += ["CaseExplorer(model, data).widget()", "SplitExplorer(model, data).widget()"]
    cells += ["%env TQDM_DISABLE=\nfrom tiny import *; toy_fit(toy_data(), progress=True)"]
    page = run_in_lab([IN_LAB, *cells])
    expect(page.locator(".jp-RenderedImage img")).to_have_count(1)
    expect(page.locator(".cbm-live")).to_have_count(2, timeout=PATIENCE_MS)
    case, split = page.locator(".cbm-live").all()
    check_case(case, lambda: choose(case, "concept_1", "set to _x"))
    check_split(split)
    expect(case.locator(".cbm-menus .cbm-label")).to_have_text(AWKWARD)
    expect(page.locator(".cbm-name")).to_have_text(AWKWARD * 2)
    assert case.bounding_box()["height"] < 800 and page.locator("mjx-container").count() == 0

    # A progress bar is text. As a widget, it would be "model not found" after a reload.
    training = page.locator(".jp-CodeCell").nth(len(cells))
    expect(training).to_contain_text("cem: 100%")
    assert training.locator(".jupyter-widgets").count() == 0


def figures(panel, selector):
    return [float(text.rstrip("%")) for text in panel.locator(selector).all_text_contents()]


def press(panel, k, code):
    panel.locator(".cbm-choices").nth(k).locator("button").nth(code).click()


def with_threshold():
    data = toy_data(96, classes=("a", "b"))
    return toy_fit(data, data, method="cem", frozen=True, positive="b", sensitivity=0.97)


@pytest.mark.parametrize("variant", ["cbm", "cem", "sscbm", "procosa", "recipe", "threshold"])
def test_any_findings_and_the_threshold_give_pythons_frame(show_html, variant):
    model = with_threshold() if variant == "threshold" else trained(variant)
    data = toy_data(3, seed=1, classes=model.classes).hide_concepts(0.75, by="entry")
    explorer = CaseExplorer(model, data)
    page, live, each = show_html(explorer._repr_html_()), explorer.widget(), cases(model, data)
    panel, random = page.locator(".cbm-panel"), np.random.default_rng(0)
    shown = slice(1, 2) if variant == "threshold" else slice(None)  # only the positive class's risk
    for row in [1, 2, 0]:
        stop = int(random.integers(2, 10))
        panel.locator("[name=scan]").select_option(index=row)
        drag_threshold(panel, THRESHOLDS[stop])
        live.controls["scan"].index, live.controls["threshold"].index = row, stop
        answers = {k: int(random.integers(COUNTS[k])) for k in random.permutation(4)[: row + 1]}
        for k, code in answers.items():
            press(panel, int(k), code)
            live.controls[f"concept_{k}"].index = code + 1

        wanted = 100 * each[row].classes(answers, THRESHOLDS[stop])[shown]
        assert figures(panel, ".cbm-p") == pytest.approx(wanted, abs=0.06)
        python = BeautifulSoup(live.frame.value, "html.parser")
        words = ".cbm-title, .cbm-prediction, .cbm-before, .cbm-value-seen, .cbm-about"
        assert panel.locator(words).all_text_contents() == [e.text for e in python.select(words)]
        numbers = [float(b.text) for b in python.select(".cbm-card b, .cbm-sums b")]
        assert figures(panel, ".cbm-card b, .cbm-sums b") == pytest.approx(numbers, abs=0.011)

    panel.get_by_role("button", name="Set all as labelled").click()
    wanted = 100 * each[0].classes(labelled(data.concepts[0]), THRESHOLDS[stop])[shown]
    assert figures(panel, ".cbm-p") == pytest.approx(wanted, abs=0.06)
    assert page.problems == []


def test_every_stop_of_the_slider_deletes_another_concept(show_html):
    page = show_html(CaseExplorer(trained("cbm"), toy_data(3, seed=1))._repr_html_())
    slider = page.locator("[name=threshold]")
    for row in range(3):
        page.locator("[name=scan]").select_option(index=row)
        seen = []
        for stop in range(int(slider.get_attribute("max")) + 1):
            slider.fill(str(stop))
            seen.append(page.locator(".cbm-frame").inner_text())
        assert 1 < len(set(seen)) == len(seen)


def test_the_page_draws_a_map_where_python_does(show_html):
    data = Dataset(
        [spotted(64, 160), spotted(64, 160, 12, 100)],
        [0, 1],
        [[0], [1]],
        Schema(["spot"]),
        ("clear", "spotted"),
    )
    page = show_html(CaseExplorer(spot_finder("crop"), data)._repr_html_())
    page.locator("[name=scan]").select_option(index=1)
    page.wait_for_function("document.querySelector('.cbm-panel').cbmExplorer.images[1].complete")
    address = page.locator(".cbm-card canvas").evaluate("canvas => canvas.toDataURL()")
    pixels = np.asarray(Image.open(urlopen(address)).convert("RGB"), float)
    glow = pixels[..., 0] - pixels[..., 2]  # the scan is grey, and the map is orange
    middle = np.argwhere(glow > glow.max() / 2).mean(axis=0) * 160 / pixels.shape[1]
    assert middle == pytest.approx((12, 100), abs=3)


def test_hundreds_of_concepts_can_be_found_and_set(show_html):
    toy, schema = toy_data(), Schema([f"part {k}" for k in range(312)])
    codes = np.random.default_rng(0).integers(2, size=(48, 312))
    data = Dataset(toy.images, np.arange(48) % 12, codes, schema, tuple("abcdefghijkl"))
    model = toy_fit(data, method="cbm", frozen=True)
    page = show_html(CaseExplorer(model, data)._repr_html_())
    page.get_by_role("searchbox").fill("Part 31")
    shown = page.locator(".cbm-card:visible")
    expect(shown.locator(".cbm-name")).to_have_text(["part 31", "part 310", "part 311"])
    for k in range(3):
        shown.nth(k).get_by_role("button", name="present").click()
    corrections = dict.fromkeys(["part 31", "part 310", "part 311"], True)
    wanted = model.explain(data.images[0], corrections).classes.nlargest(4)
    expect(page.locator(".cbm-diagnosis span")).to_have_text(list(wanted.index))
    assert figures(page, ".cbm-p") == pytest.approx(100 * wanted.to_numpy(), abs=0.06)
    expect(page.locator(".cbm-label").first).to_have_text("Scan (first 20 of 48)")


def test_stored_states_name_their_scan_and_drop_a_correction_with_it(show_html):
    page = show_html(CaseExplorer(trained("hypercbm"), toy_data(2))._repr_html_())
    choose(page, "correction", "tone: mid")
    expect(page.locator(".cbm-set")).to_have_count(1)
    page.locator("[name=scan]").select_option(index=1)
    expect(page.locator(".cbm-title")).to_contain_text("1, truly")
    expect(page.locator(".cbm-set")).to_have_count(0)


@pytest.mark.parametrize("categorical", ["softmax", "bits"])
def test_a_propagating_explorer_asks_and_moves_as_python_does(show_html, categorical):
    model = toy_fit(toy_data(60).hide_concepts(0.2), method="recipe", categorical=categorical)
    data, named, marked = toy_data(1, seed=1), {}, 0
    page = show_html(CaseExplorer(model, data, propagate=True)._repr_html_())
    panel, case = page.locator(".cbm-panel"), model.read(data, propagate=True)
    for _ in range(3):
        question = next_questions(case, named, "information").index[0]
        expect(panel.locator(".cbm-ask")).to_have_text(f"Check next: {question}")
        expect(panel.locator(".cbm-next .cbm-name")).to_have_text(question)
        k = model.schema.index(question)
        named[question] = model.schema.concepts[k].choices[0]
        press(panel, k, 0)
        shown = model.explain(data.images[0], named, propagate=True)
        assert figures(panel, ".cbm-p") == pytest.approx(100 * shown.classes.to_numpy(), abs=0.06)
        wanted = shown.concepts["probability"].to_numpy()
        assert figures(panel, ".cbm-chance b") == pytest.approx(wanted, abs=0.006)
        drawn = BeautifulSoup(shown._repr_html_(), "html.parser").select(".cbm-was")
        assert panel.locator(".cbm-was").all_text_contents() == [each.text for each in drawn]
        marked += panel.locator(".cbm-moved").count()
    assert marked and page.problems == []


@pytest.mark.parametrize("readers, side_channel", [(1, True), (3, True), (3, False)])
def test_a_grade_is_one_control_that_gives_pythons_numbers(show_html, readers, side_channel):
    model = toy_fit(graded_data(readers=readers), method="recipe", side_channel=side_channel)
    data = graded_data(1, seed=1)
    panel = show_html(CaseExplorer(model, data)._repr_html_()).locator(".cbm-panel")
    assert panel.locator(".cbm-choices").count() == 2
    answers = {}
    for k, code in [(1, 1), *((0, grade) for grade in range(5))]:
        press(panel, k, code)
        answers[model.schema.names[k]] = model.schema.concepts[k].choices[code]
        python = BeautifulSoup(model.explain(data.images[0], answers)._repr_html_(), "html.parser")
        numbers = [float(b.text) for b in python.select(".cbm-card b, .cbm-sums b")]
        assert figures(panel, ".cbm-card b, .cbm-sums b") == pytest.approx(numbers, abs=0.011)


@pytest.mark.parametrize("variant", ["recipe", "recipe-strict", "cem"])
def test_an_adapted_model_gives_pythons_risks(show_html, variant):
    plain = toy_fit(toy_data(60), **VARIANTS[variant])
    model, data = plain.adapt(toy_data(60, seed=2)), toy_data(1, seed=1)
    panel = show_html(CaseExplorer(model, data)._repr_html_()).locator(".cbm-panel")
    press(panel, 0, 1)
    before, after = (m.explain(data.images[0], {"red": True}).classes for m in (plain, model))
    assert (before - after).abs().max() > 0.01
    assert figures(panel, ".cbm-p") == pytest.approx(100 * after.to_numpy(), abs=0.06)
