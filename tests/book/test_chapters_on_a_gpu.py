"""Each chapter's own cells and solutions, in reduced form, on the pretend GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from browser_fixtures import REDUCED_FORM
from folders import BOOK, ROOT

# One process runs them all, since importing torch takes longer than most of them do.
RUN = """
import os, runpy, sys
from pathlib import Path
from IPython.core.interactiveshell import InteractiveShell
from cbmlib.training.state import TrainingState
from pretend_gpu import pretend_gpu
import torch
import timm, transformers.models.dinov2.modeling_dinov2, dhg  # they inspect torch as they load

# A misplaced tensor shows in the first epochs. The claims need them all, and nbmake checks those.
finished = TrainingState.finished
TrainingState.finished = lambda state, settings: state.epoch >= 2 or finished(state, settings)
with_checks = runpy.run_path(sys.argv[1])["with_checks"]
shell = InteractiveShell.instance()
for chapter in map(Path, sys.argv[2:]):
    os.mkdir(chapter.stem), os.chdir(chapter.stem), shell.reset()
    with pretend_gpu("cuda") as gpu:
        # A CPU takes minutes for one epoch of a ResNet-34 in float16. Smaller tests cover that.
        torch.autocast = lambda *_, **__: torch.amp.autocast("cpu", enabled=False)
        for cell in with_checks(chapter, "phantom", quick=True, claims=False).cells:
            if cell.cell_type == "code" and not shell.run_cell(cell.source).success:
                sys.exit(f"{chapter.name} failed in this cell:\\n{cell.source}")
    print("RAN", chapter.stem, "on the GPU" if gpu.dtypes else "on the CPU")
    os.chdir("..")
"""
pytestmark = [pytest.mark.slow, pytest.mark.thorough]


def test_no_chapter_leaves_a_tensor_on_the_wrong_device(tmp_path):
    # In reading order, because the early chapters assert that the workbench is not yet imported.
    chapters = [BOOK / "index.ipynb", *sorted(BOOK.glob("[0-9]*.ipynb"))]
    paths = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests/support")])}
    paths["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable, "-c", RUN, BOOK / "checks.py", *chapters]
    environment = os.environ | REDUCED_FORM | paths | {"MPLBACKEND": "agg"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    for chapter in chapters:
        trains = "start_without_data" not in chapter.read_text(encoding="utf-8")
        assert f"RAN {chapter.stem} on the {'GPU' if trains else 'CPU'}" in done.stdout
