"""Base class for parameter sets: NumPy arrays in memory, nested lists in JSON."""

from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator

from nextmarker.stats.arrays import Floats


def _parse_array(values: ArrayLike) -> Floats:
    try:
        array = np.array(values, dtype=float)
    except TypeError as error:
        raise ValueError("expected a rectangular array of numbers") from error
    if not np.isfinite(array).all():
        raise ValueError("expected an array of finite numbers")
    array.flags.writeable = False
    return array


Array = Annotated[Floats, PlainValidator(_parse_array), PlainSerializer(np.ndarray.tolist)]


class ArrayParameters(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __eq__(self, other: object) -> bool:
        # pydantic compares fields with ==, which is elementwise for arrays.
        return isinstance(other, type(self)) and self.model_dump() == other.model_dump()
