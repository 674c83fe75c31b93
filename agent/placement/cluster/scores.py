"""How good each host is, whatever the job; and which of some hosts one more pod of a job should take."""

from collections import Counter
from collections.abc import Hashable, Sequence
from math import ceil, sqrt
from typing import NamedTuple

from ..document import points
from ..model.faults import describe
from ..model.health import FAULT_FACTOR
from .document import NodeScore
from .growth import Footprint
from .hosts import DOMAIN, LEAF, SPINE, UNKNOWN_LOCATION, HostTable, Location, PlacementHost
from .job import SILENT_FACTOR, UNPLACED_FACTOR
from .network import SwitchNetwork
from .node_profile import UNREPORTED, NodeProfile
from .proximity import Proximity
from .rating import SPREAD_POWER, TIER_FACTOR
from .traffic import TrafficModel

MOST_PREFERRED = 10
UPLINK_WEIGHT = 0.5  # only some jobs leave their leaf group, so its uplinks count for this much of a host
_TIE_BREAK = 0.004  # the most that packing may cost a host: it settles ties and nothing else
_PROBATION = 1 - 2.5 * _TIE_BREAK  # outweighs packing, and nothing else
_DISTINCT = 4  # this many of the best values are kept apart, however close they are


class HostScore(NamedTuple):
    factor: float
    reasons: tuple[str, ...]


class PodRequest(NamedTuple):
    gpus: int
    job_hosts: Sequence[str]
    pods: int | None  # of its job that are still to be placed, with this one
    proximity: Proximity | None


class HostScorer:
    """For one request."""

    def __init__(self, hosts: HostTable, network: SwitchNetwork) -> None:
        self._hosts = hosts
        self._network = network
        self._profiles = {UNREPORTED: HostScore(1.0, ())}
        self._groups: dict[str, HostScore] = {}

    def factor(self, host: PlacementHost) -> float:
        """Of the host itself, without its uplinks."""
        factor = self._of_profile(host.profile).factor
        return factor if host.known else factor * SILENT_FACTOR

    def score(self, host: PlacementHost) -> NodeScore:
        above = self._of_group(host.location.leaf)
        reasons = (*self._of_profile(host.profile).reasons, *above.reasons)
        if not host.known:
            silence = "has never answered" if host.profile is UNREPORTED else "is silent"
            reasons = (f"its agent {silence}", *reasons)
        return NodeScore(
            host=host.name,
            score=points(self.factor(host) * above.factor),
            known=host.known,
            gpus=host.profile.usable.bit_count(),
            free_gpus=host.free.bit_count(),
            reasons=reasons,
        )

    def _of_profile(self, profile: NodeProfile) -> HostScore:
        if profile not in self._profiles:
            self._profiles[profile] = self._evaluate(profile)
        return self._profiles[profile]

    def _evaluate(self, profile: NodeProfile) -> HostScore:
        if not profile.usable:
            return HostScore(0.0, (self._hosts.shortfall(profile),))
        gpu_set = profile.gpu_set(profile.usable)
        # MIG mode turns a GPU's NVLinks off, and no ring runs through it.
        ring = profile.gpu_set(profile.whole or profile.usable & -profile.usable)
        # A host with no network left can still run a job of its own.
        speed = max(ring.speed(self._hosts.ideal(profile, ring.size), single_host=False), 0.05)
        factor, reasons = speed * gpu_set.health, list(gpu_set.fault_reasons)
        if speed < 1 and not reasons:
            link = ring.inter_host.edge or "its network"
            reasons.append(f"{link} limits it to {speed:.0%} of the bandwidth of other hosts with its GPUs")
        if gpu_set.size < (expected := max(profile.size, self._hosts.typical(profile).size)):
            factor *= FAULT_FACTOR * gpu_set.size / expected
            reasons.insert(0, self._hosts.shortfall(profile))
        return HostScore(factor, tuple(reasons))

    def _of_group(self, group: str) -> HostScore:
        if group not in self._groups:
            uplinks = self._network.above_leaves(group).values()
            faulty = [(each.share * each.health, each.fault) for each in uplinks if each.fault]
            left, fault = min(faulty, key=lambda each: each[0], default=(1.0, None))
            reasons = (f"above {group}, {describe(fault)}",) if fault else ()
            self._groups[group] = HostScore(1 - UPLINK_WEIGHT * (1 - left), reasons)
        return self._groups[group]


