"""The client for all outgoing HTTP requests. It connects only to origins that are in the config."""

import logging
import ssl
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urljoin
lazy from http.cookiejar import DefaultCookiePolicy

from pydantic_core import from_json
lazy import httpx

from nextmarker.errors import NextmarkerError

logger = logging.getLogger(__name__)

MAX_RESPONSE_BYTES = 16 * 2**20


class FetchError(NextmarkerError):
    """An outgoing request failed. The message omits the URL, which may contain a patient id."""

    def __init__(self, message: str, status_code: int | None = None) -> None:
        super().__init__(message)
        self.status_code = status_code


def get_origin(url: str) -> str:
    """Return the origin as httpx parses it, or "" if `url` is invalid or has user information."""
    try:
        parsed = httpx.URL(url)
        return "" if parsed.userinfo or not parsed.host else f"{parsed.scheme}://{parsed.netloc.decode()}"
    except httpx.InvalidURL, UnicodeError:
        return ""


class AllowListedClient:
    """Has no timeout of its own: callers put `asyncio.timeout` around a whole sequence of requests.

    `peer_name` and `config_table` are for error messages.
    """

    def __init__(
        self, ca_file: Path | None = None, peer_name: str = "EHR", config_table: str = "ehr"
    ) -> None:
        self.ca_file, self.peer_name, self.config_table = ca_file, peer_name, config_table

    @cached_property
    def _http_client(self) -> httpx.AsyncClient:
        """Created on first use, since loading the CA certificates is slow."""
        ssl_context = httpx.create_ssl_context()
        if self.ca_file is not None:
            ssl_context.load_verify_locations(self.ca_file)
        # A redirect could leave the allow list.
        client = httpx.AsyncClient(verify=ssl_context, follow_redirects=False, timeout=None)
        # The client is shared between users, so it must not store cookies.
        client.cookies.jar.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        return client

    def resolve_url(self, link: str, base_url: str) -> str:
        try:
            # httpx would send an unescaped "|", which is invalid in a URL and which Tomcat rejects.
            return urljoin(base_url, link).replace("|", "%7C")
        except ValueError:
            raise FetchError(f"The {self.peer_name} gave a link that is not a URL.") from None

    def require_allowed(self, url: str, allowed_servers: Iterable[str]) -> str:
        if not get_origin(url) or get_origin(url) not in map(get_origin, allowed_servers):
            raise FetchError(
                f"The {self.peer_name} pointed to a server that is not in the config, which was not called."
            )
        return url

    async def fetch_json(
        self,
        url: str,
        allowed_servers: Iterable[str],
        headers: Mapping[str, str] | None = None,
        body: str | None = None,
    ) -> dict[str, Any]:
        """GET `url`, or POST `body` to it, if it is on the origin of one of `allowed_servers`."""
        self.require_allowed(url, allowed_servers)
        # No compression, so that MAX_RESPONSE_BYTES bounds the decoded size.
        headers = {"Accept": "application/json", "Accept-Encoding": "identity", **(headers or {})}
        method, content, peer = "POST" if body else "GET", bytearray(), f"The {self.peer_name}"
        try:
            async with self._http_client.stream(method, url, headers=headers, content=body) as response:
                if (status := response.status_code) != 200:
                    raise FetchError(f"{peer} answered with status {status}.", status)
                async for chunk in response.aiter_raw():
                    content += chunk
                    if len(content) > MAX_RESPONSE_BYTES:
                        raise FetchError(f"{peer}'s response is larger than {MAX_RESPONSE_BYTES >> 20} MB.")
            document = from_json(content, allow_inf_nan=False)
        except (httpx.HTTPError, UnicodeError) as error:
            raise FetchError(self._describe_connection_error(error)) from None
        except ValueError:
            document = None
        if not isinstance(document, dict):
            raise FetchError(f"{peer}'s response is not a JSON object.")
        return document

    def _describe_connection_error(self, error: BaseException) -> str:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, ssl.SSLCertVerificationError):
            cause = cause.__cause__ or cause.__context__
        if cause is None:
            return f"The {self.peer_name} could not be reached ({type(error).__name__})."
        message = (
            f"The {self.peer_name}'s TLS certificate failed verification: "
            f"{cause.verify_message.rstrip('.')}. If a private certificate authority issued it, set "
            f"`ca_file` in the config's [{self.config_table}] to that authority's PEM file."
        )
        # Also logged, since an EHR rarely displays a service's error response.
        logger.warning(message)
        return message
