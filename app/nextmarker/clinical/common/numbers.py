"""The number parser for text from forms, files and FHIR.

Error messages are shown to clinicians, so they are in plain language. They never repeat the text.
"""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, NamedTuple, cast

from nextmarker.clinical.common.values import MAX_MAGNITUDE
from nextmarker.errors import InputError

type Comparator = Literal["<", "<=", ">=", ">"]

# Not NFKC, which would turn 10² into 102.
_ASCII_EQUIVALENTS = str.maketrans(
    {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # Full-width forms.
    | dict.fromkeys("\u2212\u2010\u2011\u2012\u2013\ufe63", "-")
    | dict.fromkeys("\u00a0\u2007\u2009\u202f\u3000", " ")
    | {"\u2019": "'", "≤": "<=", "≥": ">="}
)
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_PATTERN_BY_DECIMAL_MARK = frozendict(
    {
        ",": re.compile(rf"[+-]?(?=,?\d)(?:[1-9]\d{{0,2}}(?:[. ']\d{{3}})+|\d*)(?:,\d*)?{_EXPONENT}"),
        ".": re.compile(rf"[+-]?(?=\.?\d)(?:[1-9]\d{{0,2}}(?:[, ']\d{{3}})+|\d*)(?:\.\d*)?{_EXPONENT}"),
    }
)
_AMBIGUOUS_NUMBER = re.compile(r"[<>= ]*[+-]?[1-9]\d{0,2}([.,])\d{3}")
_UNSIGNED = r"(?:\d+(?:[.,]\d*)?|[.,]\d+)"
_UNIT = r"[^\W\d]+(?:/[^\W\d]+|\.[^\W\d]+-[13])?(?:\{[^{}]*\})?"
_RESULT = re.compile(
    rf"(?P<comparator>[<>]=?)? ?(?P<value>[+-]?[\d.,]+(?:[ ']\d{{3}}[\d.,]*)*{_EXPONENT})"
    rf"(?: ?/ ?(?P<scale>\d+))?(?: ?(?P<unit>{_UNIT}))?"
)
_MAX_TEXT_LENGTH = 200
_MESSAGE_BY_PATTERN = frozendict(
    {
        r"[<>]=? ?.+": "It is a bound, such as >1700, and an exact number is needed.",
        rf"{_UNSIGNED} ?/ ?{_UNSIGNED}": "It is a score out of a total, or a fraction. Give the score alone.",
        rf"\({_UNSIGNED}\)|{_UNSIGNED}-": "If it is negative, put a minus sign before it, with no brackets.",
        rf"-?{_UNSIGNED} ?(?:-|to) ?-?{_UNSIGNED}": "It is a range. Give one number.",
        rf"[+-]?{_UNSIGNED} ?(?:%|{_UNIT})": "It has a unit or other text. Give the number alone.",
    }
)


class ParsedResult(NamedTuple):
    value: float
    comparator: Comparator | None
    unit: str | None


def parse_number(text: str) -> float:
    """Parse one number with a decimal point or comma, or raise an `InputError` that names the cause.

    `1,200` is rejected as ambiguous. `1.200` is 1.2.
    """
    value = try_parse_number(text)
    if math.isnan(value):
        raise InputError(describe_invalid_number(text))
    if find_ambiguous_mark(text) == ",":
        raise InputError(
            "Its comma may mark decimals or thousands. Use a point for decimals, and nothing for thousands."
        )
    if abs(value) > MAX_MAGNITUDE:
        raise InputError("That number is too large.")
    return value


def parse_result(text: str, maximum: float | None = None, *, allow_unit: bool = False) -> ParsedResult:
    """Parse a test result such as `>1700` or `27/30`, whose denominator must equal `maximum`."""
    text = _normalize_text(text)
    match = _RESULT.fullmatch(text) if len(text) <= _MAX_TEXT_LENGTH else None
    if match is None or (match["unit"] and not allow_unit):
        raise InputError(describe_invalid_number(text.lstrip("<>=")))
    if match["scale"] and maximum is None:
        raise InputError(describe_invalid_number(f"{match['value']}/{match['scale']}"))
    if match["scale"] and float(match["scale"]) != maximum:
        raise InputError(f"It was scored on another scale: this test is out of {maximum:g}.")
    comparator = cast("Comparator | None", match["comparator"])
    return ParsedResult(parse_number(match["value"]), comparator, match["unit"])


def try_parse_number(text: str) -> float:
    """Return NaN unless `text` is a finite number. A single point or comma is the decimal mark."""
    value = math.nan
    with suppress(ValueError):
        value = math.nan if "_" in text else float(text)
    if math.isnan(value):
        text = _normalize_text(text)
        for mark in ",." if "," in text else ".,":
            if _PATTERN_BY_DECIMAL_MARK[mark].fullmatch(text):
                value = float(re.sub(rf"[^\deE+\-{mark}]", "", text).replace(mark, "."))
                break
    return value if math.isfinite(value) else math.nan


def describe_invalid_number(
    text: str, default: str = "It is not one plain number, such as 26 or 0.5."
) -> str:
    """Explain why `try_parse_number` returns NaN for `text`."""
    text = _normalize_text(text)[:_MAX_TEXT_LENGTH]
    messages = (message for pattern, message in _MESSAGE_BY_PATTERN.items() if re.fullmatch(pattern, text))
    return next(messages, default)


def find_ambiguous_mark(text: str) -> str | None:
    """Return the mark of a number such as 1,234, which may be a decimal mark or a thousands separator."""
    match = _AMBIGUOUS_NUMBER.fullmatch(_normalize_text(text))
    return match[1] if match else None


def detect_decimal_marks(texts: Iterable[str]) -> set[str]:
    """Return the marks that at least one of `texts` unambiguously uses as a decimal mark."""
    texts = list(texts)
    joined = "".join(texts)
    return {
        mark
        for mark, pattern in _PATTERN_BY_DECIMAL_MARK.items()
        if mark in joined
        and any(
            mark in text and pattern.fullmatch(_normalize_text(text)) and not find_ambiguous_mark(text)
            for text in texts
        )
    }


def _normalize_text(text: str) -> str:
    return " ".join((text if text.isascii() else text.translate(_ASCII_EQUIVALENTS)).split())
