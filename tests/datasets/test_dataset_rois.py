"""The ROIs of named datasets, and the key `roi` of a grid."""

import shutil
from functools import partial

import numpy as np
import pytest
from folders import FIXTURES

from cbmlib import InputError, load_dataset
from cbmlib.datasets import phantom
from cbmlib.datasets._rois import KINDS, from_mask
from cbmlib.workbench.experiments import run_one, sweep
from cbmlib.workbench.experiments.grids import read_grid
from cbmlib.workbench.runs.data_spec import find_data

GRID = """
dataset = "phantom"
method = "cbm"
backbone = "test_resnet"
pretrained = false
frozen = true
image_size = 32
epochs = 1
device = "cpu"
"""


def check_against(lesion, click, box, mask):
    rows, columns = np.nonzero(lesion)
    assert (mask.pixels(*lesion.shape) == lesion).all()
    assert box.coordinates == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    assert lesion[click.pixels(*lesion.shape)].tolist() == [True]


def test_the_phantoms_rois_are_its_lesions_and_change_nothing_else():
    plain, kinds = phantom.load(12), [phantom.load(12, roi=kind) for kind in KINDS]
    assert plain.rois is None
    for data in kinds:
        assert np.array_equal(data.images, plain.images)
        assert data.to_frame().equals(plain.to_frame())
    interior = plain.schema.index("hyperechoic or heterogeneous")
    for row in range(12):
        check_against(plain.regions[row]()[interior], *(data.rois[row] for data in kinds))
    assert list(map(str, phantom.load(5, roi="click").rois)) == list(map(str, kinds[0].rois[:5]))


@pytest.mark.real_data
def test_breasts_rois_are_its_tumours(real_data):
    kinds = [load_dataset("breast", real_data("breast").parent, roi=kind) for kind in KINDS]
    assert all(data.has_roi.all() for data in kinds)
    for row in range(0, 252, 10):
        check_against(kinds[0].regions[row]()[0], *(data.rois[row] for data in kinds))


def test_clicks_scatter_around_the_middle_by_a_quarter_of_the_radius():
    y, x = np.ogrid[:100, :200]
    oval = np.hypot((x - 120) / 60, (y - 40) / 20) <= 1
    clicks = np.array([from_mask("click", oval, str(name)).coordinates for name in range(500)])
    assert clicks.mean(axis=0) == pytest.approx([120, 40], abs=2)
    assert clicks.std(axis=0) == pytest.approx([15, 5], rel=0.1)
    assert from_mask("click", oval, "7").coordinates == tuple(clicks[7])


def test_a_click_is_inside_a_lesion_that_is_hollow_or_tiny():
    y, x = np.ogrid[:60, :60]
    for lesion in [abs(np.hypot(x - 30, y - 30) - 25) < 2, (x == 59) & (y == 0)]:
        for name in range(20):
            assert lesion[from_mask("click", lesion, str(name)).pixels(60, 60)].all()


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("wbcatt", "click", "wbcatt has no ROIs.* varied_phantom, breast, bus_uclm, cub"),
        ("cub", "mask", "cub offers no mask. Choose from: click, box"),
        ("breast", "clicks", "Did you mean 'click'"),
    ],
)
def test_a_kind_that_is_not_offered_is_refused_before_any_file_is_sought(
    tmp_path, name, kind, message
):
    with pytest.raises(InputError, match=message):
        load_dataset(name, tmp_path, download=False, roi=kind)
    (tmp_path / "grid.toml").write_text(f'dataset = "{name}"\nroi = "{kind}"')
    with pytest.raises(InputError, match=message):
        read_grid(tmp_path / "grid.toml")


def test_a_source_passes_the_kind_to_a_named_dataset(monkeypatch):
    monkeypatch.setattr(phantom, "load", partial(phantom.load, 4))
    assert find_data("phantom", {"roi": "click"}).load().rois[0].is_click
    assert find_data("phantom", {"roi": "none"}).load().rois is None
    with pytest.raises(InputError, match="Drop --sheet"):
        find_data("phantom", {"roi": "click", "sheet": "a"}).load()


def test_runs_with_and_without_rois_are_stored_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(phantom, "load", partial(phantom.load, 40))
    given, fit = [], run_one.fit

    def watched_fit(train, *arguments, **options):
        given.append(train)
        return fit(train, *arguments, **options)

    monkeypatch.setattr(run_one, "fit", watched_fit)
    grid, out = tmp_path / "grid.toml", tmp_path / "out.csv"
    grid.write_text(GRID + "labeled = 0.5")
    assert sweep(grid, out, progress=False).ran == 1
    grid.write_text(GRID + 'labeled = 0.5\nroi = ["none", "click"]')
    result = sweep(grid, out, progress=False)
    assert (result.ran, result.skipped) == (1, 1)
    assert result.table["roi"].fillna("").tolist() == ["", "click"]
    assert given[0].rois is None and (given[1].has_roi == given[1].labeled).all()
    assert sweep(grid, out, progress=False).skipped == 2


def test_rows_from_before_there_were_rois_stay_finished(tmp_path):
    out = shutil.copy(FIXTURES / "sweep_v1.csv", tmp_path)
    result = sweep(FIXTURES / "sweep_v1.toml", out, progress=False)
    assert result.skipped > 0 and (result.ran, result.failed) == (0, [])
