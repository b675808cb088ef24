"""Renders self-contained HTML reports with autoescaping."""

import html
import math
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

TEMPLATES = Path(__file__).with_name("templates")
UNDEFINED = "–"


def format_number(value: float | None, precision: int = 2) -> str:
    if value is None or not math.isfinite(value):
        return UNDEFINED
    return f"{value:z,.{precision}f}".replace("-", "−")


def format_signed(value: float, precision: int = 2) -> str:
    return ("+" if round(value, precision) > 0 else "") + format_number(value, precision)


def format_percent(share: float | None, precision: int = 0) -> str:
    return UNDEFINED if share is None or math.isnan(share) else format_number(100 * share, precision) + "%"


def format_p_value(p: float) -> str:
    return "<\N{NO-BREAK SPACE}0.001" if p < 0.001 else format_number(p, 3)


def format_significant(value: float, digit_count: int = 3) -> str:
    """At least `digit_count` significant digits, in positional notation with at most 8 decimals."""
    magnitude = math.floor(math.log10(abs(value))) if value and math.isfinite(value) else digit_count
    return format_number(value, min(max(digit_count - 1 - magnitude, 0), 8))


def join_words(items: Sequence[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def render_template(template: Path, **context: Any) -> str:
    """Renders `template`, which may extend `base.html` and import from `parts.html`."""
    environment = Environment(
        loader=FileSystemLoader([template.parent, TEMPLATES]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=format_number,
        signed=format_signed,
        percent=format_percent,
        p_value=format_p_value,
        significant=format_significant,
    )
    environment.globals["software_version"] = version("nextmarker")
    return environment.get_template(template.name).render(context)


def embed_document(document: str, title: str) -> str:
    """An iframe that shows `document` in a notebook, and keeps its stylesheet out of the notebook's."""
    return (
        f'<iframe title="{html.escape(title)}" sandbox style="width: 100%; height: 40rem; border: 0" '
        f'srcdoc="{html.escape(document)}"></iframe>'
    )
