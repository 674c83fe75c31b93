"""Add hosts to a job that already has some: for repair, and for a scheduler that places one pod at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from .hosts import DOMAIN, FABRIC, LEAF, SPINE, Location, PlacementHost
from .job import Candidate, JobCandidates
from .rating import SPREAD_POWER, TIER_FACTOR
from .traffic import TrafficModel

OUTSIDE_DOMAIN = 0.5  # for a host outside the NVLink domains of a job that has some
_NEW_GROUP: float = 0.5**SPREAD_POWER


class Footprint:
    """The groups that a job is in."""

    def __init__(self, spots: Iterable[Location] = ()) -> None:
        self.hosts: list[Counter[str]] = [Counter() for _ in Location._fields]  # by level, then by group
        for spot in spots:
            self.add(spot)

    def add(self, spot: Location) -> None:
        for level, name in enumerate(spot):
            if name:
                self.hosts[level][name] += 1

    def has(self, spot: Location, level: int) -> bool:
        return spot[level] in self.hosts[level]

    def pull(
        self, traffic: TrafficModel, host: PlacementHost, adapters: tuple[str, ...] | None = None
    ) -> float:
        """What is left of a host's merit if the job takes it: 1 in a group that the job has already."""
        spot = host.spot
        if self.has(spot, DOMAIN):
            return 1.0
        outside = OUTSIDE_DOMAIN if self.hosts[DOMAIN] else 1.0
        if self.has(spot, LEAF) or not self.hosts[LEAF]:
            return outside
        if spot.fabric and not self.has(spot, FABRIC):
            return 0.0
        scope = SPINE if self.has(spot, SPINE) else FABRIC
        climb = TIER_FACTOR if scope == SPINE else TIER_FACTOR * TIER_FACTOR
        return outside * _NEW_GROUP * climb * traffic.factor(host, adapters, scope)


def grow(
    job: JobCandidates, kept: Sequence[Candidate], spare: Iterable[Candidate], count: int
) -> list[Candidate]:
    """The best `count` of the spare hosts to add, or as many as can reach the job."""
    footprint = Footprint(pick.host.spot for pick in kept)
    alike: dict[tuple[Location, float, tuple[str, ...]], list[Candidate]] = defaultdict(list)
    for pick in spare:
        alike[pick.host.spot, pick.merit, pick.offer.adapters].append(pick)
    batches = list(alike.values())
    added: list[Candidate] = []

    def worth(batch: list[Candidate]) -> tuple[float, bool, int]:
        first, fits = batch[0], len(batch) >= count - len(added)
        pull = footprint.pull(job.traffic, first.host, first.offer.adapters)
        return round(first.merit * pull, 6), fits, -len(batch) if fits else len(batch)

    while batches and len(added) < count:
        best = batches.pop(max(range(len(batches)), key=lambda at: worth(batches[at])))
        if not worth(best)[0]:
            break
        best.sort(key=lambda pick: (pick.host.free.bit_count(), pick.host.order))
        added += best[: count - len(added)]
        footprint.add(best[0].host.spot)
    return added
