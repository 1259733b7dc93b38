import numpy as np
import pytest
from bs4 import BeautifulSoup
from tiny import toy_data, toy_fit

from cbmlib import Concept, Schema
from cbmlib.report import write_report

ODD = Schema(["<script>", Concept("a$b_c", ("<b>", "$x$", "&amp;")), "blue", "stripes"])
DATA = toy_data(40, schema=ODD, classes=("=SUM(A1)", "</h3><i>", "c"))


@pytest.fixture(scope="module")
def model():
    return toy_fit(DATA, frozen=True)


def written(model, data, folder):
    write_report(model, data, folder / "report.html")
    return BeautifulSoup((folder / "report.html").read_text(encoding="utf-8"), "html.parser")


@pytest.fixture(scope="module")
def report(model, tmp_path_factory):
    return written(model, DATA, tmp_path_factory.mktemp("report"))


def test_scores_and_floors_are_the_models(model, report):
    rows = {row.th.text: [td.text for td in row("td")] for row in report.select("#scores tbody tr")}
    scores = model.evaluate(DATA)
    for title in ["Concept accuracy", "Class AUROC"]:
        name = title.lower().replace(" ", "_")
        assert float(rows[title][0]) == pytest.approx(100 * scores[name], abs=0.051)
        assert float(rows[title][2]) == pytest.approx(100 * scores[f"floor_{name}"], abs=0.051)


def test_the_worst_error_comes_first(model, report):
    of_the_truth = model.class_probabilities(DATA)[np.arange(len(DATA)), DATA.labels]
    first = report.find("h2", string="The worst errors").find_next("h3")
    assert first.text == DATA.ids[of_the_truth.argmin()]


def test_images_that_were_trained_on_are_warned_of(report):
    assert "trained on 40 of these 40 images" in report.select(".notice")[1].text


def test_users_text_stays_text_and_nothing_is_fetched(report):
    assert [row.th.text for row in report.select("#concepts tbody tr")] == ODD.names
    assert "</h3><i>" in report.text and "not a medical device" in report.text
    assert report.select("script") == []
    links = [tag.get("src") or tag["href"] for tag in report.select("[src], [href]")]
    assert links and all(link.startswith("data:") for link in links)


def test_a_split_with_one_class_and_no_concept_labels_says_so(model, tmp_path):
    text = written(model, DATA.subset(DATA.labels == 0).hide_concepts(0), tmp_path).text
    assert "concepts are not scored" in text and "no class AUROC" in text


def test_a_black_box_gets_the_parts_that_need_no_concepts(tmp_path):
    page = written(toy_fit(DATA, method="blackbox"), DATA, tmp_path)
    titles = [title.text for title in page("h2")]
    assert titles[:3] == ["Scores", "Calibration", "The worst errors"]


def test_two_labelled_images_prove_nothing(model, tmp_path):
    page = written(model, DATA.hide_concepts(2 / len(DATA)), tmp_path)
    rows = {row.th.text: [td.text for td in row("td")] for row in page.select("#scores tbody tr")}
    assert (rows["Concept accuracy"][1], rows["Concept accuracy"][-1]) == (
        "too few labels",
        "cannot tell",
    )
    assert " to " in rows["Class accuracy"][1]
    assert "rest on 2 of the 40 images" in page.text
