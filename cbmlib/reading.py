"""What a model saw in some images, kept so that correcting it never runs the backbone again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from scipy.special import logsumexp, softmax

from cbmlib._features.devices import one_thread
from cbmlib.data.schema import Schema
from cbmlib.errors import InputError
from cbmlib.methods.base import ConceptMethod
from cbmlib.methods.concepts import ConceptState
from cbmlib.methods.recipe.propagation import Propagation
from cbmlib.metrics import Scores, auroc, class_scores, concept_scores, together
from cbmlib.metrics.agreement import grade_scores
from cbmlib.metrics.calibration import Calibration
from cbmlib.metrics.clinical import Decision, risk_of

_BITS_AT_ONCE = 2**17  # bounds the memory of a pass through the class head


def check_finite(logits: torch.Tensor) -> torch.Tensor:
    """The largest of several NaN is the first, which would pass for a diagnosis."""
    if not logits.isfinite().all():
        raise InputError(
            "The model computes NaN or infinity here, so it has no diagnosis. Its weights may be "
            "damaged: copy its folder again, or train it again."
        )
    return logits


def log_odds(logits: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Of the classes that a mask (..., L) has `chosen`, against the rest."""
    own, rest = (logsumexp(np.where(mask, logits, -np.inf), axis=-1) for mask in (chosen, ~chosen))
    return own - rest


