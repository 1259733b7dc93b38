"""What the concepts are, and the two ways to write their labels down.

A *code* is one integer for a concept: the position of its value, or MISSING. *Bits* are what a
network reads: one number for a binary concept, one for each value of a categorical concept, and
NaN where the label is missing. N counts images, K concepts and T bits.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from scipy.special import entr

from cbmlib.errors import InputError, check_choice

MISSING = -1
NOT_LEARNED = "not learned"  # what is shown for a concept that no label taught
BINARY_WORDS = {
    **dict.fromkeys(["no", "false", "absent", "0", "0.0"], 0),
    **dict.fromkeys(["yes", "true", "present", "1", "1.0"], 1),
}
YES_NO = BINARY_WORDS | {"n": 0, "y": 1}  # a letter alone does not show that a column is binary
CONCEPT_SUFFIX = " (concept)"
_CERTAIN = 1 - 1e-6


def column_title(concept: str, other_columns: Iterable[str]) -> str:
    """A concept's name as the title of a column, with a suffix if another column has that name."""
    if concept.casefold() in {title.casefold() for title in other_columns}:
        return concept + CONCEPT_SUFFIX
    return concept


@dataclass(frozen=True)
class Concept:
    """A finding that an expert can check. It is binary unless it is given `values`.

    If it is `ordered`, its values are grades, from the lowest to the highest.
    """

    name: str
    values: tuple[str, ...] = ()
    ordered: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.values, str) and self.values:
            raise InputError(
                f"Give the values of concept {self.name!r} as a list, such as "
                f"[{self.values!r}, 'other'], and not as one string."
            )
        object.__setattr__(self, "values", tuple(self.values))
        if len(self.values) == 1 or len(set(self.values)) < len(self.values):
            raise InputError(
                f"Concept {self.name!r} needs two or more different values, not {self.values}."
            )
        if self.ordered and not self.values:
            raise InputError(f"The ordered concept {self.name!r} needs its grades as `values`.")

    @property
    def binary(self) -> bool:
        return not self.values

    @property
    def choices(self) -> tuple[str, ...]:
        """The values in words, in the order of their codes."""
        return self.values or ("absent", "present")

    def in_words(self) -> str:
        """Its name, with any values in brackets."""
        return self.name if self.binary else f"{self.name} ({', '.join(self.values)})"

    def findings(self) -> dict[int, str]:
        """The codes that are worth reporting, with their titles: "present", or else each value."""
        titles = {code: f"{self.name}: {value}" for code, value in enumerate(self.values)}
        return titles or {1: self.name}

    def slips(self) -> np.ndarray:
        """Where a wrong answer falls (true, named): on a neighbouring grade, or any other value.

        At the ends of a scale, half of the slips have nowhere to go. That keeps the grades' order.
        """
        count = len(self.choices)
        if not self.ordered:
            return (1 - np.eye(count)) / (count - 1)
        neighbours = (np.eye(count, k=1) + np.eye(count, k=-1)) / 2
        return neighbours + np.diag(1 - neighbours.sum(axis=1))

    def code(self, value: object) -> int:
        """The code of a value as a person gives it: True, "yes", "Round"."""
        words = {choice.casefold(): code for code, choice in enumerate(self.choices)}
        word = str(value).strip().casefold()
        if word in words:
            return words[word]
        if word in YES_NO:  # True also stands for a value that is spelt "yes"
            for choice, code in words.items():
                if YES_NO.get(choice) == YES_NO[word]:
                    return code
        raise InputError(
            f"Concept {self.name!r} cannot be {value!r}. Choose from: {', '.join(self.choices)}."
        )


