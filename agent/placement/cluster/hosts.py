"""The little that is kept of each host: its shape, its GPUs' names, what is taken, and where it is."""

from collections import Counter, defaultdict
from typing import NamedTuple

from ...topology.cluster import model
from ...topology.cluster.model import Fabric, Level
from ...topology.graph import NODE, Graph, Role, State, worst
from ..request import Occupancy
from .node_profile import FabricIssue, NodeProfile, NodeProfiles

_LOWERED = (State.DEGRADED, State.FAILED, State.DOWN)


class Location(NamedTuple):
    """The names of a host's groups, widest first. A name is empty where there is none, or nobody knows."""

    fabric: str = ""
    spine: str = ""
    leaf: str = ""
    domain: str = ""  # multi-node NVLink


FABRIC, SPINE, LEAF, DOMAIN = range(len(Location._fields))
NOWHERE = Location()


class PlacementHost:
    def __init__(self, name: str) -> None:
        self.name = name
        self.order = (len(name), name)  # gpu9 comes before gpu10
        self.known = False
        self.simulated = False
        self.own: NodeProfile | None = None  # as its agent last reported
        self.shape: NodeProfile | None = None  # with what the fabric knows too
        self.uuids: tuple[str | None, ...] = ()
        self.taken: frozenset[str] = frozenset()
        self.held = 0  # `taken`, as a bit mask
        self.free = 0  # a bit mask of whole GPUs
        self.site: model.FabricHost | None = None
        self.spot = NOWHERE
        self._leaves: tuple[object, object, tuple[str, ...]] = None, None, ()  # the last question and answer

    def leaves(self, adapters: tuple[str, ...]) -> tuple[str, ...]:
        """The switches that these adapters are cabled to, in the order of the rails."""
        if self._leaves[0] is not adapters or self._leaves[1] is not self.site:
            cables = self.site.cables if self.site else ()
            found = dict.fromkeys(c.target for c in cables if c.target and c.adapter in adapters)
            self._leaves = adapters, self.site, tuple(found)
        return self._leaves[2]

    def recount(self) -> None:
        self.held = sum(1 << place for place, uuid in enumerate(self.uuids) if uuid in self.taken)
        self.free = self.shape.whole & ~self.held if self.shape else 0


class HostTable:
    def __init__(self) -> None:
        self.by_name: dict[str, PlacementHost] = {}
        self._shapes = NodeProfiles()
        self._fabric = Fabric()
        self._census: dict[str, Counter[NodeProfile]] = defaultdict(Counter)  # by GPU model
        self._typical: dict[str, NodeProfile] = {}

    def get(self, name: str) -> PlacementHost:
        if name not in self.by_name:
            self.by_name[name] = self.stranger(name)
        return self.by_name[name]

    def stranger(self, name: str) -> PlacementHost:
        """A host that nobody has handed in, and that is not kept. The fabric may still know its place."""
        host = PlacementHost(name)
        host.site = self._fabric.hosts.get(name)
        host.spot = spot_of(host.site)
        return host

    def update(self, name: str, graph: Graph) -> None:
        shape = self._shapes.of(graph)
        host = self.get(name)
        self._count(host, shape)
        host.known, host.simulated = True, graph.simulated
        host.uuids = tuple(gpu.uuid for gpu in graph.gpus)
        self._locate(host)

    def occupy(self, name: str, occupancy: Occupancy) -> None:
        host = self.get(name)
        host.taken = occupancy.gpus | {uuid for uuid, sharers in occupancy.sharers.items() if sharers}
        host.recount()

    def remove(self, name: str) -> None:
        if host := self.by_name.pop(name, None):
            self._count(host, None)

    def set_fabric(self, fabric: Fabric) -> None:
        before, self._fabric = self._fabric, fabric
        if fabric.hosts is before.hosts and fabric.switches is before.switches:
            return
        everyone = fabric.switches is not before.switches and _lowered(fabric) != _lowered(before)
        for host in self.by_name.values():
            if everyone or fabric.hosts.get(host.name) is not host.site:
                self._locate(host)

    def typical(self, shape: NodeProfile, size: int = 0) -> NodeProfile:
        """What a host is compared with: the commonest shape of its GPU model, if that has `size` GPUs.

        A link that has always been slow looks as expected to its own host. Only its peers show it up.
        """
        if shape.model not in self._typical:
            census = self._census[shape.model]
            self._typical[shape.model] = max(
                census, key=lambda each: (census[each], each.size, each.ideal(each.size)), default=shape
            )
        typical = self._typical[shape.model]
        return typical if typical.size >= size else shape

    def _count(self, host: PlacementHost, shape: NodeProfile | None) -> None:
        if shape is host.own:
            return
        for each, change in ((host.own, -1), (shape, 1)):
            if each and each.size:
                census = self._census[each.model]
                census[each] += change
                if not census[each]:
                    del census[each]
                self._typical.pop(each.model, None)
        host.own = shape

    def _locate(self, host: PlacementHost) -> None:
        site = host.site = self._fabric.hosts.get(host.name)
        host.spot = spot_of(site)
        host.shape = host.own and host.own.troubled(_troubles(site, self._fabric) if site else ())
        host.recount()


def spot_of(site: model.FabricHost | None) -> Location:
    if not site:
        return NOWHERE
    levels = site.levels if site.placed else {}
    fabric, spine, leaf = (levels.get(level, "") for level in (Level.FABRIC, Level.SPINE, Level.LEAF))
    return Location(fabric, spine, leaf, site.nvlink_domain or "")


def _lowered(fabric: Fabric) -> dict[str, State]:
    return {name: switch.state for name, switch in fabric.switches.items() if switch.state in _LOWERED}


def _troubles(site: model.FabricHost, fabric: Fabric) -> tuple[FabricIssue, ...]:
    found = [FabricIssue(NODE, site.state, findings=site.findings)] if site.state in _LOWERED else []
    for cable in site.cables:
        if cable.role is not Role.COMPUTE:
            continue
        states, detail = [cable.state] if cable.state in _LOWERED else [], cable.detail
        if cable.miswired:
            states.append(State.DEGRADED)
            detail = detail or f"cabled to the wrong {cable.miswired}"
        if (leaf := fabric.switches.get(cable.target or "")) and leaf.state in _LOWERED:
            states.append(leaf.state)
            detail = detail or f"its switch is {leaf.state}"
        if states:
            name = f"cable:{cable.source_port}"
            found.append(FabricIssue(name, worst(states), cable.bandwidth, detail, cable.findings))
    return tuple(found)
