"""LIDC-IDRI and BUS-UCLM, on synthetic files in their published layouts."""

import hashlib
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cbmlib import InputError, Schema, load_dataset
from cbmlib.datasets import lidc

RATED = [
    "Subtlety",
    "Calcification",
    "Sphericity",
    "Margin",
    "Lobulation",
    "Spiculation",
    "Texture",
]
NODULES = {  # each reader's malignancy, which also serves as her other ratings; the lung's value
    1: ([5, 4, 2, 2], -800),
    2: ([0, 1, 2, 5], 224),
    3: ([3, 3, 3, 0], -800),  # undecided
    4: ([5, 5, 0, 0], -800),  # too few readers
}


@pytest.fixture
def lidc_root(tmp_path, monkeypatch):
    rows, crops = [], {}
    for number, (ratings, lung) in NODULES.items():
        row = {"noduleID": number, "SeriesInstanceUid": f"1.{number}"}
        row["FilePath"] = rf"C:\LIDC-IDRI\LIDC-IDRI-000{number}\1.2\069.xml"
        for reader, rating in enumerate(ratings, start=1):
            row |= {f"{name}_{reader}": rating for name in [*RATED, "Malignancy"]}
        rows.append(row | {"Calcification_4": 6 * bool(ratings[3])})
        np.savetxt(text := io.BytesIO(), np.full((71, 71), lung))
        crops[lidc._CROP.format(number)] = text.getvalue()
    table = pd.DataFrame([*rows, rows[0] | {"noduleID": 5}])  # which has no crop
    files = {lidc._TABLE: table.to_csv().encode()} | crops
    (tmp_path / "lidc").mkdir()
    with zipfile.ZipFile(tmp_path / "lidc" / lidc._ARCHIVE.file, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    monkeypatch.setattr(lidc, "_CONTENT", hashlib.sha256(b"".join(files.values())).hexdigest())
    return tmp_path


def test_lidc_has_each_readers_answers_and_one_window_for_all_scans(lidc_root):
    graded = load_dataset("lidc", lidc_root)
    assert graded.schema.ordered == [name != "Calcification" for name in RATED]
    assert graded.readings[:, :, graded.schema.index("margin")].tolist() == [
        [4, 3, 1, 1],
        [0, 1, 4, -1],
    ]
    assert graded.to_frame()["margin"].tolist() == ["4", "2"]
    data = load_dataset("lidc", lidc_root, grades=False)
    assert data.labels.tolist() == [1, 0] and data.patients == ["LIDC-IDRI-0001", "LIDC-IDRI-0002"]
    spiculated, calcified = (data.schema.index(name) for name in ("spiculated", "calcified"))
    assert data.readings[:, :, spiculated].tolist() == [[1, 1, 0, 0], [0, 0, 1, -1]]
    assert data.readings[0, :, calcified].tolist() == [1, 1, 1, 0]
    assert data.concepts[:, spiculated].tolist() == [1, 0]
    assert np.unique(data.images).tolist() == [200 * 256 // 1400]
    assert [path.name for path in (lidc_root / "lidc").iterdir()] == [lidc._ARCHIVE.file]


def test_lidc_reads_its_crops_once_and_refuses_other_content(lidc_root, monkeypatch):
    load_dataset("lidc", lidc_root)
    monkeypatch.delattr(np, "loadtxt")
    assert len(load_dataset("lidc", lidc_root)) == 2
    monkeypatch.setattr(lidc, "_CONTENT", "another")
    with pytest.raises(InputError, match="not the published archive"):
        load_dataset("lidc", lidc_root)
    (lidc_root / "lidc" / lidc._ARCHIVE.file).write_text("<html>")
    with pytest.raises(InputError, match="damaged"):
        load_dataset("lidc", lidc_root)


def test_readings_are_hidden_chosen_and_recoded_with_their_consensus(lidc_root):
    data = load_dataset("lidc", lidc_root, grades=False).subset([0, 1] * 20)
    for by in ("image", "entry"):
        hidden = data.hide_concepts(0.5, by=by)
        assert ((hidden.readings == -1).all(axis=1) == (hidden.concepts == -1)).all()
        assert 0.3 < (hidden.concepts == -1).mean() < 0.7
    recoded = data.recoded(Schema(["other", "spiculated"]), data.classes)
    assert recoded.readings[1].T.tolist() == [[-1] * 4, [0, 0, 1, -1]]


def test_bus_uclm_has_the_lesions_with_their_patients_and_outlines(tmp_path):
    with pytest.raises(InputError, match="10.17632/7fvgj4jsp7.3"):
        load_dataset("bus_uclm", tmp_path)
    folder = tmp_path / "bus_uclm" / "BUS-UCLM"
    scans = {"AAAA_000.png": ("Benign", "lime"), "BBBB_001.png": ("Malignant", "red")}
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True)
        for name, (_, colour) in scans.items():
            image = Image.new("RGB", (30, 20))
            image.paste(colour, (4, 5, 10, 12))
            image.save(folder / part / name)
    scans |= {"AAAA_001.png": ("Normal", ""), "HESN_003.png": ("Benign", "")}
    lines = [f"{name};30x20;{label};No;No;No" for name, (label, _) in scans.items()]
    text = "\n".join(["Image;Resolution;Label;Doppler;Marks;Combined", *lines])
    (folder / "INFO.csv").write_text(text, encoding="utf-8-sig")
    data = load_dataset("bus_uclm", tmp_path, roi="box")
    assert (data.labels.tolist(), data.patients, len(data.schema)) == ([0, 1], ["AAAA", "BBBB"], 0)
    assert [roi.coordinates for roi in data.rois] == [(4, 5, 10, 12)] * 2


@pytest.mark.real_data
@pytest.mark.parametrize("name, counts", [("lidc", (1138, 616, 489)), ("bus_uclm", (260, 35, 90))])
def test_the_real_copies_have_the_counts_on_their_cards(real_data, name, counts):
    data = load_dataset(name, real_data(name).parent)
    assert (len(data), len(set(data.patients)), data.labels.sum()) == counts
