"""What a job would meet on its way out of a group: faults, measured load, and what others have declared."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ...topology.cluster.model import Fabric
from ...topology.graph import Role
from .hosts import LEAF, SPINE, PlacementHost, spot_of
from .network import SwitchNetwork, UplinkGroup
from .request import DeclaredJob, FleetRequest

# What a job loses for sharing uplinks with a more important one: a part at once, as two flows can collide on
# one link however much room the others have; and a part that grows as the two fill them.
COURTESY, COURTESY_WHEN_FULL = 0.1, 0.4


class JobTraffic(NamedTuple):
    """A declared job's ring leaves each of its groups once, at the rate of one host."""

    job: DeclaredJob
    groups: tuple[str, ...]
    bandwidth: float


class Uplink(NamedTuple):
    group: str
    bundle: UplinkGroup | None = None  # the tightest on the job's rails
    share: float = 1.0  # of its rate that the job can expect to keep
    merit: float = 1.0  # what else it leaves of the score
    measured: float = 0.0  # this and the next two are shares of capacity
    forecast: float = 0.0
    declared: float = 0.0
    rival: DeclaredJob | None = None  # the most important job that needs it, if more so than this one

    @property
    def factor(self) -> float:
        return self.share * self.merit


def claim(job: DeclaredJob, fabric: Fabric) -> JobTraffic:
    sites = [site for name in job.hosts if (site := fabric.hosts.get(name)) and site.placed]
    spots = set(map(spot_of, sites))
    groups: list[str] = []
    if len({spot.domain or spot for spot in spots}) > 1:
        for level in (LEAF, SPINE):
            names = {spot[level] for spot in spots}
            groups += names if len(names) > 1 else ()
    full = sum(cable.expected_bandwidth or 0 for cable in sites[0].compute_cables) if groups else 0
    return JobTraffic(job, tuple(groups), min(job.bandwidth or full, full) or job.bandwidth or 0)


class TrafficModel:
    """For one request."""

    def __init__(self, network: SwitchNetwork, claims: Iterable[JobTraffic], request: FleetRequest) -> None:
        self._network = network
        self._request = request
        latest = {each.job.name: each for each in claims}
        latest |= {job.name: claim(job, network.fabric) for job in request.running}
        own = frozenset(request.repair)
        self._claims: dict[str, list[JobTraffic]] = defaultdict(list)
        for name, each in latest.items():
            if name != request.name and not (own and own == frozenset(each.job.hosts)):
                for group in each.groups:
                    self._claims[group].append(each)
        # A running job is itself part of the load that is measured around it.
        self._unmeasured = {name for host in own for name in spot_of(network.fabric.hosts.get(host))}
        self._exits: dict[tuple[str, tuple[str, ...] | None], Uplink] = {}

    def from_leaf(self, host: PlacementHost, adapters: tuple[str, ...] | None = None) -> Uplink:
        """By these adapters' rails, or by all."""
        group = host.spot.leaf
        if (group, adapters) not in self._exits:
            known = self._network.fabric.groups.get(group)
            every = known.switches if known else ()
            bundles = {name: bundle for name in every if (bundle := self._network.above_leaf(name))}
            used = bundles if adapters is None else [n for n in host.leaves(adapters) if n in bundles]
            capacity = sum(bundle.capacity for bundle in bundles.values())
            own = [bundles[name] for name in used]
            self._exits[group, adapters] = _capped(self._exit(group, own, capacity), own, host, adapters)
        return self._exits[group, adapters]

    def from_pod(self, host: PlacementHost) -> Uplink:
        group = host.spot.spine
        if (group, None) not in self._exits:
            bundle = self._network.above_pod(group)
            self._exits[group, None] = (
                self._exit(group, [bundle], bundle.capacity) if bundle else Uplink(group)
            )
        return self._exits[group, None]

    def factor(self, host: PlacementHost, adapters: tuple[str, ...] | None, scope: int) -> float:
        """What is left of a host's merit in a job that spans a group of that level."""
        if scope >= LEAF:
            return 1.0
        leaf = self.from_leaf(host, adapters).factor
        return leaf if scope == SPINE else min(leaf, self.from_pod(host).factor)

    def _exit(self, group: str, bundles: list[UplinkGroup], capacity: float) -> Uplink:
        if not bundles:
            return Uplink(group)
        claims = self._claims.get(group, ())
        declared = sum(each.bandwidth for each in claims) / capacity if capacity else 0
        rival, courtesy = None, 1.0
        if rivals := [each for each in claims if each.job.priority > self._request.priority]:
            first = max(rivals, key=lambda each: each.job.priority)
            wanted = sum(each.bandwidth for each in rivals) + (self._request.bandwidth or first.bandwidth)
            rival = first.job
            courtesy -= COURTESY + COURTESY_WHEN_FULL * (min(1, wanted / capacity) if capacity else 0)
        worst = None
        for bundle in bundles:
            now = ahead = 0.0
            if bundle.capacity and group not in self._unmeasured:
                now, ahead = self._network.load(bundle)
                now, ahead = now / bundle.capacity, ahead / bundle.capacity
            # A declared job that is running is in the measured load too, so the two are not added.
            share = bundle.share * _beside(max(ahead, declared))
            if not worst or share * bundle.health < worst[0]:
                worst = share * bundle.health, bundle, share, now, ahead
        assert worst
        _, bundle, share, now, ahead = worst
        return Uplink(group, bundle, share, bundle.health * courtesy, now, ahead, declared, rival)


def _capped(
    way: Uplink, bundles: list[UplinkGroup], host: PlacementHost, adapters: tuple[str, ...] | None
) -> Uplink:
    """Uplinks may carry less, all together, than a single host sends."""
    room = sum(bundle.capacity for bundle in bundles)
    cables = host.site.cables if host.site and room else ()
    sent = 0.0
    for cable in cables:
        if cable.role is Role.COMPUTE and (adapters is None or cable.adapter in adapters):
            sent += cable.expected_bandwidth or 0
    return way._replace(share=way.share * room / sent) if room < sent else way


def _beside(load: float) -> float:
    """A new flow meets another as often as the links are busy, and then gets half."""
    return 1 - load / 2 if load <= 1 else 1 / (1 + load)
