"""The report says what the model did, and its export is safe to open and to work on."""

import io
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from tiny import VARIANTS, toy_backbone, toy_data, toy_fit

import cbmlib
from cbmlib import Concept, InputError, Schema
from cbmlib.methods import METHODS
from cbmlib.workbench.report import methods, write_report
from cbmlib.workbench.report.wording import verdict

ODD = Schema(["<script>", Concept("a$b_c", ("<b>", "$x$", "&amp;")), "blue", "stripes"])
CLASSES = ("=SUM(A1)", "</h3><i>", "c")
TRAIN, DATA = (toy_data(40, seed, schema=ODD, classes=CLASSES) for seed in (0, 1))


@pytest.fixture(scope="module")
def model():
    return toy_fit(TRAIN.hide_concepts(0.5), frozen=True, positive="c")


def written(model, data, folder, **options):
    write_report(model, data, folder / "report.html", progress=False, **options)
    return BeautifulSoup((folder / "report.html").read_text(encoding="utf-8"), "html.parser")


def rows_of(page, table):
    rows = page.select(f"#{table} tbody tr")
    return {next(row.th.strings): [list(td.stripped_strings) for td in row("td")] for row in rows}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("report")


@pytest.fixture(scope="module")
def report(model, folder):
    return written(model, DATA, folder, export=folder / "paper")


def test_it_opens_with_the_data_and_what_was_missed(model, report):
    called, truth = model.predict(DATA)["prediction"] == "c", DATA.labels == 2
    text = report.select_one("#summary").text
    assert "tested on 40 images" in text and "40 images, of which 20 had findings" in text
    assert f"missed {sum(truth & ~called)} of {sum(truth)} c cases" in text
    assert f"called {sum(called & ~truth)} of the {sum(~truth)} others c" in text


def test_scores_and_floors_are_the_models(model, report):
    rows, scores = (
        rows_of(report, "scores") | rows_of(report, "finding-scores"),
        model.evaluate(DATA),
    )
    titles = {"Accuracy of the findings": "concept_value_accuracy"}
    titles["Positive predictive value (PPV)"] = "ppv"
    assert rows["Sensitivity"][1] == ["–"] and "Better than a guess" not in report.text
    for title, name in titles.items():
        assert rows[title][0][0] == f"{100 * scores[name]:.1f}%"
        assert rows[title][1] == [f"{100 * scores[f'floor_{name}']:.1f}%"]


def test_the_accuracy_over_bits_is_nowhere_to_be_quoted(report, folder):
    assert "oncept accuracy" not in report.text
    assert "concept_accuracy" not in set(pd.read_csv(folder / "paper/scores.csv")["metric"])


def test_yes_needs_an_interval_above_both_floors():
    def says(metric, low, high, given=np.nan):
        row = {"low": low, "high": high, "floor": 0.5, "floor given the class": given}
        return verdict(metric, pd.Series(row))

    assert says("x", 0.6, 0.7) == says("x", 0.6, 0.7, 0.55) == says("brier", 0.1, 0.2) == "yes"
    assert says("x", 0.6, 0.7, 0.8) == "not shown, if the guess knows the class"
    assert says("x", 0.4, 0.7) == says("brier", 0.6, 0.7) == "not shown"


def test_each_finding_says_how_many_were_found(model, report):
    called, truth = model.predict(DATA)["blue"] > 0.5, DATA.concepts[:, 2] == 1
    found, alarms = rows_of(report, "concepts")["blue"][:2]
    assert found == [f"{sum(called & truth)} of {sum(truth)}"]
    assert alarms == [f"{sum(called & ~truth)} of {sum(~truth)}"]


def test_a_finding_that_is_never_found_is_named_at_the_top(tmp_path):
    blind = toy_fit(TRAIN, frozen=True)
    blind.method.base_logits[-1] = -100
    text = written(blind, DATA, tmp_path).select_one("#summary").text
    assert "no true case of" in text and "stripes" in text


