"""The little that is kept of each host: its profile, its GPUs' names, what is taken, and where it is."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from weakref import WeakValueDictionary

from ...common.sorting import natural
from ...topology.cluster.model import Cable, Fabric, FabricHost, Level
from ...topology.graph import NODE, Graph, Role, State, worst
from ...topology.words import plural
from ..request import Occupancy
from .node_profile import UNREPORTED, FabricIssue, NodeProfile, NodeProfiles, Rates

_IN_USE = ("allocated", "reserved")  # reasons that do not keep the job that is there from staying
_LOWERED = (State.DEGRADED, State.FAILED, State.DOWN)


class Location(NamedTuple):
    """The names of a host's groups, widest first. A name is empty where there is none, or nobody knows."""

    fabric: str = ""
    spine: str = ""
    leaf: str = ""
    domain: str = ""  # multi-node NVLink


FABRIC, SPINE, LEAF, DOMAIN = range(len(Location._fields))
UNKNOWN_LOCATION = Location()


class PlacementHost:
    def __init__(self, name: str) -> None:
        self.name = name
        self.order = natural(name)
        self.known = False
        self.simulated = False
        self.reported = UNREPORTED  # as its agent last reported
        self.profile = UNREPORTED  # with what the fabric knows too
        self.uuids: tuple[str | None, ...] = ()
        self.taken: frozenset[str] = frozenset()
        self.held = 0  # `taken`, as a bit mask
        self.free = 0  # a bit mask of whole GPUs
        self.fabric_host: FabricHost | None = None
        self.location = UNKNOWN_LOCATION
        self._leaves: tuple[object, object, tuple[str, ...]] = None, None, ()  # the last question and answer

    @property
    def cables(self) -> tuple[Cable, ...]:
        return self.fabric_host.cables if self.fabric_host else ()

    def leaves(self, adapters: tuple[str, ...]) -> tuple[str, ...]:
        """The switches that these adapters are cabled to, in the order of the rails."""
        if self._leaves[0] is not adapters or self._leaves[1] is not self.fabric_host:
            found = dict.fromkeys(c.target for c in self.cables if c.target and c.adapter in adapters)
            self._leaves = adapters, self.fabric_host, tuple(found)
        return self._leaves[2]

    def recount(self) -> None:
        self.held = sum(1 << place for place, uuid in enumerate(self.uuids) if uuid in self.taken)
        self.free = self.profile.whole & ~self.held


class HostKind:
    """Shared by hosts that are interchangeable: one profile, location and state, and as many free GPUs."""


