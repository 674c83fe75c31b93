"""The switches as placement sees them: their uplinks, the trend of their load, and the hops between them."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from statistics import linear_regression
from typing import NamedTuple

from ...topology.cluster.model import Cable, Fabric, Level
from ...topology.graph import Load, Part, Role, State
from ..model.health import FAULT_FACTOR

SAMPLES = 6
WINDOW = 300.0  # seconds; an older sample says nothing about the trend
HORIZON = 30.0  # seconds ahead: about when a job placed now starts to send
LOST_UPLINK_WEIGHT = 0.5  # the share of a score that goes with the uplinks that are left


class Trend:
    """A least-squares line through the last few samples."""

    __slots__ = ("_samples", "ahead")

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque(maxlen=SAMPLES)
        self.ahead = 0.0

    @property
    def now(self) -> float:
        return self._samples[-1][1]

    def add(self, time: float, value: float) -> None:
        samples = self._samples
        while samples and samples[-1][0] >= time:
            samples.pop()
        while samples and samples[0][0] < time - WINDOW:
            samples.popleft()
        samples.append((time, value))
        self.ahead = value
        # Any two points lie on a line, so they cannot tell a trend from a step.
        if len(samples) > 2:
            slope = linear_regression(*zip(*samples, strict=True)).slope
            # Samples close together must not be stretched far beyond what they span.
            self.ahead = max(0.0, value + slope * min(HORIZON, time - samples[0][0]))


class UplinkGroup(NamedTuple):
    """The uplinks of a leaf, or of all the spines of a pod."""

    switches: tuple[str, ...]
    capacity: float = 0  # bytes per second; 0 if not known
    share: float = 1  # of its healthy rate that a flow can expect
    health: float = 1  # less than 1 for faults that slow no flow by themselves
    fault: Part | None = None  # the worst


class SwitchNetwork:
    def __init__(self) -> None:
        self.fabric = Fabric()
        self.largest = dict.fromkeys(Level, 0)  # hosts in one group
        self.largest_domain = 0
        self.meshed = False  # some compute network is not a tree
        # By switch: the uplinks whose source it is, and those from a switch of its own tier.
        self._uplinks: dict[str, tuple[list[str], list[str]]] = {}
        self._unhealthy: set[str] = set()  # switches
        self._leaf: dict[str, UplinkGroup] = {}
        self._pod: dict[str, UplinkGroup] = {}
        self._neighbours: dict[str, set[str]] = {}
        self._hops: dict[tuple[str, str], int | None] = {}
        self._trends: dict[str, Trend] = {}

    def set_fabric(self, fabric: Fabric) -> None:
        before, self.fabric = self.fabric, fabric
        self.meshed = any(not each.tree and each.role is Role.COMPUTE for each in fabric.networks.values())
        if fabric.groups is not before.groups:
            for level in Level:
                self.largest[level] = max((len(group.hosts) for group in fabric.groups_at(level)), default=0)
        if fabric.hosts is not before.hosts:
            domains = Counter(host.nvlink_domain for host in fabric.hosts.values())
            self.largest_domain = max((count for name, count in domains.items() if name), default=0)
        if fabric.switches is not before.switches:
            self._unhealthy = {
                name for name, switch in fabric.switches.items() if switch.state is not State.UP
            }
        touched = _touched(before, fabric)
        for name in touched:
            self._update_switch(name)
        if touched:
            self._hops.clear()
        known, self._pod = self._pod, {}
        for group in fabric.groups_at(Level.SPINE):
            pod = known.get(group.name)
            if not pod or pod.switches != group.switches or touched.intersection(group.switches):
                pod = self._uplink_group(group.switches)
            self._pod[group.name] = pod

    def set_loads(self, loads: Mapping[str, Load], now: float) -> None:
        trends = {}
        for switch, (own, others) in self._uplinks.items():
            out = into = 0.0
            for load in filter(None, map(loads.get, own)):
                out += load.transmit or 0
                into += load.receive or 0
            for load in filter(None, map(loads.get, others)):
                out += load.receive or 0
                into += load.transmit or 0
            if out or into:
                trend = trends[switch] = self._trends.get(switch) or Trend()
                trend.add(now, max(out, into))
        self._trends = trends

    def above_leaves(self, group: str) -> dict[str, UplinkGroup]:
        """By each working leaf of a leaf group."""
        if not (known := self.fabric.groups.get(group)):
            return {}
        return {name: self._leaf[name] for name in known.switches if name in self._leaf}

    def above_pod(self, group: str) -> UplinkGroup | None:
        return self._pod.get(group)

    def load(self, uplinks: UplinkGroup) -> tuple[float, float]:
        """The share of their capacity in use in the busier direction: as measured, and as forecast."""
        if not uplinks.capacity:
            return 0.0, 0.0
        trends = [self._trends[switch] for switch in uplinks.switches if switch in self._trends]
        now, ahead = sum(trend.now for trend in trends), sum(trend.ahead for trend in trends)
        return now / uplinks.capacity, min(1, ahead / uplinks.capacity)

    def hops(self, a: str, b: str) -> int | None:
        """The switches on a shortest working path, both ends included. None if there is no path."""
        if (a, b) not in self._hops:
            self._hops[a, b] = self._search({a}, {b})
        return self._hops[a, b]

    def distances(self, sources: Iterable[str]) -> dict[str, int]:
        """`hops` from the nearest of the sources to every switch that they reach."""
        found: dict[str, int] = {}
        fresh, count = set(sources), 1
        while fresh:
            found |= dict.fromkeys(fresh, count)
            fresh, count = self._neighbours_of(fresh).difference(found), count + 1
        return found

    def _search(self, near: set[str], far: set[str]) -> int | None:
        """From both ends, as the middle of a fat tree is wide."""
        seen, count = near | far, 1
        if near == far:
            return count
        while near and far:
            near, far = sorted((near, far), key=len)
            near, count = self._neighbours_of(near), count + 1
            if not near.isdisjoint(far):
                return count
            near -= seen
            seen |= near
        return None

    def _neighbours_of(self, switches: set[str]) -> set[str]:
        return set().union(*(self._neighbours.get(name, ()) for name in switches))

    def _update_switch(self, name: str) -> None:
        self._leaf.pop(name, None)
        self._uplinks.pop(name, None)
        self._neighbours.pop(name, None)
        fabric = self.fabric
        if not (switch := fabric.switches.get(name)):
            return
        links = [fabric.links[link] for link in switch.links]
        self._neighbours[name] = {end for link in links if self._works(link) for end in _ends(link)} - {name}
        if uplinks := fabric.uplinks(name):
            own = [link.id for link in uplinks if link.source == name]
            self._uplinks[name] = own, [link.id for link in uplinks if link.source != name]
        # The hosts of a dead leaf send by their other rails, so its uplinks hold nobody back.
        if switch.tier == 1 and not switch.state.broken:
            self._leaf[name] = self._uplink_group((name,))

    def _parts(self, link: Cable) -> list[Part]:
        return [*(self.fabric.switches[end] for end in _ends(link)), link]

    def _is_healthy(self, link: Cable) -> bool:
        return (
            link.state is State.UP
            and link.source not in self._unhealthy
            and link.target not in self._unhealthy
        )

    def _works(self, link: Cable) -> bool:
        if self._is_healthy(link):
            return True
        return link.state is not State.UNUSED and not any(part.state.broken for part in self._parts(link))

    def _uplink_group(self, switches: tuple[str, ...]) -> UplinkGroup:
        links = {link.id: link for name in switches for link in self.fabric.uplinks(name)}
        cabled = [link for link in links.values() if link.state is not State.UNUSED]
        if not cabled:
            return UplinkGroup(switches)
        working = [link for link in cabled if self._works(link)]
        shares = [_share(link) for link in working]
        slowest = min(shares, default=0)
        # A leaf's own state is counted on its hosts' cables.
        faults = [
            part
            for link in cabled
            if not self._is_healthy(link)
            for part in self._parts(link)
            if part.state.broken or (part.state is State.DEGRADED and part.id not in switches)
        ]
        health = 1 - LOST_UPLINK_WEIGHT * (1 - len(working) / len(cabled))
        if any(part.state is State.DEGRADED for part in faults):
            health *= FAULT_FACTOR
        if 0 < slowest < 1:
            faults.insert(0, working[shares.index(slowest)])
        capacity = sum(link.bandwidth or link.expected_bandwidth or 0 for link in working)
        # Adaptive routing gives a flow the mean, and static routing may give it the slowest.
        share = (sum(shares) / len(shares) + slowest) / 2 if shares else 0
        return UplinkGroup(switches, capacity, share, health, faults[0] if faults else None)


def _ends(link: Cable) -> tuple[str, ...]:
    return (link.source, link.target) if link.target else (link.source,)


def _touched(before: Fabric, after: Fabric) -> set[str]:
    """The switches that have changed, or that have a link or a neighbour that has."""
    switches = set(_changed(before.switches, after.switches))
    links = set(_changed(before.links, after.links))
    links.update(link for name in switches if name in after.switches for link in after.switches[name].links)
    for name in links:
        switches.update(_ends(after.links.get(name) or before.links[name]))
    return switches


def _changed(before: Mapping[str, Part], after: Mapping[str, Part]) -> list[str]:
    if before is after:
        return []
    fresh = [name for name, part in after.items() if (old := before.get(name)) is not part and old != part]
    return [*fresh, *(name for name in before if name not in after)]


def _share(link: Cable) -> float:
    if link.bandwidth and link.expected_bandwidth:
        return min(1, link.bandwidth / link.expected_bandwidth)
    return 1
