"""The benchmark. Run it on a quiet machine: python tests/benchmarks/run.py"""

import argparse
import os
import re
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).resolve().parents[2]
PARTS = {  # name: (module, function)
    "backbone": ("epochs", "against_backbone"),
    "methods": ("epochs", "against_cem"),
    "layers": ("epochs", "without_backbone"),
    "peer": ("peer", "against_peer"),
    "commands": ("reuse", "commands"),
    "first": ("reuse", "first_run"),
    "study": ("reuse", "study"),
    "passes": ("reuse", "passes"),
    "busy": ("reuse", "busy_machine"),
    "frozen": ("reuse", "sixteen_bits"),
    "help": ("response", "command_line"),
    "explorers": ("response", "explorers"),
    "neighbors": ("growth", "neighbors"),
    "recipe": ("growth", "recipe"),
    "maps": ("growth", "maps"),
    "tables": ("growth", "tables"),
    "card": ("card", "papers_batch"),
    "precision": ("precision", "against_float32"),
}


def read_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, help="replace only these parts' rows")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it runs")
    parser.add_argument("--device", help="by default the best that there is")
    parser.add_argument("--out", type=Path, help="by default book/results/speed.csv")
    arguments = parser.parse_args()
    scratch = Path(tempfile.gettempdir()) / "speed-quick.csv"  # quick figures mean nothing
    arguments.out = arguments.out or (
        scratch if arguments.quick else ROOT / "book/results/speed.csv"
    )
    return arguments


def kind_of(hardware):
    return re.search(r"(\w+), \d+ threads", hardware)[1], hardware.count(",")


def store(path, part, table):
    from cbmlib._storage.files import write_file

    if path.exists():
        earlier = pd.read_csv(path, dtype=str, keep_default_na=False)
        # A part keeps its rows for each kind of device: a GPU, or a CPU's instructions.
        same = earlier.hardware.map(kind_of) == kind_of(table.hardware.iloc[0])
        table = pd.concat([earlier[~(same & (earlier.part == part))], table])
    table = table.sort_values("part", key=lambda p: p.map(list(PARTS).index), kind="stable")
    write_file(path, table.to_csv(index=False).encode())


def main():
    arguments = read_arguments()
    from measuring import Bench, Unavailable

    from cbmlib._features.devices import choose_device

    bench, skipped = Bench(choose_device(arguments.device), arguments.quick), []
    for part in arguments.only or PARTS:
        module, function = PARTS[part]
        start = time.perf_counter()
        try:
            table = pd.DataFrame(getattr(import_module(module), function)(bench))
        except Unavailable as reason:
            skipped.append(part)
            print(f"\nSKIPPED {part}: {reason}", flush=True)
            continue
        table.insert(0, "part", part)
        store(arguments.out, part, table)
        shown = table[["measure", "dataset", "side", "median", "unit", "ratio", "target"]]
        print(f"\n{part}, {time.perf_counter() - start:.0f} s")
        print(shown.to_string(index=False), flush=True)
    print(f"\nResults are in {arguments.out}.")
    if skipped:
        print(f"NOT MEASURED, and any earlier rows kept: {', '.join(skipped)}.")


if __name__ == "__main__":
    sys.path.insert(1, str(ROOT))  # measure this checkout, whatever is installed
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CBMLIB_CACHE"] = cache
        main()
