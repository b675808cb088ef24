"""Numbers such as 88, 999 or -4 that are probably undeclared codes for a missing value."""

import numpy as np

from nextmarker.stats.arrays import Floats
from nextmarker_training.io.column import MIN_VALUES_TO_COMPARE, Column, Mask

# The conventions of NACC, ADNI and survey files. Each counts with either sign.
COMMON_CODES = (
    *(9, 77, 88, 88.8, 99.9, 777, 888, 888.8, 999.9, 7777, 8888, 88888, 99999),
    *range(95, 100),
    *range(995, 1000),
    *range(9995, 10000),
)
NEGATIVE_CODES = (-4.4, *range(-8, 0))
# The least ratio between a code and the nearest other value. A temperature of 97 is not far from 97.5.
MIN_GAP = 1.1
# A smaller code, such as 9 years of education, may well be the commonest real value.
MIN_SPIKE_CODE = 77
MAX_CHANCE_TIES = 4


def check_missing_codes(
    column: Column,
    values: Floats,
    name: str,
    minimum: float | None,
    maximum: float | None,
    is_known_valid: Mask | bool = False,
) -> None:
    """Reject codes far from all other `values`, unless `minimum` or `maximum` declares them valid."""
    column.reject_rows(
        mask_suspected_codes(values, minimum, maximum, is_known_valid),
        f"looks like a code for a missing value, far from the other values of {name}. In a study file, "
        "list it under `missing`, or give a `minimum` and a `maximum` that include it.",
    )


def mask_suspected_codes(
    values: Floats, minimum: float | None, maximum: float | None, is_known_valid: Mask | bool = False
) -> Mask:
    is_code = np.isin(np.abs(values), COMMON_CODES) | np.isin(values, NEGATIVE_CODES)
    is_suspect = np.zeros(len(values), bool)
    if not is_code.any() or len(other_values := values[~is_code & ~np.isnan(values)]) < MIN_VALUES_TO_COMPARE:
        return is_suspect
    low, high = other_values.min(), other_values.max()
    is_spike = _mask_spikes(
        values, is_code & ((values < low / MIN_GAP) | (values > high * MIN_GAP)), other_values
    )
    if maximum is None:
        is_suspect |= (values > max(2 * high - low, 1.5 * high)) | (is_spike & (values > high))
    if minimum is None and low > 0:
        # On the log scale, since the range of a skewed marker is often wider than its distance from 0.
        is_suspect |= (values < low / max(high / low, MIN_GAP)) | (is_spike & (values < low))
    elif minimum is None:
        is_below = values < (0 if low == 0 else 2 * low - high)
        # In a count or a change score, -1 and -2 are as likely to be real as the 0 beside them.
        is_suspect |= is_below & ~_has_small_negatives(values)
    return is_suspect & is_code & ~np.asarray(is_known_valid)


def _mask_spikes(values: Floats, is_candidate: Mask, other_values: Floats) -> Mask:
    """The candidates whose value is over twice as frequent as any of `other_values`."""
    codes, counts = np.unique(values[is_candidate & (values >= MIN_SPIKE_CODE)], return_counts=True)
    if len(codes):
        codes = codes[counts > max(2 * int(np.unique_counts(other_values).counts.max()), MAX_CHANCE_TIES)]
    return np.isin(values, codes)


def _has_small_negatives(values: Floats) -> np.bool_:
    """Whether the negative values continue the scale below zero: -1, -2 and so on with no gap."""
    negatives = np.unique(values[values < 0])
    return np.bool_(len(negatives) > 1 and np.array_equal(negatives, np.arange(-len(negatives), 0)))
