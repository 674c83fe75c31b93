"""Requests to the API server. lightkube supplies the credentials; its models are too big to decode.

Its client_adapter is not a documented interface, so pyproject.toml bounds its version.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

import httpx2
import msgspec
import yaml
from lightkube import ConfigError, KubeConfig
from lightkube.config.client_adapter import AsyncClient, ConnectionParams

from .....collectors.common.errors import InputError
from ....common.http import decode_json
from ....settings.schedulers import IN_CLUSTER
from ....version import VERSION

JSON = "application/json"
STRATEGIC_MERGE = "application/strategic-merge-patch+json"
_TIMEOUT = 10.0
_WATCH_SECONDS = 60  # a connection that has died in silence is given up soon after this

T = TypeVar("T")


class ApiError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status  # None if there was no answer


class ApiStatus(msgspec.Struct, frozen=True):
    message: str = ""
    code: int | None = None


def timestamp(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"


class KubernetesClient:
    def __init__(self, kubeconfig: Path) -> None:
        try:
            in_cluster = str(kubeconfig) == IN_CLUSTER
            config = (
                KubeConfig.from_service_account() if in_cluster else KubeConfig.from_file(kubeconfig)
            ).get()
            if config is None:
                raise ConfigError("it has no current-context")
            self._client = AsyncClient(config, ConnectionParams(httpx2.Timeout(_TIMEOUT), trust_env=False))
        except Exception as error:  # lightkube does not validate, so a bad file can raise anything
            raise InputError(f"--kubeconfig {kubeconfig}: {_cause(error)}") from None
        self.namespace = config.namespace.strip()
        self._client.headers["User-Agent"] = f"railwatch/{VERSION}"  # which also names the fields' manager
        logging.getLogger("httpx2").setLevel(logging.WARNING)

    async def get(self, path: str, kind: type[T], query: Mapping[str, str] | None = None) -> T:
        return await self._exchange(self._client.build_request("GET", path, params=query), kind)

    async def send(self, method: str, path: str, document: object, kind: type[T]) -> T:
        headers = {"Content-Type": STRATEGIC_MERGE if method == "PATCH" else JSON}
        content = msgspec.json.encode(document)
        return await self._exchange(
            self._client.build_request(method, path, content=content, headers=headers), kind
        )

    async def watch(self, path: str, query: Mapping[str, str]) -> AsyncGenerator[bytes, None]:
        """One event at a time, until the server ends the watch."""
        query = {
            **query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        timeout = httpx2.Timeout(_TIMEOUT, read=_WATCH_SECONDS + _TIMEOUT)
        with _as_api_errors():
            async with self._client.stream("GET", path, params=query, timeout=timeout) as response:
                await _check(response)
                rest = b""
                # Not aiter_lines, which also splits at U+0085 and U+2028 inside an annotation.
                async for chunk in response.aiter_bytes():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in lines:
                        yield line

    async def _exchange(self, request: httpx2.Request, kind: type[T]) -> T:
        with _as_api_errors():
            async with asyncio.timeout(3 * _TIMEOUT):  # the client's own timeout starts anew with each byte
                response = await self._client.send(request)
            await _check(response)
        return decode(response.content, kind)


def _cause(error: Exception) -> str:
    if isinstance(error, ConfigError | OSError | UnicodeError):
        return " ".join(str(error).split())
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1} is not valid YAML"  # its own words may quote a token
    return "expected clusters, users and contexts, as kubectl writes them"


def decode(content: bytes | msgspec.Raw, kind: type[T]) -> T:
    try:
        return decode_json(content, kind)
    except ValueError as error:
        raise ApiError(f"the API server's answer makes no sense: {error}") from None


async def _check(response: httpx2.Response) -> None:
    if not response.is_success:
        try:
            message = decode(await response.aread(), ApiStatus).message
        except ApiError:
            message = ""
        raise ApiError(message or f"HTTP status {response.status_code}", response.status_code)


@contextlib.contextmanager
def _as_api_errors() -> Iterator[None]:
    try:
        yield
    except (httpx2.HTTPError, OSError, ConfigError) as error:
        raise ApiError(f"no answer from the API server: {str(error) or type(error).__name__}") from None
