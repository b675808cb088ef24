"""The metadata and the column types of all tables."""

from datetime import UTC, datetime

from sqlalchemy import BigInteger, DateTime, Dialect, Integer, MetaData, Text, TypeDecorator

metadata = MetaData()

# SQLite numbers rows by itself only in a column that is declared INTEGER, which has 64 bits there.
Number = BigInteger().with_variant(Integer, "sqlite")
# Sorted by code point on both databases, so that an index range selects a prefix.
BinaryText = Text().with_variant(Text(collation="C"), "postgresql")


class Moment(TypeDecorator[datetime]):
    """A time in UTC. SQLite would store the local time and drop the offset."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))
