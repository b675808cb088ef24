"""A differential or a screening answer in plain words."""

from collections.abc import Mapping
from typing import Any

from nextmarker.clinical.common.frequencies import format_frequency
from nextmarker.web.pages.rendering import format_number


def summarize_answer(kind: str, answer: Mapping[str, Any]) -> str:
    """One statement, without a final full stop. An implausible input takes precedence over the result."""
    is_doubtful = any(flag["kind"] == "unlikely-value" for flag in answer["flags"])
    result = _describe_differential(answer) if kind == "differential" else _describe_screening(answer)
    if is_doubtful:
        return f"Check the unusual values first. As entered, {result}"
    advised_tests = [test["label"] for test in answer.get("tests", ()) if test["advised"]]
    return (
        result[0].upper() + result[1:] + (f". Advised: {', '.join(advised_tests)}" if advised_tests else "")
    )


def _describe_differential(answer: Mapping[str, Any]) -> str:
    if answer["diagnosis"] is None:
        return "these findings favour no diagnosis"
    if answer["confident"]:
        return f"the findings fit {answer['diagnosis']} best"
    return f"not yet clear: {answer['diagnosis']} fits best, then {answer['runner_up']}"


def _describe_screening(answer: Mapping[str, Any]) -> str:
    if answer["probability_positive"] is None:
        return f"estimated {answer['target']}: {format_number(answer['estimate'], 3)}"
    return f"the chance of a positive result is {format_frequency(answer['probability_positive'])}"
