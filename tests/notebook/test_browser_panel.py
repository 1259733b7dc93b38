import pytest
from browser_fixtures import drag
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

AWKWARD = ["<script>window.hacked = 1</script>", "a$b_c$", r"\(x\) & <b>"]
SOURCE = f"""
from html import escape
from cbmlib.notebook.panel import Menu, Panel, Slider

awkward = {AWKWARD!r}
panel = Panel(
    lambda k, name, word: f"<p>{{k}} squared is {{k * k}}; {{escape(name)}}; {{escape(word)}}</p>",
    k=Slider(awkward[0], [1, 2, 3, 4, 5], start=2),
    name=Menu(awkward[1], awkward),
    word=Slider(awkward[2], awkward, start=awkward[1]),
)
"""


@pytest.fixture
def html():
    names = {}
    exec(SOURCE, names)
    return names["panel"]._repr_html_()


def check_panel(panel):
    def shows(start, name, word):
        text = f"{start}; {AWKWARD[name]}; {AWKWARD[word]}"
        expect(panel.locator(".cbm-frame")).to_have_text(text, timeout=30_000)
        expect(panel.locator(".cbm-control-word")).to_contain_text(AWKWARD[word])

    shows("2 squared is 4", 0, 1)
    drag(panel, "k", 0.75)
    shows("4 squared is 16", 0, 1)
    panel.locator(".cbm-control-name select").select_option(index=2)
    drag(panel, "word", 0)
    shows("4 squared is 16", 2, 0)
    panel.locator(".cbm-control-k").get_by_role("slider").press("ArrowUp")
    shows("5 squared is 25", 2, 0)
    expect(panel.locator(".cbm-label")).to_have_text(AWKWARD)
    assert panel.locator("mjx-container, b").count() == 0
    assert panel.page.evaluate("window.hacked") is None


def test_panels_on_one_plain_page_work_apart(show_html, html):
    page = show_html(html * 2)
    for panel in page.locator(".cbm-panel").all():
        check_panel(panel)
    slider = page.get_by_role("slider", name=AWKWARD[0]).nth(1)
    expect(slider).to_have_attribute("aria-valuetext", "5")
    assert page.problems == []


def test_a_script_that_runs_away_from_its_html_finds_each_panel_once(show_html, html):
    page = show_html("<main></main>")
    for _ in range(2):  # the same output twice; a script that is added in this way does not run
        page.locator("main").evaluate("(e, html) => e.insertAdjacentHTML('beforeend', html)", html)
        page.add_script_tag(content=page.locator(".cbm-panel > script").last.text_content())
    first, second = page.locator(".cbm-panel").all()
    check_panel(first)
    check_panel(second)
    redraws = first.evaluate("""(panel) => {
        const observer = new MutationObserver(() => {});
        observer.observe(panel.querySelector(".cbm-frame"), { childList: true });
        panel.querySelector("input").dispatchEvent(new Event("input"));
        return observer.takeRecords().length;
    }""")
    assert redraws == 1 and page.problems == []


def test_a_panel_fits_a_phone(show_html, html):
    page = show_html(html)
    page.set_viewport_size({"width": 320, "height": 640})
    check_panel(page.locator(".cbm-panel"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 320


@pytest.mark.thorough
def test_static_and_live_panels_work_in_jupyterlab(run_in_lab):
    page = run_in_lab([SOURCE, "panel", "panel.widget()", "panel"])
    expect(page.locator(".cbm-panel")).to_have_count(3, timeout=30_000)
    for panel in page.locator(".cbm-panel").all():
        check_panel(panel)


@pytest.mark.thorough
def test_a_notebook_is_saved_while_a_slider_has_the_focus(run_in_lab):
    page = run_in_lab([SOURCE, "panel"])
    slider = page.locator(".cbm-panel input[type=range]").first
    slider.press("Home")
    slider.press("ArrowRight")
    expect(slider).to_have_value("1")
    is_unsaved = "jupyterapp.shell.currentWidget.context.model.dirty"
    assert page.evaluate(is_unsaved)
    slider.press("Control+s")
    page.wait_for_function(f"!{is_unsaved}", timeout=10_000)
