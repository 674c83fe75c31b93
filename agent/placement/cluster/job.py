"""One request against the fleet as it is now: which hosts could serve it, and how good each is."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from math import ceil

from msgspec import Struct

from ....collectors.common.errors import InputError
from ...topology.cluster.model import Level
from ...topology.words import listing, plural
from ..request import NoFitError
from .hosts import HostTable, PlacementHost
from .network import SwitchNetwork
from .node_profile import FULL_MEMBER, GpuSet
from .proximity import Proximity
from .request import FleetRequest
from .traffic import JobTraffic, TrafficModel

SILENT_FACTOR = 0.5  # what is left of the score of a host whose agent does not answer
UNPLACED_FACTOR = 0.7  # and of one that is nowhere on a fabric that is otherwise known
LEAST_SPEED = 0.8  # a host that a fault holds below this share of its peers' bandwidth is badly degraded
PROBATION_FACTOR = 0.9999  # settles ties, and is no part of a placement's score


class Candidate(Struct, gc=False):
    """A host, with the GPUs that it would give."""

    host: PlacementHost
    gpu_set: GpuSet
    speed: float  # over what a healthy host of its kind gives
    health: float  # what its faults, and what is not known of it, leave of the score
    proximity: float
    score: float  # all three together, and probation
    probation: bool


class Demand(Struct, frozen=True):
    """The job, cut to fit hosts of one GPU model."""

    model: str
    hosts: int
    size: int  # GPUs on each
    short: int  # this many hosts, the last in rank, give one GPU less


class JobCandidates:
    def __init__(
        self, hosts: HostTable, network: SwitchNetwork, declared: Iterable[JobTraffic], request: FleetRequest
    ) -> None:
        self.hosts = hosts
        self.network = network
        self.request = request
        self.traffic = TrafficModel(network, declared, request)
        self.proximity = Proximity(network, request.near) if request.near else None
        if request.fabric:
            self._check_fabric(request.fabric)
        self._speeds: dict[tuple[GpuSet, bool], float] = {}
        self._filtered: Counter[str] = Counter()
        self.out_of_service: list[PlacementHost] = []  # of those that the request would take
        self.by_model = self._filter_hosts()

    def demand(self, model: str) -> Demand:
        request = self.request
        if request.repair:
            count = len(request.repair)
        else:
            typical = self.hosts.typical(self.by_model[model][0].profile)
            count = ceil(request.gpus / (request.gpus_per_host or typical.size))
        size = ceil(request.gpus / count)
        return Demand(model, count, size, count * size - request.gpus)

    def candidates(self, demand: Demand, gpus: int = 0) -> list[Candidate]:
        """Every host that has room. With `gpus`, those that have these very GPUs free."""
        found = []
        for host in self.by_model.get(demand.model, ()):
            if host.free & gpus == gpus:
                gpu_set = host.profile.choose(gpus or host.free, demand.size)
                if gpu_set and not self._rejection(gpu_set, demand):
                    found.append(self.candidate(host, gpu_set, demand))
        if self.request.best_effort:
            return found
        return [
            each
            for each in found
            if each.host.known and (each.speed == 1 or not self._is_slowed(each, demand))
        ]

    def candidate(self, host: PlacementHost, gpu_set: GpuSet, demand: Demand) -> Candidate:
        single_host = demand.hosts == 1
        if (speed := self._speeds.get((gpu_set, single_host))) is None:
            ideal = self.hosts.ideal(host.profile, gpu_set.size)
            speed = self._speeds[gpu_set, single_host] = gpu_set.speed(ideal, single_host)
        health = gpu_set.single_host_health if single_host else gpu_set.health
        if not host.known:
            health *= SILENT_FACTOR
        if not (single_host or host.location.leaf) and self.network.fabric.switches:
            health *= UNPLACED_FACTOR
        proximity = self.proximity.factor(host) if self.proximity else 1.0
        probation = host.name in self.hosts.probation
        score = speed * health * proximity * (PROBATION_FACTOR if probation else 1)
        return Candidate(host, gpu_set, speed, health, proximity, score, probation)

    def no_fit_error(self) -> NoFitError:
        wanted = f"needs {plural(self.request.gpus, 'GPU')}"
        if not self.by_model:
            causes = [f"{plural(count, 'host')}: {why}" for why, count in self._filtered.most_common()]
            return NoFitError("; ".join([f"{wanted}, but no host with GPUs is available", *causes]))
        demands = {demand: self.candidates(demand) for demand in map(self.demand, self.by_model)}
        demand = max(demands, key=lambda each: len(demands[each]) / each.hosts)
        candidates = demands[demand]
        wanted += f" as {plural(demand.hosts, 'host')} with {demand.size} free"
        if len(demands) > 1:
            wanted += f" {demand.model}"
        have = f"{len(candidates)} {'has' if len(candidates) == 1 else 'have'} room"
        if len(candidates) >= demand.hosts:
            have = f"the {len(candidates)} that have room are not joined by one working fabric"
        return NoFitError("; ".join([f"{wanted}, but {have}", *self._causes(demand), *self._hint(demand)]))

    def _filter_hosts(self) -> dict[str, list[PlacementHost]]:
        request = self.request
        among = None if request.among is None else frozenset(request.among)
        exclude, model = frozenset(request.exclude), (request.gpu_model or "").casefold()
        admitted = defaultdict(list)
        for name, host in self.hosts.by_name.items():
            if name in exclude or (among is not None and name not in among):
                self._filtered["excluded by the request"] += 1
            elif not host.profile.size:
                self._filtered["no GPU has been reported"] += 1
                if host.profile.blockers:
                    self.out_of_service.append(host)
            elif model and model not in host.profile.model.casefold():
                self._filtered["another GPU model"] += 1
            elif request.fabric and host.location.fabric != request.fabric:
                self._filtered[f"outside fabric {request.fabric!r}"] += 1
            elif why := self.hosts.unavailable.get(name):
                self._filtered[why] += 1
                if name in self.hosts.out_of_service:
                    self.out_of_service.append(host)
            else:
                admitted[host.profile.model].append(host)
        return dict(admitted)

    def _check_fabric(self, name: str) -> None:
        placed = {host.levels[Level.FABRIC] for host in self.network.fabric.hosts.values() if host.placed}
        if name not in placed:
            known = f"known: {listing(sorted(placed)[:8])}" if placed else "none is known"
            raise InputError(f"fabric: no compute fabric is called {name!r}; {known}")

    def _rejection(self, gpu_set: GpuSet, demand: Demand) -> str:
        if (key := self.request.partition) and key | FULL_MEMBER not in gpu_set.partitions:
            return f"not a full member of partition {key:#06x}"
        return "no working HCA" if demand.hosts > 1 and not gpu_set.egress.rate else ""

    def _is_slowed(self, candidate: Candidate, demand: Demand) -> bool:
        return candidate.speed < LEAST_SPEED and candidate.gpu_set.has_slow_link(demand.hosts == 1)

    def _causes(self, demand: Demand) -> list[str]:
        faulty, refused, counts = [], [], self._filtered.copy()
        offered = {candidate.host for candidate in self.candidates(demand)}
        for host in self.by_model[demand.model]:
            profile = host.profile
            if gpu_set := profile.choose(host.free, demand.size):
                counts[rejection := self._rejection(gpu_set, demand)] += 1
                if not rejection and host not in offered:
                    why = gpu_set.fault_reasons[:1] if host.known else ["its agent is silent"]
                    refused.append(": ".join([host.name, *why]))
            elif profile.usable.bit_count() < demand.size <= self.hosts.typical(profile).size:
                faulty.append(f"{host.name}: {self.hosts.shortfall(profile)}")
            else:
                counts["busy" if profile.whole.bit_count() >= demand.size else "too few whole GPUs"] += 1
        counts["too few working GPUs"] += len(faulty[3:])
        counts["badly degraded or silent"] += len(refused[3:])
        rest = [f"{plural(count, 'host')}: {why}" for why, count in counts.most_common() if why and count]
        enough = refused and len(offered) + len(refused) >= demand.hosts
        return [*faulty[:3], *refused[:3], *rest, *["best effort would place it"] * bool(enough)]

    def _hint(self, demand: Demand) -> list[str]:
        if self.request.repair or self.request.partition:
            return []
        free = [host.free.bit_count() for host in self.by_model[demand.model]]
        if sum(each >= demand.size for each in free) >= demand.hosts:
            return []  # room is not what it lacks
        for size in range(min(demand.size - 1, max(free)), 0, -1):
            count, rest = divmod(self.request.gpus, size)
            if not rest and sum(each >= size for each in free) >= count:
                return [f"there are enough free GPUs at {size} a host"]
        return []
