"""An expert's sheet, after a spreadsheet has opened and saved it."""

import pytest
from toy_tables import draw, save, save_workbook

from cbmlib.errors import InputError
from cbmlib.workbench.tables.blind import blind_code
from cbmlib.workbench.tables.reader import inspect_table
from cbmlib.workbench.tables.spreadsheet import escape_answer
from cbmlib.workbench.tables.unlabeled import read_unlabeled

VALUES = ["+", "++", "-", "1-2", "01", "1.50", "3"]


@pytest.fixture
def returned(tmp_path):
    """Reads a table with a sheet on its last image: a list of rows as a workbook, or a text."""
    names = [f"{row}.png" for row in range(len(VALUES) * 2 + 1)]
    draw(tmp_path, *names)
    rows = zip(names, "ab" * 9, [*VALUES, *VALUES, ""], ["y", "n", *[""] * 13], strict=False)
    table = save(tmp_path, [["image", "label", "flow", "halo"], *rows], "table.csv")
    code = blind_code(tmp_path / names[-1], names[-1])

    def read(title, cell):
        sheet = save_workbook(tmp_path, {"labels": [["image", title], [code, cell]]})
        if title == "text":
            sheet = save(tmp_path, cell.format(code), "sheet.csv")
        return inspect_table(table, more_labels=sheet, concepts=["flow", "halo"])

    return read


@pytest.mark.parametrize("value", VALUES)
def test_our_apostrophe_may_come_back_with_the_value(returned, value):
    assert escape_answer(value) == (value if value == "3" else f"'{value}")
    data = returned("flow", escape_answer(value)).dataset
    assert data.to_frame()["flow"].iloc[-1] == value and len(data.schema.concepts[0].values) == 7


@pytest.mark.parametrize(
    ("title", "cell", "message"),
    [
        ("flow", "02-Jan", "not among the column's values"),
        ("halo", "WAHR", "a column of yes and no"),
        ("roi", 200152, "no longer an ROI"),
        ("text", '"image"",""halo"\n"{}"",""no"\n', "each row is in one cell"),
    ],
)
def test_what_a_spreadsheet_has_changed_is_a_problem(returned, title, cell, message):
    assert message in returned(title, cell).problems[0]


def test_a_second_sheet_of_images_is_refused_and_a_data_dictionary_is_not(tmp_path):
    draw(tmp_path, "0.png", "1.png")
    cases = [["image", "age"], ["0.png", 50]]
    with pytest.raises(InputError, match="each hold a table"):
        read_unlabeled(save_workbook(tmp_path, {"May": cases, "June": [["Image"], ["1.png"]]}))
    dictionary = [["variable", "meaning", "type"], ["image", "file", "text"], ["age", "years", "n"]]
    assert read_unlabeled(save_workbook(tmp_path, {"key": dictionary, "May": cases})).ids == [
        "0.png"
    ]
