"""Calling agents: with the service's credentials, within a time, and for an answer of bounded size."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult

from ..settings.credentials.client import ClientCredentials, tls_trouble
from ..version import VERSION
from .answers import MAX_ANSWER_BYTES, InvalidResponseError

_LOOKUPS_AT_ONCE = 16


class UnreachableError(Exception):
    """No answer came."""


class AgentClient:
    def __init__(self, session: aiohttp.ClientSession, caller: ClientCredentials) -> None:
        self._session, self._caller = session, caller

    async def get(self, agent_url: str, path: str, query: Mapping[str, str], seconds: float) -> bytes | None:
        """None for 304. The time covers the body too. Raises SilenceError or NonsenseError."""
        options = self._caller.config.request_options(agent_url)
        try:
            async with (
                asyncio.timeout(seconds),
                self._session.get(agent_url + path, params=query, **options) as response,
            ):
                if response.status == HTTPStatus.NOT_MODIFIED:
                    return None
                if response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                    raise InvalidResponseError(
                        f"{path} answered {response.status}; check --client-config-file"
                    )
                if response.status != HTTPStatus.OK:
                    busy = response.status >= 500 or response.status == HTTPStatus.TOO_MANY_REQUESTS
                    raise (UnreachableError if busy else InvalidResponseError)(
                        f"{path} answered {response.status}"
                    )
                return await _bounded_body(response)
        except TimeoutError:
            raise UnreachableError("no whole answer in time") from None
        except aiohttp.ClientResponseError:
            raise InvalidResponseError("its answer is not HTTP") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise UnreachableError(_cause(error)) from None


@contextlib.asynccontextmanager
async def open_client(caller: ClientCredentials) -> AsyncIterator[AgentClient]:
    resolver = _Resolver()
    try:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, resolver=resolver),
            timeout=aiohttp.ClientTimeout(),  # each request has its own
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,  # so that the limit on an answer's size is a limit on memory
            headers={"User-Agent": f"railwatch/{VERSION}", "Accept-Encoding": "identity"},
        ) as session:
            yield AgentClient(session, caller)
    finally:
        await resolver.close()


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


async def _bounded_body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if max(len(body), response.content_length or 0) > MAX_ANSWER_BYTES:
            raise InvalidResponseError(f"its answer is larger than {MAX_ANSWER_BYTES >> 20} MiB")
    return bytes(body)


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
