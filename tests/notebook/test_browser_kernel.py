"""Controls in JupyterLab never pass off an old frame as new, and never edit the notebook."""

from pathlib import Path

import by_hand
import nbformat
import pytest
from browser_fixtures import drag
from by_hand import trained
from playwright.sync_api import expect
from tiny import toy_data

from cbmlib.notebook.panel import Menu, Panel
from cbmlib.notebook.widgets import CaseExplorer

pytestmark = [pytest.mark.browser, pytest.mark.thorough]

PATIENCE_MS = 30_000
SESSION = "jupyterapp.shell.currentWidget.sessionContext"
EXPLORER = """
from by_hand import trained
from tiny import toy_data
from cbmlib.notebook.widgets import CaseExplorer
CaseExplorer(trained(), toy_data(3)).widget()
"""
LIVE = """
from cbmlib.notebook.panel import Menu, Panel, Slider
Panel(
    lambda scan, k: f"<p>{scan} at {k}</p>",
    scan=Menu("Scan", ["first", "next", "last"]),
    k=Slider("Neighbours", [1, 3, 5]),
).widget()
"""


def test_a_live_panel_says_when_it_waits_or_is_dead_and_keeps_keys_to_itself(run_in_lab, tmp_path):
    page = run_in_lab([LIVE])
    panel = page.locator(".cbm-live")
    menu, frame = panel.locator("select"), panel.locator(".cbm-frame")
    waiting, dead = panel.get_by_text("Waiting for the kernel"), panel.get_by_text("are dead")

    def shows(text):
        expect(frame).to_have_text(text, timeout=PATIENCE_MS)
        expect(waiting).to_be_hidden()
        expect(frame).to_have_css("opacity", "1")

    shows("first at 1")
    expect(panel.locator(".cbm-value")).to_have_text("1")
    assert panel.locator("[contenteditable=true]:visible").count() == 0
    for control in (menu, panel.get_by_role("slider")):
        for key in "abmxdd":  # which would add cells, change one and remove them
            control.press(key)
    menu.press("ArrowDown")
    shows("next at 1")
    expect(page.locator(".jp-Notebook .jp-Cell")).to_have_count(2)

    # The kernel is busy until a file appears.
    for change, before, after in [
        (lambda: menu.select_option(label="last"), "next at 1", "last at 1"),
        (lambda: drag(panel, "k", 1), "last at 1", "last at 5"),
    ]:
        release = tmp_path / after
        code = f"import os, time\nwhile not os.path.exists({str(release)!r}): time.sleep(0.05)"
        page.evaluate(f"code => void {SESSION}.session.kernel.requestExecute({{code}})", code)
        page.wait_for_function(f"{SESSION}.session.kernel.status === 'busy'")
        change()
        expect(waiting).to_be_visible()
        expect(frame).to_have_css("opacity", "0.25")
        expect(frame).to_have_text(before)
        release.touch()
        shows(after)

    expect(dead).to_be_hidden()
    page.evaluate(f"{SESSION}.shutdown()")
    menu.select_option(label="first")
    expect(waiting.or_(dead).filter(visible=True).first).to_be_visible()
    expect(frame).to_have_css("opacity", "0.25")


def test_controls_are_off_in_an_untrusted_notebook_and_dead_after_a_restart(run_in_lab):
    shown = [
        CaseExplorer(trained(), toy_data(2)),
        Panel(lambda word: word, word=Menu("Word", "ab")),
    ]
    outputs = [
        nbformat.v4.new_output("display_data", {"text/html": each._repr_html_()}) for each in shown
    ]
    page = run_in_lab([nbformat.v4.new_code_cell("", outputs=outputs), LIVE], execute=False)
    expect(page.locator(".cbm-panel")).to_have_count(2, timeout=PATIENCE_MS)
    for panel in page.locator(".cbm-panel").all():
        expect(panel.get_by_text("These controls are off")).to_be_visible()
        controls = panel.locator("select, input, button").all()
        assert controls and all(control.is_disabled() for control in controls)
    expect(page.locator(".cbm-title")).to_contain_text("0, truly")

    page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
    expect(page.locator(".cbm-live .cbm-frame")).to_have_text("first at 1", timeout=PATIENCE_MS)
    page.evaluate(f"{SESSION}.restartKernel()")
    expect(page.get_by_text("These controls are dead")).to_be_visible(timeout=PATIENCE_MS)
    icons = "all => all.map((each) => getComputedStyle(each, '::before').content)"
    assert set(page.locator(".jupyter-widgets-disconnected").evaluate_all(icons)) == {"none"}


def test_a_busy_kernel_keeps_a_correction_and_a_dead_one_says_so(run_in_lab, tmp_path):
    setup = f"import sys; sys.path.append({str(Path(by_hand.__file__).parent)!r})"
    page = run_in_lab([setup, EXPLORER])
    scan, finding = (page.locator(f".cbm-control-{n} select") for n in ("scan", "concept_0"))
    expect(page.locator(".cbm-title")).to_contain_text("0, truly", timeout=PATIENCE_MS)
    notice = page.get_by_text("Run the notebook again to see them")
    expect(notice).to_be_hidden()
    finding.select_option(index=1)
    expect(page.locator(".cbm-set")).to_have_count(1)

    code = f"import os, time\nwhile not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.05)"
    page.evaluate(f"code => void {SESSION}.session.kernel.requestExecute({{code}})", code)
    page.wait_for_function(f"{SESSION}.session.kernel.status === 'busy'")
    for row in (1, 2):
        scan.select_option(index=row)
        assert finding.evaluate("menu => menu.selectedIndex") == 0
    finding.select_option(index=2)
    (tmp_path / "go").touch()
    expect(page.locator(".cbm-title")).to_contain_text("2, truly", timeout=PATIENCE_MS)
    expect(page.locator(".cbm-set > .cbm-value-seen")).to_have_text("set: present")
    page.get_by_role("button", name="Reset").click()
    expect(page.locator(".cbm-set")).to_have_count(0)
    expect(page.locator(".cbm-waiting")).to_be_hidden()

    page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    page.evaluate(f"{SESSION}.shutdown()")
    page.get_by_role("button", name="Reset").click()
    expect(page.locator(".cbm-waiting, .cbm-dead").filter(visible=True).first).to_be_visible()
    page.reload()
    expect(notice.first).to_be_visible(timeout=PATIENCE_MS)
