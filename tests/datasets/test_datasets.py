"""The loaders, on the published files and on small made-up ones in the same formats."""

import pickle
import shutil
import subprocess
import sys
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import pooch
import pytest
from PIL import Image

from cbmlib import InputError, load_dataset, read_table
from cbmlib.datasets import DATASETS, SYNTHETIC, cub, phantom


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    monkeypatch.setattr(pooch, "retrieve", lambda url, *_, **__: pytest.fail(f"asked for {url}"))


def write(path, lines=("placeholder",)):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def numbered(values):
    return [f"{number} {value}" for number, value in enumerate(values, 1)]


def copy_labels(folder, root):
    """A writable copy, to which placeholder images can be added."""
    for path in folder.rglob("*"):
        if path.suffix in {".txt", ".csv"}:
            target = root / folder.name / path.relative_to(folder)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
    return root / folder.name


def sizes(data):
    return [len(part) for part in data.split(seed=1)]


def class_counts(data):
    return data.to_frame().label.value_counts().to_dict()


def floors(data):
    """Percent of bits right for each concept's most common value: overall, and given the class."""
    codes = pd.DataFrame(data.concepts)
    scores = []
    for groups in np.zeros(len(data)), data.labels:
        guess = codes.groupby(groups).transform(lambda column: np.bincount(column).argmax())
        right = data.schema.to_bits(guess.to_numpy()) == data.schema.to_bits(data.concepts)
        scores.append(round(100 * float(right.mean()), 1))
    return scores


def test_an_unknown_name_points_to_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'breast'"):
        load_dataset("BrEaST")


def test_a_data_folder_that_does_not_exist_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("CBMLIB_DATA", str(tmp_path / "typo"))
    with pytest.raises(InputError, match=r"CBMLIB_DATA names .*typo"):
        load_dataset("breast")
    with pytest.raises(InputError, match=r"root names .*other"):
        load_dataset("breast", tmp_path / "other")
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(phantom, "load", partial(phantom.load, n=4))
    assert len(load_dataset("phantom")) == 4  # it needs no folder


@pytest.mark.parametrize("name", [name for name in DATASETS if name not in {*SYNTHETIC, "pas"}])
def test_missing_files_come_with_an_address_and_a_place(name, tmp_path):
    # Derm7pt and AwA2 are never downloaded, even if that is allowed.
    with pytest.raises(InputError, match=r"Get https://\S+ and save it as") as caught:
        load_dataset(name, tmp_path, download=name in {"derm7pt", "awa2"})
    assert str(tmp_path / name.replace("birds", "cub")) in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_the_loaders_do_not_import_torch():
    imports = "; ".join(f"import cbmlib.datasets.{name}" for name in DATASETS if name != "pas")
    program = f"{imports}; import sys, cbmlib.workbench.pas; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


@pytest.mark.real_data
def test_breast(real_data):
    data = load_dataset("breast", real_data("breast").parent)
    assert data.classes == ("benign", "malignant")
    assert class_counts(data) == {"benign": 154, "malignant": 98}
    assert dict(zip(data.schema.bit_names, data.concepts.sum(0), strict=True)) == {
        "irregular shape": 140,
        "not circumscribed margin": 137,
        "hyperechoic or heterogeneous": 66,
        "posterior features": 93,
        "halo": 55,
        "calcifications": 27,
        "skin thickening": 15,
    }
    assert sizes(data) == [176, 25, 51] and len(set(data.patients)) == 252
    assert floors(data) == [72.6, 79.9]
    regions = pickle.loads(pickle.dumps(data.regions))
    for row in range(0, 252, 25):
        masks = regions[row]()
        assert masks.shape == (7, *data.image(row).shape[:2]) and masks.dtype == bool
        assert 0 < masks.mean() < 0.5


@pytest.mark.real_data
def test_breast_with_a_web_page_for_its_table_or_without_its_scans(real_data, tmp_path):
    published = next(real_data("breast").glob("*.xlsx"))
    table = tmp_path / "breast" / published.name
    write(table, ["<html>"])
    (tmp_path / "breast" / "BrEaST-Lesions_USG-images_and_masks").mkdir()
    with pytest.raises(InputError, match="xlsx cannot be read as the published table"):
        load_dataset("breast", tmp_path)
    shutil.copyfile(published, table)
    with pytest.raises(InputError, match=r"lacks 504 of 504 files, such as .*case001.png"):
        load_dataset("breast", tmp_path)


