"""The pages for an expert, opened as files, from the first click to a retrained model."""

from dataclasses import replace
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest
from browser_fixtures import new_tab
from by_hand import AWKWARD, COUNTS, awkward_model, cases, trained
from PIL import Image
from playwright.sync_api import expect
from tiny import spotted_data, toy_data, toy_fit

import cbmlib
from cbmlib import Concept, Schema
from cbmlib._storage.outputs import Output
from cbmlib.intervention import next_questions
from cbmlib.workbench.expert.reviewing import write_review_page

pytestmark = pytest.mark.browser

RECIPE = ["--backbone", "test_resnet", "--epochs", "20", "--seed", "1", "--device", "cpu"]
RECIPE += ["--method", "recipe", "--setting", "pretrained=false", "--setting", "image_size=192"]


def write_table(folder, data, **columns):
    names = [f"{data.classes[label]} {row}.png" for row, label in enumerate(data.labels)]
    for name, pixels in zip(names, data.images, strict=True):
        Image.fromarray(pixels).save(folder / name)
    table = pd.DataFrame({"image": names, "label": np.array(data.classes)[data.labels], **columns})
    table.to_csv(folder / "cases.csv", index=False)
    return folder / "cases.csv"


def on_show(page, data):
    """The row of the image that the page shows, known by its pixels alone."""
    pixels = np.asarray(Image.open(urlopen(page.locator("#scan").get_attribute("src"))))
    return [np.array_equal(pixels, image) for image in data.images].index(True)


def on_screen(page, x, y):
    """The middle of a pixel of a 72 x 48 image."""
    box = page.locator("#stage").bounding_box()
    return box["x"] + box["width"] * (x + 0.5) / 72, box["y"] + box["height"] * (y + 0.5) / 48


def saved(page, path):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save the sheet").click()
    download.value.save_as(path)
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def pressed(page):
    return page.locator("[aria-pressed=true]")


@pytest.fixture
def small_page(command, tmp_path):
    """Returns a function that writes a page of three images and two findings."""
    table = write_table(tmp_path, spotted_data(3, "click"), red="", halo="")

    def write(name="label.html"):
        assert command("label", table, "--out", tmp_path / name)[0] == 0
        return (tmp_path / name).as_uri()

    return write


def test_clicks_and_keys_train_a_model_whose_review_corrects_it(page, command, tmp_path):
    data, run = spotted_data(40, "box"), tmp_path / "run"
    table, sheet = write_table(tmp_path, data, red=""), tmp_path / "labels.csv"
    assert command("label", table, "-n", 16, "--out", tmp_path / "label.html")[0] == 0
    page.goto((tmp_path / "label.html").as_uri())
    places, codes = {}, np.full(40, -1)
    for turn in range(16):
        row = on_show(page, data)
        x0, y0, x1, y1 = data.rois[row].coordinates
        if turn % 2:  # a box, dragged upwards
            places[row] = (x0, y0, x1, y1)
            page.mouse.move(*on_screen(page, x1 - 1, y1 - 1))
            page.mouse.down()
            page.mouse.move(*on_screen(page, x0, y0), steps=2)
            page.mouse.up()
        else:
            places[row] = (x0 + 6, y0 + 6)
            page.mouse.click(*on_screen(page, *places[row]))
        codes[row] = data.concepts[row, 0] if turn else -1
        page.keyboard.press("ny0"[codes[row]])
        page.keyboard.press("Enter")
    expect(page.locator("#progress")).to_have_text("16 of 16 done")
    saved(page, sheet)

    read = cbmlib.read_table(table, more_labels=sheet)
    assert {row: roi.coordinates for row, roi in enumerate(read.rois) if roi} == places
    assert read.concepts[:, 0].tolist() == codes.tolist()
    assert command("train", table, "--more-labels", sheet, "--out", run, *RECIPE)[0] == 0
    model = cbmlib.load(run)
    assert model.locates and model.provenance.counts["labeled"] > 5

    assert command("review", run, "--out", tmp_path / "review.html")[0] == 0
    page.goto((tmp_path / "review.html").as_uri())
    first = on_show(page, data)
    expect(page.locator("#name")).to_contain_text(read.ids[first])
    region, found = page.locator("#region").bounding_box(), model.locate(read.images[first]).iloc[0]
    corner = on_screen(page, found["x0"] - 0.5, found["y0"] - 0.5)
    assert (region["x"], region["y"]) == pytest.approx(corner, abs=1)
    before = page.locator(".cbm-p").all_inner_texts()
    page.get_by_role("button", name="present").click()
    after = page.locator(".cbm-p").all_inner_texts()
    page.keyboard.press("Enter")
    second = on_show(page, data)
    page.mouse.click(*on_screen(page, 10, 20))
    expect(page.locator("#place")).to_contain_text("still from the dashed box")
    expect(page.locator("#stale")).to_be_visible()
    expect(page.locator(".cbm-diagnosis")).to_have_css("text-decoration-line", "line-through")
    saved(page, tmp_path / "fixes.csv")

    words = ["--corrections", tmp_path / "fixes.csv", "--out", tmp_path / "said.csv"]
    assert command("predict", run, table, *words)[0] == 0
    said = pd.read_csv(tmp_path / "said.csv")
    assert said["corrected"].dropna().to_dict() == {first: "red", second: "place"}
    assert before != after == [f"{p:.1%}" for p in said.loc[first, ["p(a)", "p(b)"]]]
    assert page.problems == []


