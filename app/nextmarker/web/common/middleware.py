"""ASGI middleware for the body size limit, the access log, metrics and unhandled exceptions."""

import logging
import time
from urllib.parse import quote, unquote, unquote_to_bytes

from starlette.convertors import Convertor, register_url_convertor
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nextmarker.service.core.request_context import start_request_context
from nextmarker.settings import Settings
from nextmarker.web.common import metrics, process_log
from nextmarker.web.common.problems import build_problem_response

logger = logging.getLogger(__name__)

BUNDLE_PATHS = ("/cds-services", "/fhir")
SEGMENT = "segment"


class SegmentConvertor(Convertor[str]):
    """`{name:segment}` in a route matches any text. `_decode_path` leaves its slashes percent-encoded."""

    regex = "[^/]+"

    def convert(self, value: str) -> str:
        return unquote(value)

    def to_string(self, value: str) -> str:
        return quote(value, safe="")


register_url_convertor(SEGMENT, SegmentConvertor())


def _decode_path(path: bytes) -> str:
    """Strict UTF-8: with replacement characters, Latin-1 Müller and Möller would become the same id."""
    segments = (unquote_to_bytes(segment).decode() for segment in path.split(b"/"))
    return "/".join(segment.replace("%", "%25").replace("/", "%2F") for segment in segments)


class RequestMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app, self.settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start_time, status, received_bytes = time.perf_counter(), 0, 0
        start_request_context()
        app = self.app
        if b"%" in scope["raw_path"]:
            try:
                scope["path"] = _decode_path(scope["raw_path"])
            except UnicodeDecodeError:
                app = build_problem_response(scope, 400, "The path must be percent-encoded UTF-8.")
        is_bundle = scope["path"].startswith(BUNDLE_PATHS)
        max_bytes = self.settings.max_bundle_bytes if is_bundle else self.settings.max_body_bytes

        async def receive_within_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > max_bytes:
                raise HTTPException(413, f"The body may have at most {max_bytes} bytes.")
            return message

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
            await send(message)

        try:
            await app(scope, receive_within_limit, send_and_record_status)
        except ClientDisconnect:
            status = 499
        except Exception:
            logger.exception("A request failed.")
            if not status:
                error_response = build_problem_response(
                    scope, 500, "The service failed. Its log has the cause."
                )
                await error_response(scope, receive, send_and_record_status)
        finally:
            # The route template is logged instead of the path, which may contain a patient id.
            route = getattr(scope.get("route"), "path_format", "other")
            method = scope["method"] if route != "other" else "other"
            seconds = time.perf_counter() - start_time
            metrics.observe_request(method, route, status, seconds)
            process_log.log_access(method, route, status, seconds)
        return None
