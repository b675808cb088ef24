"""The cross-validated report of a differential or screening model."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Report:
    page: str
    """A self-contained HTML document."""
    tables: dict[str, pd.DataFrame]
    metrics: dict[str, float]
    """The out-of-fold metrics for the model card."""
