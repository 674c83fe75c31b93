"""The score, bandwidth and hops of a job on given hosts. The search and repair both go by it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...topology.cluster.model import Level
from ..model.links import Bottleneck
from .hosts import DOMAIN, FABRIC, LEAF, SPINE
from .job import Candidate, Demand, JobCandidates
from .traffic import Uplink

TIER_FACTOR = 0.95  # for each tier of switches that the job climbs, and need not on an idle fleet
SPREAD_POWER = 0.05  # twice the groups that the job needs cost it 3%
FURTHER_FLAW = 0.98  # for each doubtful host after the worst
# Round figures for a small message, in seconds. They rank paths; they do not predict a benchmark.
ADAPTER_LATENCY, SWITCH_LATENCY, NVLINK_LATENCY = 1.5e-6, 0.2e-6, 0.9e-6


class Rating(NamedTuple):
    score: float  # from 0 to 1
    picks: Sequence[Candidate]  # in rank order
    limit: Bottleneck
    limit_host: str | None  # None if the limit is in the fabric
    ideal: float
    scope: int  # the innermost level of which one group holds the job
    hops: int | None
    aligned: bool = True
    exits: Sequence[Uplink] = ()

    @property
    def bandwidth(self) -> float | None:
        return None if self.limit.assumed else float(self.limit.rate)

    @property
    def latency(self) -> float | None:
        if self.scope == DOMAIN:
            return NVLINK_LATENCY
        return None if self.hops is None else round(ADAPTER_LATENCY + self.hops * SWITCH_LATENCY, 9)


def scope_of(picks: Sequence[Candidate]) -> int:
    spots = {pick.host.spot for pick in picks}
    for level in (DOMAIN, LEAF, SPINE):
        names = {spot[level] for spot in spots}
        if len(names) == 1 and (level != DOMAIN or "" not in names):
            return level
    return FABRIC


def least_scope(job: JobCandidates, demand: Demand) -> int:
    """What the job would need on an idle fleet."""
    fits = {LEAF: job.network.largest[Level.LEAF], SPINE: job.network.largest[Level.SPINE]}
    return next((level for level, hosts in fits.items() if demand.hosts <= hosts), FABRIC)


def rate(job: JobCandidates, demand: Demand, picks: Sequence[Candidate]) -> Rating:
    if len(picks) == 1:
        pick = picks[0]
        ideal = job.hosts.typical(pick.shape, demand.size).ideal(demand.size).inside
        return Rating(pick.merit, picks, pick.offer.inside, pick.host.name, ideal, DOMAIN, 0)
    picks = _trimmed(job, demand, picks)
    scope = scope_of(picks)
    exits = _exits(job, picks, scope)
    limits = list(_limits(picks, scope, exits))
    limit, host = min(limits, key=lambda each: each[0])
    if unknown := next((each for each in limits if each[0].assumed), None):
        limit, host = unknown[0].at(limit.rate), unknown[1]
    ideal = _ideal(job, demand, picks[-1])
    hops, aligned = (1, True) if scope == DOMAIN else _hops(job, picks)
    trusts = [pick.trust for pick in picks if pick.trust < 1]
    crossed = list(dict.fromkeys(each for own in exits for each in own))
    score = (
        min(1, limit.rate / (ideal or 1))
        * min(trusts, default=1)
        * FURTHER_FLAW ** min(len(trusts[1:]), 10)
        * (sum(pick.near for pick in picks) / len(picks))
        * min((each.merit for each in crossed), default=1)
        * _compactness(job, demand, picks, scope, aligned, hops)
    )
    return Rating(score, picks, limit, host, ideal, scope, hops, aligned, crossed)


def _trimmed(job: JobCandidates, demand: Demand, picks: Sequence[Candidate]) -> Sequence[Candidate]:
    trimmed = list(picks)
    for rank in range(len(picks) - demand.short, len(picks)):
        pick = picks[rank]
        if offer := pick.shape.choose(pick.offer.gpus, demand.size - 1):
            trimmed[rank] = job.pick(pick.host, pick.shape, offer, demand)
    return trimmed


def _exits(job: JobCandidates, picks: Sequence[Candidate], scope: int) -> list[list[Uplink]]:
    """For each pick, the ways out of its groups that the job takes."""
    exits: list[list[Uplink]] = [[] for _ in picks]
    for pick, own in zip(picks, exits, strict=True):
        if scope < LEAF:
            own.append(job.traffic.from_leaf(pick.host, pick.offer.adapters))
        if scope < SPINE:
            own.append(job.traffic.from_pod(pick.host))
    return exits


def _limits(
    picks: Sequence[Candidate], scope: int, exits: list[list[Uplink]]
) -> Iterator[tuple[Bottleneck, str | None]]:
    together = Counter(pick.host.spot.domain for pick in picks)
    for pick, own in zip(picks, exits, strict=True):
        offer, domain = pick.offer, pick.host.spot.domain
        # The hosts of an NVLink domain act as one, and send through all their adapters together.
        sharers = together[domain] if domain and offer.nvlink.rate else 1
        if sharers > 1:
            yield offer.nvlink, pick.host.name
        elif offer.size > 1:
            yield offer.inside, pick.host.name
        if sharers < len(picks):
            sent = offer.egress if sharers == 1 else offer.egress.at(offer.egress.rate * sharers)
            yield sent, pick.host.name
            for each in own:
                if each.bundle and each.share < 1:
                    blamed = each.bundle.fault.id if each.bundle.share < 1 and each.bundle.fault else None
                    narrowed = Bottleneck(0, False, sent.assumed, blamed or each.bundle.switches[0])
                    yield narrowed.at(sent.rate * each.share), None


def _ideal(job: JobCandidates, demand: Demand, pick: Candidate) -> float:
    size = pick.offer.size
    best = job.hosts.typical(pick.shape, size).ideal(size)
    if pick.host.spot.domain and best.nvlink and job.network.largest_domain > 1:
        domains = -(-demand.hosts // job.network.largest_domain)
        return best.nvlink if domains == 1 else min(best.nvlink, best.egress * (demand.hosts // domains))
    return best.egress if size == 1 else min(best.inside, best.egress)


def _hops(job: JobCandidates, picks: Sequence[Candidate]) -> tuple[int | None, bool]:
    """The longest step of the ring; and whether neighbours within a group are on the same rails."""
    leaves = [pick.host.leaves(pick.offer.adapters) for pick in picks]
    most, aligned, known = 1, True, all(leaves)
    for rank, pick in enumerate(picks):
        if leaves[rank] == leaves[rank - 1]:
            continue
        few, many = sorted((leaves[rank], leaves[rank - 1]), key=len)
        apart = zip([a for a in few if a not in many], [b for b in many if b not in few], strict=False)
        for a, b in apart:
            aligned &= pick.host.spot.leaf != picks[rank - 1].host.spot.leaf
            hops = job.network.hops(a, b)
            most, known = max(most, hops or 0), known and hops is not None
    return most if known else None, aligned


def _compactness(
    job: JobCandidates,
    demand: Demand,
    picks: Sequence[Candidate],
    scope: int,
    aligned: bool,
    hops: int | None,
) -> float:
    if scope == DOMAIN:
        return 1.0
    tiers: float = max(0, least_scope(job, demand) - scope) + (not aligned)
    if job.network.meshed and hops:
        tiers += max(0, hops - 2) / 2  # a tier is two switches more
    fewest = -(-demand.hosts // (job.network.largest[Level.LEAF] or demand.hosts))
    groups = len({pick.host.spot.leaf for pick in picks})
    return float(TIER_FACTOR**tiers * min(1, fewest / groups) ** SPREAD_POWER)
