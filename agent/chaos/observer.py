"""What a drill sees: the cluster service, Alertmanager and Prometheus, through their public APIs."""

import asyncio
import json
import time
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar

import aiohttp
import msgspec

from ...collectors.common.errors import CollectorError
from ..cluster.documents import Agents, FleetFinding, FleetReport
from ..common.redaction import redacted
from ..placement.cluster.document import FleetPlacement, NodeScore, Scores
from ..placement.cluster.request import FleetRequest
from ..protocol import TOKEN_HEADER
from ..settings.credentials.client import ClientConfig, ClientCredentials, tls_trouble
from ..web.answers import cause_of_refusal, decode_json
from ..web.responses import JSON
from .pager import Alert, Pager

_TIMEOUT = aiohttp.ClientTimeout(20)
_RAILWATCH_ALERTS = {"filter": 'alertname=~"Railwatch.+"'}
_HOST = "$host"

_T = TypeVar("_T")


class RequestRejectedError(CollectorError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Urls(NamedTuple):
    cluster: str
    alertmanager: str | None = None
    prometheus: str | None = None


class ObservedState(NamedTuple):
    """One poll. While the cluster service or Alertmanager does not answer, `error` says so."""

    time: float
    findings: tuple[FleetFinding, ...] = ()
    scores: dict[str, NodeScore] = {}
    alerts: tuple[Alert, ...] = ()  # inhibited and silenced ones too
    error: str = ""


class _QueryData(msgspec.Struct):
    result: list[Any]


class _QueryResponse(msgspec.Struct):
    data: _QueryData


class Observer:
    """All the drills that run side by side share its polls. Its requests raise CollectorError."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        urls: Urls,
        pager: Pager,
        period: float,
        credentials: ClientCredentials,
    ) -> None:
        self.urls, self.pager = urls, pager
        self._session = session
        self._period = period
        self._credentials = credentials
        self._next: asyncio.Task[ObservedState] | None = None

    async def observe(self) -> ObservedState:
        if not self._next or self._next.done():
            self._next = asyncio.create_task(self._poll())
        return await asyncio.shield(self._next)

    async def close(self) -> None:
        if self._next:
            self._next.cancel()
            await asyncio.wait([self._next])

    async def replacement(self, host: NodeScore, partner: str) -> str | None:
        """Where the placer would move the host's part of a job that it runs with `partner`."""
        wanted = FleetRequest(gpus=2 * host.gpus, repair=(host.host, partner))
        body = msgspec.json.encode(wanted)
        placed = await self._request_json(
            "POST", f"{self.urls.cluster}/v1/placements", FleetPlacement, data=body
        )
        if not placed.repair:
            return None
        return next((move.new for move in placed.repair.replacements if move.old == host.host), None)

    async def has_result(self, query: str, host: str) -> bool:
        params = {"query": query.replace(_HOST, json.dumps(host, ensure_ascii=False))}
        answer = await self._request_json(
            "GET",
            f"{self.urls.prometheus}/api/v1/query",
            _QueryResponse,
            with_credentials=False,
            params=params,
        )
        return bool(answer.data.result)

    async def agent_of(self, host: str) -> str:
        agents = (await self._request_json("GET", f"{self.urls.cluster}/v1/agents", Agents)).agents
        # An agent that was refused may claim the name too, and must not be sent the token.
        urls = [agent.url for agent in agents if agent.host == host and agent.state == "up"]
        if not urls:
            raise CollectorError(f"no agent of {host} answers the cluster service")
        return urls[0]

    async def _request_json(self, method: str, url: str, kind: type[_T], **options: Any) -> _T:
        body = await self.send(method, url, **options)
        try:
            return decode_json(body, kind)
        except ValueError as error:
            raise CollectorError(f"{redacted(url)}: not the answer that was expected: {error}") from None

    async def send(
        self,
        method: str,
        url: str,
        token: str | None = None,
        *,
        with_credentials: bool = True,
        **options: Any,
    ) -> bytes:
        """The client configuration is for railwatch's own services alone."""
        options |= (self._credentials.config if with_credentials else ClientConfig()).request_options(url)
        options["headers"]["Content-Type"] = JSON
        if token:
            options["headers"][TOKEN_HEADER] = token
        try:
            async with self._session.request(method, url, timeout=_TIMEOUT, **options) as response:
                body = await response.read()
        except (aiohttp.ClientError, TimeoutError, UnicodeError) as error:
            # Not the error's own words, which can hold the request's headers.
            cause = tls_trouble(error) or (error.strerror if isinstance(error, OSError) else None)
            raise CollectorError(f"{redacted(url)}: {cause or type(error).__name__}") from None
        if response.status != HTTPStatus.OK:
            cause = cause_of_refusal(body) or f"status {response.status}"
            raise RequestRejectedError(response.status, f"{redacted(url)}: {cause}")
        return body

    async def _poll(self) -> ObservedState:
        await asyncio.sleep(self._period)
        cluster, alertmanager, _ = self.urls
        alerts: list[Alert] = []
        try:
            if alertmanager:
                alerts = await self._request_json(
                    "GET",
                    f"{alertmanager}/api/v2/alerts",
                    list[Alert],
                    with_credentials=False,
                    params=_RAILWATCH_ALERTS,
                )
                if not self.pager.webhook:
                    self.pager.take(alerts)
            report = await self._request_json("GET", f"{cluster}/v1/findings", FleetReport)
            scores = await self._request_json("GET", f"{cluster}/v1/scores", Scores)
        except CollectorError as error:
            return ObservedState(time.monotonic(), error=str(error))
        by_host = {score.host: score for score in scores.hosts}
        return ObservedState(time.monotonic(), report.findings, by_host, tuple(alerts))
