"""Concepts, and their labels as codes and as bits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import SCHEMA

from cbmlib import Concept, InputError, Schema


def test_bits_in_a_worked_example():
    assert SCHEMA.bit_names == ["red", "tone=dark", "tone=mid", "tone=light", "blue", "stripes"]
    bits = SCHEMA.to_bits(np.array([[1, 2, 0, -1], [0, -1, 1, 1]]))
    np.testing.assert_array_equal(bits, [[1, 0, 0, 1, 0, np.nan], [0, *[np.nan] * 3, 1, 1]])


@given(
    st.lists(st.sampled_from(["", "xy", "xyz", "vwxyz"]), min_size=1, max_size=6),
    st.integers(0, 99),
)
def test_codes_survive_the_trip_through_bits(kinds, seed):
    schema = Schema(Concept(f"c{k}", tuple(values)) for k, values in enumerate(kinds))
    codes = np.random.default_rng(seed).integers(
        [len(c.choices) for c in schema], size=(5, len(kinds))
    )
    np.testing.assert_array_equal(schema.decide(schema.to_bits(codes)), codes)


def test_bits_that_do_not_sum_to_one_still_give_distributions():
    red, tone, *_ = SCHEMA.distributions(np.array([0.2, 0.1, 0.1, 0.3, 1, 0]))
    np.testing.assert_allclose(red, [0.8, 0.2])
    np.testing.assert_allclose(tone, [0.2, 0.2, 0.6])


@pytest.mark.parametrize(
    ("code", "spellings"),
    [(1, [True, np.True_, 1, 1.0, " Yes", "PRESENT"]), (0, [False, 0, 0.0, "no ", "absent"])],
)
def test_a_binary_value_as_people_give_it(code, spellings):
    assert {Concept("halo").code(value) for value in spellings} == {code}
    assert {Concept("halo", ("yes", "no")).code(value) for value in spellings} == {1 - code}


def test_names_and_values_are_found_in_any_letter_case():
    assert list(SCHEMA.codes({" Tone ": "LIGHT", "stripes": False})) == [-1, 2, -1, 0]


@pytest.mark.parametrize("value", [0.5, None, "maybe", 2])
def test_an_unclear_value_is_refused(value):
    with pytest.raises(InputError, match="Choose from: absent, present"):
        Concept("halo").code(value)


@pytest.mark.parametrize("values", [("one",), ("same", "same")])
def test_a_categorical_concept_needs_different_values(values):
    with pytest.raises(InputError, match="two or more different values"):
        Concept("shape", values)


def test_names_may_not_repeat():
    with pytest.raises(InputError, match="its own name"):
        Schema(["halo", "halo"])


def test_one_string_is_not_taken_for_a_list_of_letters():
    with pytest.raises(InputError, match="as a list"):
        Concept("shape", "round")
    with pytest.raises(InputError, match="as a list"):
        Schema("abc")


def test_y_and_n_are_yes_and_no_either_way_round():
    assert [Concept("halo").code(letter) for letter in "nY"] == [0, 1]
    assert Concept("halo", ("Y", "N")).code("absent") == 1
