"""One request against the fleet as it is now: which hosts could serve it, and how good each is."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import Struct

from ....collectors.common.errors import InputError
from ...topology.cluster.model import Level
from ...topology.words import plural
from ..request import NoFitError
from ..words import listing
from .hosts import HostTable, PlacementHost
from .network import SwitchNetwork
from .node_profile import FULL_MEMBER, GpuSet, NodeProfile
from .proximity import Proximity
from .request import FleetRequest
from .traffic import JobTraffic, TrafficModel

SILENT = 0.5  # what is left of the score of a host whose agent does not answer
UNPLACED = 0.7  # and of one that is nowhere on a fabric that is otherwise known


class Candidate(Struct, gc=False):
    """A host, with the GPUs that it would give."""

    host: PlacementHost
    shape: NodeProfile
    offer: GpuSet
    speed: float  # over what a healthy host of its kind gives
    trust: float  # its health, and how much is known of it
    near: float
    merit: float  # all three together


class Demand(Struct, frozen=True):
    """The job, cut to fit hosts of one GPU model."""

    model: str
    hosts: int
    size: int  # GPUs on each
    short: int  # this many hosts, the last in rank, give one GPU less


class JobCandidates:
    def __init__(
        self, hosts: HostTable, network: SwitchNetwork, claims: Iterable[JobTraffic], request: FleetRequest
    ) -> None:
        self.hosts = hosts
        self.network = network
        self.request = request
        self.traffic = TrafficModel(network, claims, request)
        self.nearness = Proximity(network, request.near) if request.near else None
        if request.fabric:
            self._check_fabric(request.fabric)
        self._speeds: dict[tuple[GpuSet, bool], tuple[float, float]] = {}
        self._left_out: Counter[str] = Counter()
        self.by_model = self._admit()

    def demand(self, model: str) -> Demand:
        request = self.request
        shape = next(host.shape for host in self.by_model[model] if host.shape)
        count = len(request.repair) or -(
            -request.gpus // (request.gpus_per_host or self.hosts.typical(shape).size)
        )
        size = -(-request.gpus // count)
        return Demand(model, count, size, count * size - request.gpus)

    def picks(self, demand: Demand, gpus: int = 0) -> list[Candidate]:
        """Every host that has room. With `gpus`, those that have these very GPUs free."""
        found = []
        for host in self.by_model.get(demand.model, ()):
            if (shape := host.shape) and host.free & gpus == gpus:
                offer = shape.choose(gpus or host.free, demand.size)
                if offer and not self._unfit(offer, demand):
                    found.append(self.pick(host, shape, offer, demand))
        return found

    def pick(self, host: PlacementHost, shape: NodeProfile, offer: GpuSet, demand: Demand) -> Candidate:
        alone = demand.hosts == 1
        if (known := self._speeds.get((offer, alone))) is None:
            health = offer.health_alone if alone else offer.health
            known = self._speeds[offer, alone] = speed(self.hosts, shape, offer, alone), health
        fast, trust = known
        if not host.known:
            trust *= SILENT
        if not (alone or host.spot.leaf) and self.network.fabric.switches:
            trust *= UNPLACED
        near = self.nearness.factor(host) if self.nearness else 1.0
        return Candidate(host, shape, offer, fast, trust, near, fast * trust * near)

    def shortage(self) -> NoFitError:
        wanted = f"needs {plural(self.request.gpus, 'GPU')}"
        if not self.by_model:
            causes = [f"{plural(count, 'host')}: {why}" for why, count in self._left_out.most_common()]
            return NoFitError("; ".join([f"{wanted}, but no host with GPUs is on offer", *causes]))
        demands = {demand: self.picks(demand) for demand in map(self.demand, self.by_model)}
        demand = max(demands, key=lambda each: len(demands[each]) / each.hosts)
        picks = demands[demand]
        wanted += f" as {plural(demand.hosts, 'host')} with {demand.size} free"
        wanted += f" {demand.model}" * (len(demands) > 1)
        have = f"{len(picks)} {'has' if len(picks) == 1 else 'have'} room"
        if len(picks) >= demand.hosts:
            have = f"the {len(picks)} that have room are not joined by one working fabric"
        return NoFitError("; ".join([f"{wanted}, but {have}", *self._causes(demand), *self._hint(demand)]))

    def _admit(self) -> dict[str, list[PlacementHost]]:
        request = self.request
        among = None if request.among is None else frozenset(request.among)
        exclude, model = frozenset(request.exclude), (request.gpu_model or "").casefold()
        admitted = defaultdict(list)
        for name, host in self.hosts.by_name.items():
            if name in exclude or (among is not None and name not in among):
                self._left_out["excluded by the request"] += 1
            elif not host.shape or not host.shape.size:
                self._left_out["no GPU has been reported"] += 1
            elif model and model not in host.shape.model.casefold():
                self._left_out["another GPU model"] += 1
            elif request.fabric and host.spot.fabric != request.fabric:
                self._left_out[f"outside fabric {request.fabric!r}"] += 1
            else:
                admitted[host.shape.model].append(host)
        return dict(admitted)

    def _check_fabric(self, name: str) -> None:
        fabric = self.network.fabric
        placed = {site.levels[Level.FABRIC] for site in fabric.hosts.values() if site.placed}
        if name not in placed:
            known = f"known: {listing(sorted(placed)[:8])}" if placed else "none is known"
            raise InputError(f"fabric: no compute fabric is called {name!r}; {known}")

    def _unfit(self, offer: GpuSet, demand: Demand) -> str:
        if (key := self.request.partition) and key | FULL_MEMBER not in offer.partitions:
            return f"not a full member of partition {key:#06x}"
        return "no working adapter" if demand.hosts > 1 and not offer.egress.rate else ""

    def _causes(self, demand: Demand) -> list[str]:
        faulty, counts = [], self._left_out.copy()
        for host in self.by_model[demand.model]:
            if not (shape := host.shape):
                continue
            if offer := shape.choose(host.free, demand.size):
                counts[self._unfit(offer, demand)] += 1
            elif shape.usable.bit_count() < demand.size <= self.hosts.typical(shape).size:
                faulty.append(f"{host.name}: {shortfall(self.hosts, shape)}")
            else:
                counts["busy" if shape.whole.bit_count() >= demand.size else "too few whole GPUs"] += 1
        counts["too few working GPUs"] += len(faulty[3:])
        rest = [f"{plural(count, 'host')}: {why}" for why, count in counts.most_common() if why and count]
        return [*faulty[:3], *rest]

    def _hint(self, demand: Demand) -> list[str]:
        if self.request.repair or self.request.partition:
            return []
        free = [host.free.bit_count() for host in self.by_model[demand.model]]
        for size in range(min(demand.size - 1, max(free)), 0, -1):
            count, rest = divmod(self.request.gpus, size)
            if not rest and sum(each >= size for each in free) >= count:
                return [f"there are enough free GPUs at {size} a host"]
        return []


def speed(hosts: HostTable, shape: NodeProfile, offer: GpuSet, alone: bool) -> float:
    ideal = hosts.typical(shape, offer.size).ideal(offer.size)
    if alone:
        return min(1, offer.inside.rate / (ideal.inside or 1))
    best = ideal.egress if offer.size == 1 else min(ideal.inside, ideal.egress)
    return min(1, offer.across.rate / (best or 1))


def shortfall(hosts: HostTable, shape: NodeProfile) -> str:
    expected = max(shape.size, hosts.typical(shape).size)
    causes = shape.obstacles[:2] or [f"its peers have {expected}"]
    return f"{shape.usable.bit_count()} of {plural(expected, 'GPU')} can be used ({', '.join(causes)})"