@dataclass(frozen=True, eq=False, repr=False)
class Reading:
    """A reading is the predicted concepts of N images, as `Model.read` returns them.

    Corrections are given as bits: a value for each concept that is corrected, NaN for the rest.
    `schema.to_bits` makes them from codes. If it `propagates`, they also move the rest.
    """

    method: ConceptMethod
    state: ConceptState
    schema: Schema
    classes: tuple[str, ...]
    ids: Sequence[str]
    labels: np.ndarray | None = None  # (N,) true classes, if a dataset was read
    truth: np.ndarray | None = None  # (N, K) true concept codes, likewise
    decision: Decision = Decision()
    propagation: Propagation | None = None
    untaught: tuple[str, ...] = ()  # the concepts for which training had no label
    diagnosis_from: str = "probabilities"  # as in `ConceptMethod`
    propagates: bool = False
    readings: np.ndarray | None = None  # (N, R, K), as `Dataset.all_readings`
    calibration: Calibration = Calibration()

    def __post_init__(self) -> None:
        check_finite(self.state.logits)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<Reading of {len(self.schema)} concepts in {len(self)} images>"

    def subset(self, rows: Sequence[int] | np.ndarray) -> Reading:
        """The reading of the images at these positions."""
        rows = np.arange(len(self))[rows]
        return replace(
            self,
            state=ConceptState(*(part[torch.from_numpy(rows)] for part in self.state)),
            ids=[self.ids[row] for row in rows],
            labels=None if self.labels is None else self.labels[rows],
            truth=None if self.truth is None else self.truth[rows],
            readings=None if self.readings is None else self.readings[rows],
            propagation=self.propagation and self.propagation.subset(torch.from_numpy(rows)),
        )

    def _on_method_device(self) -> Reading:
        """The method is the model's own, so `Model.to` may have moved it since."""
        device = self.method.prevalence.device
        if self.state.logits.device == device:
            return self
        state = ConceptState(*(part.to(device) for part in self.state))
        return replace(
            self, state=state, propagation=self.propagation and self.propagation.to(device)
        )

    def corrected(self, corrections: np.ndarray) -> Reading:
        """The reading with corrections (N, T) made for good."""
        self = self._on_method_device()
        values = torch.tensor(corrections, dtype=torch.float32, device=self.state.logits.device)
        values = values.expand_as(self.state.logits)
        blocks = self._blocks(_BITS_AT_ONCE // values.shape[1])
        moved = torch.cat([self._concepts(rows, values[rows, None])[:, 0] for rows in blocks])
        state = self.state._replace(probabilities=moved)
        return replace(
            self, state=state, propagation=self.propagation and self.propagation.corrected(values)
        )

    def strict(self) -> Reading:
        """The same findings, diagnosed by the class head from their called values alone."""
        return replace(self, diagnosis_from="values", propagation=None, propagates=False)

    def bare_head(self) -> Reading:
        """The class head by itself, which reads any corrections just as they are given."""
        return replace(self.strict(), diagnosis_from="probabilities")

    def _blocks(self, images: int) -> list[slice]:
        size = max(1, images)
        return [slice(start, start + size) for start in range(0, len(self), size)]

    def _concepts(self, rows: slice, values: torch.Tensor) -> torch.Tensor:
        """The concepts (n, A, T) of these images, under each of A sets of corrections."""
        if self.propagation and self.propagates:
            return self.propagation.subset(rows).probabilities(values)
        return self.state.probabilities[rows, None].where(values.isnan(), values)

    def known(self) -> tuple[np.ndarray, np.ndarray]:
        """The true classes and concept codes, for what cannot be done without them."""
        if self.labels is None or self.truth is None:
            raise InputError("This needs true labels. Pass model.read(dataset), not bare images.")
        return self.labels, self.truth

    def concept_probabilities(self, corrections: np.ndarray | None = None) -> np.ndarray:
        """The concepts' probabilities (N, T), with any corrections in place."""
        predicted = self.state.probabilities.cpu().numpy().copy()
        if corrections is None:
            return predicted
        if self.propagates and not np.isnan(corrections).all():
            predicted = self.corrected(corrections).state.probabilities.cpu().numpy()
        return np.where(np.isnan(corrections), predicted, corrections)

    @property
    def lean(self) -> np.ndarray:
        return self.method.lean().cpu().numpy()

    def findings(self, corrections: np.ndarray | None = None) -> np.ndarray:
        """The codes (N, K) of the values that the model calls, with the recipe's `lean`."""
        return self.schema.decide(self.concept_probabilities(corrections), self.lean)

    def hardened(self, corrections: np.ndarray | None = None) -> np.ndarray:
        """Corrections (N, T) that set each concept to the value that the model calls."""
        return self.schema.to_bits(self.findings(corrections))

    @torch.no_grad()
    @one_thread()
    def class_logits(self, corrections: np.ndarray | None = None) -> np.ndarray:
        """The logits (N, L) under corrections (T,) or (N, T), or (N, A, L) under (N, A, T)."""
        self = self._on_method_device()
        bits = len(self.schema.bit_names)
        given = np.full(bits, np.nan) if corrections is None else corrections
        if given.shape[-1] != bits or (given.ndim > 1 and len(given) not in (1, len(self))):
            raise InputError(
                f"Corrections need the shape ({bits},) or ({len(self)}, {bits}), not "
                f"{given.shape}. Make them with schema.to_bits(codes)."
            )
        shape = (len(self), *given.shape[1:-1])
        values = torch.tensor(given, dtype=torch.float32).expand(*shape, bits)
        values = values.reshape(len(self), -1, bits)
        logits = []
        tries = max(1, _BITS_AT_ONCE // bits)
        for rows in self._blocks(tries // values.shape[1]):
            for some in values[rows].to(self.state.logits.device).split(tries, dim=1):
                logits.append(self._diagnose(rows, some).cpu())
        calibrated = self.calibration(check_finite(torch.cat(logits)).double().numpy())
        return calibrated.reshape(*shape, -1)

    def _diagnose(self, rows: slice, values: torch.Tensor) -> torch.Tensor:
        """The logits (n * A, L) of these images, under each of A sets of corrections."""
        if self.propagation and self.diagnosis_from == "image":
            return self.propagation.subset(rows).class_logits(values).flatten(0, 1)
        concepts = self._concepts(rows, values).flatten(0, 1)
        if self.diagnosis_from == "values":
            called = self.schema.to_bits(self.schema.decide(concepts.cpu().numpy(), self.lean))
            concepts = torch.from_numpy(called).to(concepts.device)
        seen = (part[rows].repeat_interleave(values.shape[1], dim=0) for part in self.state)
        return self.method.classify(ConceptState(*seen)._replace(probabilities=concepts))

    def class_probabilities(self, corrections: np.ndarray | None = None) -> np.ndarray:
        """The softmax of `class_logits`."""
        return softmax(self.class_logits(corrections), axis=-1)

    def class_metrics(self, corrections: np.ndarray | None = None) -> dict[str, float]:
        """`class_accuracy` and `class_auroc` under corrections (T,) or (N, T).

        If the model has a positive class, its `sensitivity`, `specificity` and `brier` follow.
        """
        logits = self.class_logits(corrections)
        is_corrected = corrections is not None and not np.isnan(corrections).all()
        if is_corrected or self.diagnosis_from == "values":
            # Or images with like findings would be ranked by floating-point noise.
            logits = logits.round(4)
        labels = self.known()[0]
        probabilities = softmax(logits, axis=1)
        predicted = self.decision(probabilities)
        positive = self.decision.positive
        accuracy = float(np.mean(predicted == labels))
        metrics = {"class_accuracy": accuracy, "class_auroc": auroc(labels, probabilities)}
        if positive is not None:
            truth = np.isin(labels, positive)
            right = pd.Series(np.isin(predicted, positive) == truth)
            metrics |= {"sensitivity": right[truth].mean(), "specificity": right[~truth].mean()}
            metrics["brier"] = float(np.mean((risk_of(probabilities, positive) - truth) ** 2))
        return metrics

    def contributions(
        self, corrections: np.ndarray | None = None, classes: np.ndarray | None = None
    ) -> np.ndarray:
        """Measure what each concept adds to the log-odds of the predicted class: (N, K).

        It is the drop in the class head's log-odds when that concept alone is set to its
        prevalence in the training labels, which is what one would assume without looking. The
        recipe's head is its strict bottleneck. Other `classes` (N,) may take the place of the
        predicted ones.
        """
        current = self._as_read(corrections)[:, None]  # (N, 1, T)
        blanked = np.repeat(np.eye(len(self.schema), dtype=bool), self.schema.widths, axis=1)
        without = np.where(blanked, self.method.prevalence.cpu().numpy(), current)  # (N, K, T)
        logits = self.bare_head().class_logits(np.concatenate([current, without], axis=1))
        odds = log_odds(logits, self._chosen(corrections, classes)[:, None])
        return odds[:, :1] - odds[:, 1:]

    def beyond_concepts(self, corrections: np.ndarray | None = None) -> np.ndarray:
        """The model's log-odds (N,), less those of its class head on the findings' values alone.

        They are of the positive class, or else of the predicted one. It is NaN for a CEM and its
        kin, whose embeddings carry the image whatever the values.
        """
        chosen = self._chosen(corrections)
        if self.decision.positive is not None:
            chosen = np.isin(np.arange(len(self.classes)), self.decision.positive)
        strict = self.bare_head().class_logits(self.hardened(corrections))
        beyond = log_odds(self.class_logits(corrections), chosen) - log_odds(strict, chosen)
        return beyond if self.state.present.shape[-1] == 1 else np.full(len(self), np.nan)

    def sums(self, corrections: np.ndarray | None = None) -> np.ndarray:
        """The predicted class's log-odds (N, 3): the head's baseline, the head's, and the model's.

        The baseline has all concepts at their prevalence.
        """
        head = self.bare_head()
        logits = [
            head.class_logits(self.method.prevalence.cpu().numpy()),
            head.class_logits(self._as_read(corrections)),
            self.class_logits(corrections),
        ]
        return log_odds(np.stack(logits, axis=1), self._chosen(corrections)[:, None])

    def _as_read(self, corrections: np.ndarray | None) -> np.ndarray:
        """The bits (N, T) that the class head reads."""
        is_soft = self.diagnosis_from == "probabilities"
        return self.concept_probabilities(corrections) if is_soft else self.hardened(corrections)

    def _chosen(
        self, corrections: np.ndarray | None, classes: np.ndarray | None = None
    ) -> np.ndarray:
        """A mask (N, L) of these classes, or else of the predicted ones."""
        if classes is None:
            classes = self.decision(self.class_probabilities(corrections))
        return np.arange(len(self.classes)) == classes[:, None]

    def effects(self) -> pd.DataFrame:
        """What `Model.effects` returns, as a mean over these images."""
        schema = self.schema
        values = [(concept.name, value) for concept in schema for value in concept.choices]
        codes = [schema.codes({}), *(schema.codes({name: value}) for name, value in values)]
        bits = schema.to_bits(np.stack(codes))[None]
        if self.diagnosis_from == "image":
            logits = self.class_logits(bits)  # (N, 1 + values, L)
        else:
            usual = self.method.prevalence.cpu().numpy()
            logits = self.bare_head().class_logits(np.where(np.isnan(bits), usual, bits))
        one_hot = np.eye(len(self.classes), dtype=bool)
        odds = np.stack([log_odds(logits, own).mean(axis=0) for own in one_hot], axis=1)
        index = pd.MultiIndex.from_tuples(values, names=["concept", "value"])
        return pd.DataFrame(odds[1:] - odds[0], index, list(self.classes))

    def scores(self) -> Scores:
        """What `Model.evaluate` returns."""
        labels, truth = self.known()
        probabilities = self.class_probabilities()
        concepts = concept_scores(
            self.schema, truth, self.concept_probabilities(), labels, lean=self.lean
        )
        readings = truth[:, None] if self.readings is None else self.readings
        concepts |= grade_scores(self.schema, self.findings(), readings, labels)
        return together(
            concepts,
            class_scores(
                labels, probabilities, self.decision(probabilities), self.decision.positive
            ),
            truth,
        )
