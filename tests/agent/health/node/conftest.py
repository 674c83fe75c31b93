import pytest
from msgspec.structs import replace

from railwatch.agent.health.node.checks import CHECKS
from railwatch.agent.health.node.monitor import NodeMonitor
from railwatch.agent.health.node.stored import Stored, decode, encode
from railwatch.agent.health.thresholds import parse_thresholds
from railwatch.agent.topology.graph import Graph
from railwatch.agent.topology.node.builder import GraphBuilder
from railwatch.agent.topology.node.validity import first_violation
from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.events import EventStore
from railwatch.collectors.readings.events import Event, EventKind
from railwatch.collectors.readings.node import CollectorState, CollectorStatus
from support.topologies import simulated_readings

COLLECTORS = ("host", "numa", "pcie", "nvml", "infiniband", "netlink", "kernel_log")


def _read(machine, *faults):
    """Counters are not dated, so they count as read at each look."""
    readings = simulated_readings(machine, *faults, load="busy")
    adapters = tuple(
        replace(adapter, ports=tuple(replace(port, counters_time=None) for port in adapter.ports))
        for adapter in (readings.rdma.adapters if readings.rdma else ())
    )
    return replace(readings, rdma=readings.rdma and replace(readings.rdma, adapters=adapters))


class Bench:
    """A monitor that is handed the real collectors' readings one part at a time, in any order."""

    def __init__(self, *thresholds, machine="dgx-h100", readings=None, **settings):
        self.machine = machine
        self.clock = ManualClock()
        self.thresholds = parse_thresholds(thresholds, **settings)
        self.checks = CHECKS
        self.store = EventStore()
        self.statuses = {
            name: CollectorStatus(name, CollectorState.OK, last_success=1) for name in COLLECTORS
        }
        self.readings = readings or _read(machine)
        if not self.readings.network:
            self.set_status("netlink", CollectorState.ABSENT)
        self.graph = None
        self.pages = []  # every critical finding that was ever shown, in order
        self.start(Stored())

    def start(self, stored):
        self.monitor, self.builder = NodeMonitor(self.thresholds, stored, self.checks), GraphBuilder()

    def restart(self):
        self.start(decode(encode(self.monitor.stored)))

    def evaluate(self, after=0):
        before = self.graph
        self.clock.advance(after)
        readings = replace(self.readings, events=self.store.reading(), collectors=(*self.statuses.values(),))
        graph = self.builder.build(readings, self.monitor.expected)
        self.report, self.graph = self.monitor.assess(
            readings, graph, self.clock.wall(), self.clock.monotonic()
        )
        # Else the cluster service would refuse the agent, or a restart would set its state aside.
        if self.graph is not before:
            expected = self.monitor.expected
            assert (
                first_violation(self.graph)
                is first_violation(Graph(nodes=expected.nodes, edges=expected.edges))
                is None
            )
        critical = [(f.check, f.component) for f in self.report.findings if f.severity == "critical"]
        self.pages += [page for page in critical if page not in self.pages]
        return [(finding.check, finding.component) for finding in self.report.findings]

    def take(self, parts, *faults):
        """Read these parts again, from the machine with these faults."""
        source = _read(self.machine, *faults)
        self.set(**{part: replace(getattr(source, part)) for part in parts.split()})

    def set(self, **parts):
        self.readings = replace(self.readings, **parts)

    def set_status(self, name, state, last_success=1):
        self.statuses[name] = CollectorStatus(name, state, "why", 0.1, last_success)

    def set_gpu(self, index, **fields):
        devices = list(self.readings.gpus.devices)
        devices[index] = replace(devices[index], **fields)
        self.set(gpus=replace(self.readings.gpus, devices=tuple(devices)))

    def sample(self, index):
        return self.readings.gpus.devices[index].sample

    def set_sample(self, index, **fields):
        self.set_gpu(index, sample=replace(self.sample(index), **fields))

    def count(self, **counters):
        """Set counters of the first adapter's port."""
        first, *rest = self.readings.rdma.adapters
        port = replace(first.ports[0], counters=first.ports[0].counters | counters)
        self.set(rdma=replace(self.readings.rdma, adapters=(replace(first, ports=(port,)), *rest)))

    def log(self, code, gpu=3, *, kind=EventKind.XID, address=None, source="kernel", ago=0, **fields):
        address = address or _read(self.machine).gpus.devices[gpu].identity.pci_address
        self.store.add(Event(kind, str(code), address, self.clock.wall() - ago, source, **fields))


@pytest.fixture
def make_bench():
    return Bench


@pytest.fixture
def bench():
    """A healthy DGX H100 that the monitor has seen once."""
    bench = Bench()
    assert (bench.evaluate(), bench.report.status) == ([], "ok")
    return bench
