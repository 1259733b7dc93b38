"""What `label` and `review` put in a page. The pages at work are in test_browser_expert.py."""

import json
import shutil
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from by_hand import trained
from cli_fixtures import FORMULA
from PIL import Image, PngImagePlugin
from tiny import CONCEPT_METHODS, toy_data

import cbmlib
from cbmlib import InputError
from cbmlib.metrics.clinical import Decision
from cbmlib.notebook.pages.head import linear_heads, tabled_heads
from cbmlib.workbench.runs.run import Run


def content(page):
    return json.loads(BeautifulSoup(page.read_text("utf-8"), "html.parser").find(id="data").string)


def pixels(case):
    return np.asarray(Image.open(urlopen(case["picture"])).convert("RGB"))


def files_in(page, folder):
    """The names of the files whose pixels a page holds."""
    names = {np.asarray(Image.open(f)).tobytes(): f.name for f in folder.rglob("*.png")}
    return [names[pixels(case).tobytes()] for case in content(page)["cases"]]


@pytest.fixture
def telling(tmp_path):
    """A table with no finding yet, in which every name and header gives the class away."""
    rows = []
    for row, image in enumerate(toy_data(8).images):
        label, note = ["benign", "malignant"][row // 4], PngImagePlugin.PngInfo()
        note.add_text("Comment", label)
        (tmp_path / label).mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / f"{label}/{label}{row}.png", pnginfo=note)
        rows.append(f"{label}/{label}{row}.png,{label},{['train', 'test'][row % 2]},,,\n")
    table = tmp_path / "benign-or-malignant.csv"
    table.write_text("image,label,split,halo,notes,roi\n" + "".join(rows))
    return table


def test_a_page_is_blind_and_holds_each_image_whole(command, telling, tmp_path):
    out = tmp_path / "label.html"
    code, said = command("label", telling, "--out", out)
    assert code == 0 and "findings: halo." in said
    text, cases = out.read_text("utf-8"), content(out)["cases"]
    inside = b"".join(urlopen(case["picture"]).read() for case in cases)
    for word in ("benign", "malignant", tmp_path.name):
        assert word not in text and word.encode() not in inside
    assert content(out)["model"] is None and "patients' images" in text and "at most 500" in text
    names = files_in(out, tmp_path)
    assert len(set(names)) == 8 and names != sorted(names)


def test_a_table_needs_no_class_and_its_rows_can_be_chosen(command, telling, tmp_path):
    out = tmp_path / "label.html"
    pd.read_csv(telling).drop(columns="label").to_csv(telling, index=False)
    (tmp_path / "some.csv").write_text("Image\nbenign/benign2.png\nmalignant/malignant5.png\n")
    for words, wanted in [
        (["--rows", "test"], "1357"),
        (["--only", tmp_path / "some.csv"], "25"),
    ]:
        assert command("label", telling, "--out", out, *words)[0] == 0
        assert sorted(name[-5] for name in files_in(out, tmp_path)) == list(wanted)
    assert command("label", telling, "--out", out, "-n", 3, "--blank", "0 0 1 0.25")[0] == 0
    assert [pixels(c).any(axis=(1, 2)).argmax() for c in content(out)["cases"]] == [5, 5, 5]


def test_a_run_gives_what_suggest_picks_or_its_test_rows(command, clinic, tmp_path):
    out, run, record = tmp_path / "label.html", clinic / "run", Run(clinic / "run")
    text = command("label", run, "-n", 5, "--out", out)[1]
    assert "--seed 1 " in text and "--more-labels SHEET" in text
    picked = cbmlib.suggest(cbmlib.load(run), record.training_set(), 5)["image"]
    assert set(files_in(out, clinic / "scans")) == set(picked)

    test = record.test_set()
    for again in ([], ["--again"]):
        assert command("label", run, "--rows", "test", "--out", out, *again)[0] == 0
        rows = [test.ids.index(name) for name in files_in(out, clinic / "scans")]
        assert sorted(rows) == list(range(len(test)))
        asked = [bool(case["asked"]) for case in content(out)["cases"]]
        assert asked == [bool(again) or not test.labeled[row] for row in rows]


def test_codes_survive_a_renaming_and_tell_copies_apart(command, telling, tmp_path):
    shutil.copy(tmp_path / "benign/benign0.png", tmp_path / "benign/benign1.png")
    command("label", telling, "--out", tmp_path / "label.html")
    codes = [case["code"] for case in content(tmp_path / "label.html")["cases"]]
    sheet = tmp_path / "sheet.csv"
    sheet.write_text("image,roi\n" + "".join(f"{c},x={x} y=2\n" for x, c in enumerate(codes)))
    (tmp_path / "benign/benign2.png").rename(tmp_path / "benign/other.png")
    telling.write_text(telling.read_text().replace("benign2", "other"))
    with pytest.warns(UserWarning):
        data = cbmlib.read_table(telling, more_labels=sheet)
    cases = content(tmp_path / "label.html")["cases"]
    assert sorted(roi.coordinates[0] for roi in data.rois) == list(range(8))
    for row, roi in enumerate(data.rois):
        assert np.array_equal(pixels(cases[int(roi.coordinates[0])]), data.image(row))


