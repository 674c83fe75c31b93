"""Add hosts to a job that already has some: for repair, and for a scheduler that places one pod at a time."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from .hosts import DOMAIN, FABRIC, LEAF, SPINE, Location, PlacementHost
from .job import Candidate, JobCandidates
from .rating import SPREAD_POWER, TIER_FACTOR
from .traffic import TrafficModel

OUTSIDE_DOMAIN = 0.5  # for a host outside the NVLink domains of a job that has some
_NEW_GROUP: float = 0.5**SPREAD_POWER


class Footprint:
    """The groups that a job is in."""

    def __init__(self, locations: Iterable[Location] = ()) -> None:
        self.groups: list[set[str]] = [set() for _ in Location._fields]  # by level
        for location in locations:
            self.add(location)

    def add(self, location: Location) -> None:
        for level, name in enumerate(location):
            if name:
                self.groups[level].add(name)

    def has(self, location: Location, level: int) -> bool:
        return location[level] in self.groups[level]

    def affinity(
        self, traffic: TrafficModel, host: PlacementHost, adapters: tuple[str, ...] | None = None
    ) -> float:
        """What is left of a host's score if the job takes it: 1 in a group that the job has already."""
        location = host.location
        if self.has(location, DOMAIN):
            return 1.0
        outside = OUTSIDE_DOMAIN if self.groups[DOMAIN] else 1.0
        if self.has(location, LEAF) or not self.groups[LEAF]:
            return outside
        if location.fabric and not self.has(location, FABRIC):
            return 0.0
        scope = SPINE if self.has(location, SPINE) else FABRIC
        tiers = TIER_FACTOR if scope == SPINE else TIER_FACTOR * TIER_FACTOR
        return outside * _NEW_GROUP * tiers * traffic.factor(host, adapters, scope)


def grow(
    job: JobCandidates, kept: Sequence[Candidate], spare: Iterable[Candidate], count: int
) -> list[Candidate]:
    """The best `count` of the spare hosts to add, or as many as can reach the job."""
    footprint = Footprint(candidate.host.location for candidate in kept)
    alike: dict[tuple[Location, float, tuple[str, ...]], list[Candidate]] = defaultdict(list)
    for candidate in spare:
        alike[candidate.host.location, candidate.score, candidate.gpu_set.adapters].append(candidate)
    batches = list(alike.values())
    added: list[Candidate] = []

    def preference(batch: list[Candidate]) -> tuple[float, bool, int]:
        first, fits = batch[0], len(batch) >= count - len(added)
        affinity = footprint.affinity(job.traffic, first.host, first.gpu_set.adapters)
        return round(first.score * affinity, 6), fits, -len(batch) if fits else len(batch)

    while batches and len(added) < count:
        best = batches.pop(max(range(len(batches)), key=lambda at: preference(batches[at])))
        if not preference(best)[0]:
            break
        best.sort(key=lambda candidate: (candidate.host.free.bit_count(), candidate.host.order))
        added += best[: count - len(added)]
        footprint.add(best[0].host.location)
    return added
