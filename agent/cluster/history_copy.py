"""Copies each agent's history, from where the last copy ended."""

import asyncio
import logging
from collections.abc import Mapping

from msgspec.structs import replace

from ..common.http import InvalidResponseError, UnreachableError, decode_json
from ..health.maintenance import Maintenance, MaintenanceSource
from ..history.history import History
from ..history.records import Excuse, HostHistory, Incident, Page
from .client import AgentClient
from .registry import Agent, TargetRegistry
from .state import ClusterState

_PERIOD, _RETRY_PERIOD = 0.25, 10.0
_FORGOTTEN = "forgotten"  # in place of a cursor
_AT_ONCE = 8
_MOST_PAGES = 400  # in one go. An agent's history takes fewer

_log = logging.getLogger(__name__)


class HistoryCopier:
    def __init__(
        self, history: History, registry: TargetRegistry, fleet: ClusterState, timeout: float
    ) -> None:
        self._history, self._registry, self._fleet, self._timeout = history, registry, fleet, timeout
        self._copying: set[str] = set()
        self._tried: set[str] = set()
        self._failing: set[str] = set()
        self._planned: Mapping[str, Maintenance] = {}
        self._anew: set[str] = set()  # hosts that are to be copied from the start

    def untried(self) -> int:
        """Hosts whose past is still to come. Without it, a repeat offender would be let back in."""
        return sum(host not in self._tried for host, _ in self._behind())

    async def run(self, client: AgentClient) -> None:
        turns = asyncio.Semaphore(_AT_ONCE)
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._notice_maintenance()
                for host, agent in self._behind():
                    if host not in self._copying:
                        self._copying.add(host)
                        tasks.create_task(self._try(host, agent, client, turns))
                if self._fleet.ready:
                    await self._close_forgotten()
                await asyncio.sleep(_PERIOD)

    def _notice_maintenance(self) -> None:
        """Slurm is read twice a minute, so the work's first faults may have been copied with no excuse."""
        before, self._planned = self._planned, self._fleet.maintenance.current
        for host in self._planned.keys() - before.keys():
            outages = self._history.hosts.get(host, HostHistory()).outages
            if outages and outages[-1].began >= self._planned[host].since:
                self._anew.add(host)

    async def _close_forgotten(self) -> None:
        """A node that is gone for good is not out of service for ever. If it returns, it is copied anew."""
        for host in self._history.cursors.keys() - self._fleet.hosts.keys():
            if self._history.cursors.get(host) != _FORGOTTEN and not self._registry.knows(host):
                await self._history.copy(host, Page(cursor=_FORGOTTEN, started=self._history.clock.wall()))

    def _behind(self) -> list[tuple[str, Agent]]:
        cursors = self._history.cursors
        return [
            (agent.host, agent)
            for agent in self._registry.agents.values()
            if (head := agent.tags.get("history"))
            and agent.host
            and (head != cursors.get(agent.host) or agent.host in self._anew)
        ]

    async def _try(self, host: str, agent: Agent, client: AgentClient, turns: asyncio.Semaphore) -> None:
        try:
            async with turns:
                await self._copy(host, agent, client)
            self._failing.discard(host)
        except (InvalidResponseError, UnreachableError, ValueError) as error:
            if agent.up and host not in self._failing and not isinstance(error, UnreachableError):
                _log.warning("cannot copy the history of %s: %s", host, error)
                self._failing.add(host)
            self._tried.add(host)
            await asyncio.sleep(_RETRY_PERIOD if host in self._failing else _PERIOD)
        finally:
            self._tried.add(host)
            self._copying.discard(host)

    async def _copy(self, host: str, agent: Agent, client: AgentClient) -> None:
        if host in self._anew:
            self._anew.remove(host)
            self._history.cursors.pop(host, None)
        for _ in range(_MOST_PAGES):
            after = {"after": self._history.cursors.get(host, "")}
            page = decode_json(await client.get(agent.url, "/v1/records", after, self._timeout) or b"", Page)
            if agent.host != host:
                return
            incidents = tuple(self._with_excuse(each) for each in page.incidents)
            await self._history.copy(host, replace(page, incidents=incidents))
            if not page.more:
                return
        raise InvalidResponseError(f"it has more than {_MOST_PAGES} pages")

    def _with_excuse(self, incident: Incident) -> Incident:
        """An agent does not know of the maintenance that a scheduler has declared."""
        maintenance = self._fleet.maintenance.current.get(incident.host or "")
        if incident.excused or not maintenance or maintenance.since > incident.opened:
            return incident
        if maintenance.source is MaintenanceSource.SLURM and incident.workloads:
            return incident  # the drain is older, but it became maintenance only when the jobs had ended
        return replace(incident, excused=Excuse.PLANNED)
