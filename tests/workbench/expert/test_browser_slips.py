"""No slip loses an expert's answer, in Chromium or in Firefox."""

import csv
import io
import shutil

import pytest
from by_hand import trained
from folders import FIXTURES
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from skipping import skip_unless_required
from tiny import spotted_data, toy_backbone, toy_data
from toy_tables import save

import cbmlib
from cbmlib._storage.outputs import Output
from cbmlib.metrics.clinical import Decision
from cbmlib.model import Model
from cbmlib.workbench.expert.reviewing import write_review_page

pytestmark = pytest.mark.browser

# Firefox does not tell Playwright of a download, so the page's link is followed here.
CATCH_DOWNLOAD = """() => {
  URL.createObjectURL = (file) => ((window.savedFile = file), "");
  HTMLAnchorElement.prototype.click = function () { window.savedName = this.download; };
}"""


@pytest.fixture(
    scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.thorough)]
)
def browser(request, chromium):
    with sync_playwright() as playwright:
        if request.param == "chromium":
            yield playwright.chromium.launch(executable_path=chromium)
        else:
            found = shutil.which("firefox-esr") or shutil.which("firefox")
            path = found or skip_unless_required("no Firefox is on the PATH")
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=path)


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        yield context.new_page()


@pytest.fixture
def write(command, tmp_path):
    """Returns a function that writes a page on three 72 x 48 images, with two findings."""
    for row, pixels in enumerate(spotted_data(3, "click").images):
        Image.fromarray(pixels).save(tmp_path / f"{row}.png")
    table = save(tmp_path, "image,red,halo\n0.png,,\n1.png,,\n2.png,,\n")

    def run(*words, name="label.html"):
        assert command("label", table, "--out", tmp_path / name, *words)[0] == 0
        return (tmp_path / name).as_uri()

    return run


def saved(page):
    """The sheet's name, its text, and its answers."""
    page.evaluate(CATCH_DOWNLOAD)
    page.locator("#save").click()
    name, text = page.evaluate("async () => [savedName, await savedFile.text()]")
    return name, text, [row[1:] for row in csv.reader(io.StringIO(text))][1:]


def on_screen(page, x, y):
    box = page.locator("#stage").bounding_box()
    return box["x"] + box["width"] * (x + 0.5) / 72, box["y"] + box["height"] * (y + 0.5) / 48


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=4)
    page.mouse.up()


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def test_a_page_that_takes_no_marks_asks_for_none(page, write):
    page.goto(write("--roi", "none"))
    expect(page.get_by_text("Answer each finding or choose")).to_be_visible()
    assert "Mark the lesion" not in page.inner_text("body")


def test_a_stray_key_or_a_reopened_tab_replaces_no_answer(page, write):
    page.goto(write())
    expect(page.get_by_text("Mark the lesion, and answer")).to_be_visible()
    press(page, "y y n Enter y")
    page.locator("#jump").focus()
    press(page, "3")
    expect(page.locator("#name")).to_have_text("Image 2 of 3")
    page.reload()
    press(page, "n n Enter n n")
    assert saved(page)[2] == [["yes", "yes"], ["yes", "no"]]
    press(page, "Enter Enter")
    left = ["Image 1 lacks the mark on the lesion", "Image 2 lacks the mark", "3 is not begun"]
    expect(page.locator("#left > button")).to_contain_text(left)
    page.locator("#left > button").first.click()
    expect(page.locator("#name")).to_have_text("Image 1 of 3")


def test_each_change_can_be_undone(page, write):
    page.goto(write())
    press(page, "y y Backspace n")
    page.mouse.click(*on_screen(page, 30, 20))
    page.mouse.click(*on_screen(page, 5, 5))
    page.locator("#clear").click()
    press(page, "Enter Control+z")
    page.locator("#undo").click()
    assert saved(page)[2] == [["x=30 y=20", "yes", "no"]]
    button = page.get_by_role("button", name="cannot tell").first
    place = button.bounding_box()
    button.click()
    assert button.bounding_box() == place
    button.dispatch_event("click", {"detail": 2})  # Playwright cannot double-click in Firefox
    assert saved(page)[2] == [["x=30 y=20", "?", "no"]]


def test_a_zoomed_scan_is_dragged_and_keeps_its_mark(page, write):
    page.goto(write())
    drag(page, on_screen(page, 60, 36), on_screen(page, 65, 41))
    press(page, "+ + +")
    expect(page.locator("#mark")).to_be_in_viewport(ratio=0.99)
    before = page.locator("#mark").bounding_box()["x"]
    drag(page, (300, 500), (400, 500))
    assert page.locator("#mark").bounding_box()["x"] > before + 60
    assert saved(page)[2][0][0] == "x0=60 y0=36 x1=66 y1=42"
    page.locator("#draw-box").click()
    drag(page, on_screen(page, 58, 35), on_screen(page, 61, 38))
    assert saved(page)[2][0][0] == "x0=58 y0=35 x1=62 y1=39"


