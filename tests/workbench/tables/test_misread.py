"""Images and ROIs that could be misread: the checks, the codebook's declarations, the preview."""

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from tiny import toy_fit
from toy_tables import save

import cbmlib
from cbmlib.workbench.tables.reader import inspect_table

HEIGHT, WIDTH = 80, 120
DISC = np.hypot(*(np.indices((HEIGHT, WIDTH)) - np.array([[[30]], [[70]]]))) < 12
OTHER_DISC = np.roll(DISC, (30, -40), axis=(0, 1))
BOOK = '[columns.image]\nrole = "image"\n[columns.label]\nrole = "label"\n'


def noise(seed):
    return np.random.default_rng(seed).integers(60, 200, (HEIGHT, WIDTH), dtype=np.uint8)


@pytest.fixture
def read(tmp_path):
    """Inspects four images, with these cells beside them and these lines under the ROI's entry."""

    def run(cells, declared=None, titles=("roi",), suffix="png"):
        for row in range(4):
            if not (tmp_path / f"{row}.{suffix}").exists():
                Image.fromarray(noise(row)).save(tmp_path / f"{row}.{suffix}")
        cells = [[each] if isinstance(each, str) else each for each in cells]
        cells += [[""] * len(titles)] * (4 - len(cells))
        rows = [[f"{row}.{suffix}", "ab"[row % 2], *cells[row]] for row in range(4)]
        table = save(tmp_path, [["image", "label", *titles], *rows])
        if declared is None:
            return inspect_table(table)
        codebook = save(tmp_path, f'{BOOK}[columns.roi]\nrole = "roi"\n{declared}', "c.toml")
        return inspect_table(table, codebook=codebook)

    return run


@pytest.mark.parametrize(
    ("cell", "declared"),
    [
        ("[60, 20, 30, 40]", 'box = "xywh"'),
        ("0.625 0.5 0.25 0.5", 'box = "cxcywh"\nunits = "shares"'),
        ("0.25 0.5 0.75 0.75", 'box = "YXYX"\nunits = "shares"'),
        ("50 25 75 75", 'units = "percent"'),
        ('{"name":"rect","x":60,"y":20,"width":30,"height":40}', 'units = "pixels"'),
        ('[{"y": 25, "x": 50.0, "width": 25, "height": 50, "rotation": 0}]', 'units = "percent"'),
        ("x0=60 y0=20 x1=90 y1=60", 'box = "xywh"\nunits = "percent"'),  # a page's own
    ],
)
def test_each_declared_form_gives_the_same_box(read, cell, declared):
    assert read([cell], declared).dataset.rois[0].coordinates == (60, 20, 90, 60)


def test_a_box_may_stand_in_four_columns(read):
    declared, titles = 'box = "xywh"\ncolumns = ["X", "y", "w", "h"]', ["x", "y", "w", "h"]
    rois = read([["60,5", "20", "30", "40"], ["NA"] * 4], declared, titles).dataset.rois
    assert rois[0].coordinates == (60.5, 20, 90.5, 60) and rois[1:] == [None] * 3
    assert "is no ROI" in read([["60", "20", "", ""]], declared, titles).problems[0]
    assert "no column 'h'" in read([["6", "2", "3"]], declared, titles[:3]).problems[0]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["0.5 0.25 0.75 0.75", "0.2 0.9"], "looks like shares"),
        (["[60, 20, 30, 40]", "[70, 30, 9, 9]"], "not a width and a height"),
        (["1 2 30 40; 50 50 70 70", "9 9"], "at most one ROI"),
        (["a.png;b.png", "c.png|d.png"], "names several masks"),
        (['{"x": 5, "y": 5, "width": 9, "height": 9}'], "differ in their units"),
    ],
)
def test_an_undeclared_form_is_a_problem(read, cells, message):
    assert message in read(cells).problems[0]


def test_rois_that_crowd_into_a_corner_stop_until_their_units_are_declared(read):
    cells = ["20 15", "30 22", "10 12 30 20"]
    assert "Are they percent" in read(cells).problems[0]
    assert read([*cells, "90 50"]).dataset and read(cells, 'units = "pixels"').dataset


def test_small_numbers_on_large_images_may_be_percent(read, tmp_path):
    for row in range(4):
        Image.fromarray(noise(row)).resize((224, 224)).save(tmp_path / f"{row}.png")
    cells = ["80 75", "30 90", "95 40"]
    assert "Are they percent" in read(cells).problems[0] and read([*cells, "120 40"]).dataset


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_box_on_the_stored_photograph_follows_its_rotation(read, tmp_path, orientation):
    stored, exif = np.zeros((HEIGHT, WIDTH), np.uint8), Image.Exif()
    stored[10:30, 70:100], exif[ExifTags.Base.Orientation] = 255, orientation
    Image.fromarray(stored).save(tmp_path / "0.png", exif=exif)
    with Image.open(tmp_path / "0.png") as file:
        lesion = np.asarray(ImageOps.exif_transpose(file)) > 0
    notes = read(["70 10 100 30"], 'drawn_on = "stored"')
    assert (notes.dataset.rois[0].pixels(*lesion.shape) == lesion).all() and not notes.warnings
    assert "In row 2, the photograph has an EXIF rotation" in read(["40 40"]).problems[0]
    assert read(["x=40 y=40"]).dataset


