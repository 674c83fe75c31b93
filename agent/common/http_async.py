"""The async HTTP client. A request has a deadline, and its answer a limit on its size."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult

from ..version import VERSION
from .http import (
    MAX_BYTES,
    ClientConfig,
    InvalidResponseError,
    Response,
    UnreachableError,
    check_size,
    is_https,
    tls_trouble,
)

_LOOKUPS_AT_ONCE = 16


class HttpClient:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    async def request(
        self,
        method: str,
        url: str,
        config: ClientConfig,
        seconds: float,
        *,
        headers: Mapping[str, str] = {},
        max_bytes: int = MAX_BYTES,
        **options: Any,
    ) -> Response:
        """`options` are aiohttp's `params` and `data`. Raises UnreachableError or InvalidResponseError."""
        options |= {"headers": {**config.headers(url), **headers}, "allow_redirects": False}
        if config.tls and is_https(url):
            options |= {"ssl": config.tls, "server_hostname": config.server_name}
        try:
            async with asyncio.timeout(seconds), self._session.request(method, url, **options) as response:
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    check_size(max(len(body), response.content_length or 0), max_bytes)
                return Response(response.status, response.reason or "", bytes(body))
        except TimeoutError:
            raise UnreachableError("no whole answer in time") from None
        except aiohttp.ClientResponseError:  # not its own words, which hold the request's headers
            raise InvalidResponseError("its answer is not HTTP") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise UnreachableError(_cause(error)) from None


@contextlib.asynccontextmanager
async def open_client(unix_socket: str | None = None) -> AsyncIterator[HttpClient]:
    resolver = _Resolver()
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(resolver.close)
        session = aiohttp.ClientSession(
            connector=aiohttp.UnixConnector(unix_socket)
            if unix_socket
            else aiohttp.TCPConnector(limit=0, resolver=resolver),
            timeout=aiohttp.ClientTimeout(),  # each request has its own
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,  # so that the limit on an answer's size is a limit on memory
            headers={"User-Agent": f"railwatch/{VERSION}", "Accept-Encoding": "identity"},
        )
        yield HttpClient(await stack.enter_async_context(session))


class _Resolver(AbstractResolver):
    """aiohttp's own uses the loop's threads, so a dead name server would hold up /metrics and the files."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_LOOKUPS_AT_ONCE, "resolver")

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        found = await asyncio.get_running_loop().run_in_executor(
            self._threads, socket.getaddrinfo, host, port, family, socket.SOCK_STREAM
        )
        return [
            ResolveResult(hostname=host, host=str(address[0]), port=port, family=kind, proto=proto, flags=0)
            for kind, _, proto, _, address in found
        ]

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _cause(error: Exception) -> str:
    if trouble := tls_trouble(error):
        return trouble
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name does not resolve"
    if isinstance(error, OSError) and error.errno and not isinstance(error, aiohttp.ClientSSLError):
        return os.strerror(error.errno).lower()
    if isinstance(error, aiohttp.ClientConnectorError):
        return "it hung up in the TLS handshake"
    return str(error) or type(error).__name__
