"""Keyset pagination: the cost of a page does not depend on its position."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select

PAGE_SIZE = 100


@dataclass(frozen=True)
class Page[T]:
    items: list[T]
    after: int | str | None
    """The cursor of the next page, or None on the last page."""


def paginate_newest_first[T](
    connection: Connection,
    query: Select[*tuple[Any, ...]],
    number_column: ColumnElement[int],
    build_item: Callable[[Any], T],
    after: int | None,
    limit: int,
) -> Page[T]:
    if after is not None:
        query = query.where(number_column < after)
    rows = connection.execute(query.order_by(number_column.desc()).limit(limit + 1)).all()
    return Page(list(map(build_item, rows[:limit])), rows[limit - 1].number if len(rows) > limit else None)