def test_work_survives_a_closed_tab_and_two_pages_never_mix(page, small_page, tmp_path):
    one, other = small_page(), small_page("other.html")
    page.goto(one)
    page.mouse.click(*on_screen(page, 30, 20))
    for key in ["2", "0", "Enter", "1", "2", "ArrowUp", "Backspace", "Shift+ArrowLeft"]:
        page.keyboard.press(key)
    context = page.context
    page.close()

    rival, page, twin = (new_tab(context) for _ in range(3))
    rival.goto(other)
    expect(pressed(rival)).to_have_count(0)
    rival.get_by_role("button", name="Save the sheet").click()
    expect(rival.locator("#message")).to_have_text("There is no answer to save yet.")
    rival.keyboard.type("nn")

    page.goto(one)
    expect(page.locator("#name")).to_have_text("Image 2 of 3")
    twin.goto(one)
    twin.get_by_role("button", name="Next").click()
    twin.keyboard.type("yy")
    twin.get_by_role("button", name="Previous").click()
    twin.locator(".finding").last.get_by_role("button", name="absent").click()
    expect(pressed(page)).to_have_text(["absent", "absent"])
    sheet = saved(page, tmp_path / "sheet.csv").drop(columns="image")
    wanted = [["x=30 y=20", "yes", "?"], ["x=34 y=24", "no", "no"], ["", "yes", "yes"]]
    assert sheet.to_numpy().tolist() == wanted
    assert page.problems == rival.problems == twin.problems == []


def test_a_browser_that_keeps_nothing_says_so_and_still_saves(page, small_page, tmp_path):
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full'); }")
    page.goto(small_page())
    page.keyboard.type("y")
    page.keyboard.press("Enter")
    expect(page.locator("#message")).to_contain_text("cannot keep your answers")
    assert saved(page, tmp_path / "sheet.csv")["red"].tolist() == ["yes"]


@pytest.mark.parametrize(("width", "height"), [(768, 1024), (375, 667)])
def test_fingers_zoom_and_mark_the_right_pixel(browser, small_page, tmp_path, width, height):
    with browser.new_context(
        viewport={"width": width, "height": height}, has_touch=True
    ) as context:
        page = new_tab(context)
        page.goto(small_page())
        fitted, (x, y) = page.locator("#stage").bounding_box(), on_screen(page, 36, 24)
        screen = context.new_cdp_session(page)
        for kind, apart in [("touchStart", 30), ("touchMove", 60), ("touchMove", 90)]:
            fingers = [{"x": x + side * apart, "y": y, "id": side + 1} for side in (-1, 1)]
            screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
        screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        assert page.locator("#stage").bounding_box()["width"] > 2.5 * fitted["width"]
        expect(page.locator("#mark")).to_be_hidden()

        page.touchscreen.tap(*on_screen(page, 39, 22))
        page.get_by_role("button", name="Full size").tap()
        assert page.locator("#stage").bounding_box()["width"] == 72
        page.get_by_role("button", name="cannot tell").first.tap()
        assert saved(page, tmp_path / "s.csv").iloc[0, 1:].tolist() == ["x=39 y=22", "?", ""]
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("variant", ["recipe", "cem", "hypercbm"])
def test_a_review_follows_python_from_question_to_question(page, tmp_path, variant):
    model, data, random = trained(variant), toy_data(3, seed=1), np.random.default_rng(0)
    write_review_page(model, data.images, data.ids, None, Output(tmp_path, ["review.html"], ""))
    page.goto((tmp_path / "review.html").as_uri())
    each, margins = cases(model, data), []
    for _ in range(3):
        row, answers, named = on_show(page, data), {}, {}
        margins.append(np.diff(np.log(np.sort(each[row].classes())))[-1])
        for _ in range(4):
            question = next_questions(model.read(data).subset([row]), named, "information").index[0]
            expect(page.locator("#ask")).to_have_text(f"Check next: {question}")
            k = model.schema.index(question)
            answers[k] = int(random.integers(COUNTS[k]))
            named[question] = model.schema.concepts[k].choices[answers[k]]
            page.keyboard.press(str(answers[k] + 1))
            shown = [float(text[:-1]) for text in page.locator(".cbm-p").all_inner_texts()]
            assert shown == pytest.approx(100 * each[row].classes(answers), abs=0.06)
        page.keyboard.press("ArrowRight")
    assert margins == sorted(margins) and page.problems == []