class HostTable:
    def __init__(self) -> None:
        self.by_name: dict[str, PlacementHost] = {}
        self.unavailable: dict[str, str] = {}  # why a host is not available
        self.out_of_service: frozenset[str] = frozenset()  # those of them that are not merely in use
        self.probation: frozenset[str] = frozenset()
        self._unavailable: dict[str, Mapping[str, str]] = {}  # by source
        self._profiles = NodeProfiles()
        self._fabric = Fabric()
        self._profile_counts: dict[str, Counter[NodeProfile]] = defaultdict(Counter)  # by GPU model
        self._typical: dict[str, NodeProfile] = {}
        self._kind_of: dict[str, HostKind] = {}  # by host, until it changes
        self._kinds: WeakValueDictionary[object, HostKind] = WeakValueDictionary()

    def get(self, name: str) -> PlacementHost:
        """A host that was never added is not kept. The fabric may still know its place."""
        if (host := self.by_name.get(name)) is None:
            host = PlacementHost(name)
            self._locate(host)
        return host

    def kinds(self, names: Iterable[str]) -> list[HostKind]:
        return [self._kind_of.get(name) or self._kind(name) for name in names]

    def update(self, name: str, graph: Graph) -> None:
        profile = self._profiles.of(graph)
        host = self._to_change(name)
        self._count(host, profile)
        host.known, host.simulated = True, graph.simulated
        host.uuids = tuple(gpu.uuid for gpu in graph.gpus)
        self._locate(host)

    def occupy(self, name: str, occupancy: Occupancy) -> None:
        host = self._to_change(name)
        host.taken = occupancy.gpus | {uuid for uuid, sharers in occupancy.sharers.items() if sharers}
        host.recount()

    def mark_unknown(self, name: str) -> None:
        self._to_change(name).known = False

    def remove(self, name: str) -> None:
        self._kind_of.pop(name, None)
        if host := self.by_name.pop(name, None):
            self._count(host, UNREPORTED)

    def set_unavailable(self, source: str, reasons: Mapping[str, str]) -> None:
        self._unavailable[source] = dict(reasons)
        found = [each for _, own in sorted(self._unavailable.items()) for each in own.items() if each[1]]
        # The last wins, and that a host is in use matters least.
        self.unavailable = dict(sorted(found, key=lambda each: each[1] not in _IN_USE))
        out_of_service = frozenset(name for name, why in self.unavailable.items() if why not in _IN_USE)
        self._forget_kinds(out_of_service ^ self.out_of_service)
        self.out_of_service = out_of_service

    def set_probation(self, hosts: frozenset[str]) -> None:
        self._forget_kinds(hosts ^ self.probation)
        self.probation = hosts

    def set_fabric(self, fabric: Fabric) -> None:
        before, self._fabric = self._fabric, fabric
        if fabric.hosts is before.hosts and fabric.switches is before.switches:
            return
        everyone = fabric.switches is not before.switches and _lowered(fabric) != _lowered(before)
        for host in self.by_name.values():
            if everyone or fabric.hosts.get(host.name) is not host.fabric_host:
                self._locate(self._to_change(host.name))

    def typical(self, profile: NodeProfile, size: int = 0) -> NodeProfile:
        """What a host is compared with: the commonest profile of its GPU model, if that has `size` GPUs.

        A link that has always been slow looks as expected to its own host. Only its peers show it up.
        """
        if profile.model not in self._typical:
            counts = self._profile_counts[profile.model]
            self._typical[profile.model] = max(
                counts, key=lambda each: (counts[each], each.size, each.ideal(each.size)), default=profile
            )
        typical = self._typical[profile.model]
        return typical if typical.size >= size else profile

    def ideal(self, profile: NodeProfile, size: int) -> Rates:
        return self.typical(profile, size).ideal(size)

    def shortfall(self, profile: NodeProfile) -> str:
        if not profile.size:
            return ", ".join(profile.blockers) or "it has no GPUs"
        expected = max(profile.size, self.typical(profile).size)
        causes = ", ".join(profile.blockers[:2]) or f"its peers have {expected}"
        return f"{profile.usable.bit_count()} of {plural(expected, 'GPU')} can be used ({causes})"

    def _to_change(self, name: str) -> PlacementHost:
        self._kind_of.pop(name, None)
        return self.by_name.setdefault(name, self.get(name))

    def _forget_kinds(self, names: Iterable[str]) -> None:
        for name in names:
            self._kind_of.pop(name, None)

    def _kind(self, name: str) -> HostKind:
        host = self.get(name)
        state = host.known, name in self.probation, name in self.out_of_service
        kind = self._kinds.setdefault((host.profile, host.location, host.free.bit_count(), state), HostKind())
        if name in self.by_name:
            self._kind_of[name] = kind
        return kind

    def _count(self, host: PlacementHost, profile: NodeProfile) -> None:
        if profile is host.reported:
            return
        for each, change in ((host.reported, -1), (profile, 1)):
            if each.size:
                counts = self._profile_counts[each.model]
                counts[each] += change
                if not counts[each]:
                    del counts[each]
                self._typical.pop(each.model, None)
        host.reported = profile

    def _locate(self, host: PlacementHost) -> None:
        host.fabric_host = self._fabric.hosts.get(host.name)
        host.location = location_of(host.fabric_host)
        host.profile = host.reported.with_issues(_issues(host.fabric_host, self._fabric))
        host.recount()


def location_of(host: FabricHost | None) -> Location:
    if not host:
        return UNKNOWN_LOCATION
    levels = host.levels if host.placed else {}
    fabric, spine, leaf = (levels.get(level, "") for level in (Level.FABRIC, Level.SPINE, Level.LEAF))
    return Location(fabric, spine, leaf, host.nvlink_domain or "")


def _lowered(fabric: Fabric) -> dict[str, State]:
    return {name: switch.state for name, switch in fabric.switches.items() if switch.state in _LOWERED}


def _issues(host: FabricHost | None, fabric: Fabric) -> tuple[FabricIssue, ...]:
    if not host:
        return ()
    found = [FabricIssue(NODE, host.state, findings=host.findings)] if host.state in _LOWERED else []
    for cable in host.cables:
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