def preferences(
    hosts: HostTable, network: SwitchNetwork, traffic: TrafficModel, names: Sequence[str], pod: PodRequest
) -> list[int]:
    """One host is rated for each kind: the scheduler offers thousands, of a few hundred kinds at most."""
    gpus, job_hosts, pods, proximity = pod
    scorer, own = HostScorer(hosts, network), frozenset(job_hosts)
    footprint = Footprint(hosts.get(name).location for name in job_hosts)
    kinds: Sequence[Hashable] = hosts.kinds(names)
    if own or proximity:
        kinds = [
            (kind, name in own, proximity and proximity.factor(hosts.get(name)))
            for kind, name in zip(kinds, names, strict=True)
        ]
    examples = {kind: hosts.get(name) for kind, name in dict(zip(kinds, names, strict=True)).items()}
    scores = {kind: scorer.factor(host) for kind, host in examples.items()}
    best = max(scores.values(), default=0)
    room: Counter[Location] = Counter()
    for kind, count in Counter(kinds).items():
        if scores[kind] >= best:
            room[examples[kind].location] += count * max(1, examples[kind].free.bit_count() // gpus)
    most = max(room.values(), default=1)
    location_factors = {}
    for location, host in {host.location: host for host in examples.values()}.items():
        fit = _fit(traffic, footprint, host, room[location], most, pods)
        location_factors[location] = footprint.affinity(traffic, host) * fit
        if not location.leaf and network.fabric.switches and pods != 1:
            location_factors[location] *= UNPLACED_FACTOR
    values = {}
    for kind, host in examples.items():
        value = scores[kind] * location_factors[host.location] * (proximity.factor(host) if proximity else 1)
        profile = host.profile
        if host.name in hosts.probation:
            value *= _PROBATION
        too_few = host.known and profile.usable.bit_count() < min(gpus, hosts.typical(profile).size)
        if too_few or host.name in hosts.out_of_service:
            value = 0
        elif gpus < profile.size and host.name not in own:
            value *= 1 - _TIE_BREAK * (1 + host.free.bit_count()) / (1 + profile.size)
        values[kind] = value
    scale = _scale(set(values.values()))
    by_kind = {kind: scale[value] for kind, value in values.items()}
    return [by_kind[kind] for kind in kinds]


def _fit(
    traffic: TrafficModel, footprint: Footprint, host: PlacementHost, room: int, most: int, pods: int | None
) -> float:
    """How well the rest of the job would do in a host's group. `room` and `most` count pods."""
    location = host.location
    if location == UNKNOWN_LOCATION or footprint.has(location, DOMAIN if location.domain else LEAF):
        return 1.0
    if pods is None:
        return float((max(room, 1) / most) ** (SPREAD_POWER / 5))
    if room >= pods:
        return 1 - _TIE_BREAK * (room - pods) / most
    # The job will have to leave this group; if it is in another already, that has been counted.
    leaving = 1.0 if footprint.groups[LEAF] or pods == 1 else traffic.factor(host, None, SPINE)
    return float(TIER_FACTOR * leaving * (max(room, 1) / pods) ** SPREAD_POWER)


def _scale(values: set[float]) -> dict[float, int]:
    """Eleven steps are few, and only the best hosts matter to the choice: small losses get most of them."""
    scale, ordered = {0.0: 0}, sorted(values - {0.0}, reverse=True)
    last = MOST_PREFERRED + 1
    for place, value in enumerate(ordered):
        steps = ceil((MOST_PREFERRED - 1) * sqrt(1 - value / ordered[0]))
        highest = last - 1 if place < _DISTINCT else last
        last = scale[value] = max(1, min(MOST_PREFERRED - steps, highest))
    return scale
