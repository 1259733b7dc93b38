"""The directive `speed`: one part of results/speed.csv as a table, so that no figure is retyped."""

import csv
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective


def as_markdown(rows: list[dict[str, str]]) -> str:
    if all(row["repeats"] == "1" and not row["ratio"] for row in rows):  # a column for each measure
        cases: dict[str, dict[str, str]] = {}
        for row in rows:
            cases.setdefault(row["side"], {"case": row["side"]})[row["measure"]] = _value(row)
        table = list(cases.values())
    else:
        shown = [key for key in ("measure", "dataset", "side") if len({r[key] for r in rows}) > 1]
        table = [
            {key: row[key] for key in shown}
            | {"median (range)": _value(row), "ratio": row["ratio"] and _short(row["ratio"])}
            for row in rows
        ]
    titles = [title for title in table[0] if any(row[title] for row in table)]
    lines = [titles, ["---"] * len(titles), *([row[title] for title in titles] for row in table)]
    hardware = rows[0]["hardware"]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + f"\n\nMeasured on: {hardware}."


def _short(number: str) -> str:
    return f"{float(f'{float(number):.3g}'):g}"


def _value(row: dict[str, str]) -> str:
    median, low, high = (_short(row[key]) for key in ("median", "min", "max"))
    unit = "" if row["unit"] in ("", "score") else f"&nbsp;{row['unit']}"
    return median + unit + f" ({low}–{high})" * (low != high)


class Speed(SphinxDirective):
    required_arguments = 1

    def run(self) -> list[Any]:
        with Path(self.env.srcdir, "results/speed.csv").open(encoding="utf-8") as file:
            rows = [row for row in csv.DictReader(file) if row["part"] == self.arguments[0]]
        machines = dict.fromkeys(row["hardware"] for row in rows)
        tables = [as_markdown([row for row in rows if row["hardware"] == m]) for m in machines]
        return self.parse_text_to_nodes("\n\n".join(tables))


def setup(app: Sphinx) -> None:
    app.add_directive("speed", Speed)
