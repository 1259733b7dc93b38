"""What an earlier release stored still opens, and gives what it gave then.

Never regenerate a folder under fixtures/. For a new format version, add one beside the others
with `python tests/test_formats.py`.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from tiny import toy_backbone, toy_data, toy_fit

import cbmlib
from cbmlib.methods import METHODS
from cbmlib.storage.saved_model import FORMAT_VERSION
from cbmlib.study import runs

FIXTURES = Path(__file__).parent / "fixtures"
VERSIONS = [FIXTURES / f"format_{version}" for version in range(1, FORMAT_VERSION + 1)]
DATA = toy_data(24).hide_concepts(0.5)
CORRECTIONS = {"tone": "mid"}


def name(path):
    return f"{path.parent.name}-{path.name}"


def test_the_present_format_has_a_model_of_each_kind_of_layer():
    assert {"blackbox", "cbm", "hypercbm", "procosa"} <= {p.name for p in VERSIONS[-1].iterdir()}


@pytest.mark.parametrize(
    "folder", [path.parent for v in VERSIONS for path in sorted(v.glob("*/model.json"))], ids=name
)
def test_a_stored_model_predicts_what_it_did(folder):
    model = cbmlib.load(folder, backbone=toy_backbone(), device="cpu")
    predicted = model.predict(DATA.images[:3], CORRECTIONS if model.has_concepts else None)
    stored = pd.read_csv(folder / "predictions.csv", dtype={"image": str})
    pd.testing.assert_frame_equal(predicted, stored, check_dtype=False, atol=1e-4)
    assert len(model.history) == 2


@pytest.mark.parametrize("version", VERSIONS, ids=name)
def test_a_stored_checkpoint_goes_on(version, tmp_path):
    checkpoint, epochs = shutil.copy(version / runs.CHECKPOINT, tmp_path), []
    settings = json.loads((version / "cbm" / "model.json").read_text())
    settings = settings["training_settings"] | settings["method_settings"]
    backbone = cbmlib.load(version / "cbm", backbone=toy_backbone(), device="cpu").backbone.network
    model = toy_fit(
        DATA,
        DATA,
        method="cbm",
        backbone=backbone,
        checkpoint=checkpoint,
        after_epoch=epochs.append,
        **settings,
    )
    assert (len(epochs), len(model.history)) == (1, 2)


@pytest.mark.parametrize("version", VERSIONS, ids=name)
def test_a_stored_run_still_names_its_test_images(version):
    assert (
        list(runs.read_record(version).held_out().ids)
        == json.loads((version / runs.RECORD).read_text())["test"]
    )


def store(folder):
    def stop(_model):
        raise KeyboardInterrupt

    for method, kind in METHODS.items():
        small = {"embedding_size": 2} if hasattr(kind.Settings, "embedding_size") else {}
        model = toy_fit(DATA, DATA, method=method, **small)
        model.save(folder / method)
        predicted = model.predict(DATA.images[:3], CORRECTIONS if model.has_concepts else None)
        predicted.to_csv(folder / method / "predictions.csv", index=False, float_format="%.6f")
    # A stored backbone, since random initial weights may differ between machines.
    backbone = cbmlib.load(folder / "cbm", backbone=toy_backbone()).backbone.network
    with pytest.raises(KeyboardInterrupt):
        path = folder / runs.CHECKPOINT
        toy_fit(DATA, DATA, method="cbm", backbone=backbone, checkpoint=path, after_epoch=stop)
    options = {"backbone": toy_backbone(), "image_size": 16, "epochs": 1}
    runs.train_run(runs.Source("phantom", {}), folder / "run", 0.1, False, options)
    (folder / "run" / runs.RECORD).rename(folder / runs.RECORD)
    shutil.rmtree(folder / "run")


if __name__ == "__main__":
    store(VERSIONS[-1])
