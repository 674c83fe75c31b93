"""One simulated machine with its agent and that agent's OTLP receiver, and the faults of all three."""

import asyncio
import contextlib
import functools
import multiprocessing.util
import threading
from collections.abc import AsyncIterator, Iterable, Iterator
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

import msgspec
from aiohttp import web

from ....collectors.common.errors import CollectorError
from ...common.http import ClientConfig
from ...common.http_async import open_client
from ...health.admin import EndMaintenance, StartMaintenance
from ...node.control_messages import Release
from ...node.state_folder import socket_address
from ...settings.node import Settings
from ...settings.values import Address
from ...simulator import targets
from ...simulator.faults import ClearedBy
from ...simulator.simulation import Simulation
from ...web.server import listen, serving
from ..child_process import ChildProcess, remove_when_released
from . import agent_process
from .faults import AGENT_KILLED, MAINTENANCE, OTLP_DOWN, host_faults
from .plan import Plan, PlannedHost, rails

# Agents are forked from a server that has made their imports once, which is most of an agent's start.
_PROCESSES = multiprocessing.get_context("forkserver")
_STOP_SECONDS = 5.0
_LONGEST_RELEASE, _CONTROL_SECONDS, _HOUR = 60.0, 300.0, 3600.0
_SINCE_BOOT = ("gpu-missing", "gpu-init-failed")
_OF_JOB = ("job-hang", "rank-frozen", "rank-dead")
_NEW_CARD = "gpu-replaced"
_NEED_NEW_CARD = ("remap-failed", "sram-threshold", "spare-rows-low", "ecc-correctable", "xid-64")


class OtlpSink:
    """Accepts whatever it is sent, and can be stopped and started again."""

    def __init__(self, address: Address) -> None:
        self.url = f"http://{address}"
        self._address = address
        self._stack = contextlib.AsyncExitStack()

    async def start(self) -> None:
        async def receive(request: web.Request) -> web.Response:
            await request.release()
            return web.Response(content_type="application/x-protobuf")

        application = web.Application()
        application.add_routes([web.post("/v1/{signal}", receive)])
        await self._stack.enter_async_context(serving(application, listen(self._address)))

    async def stop(self) -> None:
        await self._stack.aclose()