@pytest.mark.real_data
def test_wbcatt(real_data):
    data = load_dataset("wbcatt", real_data("wbcatt").parent)
    assert sizes(data) == [6169, 1030, 3099]
    assert (len(data.classes), len(data.schema), len(data.schema.bit_names)) == (5, 11, 31)
    assert floors(data) == [75.9, 92.4]
    published = pd.read_csv(real_data("wbcatt") / "pbc_attr_v1_val.csv", index_col="img_name")
    ours = data.split()[1].to_frame()
    assert list(ours.index) == list(published.index)
    assert (ours.to_numpy() == published[ours.columns].map(str.lower).to_numpy()).all()
    assert data.image(0).shape[2] == 3


@pytest.mark.real_data
def test_skincon_with_none_some_and_all_of_its_images(real_data, tmp_path):
    folder = copy_labels(real_data("skincon"), tmp_path)
    with pytest.raises(InputError, match=r"None of SkinCon's images .* form"):
        load_dataset("skincon", tmp_path)

    files = pd.read_csv(folder / "annotations_fitzpatrick17k.csv").ImageID
    write(folder / "data" / "finalfitz17k" / files[0].upper())
    write(folder / "images" / files[1], lines=[])
    with pytest.warns(UserWarning, match="3229 of SkinCon's 3230 images are missing"):
        one = load_dataset("skincon", tmp_path)
    findings = one.to_frame().loc[files[0]]
    assert list(findings.index[findings == "present"]) == ["nodule", "erosion", "friable"]

    for file in files:
        write(folder / "images" / file)
    data = load_dataset("skincon", tmp_path)
    assert class_counts(data) == {"non-neoplastic": 2320, "malignant": 479, "benign": 431}
    assert len(data.schema) == 22 and data.schema == one.schema
    assert floors(data) == [89.1, 89.3]
    assert round(100 * (data.concepts == 0).mean(), 1) == 86.6


@pytest.fixture
def derm7pt(tmp_path):
    """Made-up cases. Returns the folder of the tables."""
    meta = tmp_path / "derm7pt" / "release_v0" / "meta"
    lines = [
        "case_num,diagnosis,pigment_network,streaks,pigmentation,regression_structures,"
        "dots_and_globules,blue_whitish_veil,vascular_structures,derm",
        "1,melanoma (in situ),atypical,irregular,diffuse irregular,blue areas,absent,present,"
        "dotted,FCl/Fcl001.jpg",
        "2,reed or spitz nevus,typical,absent,localized regular,absent,regular,absent,"
        "within regression,FCL/Fcl002.jpg",
        "3,lentigo,absent,regular,absent,combinations,irregular,absent,absent,NEL/Nel003.JPG",
    ]
    write(meta / "meta.csv", lines)
    for split, row in [("train", 2), ("valid", 0), ("test", 1)]:
        write(meta / f"{split}_indexes.csv", ["indexes", row])
    for image in ["FCL/Fcl001.jpg", "FCL/Fcl002.jpg", "NEL/Nel003.jpg"]:
        write(meta.parent / "images" / image)
    return meta