def test_a_propagating_review_shows_pythons_findings_and_which_have_moved(page, tmp_path):
    model, data = toy_fit(toy_data(60).hide_concepts(0.2), method="recipe"), toy_data(1, seed=1)
    write_review_page(
        model, data.images, data.ids, None, Output(tmp_path, ["review.html"], ""), propagate=True
    )
    page.goto((tmp_path / "review.html").as_uri())
    case, named, marked = model.read(data, propagate=True), {}, 0
    before = model.schema.distributions(case.concept_probabilities()[0])
    for _ in range(3):
        question = next_questions(case, named, "information").index[0]
        expect(page.locator("#ask")).to_have_text(f"Check next: {question}")
        named[question] = model.schema.concepts[model.schema.index(question)].choices[0]
        page.keyboard.press("1")
        bits = model.schema.to_bits(model.schema.codes(named))
        shown = [float(text[:-1]) for text in page.locator(".cbm-p").all_inner_texts()]
        assert shown == pytest.approx(100 * case.class_probabilities(bits)[0], abs=0.06)
        for k, now in enumerate(model.schema.distributions(case.concept_probabilities(bits)[0])):
            if model.schema.names[k] not in named:
                text, was = page.locator(".seen").nth(k).inner_text(), before[k][now.argmax()]
                assert f", {now.max():.0%}" in text
                assert text.endswith(f"from {was:.0%}") == (abs(now.max() - was) >= 0.01)
        marked += page.locator(".cbm-moved").count()
    assert marked and page.problems == []


def test_users_text_stays_text_in_the_page_and_in_the_sheet(page, tmp_path):
    model, data = awkward_model()
    name = '=1+1,"<script><img src=x onerror="window.hacked=1">.png'
    name = f"=</script>/{name}"
    write_review_page(model, data.images[:1], [name], None, Output(tmp_path, ["review.html"], ""))
    page.goto((tmp_path / "review.html").as_uri())
    expect(page.locator(".question b")).to_have_text(AWKWARD)
    expect(page.locator(".cbm-diagnosis span")).to_have_text(AWKWARD)
    expect(page.locator("#name")).to_have_text(f"1 of 1: {name.split('/')[-1]}")
    page.get_by_role("button", name="<script>").click()
    assert saved(page, tmp_path / "s.csv").iloc[0].tolist() == ["'" + name, "", "<script>", "", ""]
    assert page.evaluate("window.hacked") is None and page.problems == []


def test_values_that_look_like_formulas_come_back_as_they_were(page, command, tmp_path):
    data = replace(spotted_data(6, "click"), rois=None)
    cells = ["=a", "+b, c", "=a", "+b, c", "", ""]
    table = write_table(tmp_path, data, **{"@tone": cells, "roi": ["in", "out"] * 2 + ["", ""]})
    assert command("label", table, "--out", tmp_path / "label.html")[0] == 0
    page.goto((tmp_path / "label.html").as_uri())
    row = on_show(page, data)
    page.mouse.click(*on_screen(page, 5, 5))  # no place is asked for, since `roi` is a finding
    page.get_by_role("button", name="+b, c").click()
    page.get_by_role("button", name="out", exact=True).click()
    assert list(saved(page, tmp_path / "s.csv")) == ["image", "'@tone", "roi (concept)"]
    read = cbmlib.read_table(table, more_labels=tmp_path / "s.csv")
    assert read.schema == Schema([Concept("@tone", ["+b, c", "=a"]), Concept("roi", ["in", "out"])])
    assert read.concepts[row].tolist() == [0, 1]
