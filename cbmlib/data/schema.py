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


def column_title(concept: str, other_columns: Iterable[str]) -> str:
    """A concept's name as the title of a column, with a suffix if another column has that name."""
    if concept.casefold() in {title.casefold() for title in other_columns}:
        return concept + CONCEPT_SUFFIX
    return concept


@dataclass(frozen=True)
class Concept:
    """A finding that an expert can check. It is binary unless it is given `values`."""

    name: str
    values: tuple[str, ...] = ()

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
        """Probabilities of bits (..., T) to the codes (..., K) of the likeliest values.

        A `lean` is added to each bit's logit first, which moves the cut towards that value.
        """
        weights = np.broadcast_to(np.exp(lean), bits.shape)
        codes = []
        for part, span in zip(self.distributions(bits), self.spans, strict=True):
            part[..., span.start - span.stop :] *= weights[..., span]  # "absent" has no bit
            codes.append(part.argmax(-1))
        return np.stack(codes, axis=-1)
