"""The inputs of the differential and screening forms: layout, prefilled values and validation."""

import datetime as dt
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dateutil.relativedelta import relativedelta

from nextmarker.clinical.common.features import Feature, normalize_name
from nextmarker.clinical.common.units import get_conversion_factor, normalize_spelling
from nextmarker.errors import InputError
from nextmarker.service.admin.models import ModelCardDocument
from nextmarker.service.assessments.tabular import PatientVisits
from nextmarker.service.records.output_schemas import list_dated_results
from nextmarker.web.pages.forms import Form
from nextmarker.web.pages.rendering import format_date

FEATURE_PREFIX = "features."
YEAR_UNITS = frozenset({"years", "year", "y", "a"})

type FeatureValues = dict[str, float | str]


@dataclass(frozen=True)
class RecordValue:
    """A value from the patient's record, as text for an input. `date` is None for a constant."""

    text: str
    source: str
    date: dt.date | None = None


@dataclass(frozen=True)
class FeatureFields:
    card: ModelCardDocument

    @cached_property
    def features(self) -> dict[str, Feature]:
        """By normalized name."""
        return {normalize_name(feature["name"]): Feature(**feature) for feature in self.card["features"]}

    def get_feature(self, name: str) -> Feature:
        return self.features[normalize_name(name)]

    def list_groups(self) -> list[tuple[str, list[Feature]]]:
        if "tree" not in self.card:
            return [("Findings", list(self.features.values()))]
        return list(self._iter_groups(self.card["tree"], "Other findings"))

    def _iter_groups(self, group: Mapping[str, Any], label: str) -> Iterator[tuple[str, list[Feature]]]:
        for name, subgroup in group["groups"].items():
            yield from self._iter_groups(subgroup, subgroup["label"] or name)
        if group["features"]:
            yield label, list(map(self.get_feature, group["features"]))

    def read_values(self, form: Form) -> FeatureValues:
        """The non-empty inputs, as a request's `features`. Errors are added to `form`."""
        values: FeatureValues = {}
        for feature in self.features.values():
            name = FEATURE_PREFIX + feature.name
            value: float | str | None = None
            if feature.categories is not None:
                value = form.read_text(name)
            elif result := form.read_result(name, feature.maximum):
                value = result.comparator + format_value(result.value) if result.comparator else result.value
            if value is not None:
                values[feature.name] = value
                with form.capture_errors(default_field=name):
                    # The error message then has the label instead of the name.
                    feature.model_copy(update={"name": feature.title}).encode_value(value)
        return values

    def find_bounds(self, values: Mapping[str, Any]) -> dict[str, str]:
        """The values of numeric features that are bounds, by the model's spelling of the feature name."""
        pairs = ((self.get_feature(name), value) for name, value in values.items())
        return {
            feature.name: value
            for feature, value in pairs
            if feature.categories is None and isinstance(value, str)
        }

    def format_logged_values(self, values: Mapping[str, Any], original: FeatureFields) -> dict[str, str]:
        """Input texts for `values`, which were sent to the model version of `original`.

        A feature that this version lacks, or has in another unit, is omitted.
        """
        texts = {}
        for name, value in values.items():
            feature = self.features.get(normalize_name(name))
            if value is not None and feature and feature.unit == original.get_feature(name).unit:
                texts[FEATURE_PREFIX + feature.name] = _format_input(feature, value)
        return texts

    def find_record_values(self, record: PatientVisits, today: dt.date) -> dict[str, RecordValue]:
        """By input name: the age, the covariates, and each marker's latest result if its unit converts."""
        latest_results = {result.marker: (date, result) for date, result in list_dated_results(record.visits)}
        covariates = {normalize_name(name): value for name, value in record.patient.covariates.items()}
        values = {}
        for key, feature in self.features.items():
            name, source_name = FEATURE_PREFIX + feature.name, feature.marker or key
            is_numeric = feature.categories is None
            if source_name == "age" and is_numeric and normalize_spelling(feature.unit or "y") in YEAR_UNITS:
                age = relativedelta(today, record.patient.birth_date).years
                values[name] = RecordValue(str(age), "From the birth date")
            elif source_name in covariates:
                values[name] = RecordValue(_format_input(feature, covariates[source_name]), "From the record")
            elif source_name in latest_results and is_numeric:
                date, result = latest_results[source_name]
                factor = get_conversion_factor(result.unit or "1", feature.unit)
                # With `units_from` set, the result's unit is unknown.
                if factor is not None and result.units_from is None:
                    details = [
                        f"From the visit of {format_date(date)}",
                        result.assay and f"{result.assay} assay",
                        "over a year old" if date + relativedelta(years=1) < today else None,
                    ]
                    text = (result.comparator or "") + format_value(result.value * factor)
                    values[name] = RecordValue(text, ", ".join(filter(None, details)), date)
        return values


def format_value(value: float) -> str:
    return f"{value:.15g}"


def describe_valid_values(feature: Feature) -> str:
    range_text = feature.valid_range.range_text.removeprefix("from ").replace("-", "−")
    return ", ".join(filter(None, [range_text, "whole number" if feature.integer else None]))


def _format_input(feature: Feature, value: float | str) -> str:
    """A category gets the model's spelling, which its <option> has. An unknown one gives no text."""
    if feature.categories is None:
        return value if isinstance(value, str) else format_value(value)
    try:
        return str(feature.decode_value(feature.encode_value(value)))
    except InputError:
        return ""
