"""Carries an operator's request to the agents of many hosts, and says what came of it on each."""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from pathlib import Path

import msgspec
from msgspec.structs import replace
from yarl import URL

from ...collectors.common.errors import CollectorError, InputError
from ..common.dates import date
from ..common.http import InvalidResponseError, UnreachableError, decode_json
from ..common.http_async import HttpClient, open_client
from ..health.admin import (
    TOKEN_HEADER,
    AdminRequest,
    EndMaintenance,
    HostResult,
    Readmit,
    Results,
    StartMaintenance,
)
from ..health.maintenance import Maintenance
from ..history.history import History
from ..history.records import HostHistory, Release
from ..settings.cluster import ClusterSettings
from ..settings.credentials.client import ClientCredentials
from ..web.admin import AdminTokens, read_tokens
from .client import MAX_ANSWER_BYTES
from .maintenance import Pending
from .pacing import Turns
from .registry import TargetRegistry
from .state import ClusterState

_TIMEOUT = 20.0  # for all hosts together, so that the command still waits when the answer comes
_COPY_TIMEOUT, _COPY_POLL = 5.0, 0.1
_AT_ONCE = 128
_PERIOD, _RETRY = 1.0, 60.0

_log = logging.getLogger(__name__)


class FleetAdmin:
    """`save` writes the state file, and says whether that worked. Raises InputError for bad token files."""

    def __init__(
        self,
        fleet: ClusterState,
        registry: TargetRegistry,
        credentials: ClientCredentials,
        settings: ClusterSettings,
        save: Callable[[], Awaitable[bool]],
        history: History,
    ) -> None:
        self.tokens = AdminTokens(settings.admin_token_file)
        self._fleet, self._registry, self._credentials, self._save = fleet, registry, credentials, save
        self._history = history
        self._agents_token_file = path = settings.agent_admin_token_file
        if path and not set(read_tokens(path)).isdisjoint(self.tokens.current):
            raise InputError(
                "--agent-admin-token-file has a token of --admin-token-file, which every node could then use"
            )
        self._turns = Turns()
        self._tried: dict[str, float] = {}  # when each host's pending change was last sent

    async def carry_out(self, request: AdminRequest) -> Results:
        if not request.hosts:
            raise InputError("hosts: name at least one")
        hosts, known = list(dict.fromkeys(request.hosts)), self._known_hosts()
        up = self._registry.answering()
        async with open_client() as http:
            agents = _Agents(http, self._credentials, self._agents_token_file, up)
            results = await asyncio.gather(*(self._on_host(agents, h, request, h in known) for h in hosts))
        pending = self._fleet.maintenance.pending
        if any(host in pending for host in hosts) and not await self._save():
            note = "a restart would forget this: the cluster service cannot write its state file"
            results = [
                HostResult(e.host, False, (*e.details, note)) if e.host in pending else e for e in results
            ]
        for each in results:
            _log.info("%s on %s: %s", request.path, each.host, "; ".join(each.details))
        return Results(results=tuple(results))

    async def run(self) -> None:
        """Ends maintenance that is over, and hands pending changes to the agents that have come back."""
        maintenance = self._fleet.maintenance
        while True:
            await asyncio.sleep(_PERIOD)
            maintenance.expire(time.time())
            waiting = maintenance.pending.keys() | (releases := self._pending_releases())
            up, now = self._registry.answering() if waiting else {}, time.monotonic()
            self._tried = {host: at for host, at in self._tried.items() if host in up and now - at < _RETRY}
            if due := (waiting & up.keys()) - self._tried.keys():
                self._tried |= dict.fromkeys(due, now)
                async with open_client() as http:
                    agents = _Agents(http, self._credentials, self._agents_token_file, up)
                    await asyncio.gather(
                        *(self._deliver(agents, host) for host in due),
                        *(_hand_on(agents, releases[host]) for host in due & releases.keys()),
                    )

    def _pending_releases(self) -> dict[str, Release]:
        latest = (each.release for each in self._history.hosts.values())
        return {each.host: each for each in latest if each and each.awaits_agent}

    async def _on_host(self, agents: "_Agents", host: str, request: AdminRequest, known: bool) -> HostResult:
        async with self._turns.take():  # or a change to every host would hold up the scheduler's requests
            pass
        if not known:
            return HostResult(host, False, ("the cluster service knows no such host",))
        if isinstance(request, StartMaintenance):
            return await self._start_maintenance(agents, host, request)
        if isinstance(request, EndMaintenance):
            return await self._end_maintenance(agents, host)
        if isinstance(request, Readmit):
            return await self._readmit(agents, host, request)
        try:
            return await agents.send(host, request)
        except CollectorError as error:
            return HostResult(host, False, (str(error),))

    async def _start_maintenance(self, agents: "_Agents", host: str, request: StartMaintenance) -> HostResult:
        maintenance, now = self._fleet.maintenance, round(time.time(), 3)
        earlier, until = maintenance.of_operator(host), now + request.seconds
        maintenance.set_pending(
            host, Pending(now, Maintenance(request.reason, earlier.since if earlier else now, until))
        )
        trouble = await self._deliver(agents, host)
        notes = [f"only this cluster service knows, as {trouble}"] if trouble else []
        return HostResult(host, True, (f"in maintenance until {date(until)}", *notes))

    async def _end_maintenance(self, agents: "_Agents", host: str) -> HostResult:
        maintenance = self._fleet.maintenance
        details = ["maintenance has ended" if maintenance.of_operator(host) else "was not in maintenance"]
        maintenance.set_pending(host, Pending(time.time(), None))
        if trouble := await self._deliver(agents, host):
            if maintenance.of_operator(host):
                return HostResult(host, False, (f"still in maintenance, as {trouble}",))
            details.append(f"only this cluster service knows, as {trouble}")
        if other := maintenance.current.get(host):
            details.append(f"{other.source} keeps it in maintenance: {other.reason}")
        return HostResult(host, True, tuple(details))

    async def _readmit(self, agents: "_Agents", host: str, request: Readmit) -> HostResult:
        """The agent's history is the place for it, as every replica copies that."""
        history, details = self._history, ["readmitted"]
        before = history.hosts.get(host, HostHistory()).release
        try:
            result = await agents.send(host, request)
            if not result.ok:
                return result
            details = list(result.details)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_COPY_TIMEOUT):
                    while history.hosts.get(host, HostHistory()).release == before:  # noqa: ASYNC110
                        await asyncio.sleep(_COPY_POLL)
        except CollectorError as error:
            now = round(time.time(), 3)
            # The history is served to anyone, and only an agent knows whether it may name users.
            _log.info("%s is readmitted by %r", host, request.user)
            history.add(Release(host=host, time=now, reason=request.reason, awaits_agent=True))
            await history.flush()
            details.append(f"only this cluster service knows, as {error}")
            if history.saved is False:
                note = "a restart would forget this: the cluster service cannot write its history"
                return HostResult(host, False, (*details, note))
        if (waits := self._fleet.readmissions.listing(time.time()).get(host)) and waits.verify:
            details.append(f"it still waits for a test: {waits.verify}")
        return HostResult(host, True, tuple(details))

    async def _deliver(self, agents: "_Agents", host: str) -> str:
        """Returns why the agent has not taken the host's pending change, if there is one."""
        maintenance = self._fleet.maintenance
        if not (pending := maintenance.pending.get(host)):
            return ""
        request: AdminRequest = EndMaintenance()
        if (wanted := pending.maintenance) and (seconds := (wanted.until or 0) - time.time()) > 0:
            request = StartMaintenance(reason=wanted.reason, seconds=seconds, since=wanted.since)
        self._tried[host] = time.monotonic()
        try:
            result = await agents.send(host, request)
            if not result.ok:
                raise InvalidResponseError(f"its agent says: {'; '.join(result.details)}")
        except UnreachableError as error:
            return str(error)
        except InvalidResponseError as error:
            if not wanted and maintenance.pending.get(host) is pending:
                maintenance.set_pending(host, None)  # the agent's own metric would contradict ours
            return str(error)
        maintenance.delivered(host, pending)
        return ""

    def _known_hosts(self) -> set[str]:
        """A node may have been off since before this service first started."""
        fleet = self._fleet
        unheard = [URL(each.url).host or "" for each in self._registry.agents.values() if not each.host]
        return {*unheard, *(address.partition(".")[0] for address in unheard)}.union(
            self._registry.urls(),
            fleet.fabric.hosts,
            fleet.maintenance.current,
            *fleet.scheduler_nodes.values(),
        )


