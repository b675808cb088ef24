"""UCUM unit codes, parsed by ucumvert. Its registry takes about a second to build, so that is deferred."""

import re
import threading
from functools import cache, lru_cache
from typing import Any

lazy from ucumvert import PintUcumRegistry

# Printable ASCII, as UCUM requires. The limits on length and digits bound parsing time and exponents.
CANDIDATE_CODE = re.compile(r"(?!.*[0-9]{4})[!-~]{1,60}")
# pint treats arbitrary units such as [IU] as dimensionless, so it would convert any of them to any other.
BRACKETED_ATOM = re.compile(r"\[[^\]]*\]")
# UCUM is case-sensitive. From a laboratory, "ML" and "Pg" are upper-cased text, not megalitre and petagram.
IMPLAUSIBLE_PREFIX = re.compile("mega|giga|tera|peta|exa|zetta|yotta")

_registry_lock = threading.Lock()


@cache
def _load_registry() -> Any:
    return PintUcumRegistry()


@lru_cache(maxsize=1024)
def compute_ucum_factor(source_code: str, target_code: str) -> float | None:
    """The multiplier from `source_code` to `target_code`, or None unless both have one physical dimension."""
    codes = source_code, target_code
    if not all(map(CANDIDATE_CODE.fullmatch, codes)):
        return None
    if BRACKETED_ATOM.findall(source_code) != BRACKETED_ATOM.findall(target_code):
        return None
    with _registry_lock:
        registry = _load_registry()
        try:
            source, target = map(registry.from_ucum, codes)
            if source.dimensionless or IMPLAUSIBLE_PREFIX.search(f"{source.units} {target.units}"):
                return None
            # The division raises for units with an offset, such as Cel.
            factor = float((source / target).m_as("dimensionless"))
        except Exception:  # lark, pint and float arithmetic share no narrower base class.
            return None
    # 12 digits remove the rounding error that pint accumulates through base units.
    return float(f"{factor:.12g}") if 1e-30 < factor < 1e30 else None