@pytest.mark.parametrize("zipped", [False, True])
def test_derm7pt(derm7pt, tmp_path, zipped):
    if zipped:
        shutil.make_archive(derm7pt.parent, "zip", tmp_path / "derm7pt", "release_v0")
        shutil.rmtree(derm7pt.parent)
    data = load_dataset("derm7pt", tmp_path)
    assert (len(data.classes), len(data.schema), len(data.schema.bit_names)) == (5, 7, 19)
    assert data.splits == ["val", "test", "train"]
    assert all(image.is_file() for image in data.images)
    assert [" ".join(row) for row in data.to_frame().to_numpy()] == [
        "melanoma atypical irregular irregular present absent present irregular",
        "nevus typical absent regular absent regular absent regular",
        "miscellaneous absent regular absent present irregular absent absent",
    ]


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("meta.csv", "dotted", "doted", "vascular_structures .* 'doted'. Did you mean 'dotted'"),
        ("meta.csv", ",", ";", "has no column 'derm'"),
        ("meta.csv", "Nel003", "Nel004", "lacks 1 of 3 files, .*Nel004"),
        ("train_indexes.csv", "2", "3", "counting from 0"),
    ],
)
def test_derm7pt_after_an_edit(derm7pt, tmp_path, file, old, new, message):
    (derm7pt / file).write_text((derm7pt / file).read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load_dataset("derm7pt", tmp_path)


@pytest.fixture
def birds(tmp_path):
    """Two made-up species of seven images each, the last two for testing. Returns the answers."""
    home = tmp_path / "cub" / "CUB_200_2011"
    files = [f"00{1 + row // 7}.Bird/{row}.jpg" for row in range(14)]
    for file in files:
        write(home / "images" / file)
    Image.new("L", (100, 60)).save(home / "images" / files[0])
    write(home / "images.txt", numbered(files))
    write(home / "classes.txt", numbered(["001.Auk", "002.Wren"]))
    write(home / "image_class_labels.txt", numbered([1] * 7 + [2] * 7))
    write(home / "train_test_split.txt", numbered([1, 1, 1, 1, 1, 0, 0] * 2))
    write(
        home / "bounding_boxes.txt", numbered(["60.0 10.0 45.0 20.0", *["5.0 6.0 30.0 9.0"] * 13])
    )
    named = {2: "has_bill_shape::dagger", 11: "has_wing_color::brown", 60: "has_back_color::brown"}
    attributes = [named.get(number, f"has_size::{number}") for number in range(1, 313)]
    write(home.parent / "attributes.txt", numbered(attributes))
    write(home / "parts" / "parts.txt", numbered(["back", "beak", "left wing", "right wing"]))
    points = numbered(["0.0 0.0 0", "80.0 10.0 1", "20.0 40.0 1", "50.0 40.0 1"])
    write(home / "parts" / "part_locs.txt", [f"{i} {p}" for i in range(1, 15) for p in points])

    random = np.random.default_rng(0)
    answers = [
        (image, attribute, random.integers(2), random.integers(1, 5))
        for image in range(1, 15)
        for attribute in range(1, 313)
    ]
    # As in the published file, one image's rows have a field too many.
    lines = [" ".join(map(str, row)) + " 0 " * (row[0] == 3) + " 1.509" for row in answers]
    write(home / "attributes" / "image_attribute_labels.txt", lines)
    return answers


def test_cub_concepts_are_the_vote_of_the_training_images_alone(birds, tmp_path):
    data = load_dataset("cub", tmp_path)
    assert data.classes == ("Auk", "Wren") and sizes(data) == [8, 2, 4]
    votes = Counter(
        (data.labels[image - 1], attribute, present)
        for image, attribute, present, certainty in birds
        if data.splits[image - 1] == "train" and (present or certainty != 1)
    )
    for label, codes in zip(data.labels, data.concepts, strict=True):
        assert list(codes) == [votes[label, a, 1] >= votes[label, a, 0] for a in cub.ATTRIBUTES]


def test_cub_regions_are_discs_round_the_visible_parts(birds, tmp_path):
    data = load_dataset("cub", tmp_path)
    masks = pickle.loads(pickle.dumps(data.regions[0]))()
    assert masks.shape == (112, 60, 100) and masks.dtype == bool
    beak, wings = masks[0], masks[data.schema.index("has_wing_color::brown")]
    assert np.argwhere(beak).mean(0).tolist() == [10, 80]
    assert wings[40, 20] and wings[40, 50]
    # 81 grid points lie within 5 of a point. The back is out of sight, and size has no part.
    assert (beak.sum(), wings.sum(), masks.sum()) == (81, 2 * 81, 3 * 81)


def test_cub_boxes_end_at_the_images_edge_and_hold_the_clicks(birds, tmp_path):
    for image in load_dataset("cub", tmp_path).images:
        Image.new("L", (100, 60)).save(image)
    boxes, clicks = (load_dataset("cub", tmp_path, roi=kind).rois for kind in ("box", "click"))
    assert [box.coordinates for box in boxes[:2]] == [(60, 10, 100, 30), (5, 6, 35, 15)]
    for box, click in zip(boxes, clicks, strict=True):
        assert box.pixels(60, 100)[click.pixels(60, 100)].tolist() == [True]
    assert len({click.coordinates for click in clicks}) > 7


@pytest.mark.real_data
@pytest.mark.thorough
def test_the_birds_are_the_table_that_read_table_gives(real_data):
    folder = real_data("birds")
    named = load_dataset("birds", folder.parent, roi="box")
    with pytest.warns(UserWarning, match="repeated in row 1461"):
        table = read_table(folder / "cases.csv")
    assert sizes(named) == [1200, 300, 1389] and len(named.schema) == 106
    assert named.to_frame().equals(table.to_frame()) and named.classes == table.classes
    assert list(map(str, named.rois)) == list(map(str, table.rois))
    beak = named.regions[0]()[named.schema.index("has_bill_shape::cone")]
    assert np.argwhere(beak).mean(axis=0).tolist() == [116, 200]


@pytest.mark.real_data
def test_the_birds_are_made_from_cubs_published_lists(real_data, tmp_path):
    """The photographs are placeholders, and only the first has its original's size."""
    home = copy_labels(real_data("cub"), tmp_path) / "CUB_200_2011"
    files = (home / "images.txt").read_text().split()[1::2][:2889]
    for file in files:
        (home / "images" / file).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(home / "images" / file)
    Image.new("L", (500, 335)).save(home / "images" / files[0])
    made = load_dataset("birds", tmp_path, roi="box", download=False)
    stored = load_dataset("birds", real_data("birds").parent, roi="box")
    assert made.to_frame().equals(stored.to_frame()) and made.splits == stored.splits
    assert made.image(0).shape == stored.image(0).shape == (214, 320, 3)
    assert str(made.rois[0]) == str(stored.rois[0])
    assert (made.regions[0]() == stored.regions[0]()).all()


@pytest.mark.real_data
def test_cub_on_its_published_lists(real_data, tmp_path):
    home = copy_labels(real_data("cub"), tmp_path) / "CUB_200_2011"
    for file in (home / "images.txt").read_text().split()[1::2]:
        write(home / "images" / file)
    write(home / "attributes" / "image_attribute_labels.txt", ["1 1 0 3 2.0", "2 1 1 4 2.0"])
    data = load_dataset("cub", tmp_path)
    assert sizes(data) == [4795, 1199, 5794]
    assert all(len(set(part.labels)) == 200 for part in data.split())
    assert data.classes[data.labels[0]] == "Black_footed_Albatross"
    assert len(data.schema) == 112
    assert len({name.split("::")[0] for name in data.schema.names}) == 28

    Image.new("RGB", (500, 335)).save(data.images[0])
    assert data.regions[0]()[data.schema.index("has_bill_shape::dagger"), 182, 312]
    named = data.regions[0].args[-1].any(axis=1)
    unplaced = {name.split("_")[1].split("::")[0] for name in np.array(data.schema.names)[~named]}
    assert unplaced == {"head", "primary", "shape", "size", "underparts", "upperparts"}


@pytest.mark.real_data
def test_awa2_on_its_published_matrix(real_data, tmp_path):
    home = copy_labels(real_data("awa2"), tmp_path) / "Animals_with_Attributes2"
    with pytest.raises(InputError, match="JPEGImages is missing"):
        load_dataset("awa2", tmp_path)
    for name in (home / "classes.txt").read_text().split()[1::2]:
        write(home / "JPEGImages" / name / f"._{name}_0.jpg")
        for number in range(10):
            write(home / "JPEGImages" / name / f"{name}_{number}.jpg")

    data = load_dataset("awa2", tmp_path)
    assert (len(data.classes), len(data.schema), sizes(data)) == (50, 85, [400, 50, 50])
    assert data.splits == load_dataset("awa2", tmp_path).splits
    whale = data.to_frame().loc["killer+whale/killer+whale_0.jpg"]
    assert list(whale[["label", "swims", "furry"]]) == ["killer whale", "present", "absent"]
    assert floors(data) == [73.9, 100]

    shutil.rmtree(home / "JPEGImages" / "zebra")
    with pytest.raises(InputError, match="zebra holds no images"):
        load_dataset("awa2", tmp_path)


PAS = [
    "image,label,patient,Placental_Location,placental thickness,retroplacental space,"
    "retroplacental myometrium,bladder line,cervical morphology,retroplacental flow,global flow,"
    "C-Section History,cysts,fluid,vendor",
    "0.png,increta,a,Placenta Previa,30–50 mm,absent,≤1mm,,,,massive,≥2,None,,GE",
    "1.png,increta,b,,,none,,,,,,,,,GE",
    "2.png,normal,c,,<30 mm,present,,,,,,,,,ge",
    "3.png,normal,c,,n/a,?,,,,,,-1,,,",
]


def load_pas(root, lines):
    (root / "pas").mkdir()
    (root / "pas" / "pas.csv").write_text("\n".join(lines), encoding="utf-8")
    for number in range(4):
        Image.linear_gradient("L").rotate(13 * number).save(root / "pas" / f"{number}.png")
    return load_dataset("pas", root)


def test_pas_says_what_table_to_supply(tmp_path):
    with pytest.raises(InputError, match=r"private.* pas.csv.* placental location"):
        load_dataset("pas", tmp_path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("separator", ",;")
def test_pas_keeps_the_papers_values_however_few_the_table_shows(tmp_path, separator):
    data = load_pas(tmp_path, [line.replace(",", separator) for line in PAS])
    assert (data.name, len(data.schema), len(data.schema.bit_names)) == ("pas", 12, 39)
    assert data.patients == list("abcc")
    assert [", ".join(row.dropna()) for _, row in data.to_frame().iterrows()] == [
        "increta, placenta previa, 30-50 mm, absent, <= 1 mm, massive, >= 2, none, GE",
        "increta, none, GE",
        "normal, < 30 mm, present, GE",
        "normal",
    ]


def test_pas_lists_every_departure_from_the_concept_list(tmp_path):
    with pytest.raises(
        InputError, match=r"(?s)no column 'fluid'.*Row 2, column 'global flow': 'huge'"
    ):
        load_pas(tmp_path, [line.replace("massive", "huge").replace("fluid", "x") for line in PAS])
