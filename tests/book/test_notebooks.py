"""The chapters as committed, the build script, and the files of the built book."""

import ast
import os
import re
import runpy
import shutil
import subprocess
import sys
import zipfile
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from browser_fixtures import write_notebook
from bs4 import BeautifulSoup
from folders import BOOK

pytestmark = pytest.mark.slow
MAX_PAGE_BYTES = 5_000_000
MAX_FIGURE_PIXELS = 560  # a phone then shows its text at 9 px or more
FROM_A_WHEEL = runpy.run_path(BOOK / "colab.py")["FROM_A_WHEEL"]


@cache
def parsed(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


@cache
def anchors(path):
    return {tag["id"] for tag in parsed(path).select("[id]")}


def cells_of(path, kind):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == kind]


@pytest.fixture
def pages(book_html):
    return [path for path in sorted(book_html.rglob("*.html")) if "_static" not in path.parts]


@pytest.mark.parametrize("path", sorted(BOOK.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_chapter_is_committed_without_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert "widgets" not in notebook.metadata
    assert notebook.metadata["accelerator"] == "GPU"  # or Colab opens it on a CPU
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.parametrize("path", sorted(BOOK.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_chapter_begins_with_the_set_up_cell(path):
    title, setup = (cell.source for cell in nbformat.read(path, as_version=4).cells[:2])
    assert title.startswith("# ")
    assert 'if not find_spec("cbmlib"):' in setup and FROM_A_WHEEL.search(setup)
    assert "from cbmlib.notebook.lesson import start" in setup and len(setup.splitlines()) <= 17


@pytest.mark.parametrize("path", sorted(BOOK.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_chapter_is_offered_with_the_package(path, book_html):
    menu = parsed(book_html / f"{path.stem}.html").select(".dropdown-download-buttons a")
    assert [link.text.strip() for link in menu] == [".ipynb", ".whl"]
    assert zipfile.Path(book_html / menu[1]["href"], "cbmlib/_results/claims.csv").exists()


def test_the_chapters_keep_to_their_words():
    words = {
        path.stem: sum(len(cell.source.split()) for cell in cells_of(path, "markdown"))
        for path in BOOK.glob("*.ipynb")
    }
    assert sum(words.values()) <= 30_000 and words["09_claims"] <= 2_500


def test_a_folded_cell_repeats_the_readers_code_as_it_was_written():
    written, repeats = {}, 0
    for path in sorted(BOOK.glob("[0-9]*.ipynb")):
        for cell in cells_of(path, "code")[1:]:
            statements = {}  # a cell may assign to one name twice
            for node in ast.parse(cell.source).body:
                name = getattr(node, "name", None) or ast.unparse(node).partition(" = ")[:2]
                statements.setdefault(name, []).append(ast.unparse(node))
            if "repeated" in cell.metadata.get("tags", []):
                assert statements == {name: written[name] for name in statements}, path.name
                repeats += len(statements)
            else:
                written = statements | written  # the first definition counts
    (model,) = written["ConceptModel"]
    assert repeats > 30 and "def forward(self, images, interventions" in model


def test_internal_links_lead_somewhere(pages):
    broken = []
    for path in pages:
        for tag in parsed(path).select("[href], [src]"):
            link = urlsplit(tag.get("href") or tag.get("src", ""))
            if link.scheme or link.netloc:
                continue
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            fragment = unquote(link.fragment)
            if not target.exists() or (fragment and fragment not in anchors(target)):
                broken.append(f"{path.name} -> {link.geturl()}")
    assert broken == []


def test_every_figure_has_alt_text_and_suits_a_phone(pages):
    for path in pages:
        for figure in parsed(path).select(".cell_output > img, .cbm-frame > img"):
            assert len(figure["alt"].split()) > 2, (path.name, figure["alt"])
            width = figure.get("width") or re.search(r"width: (\d+)", figure["style"])[1]
            assert int(width) <= MAX_FIGURE_PIXELS, (path.name, figure["alt"])


def test_each_function_of_the_equations_links_to_its_code(book_html):
    functions = parsed(book_html / "reference/equations.html").select("td:nth-child(3) a code")
    source = parsed(book_html / "reference/source.html")
    assert len(functions) > 15
    for function in functions:
        section = source.find(id=function.find_parent("a")["href"].partition("#")[2])
        code = (section.find("pre") or section.find_next("pre")).text
        assert re.search(rf"(def|class) {function.text.split('.')[-1]}\(", code)


def test_every_cited_paper_is_in_the_bibliography():
    papers = r"https://(?:arxiv\.org|openreview\.net|doi\.org/10\.1)[^)]+"
    listed = set(re.findall(papers, (BOOK / "reference/bibliography.md").read_text("utf-8")))
    cited = set()
    for path in BOOK.glob("[0-9]*.ipynb"):
        cells = nbformat.read(path, as_version=4).cells
        assert "## Further reading" in cells[-1].source, path.name
        cited.update(re.findall(papers, "\n".join(cell.source for cell in cells)))
    assert cited == listed


def test_pages_are_small(pages):
    assert [path.name for path in pages if path.stat().st_size > MAX_PAGE_BYTES] == []


def test_pages_hold_no_widgets_and_no_debris(pages):
    widgets = "script[type*='jupyter.widget'], script[src*=widget], script[src*=require]"
    for path in pages:
        assert parsed(path).select(f"{widgets}, .output.stderr, .output.traceback") == [], path.name
        for output in parsed(path).select(".output.stream, .output.text_plain"):
            assert not re.search(r"\d+%\||\dit/s|Warning:| at 0x", output.text), path.name


def test_pages_name_no_folder_of_the_machine_that_built_them(book_html, pages):
    folders = [BOOK.parent, sys.prefix, Path.home(), book_html, os.environ.get("CBMLIB_DATA")]
    names = [re.escape(f"{folder}/") for folder in folders if folder]
    pattern = rf"(?<![\w.])(?:{'|'.join(names)})|/tmp\w{{8}}/"
    for path in [*pages, *book_html.glob("_sources/*.ipynb")]:
        text = re.sub(r"base64,[\w+/=]+", "", path.read_text(encoding="utf-8"))
        assert re.findall(pattern, text) == [], path.name


@pytest.mark.parametrize(
    ("data", "quick", "expected"),
    [
        ("phantom", True, ["solved", "answer", "always"]),
        ("phantom", False, ["always"]),
        ("breast", False, ["solved", "answer", "always", "real"]),
    ],
)
def test_the_build_runs_the_claims_and_the_solutions(tmp_path, data, quick, expected):
    text = "```python\nshown()\n```\n<details><summary>Solution</summary>\n\n"
    text += "```python\nran.append('solved')\n```\n\n</details>"
    claims = {"claims": ["holds('always')"], "claims_on_breast": ["holds('real')"]}
    exercise = nbformat.v4.new_markdown_cell(text, metadata={"claims": ["holds('answer')"]})
    prose = nbformat.v4.new_markdown_cell("A sentence.", metadata=claims)
    write_notebook(tmp_path / "a.ipynb", [exercise, prose])
    with_checks, ran = runpy.run_path(BOOK / "checks.py")["with_checks"], []
    cells = with_checks(tmp_path / "a.ipynb", data, quick).cells
    added = [cell for cell in cells if cell.cell_type == "code"]
    for cell in added:
        exec(cell.source, {"ran": ran, "holds": lambda name: ran.append(name) or True})
    assert ran == expected
    with pytest.raises(AssertionError):
        exec(added[-1].source, {"holds": lambda name: False})


@pytest.mark.parametrize("name", ["index", "01_cbm_and_cem", "08_trust"])
def test_the_build_fails_an_early_chapter_that_loads_the_workbench(name, monkeypatch):
    with_checks = runpy.run_path(BOOK / "checks.py")["with_checks"]
    check = with_checks(BOOK / f"{name}.ipynb", "phantom", True).cells[-1].source
    monkeypatch.setitem(sys.modules, "cbmlib.workbench", None)
    with pytest.raises(AssertionError, match="without the workbench"):
        exec(check)
    monkeypatch.delitem(sys.modules, "cbmlib.workbench")
    exec(check)


@pytest.fixture
def build(tmp_path):
    """Returns a function that builds a book of one chapter and one data card, in `tmp_path`."""
    book = tmp_path / "book"
    shutil.copytree(BOOK / "_ext", book / "_ext")
    for name in ["build.py", "checks.py", "colab.py", "_config.yml"]:
        shutil.copy(BOOK / name, book)
    (book / "_toc.yml").write_text("format: jb-book\nroot: index\nchapters: [file: data_cards/a]")
    (tmp_path / "data_cards").mkdir()
    (tmp_path / "data_cards" / "a.md").write_text("# Card\n\n[Back](../book/index.ipynb)")

    def run(*cells, text="[A card](../data_cards/a.md)", options=()):
        title = nbformat.v4.new_markdown_cell(f"# Title\n\n{text}")
        write_notebook(book / "index.ipynb", [title, *cells])
        command = [sys.executable, book / "build.py", "--quick", "--out", tmp_path / "out"]
        return subprocess.run([*command, *options], capture_output=True, text=True)

    return run


@pytest.mark.thorough
def test_a_chapter_runs_in_an_empty_folder_and_its_page_is_clean(build, tmp_path):
    result = build(
        "import os, sys; print(os.listdir(), os.environ['CBMLIB_BOOK_DATA'].upper())",
        "open('litter', 'w').close(); print('noise'.upper(), file=sys.stderr)",
        "import ipywidgets; ipywidgets.IntSlider()",
        "from tqdm.auto import trange; total = sum(trange(3))",
    )
    assert result.returncode == 0, result.stderr
    index = tmp_path / "out" / "html" / "index.html"
    assert index.as_uri() in result.stdout
    assert "NOISE" in result.stdout
    shown = "".join(output.text for output in parsed(index).select(".cell_output"))
    assert shown.strip() == "['index.ipynb'] PHANTOM"
    assert not re.search("NOISE|jupyter.widget|jupyter-widgets", index.read_text(encoding="utf-8"))
    assert not any(tmp_path.rglob("litter"))
    assert not parsed(index).select("a[href*='colab.research']")


@pytest.mark.thorough
def test_with_an_address_a_chapter_opens_in_colab_and_installs_from_there(build, tmp_path):
    setup = (
        nbformat.read(BOOK / "index.ipynb", as_version=4).cells[1].source.split("\n\nfrom cbm")[0]
    )
    result = build(setup, options=["--repository", "https://github.com/OWNER/NAME.git"])
    assert result.returncode == 0, result.stderr
    (button,) = parsed(tmp_path / "out/html/index.html").select("a.colab-button")
    assert button["href"].endswith("google.com/github/OWNER/NAME/blob/colab/index.ipynb")
    title, code = nbformat.read(tmp_path / "out/colab/index.ipynb", as_version=4).cells
    assert code.source.endswith("%pip install --quiet git+https://github.com/OWNER/NAME")
    assert "(https://owner.github.io/NAME/data_cards/a.html)" in title.source


def test_an_address_that_colab_cannot_open_is_refused_at_once(build, tmp_path):
    result = build("pass", options=["--repository", "OWNER/NAME"])
    assert "https://github.com/OWNER/NAME" in result.stderr and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("cell", "text", "message"),
    [
        ("class A:\n    def _repr_html_(self): 1 / 0\nA()", "", "ZeroDivisionError"),
        ("pass", "[A link](nowhere.md)", "nowhere.md"),
    ],
    ids=["error while displaying", "warning"],
)
@pytest.mark.thorough
def test_a_fault_fails_the_build(build, tmp_path, cell, text, message):
    result = build(cell, text=text)
    assert result.returncode != 0
    assert message in result.stdout + result.stderr
    assert not (tmp_path / "out" / "html").exists()
