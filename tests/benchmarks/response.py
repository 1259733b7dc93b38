"""How long a reader waits for the command line's help, and for an explorer."""

import re
import subprocess
import sys
from functools import partial
from pathlib import Path

from measuring import draw, published, seconds

import cbmlib
from cbmlib.notebook.widgets import CaseExplorer, SplitExplorer


def command_line(bench):
    def help_(*options):
        command = [sys.executable, *options, "-m", "cbmlib", "--help"]
        root = Path(cbmlib.__file__).parents[1]
        return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True)

    imported = re.findall(r"\| +(\S+)$", help_("-X", "importtime").stderr, re.MULTILINE)
    assert "cbmlib.workbench.cli" in imported, "the list of imports was not understood"
    of_torch = sum(name.partition(".")[0] == "torch" for name in imported)
    times = [seconds(help_) for _ in range(bench.size(1, 5, 5))]
    row = partial(bench.row, "cbmlib --help", "", setup="a new process each time", precision="")
    yield row("imports of torch", "modules", [of_torch], target="0")
    yield row("time", "s", times)


def explorers(bench):
    """From a change of a control to the new HTML. The browser's share is not counted."""
    for name in ("breast", "wbcatt"):
        data, size = draw(published(name), bench.size(8, 32, 200)), bench.size(64, 224, 224)
        settings = {"frozen": True, "pretrained": False, "image_size": size, "epochs": 1}
        model = cbmlib.fit(data, method="cem", device=bench.device, progress=False, **settings)
        setup = f"CEM on ResNet-18, {len(data)} images at {size} px, {len(data.schema)} concepts"
        for explorer, controls in [
            (CaseExplorer, ["scan", "threshold", "concept_0"]),
            (SplitExplorer, ["threshold", "budget", "policy"]),
        ]:
            widget = explorer(model, data).widget()
            for key in controls:
                times = [1000 * _update(widget.controls, key) for _ in range(7)]
                side = f"{explorer.__name__}, {key}"
                yield bench.row(
                    "live update", name, side, "ms", times, setup, None, "about 100", "float32"
                )


def _update(controls, key):
    if "scan" in controls and key != "scan":
        _advance(controls["scan"])  # pictures are cached, so time a state not yet seen
    return seconds(_advance, controls[key])


def _advance(control):
    control.index = (control.index + 1) % len(control.options)