class Schema:
    """The concepts of a dataset, in order. A plain name stands for a binary concept."""

    def __init__(self, concepts: Iterable[Concept | str]) -> None:
        if isinstance(concepts, str):
            raise InputError(f"Give the concepts as a list, such as [{concepts!r}].")
        self.concepts = tuple(Concept(c) if isinstance(c, str) else c for c in concepts)
        self.names = [concept.name for concept in self.concepts]
        if len(set(self.names)) < len(self.names):
            raise InputError(f"Give each concept its own name; these repeat: {self.names}.")
        self.widths = [len(concept.values) or 1 for concept in self.concepts]
        self.ordered = [concept.ordered for concept in self.concepts]
        self.spans = [slice(*ends) for ends in pairwise(accumulate(self.widths, initial=0))]
        self.bit_names = [
            concept.name if concept.binary else f"{concept.name}={value}"
            for concept in self.concepts
            for value in concept.values or [""]
        ]

    def __len__(self) -> int:
        return len(self.concepts)

    def __iter__(self) -> Iterator[Concept]:
        return iter(self.concepts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and self.concepts == other.concepts

    def __repr__(self) -> str:
        return f"Schema({self.names})"

    def index(self, name: str) -> int:
        """The position of a concept. Letter case and stray spaces do not matter."""
        folded = [known.casefold() for known in self.names]
        if name not in self.names and (typed := str(name).strip().casefold()) in folded:
            return folded.index(typed)
        check_choice("concept", name, self.names)
        return self.names.index(name)

    def codes(self, values: Mapping[str, object]) -> np.ndarray:
        """Codes (K,) for values given by name; the other concepts are MISSING."""
        codes = np.full(len(self), MISSING)
        for name, value in values.items():
            position = self.index(name)
            codes[position] = self.concepts[position].code(value)
        return codes

    def to_bits(self, codes: np.ndarray) -> np.ndarray:
        """Codes (..., K) to bits (..., T)."""
        lit_by = [code for c in self for code in (range(len(c.values)) if c.values else [1])]
        repeated = np.repeat(codes, self.widths, axis=-1)
        return np.where(repeated == MISSING, np.nan, repeated == lit_by).astype(np.float32)

    def distributions(self, bits: np.ndarray) -> list[np.ndarray]:
        """Probabilities of bits (..., T) to one distribution (..., choices) for each concept."""
        parts = [bits[..., span] for span in self.spans]
        parts = [np.concatenate([1 - p, p], -1) if p.shape[-1] == 1 else p + 1e-12 for p in parts]
        return [part / part.sum(-1, keepdims=True) for part in parts]

    def entropies(self, bits: np.ndarray) -> np.ndarray:
        """Probabilities of bits (..., T) to each concept's entropy (..., K)."""
        parts = self.distributions(bits.astype(float))
        return np.stack([entr(part.clip(0, 1)).sum(axis=-1) for part in parts], axis=-1)

    def decide(self, bits: np.ndarray, lean: np.ndarray | float = 0.0) -> np.ndarray:
        """Probabilities of bits (..., T) to the codes (..., K) of the values that are called.

        That is the likeliest value, once a `lean` is added to each bit's logit. An ordered concept
        gets its expected grade, rounded. There a grade's lean lowers the cut at which it begins.
        """
        lean = np.broadcast_to(lean, bits.shape)
        codes = []
        for concept, part, span in zip(self, self.distributions(bits), self.spans, strict=True):
            if concept.ordered:
                grades = np.arange(part.shape[-1])
                passed = (part @ grades)[..., None] >= grades - 0.5 - lean[..., span]
                is_answer = part.max(-1) > _CERTAIN
                codes.append(np.where(is_answer, part.argmax(-1), passed[..., 1:].sum(-1)))
            else:
                # "Absent" has no bit, and so no lean.
                part[..., span.start - span.stop :] *= np.exp(lean[..., span])
                codes.append(part.argmax(-1))
        return np.stack(codes, axis=-1)

    def lean_to_match(self, bits: np.ndarray, prevalence: np.ndarray) -> np.ndarray:
        """The lean (T,) with which these predictions (N, T) call each grade as often as it occurs.

        Expected grades crowd around the mean, so plain rounding would never call the outer ones.
        """
        lean = np.zeros(len(prevalence), np.float32)
        for concept, part, span in zip(self, self.distributions(bits), self.spans, strict=True):
            if concept.ordered:
                grades = np.arange(part.shape[-1])
                cuts = np.quantile(part @ grades, np.cumsum(prevalence[span])[:-1].clip(0, 1))
                lean[span][1:] = grades[1:] - 0.5 - cuts
        return lean

    def consensus(self, readings: np.ndarray) -> np.ndarray:
        """Readers' codes (N, R, K) to the median grade or the commonest value (N, K).

        A tie goes to the later value, so a finding is present if half of the readers say so.
        """
        codes = np.full(readings.shape[::2], MISSING)
        for k, concept in enumerate(self):
            votes = (readings[:, :, k, None] == np.arange(len(concept.choices))).sum(axis=1)
            readers = votes.sum(axis=1, keepdims=True)
            median = (2 * votes.cumsum(axis=1) > readers).argmax(axis=1)
            commonest = votes.shape[1] - 1 - votes[:, ::-1].argmax(axis=1)
            codes[:, k] = np.where(readers[:, 0], median if concept.ordered else commonest, MISSING)
        return codes