def test_errors_of_both_kinds_are_shown_with_their_wrong_findings(tmp_path):
    data = toy_data(40, classes=("a", "b"))
    model = toy_fit(data, frozen=True, method="cbm", positive="b", epochs=30, learning_rate=0.03)
    data = toy_data(40, seed=1, classes=("a", "b"))
    flipped = replace(data, labels=1 - data.labels)
    page, table = written(model, flipped, tmp_path), model.predict(data)
    missed, alarm = (
        table["p(b)"][data.labels == 0].idxmin(),
        table["p(b)"][data.labels == 1].idxmax(),
    )
    for title, row in {"Missed: b": missed, "False alarms: called b": alarm}.items():
        case = page.find("h3", string=re.compile(rf"{title} \(the 3 worst of \d+\)")).find_next(
            "article"
        )
        said = data.schema.decide(table.loc[row, data.schema.bit_names].to_numpy(float))
        wrong = np.array(data.schema.names)[said != data.concepts[row]]
        assert case.h4.text == str(row)
        assert [each.th.text for each in case.select("tr.wrong")] == list(wrong)
    all_missed = table["image"][(flipped.labels == 1) & (table["prediction"] == "a")]
    listed = page.find("h3", string=re.compile("Missed: b")).find_next("details").p.text
    assert sorted(listed.split(", ")) == sorted(all_missed)
    assert "the true findings" in page.select_one("#summary").text


def test_users_text_stays_text_and_nothing_is_fetched(report, folder):
    assert list(rows_of(report, "concepts"))[:2] == ["<script>", "a$b_c: <b>"]
    assert "</h3><i>" in report.text and "not a medical device" in report.text
    assert report.select("script") == []
    links = [tag.get("src") or tag["href"] for tag in report.select("[src], [href]")]
    assert links and all(link.startswith(("data:", "#")) for link in links)
    card = (folder / "paper/model_card.md").read_text(encoding="utf-8")
    assert r"\<script\>" in card and "<script>" not in card
    assert "'=SUM(A1)" in (folder / "paper/predictions.csv").read_text(encoding="utf-8")


