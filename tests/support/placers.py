"""A FleetPlacer that is fed from a synthetic fleet."""

from msgspec.structs import replace

from railwatch.agent.placement.cluster.placer import ClusterPlacer
from railwatch.agent.placement.cluster.request import FleetRequest
from railwatch.agent.placement.request import Occupancy
from railwatch.agent.topology.graph import Load


class Placed:
    def __init__(self, fleet, fabric=None):
        self.fleet = fleet
        self.placer = ClusterPlacer()
        self.tracker = fleet.tracker()
        self.fabric = fabric or self.tracker.fabric()
        self.placer.update_fabric(self.fabric)
        for name, graph in fleet.graphs().items():
            self.placer.update_host(name, graph)

    def refresh(self, hosts):
        """After a fault: a new scan, and these hosts' new graphs."""
        self.fabric = self.fleet.feed(self.tracker, hosts).fabric()
        self.placer.update_fabric(self.fabric)
        for name in hosts:
            self.placer.update_host(name, self.fleet.graph(name))

    def place(self, gpus, **request):
        return self.placer.place(FleetRequest(gpus=gpus, **request))

    def hosts(self, gpus, **request):
        return [each.host for each in self.place(gpus, **request).hosts]

    def groups(self, gpus, **request):
        """The numbers of the leaf groups that the job gets."""
        hosts = set(self.hosts(gpus, **request))
        return [number for number, group in enumerate(self.fleet.groups) if hosts.intersection(group)]

    def occupy(self, hosts, indexes=range(8)):
        for name in hosts:
            taken = frozenset(gpu.uuid for gpu in self.fleet.graph(name).gpus if gpu.index in indexes)
            self.placer.update_occupancy(name, Occupancy(gpus=taken))

    def load(self, now, shares):
        """`shares` gives, by leaf group, how full its uplinks are."""
        fleet = self.fleet
        loads = {
            link: Load(share * fleet.bandwidth, 0)
            for group, share in shares.items()
            for rail in range(fleet.rails)
            for link in fleet.uplinks(fleet.leaf(group, rail))
        }
        self.placer.update_loads(loads, now)

    def preferences(self, gpus=8, job_hosts=(), names=None, **job):
        names = names or [name for name in self.fleet.names if name not in job_hosts]
        return dict(zip(names, self.placer.preferences(names, gpus, job_hosts, **job), strict=True))


def score_of(placer, name):
    return next(each for each in placer.scores().hosts if each.host == name)


def changed(graph, name, **fields):
    """The graph with these fields set on one vertex or edge."""
    nodes, edges = (
        tuple(replace(part, **fields) if part.id == name else part for part in parts)
        for parts in (graph.nodes, graph.edges)
    )
    assert (nodes, edges) != (graph.nodes, graph.edges)
    return replace(graph, nodes=nodes, edges=edges)


def without(graph, name):
    """As if the device had never been there."""
    nodes = tuple(vertex for vertex in graph.nodes if vertex.id != name)
    return replace(
        graph, nodes=nodes, edges=tuple(e for e in graph.edges if name not in (e.source, e.target))
    )
