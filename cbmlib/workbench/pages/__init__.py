"""The templates of the report and of the expert's pages. They include some of a notebook's."""

from jinja2 import ChoiceLoader, PackageLoader

from cbmlib.notebook.pages import html

TEMPLATES = html.TEMPLATES.overlay(
    loader=ChoiceLoader([PackageLoader(__name__), PackageLoader("cbmlib.notebook.pages")])
)