class SimulatedHost:
    def __init__(
        self,
        planned: PlannedHost,
        plan: Plan,
        folder: Path,
        address: Address,
        otlp: OtlpSink | None,
        token: Path | None,
    ) -> None:
        self.name, self.machine, self.address = planned.name, planned.machine, address
        self.rails = rails(planned.machine)
        self.active: list[str] = []  # as NAME:TARGET
        self.simulation = Simulation(planned.machine, folder, hostname=planned.name, load=planned.load)
        self._otlp = otlp
        self._state = folder / "state"
        self._dead_switch_faults: set[str] = set()  # ib-down, for each port whose switch is dead
        self._agent: BaseProcess | None = None
        self._settings = Settings(
            node_name=planned.name,
            listen=address,
            interval=plan.interval,
            hang_timeout=plan.hang_timeout,
            threshold=plan.thresholds,
            sysfs_root=self.simulation.sysfs_root,
            procfs_root=self.simulation.procfs_root,
            kernel_log=self.simulation.kernel_log,
            state_dir=self._state,
            kubelet_socket=folder / "kubelet.sock",
            pod_logs_dir=folder / "pods",
            job_mapping_dir=_job_mapping(planned, folder / "jobs") if planned.reserved else None,
            drills=token is not None,
            drill_token_file=token,
            otlp_endpoint=otlp.url if otlp else None,
            otlp_interval=2 * plan.interval if otlp else None,
        )

    @property
    def exit_reason(self) -> str | None:
        """None while its agent runs."""
        if not self._agent or self._agent.is_alive():
            return None
        return f"the agent of {self.name} exited with status {self._agent.exitcode}"

    def guid(self, adapter: str) -> int:
        return int(self._read(adapter, "node_guid").replace(":", ""), 16)

    def lanes(self, adapter: str) -> int:
        """0 without a link."""
        try:
            if "LinkUp" not in self._read(adapter, "ports/1/phys_state"):
                return 0
            return int(self._read(adapter, "ports/1/rate").partition("(")[2].partition("X")[0])
        except (OSError, ValueError):
            return 0

    def start_agent(self) -> None:
        _prepare_fork_server()
        ours, theirs = _PROCESSES.Pipe()
        launch = agent_process.Launch(self._settings, self.simulation.directory, self.simulation.nvml_command)
        with theirs:
            agent = _PROCESSES.Process(target=agent_process.main, args=(launch, theirs), daemon=True)
            agent.start()
        self._agent = agent
        threading.Thread(target=self._refresh_when_asked, args=(ours,), daemon=True).start()

    async def close(self) -> None:
        self.simulation.close()  # first, so that hung calls return
        if self._agent:
            self._agent.terminate()
            await asyncio.to_thread(self._agent.join, _STOP_SECONDS)
        await self._kill_agent()

    async def inject(self, text: str) -> None:
        for fault in host_faults(self.machine, text):
            name = fault.partition(":")[0]
            if name == AGENT_KILLED:
                await self._kill_agent()
            elif name == OTLP_DOWN:
                await self._receiver().stop()
            elif name == MAINTENANCE:
                await self._control(StartMaintenance.path, StartMaintenance(reason="a drill", seconds=_HOUR))
            elif name == "driver-unloaded":  # a module that is open cannot be unloaded
                async with self._released():
                    await asyncio.to_thread(self.simulation.inject, fault)
            elif name in _SINCE_BOOT and self._agent:  # to an agent that saw it go, the GPU would be lost
                await self._kill_agent()
                await asyncio.to_thread(self._boot_with, fault)
                await asyncio.to_thread(self.start_agent)
            else:
                await asyncio.to_thread(self.simulation.inject, fault)
            if fault not in self.active:
                self.active.append(fault)

    async def heal(self, text: str) -> None:
        """Ends the fault, and does what an operator would have to do for its finding to clear."""
        for fault in host_faults(self.machine, text):
            if fault not in self.active:
                continue
            self.active.remove(fault)
            name = fault.partition(":")[0]
            if name == AGENT_KILLED:
                await asyncio.to_thread(self.start_agent)
            elif name == OTLP_DOWN:
                await self._receiver().start()
            elif name == MAINTENANCE:
                await self._control(EndMaintenance.path, EndMaintenance())
            elif fault not in self._dead_switch_faults:
                reloads = name in (*_SINCE_BOOT, "driver-hang")
                async with self._released() if reloads else contextlib.nullcontext():
                    await asyncio.to_thread(self._repair, fault)

    def set_dead_switch_ports(self, adapters: Iterable[str]) -> None:
        """These adapters, and no others, have lost the switch at the far end."""
        before, self._dead_switch_faults = (
            self._dead_switch_faults,
            {f"ib-down:{adapter}" for adapter in adapters},
        )
        for fault in self._dead_switch_faults - before:
            self.simulation.inject(fault)
        for fault in before.difference(self._dead_switch_faults, self.active):
            self.simulation.heal(fault)

    @contextlib.asynccontextmanager
    async def _released(self) -> AsyncIterator[None]:
        """No process keeps the driver open across a boot or a reload."""
        await self._control("/control/release", Release(seconds=_LONGEST_RELEASE))
        yield
        await self._control("/control/attach", None)

    async def _control(self, path: str, request: object) -> None:
        """An agent that is not running has nothing to release."""
        url, body = f"http://agent{path}", msgspec.json.encode(request)
        with contextlib.suppress(CollectorError, OSError), socket_address(self._state) as address:
            async with open_client(address) as client:
                await client.request("POST", url, ClientConfig(), _CONTROL_SECONDS, data=body)

    def _boot_with(self, text: str) -> None:
        with self._dropping_cleared_faults():
            self.simulation.inject(text)
            self.simulation.reboot()

    def _repair(self, text: str) -> None:
        simulation, (name, _, target) = self.simulation, text.partition(":")
        fault, device = targets.parse(simulation.machine, text)[0], target.partition("/")[0]
        with self._dropping_cleared_faults():
            simulation.heal(text)
            if name in _OF_JOB:
                return
            if name in _NEED_NEW_CARD:
                simulation.heal(f"{_NEW_CARD}:{device}")
                simulation.inject(f"{_NEW_CARD}:{device}")
            elif device.startswith("gpu") and (
                fault.cleared_by is ClearedBy.RESET or (fault.xids and not fault.cleared_by)
            ):
                simulation.reset_gpu(device)
            elif fault.cleared_by is ClearedBy.REBOOT or not fault.persistent:
                simulation.reboot()

    @contextlib.contextmanager
    def _dropping_cleared_faults(self) -> Iterator[None]:
        """A reset or a boot also ends other faults."""
        before = set(self.simulation.active_faults())
        yield
        cleared = before.difference(self.simulation.active_faults())
        self.active = [each for each in self.active if each not in cleared]

    def _receiver(self) -> OtlpSink:
        assert self._otlp, "only a host that pushes OTLP is given this fault"
        return self._otlp

    async def _kill_agent(self) -> None:
        agent, self._agent = self._agent, None
        if agent:
            agent.kill()
            await asyncio.to_thread(agent.join)

    def _refresh_when_asked(self, agent: Connection) -> None:
        """Counters move just before they are read, or the rates between two samples would jitter."""
        with agent, contextlib.suppress(OSError, EOFError):
            while agent.recv_bytes():
                self.simulation.refresh()
                agent.send_bytes(b"!")

    def _read(self, adapter: str, name: str) -> str:
        return (self.simulation.sysfs_root / "class/infiniband" / adapter / name).read_text()


@functools.cache
def _prepare_fork_server() -> ChildProcess:
    """The result is held until this process ends: a kill would leave the folder of the server's socket."""
    _PROCESSES.set_forkserver_preload([agent_process.__name__])
    return remove_when_released(multiprocessing.util.get_temp_dir())


def _job_mapping(planned: PlannedHost, folder: Path) -> Path:
    folder.mkdir()
    for job, gpus in planned.reserved.items():
        for gpu in gpus:
            (folder / str(gpu)).write_text(f"{job}\n")
    return folder
