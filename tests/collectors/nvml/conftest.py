import contextlib

import psutil
import pytest

from railwatch.agent.simulator.simulation import Simulation
from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.nvml.collector import NvmlCollector
from support.waiting import eventually


class Rig:
    """A collector, and what it has told its caller."""

    def __init__(self, command, clock, simulation, deadline, watch_interval, hang):
        self.clock, self.simulation = clock, simulation
        self.events = []
        self.changes = 0
        self.collector = NvmlCollector(
            command, self.events.append, clock, deadline, watch_interval, hang_timeout=hang
        )
        self.read = self.collector.read
        self._marker = str(simulation.directory) if simulation else None

    def advance(self, seconds):
        self.clock.advance(seconds)
        self.simulation.refresh()

    async def sample(self, index):
        return (await self.read()).devices[index].sample

    async def read_until(self, driver="ok", **states):
        """Read until the driver and the named GPUs (gpu3="lost") are so, and all others are well."""

        async def matching():
            gpus = await self.read()
            unwell = {f"gpu{gpu.identity.index}": gpu.state for gpu in gpus.devices if gpu.state != "ok"}
            return gpus.driver == driver and (unwell == states or driver != "ok") and gpus

        return await eventually(matching)

    @contextlib.asynccontextmanager
    async def expecting_news(self):
        before = self.changes
        yield
        await eventually(lambda: self.changes > before)

    def changed(self):
        self.changes += 1

    def workers(self):
        found = []
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.NoSuchProcess):
                if self._marker in " ".join(child.cmdline()):
                    found.append(child)
        return found


@pytest.fixture
async def start(tmp_path):
    """Start a collector on a busy simulated machine, or with a worker command of the test's own."""
    async with contextlib.AsyncExitStack() as stack:
        rigs = []

        async def start(
            machine="dgx-h100", *faults, command=None, record=None, deadline=60, watch=0.05, hang=3600
        ):
            clock, simulation = ManualClock(), None
            if command is None:
                directory = tmp_path / f"machine{len(rigs)}"
                simulation = stack.enter_context(Simulation(machine, directory, clock=clock))
                simulation.set_load("busy")
                for fault in faults:
                    simulation.inject(fault)
                command = [*simulation.nvml_command, *(["--record", str(record)] if record else [])]
            rigs.append(rig := Rig(command, clock, simulation, deadline, watch, hang))
            stack.push_async_callback(rig.collector.close)
            await rig.collector.start(rig.changed)
            return rig

        yield start
