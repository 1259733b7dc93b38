import pytest

from cbmlib import InputError
from cbmlib.workbench.tables.unlabeled import read_unlabeled


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "scans").mkdir()
    for name in ("a.png", "b.png"):
        (tmp_path / "scans" / name).touch()
    return tmp_path


def read(folder, text, **options):
    (folder / "new.csv").write_text(text)
    return read_unlabeled(folder / "new.csv", folder / "scans", **options)


def test_rows_keep_their_order_and_their_cells_stay_text(folder):
    table = read(
        folder, "March\n\nCase ID;File;note;note\n007;B;;x\n008;a.png;=1;y\n", image="file"
    )
    assert table.ids == ["b.png", "a.png"] and table.images[0] == folder / "scans" / "b.png"
    assert table.column("case_id") == ["007", "008"] and table.column("age") is None
    assert table.columns.columns.tolist() == ["Case ID", "note", "note (again)"]


def test_one_column_is_enough(folder):
    assert read(folder, "image\na.png\nb.png\n").columns.shape == (2, 0)


@pytest.mark.parametrize(
    ("text", "advice"),
    [("file\na.png\n", "--image NAME"), ("image\nc.png\n", "Row 2"), ("image\n", "no rows")],
)
def test_a_fault_is_named(folder, text, advice):
    with pytest.raises(InputError, match=advice):
        read(folder, text)
