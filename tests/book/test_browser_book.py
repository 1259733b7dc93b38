"""Every built page, as a reader's browser shows it."""

import re

import nbformat
import pytest
import yaml
from folders import BOOK
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

TOC = yaml.safe_load((BOOK / "_toc.yml").read_text())
PAGES = [TOC["root"], *(entry["file"] for part in TOC["parts"] for entry in part["chapters"])]
PHONE = {"width": 375, "height": 700}
RAW_TEX = re.compile(r"\$\$|\$[^$\s][^$\n]*[\\_^][^$\n]*\$|\\[(\[]|\\[a-zA-Z]{2,}[{_^]")
PROSE = """article => {
    const copy = article.cloneNode(true);
    const skipped = "pre, code, script, style, mjx-container, .output.text_html, .sig";
    copy.querySelectorAll(skipped).forEach(element => element.remove());
    return copy.textContent;
}"""
# MathJax draws a command that it does not know in red, and a mistake as an error node.
BAD_MATH = "mjx-container [data-mml-node=merror], mjx-container [data-mml-node=mtext][fill=red]"


def press_through(control):
    """Step through a control by keyboard. Returns the frames seen."""
    frame = control.locator("xpath=../../*[@class='cbm-frame']")
    count = control.evaluate("control => control.options?.length ?? Number(control.max) + 1")
    forward = "ArrowRight" if control.get_attribute("type") == "range" else "ArrowDown"
    control.press("Home")
    seen = {frame.inner_html()}
    for index in range(1, count):
        control.press(forward)
        expect(control).to_have_value(str(index))
        seen.add(frame.inner_html())
        if len(seen) > 1:
            break
    return seen


@pytest.mark.parametrize("name", [*PAGES, "genindex", "search"])
@pytest.mark.thorough
def test_a_page_is_whole_and_its_panels_follow_the_keyboard(page, book_url, name):
    page.goto(f"{book_url}/{name}.html")
    page.evaluate("window.MathJax?.startup?.promise")
    assert RAW_TEX.findall(page.locator("#main-content").evaluate(PROSE)) == []
    assert page.locator(BAD_MATH).count() == 0
    assert page.locator(".search-button-field:visible, .search-button:visible").count() == 1

    for panel in page.locator(".cbm-panel").all():
        controls = panel.locator(".cbm-control > [name]").all()
        frames = set().union(*map(press_through, controls))
        assert len(frames) > 1, f"No control changes the panel of {panel.inner_text()[:60]!r}"

    page.set_viewport_size(PHONE)
    expect(page.locator("body")).to_have_js_property("scrollWidth", PHONE["width"])
    assert page.problems == []


def test_the_phone_menu_leads_to_a_chapter(page, book_url):
    page.set_viewport_size(PHONE)
    page.goto(f"{book_url}/index.html")
    page.locator(".primary-toggle:visible").click()
    page.locator(f"dialog[open] a[href='{PAGES[1]}.html']").click()
    expect(page).to_have_url(f"{book_url}/{PAGES[1]}.html")


def test_search_finds_pages(page, book_url):
    page.goto(f"{book_url}/index.html")
    page.locator(".search-button-field:visible").click()
    page.keyboard.type("concept")
    page.keyboard.press("Enter")
    expect(page.locator("ul.search li").first).to_be_visible(timeout=30_000)
    assert page.problems == []


@pytest.mark.parametrize(
    ("typed", "term"),
    [("calibration", "Calibration"), ("pseudo-labels", "Pseudo-label"), ("Pseudo label", "Pseudo")],
)
def test_a_glossary_term_comes_first_in_search(page, book_url, typed, term):
    page.goto(f"{book_url}/search.html?q={typed}")
    first = page.locator("ul.search li a").first
    expect(first).to_have_attribute("href", re.compile(f"glossary.*#term-{term}"), timeout=30_000)


