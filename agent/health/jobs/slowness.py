"""Hosts and GPUs that stay behind the like members of their job.

Ranks that synchronise keep one pace, so a slow GPU sends as much as the rest and looks the busiest: only its
clock tells. An agent does not know a pipeline's stages, so activity and traffic are compared as shares of
each member's own past, and a GPU whose clock gives way at the full power limit merely has the level work.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, median, median_high
from typing import NamedTuple

from ..diagnosis import Culprit
from .activity import GpuActivity, Means, RankState
from .job import Job, Member

_AT_THE_LIMIT = 0.85  # of the power limit
_LEAST_TRAFFIC = 1e6  # bytes a second
_MEASURES = {"utilization": "utilisation", "network": "network traffic", "nvlink": "NVLink traffic"}


class _Rank(NamedTuple):
    member: Member
    gpu: GpuActivity
    recent: Means
    usual: Means


def _ranks(job: Job) -> list[_Rank]:
    return [
        _Rank(member, gpu, gpu.recent, gpu.usual)
        for member, gpu in job.ranks()
        if gpu.recent and gpu.usual and gpu.state not in (RankState.EXITED, RankState.UNUSED)
    ]


def outliers(job: Job, share: float) -> list[Culprit]:
    """Those that are behind by at least this share."""
    by_model = defaultdict(list)
    for rank in _ranks(job):
        by_model[rank.member.activity.model].append(rank)
    alike = [ranks for ranks in by_model.values() if len(ranks) > 1]
    return [each for ranks in alike for each in _low_clocks(ranks, share)] or [
        each for ranks in alike for each in _fallen_behind(ranks, share)
    ]


def pace(job: Job) -> float | None:
    """Its traffic as a share of its usual level."""
    ranks = _ranks(job)
    shares = _shares(ranks, "network") or _shares(ranks, "nvlink")
    return median(shares.values()) if shares else None


def _low_clocks(ranks: Sequence[_Rank], share: float) -> Iterator[Culprit]:
    typical = median_high(rank.recent.clock or 0 for rank in ranks)
    limit = max(rank.member.activity.power_limit or 0 for rank in ranks)
    behind: dict[str, list[_Rank]] = defaultdict(list)
    for rank in ranks:
        clock, power = rank.recent.clock, rank.recent.power
        if clock and power and clock <= (1 - share) * typical and power < _AT_THE_LIMIT * limit:
            behind[rank.member.host].append(rank)
    for host, slow in behind.items():
        clock = fmean(rank.recent.clock or 0 for rank in slow)
        whose = f"{len(slow)} of its GPUs run" if slow[1:] else "it runs"
        evidence = f"{whose} at {clock / 1e6:,.0f} MHz, against {typical / 1e6:,.0f} MHz for the job's others"
        yield Culprit(host=host, gpu=None if slow[1:] else slow[0].gpu.id, evidence=(evidence,))


def _fallen_behind(ranks: Sequence[_Rank], share: float) -> Iterator[Culprit]:
    """Whole hosts only: one GPU's utilisation is a few instants, and too noisy."""
    evidence = defaultdict(list)
    # An agent that has just restarted may take an evaluation for the job's usual work.
    ranks = [rank for rank in ranks if rank.member.activity.steady]
    # In an evaluation the stages are equally busy, so the busiest falls the most, yet is not behind.
    busy = defaultdict(list)
    for rank in ranks:
        busy[rank.member.host].append(rank.recent.utilization or 0)
    least_busy = (1 - share / 2) * median_high(map(fmean, busy.values())) if busy else 0
    for measure, words in _MEASURES.items():
        shares = _shares(ranks, measure)
        typical = median_high(shares.values()) if shares else 0
        for host, own in shares.items():
            if measure == "utilization" and fmean(busy[host]) > least_busy:
                continue
            if own <= (1 - share) * min(typical, 1) and typical > share:
                evidence[host].append(
                    f"its {words} is {own:.0%} of the usual, against {typical:.0%} on the other hosts"
                )
    return (Culprit(host=host, evidence=tuple(sentences)) for host, sentences in evidence.items())


def _shares(ranks: Sequence[_Rank], measure: str) -> dict[str, float]:
    """By host, a measure as a share of its usual level."""
    recent: dict[str, float] = defaultdict(float)
    usual: dict[str, float] = defaultdict(float)
    least = 0 if measure == "utilization" else _LEAST_TRAFFIC
    for rank in ranks:
        now, level = getattr(rank.recent, measure), getattr(rank.usual, measure)
        if now is not None and level is not None and level > least:
            recent[rank.member.host] += now
            usual[rank.member.host] += level
    return {host: recent[host] / level for host, level in usual.items()}
