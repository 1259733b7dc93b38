"""A digest of the weights that each variant trains to. Run: python tests/benchmarks/weights.py

A change that only rearranges code must print the same lines before and after. Rounding differs
between processors, so compare two commits on one machine.
"""

import hashlib
import sys
from pathlib import Path

sys.path.insert(1, str(Path(__file__).parents[1] / "support"))

from tiny import VARIANTS, spotted_data, toy_data, toy_fit, weights  # noqa: E402

RESNET = {"backbone": "test_resnet", "pretrained": False, "image_size": 64}
TRAINING = {
    "frozen": {"frozen": True},
    "fine-tuned": {"frozen": False},
    "head first": {"frozen": False, "head_first": True},
    "last block": {"frozen": False, "tuned_blocks": 1, **RESNET},
    "float16, SGD": {"frozen": False, "precision": "float16", "optimizer": "sgd"},
}


def digest(model):
    content = [name.encode() + weight.numpy().tobytes() for name, weight in weights(model).items()]
    return hashlib.sha256(b"".join(content) + model.history.to_csv().encode()).hexdigest()[:16]


if __name__ == "__main__":
    train, val = toy_data().hide_concepts(0.5, by="entry"), toy_data(12, seed=1)
    for variant, settings in VARIANTS.items():
        for name, training in TRAINING.items():
            print(digest(toy_fit(train, val, **settings, **training)), variant, name)
    for roi in ("click", "box", "mask"):
        print(digest(toy_fit(spotted_data(24, roi), method="recipe", image_size=32)), roi)
