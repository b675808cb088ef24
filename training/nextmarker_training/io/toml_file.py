"""TOML files and mappings as validated pydantic models."""

import math
import tomllib
import unicodedata
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import numpy as np
from pydantic import BaseModel, BeforeValidator, ValidationError, model_validator
from pydantic_core import ErrorDetails

from nextmarker.clinical.common.numbers import try_parse_number
from nextmarker.clinical.common.values import FrozenModel
from nextmarker.errors import InputError
from nextmarker_training.io.parsing import normalize_name

MAX_BYTES = 1_000_000
MAX_ERRORS_SHOWN = 5


def _coerce_to_strings(codes: Any) -> Any:
    sequence = codes if isinstance(codes, list | tuple) else [codes]
    return [str(code) if isinstance(code, int | float | np.number) else code for code in sequence]


Codes = Annotated[tuple[str, ...], BeforeValidator(_coerce_to_strings)]

type SettingsSource[Settings] = Path | Mapping[str, Any] | Settings | None


class SettingsFile(FrozenModel):
    """The root of a settings file. Keys and keywords are case-insensitive, and numbers may be quoted."""

    @model_validator(mode="before")
    @classmethod
    def _normalize_document(cls, document: Any) -> Any:
        return _normalize_value(document, cls)


def read_toml[Settings: SettingsFile](source: SettingsSource[Settings], model: type[Settings]) -> Settings:
    """Validate a TOML file or an equivalent mapping. None gives the defaults."""
    name = describe_settings_source(source)
    try:
        document = _parse_toml(source) if isinstance(source, Path) else source
        return model.model_validate({} if document is None else document)
    except RecursionError:
        raise InputError(f"{name} nests lists or tables too deeply. Is it the study file?") from None
    except ValidationError as error:
        messages = (f"{name}: {_format_error(detail, model)}" for detail in error.errors()[:MAX_ERRORS_SHOWN])
        raise InputError("\n".join(messages)) from None


def describe_settings_source(source: object) -> str:
    return str(source) if isinstance(source, Path) else "study"


def _parse_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. Check its name and directory.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 10**6} MB. Is it the study file?")
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(unicodedata.normalize("NFC", text).replace("\u00a0", " "))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. "
            'Text needs straight quotation marks, as in unit = "mg/dL", and numbers a decimal point.'
        ) from None


def _normalize_value(value: Any, annotation: Any) -> Any:
    """Normalize `value` recursively, guided by its type, so that user-defined names and text are kept."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    value = value.item() if isinstance(value, np.generic) else value
    if origin is Annotated:
        return _normalize_value(value, arguments[0])
    if origin is Union:
        members = [member for member in arguments if member is not type(None)]
        return _normalize_value(value, members[0]) if len(members) == 1 else value
    if origin is tuple and isinstance(value, list | tuple):
        return [_normalize_value(item, arguments[0]) for item in value]
    if origin is dict and isinstance(value, Mapping):
        return {key: _normalize_value(item, arguments[1]) for key, item in value.items()}
    if isinstance(annotation, type) and issubclass(annotation, BaseModel) and isinstance(value, Mapping):
        section = {}
        for key, item in value.items():
            # A key that is given in two spellings keeps one, so that validation rejects it.
            name = normalize_name(str(key))
            name = key if name in value or name in section else name
            field = annotation.model_fields.get(name)
            section[name] = _normalize_value(item, field.annotation) if field else item
        return section
    if origin is Literal and isinstance(value, str):
        return normalize_name(value)
    if annotation in (int, float) and isinstance(value, str) and "," not in value:
        number = try_parse_number(value)
        return value if math.isnan(number) else int(number) if number.is_integer() else number
    return value


def _format_error(field_error: ErrorDetails, model: type[BaseModel]) -> str:
    key = ".".join(part if isinstance(part, str) else f"[{part + 1}]" for part in field_error["loc"]).replace(
        ".[", "["
    )
    if field_error["type"] == "extra_forbidden":
        schema = model.model_json_schema()
        known_keys = {
            name
            for part in (schema, *schema.get("$defs", {}).values())
            for name in part.get("properties", ())
        }
        name = str(field_error["loc"][-1])
        if name in known_keys:
            return f"{key} is in the wrong section. A key belongs to the last [heading] above it."
        suggestions = get_close_matches(name, known_keys, n=1)
        return f"{key} is not a setting. " + (
            f"Is it {suggestions[0]}?" if suggestions else "Correct it or remove it."
        )
    if field_error["type"] == "missing":
        return f"{key} is missing. Add it."
    return f"{key}{': ' * bool(key)}{field_error['msg'].removeprefix('Value error, ').rstrip('.')}."