def test_the_first_screen_shows_a_diagnosis_that_a_correction_changes(page, book_url):
    page.set_viewport_size(PHONE)
    page.goto(f"{book_url}/index.html")
    panel = page.locator(".cbm-panel").first
    expect(panel.locator("img")).to_be_in_viewport(ratio=0.5)
    expect(panel.locator(".cbm-frame b")).to_have_text("benign")
    panel.locator("input").press("ArrowRight")
    expect(panel.locator(".cbm-frame b")).to_have_text("malignant")


def test_on_a_phone_figures_enlarge_sentences_wrap_and_tables_say_that_they_scroll(page, book_url):
    page.set_viewport_size(PHONE)
    page.goto(f"{book_url}/08_trust.html")
    page.locator(".cell_output > img").first.click()
    assert page.locator("dialog.enlarged img").bounding_box()["width"] > 1.5 * PHONE["width"]
    page.get_by_role("button", name="Close", exact=True).click()
    expect(page.locator("dialog.enlarged")).to_have_count(0)

    too_wide = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth + 2).length"
    assert page.locator(".output.stream pre").evaluate_all(too_wide) == 0
    tables = page.locator(".output.text_html:has(table)")
    assert tables.evaluate_all(too_wide) == page.locator(".scrolls:has(table)").count() > 0


def test_the_download_button_saves_the_notebook_from_a_local_page(page, book_html):
    page.goto((book_html / f"{PAGES[1]}.html").as_uri())
    page.locator(".dropdown-download-buttons > button").click()
    with page.expect_download() as saving:
        page.locator(".btn-download-source-button[download$='.ipynb']").click()
    assert saving.value.suggested_filename == f"{PAGES[1]}.ipynb"
    saved, source = (nbformat.read(p, 4) for p in (saving.value.path(), BOOK / f"{PAGES[1]}.ipynb"))
    assert "**To begin,**" in saved.cells[0].source
    for ours, theirs in zip(saved.cells, source.cells, strict=True):
        if ours.cell_type == "markdown":
            assert not re.search(r"\.(md|ipynb)[#)]", ours.source)
            assert ours.source[:8] == theirs.source[:8]
            continue
        folded = "jupyter" in theirs.metadata  # Colab has marks of its own for that
        assert ours.source == "# @title Folded code\n" * folded + theirs.source
        assert ours.metadata == theirs.metadata | ({"cellView": "form"} if folded else {})


def test_a_concept_map_enlarges_by_keyboard_and_is_not_dimmed(page, book_url):
    page.emulate_media(color_scheme="dark")
    page.goto(f"{book_url}/06_intervention.html")
    for selector in (".cbm-card > canvas", ".cbm-card > img", ".cell_output > img"):
        page.locator(selector).first.press("Enter")
        expect(page.locator("dialog.enlarged img")).to_have_css("filter", "none")
        page.keyboard.press("Escape")
        expect(page.locator("dialog.enlarged")).to_have_count(0)


def test_on_a_phone_row_names_and_the_diagnosis_stay_and_the_contents_close(page, book_url):
    page.set_viewport_size(PHONE)
    page.goto(f"{book_url}/06_intervention.html")
    cards = page.locator(".cbm-explorer .cbm-cards")
    cards.evaluate("box => { box.scrollIntoView({block: 'end'}); box.scrollTop = 9999; }")
    expect(cards.locator(".cbm-choices > button").last).to_be_in_viewport()
    cards.locator(".cbm-choices > button").last.click()
    expect(page.locator(".cbm-explorer .cbm-prediction")).to_be_in_viewport()
    table = page.locator(".scrolls:has(table)").first
    table.evaluate("box => { box.scrollIntoView(); box.scrollLeft = 999; }")
    expect(table.locator("tbody th").last).to_be_in_viewport(ratio=0.9)
    page.evaluate("scrollTo({top: 0, behavior: 'instant'})")
    page.locator(".secondary-toggle:visible").click()
    page.locator("dialog[open] a[href='#recap']").click()
    expect(page.locator("dialog[open]")).to_have_count(0)
