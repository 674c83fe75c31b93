"""Find the best hosts for a job.

A job is as fast as its worst host and its worst uplink. So at each level (NVLink domain, leaf, spine, fabric)
the search finds the highest score that enough hosts of one group reach, and packs the job into those hosts.
It does the same with slightly lower thresholds, which may save groups, and rates each choice.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from .growth import grow
from .hosts import DOMAIN, FABRIC, LEAF, SPINE
from .job import Candidate, Demand, JobCandidates
from .packing import around, in_rank_order, pack, split, tightest
from .rating import TIER_FACTOR, Rating, least_scope, rate

THRESHOLDS = (1.0, 0.96, 0.88)  # times the highest score that enough hosts reach
RAIL_SETS = 3  # how many sets of GPUs a job that takes part of each host tries to get on all of them
_ROUNDING = 1e-9


def search(job: JobCandidates) -> Rating | None:
    found = [best for model in job.by_model if (best := best_for(job, job.demand(model)))]
    return max(found, key=lambda each: (round(each.score, 6), each.limit.rate, _sort_key(each)), default=None)


def best_for(job: JobCandidates, demand: Demand) -> Rating | None:
    candidates = job.candidates(demand)
    if len(candidates) < demand.hosts:
        return None
    if demand.hosts == 1:
        return rate(job, demand, [_best_host(candidates)])
    found = []
    if len(sets := Counter(candidate.gpu_set.gpus for candidate in candidates)) > 1:
        for gpus, _ in sets.most_common(RAIL_SETS):
            found += _best_by_fabric(job, demand, job.candidates(demand, gpus))
    if not any(all(each.speed == 1 and _is_trusted(each) for each in rating.candidates) for rating in found):
        found += _best_by_fabric(job, demand, candidates)
    return max(found, key=_sort_key, default=None)


def _sort_key(rating: Rating) -> tuple[float, int, int]:
    free = sum(candidate.host.free.bit_count() for candidate in rating.candidates)
    return round(rating.score, 6), -rating.on_probation, -free


def _is_trusted(candidate: Candidate) -> bool:
    return candidate.health == 1 and not candidate.probation


def _best_host(candidates: Sequence[Candidate]) -> Candidate:
    """Of equals, the fullest host in the fullest group: whole hosts and whole groups stay free."""
    best = max(candidate.score for candidate in candidates) - _ROUNDING
    room = Counter(candidate.host.location for candidate in candidates)
    return min(
        (each for each in candidates if each.score >= best),
        key=lambda each: (each.host.free.bit_count(), room[each.host.location], each.host.order),
    )


def _best_by_fabric(job: JobCandidates, demand: Demand, candidates: list[Candidate]) -> list[Rating]:
    """Hosts on different fabrics cannot reach each other. One whose place is unknown may be on any."""
    fabrics = split(candidates, FABRIC)
    unplaced = fabrics.pop("", [])
    pools = [[*pool, *unplaced] for pool in fabrics.values()] or [unplaced]
    return [best for pool in pools if (best := _best_in(job, demand, pool))]


def _best_in(job: JobCandidates, demand: Demand, pool: list[Candidate]) -> Rating | None:
    best: Rating | None = None
    for scope in (DOMAIN, LEAF, SPINE, FABRIC):
        if best and best.score >= TIER_FACTOR ** max(0, least_scope(job, demand) - scope) - _ROUNDING:
            break
        tried = set()
        for candidates in _likely_choices(job, demand, pool, scope):
            if (names := frozenset(candidate.host.name for candidate in candidates)) not in tried:
                tried.add(names)
                rating = rate(job, demand, in_rank_order(candidates))
                if rating.score and (not best or _sort_key(rating)[:2] > _sort_key(best)[:2]):
                    best = rating
    return best


def _likely_choices(
    job: JobCandidates, demand: Demand, pool: list[Candidate], scope: int
) -> Iterator[list[Candidate]]:
    count, factor = demand.hosts, job.traffic.factor
    groups = {"all": pool} if scope == FABRIC else split(pool, scope)
    fitting = [group for name, group in groups.items() if len(group) >= count and (name or scope != DOMAIN)]
    if not fitting:
        return
    scored = [
        [(each.score * factor(each.host, each.gpu_set.adapters, scope), each) for each in group]
        for group in fitting
    ]
    reached = [sorted(score for score, _ in group)[-count] for group in scored]

    def above(threshold: float) -> list[list[Candidate]]:
        least = max(reached) * threshold - _ROUNDING
        return [[each for score, each in group if score >= least] for group in scored]

    passed = 0
    for passing in map(above, THRESHOLDS):
        if (total := sum(map(len, passing))) > passed:
            passed, group = total, tightest(passing, count, scope)
            yield pack(group, count, scope)
            if job.network.meshed and scope < LEAF:
                yield from around(job.network, group, count)
    # If some hosts that are unhealthy or on probation must be taken, this takes the fewest.
    healthy = [[each for each in group if _is_trusted(each)] for group in above(1.0)]
    best = max(range(len(fitting)), key=lambda at: (reached[at], len(healthy[at])))
    if 0 < (missing := count - len(healthy[best])) < count:
        added = grow(job, healthy[best], [each for each in fitting[best] if not _is_trusted(each)], missing)
        if len(added) == missing:
            yield [*healthy[best], *added]
