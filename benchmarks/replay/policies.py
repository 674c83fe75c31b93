"""The policies that are compared. Each is told the free hosts, by number, and returns some in rank order."""

from collections import defaultdict

from msgspec.structs import replace

from railwatch.agent.cluster.readmission import Readmissions
from railwatch.agent.history.records import HostHistory, Outage, Release
from railwatch.agent.placement.cluster.network import SAMPLES
from railwatch.agent.placement.cluster.placer import ClusterPlacer
from railwatch.agent.placement.cluster.request import FleetRequest
from railwatch.agent.placement.request import NoFitError
from railwatch.agent.settings.schedulers import SchedulerSettings
from railwatch.agent.topology.graph import Load, State
from support.fleets import Fleet

from .flows import DOWN, UP
from .peers import slurm_tree
from .scenario import HOSTS, PER_LEAF, RAILS, SPINES, Effect

GROUPS = HOSTS // PER_LEAF
READING_INTERVAL = 1 / 60  # hours; the default of --switch-counters-interval
READING_DELAY = 10 / 3600  # for ibqueryerrors to walk the fabric
READMISSION = 72  # hours from a repeat offender's return until a person lets it back: an assumption
CAP = HOSTS // 10


class Policy:
    drained = frozenset()  # not free
    refused = frozenset()  # free, but the policy takes none of them

    def notice(self, faults, now):
        """The faults that there are now."""

    def review(self, now):
        """Before each round of the queue. True if a job that was refused should ask again."""

    def choose(self, free, count, cluster):
        raise NotImplementedError

    def move(self, hosts, free, cluster):
        """For a job on a degraded path: the hosts it should be on, or none to send it back to the queue."""
        return hosts


class Slurm(Policy):
    def choose(self, free, count, cluster):
        leaves = [[] for _ in range(GROUPS)]
        for host in sorted(free):
            leaves[host // PER_LEAF].append(host)
        return sorted(slurm_tree([leaves], count))


class SlurmDrain(Slurm):
    """A perfect health check: it sees every fault inside a host at once. A running job finishes."""

    def notice(self, faults, now):
        self.drained = {fault.host for fault in faults if fault.effect is not Effect.UPLINK_1X}


class SlurmRequeue(SlurmDrain):
    def move(self, hosts, free, cluster):
        return hosts if self.drained.isdisjoint(hosts) else None


class NoProbation(Policy):
    """The real placer, given what agents, a fabric scan and switch counters would show."""

    best_effort = False

    def __init__(self):
        self._fleet = fleet = Fleet(HOSTS, per_leaf=PER_LEAF, spines=SPINES, cables=1, groups_per_pod=GROUPS)
        self._number = {name: number for number, name in enumerate(fleet.names)}
        self._uplinks = [[fleet.uplinks(fleet.leaf(g, rail)) for rail in range(RAILS)] for g in range(GROUPS)]
        self._tracker, self._placer, self._faults = fleet.tracker(), ClusterPlacer(), set()
        self._reading = 0
        self._placer.update_fabric(self._tracker.fabric())
        for name in fleet.names:
            self._placer.update_host(name, fleet.graph(name))

    def notice(self, faults, hour):
        now = {fault for fault in faults if fault.effect is not Effect.HOST_DOWN}
        if not self.best_effort:
            self.refused = {fault.host for fault in now if fault.effect is not Effect.UPLINK_1X}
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
        return self._ask(free, gpus=count * RAILS, best_effort=self.best_effort)

    def _ask(self, free, **request):
        names = self._fleet.names
        try:
            placement = self._placer.place(FleetRequest(among=tuple(names[host] for host in free), **request))
        except NoFitError:
            return None
        return [self._number[each.host] for each in placement.hosts]

    def _measure(self, cluster):
        """The readings that the service would have: each the mean of a minute, and some seconds old."""
        latest = int((cluster.now - READING_DELAY) / READING_INTERVAL)
        # Equal readings have no trend, so one stands for them all.
        steady = cluster.steady_since < (latest - SAMPLES) * READING_INTERVAL
        for number in range(max(self._reading, latest - (1 if steady else SAMPLES)) + 1, latest + 1):
            end = number * READING_INTERVAL
            self._feed(cluster.counted(end - READING_INTERVAL, end), end)
        self._reading = latest

    def _feed(self, sent, hour):
        loads = {}
        for group, spine in {link[1:] for link in sent}:
            load = Load(*(sent.get((direction, group, spine), 0) * 1e9 for direction in (UP, DOWN)))
            loads |= {links[spine]: load for links in self._uplinks[group]}
        self._placer.update_loads(loads, hour * 3600)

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


class Probation(NoProbation):
    """With the service's own rules and default settings, on the outages that its history would hold."""

    def __init__(self):
        super().__init__()
        self._readmissions = Readmissions(SchedulerSettings())
        self._histories, self._down = defaultdict(HostHistory), set()

    def notice(self, faults, now):
        super().notice(faults, now)
        down = {fault.host for fault in faults if fault.effect in (Effect.HOST_DOWN, Effect.CABLE_DOWN)}
        for host in down ^ self._down:
            outages = self._histories[host].outages
            if host in down:
                outages = (*outages, Outage(_unix(now), None, "fault", "node"))
            else:
                outages = (*outages[:-1], replace(outages[-1], ended=_unix(now)))
            self._record(host, outages=outages)
        self._down = down

    def review(self, now):
        self._placer.update_probation(self._readmissions.on_probation(_unix(now)))

    def _record(self, host, **fields):
        self._histories[host] = replace(self._histories[host], **fields)
        self._readmissions.update_history(self._fleet.names[host], self._histories[host])


class Railwatch(Probation):
    """The defaults: a repeat offender also stays out, until a person readmits it."""

    def review(self, now):
        names, before = self._fleet.names, self.drained
        held = [host for host in self._histories.keys() - self._down if self._readmissions.hold(names[host])]
        for host in held:
            if _unix(now - READMISSION) >= self._histories[host].outages[-1].ended:
                self._record(host, release=Release(host=names[host], time=_unix(now)))
        self.drained = set(sorted(host for host in held if self._readmissions.hold(names[host]))[:CAP])
        super().review(now)
        return self.drained != before


class BestEffort(Railwatch):
    best_effort = True


class NoLoad(Railwatch):
    def _measure(self, cluster):
        pass


class ExactLoad(Railwatch):
    def _measure(self, cluster):
        self._feed(cluster.carried(), cluster.now)


class RailwatchRepair(Railwatch):
    def move(self, hosts, free, cluster):
        self._measure(cluster)
        names = tuple(self._fleet.names[host] for host in hosts)
        return self._ask(free, gpus=len(hosts) * RAILS, repair=names) or hosts


def _unix(hour):
    return 1e9 + hour * 3600


POLICIES = {
    "Slurm tree (model)": Slurm,
    "Slurm tree, drain (model)": SlurmDrain,
    "railwatch": Railwatch,
    "railwatch, best effort": BestEffort,
    "railwatch, no load readings": NoLoad,
    "railwatch, the judge's exact load": ExactLoad,
    "railwatch, no repeat offenders": Probation,
    "railwatch, nor probation": NoProbation,
    "Slurm tree, drain and requeue (model)": SlurmRequeue,
    "railwatch, repair": RailwatchRepair,
}
# Each pair meets the same jobs and faults on a seed.
COMPARISONS = [
    (Railwatch, SlurmDrain),
    (Railwatch, BestEffort),
    (Railwatch, NoLoad),
    (Railwatch, ExactLoad),
    (Probation, NoProbation),
    (Railwatch, NoProbation),
    (RailwatchRepair, SlurmRequeue),
]
