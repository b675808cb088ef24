"""Process logs: JSON Lines on standard error, without patient data."""

import logging
import sys
import traceback
from contextlib import suppress
from datetime import UTC, datetime

from pydantic_core import to_json

access_logger = logging.getLogger("nextmarker.requests")


class JsonLineFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, object] = {"logger": record.name, "message": record.getMessage()}
        if record.exc_info and record.exc_info[1]:
            # The stack frames only: the exception's message may quote patient data.
            frames = traceback.extract_tb(record.exc_info[2])
            fields["error"] = type(record.exc_info[1]).__name__
            fields["frames"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return _format_line(record.levelname.lower(), fields)


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLineFormatter())
    # Libraries stay at warnings: at INFO, an HTTP client logs the URLs that it calls, with patients' ids.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for name in ("nextmarker", "uvicorn.error"):
        logging.getLogger(name).setLevel(level.upper())


def log_access(method: str, route: str, status: int, seconds: float) -> None:
    """Bypasses `logging`, since a LogRecord would add 10% to an assessment's latency."""
    if access_logger.isEnabledFor(logging.INFO):
        fields = {"method": method, "route": route, "status": status, "ms": round(seconds * 1000, 1)}
        with suppress(OSError):  # As in `logging`: a full disk must not fail the request.
            sys.stderr.write(_format_line("info", {"logger": access_logger.name, **fields}) + "\n")


def _format_line(level: str, fields: dict[str, object]) -> str:
    return to_json({"time": datetime.now(UTC), "level": level, **fields}).decode()
