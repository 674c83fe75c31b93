"""The score, bandwidth and hops of a job on given hosts. The search and repair both go by it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import ceil
from typing import NamedTuple

from ...topology.cluster.model import Level
from ..model.links import Bottleneck
from .hosts import DOMAIN, FABRIC, LEAF, SPINE
from .job import Candidate, Demand, JobCandidates
from .traffic import Uplink

TIER_FACTOR = 0.95  # for each tier of switches that the job climbs, and need not on an idle fleet
SPREAD_POWER = 0.05  # twice the groups that the job needs cost it 3%
FURTHER_HOST_FACTOR = 0.98  # for each host with a health factor below 1, after the worst
# Round figures for a small message, in seconds. They rank paths; they do not predict a benchmark.
ADAPTER_LATENCY, SWITCH_LATENCY, NVLINK_LATENCY = 1.5e-6, 0.2e-6, 0.9e-6


class Rating(NamedTuple):
    score: float  # from 0 to 1
    candidates: Sequence[Candidate]  # in rank order
    limit: Bottleneck
    limit_host: str | None  # None if the limit is in the fabric
    ideal: float
    scope: int  # the innermost level of which one group holds the job
    hops: int | None
    aligned: bool = True
    uplinks: Sequence[Uplink] = ()

    @property
    def on_probation(self) -> int:
        return sum(candidate.probation for candidate in self.candidates)

    @property
    def latency(self) -> float | None:
        if self.scope == DOMAIN:
            return NVLINK_LATENCY
        return None if self.hops is None else round(ADAPTER_LATENCY + self.hops * SWITCH_LATENCY, 9)


def scope_of(candidates: Sequence[Candidate]) -> int:
    locations = {candidate.host.location for candidate in candidates}
    for level in (DOMAIN, LEAF, SPINE):
        names = {location[level] for location in locations}
        if len(names) == 1 and (level != DOMAIN or "" not in names):
            return level
    return FABRIC


def least_scope(job: JobCandidates, demand: Demand) -> int:
    """What the job would need on an idle fleet."""
    if demand.hosts <= job.network.largest[Level.LEAF]:
        return LEAF
    return SPINE if demand.hosts <= job.network.largest[Level.SPINE] else FABRIC


def rate(job: JobCandidates, demand: Demand, candidates: Sequence[Candidate]) -> Rating:
    if len(candidates) == 1:
        [only] = candidates
        ideal = job.hosts.ideal(only.host.profile, demand.size).internal
        score = only.speed * only.health * only.proximity
        return Rating(score, candidates, only.gpu_set.internal, only.host.name, ideal, DOMAIN, 0)
    candidates = _trimmed(job, demand, candidates)
    scope = scope_of(candidates)
    uplinks = [job.traffic.uplinks(each.host, each.gpu_set.adapters, scope) for each in candidates]
    limits = list(_limits(job, candidates, uplinks))
    limit, host = min(limits, key=lambda each: each[0])
    if unknown := next((each for each in limits if each[0].assumed), None):
        limit, host = unknown[0].at(limit.rate), unknown[1]
    ideal = _ideal(job, demand, candidates[-1])
    hops, aligned = (1, True) if scope == DOMAIN else _hops(job, candidates)
    unhealthy = [candidate.health for candidate in candidates if candidate.health < 1]
    crossed = list(dict.fromkeys(each for own in uplinks for each in own))
    score = (
        min(1, limit.rate / (ideal or 1))
        * min(unhealthy, default=1)
        * FURTHER_HOST_FACTOR ** min(len(unhealthy[1:]), 10)
        * (sum(candidate.proximity for candidate in candidates) / len(candidates))
        * min((each.health for each in crossed), default=1)
    )
    if scope != DOMAIN:
        tiers: float = max(0, least_scope(job, demand) - scope)
        if not aligned:
            tiers += 1
        if job.network.meshed and hops:
            tiers += max(0, hops - 2) / 2  # a tier is two switches more
        score *= TIER_FACTOR**tiers * _spread_factor(job, candidates)
    return Rating(score, candidates, limit, host, ideal, scope, hops, aligned, crossed)


def _trimmed(job: JobCandidates, demand: Demand, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
    trimmed = list(candidates)
    for rank in range(len(candidates) - demand.short, len(candidates)):
        host = candidates[rank].host
        if gpu_set := host.profile.choose(candidates[rank].gpu_set.gpus, demand.size - 1):
            trimmed[rank] = job.candidate(host, gpu_set, demand)
    return trimmed


def _limits(
    job: JobCandidates, candidates: Sequence[Candidate], uplinks: list[list[Uplink]]
) -> Iterator[tuple[Bottleneck, str | None]]:
    together = Counter(candidate.host.location.domain for candidate in candidates)
    for candidate, own in zip(candidates, uplinks, strict=True):
        gpu_set, domain = candidate.gpu_set, candidate.host.location.domain
        # The hosts of an NVLink domain act as one, and send through all their adapters together.
        sharers = together[domain] if domain and gpu_set.nvlink.rate else 1
        if sharers > 1:
            yield gpu_set.nvlink, candidate.host.name
        elif gpu_set.size > 1:
            yield gpu_set.internal, candidate.host.name
        if sharers < len(candidates):
            sent = gpu_set.egress if sharers == 1 else gpu_set.egress.at(gpu_set.egress.rate * sharers)
            yield sent, candidate.host.name
            for uplink in own:
                if uplink.share < 1:
                    links = uplink.links
                    blamed = links.fault.id if links.fault and links.share < 1 else links.switches[0]
                    # A host that a slow cable holds back asks less of its uplinks, and is not slowed again.
                    healthy = max(
                        sent.rate, job.hosts.ideal(candidate.host.profile, gpu_set.size).egress * sharers
                    )
                    yield Bottleneck(0, False, sent.assumed, blamed).at(healthy * uplink.share), None


def _ideal(job: JobCandidates, demand: Demand, candidate: Candidate) -> float:
    best = job.hosts.ideal(candidate.host.profile, candidate.gpu_set.size)
    if candidate.host.location.domain and best.nvlink and job.network.largest_domain > 1:
        domains = ceil(demand.hosts / job.network.largest_domain)
        return best.nvlink if domains == 1 else min(best.nvlink, best.egress * (demand.hosts // domains))
    return best.inter_host


def _hops(job: JobCandidates, candidates: Sequence[Candidate]) -> tuple[int | None, bool]:
    """The longest step of the ring; and whether neighbours within a group are on the same rails."""
    leaves = [candidate.host.leaves(candidate.gpu_set.adapters) for candidate in candidates]
    hops, aligned = [], True
    for rank, candidate in enumerate(candidates):
        if leaves[rank] == leaves[rank - 1]:
            continue
        few, many = sorted((leaves[rank], leaves[rank - 1]), key=len)
        for a, b in zip([a for a in few if a not in many], [b for b in many if b not in few], strict=False):
            hops.append(job.network.hops(a, b))
            if candidate.host.location.leaf == candidates[rank - 1].host.location.leaf:
                aligned = False
    known = all(leaves) and None not in hops
    return max(filter(None, hops), default=1) if known else None, aligned


def _spread_factor(job: JobCandidates, candidates: Sequence[Candidate]) -> float:
    fewest = ceil(len(candidates) / (job.network.largest[Level.LEAF] or len(candidates)))
    groups = len({candidate.host.location.leaf for candidate in candidates})
    return float(min(1, fewest / groups) ** SPREAD_POWER)
