"""Requests to the API server. lightkube supplies the credentials; its models are too big to decode.

Its client_adapter is not a documented interface, so pyproject.toml bounds its version.
"""

import asyncio
import contextlib
import logging
import re
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from datetime import UTC, datetime
from http import HTTPStatus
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
from .objects import OptionalResource, Wire

JSON = "application/json"
STRATEGIC_MERGE = "application/strategic-merge-patch+json"
_TIMEOUT = 10.0
_WATCH_SECONDS = 60  # a connection that has died in silence is given up soon after this
_PAGE = "200"  # small enough to decode between two of the scheduler's calls
_LONGEST_RETRY_AFTER = 300

T = TypeVar("T")
Kept = TypeVar("Kept")


class ApiError(Exception):
    def __init__(self, message: str, status: int | None = None, retry_after: int = 0) -> None:
        super().__init__(message)
        self.status = status  # None if there was no answer
        self.retry_after = max(0, min(retry_after, _LONGEST_RETRY_AFTER))  # seconds


class InvalidAnswerError(ApiError):
    pass


class _StatusDetails(Wire, frozen=True):
    retry_after_seconds: int = 0


class ApiStatus(Wire, frozen=True):
    message: str = ""
    code: int | None = None
    details: _StatusDetails = _StatusDetails()


class _PageMetadata(Wire, frozen=True):
    resource_version: str = ""
    next: str = msgspec.field(name="continue", default="")


class _Page(msgspec.Struct):
    metadata: _PageMetadata
    items: list[msgspec.Raw] | None = None


class _ServedResource(Wire, frozen=True):
    name: str


class _GroupVersion(Wire, frozen=True):
    resources: tuple[_ServedResource, ...] | None = None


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

    async def list(
        self,
        path: str,
        kind: type[T],
        keep: Callable[[T], Kept | None],
        query: Mapping[str, str] | None = None,
    ) -> tuple[list[Kept], str]:
        """What `keep` makes of each object, and the version of the list."""
        kept: list[Kept] = []
        query = {**(query or {}), "limit": _PAGE}
        while True:
            page = await self.get(path, _Page, query)
            kept += (each for raw in page.items or () if (each := keep(decode(raw, kind))) is not None)
            if not page.metadata.next:
                return kept, page.metadata.resource_version
            query["continue"] = page.metadata.next

    async def discover(self, resource: OptionalResource) -> str | None:
        """The path of the collection, if the server has it."""
        for version in resource.versions:
            path = f"/apis/{resource.group}/{version}"
            with _unless_absent():
                if _ServedResource(resource.name) in ((await self.get(path, _GroupVersion)).resources or ()):
                    return f"{path}/{resource.name}"
        return None

    async def delete(self, path: str) -> None:
        with _unless_absent():
            await self._exchange(self._client.build_request("DELETE", path), Wire)

    async def send(self, method: str, path: str, document: object, kind: type[T]) -> T:
        headers = {"Content-Type": STRATEGIC_MERGE if method == "PATCH" else JSON}
        content = msgspec.json.encode(document)
        return await self._exchange(
            self._client.build_request(method, path, content=content, headers=headers), kind
        )

    async def watch(
        self, path: str, query: Mapping[str, str], opened: Callable[[], None]
    ) -> AsyncGenerator[bytes, None]:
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
                opened()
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
        raise InvalidAnswerError(f"the API server's answer is not valid: {error}") from None


async def _check(response: httpx2.Response) -> None:
    if not response.is_success:
        try:
            message = decode(await response.aread(), ApiStatus).message
        except ApiError:
            message = ""
        seconds = response.headers.get("Retry-After", "")
        retry_after = int(seconds) if re.fullmatch("[0-9]{1,9}", seconds) else 0
        raise ApiError(message or f"HTTP status {response.status_code}", response.status_code, retry_after)


@contextlib.contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise


@contextlib.contextmanager
def _as_api_errors() -> Iterator[None]:
    try:
        yield
    except (httpx2.HTTPError, OSError, ConfigError) as error:
        raise ApiError(f"no answer from the API server: {str(error) or type(error).__name__}") from None
