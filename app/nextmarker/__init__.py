"""Sequential clinical decision support. This module is the public API for scoring in process.

>>> model = load_model(DEMO_STORE, "demo-joint")
>>> score_request(model, {"age": 74, "measurements": [{"marker": "mmse", "value": 25, "time": 0}]})
"""

lazy from nextmarker.errors import InputError, NextmarkerError, NotFoundError, UnavailableError
lazy from nextmarker.scoring import DEMO_STORE, load_model, score_request

__all__ = [
    "DEMO_STORE",
    "InputError",
    "NextmarkerError",
    "NotFoundError",
    "UnavailableError",
    "load_model",
    "score_request",
]
