import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from nextmarker.clinical.common.frequencies import format_frequency, format_per_hundred

PROBABILITIES = st.floats(0.01, 0.99)


@pytest.mark.parametrize(
    ("probability", "expected"),
    [
        (0.796, "79.6"),
        (0.7996, "79.96"),
        (0.8, "80"),
        (0.794, "79"),
        (0.004, "fewer than 1"),
        (1, "more than 99"),
    ],
)
def test_decimals_appear_only_beside_a_threshold(probability, expected):
    assert format_frequency(probability, [0.8]) == f"{expected} in 100"


@given(PROBABILITIES, st.floats(-0.009, 0.009))
def test_rounding_keeps_the_order_of_a_probability_and_its_threshold(threshold, difference):
    assume(abs(difference) > 2e-5 and 0.01 < threshold + difference < 0.99)
    probability = threshold + difference
    counts = (
        float(format_per_hundred(probability, [threshold])),
        float(format_per_hundred(threshold, [probability])),
    )
    assert (counts[0] - counts[1]) * difference > 0
