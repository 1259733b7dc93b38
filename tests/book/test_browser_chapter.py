"""The explorer in the built chapter 6 shows what cbmlib computes, with no kernel behind it."""

import matplotlib
import nbformat
import numpy as np
import pytest
from browser_fixtures import REDUCED_FORM, drag
from folders import BOOK
from playwright.sync_api import expect

from cbmlib.notebook.lesson import start

pytestmark = pytest.mark.browser

# In points of percent. The page rounds, and another thread count changes the weights a little.
TOLERANCE = 1.0


@pytest.fixture
def chapter_model(monkeypatch):
    """The chapter's HyperCBM, trained afresh, and its test split."""
    for name, value in REDUCED_FORM.items():
        monkeypatch.setenv(name, value)
    cells = nbformat.read(BOOK / "06_intervention.ipynb", as_version=4).cells
    with matplotlib.rc_context():  # a lesson restyles every figure
        names = {"lesson": start()}
    for cell in cells[2:]:
        if cell.cell_type == "code" and "hypercbm" not in names:
            exec(cell.source, names)
    return names["hypercbm"], names["test"]


def test_dragging_the_threshold_gives_the_prediction_of_cbmlib(page, book_url, chapter_model):
    model, test = chapter_model
    page.goto(f"{book_url}/06_intervention.html")
    if not page.get_by_text("This is the reduced form").count():
        pytest.skip("This needs the book in reduced form: book/build.py --quick.")
    panel = page.locator(".cbm-panel").first
    scan = panel.locator("select[name=scan] option:checked").inner_text().partition(", truly")[0]
    image = test.image(list(test.ids).index(scan))
    seen = model.predict(image).iloc[0][model.schema.names]

    predictions = []
    for step in [10, 1, 5, 8, 10]:
        threshold = step / 10
        drag(panel, "threshold", (step - 1) / 9)
        expect(panel.locator(".cbm-control-threshold .cbm-value")).to_have_text(f"{threshold:g}")

        deleted = {name: "absent" for name, p in seen.items() if p > threshold}
        expected = model.predict(image, corrections=deleted).iloc[0]
        shown = [float(text.rstrip("%")) for text in panel.locator(".cbm-p").all_inner_texts()]
        percents = [100 * expected[f"p({name})"] for name in model.classes]
        np.testing.assert_allclose(shown, percents, atol=TOLERANCE)
        predictions.append(panel.locator(".cbm-prediction").text_content())
        assert predictions[-1] == expected["prediction"]

    assert predictions[:2] == ["malignant", "benign"]
    assert page.problems == []
