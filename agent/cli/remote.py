"""Asking the cluster service from a command: one request, JSON both ways."""

from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from ...collectors.common.errors import CollectorError, InputError
from ..common.http import InvalidResponseError, UnreachableError, decode_json, is_https, request
from ..common.redaction import shown
from ..health.admin import TOKEN_HEADER
from ..settings import values
from ..settings.credentials.client import ClientCredentials
from ..settings.credentials.reloading import TrackedFiles
from ..settings.credentials.server import load_tokens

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

    def ask(self, path: str, answer: type[_T], query: Mapping[str, str] = {}) -> _T:
        return self._decoded(path, self.get(f"{path}?{urlencode(query)}" if query else path), answer)

    def post(self, path: str, document: object, answer: type[_T]) -> _T:
        return self._decoded(path, self._request("POST", path, msgspec.json.encode(document)), answer)

    def change(self, path: str, document: object, answer: type[_T], admin_token_file: Path | None) -> _T:
        """A POST to a route that takes the admin token."""
        if admin_token_file is None:
            raise InputError("a change with --cluster needs --admin-token-file")
        if self._config.tls and not is_https(self.url):
            raise InputError(
                "--cluster: the client configuration has TLS, so the URL must be https:// to send the token"
            )
        headers = {TOKEN_HEADER: load_tokens(admin_token_file, TrackedFiles())[0].decode()}
        return self._decoded(
            path, self._request("POST", path, msgspec.json.encode(document), headers), answer
        )

    def _decoded(self, path: str, content: bytes, answer: type[_T]) -> _T:
        try:
            return decode_json(content, answer)
        except ValueError as error:
            raise RemoteError(
                f"{self.url}{path}: not a valid response from a railwatch cluster service: {error}", 200
            ) from None

    def _request(self, method: str, path: str, body: bytes | None, headers: Mapping[str, str] = {}) -> bytes:
        where = self.url + path.partition("?")[0]
        try:
            response = request(method, self.url + path, body, TIMEOUT, self._config, extra_headers=headers)
        except UnreachableError as error:
            raise RemoteError(f"cannot reach {where}: {error}") from None
        except InvalidResponseError as error:
            raise RemoteError(f"{where}: {error}") from None
        if response.status == HTTPStatus.OK:
            return response.body
        status, cause = response.status, response.cause
        refused = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
        hint = "; see --client-config-file" if refused and "--admin-token-file" not in cause else ""
        raise RemoteError(f"{where}: {status} {cause or response.reason[:80]}{hint}", status, cause)
