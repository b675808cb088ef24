"""The model card of a recalibrated prognosis model."""

import math
from collections.abc import Iterable, Mapping
from typing import cast

from pydantic import JsonValue

from nextmarker.clinical.common.card import ModelCard
from nextmarker_training.prognosis.estimation.adjustment import Adjustment
from nextmarker_training.prognosis.recalibration.estimation import FOLD_COUNT, RecalibrationProblem


def build_recalibrated_card(
    problem: RecalibrationProblem,
    adjustment: Adjustment,
    metrics: Mapping[str, Mapping[str, float]],
    *,
    parent: str,
    fingerprint: str,
    is_synthetic: bool,
    seed: int,
    input_notes: Iterable[str],
) -> ModelCard:
    """`subjects` and the fit's details stay the parent's, since most parameters come from its cohort."""
    model, cohort, card = problem.model, problem.cohort, problem.model.card
    event_count, slope = (
        int(problem.outcomes.find_cases(problem.end_time).sum()),
        math.exp(adjustment.log_slope.value),
    )
    offsets = dict(zip(model.marker_indices, adjustment.marker_offsets.tolist(), strict=True))
    ratio_name, ratio = "hazard" if model.has_risk_curve else "odds", math.exp(adjustment.baseline.value)
    recalibration: dict[str, JsonValue] = {
        "cohort": cohort.title,
        "subjects": len(cohort.subjects),
        "events": event_count,
        "end_time": problem.end_time,
        f"{ratio_name}_ratio": ratio,
        "slope": slope,
        "marker_offsets": dict(offsets),
        "folds": FOLD_COUNT,
        "seed": seed,
    }
    if model.has_risk_curve:
        recalibration["competing_hazard_ratio"] = math.exp(adjustment.competing_baseline.value)
    for stage, values in metrics.items():
        recalibration[stage] = {name: None if math.isnan(value) else value for name, value in values.items()}
    before, after = metrics["before"], metrics["after"]
    shifted_markers = ", ".join(model.get_marker_titles([name for name in offsets if offsets[name]]))
    notes = [
        f"Recalibrated from {parent} on {len(cohort.subjects):,} subjects of {cohort.title}, of whom "
        f"{event_count:,} had the event within {problem.end_time:.3g} years. The baseline {ratio_name} was "
        f"multiplied by {ratio:.2f} and the evidence by {slope:.2f}. "
        f"Markers given an offset: {shifted_markers or 'none'}.",
        f"The observed risk there was {before['observed_risk']:.1%}. The mean predicted risk was "
        f"{before['mean_risk']:.1%} before recalibration and {after['mean_risk']:.1%} after it, and the IPA "
        f"{before['ipa']:.3f} before and {after['ipa']:.3f} after, by {FOLD_COUNT}-fold cross-validation.",
    ]
    if after["ipa"] < before["ipa"]:
        notes.append(f"Recalibration did not improve the cross-validated IPA, so {parent} may be as good.")
    fingerprints = cast("list[JsonValue]", card.details.get("recalibration_fingerprints", []))
    return ModelCard(
        cohort=f"{card.cohort}, recalibrated on {cohort.title}",
        subjects=card.subjects,
        synthetic=card.synthetic or is_synthetic,
        notes=(*card.notes, *notes, *(f"In recalibration: {note}" for note in input_notes)),
        details=card.details
        | {
            "parent": parent,
            "recalibration": recalibration,
            "recalibration_fingerprints": [*fingerprints, fingerprint],
        },
    )
