"""Fixtures for the built book and for JupyterLab, both served on loopback to headless Chromium."""

import json
import os
import secrets
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
import pytest
from folders import BOOK
from playwright.sync_api import expect, sync_playwright

REDUCED_FORM = {"CBMLIB_BOOK_DATA": "phantom", "CBMLIB_BOOK_QUICK": "1", "TQDM_DISABLE": "1"}
RUN_TIMEOUT_MS = 600_000
LAB_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false"},  # its question covers the cells
    "notebook-extension/tracker": {"windowingMode": "none"},  # draw the cells out of view too
}


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def write_notebook(path, cells):
    """Strings become code cells."""
    cells = [nbformat.v4.new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)


def drag_threshold(panel, threshold):
    """Drag to the stop that deletes what this threshold does, and return that stop."""
    stops = panel.evaluate("panel => panel.cbmExplorer?.stops") or [n / 10 for n in range(1, 11)]
    stop = min(each for each in stops if each >= threshold)
    drag(panel, "threshold", stops.index(stop) / (len(stops) - 1))
    return stop


def drag(panel, name, share):
    """Drag the slider `name` of a static or live panel to a share (0 to 1) of its track."""
    control = panel.locator(f".cbm-control-{name}")
    track = control.locator("input[type=range], .noUi-base")
    track.evaluate("element => element.scrollIntoView({block: 'center', behavior: 'instant'})")
    box = track.bounding_box()
    mouse, y = panel.page.mouse, box["y"] + box["height"] / 2
    if control.locator(".noUi-handle").count():
        control.locator(".noUi-handle").hover()
        inset = 0
    else:
        inset = 8  # half the width of Chromium's thumb
        now = track.evaluate("input => input.value / input.max")
        mouse.move(box["x"] + inset + now * (box["width"] - 2 * inset), y)
    mouse.down()
    mouse.move(box["x"] + inset + share * (box["width"] - 2 * inset), y, steps=5)
    mouse.up()


@pytest.fixture(scope="session")
def book_html(tmp_path_factory):
    """The folder of built pages: CBMLIB_BOOK_HTML, or else a fresh build in reduced form."""
    if given := os.environ.get("CBMLIB_BOOK_HTML"):
        html = Path(given).resolve()
    else:
        html = tmp_path_factory.mktemp("book") / "html"
        subprocess.run([sys.executable, BOOK / "build.py", "--quick", "--out", html.parent])
    if not (html / "index.html").exists():
        pytest.fail(f"No book was built in {html}. The build's own output says why.", pytrace=False)
    return html


@pytest.fixture(scope="session")
def book_url(chromium, book_html):
    """The address of the built book, with no slash at its end."""
    with serving(book_html) as url:
        yield url


# For one module only: while Playwright lives, its event loop stops other tests from running theirs.
@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def new_tab(context):
    """`page.problems` lists the tab's script errors, missing files and outside requests."""

    def refuse(route):
        page.problems.append(f"outside request: {route.request.url}")
        route.abort()

    def note_failure(response):
        if response.status >= 400 and not response.url.endswith("/favicon.ico"):
            page.problems.append(f"status {response.status}: {response.url}")

    page = context.new_page()
    page.problems = []
    page.route(lambda url: urlsplit(url).hostname not in ("127.0.0.1", None), refuse)
    page.on("pageerror", lambda error: page.problems.append(f"script error: {error}"))
    page.on("response", note_failure)
    return page


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        yield new_tab(context)


@pytest.fixture
def show_html(page, tmp_path):
    """Returns a function that opens a piece of HTML as a plain page."""
    with serving(tmp_path) as url:

        def show(html):
            head = '<!doctype html><meta charset="utf-8">'
            (tmp_path / "shown.html").write_text(head + html, encoding="utf-8")
            page.goto(f"{url}/shown.html")
            return page

        yield show


@contextmanager
def jupyterlab(folder):
    """Start JupyterLab with settings of its own, and give its address and token."""
    names = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"]
    names += ["JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR"]
    private = {name: str(folder / f".{name}") for name in names}
    for name, settings in LAB_SETTINGS.items():
        path = Path(private["JUPYTERLAB_SETTINGS_DIR"], f"@jupyterlab/{name}.jupyterlab-settings")
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(settings))
    token = secrets.token_hex()
    command = [
        *[sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"],
        *["--ip=127.0.0.1", "--port=0", "--expose-app-in-browser", "--LabApp.news_url=None"],
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--log-level=WARN",
    ]
    environment = os.environ | REDUCED_FORM | private | {"JUPYTER_TOKEN": token}
    with subprocess.Popen(command, cwd=folder, env=environment) as server:
        try:
            runtime = Path(private["JUPYTER_RUNTIME_DIR"])
            deadline = time.monotonic() + 120
            # The server writes its HTML file last, once it listens and its JSON file is whole.
            while not any(runtime.glob("jpserver-*.html")):
                assert server.poll() is None and time.monotonic() < deadline, "no JupyterLab"
                time.sleep(0.1)
            port = json.loads(next(runtime.glob("jpserver-*.json")).read_text())["port"]
            yield f"http://127.0.0.1:{port}", token
        finally:
            server.terminate()
            try:
                server.wait(10)
            except subprocess.TimeoutExpired:  # it may wait for ever on a kernel that is starting
                server.kill()


@pytest.fixture
def run_in_lab(page, tmp_path_factory):
    """Returns a function that runs a notebook in JupyterLab, and gives the page when it is done.

    The notebook is a path, or a list of cells. A chapter runs in reduced form on the phantom.
    """
    with ExitStack() as stack:

        def run(notebook, execute=True):
            folder = tmp_path_factory.mktemp("lab")
            cells = nbformat.read(notebook, 4).cells if isinstance(notebook, Path) else notebook
            write_notebook(folder / "test.ipynb", [*cells, "print('ran to', 'the end')"])
            url, token = stack.enter_context(jupyterlab(folder))
            page.goto(f"{url}/lab/tree/test.ipynb?token={token}")
            session = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session"
            page.wait_for_function(f"{session}?.kernel?.status === 'idle'", timeout=120_000)
            if not execute:
                return page
            page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
            errors = page.locator("[data-mime-type='application/vnd.jupyter.stderr']").filter(
                has_text="Traceback"
            )
            ended = page.get_by_text("ran to the end").or_(errors)
            expect(ended.first).to_be_attached(timeout=RUN_TIMEOUT_MS)
            assert errors.all_inner_texts() == []
            return page

        yield run
