"""The policies that are compared. Each is told the free hosts, by number, and returns some in rank order."""

import random

from msgspec.structs import replace

from railwatch.agent.placement.cluster.placer import ClusterPlacer
from railwatch.agent.placement.cluster.request import FleetRequest
from railwatch.agent.placement.request import NoFitError
from railwatch.agent.topology.graph import Load, State
from support.fleets import Fleet

from .flows import DOWN, UP
from .peers import kueue_best_fit, slurm_tree
from .scenario import HOSTS, PER_LEAF, RAILS, SPINES, Effect

GROUPS = HOSTS // PER_LEAF
MIN_SCORE = 60  # above what any host with a slow link can reach


class Policy:
    drained = frozenset()

    def __init__(self, seed):
        self._draw = random.Random(seed)

    def notice(self, faults):
        """The faults that there are now."""

    def choose(self, free, count, cluster):
        raise NotImplementedError

    def move(self, hosts, free, cluster):
        """For a job on a degraded path: the hosts it should be on, or none to send it back to the queue."""
        return hosts


class Random(Policy):
    def choose(self, free, count, cluster):
        return sorted(self._draw.sample(sorted(free), count))


class Kueue(Policy):
    model = staticmethod(kueue_best_fit)

    def choose(self, free, count, cluster):
        leaves = [[] for _ in range(GROUPS)]
        for host in sorted(free):
            leaves[host // PER_LEAF].append(host)
        return sorted(self.model([leaves], count))


class Slurm(Kueue):
    model = staticmethod(slurm_tree)


class SlurmDrain(Slurm):
    """A perfect health check: it sees every fault inside a host at once. A running job finishes."""

    def notice(self, faults):
        self.drained = {fault.host for fault in faults if fault.effect is not Effect.UPLINK_1X}


class SlurmRequeue(SlurmDrain):
    def move(self, hosts, free, cluster):
        return hosts if self.drained.isdisjoint(hosts) else None


class Railwatch(Policy):
    """The real placer, given what agents, a fabric scan and switch counters would show."""

    min_score = 0

    def __init__(self, seed):
        self._fleet = fleet = Fleet(HOSTS, per_leaf=PER_LEAF, spines=SPINES, cables=1, groups_per_pod=GROUPS)
        self._number = {name: number for number, name in enumerate(fleet.names)}
        self._uplinks = [[fleet.uplinks(fleet.leaf(g, rail)) for rail in range(RAILS)] for g in range(GROUPS)]
        self._tracker, self._placer, self._faults = fleet.tracker(), ClusterPlacer(), set()
        self._placer.update_fabric(self._tracker.fabric())
        for name in fleet.names:
            self._placer.update_host(name, fleet.graph(name))

    def notice(self, faults):
        now = {fault for fault in faults if fault.effect is not Effect.HOST_DOWN}
        changed, self._faults, fleet = now ^ self._faults, now, self._fleet
        fleet.heal()
        if any(fault.effect is Effect.UPLINK_1X for fault in changed):
            for fault in (fault for fault in now if fault.effect is Effect.UPLINK_1X):
                fleet.slow_uplink(self._uplinks[fault.host // PER_LEAF][fault.rail][fault.spine])
            self._placer.update_fabric(fleet.feed(self._tracker, []).fabric())
        for effect, width in ((Effect.CABLE_1X, 1), (Effect.CABLE_DOWN, 0)):
            for fault in (fault for fault in now if fault.effect is effect):
                fleet.slow_cable(fleet.names[fault.host], fault.rail, width)
        for host in {fault.host for fault in changed}:
            self._placer.update_host(fleet.names[host], self._graph(host))

    def choose(self, free, count, cluster):
        self._measure(cluster)
        return self._ask(free, gpus=count * RAILS, min_score=self.min_score)

    def _ask(self, free, **request):
        names = self._fleet.names
        try:
            placement = self._placer.place(FleetRequest(among=tuple(names[host] for host in free), **request))
        except NoFitError:
            return None
        return [self._number[each.host] for each in placement.hosts]

    def _measure(self, cluster):
        sent, loads = cluster.carried(), {}
        for group, spine in {link[1:] for link in sent}:
            load = Load(*(sent.get((direction, group, spine), 0) * 1e9 for direction in (UP, DOWN)))
            loads |= {links[spine]: load for links in self._uplinks[group]}
        self._placer.update_loads(loads, cluster.now * 3600)

    def _graph(self, host):
        graph, halved = self._fleet.graph(self._fleet.names[host]), set()
        for fault in (fault for fault in self._faults if fault.host == host):
            prefixes = {
                Effect.ADAPTER_X8: f"pcie:{self._fleet.adapters[fault.rail]}",
                Effect.GPU_X8: f"pcie:gpu{fault.rail}",
                Effect.NVLINK_HALF: f"nvlink:gpu{fault.rail}",
            }
            halved.add(prefixes.get(fault.effect))
        edges = [
            replace(edge, state=State.DEGRADED, bandwidth=edge.bandwidth / 2)
            if edge.id.partition("-")[0] in halved
            else edge
            for edge in graph.edges
        ]
        return replace(graph, edges=tuple(edges))


class RailwatchWait(Railwatch):
    min_score = MIN_SCORE


class RailwatchRepair(RailwatchWait):
    def move(self, hosts, free, cluster):
        self._measure(cluster)
        names = tuple(self._fleet.names[host] for host in hosts)
        return self._ask(free, gpus=len(hosts) * RAILS, repair=names) or hosts


POLICIES = {
    "Random": Random,
    "Kueue best fit (model)": Kueue,
    "Slurm tree (model)": Slurm,
    "railwatch": Railwatch,
    "Slurm tree, drain (model)": SlurmDrain,
    "railwatch, min_score": RailwatchWait,
    "Slurm tree, drain and requeue (model)": SlurmRequeue,
    "railwatch, min_score and repair": RailwatchRepair,
}
