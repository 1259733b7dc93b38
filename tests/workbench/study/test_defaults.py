"""With the defaults, nothing that training saw is scored, and no output claims too much."""

import hashlib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cli_fixtures import SMALL, training
from PIL import Image
from tiny import toy_backbone, toy_data, toy_fit

import cbmlib
from cbmlib import InputError
from cbmlib._guards.source import as_source
from cbmlib.datasets import phantom
from cbmlib.report import write_report
from cbmlib.workbench.expert.page import with_pictures
from cbmlib.workbench.runs.run import Run
from cbmlib.workbench.study.tabulation import characteristics
from cbmlib.workbench.tables.clinical_columns import by_case

TINY = {"method": "cbm", "frozen": True, "image_size": 16, "epochs": 1, "progress": False}


def test_the_patients_that_training_saw_are_left_out():
    data = replace(toy_data(30), patients=[f"p{row // 2}" for row in range(30)])
    model = toy_fit(data.subset(slice(19)))
    with pytest.warns(UserWarning, match="saw 20 of these 30"):
        assert model.evaluate(data) == model.evaluate(data.subset(slice(20, None)))
    with pytest.raises(InputError, match="none can be scored"):
        model.evaluate(replace(toy_data(4, seed=1), patients=["P0", "P1", "P2", "P3"]))


def test_a_saved_model_holds_nothing_of_a_patients_id(tmp_path):
    for folder in ("a", "b"):
        toy_fit(replace(toy_data(8), patients=[f"{folder}{n}" for n in range(8)])).save(
            tmp_path / folder
        )
    one, other = (
        [
            line
            for line in (tmp_path / f / "model.json").read_text().splitlines()
            if '"weights":' not in line
        ]
        for f in "ab"
    )
    assert one == other
    assert hashlib.blake2b(b"a1", digest_size=8).hexdigest() not in "".join(one)


def test_a_run_knows_its_images_when_they_are_mirrored_and_saved_again(clinic, command, tmp_path):
    table = pd.read_csv(clinic / "cases.csv").drop(columns="patient")
    for name in table["image"]:
        scan = Image.open(clinic / "scans" / name)
        scan.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(tmp_path / name)
    table.to_csv(tmp_path / "again.csv", index=False)
    said = command("evaluate", clinic / "run", tmp_path / "again.csv")[1]
    assert f"Scored {len(Run(clinic / 'run').record.test)} of 60 images" in said


def test_a_source_loses_its_turned_copies_of_our_images():
    ours, theirs = toy_data(10), toy_data(20, seed=1)
    theirs = replace(theirs, images=[*map(np.rot90, ours.images[:4]), *theirs.images[4:]])
    with pytest.warns(UserWarning, match="4 of the data's own images"):
        assert as_source(theirs, [ours], False).data.ids == theirs.ids[4:]


def test_rows_marked_test_are_in_no_fold_and_train_no_model():
    data = replace(toy_data(40), splits=["train", "val", "train", "test"] * 10)
    with pytest.warns(UserWarning, match="10 images that are marked test"):
        result = cbmlib.cross_validate(data, 2, backbone=toy_backbone(), **TINY)
    test = data.subset(slice(3, None, 4))
    assert len(result.predictions) == 30 and set(result.predictions["image"]).isdisjoint(test.ids)
    assert result.model.provenance.unseen(test) is test


@pytest.fixture(scope="module")
def scans():
    return phantom.load(40)


def test_blank_pictures_and_noise_get_no_diagnosis_unless_it_is_asked_for(scans, tmp_path):
    toy_fit(scans.subset(slice(30)), frozen=True).save(tmp_path)
    model = cbmlib.load(tmp_path, backbone=toy_backbone())
    noise = np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8)
    images = [0 * noise, 0 * noise + 255, noise, *scans.images[30:]]
    with pytest.warns(UserWarning, match="gets no diagnosis"):
        empty = model.predict(images).drop(columns="image").isna()
    assert empty[:3].all(axis=None) and not empty[3:].any(axis=None)
    with pytest.raises(InputError, match="diagnose_all"):
        model.explain(noise)
    assert model.predict(images, diagnose_all=True).notna().all(axis=None)
    assert model.explain(noise, diagnose_all=True).prediction in model.classes


