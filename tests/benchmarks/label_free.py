"""Chapter 14's label-free CBM on BrEaST and the birds.

Run: python tests/benchmarks/label_free.py breast|birds OUT.csv

The prompts were written once, and not tuned. Beside the label-free model stands a logistic
regression on the same image embeddings, with concept labels for a tenth of the training images.
"""

import sys

import numpy as np
import pandas as pd
import torch
from draws import draws
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch.nn import functional as F
from transformers import AutoModel, AutoProcessor

import cbmlib
from cbmlib._features.devices import choose_precision
from cbmlib.metrics import class_scores, concept_scores
from cbmlib.workbench.experiments.run_one import _commit

SIGLIP = "google/siglip-base-patch16-224"
FINDINGS = {  # present, and absent
    "irregular shape": ("an irregular shape", "an oval shape"),
    "not circumscribed margin": ("an indistinct margin", "a sharp margin"),
    "hyperechoic or heterogeneous": ("a bright or patchy interior", "an evenly dark interior"),
    "posterior features": ("posterior shadowing or enhancement", "no posterior features"),
    "halo": ("a bright halo", "no halo"),
    "calcifications": ("calcifications", "no calcifications"),
    "skin thickening": ("thickened skin", "normal skin"),
}


def breast_prompts(name):
    return [f"a breast ultrasound image of a mass with {words}." for words in FINDINGS[name]]


def bird_prompts(name):
    """From "has_wing_color::brown" to "a photo of a bird with brown wing color."."""
    attribute, value = name.removeprefix("has_").replace("_", " ").split("::")
    return [f"a photo of a bird with {value} {attribute}.", "a photo of a bird."]


@torch.no_grad()
def embed(data, prompts):
    """The images' embeddings (N, D), and each concept's direction (K, D)."""
    model, processor = AutoModel.from_pretrained(SIGLIP), AutoProcessor.from_pretrained(SIGLIP)
    texts = [text for name in data.schema.names for text in prompts(name)]
    tokens = processor(text=texts, padding="max_length", return_tensors="pt")
    pairs = F.normalize(model.text_model(**tokens).pooler_output).unflatten(0, (-1, 2))
    images, has_bfloat16 = [], choose_precision("auto", torch.device("cpu")) == torch.bfloat16
    for rows in np.array_split(np.arange(len(data)), len(data) // 16):
        pixels = processor(images=[data.image(row) for row in rows], return_tensors="pt")
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16):
            images.append(model.vision_model(**pixels).pooler_output.float())
    return F.normalize(torch.cat(images)).numpy(), (pairs[:, 0] - pairs[:, 1]).numpy()


def measure(data, images, directions, train, test):
    row_of = {name: row for row, name in enumerate(data.ids)}
    ours, new = (images[[row_of[name] for name in part.ids]] for part in (train, test))
    scaler, known = StandardScaler().fit(ours), train.labeled
    probes = [
        LogisticRegression(max_iter=1000).fit(scaler.transform(ours[known]), labels)
        if len(set(labels)) > 1
        else None
        for labels in train.concepts[known].T
    ]

    def probed(embeddings):
        scaled = scaler.transform(embeddings)
        columns = [p.decision_function(scaled) if p else np.zeros(len(scaled)) for p in probes]
        return np.stack(columns, axis=1)

    models = {"label-free": lambda embeddings: embeddings @ directions.T, "probes": probed}
    for name, concepts in models.items():
        standard = StandardScaler().fit(concepts(ours))
        seen, unseen = standard.transform(concepts(ours)), standard.transform(concepts(new))
        classes = LogisticRegression(max_iter=1000).fit(seen, train.labels).predict_proba(unseen)
        # Only the order of a concept's scores means anything, so only its AUROC is kept.
        found = concept_scores(test.schema, test.concepts, 1 / (1 + np.exp(-unseen)), test.labels)
        scores = {key: value for key, value in found.items() if "auroc" in key}
        yield {"model": name, **scores, **class_scores(test.labels, classes)}


def main(name, out):
    data, rows = cbmlib.load_dataset(name), []
    embedded = embed(data, {"breast": breast_prompts, "birds": bird_prompts}[name])
    for which, train, test, seed in draws(data):
        scores = measure(data, *embedded, train.hide_concepts(0.1, seed), test)
        rows += [{"dataset": name, **which, **row} for row in scores]
    pd.DataFrame(rows).assign(commit=_commit()).to_csv(out, index=False, float_format="%.4f")


if __name__ == "__main__":
    main(*sys.argv[1:])
