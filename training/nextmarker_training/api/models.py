"""What fitted models of every kind have in common."""

import html
from abc import ABC, abstractmethod
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

lazy import pandas as pd

from nextmarker.artifacts import save_artifact
from nextmarker.clinical.common.card import Model
from nextmarker.scoring import score_request, translate_store_errors
from nextmarker_store.store import Store


def render_summary_html(title: str, tables: Mapping[str, pd.DataFrame], notes: list[str]) -> str:
    """An HTML fragment for a notebook. All text is escaped."""
    sections = [
        f"<h4>{html.escape(caption)}</h4>"
        + table.to_html(index=False, na_rep="", max_rows=100, float_format="{:.4g}".format, border=0)
        for caption, table in tables.items()
    ]
    items = "".join(f"<li>{html.escape(note)}</li>" for note in notes)
    return f"<h3>{html.escape(title)}</h3>{''.join(sections)}<ul>{items}</ul>"


class FittedModel[M: Model](ABC):
    """A model that was fitted or loaded. A notebook displays its summary."""

    def __init__(self, model: M, reference: str | None = None) -> None:
        self.model = model
        """The parameters and card, as they are stored and served."""
        self.reference = reference
        """`name@version`, once the model is saved or if it was loaded."""

    @property
    def notes(self) -> list[str]:
        """The model card's notes on the data and the fit."""
        return list(self.model.card.notes)

    @abstractmethod
    def summarize(self) -> dict[str, pd.DataFrame]:
        """The tables of the summary, by caption."""

    def score_request(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """The server's answer to a REST request body, which needs no `model` field."""
        return score_request(self.model, request)

    def save(self, store_directory: str | PathLike[str], name: str) -> str:
        """Stores the model as a new version of `name`, and returns the version."""
        with translate_store_errors():
            version = save_artifact(Store(Path(store_directory)), name, self.model)
        self.reference = f"{name}@{version}"
        return version

    def _describe_kind(self) -> str:
        return f"{self.model.kind} model"

    def __repr__(self) -> str:
        card = self.model.card
        return (
            f"{self.reference or 'Unsaved'}: {self._describe_kind()} of {card.subjects:,} "
            f"{'synthetic ' * card.synthetic}subjects ({card.cohort})"
        )

    def _repr_html_(self) -> str:
        return render_summary_html(repr(self), self.summarize(), self.notes)
