"""What the tests of the scheduler adapters share."""

import asyncio
import contextlib

from railwatch.agent.cluster.answers import HostUpdate
from railwatch.agent.cluster.state import ClusterState
from railwatch.agent.cluster.stored import NOTHING_STORED
from railwatch.agent.settings.cluster import ClusterSettings
from railwatch.agent.simulator.fabric import SimulatedFabric
from railwatch.agent.topology.graph import PortVertex
from railwatch.collectors.common.clock import Clock
from support.clusters import report_of

ODD_SWITCHES = (
    "MF0;sw-01:MQM8700/U1",
    "Quantum Mellanox Technologies",
    "a" * 64,
    "a" * 63 + "b",
    "x,y[1-9]",
    "Nodes=ALL\\",
    "#comment",
    "$(id);`id`",
    "交换机",
    "-",
    "unplaced",
    "compute",
    "leaf-007",
    "leaf-7",
    "9" * 30,
)
ODD_WORDS = 'a "quote", $(touch pwned) `touch pwned`; State=DOWN\nNodeName=ALL | \\ %s \x1b[31m\0 é\u2028'


def fabric_flag(folder, fleet):
    """The fleet's cabling as ibnetdiscover prints it."""

    def guids(host):
        ports = {port.adapter: port.guid for port in fleet.graph(host).all(PortVertex)}
        return {adapter: int(ports[adapter], 16) for adapter in fleet.adapters}

    fabric = SimulatedFabric({host: guids(host) for host in fleet.names}, per_leaf=len(fleet.groups[0]))
    (folder / "fabric.txt").write_text(fabric.ibnetdiscover())
    return f"--fabric-file={folder / 'fabric.txt'}"


def odd_fabric_flag(folder, hosts):
    """Each host has one cable, to a leaf of its own, so its group is named after one of the odd switches."""
    guids = {f"host{n}": {"mlx5_0": 0x0002C90300000001 + 256 * n} for n in range(len(hosts))}
    text = SimulatedFabric(guids, per_leaf=1, spines=1, cables=1).ibnetdiscover()
    for number, (host, switch) in enumerate(zip(hosts, ODD_SWITCHES, strict=True)):
        assert f'"leaf-su{number}-r0"' in text
        text = text.replace(f'"leaf-su{number}-r0"', f'"{switch}"').replace(f'"host{number} ', f'"{host} ')
    (folder / "fabric.txt").write_text(text)
    return f"--fabric-file={folder / 'fabric.txt'}"


class FedView(ClusterState):
    """The service's own view, fed with no agents."""

    def __init__(self, fleet):
        super().__init__(ClusterSettings(), Clock(), NOTHING_STORED)
        self._fleet = fleet

    async def tell(self, hosts, *findings):
        """These hosts' graphs as the fleet has them now, each with these findings."""
        for graph in map(self._fleet.graph, hosts):
            await self.take(graph, report_of(graph, *findings), settle=False)
        await self.settled()

    async def take(self, graph, report, *, settle=True):
        self.update_host(HostUpdate(graph.host, {}, graph, report=report))
        if settle:
            await self.settled()


@contextlib.asynccontextmanager
async def fed_view(fleet):
    view = FedView(fleet)
    task = asyncio.create_task(view.run())
    try:
        view.update_source("scan", fleet.scan())
        await view.tell(fleet.names)
        await view.become_ready()
        await view.settled()
        yield view
    finally:
        task.cancel()
        await asyncio.wait([task])
