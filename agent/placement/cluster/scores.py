"""How good each host is, whatever the job; and which of some hosts one more pod of a job should take."""

from collections import Counter
from collections.abc import Sequence
from math import ceil, sqrt
from typing import NamedTuple

from ..document import points
from ..model.condition import FLAW_FACTOR
from ..model.faults import describe
from .document import NodeScore
from .growth import Footprint
from .hosts import DOMAIN, LEAF, NOWHERE, SPINE, HostTable, Location, PlacementHost
from .job import SILENT, UNPLACED, shortfall, speed
from .network import SwitchNetwork
from .node_profile import NodeProfile
from .proximity import Proximity
from .rating import SPREAD_POWER, TIER_FACTOR
from .traffic import TrafficModel

MOST_PREFERRED = 10
UPLINK_WEIGHT = 0.5  # only some jobs leave their leaf group, so its uplinks count for this much of a host
_TIE = 0.004  # the most that packing may cost a host: it settles ties and nothing else
_DISTINCT = 4  # this many of the best values are kept apart, however close they are


class HostScore(NamedTuple):
    merit: float
    reasons: tuple[str, ...]


class PodRequest(NamedTuple):
    gpus: int
    job_hosts: Sequence[str]
    pods: int | None  # of its job that are still to be placed, with this one
    nearness: Proximity | None


class HostScorer:
    """For one request."""

    def __init__(self, hosts: HostTable, network: SwitchNetwork) -> None:
        self._hosts = hosts
        self._network = network
        self._shapes: dict[NodeProfile | None, HostScore] = {None: HostScore(1.0, ())}
        self._groups: dict[str, HostScore] = {}

    def merit(self, host: PlacementHost) -> float:
        merit = self._of_shape(host.shape).merit
        return merit if host.known else merit * SILENT

    def score(self, host: PlacementHost) -> NodeScore:
        above = self._of_group(host.spot)
        silent = (
            () if host.known else ("its agent is silent" if host.shape else "its agent has never answered",)
        )
        return NodeScore(
            host=host.name,
            score=points(self.merit(host) * above.merit),
            known=host.known,
            gpus=host.shape.usable.bit_count() if host.shape else 0,
            free_gpus=host.free.bit_count(),
            reasons=(*silent, *self._of_shape(host.shape).reasons, *above.reasons),
        )

    def _of_shape(self, shape: NodeProfile | None) -> HostScore:
        if shape and shape not in self._shapes:
            self._shapes[shape] = self._judge(shape)
        return self._shapes[shape]

    def _judge(self, shape: NodeProfile) -> HostScore:
        if not shape.usable:
            return HostScore(0.0, (shortfall(self._hosts, shape) if shape.size else "it has no GPUs",))
        offer = shape.offer(shape.usable)
        # MIG mode turns a GPU's NVLinks off, and no ring runs through it.
        ring = shape.offer(shape.whole or shape.usable & -shape.usable)
        # A host with no network left can still run a job of its own.
        fast = max(speed(self._hosts, shape, ring, alone=False), 0.05)
        merit, reasons = fast * offer.health, list(offer.faults)
        if fast < 1 and not reasons:
            link = ring.across.edge or "its network"
            reasons.append(f"{link} holds it to {fast:.0%} of the bandwidth of other hosts with its GPUs")
        if offer.size < (expected := max(shape.size, self._hosts.typical(shape).size)):
            merit *= FLAW_FACTOR * offer.size / expected
            reasons.insert(0, shortfall(self._hosts, shape))
        return HostScore(merit, tuple(reasons))

    def _of_group(self, spot: Location) -> HostScore:
        if spot.leaf not in self._groups:
            group = self._network.fabric.groups.get(spot.leaf)
            bundles = [self._network.above_leaf(name) for name in (group.switches if group else ())]
            faulty = [(each.share * each.health, each.fault) for each in bundles if each and each.fault]
            left, fault = min(faulty, key=lambda each: each[0], default=(1.0, None))
            reasons = (f"above {spot.leaf}, {describe(fault)}",) if fault else ()
            self._groups[spot.leaf] = HostScore(1 - UPLINK_WEIGHT * (1 - left), reasons)
        return self._groups[spot.leaf]


def preferences(
    hosts: HostTable, network: SwitchNetwork, traffic: TrafficModel, names: Sequence[str], pod: PodRequest
) -> list[int]:
    gpus, job_hosts, pods, nearness = pod
    standings, own = HostScorer(hosts, network), frozenset(job_hosts)
    offered = [hosts.by_name.get(name) or hosts.stranger(name) for name in names]
    footprint = Footprint((hosts.by_name.get(name) or hosts.stranger(name)).spot for name in job_hosts)
    merits = [standings.merit(host) for host in offered]
    best = max(merits, default=0)
    room: Counter[Location] = Counter()
    for host, merit in zip(offered, merits, strict=True):
        if merit >= best:
            room[host.spot] += max(1, host.free.bit_count() // gpus)
    most = max(room.values(), default=1)
    examples = {host.spot: host for host in offered}
    places = {}
    for spot, host in examples.items():
        places[spot] = footprint.pull(traffic, host) * _fit(traffic, footprint, host, room[spot], most, pods)
        if not spot.leaf and network.fabric.switches and pods != 1:
            places[spot] *= UNPLACED
    values = []
    for host, merit in zip(offered, merits, strict=True):
        value = merit * places[host.spot] * (nearness.factor(host) if nearness else 1)
        if shape := host.shape:
            if host.known and shape.usable.bit_count() < min(gpus, hosts.typical(shape).size):
                value = 0
            elif gpus < shape.size and host.name not in own:
                value *= 1 - _TIE * (1 + host.free.bit_count()) / (1 + shape.size)
        values.append(value)
    scale = _scale(set(values))
    return [scale[value] for value in values]


def _fit(
    traffic: TrafficModel, footprint: Footprint, host: PlacementHost, room: int, most: int, pods: int | None
) -> float:
    """How well the rest of the job would do in a host's group. `room` and `most` count pods."""
    spot = host.spot
    if spot == NOWHERE or footprint.has(spot, DOMAIN if spot.domain else LEAF):
        return 1.0
    if pods is None:
        return float((max(room, 1) / most) ** (SPREAD_POWER / 5))
    if room >= pods:
        return 1 - _TIE * (room - pods) / most
    # The job will have to leave this group; if it is in another already, that has been counted.
    leaving = 1.0 if footprint.hosts[LEAF] or pods == 1 else traffic.factor(host, None, SPINE)
    return float(TIER_FACTOR * leaving * (max(room, 1) / pods) ** SPREAD_POWER)


def _scale(values: set[float]) -> dict[float, int]:
    """Eleven steps are few, and only the best hosts matter to the choice: small losses get most of them."""
    scale, ordered = {0.0: 0}, sorted(values - {0.0}, reverse=True)
    last = MOST_PREFERRED + 1
    for place, value in enumerate(ordered):
        steps = ceil((MOST_PREFERRED - 1) * sqrt(1 - value / ordered[0]))
        last = scale[value] = max(1, min(MOST_PREFERRED - steps, last - (place < _DISTINCT)))
    return scale
