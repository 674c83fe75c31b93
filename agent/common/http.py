"""The blocking HTTP client, and what it shares with the async one. Without aiohttp, a command starts quickly.

Neither client follows a redirect, so credentials go only where they were meant to. Neither consults
HTTP_PROXY, which on a cluster's nodes is meant for the internet.
"""

import http.client
import socket
import ssl
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit, urlunsplit

import msgspec

from ...collectors.common.errors import CollectorError
from .validation import describe
from .value_count import check_value_count

MAX_BYTES = 128 << 20
_MOST_VALUES = 4_000_000
_LONGEST_CAUSE = 400
_GZIP_CONTAINER = 31

_T = TypeVar("_T")


class UnreachableError(CollectorError):
    """No answer came."""


class InvalidResponseError(CollectorError):
    """An answer came, and cannot be used."""


@dataclass(frozen=True, kw_only=True)
class ClientConfig:
    tls: ssl.SSLContext | None = None
    server_name: str | None = None
    authorization: str | None = field(default=None, repr=False)

    @property
    def scheme(self) -> str:
        """For an address that names none."""
        return "https" if self.tls else "http"

    def headers(self, url: str) -> dict[str, str]:
        """Whoever has set up TLS does not mean a password to travel without it."""
        exposed = self.tls and not is_https(url)
        return {"Authorization": self.authorization} if self.authorization and not exposed else {}


class _ErrorBody(msgspec.Struct):
    error: str


class Response(NamedTuple):
    status: int
    reason: str
    body: bytes

    @property
    def cause(self) -> str:
        """The `error` that railwatch and Prometheus both give, or nothing."""
        try:
            return decode_json(self.body, _ErrorBody).error[:_LONGEST_CAUSE]
        except ValueError:
            return ""


def request(
    method: str,
    url: str,
    body: bytes | None,
    seconds: float,
    config: ClientConfig,
    connected: socket.socket | None = None,
    extra_headers: Mapping[str, str] = {},
) -> Response:
    """Over `connected`, if that is given. Raises UnreachableError or InvalidResponseError."""
    parts = urlsplit(url)
    host, default_port = str(parts.hostname), 443 if is_https(url) else 80
    connection = http.client.HTTPConnection(host, parts.port or default_port, timeout=seconds)
    connection.sock, connection.default_port = connected, default_port
    headers = {
        "Accept": "application/json",
        "Accept-Encoding": "gzip",
        **config.headers(url),
        **extra_headers,
    }
    if body:
        headers["Content-Type"] = "application/json"
    try:
        if is_https(url):  # HTTPSConnection cannot check a certificate against another name than the host's
            context = config.tls or ssl.create_default_context()
            with socket.create_connection((host, connection.port), seconds) as plain:
                connection.sock = context.wrap_socket(plain, server_hostname=config.server_name or host)
        connection.request(method, urlunsplit(("", "", parts.path, parts.query, "")), body, headers)
        with connection.getresponse() as response:
            return Response(response.status, response.reason, _read(response))
    except TimeoutError:
        raise UnreachableError(f"no answer within {seconds:g} s") from None
    except ssl.SSLCertVerificationError as error:
        hint = "ca_file in --client-config-file, or SSL_CERT_FILE, names the CA to trust"
        raise InvalidResponseError(f"{tls_trouble(error)}; {hint}") from None
    except OSError as error:
        raise UnreachableError(tls_trouble(error) or error.strerror or str(error)) from None
    except (http.client.HTTPException, ValueError, zlib.error):
        raise InvalidResponseError("no whole HTTP answer; check the host, port and scheme") from None
    finally:
        connection.close()


def _read(response: http.client.HTTPResponse) -> bytes:
    content = response.read(MAX_BYTES + 1)
    check_size(len(content), MAX_BYTES)
    if response.length:
        raise http.client.IncompleteRead(content)
    if response.getheader("Content-Encoding") == "gzip":
        content = zlib.decompressobj(_GZIP_CONTAINER).decompress(content, MAX_BYTES + 1)
        check_size(len(content), MAX_BYTES)
    return content


def check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise InvalidResponseError(f"its answer is larger than {max_bytes >> 20} MiB")


def decode_json(content: bytes | msgspec.Raw, kind: type[_T]) -> _T:
    """Raises ValueError, whatever is wrong with it."""
    if isinstance(content, bytes):  # a Raw is part of a document that has been counted
        check_value_count(content, _MOST_VALUES)
    try:
        return msgspec.json.decode(content, type=kind)
    except msgspec.DecodeError as error:
        raise ValueError(describe(error)) from None
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def is_https(url: str) -> bool:
    return url.lower().startswith("https:")


def tls_trouble(error: BaseException) -> str | None:
    """In a user's words, if it is TLS that failed. aiohttp's errors have Python's as their cause."""
    for each in (error.__cause__, error):
        if isinstance(each, ssl.SSLCertVerificationError) and hasattr(each, "verify_message"):
            return f"its certificate is not trusted: {each.verify_message.rstrip('.')}"
        if isinstance(each, ssl.SSLError) and (reason := getattr(each, "reason", None)):
            plain = reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
            return "it does not speak TLS" if plain else f"TLS failed: {reason.lower().replace('_', ' ')}"
    return None
