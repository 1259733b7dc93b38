import csv

import numpy as np
import openpyxl
import pandas as pd
import pytest
from toy_tables import write_spreadsheet

from cbmlib.workbench.tables.cells import read_cells

TEXTS = ["=SUM(A1)", "+a", "-a", "@a", "'=a", "#N/A", "bénin; 良性", "001", 'a,"b"\nc']
FRAME = pd.DataFrame({"=name": TEXTS, "p": -0.25, "n": 3, "mixed": [-1.5, "=1", *[None] * 7]})


def test_a_workbook_keeps_text_as_text_and_numbers_as_numbers(tmp_path):
    write_spreadsheet(FRAME, tmp_path / "out.xlsx")
    names, p, n, mixed = openpyxl.load_workbook(tmp_path / "out.xlsx").active.columns
    # Reading takes one apostrophe from before a formula, so the user's own is doubled.
    stored = ["=name", *(text.replace("'", "''") for text in TEXTS)]
    assert [(c.value, c.data_type) for c in names] == [(text, "s") for text in stored]
    assert [p[1].value, n[1].value, *(c.value for c in mixed[1:4])] == [-0.25, 3, -1.5, "=1", None]


@pytest.mark.parametrize(("suffix", "separator"), [("csv", ","), ("TSV", "\t")])
def test_a_text_file_holds_no_formula(tmp_path, suffix, separator):
    path = tmp_path / f"out.{suffix}"
    write_spreadsheet(FRAME.astype({"=name": "category"}), path)
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file, delimiter=separator))
    assert rows[:3] == [
        ["'=name", "p", "n", "mixed"],
        ["'=SUM(A1)", "-0.25", "3", "-1.5"],
        ["'+a", "-0.25", "3", "'=1"],
    ]
    assert not any(row[0].startswith(tuple("=+-@")) for row in rows)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
def test_what_is_written_reads_back_the_same(tmp_path, suffix):
    write_spreadsheet(FRAME, tmp_path / f"out.{suffix}")
    table = read_cells(tmp_path / f"out.{suffix}", ["p", "n"])
    assert (table.names, table.columns[0]) == (list(FRAME), TEXTS)


def test_control_characters_do_not_stop_a_workbook(tmp_path):
    write_spreadsheet(pd.DataFrame({"a": ["x\x07y"], "b": [np.True_]}), tmp_path / "out.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)[1] == ("x y", True)
