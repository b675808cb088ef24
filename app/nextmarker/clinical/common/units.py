"""Unit conversion. Common laboratory spellings are matched here; other codes go to the UCUM parser."""

import re
from functools import lru_cache

from nextmarker.clinical.common.ucum import compute_ucum_factor

EXPONENT_BY_PREFIX = {"f": -15, "p": -12, "n": -9, "u": -6, "μ": -6, "mc": -6, "m": -3, "d": -1, "": 0}
CONCENTRATION = re.compile(r"(mc|[fpnuμm]?)(g|mol)/([uμmd]?)l")
SCORE_UNITS = frozenset({"1", "point", "points", "score", "{points}", "{score}"})
ANNOTATION = re.compile(r"\{[^{}]*\}")
# Every concentration has an amount, and a division or a negative exponent.
POSSIBLE_CONCENTRATION = re.compile(r"(?=.*(?:g|mol))(?=.*[/-])")


def normalize_spelling(unit: str) -> str:
    """Laboratories vary case and spaces freely. Folding also turns the micro sign into a Greek mu."""
    return "".join(unit.split()).casefold()


@lru_cache
def is_score(unit: str | None) -> bool:
    return unit is None or normalize_spelling(unit) in SCORE_UNITS


@lru_cache
def is_concentration(unit: str) -> bool:
    if _match_concentration(unit):
        return True
    return bool(POSSIBLE_CONCENTRATION.match(unit)) and any(
        compute_ucum_factor(unit, target_code) for target_code in ("g/L", "mol/L")
    )


@lru_cache(maxsize=1024)
def get_conversion_factor(source_unit: str, target_unit: str | None) -> float | None:
    """The multiplier from `source_unit` to `target_unit`, or None if they are not convertible."""
    if target_unit is None or is_score(target_unit):
        return 1.0 if is_score(source_unit) else None
    if normalize_spelling(source_unit) == normalize_spelling(target_unit):
        return 1.0
    source, target = _match_concentration(source_unit), _match_concentration(target_unit)
    if source and target:
        return 10.0 ** (_get_power(source) - _get_power(target)) if source[2] == target[2] else None
    return compute_ucum_factor(
        _format_ucum(source) if source else source_unit.strip(),
        _format_ucum(target) if target else target_unit.strip(),
    )


def _match_concentration(unit: str) -> re.Match[str] | None:
    """UCUM annotations, as in pg/mL{CSF}, do not change a unit's meaning."""
    return CONCENTRATION.fullmatch(ANNOTATION.sub("", normalize_spelling(unit)))


def _get_power(concentration: re.Match[str]) -> int:
    return EXPONENT_BY_PREFIX[concentration[1]] - EXPONENT_BY_PREFIX[concentration[3]]


def _format_ucum(concentration: re.Match[str]) -> str:
    return f"10*{_get_power(concentration)}.{concentration[2]}/L"
