"""Placement over a whole fleet. Tell it what changes, then ask. It reserves nothing, and reads no clock."""

from collections.abc import Iterable, Mapping, Sequence

from ...topology.cluster.model import Fabric
from ...topology.graph import Graph, Load
from ..document import points
from ..request import NoFitError, Occupancy
from .document import FleetPlacement, Scores
from .explanation import document, drawbacks
from .hosts import HostTable
from .job import JobCandidates
from .network import SwitchNetwork
from .proximity import Proximity
from .repair import repair
from .request import DeclaredJob, FleetRequest
from .scores import HostScorer, PodRequest, preferences
from .search import search
from .traffic import JobTraffic, TrafficModel, job_traffic


class ClusterPlacer:
    """Hosts go by the names that the Fabric has for them. No host's graph is kept."""

    def __init__(self) -> None:
        self._hosts = HostTable()
        self._network = SwitchNetwork()
        self._declared: dict[DeclaredJob, JobTraffic] = {}

    def update_host(self, name: str, graph: Graph) -> None:
        """A host's marked graph. It also says that the host's agent answers."""
        self._hosts.update(name, graph)

    def update_occupancy(self, name: str, occupancy: Occupancy) -> None:
        self._hosts.occupy(name, occupancy)

    def mark_unknown(self, name: str) -> None:
        """Its agent is silent. It stays as last seen until the next `update_host`."""
        self._hosts.mark_unknown(name)

    def remove_host(self, name: str) -> None:
        self._hosts.remove(name)

    def update_unavailable(self, source: str, reasons: Mapping[str, str]) -> None:
        """All the hosts that one source keeps from jobs, each with a few words that follow "gpu001: ".

        They are never offered. A repair leaves a job on its own hosts that are "allocated" or "reserved".
        """
        self._hosts.set_unavailable(source, reasons)

    def update_probation(self, hosts: Iterable[str]) -> None:
        """All the hosts that have lately come back. They rank last among equals, and keep their scores."""
        self._hosts.set_probation(frozenset(hosts))

    def update_fabric(self, fabric: Fabric) -> None:
        """The marked fabric. Only the parts that are new objects cost anything."""
        regrouped = fabric.groups is not self._network.fabric.groups
        self._network.set_fabric(fabric)
        self._hosts.set_fabric(fabric)
        if regrouped:
            self._declared = {job: job_traffic(job, fabric) for job in self._declared}

    def update_loads(self, loads: Mapping[str, Load], now: float) -> None:
        """All the loads that are known, by link id, at `now` seconds. An empty mapping forgets them."""
        self._network.set_loads(loads, now)

    def update_jobs(self, jobs: Iterable[DeclaredJob]) -> None:
        """All the running jobs that have declared their needs."""
        fabric = self._network.fabric
        self._declared = {job: self._declared.get(job) or job_traffic(job, fabric) for job in jobs}

    def place(self, request: FleetRequest) -> FleetPlacement:
        """Raises NoFitError if there is no room, and InputError if the request names what does not exist."""
        job = JobCandidates(self._hosts, self._network, self._declared.values(), request)
        best, repaired = repair(job) if request.repair else (search(job), None)
        if not best:
            raise job.no_fit_error()
        if points(best.score) < request.min_score:
            causes = drawbacks(job, best)[:3] or ["the free hosts are far apart"]
            short = f"needs a score of {request.min_score}, but the best placement has {points(best.score)}"
            raise NoFitError("; ".join([short, *causes]))
        return repaired or document(job, best)

    def usable_gpus(self, name: str) -> int:
        host = self._hosts.by_name.get(name)
        return host.profile.usable.bit_count() if host else 0

    def scores(self) -> Scores:
        scorer = HostScorer(self._hosts, self._network)
        hosts = sorted(self._hosts.by_name.values(), key=lambda host: host.order)
        return Scores(simulated=any(host.simulated for host in hosts), hosts=tuple(map(scorer.score, hosts)))

    def preferences(
        self,
        names: Sequence[str],
        gpus: int,
        job_hosts: Sequence[str] = (),
        *,
        pods: int | None = None,
        name: str | None = None,
        bandwidth: float | None = None,
        priority: int = 0,
        near: Sequence[str] = (),
    ) -> list[int]:
        """From 0 to 10 for each of `names`, in their order, for one pod of `gpus` GPUs.

        `names` are the nodes that the scheduler has found room on, and `job_hosts` those that the pod's job
        has already. `pods` is how many of its pods are still to be placed, this one included, if known;
        pass 1 for a pod that belongs to no job. The rest is what the job declares; a name in `near`
        that the fabric lacks is ignored.
        """
        request = FleetRequest(name=name, bandwidth=bandwidth, priority=priority)
        traffic = TrafficModel(self._network, self._declared.values(), request)
        # A job's later pods follow its first.
        targets = [] if job_hosts else [each for each in near if each in self._network.fabric.hosts]
        proximity = Proximity(self._network, targets) if targets else None
        pod = PodRequest(max(1, gpus), job_hosts, pods, proximity)
        return preferences(self._hosts, self._network, traffic, names, pod)
