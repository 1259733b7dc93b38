"""What the book changes in Sphinx and its theme."""

import json
import re
from importlib.resources import files
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.config import Config


def use_local_mathjax(app: Sphinx, config: Config) -> None:
    """Ship MathJax with the pages, so that they read offline. This form needs no font files."""
    config.mathjax_path = "tex-svg-full.js"
    config.html_static_path.append(str(files("mathjax") / "static/mathjax/es5/tex-svg-full.js"))


def follow_data_cards(app: Sphinx, docname: str, source: list[str]) -> None:
    """Mend links to and from the data cards, which lie beside the book in the repository."""
    source[0] = re.sub(r"\]\((?:\.\./)+(?:book/|(?=data_cards/))", "](/", source[0])


def drop_thebe(app: Sphinx, page: str, template: str, context: dict[str, Any], tree: Any) -> None:
    """Thebe is unused, and its scripts raise an error that also stops the phone menu."""
    context["script_files"] = [
        script
        for script in context["script_files"]
        if "thebe" not in f"{script.filename} {script.attributes}".lower()
    ]


def find_terms_as_typed(app: Sphinx, error: Exception | None) -> None:
    """Sphinx puts a glossary term first only for its exact spelling, so add the usual others."""
    path, start = Path(app.outdir, "searchindex.js"), "Search.setIndex("
    if error or not path.exists():
        return
    index = json.loads(path.read_text(encoding="utf-8").removeprefix(start).removesuffix(")"))
    entries = index["indexentries"]
    for term, places in list(entries.items()):
        if any(anchor.startswith("term-") for _, anchor, _ in places):
            for spelling in (term, term.replace("-", " "), term.replace("-", "")):
                entries.setdefault(spelling, places)
                entries.setdefault(f"{spelling}s", places)
    path.write_text(f"{start}{json.dumps(index)})", encoding="utf-8")


def setup(app: Sphinx) -> None:
    app.connect("config-inited", use_local_mathjax)
    app.connect("source-read", follow_data_cards)
    app.connect("html-page-context", drop_thebe, priority=900)
    app.connect("build-finished", find_terms_as_typed)
