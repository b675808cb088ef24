"""Result inputs, shared by the visit, correction and what-if forms."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from nextmarker.clinical.common.markers import Marker
from nextmarker.clinical.prognosis.request import Result
from nextmarker.service.assessments.from_record import PatientOverview
from nextmarker.web.pages.forms import NON_FIELD_ERROR, Form

RESULT_PREFIX = "result."


@dataclass(frozen=True)
class ResultField:
    """A result that is being corrected stays in the unit and assay that it was recorded in."""

    marker: Marker
    recorded: Result | None = None

    @property
    def name(self) -> str:
        return RESULT_PREFIX + self.marker.name

    @property
    def unit(self) -> str | None:
        return (self.recorded and self.recorded.unit) or self.marker.unit

    @property
    def assay(self) -> str | None:
        return (self.recorded and self.recorded.assay) or self.marker.assay

    @property
    def hint(self) -> str:
        marker = self.marker
        range_text = (
            marker.range_text
            and f"{marker.range_text} {marker.unit if marker.unit and self.unit != marker.unit else ''}"
        )
        parts = [
            range_text.removeprefix("from ").replace("-", "−").strip(),
            self.assay and f"{self.assay} assay",
        ]
        return ", ".join(filter(None, parts))

    @property
    def text(self) -> str | None:
        return None if self.recorded is None else format_result_input(self.recorded)

    def read_result(self, form: Form) -> Result | None:
        if (parsed := form.read_result(self.name, self.marker.maximum)) is None:
            return None
        value, comparator = parsed.value, parsed.comparator
        scale = {"unit": self.unit, "assay": self.assay}
        if not self.recorded or value != self.recorded.value:
            self._check_displayed_scale(form, scale)
            with form.capture_errors(default_field=self.name):
                self.marker.validate_value(value, **scale)
        if not self.recorded or (value, comparator) != (self.recorded.value, self.recorded.comparator):
            with form.capture_errors(default_field=self.name):
                self.marker.check_bound(value, comparator)
        if self.recorded:
            scale = self.recorded.model_dump(include=set(scale))
        return Result(marker=self.marker.name, value=value, comparator=comparator, **scale)

    def _check_displayed_scale(self, form: Form, scale: dict[str, str | None]) -> None:
        """The form returns the unit and assay that it displayed, since activating a model can change them."""
        for attribute, current in scale.items():
            displayed = form.values.get(f"{attribute}.{self.marker.name}", current) or None
            if displayed != current:
                form.add_error(
                    self.name,
                    f"The {attribute} changed from {displayed or 'none'} to {current or 'none'} "
                    "after you opened this form. Check the value.",
                )


def format_result_input(result: Result) -> str:
    return f"{result.comparator or ''}{result.value!r}".removesuffix(".0")


def get_record_markers(overview: PatientOverview) -> dict[str, Marker]:
    """The model's markers, then recorded markers that the model lacks."""
    markers = overview.artifact.model.markers_by_name if overview.artifact else {}
    other_names = {
        result.marker for visit in overview.visits for result in visit.measurements
    } - markers.keys()
    return markers | {name: Marker(name=name) for name in sorted(other_names)}


def build_result_fields(overview: PatientOverview, recorded: Sequence[Result] = ()) -> list[ResultField]:
    """Fields for `recorded` come first, in order, so that an unchanged correction equals the stored visit."""
    markers = get_record_markers(overview)
    fields = {result.marker: ResultField(markers[result.marker], result) for result in recorded}
    for marker in overview.artifact.model.markers if overview.artifact else ():
        fields.setdefault(marker.name, ResultField(marker))
    return list(fields.values())


def add_submitted_fields(form: Form, fields: list[ResultField]) -> list[ResultField]:
    """Add a field for each submitted result that `fields` lacks, so that the value is not silently dropped.

    The model may have lost the marker, or left the store, after the form was rendered.
    """
    fields_by_name = {field.name: field for field in fields}
    for name, value in form.values.items():
        if name.startswith(RESULT_PREFIX) and name not in fields_by_name and value.strip():
            marker_name = name.removeprefix(RESULT_PREFIX)
            unit, assay = form.read_text(f"unit.{marker_name}"), form.read_text(f"assay.{marker_name}")
            try:
                fields_by_name[name] = ResultField(Marker(name=marker_name, unit=unit, assay=assay))
            except ValidationError:
                form.add_error(
                    NON_FIELD_ERROR, "That form is damaged, so nothing was saved. Reload its page."
                )
    return list(fields_by_name.values())


def read_results(form: Form, fields: list[ResultField]) -> list[Result]:
    return [result for field in fields if (result := field.read_result(form))]
