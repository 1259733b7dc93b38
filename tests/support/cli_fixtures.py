"""A small synthetic clinic, and a way to type commands in it."""

import pytest
from PIL import Image
from tiny import toy_data

from cbmlib.workbench import cli

SMALL = ["--backbone", "test_resnet", "--epochs", "3", "--seed", "1", "--device", "cpu"]
SMALL += ["--method", "cem", "--setting", "pretrained=false", "--setting", "image_size=48"]
FORMULA = "=SUM(A1)"


@pytest.fixture
def command(capsys):
    """Runs the command line, and returns its exit code and all that it printed."""

    def run(*words):
        with pytest.raises(SystemExit) as stop:
            cli.main([str(word) for word in words])
        return stop.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    """Synthetic scans, their table, and a finished run."""
    folder = tmp_path_factory.mktemp("clinic")
    data = toy_data(60, classes=(FORMULA, "other"))
    (folder / "scans").mkdir()
    table = data.hide_concepts(0.5).to_frame().reset_index()
    table["image"] = [f"{name}.png" for name in data.ids]
    table["patient"] = [f"p{row // 2}" for row in range(len(data))]
    for name, pixels in zip(table["image"], data.images, strict=True):
        Image.fromarray(pixels).save(folder / "scans" / name)
    table.to_csv(folder / "cases.csv", index=False)
    with pytest.raises(SystemExit, match="0"):
        cli.main([*map(str, training(folder, folder / "run"))])
    return folder


def training(clinic, out):
    return ["train", clinic / "cases.csv", "--images", clinic / "scans", "--out", out, *SMALL]
