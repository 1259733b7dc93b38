"""Execute the chapters and build the book's pages, without writing into the source."""

import argparse
import base64
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from checks import CHECK, with_checks
from colab import Repository, folded_on_colab, repository, standing_alone

import cbmlib

BOOK = Path(__file__).resolve().parent
TOOLS = Path(sys.executable).parent
CELL_TIMEOUT_SECONDS = 3 * 3600
CORES = os.cpu_count() or 1
MOST_SIDE_BY_SIDE = 3  # chapters; each may need 3 GB of memory
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def execute(chapters: list[Path], executed: Path, data: str, quick: bool) -> None:
    """Run each chapter with nbmake, alone in an empty folder, and keep it in `executed`."""
    side_by_side = min(CORES, len(chapters), MOST_SIDE_BY_SIDE)
    environment = os.environ | {
        "CBMLIB_BOOK_DATA": data,
        "CBMLIB_BOOK_QUICK": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "OMP_NUM_THREADS": str(max(1, CORES // side_by_side)),
        "PATH": f"{TOOLS}{os.pathsep}{os.environ['PATH']}",  # for cells that call `cbmlib`
        "TQDM_DISABLE": "1",
    }
    if not quick:
        del environment["CBMLIB_BOOK_QUICK"]
    with TemporaryDirectory() as work:
        copies = [Path(work, chapter.stem, chapter.name) for chapter in chapters]
        for chapter, copy in zip(chapters, copies, strict=True):
            copy.parent.mkdir()
            nbformat.write(with_checks(chapter, data, quick), copy)
        options = ["--nbmake", "--overwrite", f"--nbmake-timeout={CELL_TIMEOUT_SECONDS}"]
        options += ["--numprocesses", str(side_by_side), "--maxschedchunk=1"]
        options += ["--nbmake-kernel=python3", "--durations=0"]
        # The last chapters are the slowest, so they start first.
        command = [TOOLS / "pytest", *options, *reversed(copies)]
        failed = subprocess.run(command, cwd=work, env=environment).returncode
        for copy in copies:
            shutil.copy(copy, executed)
    if failed:
        sys.exit("A chapter failed, so the book was not built. Its error is above.")


def is_live(output: nbformat.NotebookNode) -> bool:
    """Whether an output is a widget, or the notice that stands in for one."""
    return (
        WIDGET_VIEW in output.get("data", {}) or output.get("metadata", {}).get("cbmlib") == "live"
    )


def as_page(chapter: Path, home: Repository | None) -> nbformat.NotebookNode:
    """An executed chapter without its live widgets, which would be dead on a page."""
    notebook = nbformat.read(chapter, as_version=4)
    notebook.metadata.pop("widgets", None)
    for number, cell in enumerate(notebook.cells, start=1):
        if cell.cell_type != "code":
            continue
        cell.outputs = [each for each in cell.outputs if not is_live(each)]
        place = f"{chapter.name}, cell {number}"
        for output in cell.outputs:
            if output.output_type == "error":
                sys.exit(f"{place} failed with {output.ename}: {output.evalue}")
            if output.get("name") == "stderr":
                print(f"{place} wrote this, which the page leaves out:\n{output.text}", flush=True)
    notebook.cells = [cell for cell in notebook.cells if CHECK not in cell.metadata.get("tags", [])]
    if home:
        title, _, rest = notebook.cells[0].source.partition("\n")
        notebook.cells[0].source = f"{title}\n\n{home.button(chapter)}\n{rest}"
        home.adapt(notebook)
    return notebook


def render(executed: Path, html: Path, home: Repository | None) -> None:
    """Build the pages from a fresh copy of the source, with warnings as errors."""
    with TemporaryDirectory() as work:
        source = Path(work, "book")
        shutil.copytree(BOOK, source, ignore=shutil.ignore_patterns("_build", "__pycache__"))
        shutil.copytree(BOOK.parent / "data_cards", source / "data_cards")
        for chapter in sorted(executed.glob("*.ipynb")):
            nbformat.write(as_page(chapter, home), source / chapter.name)
        command = [TOOLS / "jupyter-book", "build", source, "-q", "-W", "--keep-going"]
        # Its standard output would send the reader to the temporary folder.
        if subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
            sys.exit("The pages were not built. Mend the warnings above.")
        shutil.rmtree(html, ignore_errors=True)
        shutil.move(source / "_build" / "html", html)
    colab = html.with_name("colab")
    shutil.rmtree(colab, ignore_errors=True)
    if home:
        colab.mkdir()
    wheel = build_wheel(html)
    for chapter in BOOK.glob("*.ipynb"):  # the download button gives a chapter with no outputs
        notebook = home.for_colab(chapter) if home else standing_alone(nbformat.read(chapter, 4))
        offered = html / "_sources" / chapter.name
        nbformat.write(folded_on_colab(notebook), offered)
        if home:
            shutil.copy(offered, colab)
        if (html / f"{chapter.stem}.html").exists():
            offer_downloads(offered, wheel, html / f"{chapter.stem}.html")


def build_wheel(folder: Path) -> Path:
    """The package that the chapters ran with. It is built from a copy, to litter no checkout."""
    root = Path(cbmlib.__file__).parents[1]
    with TemporaryDirectory() as copy:
        for name in ["cbmlib", "book/results"]:
            shutil.copytree(root / name, Path(copy, name), ignore=shutil.ignore_patterns("*.pyc"))
        for name in ["pyproject.toml", "README.md", "LICENSE"]:
            shutil.copy(root / name, copy)
        command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--disable-pip-version-check"]
        offline = ["--no-deps", "--no-index", "--no-build-isolation"]
        subprocess.run([*command, *offline, "--wheel-dir", folder, copy], check=True)
    return next(folder.glob("cbmlib-*.whl"))


def offer_downloads(chapter: Path, wheel: Path, page: Path) -> None:
    """Put the notebook into its link, since a browser opens a local text file and saves none."""
    content = base64.b64encode(chapter.read_bytes()).decode()
    link = f'href="data:application/x-ipynb+json;base64,{content}" download="{chapter.name}"'
    text = page.read_text(encoding="utf-8")
    old = f'href="_sources/{chapter.name}" target="_blank"'
    item = re.search(rf"<li><a {re.escape(old)}.*?</li>", text, flags=re.DOTALL)[0]
    package = item.replace(old, f'href="{wheel.name}" download').replace(".ipynb", ".whl")
    package = package.replace("Download source file", "Download the package that it needs")
    page.write_text(text.replace(item, item.replace(old, link) + package), encoding="utf-8")


def main() -> None:
    chapters = {path.stem: path for path in sorted(BOOK.glob("*.ipynb"))}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", choices=["phantom", "breast"], default="phantom")
    parser.add_argument("--quick", action="store_true", help="run the chapters in reduced form")
    parser.add_argument(
        "--out", type=Path, default=BOOK / "_build", help="gets the folders html and executed"
    )
    parser.add_argument(
        "--only",
        nargs="*",
        choices=list(chapters),
        metavar="CHAPTER",
        help="while writing: execute only these (or none), and show the rest as they last ran",
    )
    parser.add_argument(
        "--repository", type=repository, help="its address on GitHub, for the Colab buttons"
    )
    arguments = parser.parse_args()

    executed, html = arguments.out.resolve() / "executed", arguments.out.resolve() / "html"
    if arguments.only is None:
        shutil.rmtree(executed, ignore_errors=True)
    else:
        chapters = {name: chapters[name] for name in arguments.only}
    executed.mkdir(parents=True, exist_ok=True)
    if chapters:
        execute(list(chapters.values()), executed, arguments.data, arguments.quick)
    render(executed, html, arguments.repository)
    print(f"\nThe book is built. Open {(html / 'index.html').as_uri()}")


if __name__ == "__main__":
    main()
