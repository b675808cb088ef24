"""The bundled differential and screening models.

`python -m nextmarker_training.demo.tabular_models` adds a cross-validated version of each to the bundle.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nextmarker_store.store import BUNDLED
from nextmarker_training.api.differential import fit_differential_model
from nextmarker_training.api.screening import fit_screening_model
from nextmarker_training.api.tabular import FittedTabularModel
from nextmarker_training.demo.tables import write_demo_table

INCREASING_FEATURES = ("age", "apoe4", "cfi_participant", "cfi_partner")


def fit_demo_tabular_models() -> Iterator[tuple[str, FittedTabularModel[Any]]]:
    with tempfile.TemporaryDirectory() as directory:
        table, study = write_demo_table("differential", Path(directory), seed=0)
        yield (
            "demo-differential",
            fit_differential_model(table, "diagnosis", study=study, cross_validate=True),
        )
        table, study = write_demo_table("screening", Path(directory), seed=0)
        yield (
            "demo-screening",
            fit_screening_model(
                table,
                "suvr",
                study=study,
                increasing=INCREASING_FEATURES,
                threshold=1.15,
                cross_validate=True,
            ),
        )


if __name__ == "__main__":
    for name, fit in fit_demo_tabular_models():
        print(f"{name}@{fit.save(BUNDLED, name)}")
