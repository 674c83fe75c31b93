"""Asking the cluster service from a command: one request, JSON both ways."""

from http import HTTPStatus
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, urlsplit

import msgspec

from ...collectors.common.errors import CollectorError, InputError
from ..common.http import InvalidResponseError, UnreachableError, decode_json, request
from ..common.redaction import shown
from ..settings import values
from ..settings.credentials.client import ClientCredentials

DEFAULT_PORT = 9451
TIMEOUT = 30.0

_T = TypeVar("_T")


class RemoteError(CollectorError):
    """`status` is None if no answer came. `cause` is the service's own words, if it gave any."""

    def __init__(self, message: str, status: int | None = None, cause: str = "") -> None:
        super().__init__(message)
        self.status, self.cause = status, cause


class Remote:
    def __init__(self, url: str, client_config_file: Path | None = None) -> None:
        """`url` may be a bare HOST or HOST:PORT, and may have a path under which the service is mounted."""
        self._config = ClientCredentials(client_config_file).config
        if "@" in url:
            raise InputError(
                "--cluster: a user name or password in the URL is not supported; see --client-config-file"
            )
        bare = "://" not in url
        try:
            parts = urlsplit(values.url(f"{self._config.scheme}://{url}" if bare else url))
        except ValueError:
            raise InputError(
                f"--cluster: {shown(url)[:80]!r} is not a URL such as http://railwatch:{DEFAULT_PORT}"
            ) from None
        prefix = quote(parts.path.partition("/v1/")[0].rstrip("/"), safe="/%")
        authority = values.Address(str(parts.hostname), parts.port or DEFAULT_PORT) if bare else parts.netloc
        self.url = f"{parts.scheme}://{authority}{prefix}"

    def get(self, path: str) -> bytes:
        return self._request("GET", path, None)

    def post(self, path: str, document: object, answer: type[_T]) -> _T:
        content = self._request("POST", path, msgspec.json.encode(document))
        try:
            return decode_json(content, answer)
        except ValueError as error:
            raise RemoteError(
                f"{self.url}{path}: not the answer of railwatch cluster: {error}", 200
            ) from None

    def _request(self, method: str, path: str, body: bytes | None) -> bytes:
        where = self.url + path
        try:
            response = request(method, where, body, TIMEOUT, self._config)
        except UnreachableError as error:
            raise RemoteError(f"cannot reach {where}: {error}") from None
        except InvalidResponseError as error:
            raise RemoteError(f"{where}: {error}") from None
        if response.status == HTTPStatus.OK:
            return response.body
        status, cause = response.status, response.cause
        hint = (
            "; see --client-config-file" if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) else ""
        )
        raise RemoteError(f"{where}: {status} {cause or response.reason[:80]}{hint}", status, cause)
