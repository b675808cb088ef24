"""Submitted form values, with typed readers and per-field errors."""

import datetime as dt
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from nextmarker.clinical.common.numbers import ParsedResult, parse_number, parse_result
from nextmarker.errors import ConflictError, InputError, StaleRevisionError
from nextmarker.service.records.input_schemas import MAX_REASON_LENGTH, IsoDate

NON_FIELD_ERROR = ""
MIN_YEAR, MAX_YEAR = 1850, 2999
DATE_ADAPTER: TypeAdapter[dt.date] = TypeAdapter(IsoDate)


class FieldChange(NamedTuple):
    """A stored value that changed after the form was rendered. An absent value is the empty string."""

    before: str
    after: str


class Form:
    """Each `read_*` method returns None for an empty or invalid field, and records the error."""

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self.values = {name: str(value) for name, value in (values or {}).items() if value is not None}
        self.errors: dict[str, str] = {}
        self.conflicts: dict[str, FieldChange] = {}

    def add_error(self, name: str, message: str) -> None:
        self.errors.setdefault(name, message)

    def read_text(self, name: str, required_message: str | None = None, max_length: int = 200) -> str | None:
        """With `required_message`, an empty field gets that error."""
        text = self.values.get(name, "").strip()
        if len(text) > max_length:
            self.add_error(name, f"Use at most {max_length} characters.")
        elif re.search(r"[\x00-\x1f\x7f]", text):
            self.add_error(name, "Remove the tab or other invisible character.")
        elif text:
            return text
        elif required_message:
            self.add_error(name, required_message)
        return None

    def read_reason(self, name: str, required_message: str | None = None) -> str | None:
        return self.read_text(name, required_message, MAX_REASON_LENGTH)

    def is_checked(self, name: str) -> bool:
        return bool(self.values.get(name))

    def read_choice[T: str](
        self, name: str, options: Mapping[T, Any], required_message: str | None = None
    ) -> T | None:
        text = self.read_text(name, required_message)
        selected = next((option for option in options if option == text), None)
        if text and selected is None:
            self.add_error(name, "Choose one of those listed.")
        return selected

    def read_date(self, name: str, required_message: str | None = None) -> dt.date | None:
        text = self.read_text(name, required_message)
        try:
            return DATE_ADAPTER.validate_python(text) if text else None
        except ValidationError:
            match = re.fullmatch(r"[1-9]\d{3}-\d\d-\d\d", text or "")
            if match and not MIN_YEAR <= int(match[0][:4]) <= MAX_YEAR:
                self.add_error(name, f"The year {match[0][:4]} cannot be right. Check it.")
            else:
                self.add_error(name, "Enter a whole date, with four digits for the year.")
            return None

    def read_number(self, name: str) -> float | None:
        if text := self.read_text(name):
            with self.capture_errors(default_field=name):
                return parse_number(text)
        return None

    def read_result(self, name: str, maximum: float | None = None) -> ParsedResult | None:
        """A number, a bound such as `>1700`, or a score such as `27/30` whose denominator is `maximum`."""
        if text := self.read_text(name):
            with self.capture_errors(default_field=name):
                return parse_result(text, maximum)
        return None

    @contextmanager
    def capture_errors(
        self, fields: Mapping[str, str] | None = None, default_field: str = NON_FIELD_ERROR
    ) -> Iterator[None]:
        """Record a use case's rejection as a form error. `fields` maps its field paths to input names."""
        try:
            yield
        except StaleRevisionError:
            # Another write committed after this request's read. The next submission is merged with it.
            self.add_error(
                NON_FIELD_ERROR, "Nothing was saved, because the record changed at that moment. Save again."
            )
        except (InputError, ConflictError) as error:
            field = getattr(error, "field", None) or default_field
            name = (fields or {}).get(field, field)
            self.add_error(name if name in self.values else default_field, str(error))