@pytest.mark.parametrize("separator", [",", ";"])
def test_a_sheet_takes_the_answers_to_another_computer(page, write, tmp_path, separator):
    page.goto(write())
    page.mouse.click(*on_screen(page, 30, 20))
    press(page, "y 0 Enter n")
    text = saved(page)[1]
    text = text if separator == "," else text.replace('"', "").replace(",", ";").upper()
    page.goto(write(name="elsewhere.html"))
    press(page, "n")
    page.locator("#sheet").set_input_files(save(tmp_path, text, "sheet.csv"))
    expect(page.locator("#message")).to_contain_text("sheet.csv: 2. Answers that differ")
    assert saved(page)[2] == [["x=30 y=20", "no", "?"], ["", "no", ""]]
    page.locator("#sheet").set_input_files(tmp_path / "cases.csv")
    expect(page.locator("#message")).to_contain_text("has no image of this page")


def test_a_second_round_saves_under_another_name(page, write, tmp_path):
    names = []
    for _ in range(2):
        page.goto(write("-n", 1))
        press(page, "y y")
        name, text, _ = saved(page)
        names.append(name)
    first = save(tmp_path, text, names[0])
    page.goto(write("-n", 1, "--more-labels", first))
    press(page, "n n")
    assert saved(page)[0] != names[0] == names[1]


def test_a_model_with_a_threshold_shows_one_risk(page, tmp_path):
    model, data = trained("cem"), toy_data(1, seed=1)
    risk = model.class_probabilities(data)[0, 1]
    model = Model(model.backbone, model.method, model.record, Decision(1, risk / 2), model.novelty)
    write_review_page(model, data.images, data.ids, None, Output(tmp_path, ["review.html"], ""))
    page.goto((tmp_path / "review.html").as_uri())
    expect(page.locator(".cbm-diagnosis .cbm-row")).to_have_text([f"Risk of b{risk:.1%}"])
    press(page, "1")
    before = f"Before any change: b, at a risk of {risk:.1%}"
    expect(page.locator(".cbm-before")).to_have_text(before)


def test_a_held_undo_goes_one_step_and_can_be_redone(page, write):
    page.goto(write("--roi", "none"))
    press(page, "y y Enter n n")
    page.keyboard.down("Control")
    page.keyboard.down("z")
    for _ in range(5):
        page.locator("body").dispatch_event(
            "keydown", {"key": "z", "ctrlKey": True, "repeat": True}
        )
    page.keyboard.up("z")
    page.keyboard.up("Control")
    expect(page.locator("#message")).to_contain_text("Undone: the change to halo in image 2")
    assert saved(page)[2] == [["yes", "yes"], ["no", ""]]
    press(page, "Control+y")
    assert saved(page)[2] == [["yes", "yes"], ["no", "no"]]


def test_backspace_unloads_no_sheet_and_a_renamed_column_is_counted(page, write, tmp_path):
    page.goto(write("--roi", "none"))
    press(page, "y y Enter n n")
    text = saved(page)[1].replace("halo", "rim")
    page.goto(write("--roi", "none", name="elsewhere.html"))
    page.locator("#sheet").set_input_files(save(tmp_path, text, "sheet.csv"))
    expect(page.locator("#message")).to_contain_text("not taken: rim (2)")
    press(page, "y Backspace Backspace Backspace")
    assert saved(page)[2] == [["yes", ""], ["no", ""]]


def test_neither_a_double_tap_nor_enter_repeats_a_button(page, write):
    page.goto(write())
    for clicks in (1, 2):
        page.locator("#onward").dispatch_event("click", {"detail": clicks})
    expect(page.locator("#name")).to_have_text("Image 2 of 3")
    page.locator("#clear").focus()
    press(page, "y Enter")
    expect(page.locator("#name")).to_have_text("Image 3 of 3")
    assert saved(page)[2] == [["yes", ""]]


def test_the_views_of_a_case_share_the_risk_that_predict_gives(page, tmp_path):
    model, data = trained("cem"), toy_data(2, seed=1)
    model = Model(model.backbone, model.method, model.record, Decision(1, 0.3), model.novelty)
    out = Output(tmp_path, ["review.html"], "")
    write_review_page(model, data.images, ["a/0.png", "a/1.png"], 1, out, units=["case"] * 2)
    page.goto((tmp_path / "review.html").as_uri())
    expect(page.locator("#name")).to_have_text("1 of 2: 0.png, one of 2 views")
    page.get_by_role("button", name="present").first.click()
    press(page, "Enter")
    risk = model.predict(data, [{"red": True}, {}])["p(b)"].mean()
    expect(page.locator(".cbm-diagnosis .cbm-row")).to_have_text([f"Risk of b{risk:.1%}"])


def test_a_stored_recipes_page_gives_its_probabilities(page, tmp_path):
    model = cbmlib.load(FIXTURES / "format_3/recipe", backbone=toy_backbone())
    data = toy_data(1, seed=1)
    write_review_page(model, data.images, data.ids, None, Output(tmp_path, ["review.html"], ""))
    page.goto((tmp_path / "review.html").as_uri())
    assert model.method.head_shift.any() and page.evaluate("data.model.heads[0].weights")
    shown = page.evaluate("new Head(data.model, 0).probabilities([1])")
    expected = model.predict(data, {"red": True}).filter(like="p(").iloc[0].tolist()
    assert shown == pytest.approx(expected, abs=1e-5)
