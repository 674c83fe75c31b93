"""A simulated machine under the real collectors, stepped by a manual clock."""

import contextlib

from railwatch.agent.metrics.model import collect
from railwatch.agent.metrics.text import Renderer
from railwatch.agent.node.hardware import simulated
from railwatch.agent.node.node import Node
from railwatch.agent.node.outputs import served_metrics
from railwatch.agent.node.state_file import StateFile
from railwatch.agent.settings.loading import load
from railwatch.agent.settings.node import Settings
from railwatch.agent.simulator.simulation import Simulation
from railwatch.collectors.common.clock import ManualClock
from support.scrapes import Scrape
from support.waiting import eventually


def settings_of(**flags):
    """Values are spelt as on the command line: `settings_of(interval="1s", compat=["dcgm-exporter"])`."""
    return load(Settings, flags, {})


def found(snapshot):
    return [(finding.check, finding.component) for finding in snapshot.report.findings]


class SteppedNode:
    def __init__(self, simulation, clock, settings, state_folder):
        self.simulation = simulation
        self.clock = clock
        self.settings = settings
        self.state_folder = state_folder
        self.node = None
        self.snapshot = None

    async def start(self):
        self.node = Node(simulated(self.simulation, self.settings, self.clock), StateFile(self.state_folder))
        self._metrics = served_metrics(self.settings)
        await self.node.__aenter__()
        self.snapshot = await self.node.sample()
        return self.snapshot

    async def stop(self):
        if self.node:
            node, self.node = self.node, None
            await node.__aexit__()

    async def restart(self, *, reboot=False):
        await self.stop()
        self.clock.advance(1)
        if reboot:
            self.simulation.reboot()
        return await self.start()

    async def step(self, seconds=10):
        self.clock.advance(seconds)
        self.snapshot = await self.node.sample()
        return self.snapshot

    async def step_in_turn(self, seconds=10):
        """As the running agent does, which reads less of a steady node."""
        self.clock.advance(seconds)
        self.snapshot = await self.node.sample_in_turn()
        return self.snapshot

    async def accept(self, component=None):
        self.node.monitor.accept(component, "known")
        self.snapshot = await self.node.commit()
        return self.snapshot

    async def sample_until(self, condition):
        """For what takes real time, as a hang does. The clock stands still."""

        async def met():
            return condition(await self.step(0))

        await eventually(met)
        return self.snapshot

    def text(self, *, openmetrics=False):
        return Renderer().render(collect(self._metrics, self.snapshot), openmetrics=openmetrics)

    def scrape(self):
        return Scrape(self.text().decode())


@contextlib.asynccontextmanager
async def stepped_node(folder, machine="dgx-h100", *, faults=(), simulation=None, **flags):
    """Already sampled once. `faults` are there before the agent starts; `simulation` has its options."""
    clock = ManualClock()
    (folder / "state").mkdir(parents=True, exist_ok=True)
    with Simulation(machine, folder / "machine", clock=clock, **(simulation or {})) as machine:
        for fault in faults:
            machine.inject(fault)
        node = SteppedNode(machine, clock, settings_of(**flags), folder / "state")
        try:
            await node.start()
            yield node
        finally:
            await node.stop()
