import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextmarker.clinical.common.numbers import parse_number, parse_result
from nextmarker.errors import InputError


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" 26 ", 26),
        (",5", 0.5),
        ("0,125", 0.125),
        ("1.200", 1.2),
        ("1.200,5", 1200.5),
        ("1\u202f200.5", 1200.5),
        ("\u22121,2", -1.2),
        ("\u20130.75", -0.75),
        ("1e\u22123", 0.001),
        ("\uff12\uff16\uff0e\uff15", 26.5),
    ],
)
def test_parse_number_accepts_regional_notation(text, expected):
    assert parse_number(text) == parse_result(text).value == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("27/30", "out of a total"),
        ("24\u201326", "range"),
        ("27 points", "unit"),
        ("1,200", "decimals or thousands"),
        ("1e16", "too large"),
        *((text, "not one plain number") for text in ("", "2 6", "nan", "inf", "1_0", "1,2,3", ".", "-")),
    ],
)
@pytest.mark.parametrize("parse", [parse_number, parse_result])
def test_error_names_the_cause(parse, text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text)


def test_superscript_is_not_a_digit():
    with pytest.raises(InputError):
        parse_number("10²")


def test_parse_result_checks_the_denominator_and_returns_comparator_and_unit():
    assert parse_result("27 / 30", 30) == (27, None, None)
    assert parse_result("≤ 200 ng/L", allow_unit=True) == (200, "<=", "ng/L")
    with pytest.raises(InputError, match="out of 30"):
        parse_result("24/28", 30)


@given(st.floats(-1e15, 1e15))
def test_repr_round_trips(value):
    assert parse_result(f">{value!r}") == (value, ">", None)


@given(st.text("0123456789.,-+<>=/ e'≥\u2013pg", max_size=8))
def test_any_text_is_parsed_or_raises_input_error(text):
    try:
        value = parse_result(text, 30, allow_unit=True).value
    except InputError:
        return
    assert abs(value) <= 1e15