@pytest.mark.real_data
@pytest.mark.thorough
def test_another_clinics_scans_keep_their_diagnosis_and_other_pictures_get_none(real_data):
    real_data("breast")
    model = cbmlib.fit(cbmlib.load_dataset("breast").subset(slice(60)), epochs=1, progress=False)
    scans = sorted(real_data("bus_uclm").rglob("images/*.png"))[::13]
    others = [next(real_data(name).rglob("*.jpg")) for name in ("wbcatt", "birds")]
    with pytest.warns(UserWarning):
        withheld = model.predict([*others, *scans])["prediction"].isna()
    assert withheld[:2].all() and not withheld[2:].any()


def test_a_finding_that_nothing_taught_is_shown_as_not_learned(clinic, command, tmp_path):
    pd.read_csv(clinic / "cases.csv").assign(rim="").to_csv(tmp_path / "cases.csv", index=False)
    table = [tmp_path / "cases.csv", "--images", clinic / "scans"]
    named = ["--concept", "red", "--concept", "rim"]
    assert command("train", *table, *named, "--out", tmp_path / "run", *SMALL)[0] == 0
    assert command("predict", tmp_path / "run", *table, "--out", tmp_path / "said.csv")[0] == 0
    said = pd.read_csv(tmp_path / "said.csv")
    assert set(said["rim (finding)"]) == {"not learned"} and said["rim"].isna().all()
    model, scan = cbmlib.load(tmp_path / "run"), clinic / "scans/0.png"
    assert model.explain(scan).concepts["value"]["rim"] == "not learned"
    assert "nan" not in model.explain(scan)._repr_html_().split("cbm-name")[-1][:400]
    assert model.explain(scan, {"rim": True}).concepts["value"]["rim"] == "present"


def test_the_first_score_is_the_share_of_findings_that_are_right():
    model, test = toy_fit(toy_data()), toy_data(seed=1)
    name, score, *_ = repr(model.evaluate(test)).splitlines()[1].split()
    right = np.mean(model.read(test).findings() == test.concepts)
    assert (name, score) == ("concept_value_accuracy", f"{right:.3f}")


def test_what_is_blanked_is_black_wherever_an_image_is_shown():
    model, image = toy_fit(toy_data(8), blank="0 0 1 0.5"), toy_data(1, seed=1).images[0]
    for shown in (model.explain(image).image, model.backbone.preprocessing.read(image)):
        assert not shown[:10].any() and (shown[10:] == image[10:]).all()


def test_a_variable_on_one_view_describes_its_case():
    sites = pd.Categorical(["not given", "A", "not given", "not given"], ["A", "not given"])
    filled = by_case(pd.DataFrame({"age": [np.nan, 50, 60, np.nan], "site": sites}), list("aabb"))
    assert filled["age"].tolist() == [50, 50, 60, 60]
    assert filled["site"].tolist() == ["A", "A", "not given", "not given"]


def test_a_class_with_no_case_has_a_dash_in_table_1():
    data = replace(toy_data(4), labels=[0, 0, 1, 1])
    table = characteristics(data, pd.DataFrame({"age": [40, 50, 60, 70]}, data.ids))
    assert table["c"]["age, median (quartiles)"] == "–"


def test_a_column_cannot_be_a_concept_and_a_covariate(clinic, command, tmp_path):
    code, said = command(*training(clinic, tmp_path), "--concept", "red", "--covariate", "Red")
    assert code == 1 and "Choose one" in said


def test_a_page_too_large_to_send_is_compressed(scans, monkeypatch):
    def kinds():
        pictured = with_pictures([{}] * 3, range(3), scans.image)
        return {case["picture"].split(";")[0] for case in pictured}

    assert kinds() == {"data:image/png"}
    monkeypatch.setattr("cbmlib.workbench.expert.page._LOSSLESS_MEGABYTES", 0.02)
    assert kinds() == {"data:image/jpeg"}


def test_no_report_takes_validation_images_for_a_test(tmp_path):
    val = toy_data(10, seed=1)
    with pytest.raises(InputError, match="none can be scored"):
        write_report(toy_fit(toy_data(20), val), val, tmp_path / "report.html")


def test_a_misspelt_correction_stops_and_another_column_does_not(clinic, command, tmp_path):
    def predict(sheet):
        (tmp_path / "fixes.csv").write_text(sheet)
        words = [clinic / "scans/0.png", "--corrections", tmp_path / "fixes.csv"]
        return command("predict", clinic / "run", *words)

    code, said = predict("image,strips\n0.png,yes\n")
    assert code == 1 and "'strips' meant as 'stripes'?" in said
    assert predict("image,age,red\n0.png,50,yes\n")[0] == 0