def test_the_export_holds_vector_figures_and_each_prediction(model, report, folder):
    paper = folder / "paper"
    for name in ["roc", "calibration", "confusion", "effects"]:
        drawing = ElementTree.parse(paper / f"{name}.svg")
        assert drawing.findall(".//{*}text") and not drawing.findall(".//{*}image")
        assert (paper / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    assert np.allclose(pd.read_csv(paper / "predictions.csv")["p(c)"], model.predict(DATA)["p(c)"])
    assert "16 × 16 pixels" in (paper / "methods.md").read_text(encoding="utf-8")
    assert "TRIPOD+AI" in (paper / "checklist.md").read_text(encoding="utf-8")


@pytest.mark.thorough
def test_an_export_replaces_its_own_files_and_none_that_were_edited(model, tmp_path):
    box, paper = toy_fit(TRAIN, method="blackbox"), tmp_path / "paper"
    written(model, DATA, tmp_path, export=paper)
    page = written(box, DATA, tmp_path, export=paper)
    assert not (paper / "findings.csv").exists() and (paper / "scores.csv").exists()
    assert "The findings" not in [title.text for title in page("h2")]
    (paper / "methods.md").write_text("My own words")
    with pytest.raises(InputError, match=r"methods\.md exists"):
        written(box, DATA, tmp_path, export=paper)


def test_a_split_with_one_class_and_no_concept_labels_says_so(model, tmp_path):
    text = written(model, DATA.subset(DATA.labels == 0).hide_concepts(0), tmp_path).text
    assert "findings are not scored" in text and "no AUROC" in text


def test_two_labelled_images_prove_nothing(model, tmp_path):
    page = written(model, DATA.hide_concepts(2 / len(DATA)), tmp_path)
    row = rows_of(page, "finding-scores")["Accuracy of the findings"]
    assert row[0][1] == "too few cases"
    assert {each.text for each in page.select("#concepts th b")} == {"too few labels to tell"}
    assert "scored on the 2 test images" in page.text


def test_repeated_folds_are_counted_once(tmp_path):
    data = replace(DATA, patients=[f"p{row // 2}" for row in range(40)])
    small = {"method": "cbm", "frozen": True, "image_size": 16, "epochs": 1, "progress": False}
    result = cbmlib.cross_validate(data, 2, 2, backbone=toy_backbone(), resize="crop", **small)
    page = written(result, data, tmp_path, positive="c", export=tmp_path / "paper")
    text = page.select_one("#summary").text
    assert (
        "on 40 images" in text
        and "of 20 patients" in text
        and f"of {sum(data.labels == 2)} c cases" in text
    )
    assert "only the middle of each image" in text and rows_of(page, "patients")
    confusion = pd.read_csv(
        io.BytesIO((tmp_path / "paper/confusion.csv").read_bytes()), index_col=0
    )
    assert confusion.to_numpy().sum() == 40
    curve = pd.read_csv(tmp_path / "paper/corrections.csv").query("policy == 'information'")
    assert curve["answers"].tolist() == [0, 1, 2, 3, 4] and set(curve["cases"]) == {40}
    assert re.fullmatch(r"[-+]\d\.\d\d", page.select("article td")[1].text)


def test_rows_that_are_labelled_after_the_folds_do_not_count_as_corrected(tmp_path):
    small = {"method": "cbm", "frozen": True, "image_size": 16, "epochs": 1, "progress": False}
    result = cbmlib.cross_validate(DATA.hide_concepts(0.5), 2, backbone=toy_backbone(), **small)
    assert "The 20 cases with labels" in written(result, DATA, tmp_path).text


def test_a_fine_tuned_backbone_does_not_audit_its_own_training_images(tmp_path):
    small = {"method": "cbm", "image_size": 16, "epochs": 1, "progress": False}
    result = cbmlib.cross_validate(DATA, 2, backbone=toy_backbone(), **small)
    page = written(result, DATA, tmp_path)
    assert "The whole border" not in rows_of(page, "shortcuts") and "were not checked" in page.text


def test_a_model_that_calls_every_case_positive_is_warned_of(tmp_path):
    model = toy_fit(TRAIN, frozen=True, positive="c")
    model.method.head.bias.data[2] = 100
    text = written(model, DATA, tmp_path).select_one("#summary").text
    assert "calls 40 of 40 cases c" in text and "--sensitivity" in text


def test_the_model_card_is_no_kinder_than_the_report(report, folder):
    card = (folder / "paper/model_card.md").read_text(encoding="utf-8").replace("\\", "")
    told = [each.text.removeprefix("Warning. ") for each in report.select(".warning")]
    assert told and all(each in card for each in told)
    assert "the findings of its predicted class" in card and "A guess that knows the class" in card
    assert "| learning_rate |" in card and "| augment |" not in card


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_method_describes_itself_and_every_citation_has_its_reference(variant):
    text = methods.description(toy_fit(toy_data(), **VARIANTS[variant]))
    assert len(methods.references({"model": text})) == len(
        set(re.findall(r"\(([^()]+, 20\d\d)\)", text))
    )
    recipes = {"recipe", "recipe-strict", "recipe-hidden"}
    said = {"hypergraph": {"hypercbm", "hecrl-only"}, "partly repeat the diagnosis": recipes}
    said["has a side channel"] = {"recipe", "recipe-plain"}
    said["evidence of the image's class"] = {"procosa", "procosa-scalar"}
    assert all((words in text) == (variant in those) for words, those in said.items())


def test_a_method_of_ones_own_inherits_no_description(monkeypatch):
    own = type("Own", (METHODS["cbm"],), {"description": "It's mine."})
    monkeypatch.setitem(METHODS, "own", own)
    monkeypatch.setitem(METHODS, "heir", type("Heir", (own,), {}))
    mine, heir = (methods.description(toy_fit(toy_data(), method=name)) for name in ("own", "heir"))
    assert mine == "It's mine." and "Describe it here" in heir


@pytest.mark.browser
def test_the_page_fits_a_phone(page, report, folder):
    page.set_viewport_size({"width": 375, "height": 700})
    page.set_content((folder / "report.html").read_text(encoding="utf-8"))
    assert page.evaluate("document.body.scrollWidth") <= 375 and page.problems == []


@pytest.mark.thorough
def test_names_in_any_script_stay_text_in_the_figures(tmp_path, recwarn):
    schema = Schema(["晕环\x07", Concept("边缘", ("清晰", "模糊", "毛刺")), "checksum", "stripes"])
    train, data = (toy_data(40, seed, schema, ("良性", "恶性")) for seed in (0, 1))
    model = toy_fit(train, frozen=True, positive="恶性")
    write_report(model, data, tmp_path / "report.html", export=tmp_path, progress=False)
    assert "晕环" in "".join(ElementTree.parse(tmp_path / "effects.svg").getroot().itertext())
    about_fonts = [each for each in recwarn if "font" in str(each.message)]
    assert len(about_fonts) == ("image/svg" in (tmp_path / "report.html").read_text("utf-8"))