@pytest.mark.parametrize(
    ("lesion", "ground", "foreground"),
    [(0, 255, "dark"), ((250, 0, 40), (0, 215, 255), "#FA0028"), (2, 3, "2")],
)
def test_a_mask_on_a_bright_ground_needs_its_foreground(read, tmp_path, lesion, ground, foreground):
    mask = np.where(DISC[..., None], np.uint8(lesion), np.uint8(ground)).squeeze()
    Image.fromarray(mask).save(tmp_path / "m.png")
    assert "may be inverted" in read(["m.png"]).problems[0]
    roi = read(["m.png"], f'foreground = "{foreground}"').dataset.rois[0]
    assert (roi.pixels(HEIGHT, WIDTH) == DISC).all()
    assert "No pixel" in read(["m.png"], "foreground = 7").problems[0]


def test_a_mask_that_loses_or_joins_objects_is_not_learned_from(read, tmp_path):
    def with_mask(mask, name="m.png", declared=""):
        Image.fromarray(mask.astype(np.uint8)).save(tmp_path / name)
        return read([name], declared)

    assert "dimmer" in with_mask(DISC + 2 * OTHER_DISC).problems[0]
    assert "dimmer" in with_mask(90 * DISC + 255 * OTHER_DISC, "n.jpg").problems[0]
    joined = with_mask(DISC + 2 * OTHER_DISC, declared='foreground="any"')
    assert joined.dataset.rois is None and "several objects" in joined.warnings[-1]
    assert with_mask(DISC + 2 * OTHER_DISC, declared="foreground = 1").dataset.rois[0]
    assert with_mask(255 * DISC, "n.jpg").dataset.rois[0]


def test_a_mask_may_be_in_the_alpha_channel_or_empty(read, tmp_path):
    paint = np.zeros((HEIGHT, WIDTH, 4), np.uint8)
    Image.fromarray(paint[..., 0]).save(tmp_path / "empty.png")
    paint[..., 3] = 255 * DISC
    Image.fromarray(paint).save(tmp_path / "alpha.png")
    rois = read(["alpha.png", "empty.png"]).dataset.rois
    assert (rois[0].pixels(HEIGHT, WIDTH) == DISC).all() and rois[1] is None
    assert "All masks" in read(["empty.png"]).problems[0]


def test_one_deeper_image_does_not_darken_the_others(read, tmp_path):
    for row in range(4):
        Image.fromarray(noise(row).astype(np.uint16) * (5 if row else 20)).save(
            tmp_path / f"{row}.png"
        )
    assert "row 2 use more bits" in read([]).problems[0]


@pytest.mark.parametrize("padding", [0, 31_768])
def test_a_ct_slice_needs_a_window_which_the_model_keeps(tmp_path, padding):
    for row in range(4):
        slice_ = 32_768 + noise(row).astype(np.uint16) - 100 + 80 * DISC
        slice_[:8] = padding
        Image.fromarray(slice_.astype(np.uint16)).save(tmp_path / f"{row}.png")
    rows = [[f"{row}.png", "ab"[row % 2]] for row in range(4)]
    table = save(tmp_path, [["image", "label"], *rows])
    notes = inspect_table(table)
    assert "grey_window" in notes.problems[0] and "dentical" not in repr(notes)

    codebook = save(tmp_path, f"grey_window = [32668, 32924]\n{BOOK}", "c.toml")
    data = cbmlib.read_table(table, codebook=codebook)
    wanted = np.minimum(noise(0).astype(int) + 80 * DISC, 255)[8:]
    assert (data.image(0)[8:, :, 0] == wanted).all()
    resnet = {"backbone": "test_resnet", "pretrained": False, "frozen": True}
    toy_fit(data, method="blackbox", **resnet).save(tmp_path / "m")
    read = cbmlib.load(tmp_path / "m").backbone.preprocessing.read
    assert (read(tmp_path / "0.png") == data.image(0)).all()


def test_one_blank_image_gets_a_warning(read, tmp_path):
    Image.fromarray(noise(0) // 30).save(tmp_path / "2.png")
    notes = read([])
    assert notes.dataset and "row 4 have almost no contrast" in notes.warnings[0]


def test_the_preview_has_the_models_pixels_and_replaces_no_input(read, command, tmp_path):
    data, table, out = read(["", "60 40", "900 9"]), tmp_path / "cases.csv", tmp_path / "p.png"
    assert data.problems and command("inspect", table, "--preview", out)[0] == 1 and out.exists()
    data = read(["", "60 40"]).dataset
    assert "--preview" in command("inspect", table)[1]
    assert command("inspect", table, "--preview", out, "--blank", "0 0 1 0.2")[0] == 0
    model = toy_fit(data, method="blackbox", image_size=224, blank="0 0 1 0.2", epochs=1)
    seen = [model.backbone.preprocessing.square(image) for image in data.images]
    drawn = np.asarray(Image.open(out))
    assert (drawn[8:232, 8:232] == seen[0]).all() and not seen[0][:40].any()
    changed = np.argwhere((drawn[8:232, 240:464] != seen[1]).any(axis=2))
    assert changed.mean(axis=0) == pytest.approx([112, 112], abs=1)

    before = (tmp_path / "0.png").read_bytes()
    code, text = command("inspect", table, "--preview", tmp_path / "0.png", "--overwrite")
    assert code == 1 and "is an input" in text and (tmp_path / "0.png").read_bytes() == before