async def _hand_on(agents: "_Agents", release: Release) -> None:
    """The agent's record has the same time, so its copy replaces ours. Until then it is sent again."""
    with contextlib.suppress(CollectorError):
        await agents.send(release.host, Readmit(reason=release.reason, since=release.time))


class _Agents:
    """One round of requests."""

    def __init__(
        self, http: HttpClient, credentials: ClientCredentials, token_file: Path | None, urls: dict[str, str]
    ) -> None:
        self._http, self._credentials, self._token_file, self._urls = http, credentials, token_file, urls
        self._limit = asyncio.Semaphore(_AT_ONCE)
        self._deadline = time.monotonic() + _TIMEOUT

    async def send(self, host: str, request: AdminRequest) -> HostResult:
        """Raises UnreachableError or InvalidResponseError."""
        if host not in self._urls:
            raise UnreachableError("its agent is silent")
        body = msgspec.json.encode(replace(request, hosts=(host,)))
        async with self._limit:
            try:
                response = await self._http.request(
                    "POST",
                    self._urls[host] + request.path,
                    self._credentials.config,
                    self._deadline - time.monotonic(),
                    headers={TOKEN_HEADER: self._token},
                    max_bytes=MAX_ANSWER_BYTES,
                    data=body,
                )
            except UnreachableError as error:
                raise UnreachableError(f"its agent did not confirm it: {error}") from None
        if response.status == HTTPStatus.NOT_FOUND:
            raise InvalidResponseError("its agent runs without --admin-token-file")
        if response.status != HTTPStatus.OK:
            raise InvalidResponseError(f"its agent refuses: {response.cause or response.status}")
        try:
            (result,) = decode_json(response.body, Results).results
        except ValueError as error:
            raise InvalidResponseError(f"its agent's answer is not valid: {error}") from None
        return replace(result, host=host)

    @functools.cached_property
    def _token(self) -> str:
        if not self._token_file:
            raise InvalidResponseError("the cluster service runs without --agent-admin-token-file")
        try:
            return read_tokens(self._token_file)[0].decode()
        except InputError:
            raise InvalidResponseError("--agent-admin-token-file holds no token") from None