def test_cannot_tell_is_not_labelled_whatever_the_codebook_says(command, telling, tmp_path):
    roles = {"image": "image", "label": "label", "split": "split", "halo": "concept"}
    entries = "".join(f'[columns.{name}]\nrole = "{role}"\n' for name, role in roles.items())
    (tmp_path / "book.toml").write_text("not_labelled = []\n" + entries)
    command("label", telling, "--codebook", tmp_path / "book.toml", "--out", tmp_path / "l.html")
    first, second = (case["code"] for case in content(tmp_path / "l.html")["cases"][:2])
    (tmp_path / "sheet.csv").write_text(f"image,halo\n{first},?\n{second},yes\n")
    with pytest.warns(UserWarning):
        data = cbmlib.read_table(
            telling, codebook=tmp_path / "book.toml", more_labels=tmp_path / "sheet.csv"
        )
    assert data.labeled.sum() == 1


def test_clicks_that_a_codebook_ignores_are_not_lost_in_silence(command, telling, tmp_path):
    command("inspect", telling, "--write-codebook", tmp_path / "book.toml")
    (tmp_path / "sheet.csv").write_text("image,roi\nbenign/benign0.png,3 4\n")
    words = ["--codebook", tmp_path / "book.toml", "--more-labels", tmp_path / "sheet.csv"]
    assert 'write role = "roi" under [columns.roi]' in command("inspect", telling, *words)[1]


def test_only_a_page_of_the_same_kind_is_replaced_and_it_keeps_its_answers(
    command, clinic, tmp_path
):
    first, second = tmp_path / "first.html", tmp_path / "second.html"
    identities = []
    for out in (first, first, second):
        assert command("label", clinic / "run", "--rows", "val", "--out", out)[0] == 0
        identities.append(content(out)["identity"])
    assert identities[0] == identities[1] != identities[2]
    assert "--overwrite" in command("review", clinic / "run", "--out", first)[1]
    assert content(first)["kind"] == "label"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["label", "RUN", "-n", 501], "at most 500 images"),
        (["label", "RUN", "-n", 0], "1 or more"),
        (["label", "RUN", "--rows", "tests"], "Did you mean 'test'"),
        (["label", "RUN", "--label", "dx"], "Drop --label"),
        (["label", "RUN", "--blank", "top"], "is no box"),
        (["label", "TABLE", "--rows", "test"], "no column of splits"),
        (["label", "TABLE", "--roi", "none", "--only", "LABELLED"], "--again"),
        (["label", "nowhere"], "There is no nowhere"),
        (["review", "RUN", "-n", -1], "1 or more"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(command, clinic, tmp_path, words, message):
    table = pd.read_csv(clinic / "cases.csv")
    table.dropna()[["image"]].to_csv(tmp_path / "done.csv", index=False)
    paths = {
        "RUN": clinic / "run",
        "TABLE": clinic / "cases.csv",
        "LABELLED": tmp_path / "done.csv",
    }
    words = [paths.get(word, word) for word in words] + ["--images", clinic / "scans"]
    code, said = command(*words, "--out", tmp_path / "page.html")
    assert code == 1 and message in said and not (tmp_path / "page.html").exists()


@pytest.mark.parametrize(("limit", "value"), [("MAX_IMAGES", 5), ("MAX_MEGABYTES", 0.01)])
@pytest.mark.parametrize("words", [["label", "--rows", "test"], ["review"]])
def test_a_page_past_its_limit_is_refused(
    command, clinic, tmp_path, monkeypatch, limit, value, words
):
    monkeypatch.setattr(f"cbmlib.workbench.expert.page.{limit}", value)
    code, said = command(*words, clinic / "run", "--out", tmp_path / "page.html")
    assert code == 1 and f"at most {value} " in said and "with -n" in said


def test_a_review_takes_the_most_doubtful_and_warns_of_training_images(command, clinic, tmp_path):
    out, scans = tmp_path / "review.html", clinic / "scans"
    said = command("review", clinic / "run", scans, "-n", 20, "--out", out)[1]
    model = cbmlib.load(clinic / "run")
    table = model.predict(scans)
    doubtful = table["image"][(table[f"p({FORMULA})"] - 0.5).abs().argsort()[:20]]
    cases = content(out)["cases"]
    assert [str(scans / case["name"]) for case in cases] == doubtful.tolist()
    train = Run(clinic / "run").training_set().ids
    assert [case["trainedOn"] for case in cases] == [case["name"] in train for case in cases]
    assert "was trained on" in said


def test_doubt_is_measured_from_the_models_threshold():
    probabilities = np.array([[0.5, 0.5], [0.79, 0.21], [0.99, 0.01]])
    assert Decision().certainty(probabilities).argsort().tolist() == [0, 1, 2]
    assert Decision(1, 0.2).certainty(probabilities).argsort().tolist() == [1, 0, 2]


@pytest.mark.parametrize("variant", CONCEPT_METHODS)
def test_only_hypercbm_is_not_linear_and_a_scalar_head_is_stored_once(variant):
    reading = trained(variant).read(toy_data(3))
    heads = linear_heads(reading)
    assert (heads is None) == (variant == "hypercbm")
    if variant in ("cbm", "recipe", "cem"):
        assert len(heads) == (3 if variant == "cem" else 1)


def test_too_many_combinations_of_findings_are_refused(monkeypatch):
    monkeypatch.setattr("cbmlib.notebook.pages.head.MAX_NUMBERS", 2 * 3 * (3 * 4 * 3 * 3))
    with pytest.raises(InputError, match="at most 2 images"):
        tabled_heads(trained("hypercbm").read(toy_data(3)))
