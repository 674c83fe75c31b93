"""Ask the cluster service from a command: one request, JSON both ways.

It connects straight to the address that was typed. HTTP_PROXY, which on a cluster's nodes is meant for the
internet, is not consulted, and no redirect is followed.
"""

import http.client
import socket
import ssl
import zlib
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, urlsplit

import msgspec

from ...collectors.common.errors import CollectorError, InputError
from ..common.redaction import shown
from ..settings import values
from ..settings.credentials.client import ClientCredentials, tls_trouble
from ..web.answers import cause_of_refusal, decode_json

DEFAULT_PORT = 9451
TIMEOUT = 30.0
MAX_BYTES = 128 << 20
_GZIP_CONTAINER = 31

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
        self._secure, self._host = parts.scheme == "https", str(parts.hostname)
        self._port = parts.port or (DEFAULT_PORT if bare else 443 if self._secure else 80)
        self._prefix = quote(parts.path.partition("/v1/")[0].rstrip("/"), safe="/%")
        authority = values.Address(self._host, self._port) if bare else parts.netloc
        self.url = f"{parts.scheme}://{authority}{self._prefix}"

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
            status, reason, content = self._exchange(method, self._prefix + path, body)
        except TimeoutError:
            raise RemoteError(f"{where}: no answer within {TIMEOUT:g} s") from None
        except ssl.SSLCertVerificationError as error:
            hint = "ca_file in --client-config-file, or SSL_CERT_FILE, names the CA to trust"
            raise RemoteError(f"{where}: {tls_trouble(error)}; {hint}") from None
        except OSError as error:
            raise RemoteError(
                f"cannot reach {where}: {tls_trouble(error) or error.strerror or error}"
            ) from None
        except (http.client.HTTPException, ValueError, zlib.error):
            raise RemoteError(f"{where}: no whole HTTP answer; check the host, port and scheme") from None
        if len(content) > MAX_BYTES:
            raise RemoteError(f"{where}: the answer is larger than {MAX_BYTES >> 20} MiB", status)
        if status != http.client.OK:
            cause = cause_of_refusal(content)
            hint = "; see --client-config-file" * (
                status in (http.client.UNAUTHORIZED, http.client.FORBIDDEN)
            )
            raise RemoteError(f"{where}: {status} {cause or reason[:80]}{hint}", status, cause)
        return content

    def _exchange(self, method: str, path: str, body: bytes | None) -> tuple[int, str, bytes]:
        connection = http.client.HTTPConnection(self._host, self._port, timeout=TIMEOUT)
        headers = {"Accept": "application/json", "Accept-Encoding": "gzip"} | self._config.headers(self.url)
        headers |= {"Content-Type": "application/json"} if body else {}
        try:
            if self._secure:
                connection.default_port, connection.sock = http.client.HTTPS_PORT, self._connect_with_tls()
            connection.request(method, path, body, headers)
            with connection.getresponse() as response:
                content = response.read(MAX_BYTES + 1)
                if response.length and len(content) <= MAX_BYTES:
                    raise http.client.IncompleteRead(content)
                if response.getheader("Content-Encoding") == "gzip":
                    content = zlib.decompressobj(_GZIP_CONTAINER).decompress(content, MAX_BYTES + 1)
                return response.status, response.reason, content
        finally:
            connection.close()

    def _connect_with_tls(self) -> ssl.SSLSocket:
        """HTTPSConnection cannot check a certificate against another name than the host's."""
        context = self._config.tls or ssl.create_default_context()
        with socket.create_connection((self._host, self._port), TIMEOUT) as plain:
            return context.wrap_socket(plain, server_hostname=self._config.server_name or self._host)
