from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.intp]


class MarkerTimes(NamedTuple):
    """Tests, as indices of the model's markers and times in years since baseline."""

    markers: Integers
    times: Floats

    def take(self, selection: Any) -> MarkerTimes:
        return MarkerTimes(self.markers[selection], self.times[selection])


EMPTY_MARKER_TIMES = MarkerTimes(np.empty(0, np.intp), np.empty(0))
