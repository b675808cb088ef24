"""The output tables of `evaluate` and `validate`, and their files."""

from pathlib import Path

import pandas as pd

from nextmarker_training.io.writing import write_private_text, write_table, write_workbook
from nextmarker_training.prognosis.estimation.coefficients import build_coefficient_table
from nextmarker_training.prognosis.evaluation.calibration import build_decision_curves
from nextmarker_training.prognosis.evaluation.cohort_tables import (
    build_characteristics_table,
    build_missingness_table,
)
from nextmarker_training.prognosis.evaluation.results import EvaluationResults

DECISION_CURVE_STRATEGIES = ("baseline", "lookahead", "all")
OPTIONAL_TABLES = ("subgroups", "landmarks", "risks", "calibration")
SUBJECT_TABLES = ("predictions", "risks")


def build_tables(results: EvaluationResults) -> dict[str, pd.DataFrame]:
    run, cohort = results.run, results.run.cohort
    tables = {
        "metrics": results.build_metrics_table(),
        "predictions": results.build_predictions_table(),
        "differences": results.build_differences_table(),
        "subgroups": pd.DataFrame(results.subgroups),
        "characteristics": build_characteristics_table(cohort, run.design.mask_baseline(cohort)),
        "missingness": build_missingness_table(cohort, run.model.schedule.step),
        "coefficients": build_coefficient_table(run.model),
    }
    if landmarks := results.landmarks:
        tables |= {
            "landmarks": landmarks.build_metrics_table(),
            "risks": landmarks.risks.build_table(cohort.subjects, run.folds),
            "calibration": landmarks.build_calibration_table(),
            "decision_curve": landmarks.build_decision_curve_table(),
        }
    else:
        probabilities = {
            name: run.simulation.get_workups(name).probabilities for name in DECISION_CURVE_STRATEGIES
        }
        tables["decision_curve"] = build_decision_curves(cohort.outcomes, probabilities)
    return {name: table for name, table in tables.items() if not table.empty}


def write_output(directory: Path, tables: dict[str, pd.DataFrame], report: str) -> None:
    for name, table in tables.items():
        write_table(directory / f"{name}.csv", table)
    # A stale table from an earlier run would be mistaken for part of this one.
    for name in set(OPTIONAL_TABLES) - tables.keys():
        (directory / f"{name}.csv").unlink(missing_ok=True)
    sheets = {
        str(variant): rows.drop(columns="variant")
        for variant, rows in tables["metrics"].groupby("variant", sort=False)
    }
    sheets |= {name: table for name, table in tables.items() if name not in ("metrics", *SUBJECT_TABLES)}
    write_workbook(directory / "metrics.xlsx", sheets)
    write_private_text(directory / "report.html", report)
