"""Our CEM against that of pytorch-concepts, which is no dependency of ours.

The peer is set up as in its quickstart: its data module and Lightning's trainer with their
defaults, and AdamW. Its CUB dataset opens and resizes each file in every epoch, and so does the
documented side here. The backbone is the same timm network as ours, and it does not augment.
"""

import logging
import warnings
from functools import partial
from importlib.metadata import version

import numpy as np
import timm
import torch
from epochs import BATCH, Race, real_images
from measuring import Unavailable
from PIL import Image
from turns import in_turn

try:
    import pytorch_lightning as lightning
    from torch_concepts import Annotations
    from torch_concepts.data.base.datamodule import ConceptDataModule
    from torch_concepts.data.base.dataset import ConceptDataset
    from torch_concepts.nn import ConceptEmbeddingModel, ConceptLoss
except ImportError as error:
    raise Unavailable(
        f"the peer is not installed ({error}). In an environment that has cbmlib, run "
        "`pip install pytorch-concepts==1.0.0a7`; it keeps the torch that is there."
    ) from error

_PRECISIONS = {torch.float32: "32-true", torch.float16: "16-mixed", torch.bfloat16: "bf16-mixed"}


def _pixels(squares):
    return torch.from_numpy(np.array(squares)).movedim(-1, -3).contiguous() / 255


class Scans(ConceptDataset):
    """Our dataset in the peer's terms, where the class is one more concept."""

    def __init__(self, race, decoded):
        data = race.data
        sizes = [len(concept.values) or 1 for concept in data.schema] + [len(data.classes)]
        annotations = Annotations(
            labels=[f"concept_{number}" for number in range(len(data.schema))] + ["label"],
            cardinalities=sizes,
            types=["binary" if size == 1 else "categorical" for size in sizes],
        )
        inputs = _pixels(race.decode()) if decoded else torch.zeros(len(data), 1)
        super().__init__(inputs, np.column_stack([data.concepts, data.labels]), annotations)
        self.files, self.side = None if decoded else data.images, race.size

    def __getitem__(self, row):
        sample = super().__getitem__(row)
        if self.files is not None:
            with Image.open(self.files[row]) as image:
                square = image.convert("RGB").resize([self.side] * 2, Image.Resampling.BILINEAR)
            sample["inputs"]["x"] = _pixels(square)
        return sample


def peer_epochs(race, epochs, after_epoch, tuned, decoded):
    """`tuned` gives it our precision and memory format; `decoded` gives it ready tensors."""
    device = race.bench.device
    backbone = timm.create_model("resnet18", num_classes=0)
    if tuned and device.type != "mps":
        backbone.to(memory_format=torch.channels_last)
        backbone.register_forward_pre_hook(
            lambda _, inputs: inputs[0].contiguous(memory_format=torch.channels_last)
        )
    scans = ConceptDataModule(Scans(race, decoded), val_size=0, test_size=0, batch_size=BATCH)
    model = ConceptEmbeddingModel(
        input_size=(3, race.size, race.size),
        annotations=scans.annotations,
        task_names=["label"],
        embedding_size=16,
        backbone=backbone,
        latent_size=backbone.num_features,
        lightning=True,
        loss=ConceptLoss(
            binary=torch.nn.BCEWithLogitsLoss(), categorical=torch.nn.CrossEntropyLoss()
        ),
        optim_class=torch.optim.AdamW,
        optim_kwargs={"lr": 1e-3},
    )

    def clock(trainer, _):
        trainer.callback_metrics["train_loss"].item()  # waits for a GPU to finish
        after_epoch()

    trainer = lightning.Trainer(
        max_epochs=epochs,
        accelerator=device.type,
        devices=[device.index] if device.index else 1,
        precision=_PRECISIONS[race.bench.precision if tuned else torch.float32],
        callbacks=[lightning.callbacks.LambdaCallback(on_train_epoch_end=clock)],
        limit_val_batches=0,
        logger=False,  # like ours, it writes and shows nothing
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, datamodule=scans)
    assert trainer.global_step == epochs * len(race.data) // BATCH, "it saw other batches"


def against_peer(bench):
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    documented, equal = "peer as documented", "peer with our precision and memory format"
    targets = {documented: ">= 2 with fast 16-bit arithmetic", equal: ">= 1"}
    measure = f"epoch of pytorch-concepts {version('pytorch-concepts')} against ours"
    for data in real_images(bench):
        race = Race(bench, data, bench.size(32, 128, 224))
        sides = {
            "cem": partial(race.ours, "cem"),
            documented: partial(peer_epochs, race, tuned=False, decoded=False),
            equal: partial(peer_epochs, race, tuned=True, decoded=False),
            f"{equal}, on ready tensors": partial(peer_epochs, race, tuned=True, decoded=True),
        }
        with warnings.catch_warnings(action="ignore"):
            times = in_turn(sides, bench.size(1, 14, 6))
        for row in race.rows(measure, times, "s", "cem", targets):
            yield row | ({"precision": "float32"} if row["side"] == documented else {})
