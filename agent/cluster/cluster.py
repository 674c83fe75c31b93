"""The cluster service's parts, wired together. It can run in any event loop, such as a demo's."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import AsyncIterator

from ...collectors.common.clock import Clock
from ..common.http_async import open_client
from ..history.history import History
from ..history.store import CLUSTER_FILE
from ..metrics.cluster.snapshot import AgentState
from ..settings.cluster import ClusterSettings
from ..settings.credentials.client import ClientCredentials
from ..topology.words import plural
from .admin import FleetAdmin
from .client import AgentClient
from .history_copy import HistoryCopier
from .incidents import ClusterIncidents
from .job_tracker import job_tracker
from .pacing import Turns, keep_running
from .registry import TargetRegistry
from .reliability import ReliabilityTotals
from .schedulers.kubernetes import adapter as kubernetes
from .sources import SourceReaders, add_fabric_sources
from .state import ClusterState
from .stored import NOTHING_STORED, ClusterStateFile, StoredCluster
from .targets import from_file_sd, from_host_list
from .view import Plugin, Task
from .watcher import AgentWatchers, WatchContext

_MAX_TARGET_FILE_BYTES = 16 << 20
_MAX_HISTORY_BYTES = 256 << 20
_READY_PERIOD = 0.05
_SAVE_PERIOD = 5.0  # a large fabric's file has megabytes

_log = logging.getLogger(__name__)


class Cluster:
    """Raises InputError if a list of agents, a fabric file or the client configuration is not valid."""

    def __init__(self, settings: ClusterSettings, *added: Plugin) -> None:
        self.settings = settings
        self._state_file = ClusterStateFile(settings.state_dir) if settings.state_dir else None
        stored = self._state_file.load() if self._state_file else NOTHING_STORED
        self.fleet = ClusterState(settings, Clock(), stored)
        self.registry = TargetRegistry(self.fleet, Clock(), stored.hosts)
        database = settings.state_dir / CLUSTER_FILE if settings.state_dir else None
        self.history = History(database, Clock(), _MAX_HISTORY_BYTES, writable=self._may_write())
        self.history.subscribe(
            lambda hosts: self.fleet.update_histories({host: self.history.hosts[host] for host in hosts})
        )
        self._incidents = ClusterIncidents(
            self.history, self.fleet, self.registry, self.fleet.thresholds.collector_grace
        )
        self.credentials = ClientCredentials(settings.client_config_file)
        self.admin = FleetAdmin(
            self.fleet, self.registry, self.credentials, settings, self.commit_state, self.history
        )
        self.reliability = ReliabilityTotals(self.history)
        self._copier = HistoryCopier(self.history, self.registry, self.fleet, settings.agent_timeout)
        self.sources = SourceReaders()
        self.turns = Turns()
        scheme = self.credentials.config.scheme  # which no reload changes
        jobs = job_tracker(self.fleet, settings, stored.jobs)
        self.plugins = [*plugins(self.fleet, settings, scheme), jobs, *added]
        self._watchers = AgentWatchers(self.registry, settings.forget_after)
        # A variable's items were split at every comma, also at those within a range.
        self._watchers.set_targets("--agents", from_host_list(",".join(settings.agents), scheme))
        read_list = functools.partial(from_file_sd, scheme=scheme)
        for path in settings.agents_file:
            name = f"agents-file:{path}"
            take = functools.partial(self._watchers.set_targets, name)
            self.sources.add_file(name, path, _MAX_TARGET_FILE_BYTES, read_list, take)
        self._discoveries = {name: each for p in self.plugins for name, each in p.discoveries.items()}
        for name, discovery in self._discoveries.items():
            take = functools.partial(self._watchers.set_targets, name)
            self.sources.add_stream(name, discovery, take, settings.agent_timeout)
        add_fabric_sources(self.sources, self.fleet, settings)

    @contextlib.asynccontextmanager
    async def running(self, *also: Task) -> AsyncIterator[None]:
        """Should the fleet's own tasks ever fail, so does the caller: old answers for ever would be worse."""
        settings, fleet = self.settings, self.fleet
        async with self._incidents, open_client() as http, asyncio.TaskGroup() as group:
            context = WatchContext(
                AgentClient(http, self.credentials),
                self.registry,
                self.turns,
                fleet.update_load,
                settings.agent_timeout,
                settings.load_interval,
            )
            own = (
                fleet.run(),
                self._watchers.run(context),
                self._incidents.run(),
                self.reliability.run(),
                self._copier.run(context.client),
                self._become_ready(),
                self.admin.run(),
                self._keep_current(),
                *(run() for run in also),
            )
            others = [*self.sources.tasks.items(), *(task for p in self.plugins for task in p.tasks.items())]
            tasks = [group.create_task(each) for each in (*own, *(keep_running(*task) for task in others))]
            try:
                with self.credentials.watched():
                    yield
            finally:
                for task in tasks:
                    task.cancel()
                if self._state_file:
                    self.save_state()
                    await self._state_file.close()

    def save_state(self) -> None:
        """Returns at once. Half a view would lose what the file has."""
        if self._state_file and self.fleet.ready:
            aggregate = self.fleet.aggregate
            self._state_file.save(
                StoredCluster(
                    baseline=aggregate.baseline,
                    active=aggregate.active,
                    jobs=self.fleet.running_jobs.stored,
                    hosts=self.registry.urls(),
                    maintenance=self.fleet.maintenance.stored,
                )
            )

    async def commit_state(self) -> bool:
        """Waits for the file, if there is one. False if it cannot be written."""
        self.save_state()
        return await self._state_file.flush() if self._state_file else True

    def _may_write(self) -> bool:
        return bool(self._state_file and self._state_file.writable)

    async def _keep_current(self) -> None:
        await self.fleet.changed(-1)
        while True:
            self.fleet.refresh_probation()
            self.save_state()
            self.history.set_writable(self._may_write())
            await asyncio.sleep(_SAVE_PERIOD)

    def blind_spots(self) -> tuple[str, ...]:
        """Causes are left to /v1/agents, so that replicas agree and the findings seldom change."""
        agents = self.registry.statuses()
        spots = []
        for state in (AgentState.SILENT, AgentState.REFUSED):
            if names := [agent.host or agent.url for agent in agents if agent.state is state]:
                spots.append(f"{plural(len(names), 'agent')} {state}{_example(names)}")
        if newer := [host.name for host in self.fleet.hosts.values() if host.fresh and host.unread]:
            spots.append(f"upgrade this service to read all of {plural(len(newer), 'host')}{_example(newer)}")
        spots += [f"{each.name} cannot be read" for each in self.sources.statuses() if each.up is False]
        if not self.fleet.fabric.complete:
            spots.append("the latest scan of the fabric is incomplete")
        if self.fleet.aggregate.failure:
            spots.append(self.fleet.aggregate.failure)
        return tuple(spots)

    def awaited(self) -> str | None:
        """What readiness still waits for."""
        sources, agents = self.sources.statuses(), self.registry.statuses()
        if untried := self.sources.untried():
            return f"{untried[0]} has not answered yet"
        if pending := sum(agent.state is AgentState.PENDING for agent in agents):
            return f"waiting for {plural(pending, 'agent')} of {len(agents)}"
        if untried_hosts := self._copier.untried():
            return f"the history of {plural(untried_hosts, 'host')} has not been copied yet"
        # With no list of agents, an empty fleet would be taken for the truth.
        lists = [source for source in sources if source.name in self._discoveries and not source.last_success]
        return f"{lists[0].name} cannot be read: {lists[0].detail}" if lists and not agents else None

    async def _become_ready(self) -> None:
        while self.awaited():  # noqa: ASYNC110 - it has many causes, and lasts for seconds
            await asyncio.sleep(_READY_PERIOD)
        await self.fleet.become_ready()
        agents, fabric = self.registry.statuses(), self.fleet.fabric
        _log.info(
            "ready: %d of %s up, %s%s",
            sum(agent.state is AgentState.UP for agent in agents),
            plural(len(agents), "agent"),
            plural(len(fabric.switches), "switch"),
            " (simulated)" if self.fleet.simulated else "",
        )


def plugins(view: ClusterState, settings: ClusterSettings, agent_scheme: str) -> list[Plugin]:
    """Raises InputError for settings that cannot work. No scheduler is asked until the tasks run."""
    adapters = [kubernetes.adapter(view, settings, agent_scheme)]
    if settings.uses_slurm:
        from .schedulers.slurm import adapter as slurm

        adapters.append(slurm.adapter(view, settings))
    return adapters


def _example(names: list[str]) -> str:
    return f", such as {min(names)}" if len(names) > 1 else f": {names[0]}"
