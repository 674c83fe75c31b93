"""What a drill sees: the cluster service, Alertmanager and Prometheus, through their public APIs."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar

import msgspec

from ...collectors.common.errors import CollectorError
from ..cluster.documents import Agents, FleetFinding, FleetReport
from ..common.http import ClientConfig, decode_json
from ..common.http_async import HttpClient, open_client
from ..common.redaction import redacted
from ..placement.cluster.document import FleetPlacement, NodeScore, Scores
from ..placement.cluster.request import FleetRequest
from ..protocol import TOKEN_HEADER
from ..settings.credentials.client import ClientCredentials
from ..web.responses import JSON
from .pager import Alert, Pager

_TIMEOUT = 20.0
_NO_CREDENTIALS = ClientConfig()  # the client configuration is for railwatch's own services alone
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


class _Silence(msgspec.Struct):
    id: str = msgspec.field(name="silenceID")


class Observer:
    """All the drills that run side by side share its polls. Its requests raise CollectorError."""

    def __init__(
        self, client: HttpClient, urls: Urls, pager: Pager, period: float, credentials: ClientCredentials
    ) -> None:
        self.urls, self.pager = urls, pager
        self._client, self._period, self._credentials = client, period, credentials
        self._next: asyncio.Task[ObservedState] | None = None

    async def observe(self) -> ObservedState:
        if not self._next or self._next.done():
            self._next = asyncio.create_task(self._poll())
        return await asyncio.shield(self._next)

    async def aclose(self) -> None:
        if self._next:
            self._next.cancel()
            await asyncio.wait([self._next])

    async def replacement(self, host: NodeScore, partner: str) -> str | None:
        """Where the placer would move the host's part of a job that it runs with `partner`."""
        wanted = FleetRequest(gpus=2 * host.gpus, repair=(host.host, partner))
        placed = await self._from_cluster("/v1/placements", FleetPlacement, wanted)
        if not placed.repair:
            return None
        return next((move.new for move in placed.repair.replacements if move.old == host.host), None)

    async def has_result(self, query: str, host: str) -> bool:
        params = {"query": query.replace(_HOST, json.dumps(host, ensure_ascii=False))}
        url = f"{self.urls.prometheus}/api/v1/query"
        body = await self._send("GET", url, _NO_CREDENTIALS, params=params)
        return bool(_decode(url, body, _QueryResponse).data.result)

    async def agent_of(self, host: str) -> str:
        agents = (await self._from_cluster("/v1/agents", Agents)).agents
        # An agent that was refused may claim the name too, and must not be sent the token.
        urls = [agent.url for agent in agents if agent.host == host and agent.state == "up"]
        if not urls:
            raise CollectorError(f"no agent of {host} answers the cluster service")
        return urls[0]

    async def send_drill(self, method: str, url: str, token: str, body: bytes | None = None) -> None:
        headers = {"Content-Type": JSON, TOKEN_HEADER: token}
        await self._send(method, url, self._credentials.config, headers=headers, data=body)

    async def silence(self, alert: Alert, seconds: float) -> str:
        """Returns the silence's id."""
        now, url = datetime.now(UTC), f"{self.urls.alertmanager}/api/v2/silences"
        silence = {
            "matchers": [
                {"name": name, "value": value, "isRegex": False} for name, value in alert.labels.items()
            ],
            "startsAt": now,
            "endsAt": now + timedelta(seconds=seconds),
            "createdBy": "railwatch",
            "comment": "a drill",
        }
        headers, data = {"Content-Type": JSON}, msgspec.json.encode(silence)
        return _decode(
            url, await self._send("POST", url, _NO_CREDENTIALS, headers=headers, data=data), _Silence
        ).id

    async def end_silence(self, silence: str) -> None:
        await self._send("DELETE", f"{self.urls.alertmanager}/api/v2/silence/{silence}", _NO_CREDENTIALS)

    async def _from_cluster(self, path: str, kind: type[_T], request: FleetRequest | None = None) -> _T:
        method, data = ("POST", msgspec.json.encode(request)) if request else ("GET", None)
        url, config = self.urls.cluster + path, self._credentials.config
        body = await self._send(method, url, config, headers={"Content-Type": JSON}, data=data)
        return _decode(url, body, kind)

    async def _send(self, method: str, url: str, config: ClientConfig, **options: Any) -> bytes:
        try:
            response = await self._client.request(method, url, config, _TIMEOUT, **options)
        except CollectorError as error:
            raise CollectorError(redacted(f"{url}: {error}")) from None
        if response.status != HTTPStatus.OK:
            cause = response.cause or f"status {response.status}"
            raise RequestRejectedError(response.status, f"{redacted(url)}: {cause}")
        return response.body

    async def _poll(self) -> ObservedState:
        await asyncio.sleep(self._period)
        alerts: list[Alert] = []
        try:
            if self.urls.alertmanager:
                url = f"{self.urls.alertmanager}/api/v2/alerts"
                body = await self._send("GET", url, _NO_CREDENTIALS, params=_RAILWATCH_ALERTS)
                alerts = _decode(url, body, list[Alert])
                if not self.pager.webhook:
                    self.pager.take(alerts)
            report = await self._from_cluster("/v1/findings", FleetReport)
            scores = await self._from_cluster("/v1/scores", Scores)
        except CollectorError as error:
            return ObservedState(time.monotonic(), error=str(error))
        by_host = {score.host: score for score in scores.hosts}
        return ObservedState(time.monotonic(), report.findings, by_host, tuple(alerts))


@contextlib.asynccontextmanager
async def observing(
    urls: Urls, pager: Pager, period: float, credentials: ClientCredentials
) -> AsyncIterator[Observer]:
    async with open_client() as client:
        with credentials.watched():
            async with contextlib.aclosing(Observer(client, urls, pager, period, credentials)) as observer:
                yield observer


def _decode(url: str, body: bytes, kind: type[_T]) -> _T:
    try:
        return decode_json(body, kind)
    except ValueError as error:
        raise CollectorError(f"{redacted(url)}: not the answer that was expected: {error}") from None
