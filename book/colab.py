"""What the book gains from knowing its repository's address: buttons that open Colab."""

import re
from dataclasses import dataclass
from pathlib import Path

import nbformat

BRANCH = "colab"  # where the publishing workflow puts the notebooks
FROM_A_WHEEL = re.compile(r"    wheel = max\(.*?\{wheel\}", flags=re.DOTALL)
_LINK = re.compile(r"\]\((?:\.\./)?([\w/]+)\.(?:ipynb|md)(#[\w-]+)?\)")
_PAGE_LINK = re.compile(r"\[([^\]\n]+)\]\((?:\.\./)?[\w/]+\.(?:ipynb|md)(?:#[\w-]+)?\)")
_HOW_TO_BEGIN = (
    "> **To begin,** put the `.whl` file from the page's download menu beside this notebook, or on "
    "Colab into the Files pane. Then run all cells. Click a folded cell to see its code."
)


@dataclass(frozen=True)
class Repository:
    owner: str
    name: str

    def button(self, chapter: Path) -> str:
        path = f"{self.owner}/{self.name}/blob/{BRANCH}/{chapter.name}"
        address = f"https://colab.research.google.com/github/{path}"
        return f'<p><a class="colab-button" href="{address}">Open in Colab</a></p>'

    def adapt(self, notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
        """Make the set-up cell install from the repository."""
        install = f"    %pip install --quiet git+https://github.com/{self.owner}/{self.name}"
        for cell in notebook.cells:
            cell.source = FROM_A_WHEEL.sub(install, cell.source)
        return notebook

    def for_colab(self, chapter: Path) -> nbformat.NotebookNode:
        """A chapter that stands alone: it links to the published pages."""
        notebook = self.adapt(nbformat.read(chapter, as_version=4))
        host = f"{self.owner.lower()}.github.io"
        site = f"https://{host}" + f"/{self.name}" * (self.name.lower() != host)
        for cell in notebook.cells:
            if cell.cell_type == "markdown":
                cell.source = _LINK.sub(rf"]({site}/\1.html\2)", cell.source)
        return notebook


def standing_alone(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """Say how to begin, and unlink the pages that a reader of this one file does not have."""
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = _PAGE_LINK.sub(r"\1", cell.source)
    notebook.cells[0].source += f"\n\n{_HOW_TO_BEGIN}"
    return notebook


def folded_on_colab(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """Colab folds a cell that is a form with a title, and ignores Jupyter's mark."""
    for cell in notebook.cells:
        if cell.metadata.get("jupyter", {}).get("source_hidden"):
            cell.metadata["cellView"] = "form"
            cell.source = f"# @title Folded code\n{cell.source}"
    return notebook


def repository(address: str) -> Repository:
    found = re.fullmatch(r"https://github\.com/([\w-]+)/([\w.-]+?)(?:\.git)?/?", address)
    if not found:
        raise SystemExit(f"Give the address as https://github.com/OWNER/NAME, not {address!r}.")
    return Repository(*found.groups())
