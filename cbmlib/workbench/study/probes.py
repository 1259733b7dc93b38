"""Logistic regressions on a backbone's features: the baseline, and the search for shortcuts."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cbmlib._images.decoding import ImageSource
from cbmlib.data.dataset import Dataset
from cbmlib.model import Model

# scikit-learn's C is this over the number of channels, so the prior on a logit is the same for any
# backbone.
_PRIOR_VARIANCE = 30


def mean_features(model: Model, images: Sequence[ImageSource]) -> np.ndarray:
    """The backbone's features (N, C), averaged over each image."""
    chunks = model.feature_maps(images, condensed=True)
    return torch.cat([model.method.overview(chunk).cpu() for chunk in chunks]).numpy()


def regress(inputs: np.ndarray, labels: np.ndarray, new: np.ndarray, classes: int) -> np.ndarray:
    """Fit on inputs and their labels, and give the class probabilities (N, L) of new inputs."""
    regression = LogisticRegression(C=_PRIOR_VARIANCE / inputs.shape[1], max_iter=300)
    probe = make_pipeline(StandardScaler(), regression)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        probe.fit(inputs, labels)
    probabilities = np.zeros((len(new), classes))
    probabilities[:, regression.classes_] = probe.predict_proba(new)
    return probabilities


def baseline(model: Model, train: Dataset, test: Dataset) -> np.ndarray:
    """What a logistic regression on the model's own backbone says of the test images."""
    known, new = (mean_features(model, data.images) for data in (train, test))
    return regress(known, train.labels, new, len(train.classes))
