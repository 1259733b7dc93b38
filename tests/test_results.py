"""The committed grids are valid, and the tables beside them hold their runs and no others."""

import pytest
from browser_fixtures import BOOK

from cbmlib.experiments.grids import read_grid
from cbmlib.experiments.results import ResultTable

GRIDS = sorted((BOOK / "results").glob("*.toml"))


@pytest.mark.parametrize("grid", GRIDS, ids=lambda path: path.stem)
def test_a_grid_is_finished_or_says_that_it_is_not(grid):
    wanted = {run.identity for run in read_grid(grid)}
    table = ResultTable(grid.with_suffix(".csv"))
    done = set(table.identities)
    assert done <= wanted
    mark = "# NOT RUN." if not done else "# NOT FINISHED." if done < wanted else "# "
    text = grid.read_text(encoding="utf-8")
    assert text.startswith(mark) and ("# NOT " in text) == (done < wanted)
    assert all(row["commit"] and "modified" not in row["commit"] for row in table.rows)
