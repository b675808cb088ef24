"""Plain-language findings on the accuracy of a time-to-event model's risks."""

from collections.abc import Iterator

from nextmarker_training.cohort.two_classes import format_years
from nextmarker_training.prognosis.evaluation.bootstrap import Estimate
from nextmarker_training.prognosis.evaluation.landmark_metrics import DIFFERENCE, LandmarkResults
from nextmarker_training.prognosis.evaluation.landmark_risks import LANDMARKING
from nextmarker_training.reporting.page import format_number, format_percent, join_words


def describe_risk_accuracy(results: LandmarkResults) -> Iterator[str]:
    overall, design = results.overall, results.risks.design
    landmarks = join_words([f"{time:g}" for time in design.landmarks])
    if LANDMARKING in results.risks.event:
        difference = overall.get_estimate("ipa", model=DIFFERENCE)
        comparator_ipa = format_number(overall.get_estimate("ipa", model=LANDMARKING).value, 3)
        relation = (
            "clearly above"
            if difference.lower > 0
            else "clearly below"
            if difference.upper < 0
            else "not clearly different from"
        )
        comparison = f"That is {relation} a landmark regression's {comparator_ipa}."
    else:
        comparison = "The landmark regression could not be fitted: a fold had no event in any window."
    yield (
        f"For the risk within {format_years(design.window)}, predicted at year {landmarks}, the index of "
        f"prediction accuracy (IPA) was {_format_estimate(overall.get_estimate('ipa'), 3)}, where 0 is "
        f"giving everyone the average risk. {comparison}"
    )
    first = design.landmarks[0]
    auc, slope, predicted, observed = (
        overall.get_estimate(name, first)
        for name in ("auc", "calibration_slope", "mean_risk", "observed_risk")
    )
    yield (
        f"At year {first:g} the AUC was {_format_estimate(auc)}, the calibration slope "
        f"{_format_estimate(slope)}, and the mean risk {format_percent(predicted.value, 1)} against "
        f"{format_percent(observed.value, 1)} observed."
    )


def describe_risk_cautions(results: LandmarkResults) -> Iterator[str]:
    overall = results.overall
    if not overall.get_estimate("ipa").lower > 0:
        yield "The risks were not clearly more accurate than giving everyone the average risk."
    for landmark in results.risks.design.landmarks:
        slope, predicted, observed = (
            overall.get_estimate(name, landmark)
            for name in ("calibration_slope", "mean_risk", "observed_risk")
        )
        if slope.upper < 1 or slope.lower > 1:
            yield (
                f"At year {landmark:g} the risks were too {'extreme' if slope.value < 1 else 'timid'}: the "
                f"calibration slope is {format_number(slope.value)}, where 1 is right."
            )
        if predicted.value < observed.lower or predicted.value > observed.upper:
            yield (
                f"At year {landmark:g} the risks averaged {format_percent(predicted.value)}, but "
                f"{format_percent(observed.value)} had the event."
            )
    if subgroups := [
        f"{group} = {level} ({format_number(metrics.get_estimate('ipa').value)})"
        for (group, level), metrics in results.subgroups.items()
        if metrics.get_estimate("ipa").upper < overall.get_estimate("ipa").value
    ]:
        yield f"The IPA was lower where {join_words(subgroups)}."


def _format_estimate(estimate: Estimate, precision: int = 2) -> str:
    return "{} ({} to {})".format(*(format_number(value, precision) for value in estimate))
