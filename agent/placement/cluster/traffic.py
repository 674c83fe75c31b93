"""What a job would meet on its way out of a group: faults, measured load, and what others have declared."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ...topology.cluster.model import Fabric
from ...topology.graph import Role
from .hosts import LEAF, SPINE, PlacementHost, location_of
from .network import SwitchNetwork, UplinkGroup
from .request import DeclaredJob, FleetRequest

# What a job loses for sharing uplinks with a more important one: a part at once, as two flows can collide on
# one link however much room the others have; and a part that grows as the two fill them.
PRIORITY_PENALTY, PRIORITY_PENALTY_WHEN_FULL = 0.1, 0.4


class JobTraffic(NamedTuple):
    """A declared job's ring leaves each of its groups once, at the rate of one host."""

    job: DeclaredJob
    groups: tuple[str, ...]
    bandwidth: float


class Uplink(NamedTuple):
    """The way up from a group of hosts, as one job would find it."""

    group: str
    links: UplinkGroup = UplinkGroup(())  # the tightest on the job's rails
    share: float = 1.0  # of its rate that the job can expect to keep
    health: float = 1.0  # what its faults, and jobs of higher priority, leave of the score
    measured: float = 0.0  # this and the next two are shares of capacity
    forecast: float = 0.0
    declared: float = 0.0
    yields_to: DeclaredJob | None = None  # the job of highest priority that needs it, if above this one

    @property
    def factor(self) -> float:
        return self.share * self.health


def job_traffic(job: DeclaredJob, fabric: Fabric) -> JobTraffic:
    hosts = [host for name in job.hosts if (host := fabric.hosts.get(name)) and host.placed]
    locations = set(map(location_of, hosts))
    groups: list[str] = []
    if len({location.domain or location for location in locations}) > 1:
        for level in (LEAF, SPINE):
            if len(names := {location[level] for location in locations}) > 1:
                groups += names
    full = sum(cable.expected_bandwidth or 0 for cable in hosts[0].compute_cables) if groups else 0
    return JobTraffic(job, tuple(groups), min(filter(None, [job.bandwidth, full]), default=0))


class TrafficModel:
    """For one request."""

    def __init__(self, network: SwitchNetwork, declared: Iterable[JobTraffic], request: FleetRequest) -> None:
        self._network = network
        self._request = request
        latest = {each.job.name: each for each in declared}
        latest |= {job.name: job_traffic(job, network.fabric) for job in request.running}
        own = frozenset(request.repair)
        self._declared: dict[str, list[JobTraffic]] = defaultdict(list)
        for name, each in latest.items():
            if name != request.name and not (own and own == frozenset(each.job.hosts)):
                for group in each.groups:
                    self._declared[group].append(each)
        # A running job is itself part of the load that is measured around it.
        self._unmeasured = {name for host in own for name in location_of(network.fabric.hosts.get(host))}
        self._uplinks: dict[tuple[str, tuple[str, ...] | None], Uplink] = {}

    def uplinks(self, host: PlacementHost, adapters: tuple[str, ...] | None, scope: int) -> list[Uplink]:
        """Those that a job crosses if it spans a group of that level: on these adapters' rails, or on all."""
        if scope >= LEAF:
            return []
        leaf = self._from_leaf(host, adapters)
        return [leaf] if scope == SPINE else [leaf, self._from_pod(host.location.spine)]

    def factor(self, host: PlacementHost, adapters: tuple[str, ...] | None, scope: int) -> float:
        """What those uplinks leave of a host's score. It builds no list, as it runs for every candidate."""
        if scope >= LEAF:
            return 1.0
        leaf = self._from_leaf(host, adapters).factor
        return leaf if scope == SPINE else min(leaf, self._from_pod(host.location.spine).factor)

    def _from_leaf(self, host: PlacementHost, adapters: tuple[str, ...] | None) -> Uplink:
        group = host.location.leaf
        if (group, adapters) not in self._uplinks:
            by_leaf = self._network.above_leaves(group)
            leaves = tuple(by_leaf) if adapters is None else host.leaves(adapters)
            used = [by_leaf[name] for name in leaves if name in by_leaf]
            uplink = self._uplink(group, used, sum(each.capacity for each in by_leaf.values()))
            # Uplinks may carry less, all together, than a single host sends.
            capacity, sent = sum(each.capacity for each in used), _sent(host, adapters)
            if 0 < capacity < sent:
                uplink = uplink._replace(share=uplink.share * capacity / sent)
            self._uplinks[group, adapters] = uplink
        return self._uplinks[group, adapters]

    def _from_pod(self, group: str) -> Uplink:
        if (group, None) not in self._uplinks:
            links = self._network.above_pod(group)
            uplink = self._uplink(group, [links], links.capacity) if links else Uplink(group)
            self._uplinks[group, None] = uplink
        return self._uplinks[group, None]

    def _uplink(self, group: str, used: list[UplinkGroup], capacity: float) -> Uplink:
        others = self._declared.get(group, ())
        declared = sum(each.bandwidth for each in others) / capacity if capacity else 0
        yields_to, penalty = None, 0.0
        if higher := [each for each in others if each.job.priority > self._request.priority]:
            first = max(higher, key=lambda each: each.job.priority)
            wanted = sum(each.bandwidth for each in higher) + (self._request.bandwidth or first.bandwidth)
            full = min(1, wanted / capacity) if capacity else 0
            yields_to, penalty = first.job, PRIORITY_PENALTY + PRIORITY_PENALTY_WHEN_FULL * full
        found = []
        for links in used:
            now, ahead = (0.0, 0.0) if group in self._unmeasured else self._network.load(links)
            # A declared job that is running is in the measured load too, so the two are not added.
            share = links.share * _share_under_load(max(ahead, declared))
            health = links.health * (1 - penalty)
            found.append(Uplink(group, links, share, health, now, ahead, declared, yields_to))
        return min(found, key=lambda each: each.share * each.links.health, default=Uplink(group))


def _sent(host: PlacementHost, adapters: tuple[str, ...] | None) -> float:
    cables = [cable for cable in host.cables if adapters is None or cable.adapter in adapters]
    return sum(cable.expected_bandwidth or 0 for cable in cables if cable.role is Role.COMPUTE)


def _share_under_load(load: float) -> float:
    """A new flow meets another as often as the links are busy, and then gets half."""
    return 1 - load / 2 if load <= 1 else 1 / (1 + load)
