"""Find the columns that give the diagnosis away, and so are no findings."""

import pandas as pd

from cbmlib.data.schema import YES_NO
from cbmlib.workbench.tables.cells import Cells
from cbmlib.workbench.tables.vocabulary import GRADES, NOT_LABELLED
from cbmlib.workbench.tables.words import normalise

_ENOUGH_ROWS = 20
_ROWS_FOR_A_VALUE = 3  # with fewer, any column would give the class by chance
_NEARLY_ALWAYS = 0.95
_FEWEST_OF_A_CLASS = 3


def gives_the_class(cells: list[str], labels: list[str]) -> bool:
    """Whether each value goes with one class, nearly always, in the rare classes too."""
    rows = pd.DataFrame({"value": map(normalise, cells), "label": map(normalise, labels)})
    rows = rows[~rows["value"].isin(NOT_LABELLED) & (rows["label"] != "")]
    in_words = not rows["value"].isin([*YES_NO, *GRADES]).any()
    if in_words and rows["value"].nunique() > 1 and rows["value"].equals(rows["label"]):
        return True  # the classes' own names are no accident, however few
    if len(rows) < max(_ENOUGH_ROWS, _ROWS_FOR_A_VALUE * rows["value"].nunique()):
        return False
    counts = pd.crosstab(rows["value"], rows["label"])
    counts = counts.loc[:, counts.sum() >= _FEWEST_OF_A_CLASS]
    if counts.shape[1] < 2:
        return False
    right = counts.where(counts.rank(axis=1, method="first", ascending=False) == 1, 0).sum()
    return bool((right / counts.sum()).mean() >= _NEARLY_ALWAYS)


def one_column_for_each_class(table: Cells, label: str | None) -> list[str]:
    """Three or more yes/no columns, with any `label` among them, of which each row has one yes."""
    ones = {}
    for name, cells in zip(table.names, table.columns, strict=True):
        answers = [YES_NO.get(normalise(cell)) for cell in cells if cells[0]]
        if set(answers) == {0, 1}:
            ones[name] = {row for row, answer in enumerate(answers) if answer}
    for start in ones.keys() & {label} if label else ones:
        group = [start]
        covered = set(ones[start])
        for name in sorted(ones, key=lambda name: -len(ones[name])):
            if covered.isdisjoint(ones[name]):
                group.append(name)
                covered |= ones[name]
        if len(group) > 2 and len(covered) == len(table.row_names) >= _ROWS_FOR_A_VALUE * len(
            group
        ):
            return group
    return []
