"""Find the best hosts for a job.

A job is as fast as its worst host and its worst way out of a group. So at each level (NVLink domain, leaf,
spine, fabric) the search finds the highest bar that enough hosts of one group clear, and packs the job into
those that clear it. It does the same with the bar a little lower, which may save groups, and rates each.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from .growth import grow
from .hosts import DOMAIN, FABRIC, LEAF, SPINE
from .job import Candidate, Demand, JobCandidates
from .packing import around, in_rank_order, pack, split, tightest
from .rating import TIER_FACTOR, Rating, least_scope, rate

BARS = (1.0, 0.96, 0.88)  # times the highest that can be cleared
RAIL_SETS = 3  # how many sets of GPUs a job that takes part of each host tries to get on all of them
_ROUNDING = 1e-9


def search(job: JobCandidates) -> Rating | None:
    found = [best for model in job.by_model if (best := best_for(job, job.demand(model)))]
    return max(found, key=lambda each: (round(each.score, 6), each.limit.rate), default=None)


def best_for(job: JobCandidates, demand: Demand) -> Rating | None:
    picks = job.picks(demand)
    if len(picks) < demand.hosts:
        return None
    if demand.hosts == 1:
        return rate(job, demand, [_best_host(picks)])
    found = []
    if len(sets := Counter(pick.offer.gpus for pick in picks)) > 1:
        for gpus, _ in sets.most_common(RAIL_SETS):
            found += _best_by_fabric(job, demand, job.picks(demand, gpus))
    if not any(all(pick.speed * pick.trust == 1 for pick in each.picks) for each in found):
        found += _best_by_fabric(job, demand, picks)
    return max(found, key=_worth, default=None)


def _worth(rating: Rating) -> tuple[float, int]:
    return round(rating.score, 6), -sum(pick.host.free.bit_count() for pick in rating.picks)


def _best_host(picks: Sequence[Candidate]) -> Candidate:
    """Of equals, the fullest host in the fullest group: whole hosts and whole groups stay free."""
    best = max(pick.merit for pick in picks) - _ROUNDING
    room = Counter(pick.host.spot for pick in picks)
    return min(
        (pick for pick in picks if pick.merit >= best),
        key=lambda pick: (pick.host.free.bit_count(), room[pick.host.spot], pick.host.order),
    )


def _best_by_fabric(job: JobCandidates, demand: Demand, picks: list[Candidate]) -> list[Rating]:
    """Hosts on different fabrics cannot reach each other. One that is nowhere may be on any."""
    fabrics = split(picks, FABRIC)
    nowhere = fabrics.pop("", [])
    pools = [[*pool, *nowhere] for pool in fabrics.values()] or [nowhere]
    return [best for pool in pools if (best := _best_in(job, demand, pool))]


def _best_in(job: JobCandidates, demand: Demand, pool: list[Candidate]) -> Rating | None:
    best: Rating | None = None
    for scope in (DOMAIN, LEAF, SPINE, FABRIC):
        if best and best.score >= TIER_FACTOR ** max(0, least_scope(job, demand) - scope) - _ROUNDING:
            break
        tried = set()
        for picks in _likely(job, demand, pool, scope):
            if (names := frozenset(pick.host.name for pick in picks)) not in tried:
                tried.add(names)
                rating = rate(job, demand, in_rank_order(picks))
                if rating.score > (best.score + _ROUNDING if best else 0):
                    best = rating
    return best


def _likely(
    job: JobCandidates, demand: Demand, pool: list[Candidate], scope: int
) -> Iterator[list[Candidate]]:
    count, factor = demand.hosts, job.traffic.factor
    groups = {"all": pool} if scope == FABRIC else split(pool, scope)
    roomy = [group for name, group in groups.items() if len(group) >= count and (name or scope != DOMAIN)]
    if not roomy:
        return
    worths = [
        [pick.merit * factor(pick.host, pick.offer.adapters, scope) for pick in group] for group in roomy
    ]
    bars = [sorted(each)[-count] for each in worths]
    highest, cleared = max(bars), 0

    def above(place: int, bar: float) -> list[Candidate]:
        return [pick for pick, worth in zip(roomy[place], worths[place], strict=True) if worth >= bar]

    for bar in BARS:
        clear = [above(place, highest * bar - _ROUNDING) for place in range(len(roomy))]
        if cleared < (cleared := sum(map(len, clear))):
            group = tightest(clear, count, scope)
            yield pack(group, count, scope)
            if job.network.meshed and scope < LEAF:
                yield from around(job.network, group, count)
    # If some doubtful hosts must be taken, this takes the fewest.
    sound = [[pick for pick in above(at, highest - _ROUNDING) if pick.trust == 1] for at in range(len(roomy))]
    place = max(range(len(roomy)), key=lambda at: (bars[at], len(sound[at])))
    if 0 < len(sound[place]) < count:
        spare = [pick for pick in roomy[place] if pick.trust < 1]
        if len(grown := [*sound[place], *grow(job, sound[place], spare, count - len(sound[place]))]) == count:
            yield grown
