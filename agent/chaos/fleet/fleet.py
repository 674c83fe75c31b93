"""A simulated fleet on loopback: real agents and the real cluster service, on machines that can be broken."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Collection
from pathlib import Path

from ....collectors.common.errors import CollectorError, InputError
from ...cluster.cluster import Cluster
from ...cluster.process import served
from ...cluster.view import Plugin
from ...health.diagnosis import Verdict
from ...health.finding import Status
from ...health.jobs.fleet import JobsView
from ...history.records import Incident
from ...settings.cluster import ClusterSettings
from ...settings.values import Address
from ...simulator import targets
from ...topology.cluster.read import read_scan
from ...web.server import listen
from ..ports import reserved_port
from .faults import CLUSTER_DOWN, DRAINED, is_of_host
from .host import OtlpSink, SimulatedHost
from .plan import Plan
from .planned_work import SimulatedScheduler
from .subnet import SimulatedSubnet

_SOURCE = "simulation"
_SCAN_PERIOD = 1.0
_START_SECONDS = 120.0
_POLL = 0.05


class SimulatedFleet:
    def __init__(self, plan: Plan, hosts: list[SimulatedHost], address: Address, folder: Path) -> None:
        self.address = address  # of the cluster service
        self.addresses = [address, *(host.address for host in hosts)]
        self.hosts = {host.name: host for host in hosts}
        guids = {host.name: {rail: host.guid(rail) for rail in host.rails} for host in hosts}
        self.subnet = SimulatedSubnet(guids)
        self.plugins: list[Plugin] = []
        self._settings = ClusterSettings(
            agents=tuple(str(host.address) for host in hosts),
            threshold=plan.thresholds,
            load_interval=2 * plan.interval,
            state_dir=folder / "cluster",
        )
        self._scheduler = SimulatedScheduler()
        self._cluster: Cluster | None = None  # while it is meant to run
        self._lanes: dict[tuple[str, str], int] = {}
        self._scanned: object = None  # what the cluster service was last shown
        self._switched = asyncio.Event()
        self._stopped = asyncio.Event()
        self._rescan = asyncio.Event()
        self._changing = asyncio.Lock()

    async def inject(self, text: str, *hosts: str | None) -> None:
        """Raises InputError. A fault of the fabric or of the cluster service needs no host."""
        if text == CLUSTER_DOWN:
            self._switch_cluster(None)
            await self._stopped.wait()
            return
        async with self._changing:
            if text == DRAINED:
                self._scheduler.drain(self._host(host).name for host in hosts)
            elif is_of_host(text):
                await asyncio.gather(*(each.inject(text) for each in list(map(self._host, hosts))))
            else:
                self.subnet.inject(text)
                self._publish_scan()  # eight simulated hosts take longer to lose a port than real ones do
            await self._recable()

    async def heal(self, text: str, *hosts: str | None) -> None:
        if text == CLUSTER_DOWN:
            self._switch_cluster(cluster := self._cluster or self._new_cluster())
            deadline = time.monotonic() + _START_SECONDS
            while not cluster.fleet.ready and time.monotonic() < deadline:  # noqa: ASYNC110
                await asyncio.sleep(_POLL)
            return
        async with self._changing:
            if text == DRAINED:
                self._scheduler.resume(self._host(host).name for host in hosts)
            elif is_of_host(text):
                await asyncio.gather(*(each.heal(text) for each in list(map(self._host, hosts))))
            else:
                self.subnet.heal(text)
            await self._recable()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """From when the cluster service reports every host as healthy."""
        for host in self.hosts.values():
            await asyncio.to_thread(host.start_agent)
        async with asyncio.TaskGroup() as group:
            await self._wait_for_agents()
            self._switch_cluster(self._new_cluster())
            serving = group.create_task(self._serve_cluster())
            await self._wait_until_healthy()
            yield
            serving.cancel()

    def largest_job_hosts(self) -> list[str]:
        """Empty unless the job is judged healthy: one that has never been seen to work cannot stall."""
        view = self._cluster.fleet.running_jobs if self._cluster else JobsView()
        job = max(view.jobs.values(), key=lambda job: job.hosts, default=None)
        if job is None or view.diagnoses[job.id].verdict is not Verdict.HEALTHY:
            return []
        return sorted(member.host for member in job.members)

    async def record(self, *incidents: Incident) -> None:
        """Gives the running cluster service a past."""
        assert self._cluster
        self._cluster.history.add(*incidents)
        await self._cluster.history.flush()

    def _host(self, name: str | None) -> SimulatedHost:
        if name is None:
            raise InputError("host: this fault needs one")
        if name not in self.hosts:
            raise targets.unknown("host", name, self.hosts)
        return self.hosts[name]

    async def _recable(self) -> None:
        def update_ports() -> None:
            for name, host in self.hosts.items():
                host.set_dead_switch_ports(self.subnet.adapters_on_dead_switches(name))

        await asyncio.to_thread(update_ports)
        self._rescan.set()

    def _new_cluster(self) -> Cluster:
        cluster = Cluster(self._settings, *self.plugins)
        cluster.fleet.note_attempt(_SOURCE, "", 0)  # else its stored scan may be dropped before the next
        return cluster

    def _switch_cluster(self, cluster: Cluster | None) -> None:
        if cluster is not self._cluster:
            self._cluster = cluster
            self._switched.set()

    async def _serve_cluster(self) -> None:
        while True:
            self._switched.clear()
            if not (cluster := self._cluster):
                self._stopped.set()
                await self._switched.wait()
                continue
            self._stopped.clear()
            scanning = asyncio.create_task(self._scan(cluster))
            try:
                async with served(cluster, listen(self.address)):
                    await self._switched.wait()
            finally:
                scanning.cancel()

    async def _scan(self, cluster: Cluster) -> None:
        fleet, counted, self._scanned = cluster.fleet, time.monotonic(), None
        fleet.scanners.append(self._rescan.set)
        while True:
            self._rescan.clear()
            async with self._changing:
                lanes = self._lanes = await asyncio.to_thread(self._read_lanes)
                self._publish_scan()
                self._scheduler.tell(fleet)
            if (now := time.monotonic()) - counted >= _SCAN_PERIOD:
                loads = {port: fleet.host_loads.get(port[0], {}).get(f"{port[1]}/1") for port in lanes}
                sent = {port: load.transmit or 0 for port, load in loads.items() if load}
                fleet.update_counters(_SOURCE, self.subnet.counters(sent, now - counted))
                counted = now
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SCAN_PERIOD):
                    await self._rescan.wait()

    def _publish_scan(self) -> None:
        if self._cluster and (seen := (self._lanes, self.subnet.active)) != self._scanned:
            text, self._scanned = self.subnet.ibnetdiscover(self._lanes), seen
            self._cluster.fleet.update_source(_SOURCE, read_scan(text.encode(), _SOURCE))

    def _read_lanes(self) -> dict[tuple[str, str], int]:
        return {(name, rail): host.lanes(rail) for name, host in self.hosts.items() for rail in host.rails}

    async def _wait_for_agents(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        for host in self.hosts.values():
            while not await _accepts(host.address):
                await self._pause(deadline, [host.name])

    async def _wait_until_healthy(self) -> None:
        assert self._cluster
        fleet, deadline = self._cluster.fleet, time.monotonic() + _START_SECONDS
        while True:
            healthy = {name for name, host in fleet.hosts.items() if fleet.ready and host.status is Status.OK}
            if not (awaited := self.hosts.keys() - healthy):
                return
            await self._pause(deadline, awaited)

    async def _pause(self, deadline: float, awaited: Collection[str]) -> None:
        for name in awaited:
            if reason := self.hosts[name].exit_reason:
                raise CollectorError(reason)
        if time.monotonic() > deadline:
            raise CollectorError(f"{min(awaited)} is not well after {_START_SECONDS:g} s")
        await asyncio.sleep(_POLL)


async def _accepts(address: Address) -> bool:
    try:
        _, writer = await asyncio.open_connection(*address)
    except OSError:
        return False
    writer.close()
    return True


@contextlib.asynccontextmanager
async def simulated_fleet(
    plan: Plan, folder: Path, address: Address, pushing_otlp: Collection[str] = (), drill_token: str = ""
) -> AsyncIterator[SimulatedFleet]:
    """The machines. Nothing runs on them until `running`."""
    hosts: list[SimulatedHost] = []
    token = folder / "token" if drill_token else None
    if token:
        token.write_text(drill_token)

    async def close_hosts() -> None:
        await asyncio.gather(*(host.close() for host in hosts))

    async with contextlib.AsyncExitStack() as stack:
        sinks = {name: OtlpSink(stack.enter_context(reserved_port())) for name in pushing_otlp}
        for sink in sinks.values():
            stack.push_async_callback(sink.stop)
            await sink.start()
        stack.push_async_callback(close_hosts)
        for planned in plan.hosts:
            port = stack.enter_context(reserved_port())
            hosts.append(
                SimulatedHost(planned, plan, folder / planned.name, port, sinks.get(planned.name), token)
            )
            await asyncio.sleep(0)  # lets Ctrl-C in
        yield SimulatedFleet(plan, hosts, address, folder)
