"""The lines of a drafted study file."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from nextmarker_training.cohort.draft.profile import ColumnProfile

type TomlValue = str | float | list[TomlValue] | Mapping[str, TomlValue]


@dataclass
class Draft:
    unused_columns: list[ColumnProfile]
    """The columns that have no role yet."""
    sections: dict[str, list[str]] = field(default_factory=dict)
    """The lines under each table header. The key of the top level is the empty string."""

    def use_column(self, profile: ColumnProfile) -> str:
        """Mark `profile` as used, and return its header."""
        self.unused_columns = [other for other in self.unused_columns if other is not profile]
        return profile.name

    def add_setting(self, section: str, key: str, value: TomlValue, check: str = "") -> None:
        """`check` says why the value is uncertain."""
        comment = f" # CHECK: {_escape_comment(check)}" if check else ""
        self.sections.setdefault(section, []).append(f"{key} = {format_toml(value)}{comment}")

    def add_todo(self, section: str, key: str, instruction: str) -> None:
        """Add a commented-out `key` whose value could not be inferred."""
        self.add_comment(section, f"{key} = ... # TODO: {instruction}")

    def add_comment(self, section: str, text: str) -> None:
        self.sections.setdefault(section, []).append(f"# {_escape_comment(text)}")

    def format_document(self) -> str:
        blocks = ["\n".join([f"[{name}]"] * bool(name) + lines) for name, lines in self.sections.items()]
        return "\n\n".join(blocks) + "\n"


def format_toml(value: TomlValue) -> str:
    if isinstance(value, Mapping):
        return (
            "{ " + ", ".join(f"{format_key(key)} = {format_toml(item)}" for key, item in value.items()) + " }"
        )
    if isinstance(value, list):
        return f"[{', '.join(map(format_toml, value))}]"
    if isinstance(value, str):
        # A JSON string is a TOML basic string, except that TOML also forbids a literal DEL.
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return f"{value:.15g}"


def format_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else format_toml(key)


def _escape_comment(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", " ", text)
