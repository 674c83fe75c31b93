"""For a running job on a failed or degraded part: which hosts to replace, with which, and to what gain."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ....collectors.common.errors import InputError
from ...topology.rates import gigabytes
from ...topology.words import plural
from ..document import points
from ..request import NoFitError
from .document import FleetPlacement, Repair, Replacement
from .explanation import document, host_reasons, uplink_reasons
from .growth import grow
from .hosts import FABRIC, PlacementHost
from .job import Candidate, Demand, JobCandidates
from .node_profile import UNREPORTED
from .rating import Rating, rate, scope_of

LEAST_GAIN = 1.02  # moving more hosts has to raise the score by this factor
_MOST_TRIES = 8

_Ranks = list[Candidate | None]  # None where the job cannot run


def repair(job: JobCandidates) -> tuple[Rating, FleetPlacement]:
    hosts = [job.hosts.get(name) for name in job.request.repair]
    models = Counter(host.profile.model for host in hosts if host.profile.size)
    if not models:
        raise InputError("repair: none of these hosts is known to have GPUs")
    demand = job.demand(models.most_common(1)[0][0])
    ranks = [_current(job, demand, host) for host in hosts]
    running = [candidate for candidate in ranks if candidate]
    own = frozenset(job.request.repair)
    spare = [candidate for candidate in job.candidates(demand) if candidate.host.name not in own]
    before = best = rate(job, demand, running) if len(running) == len(ranks) else None
    for kept in _ranks_to_keep(job, ranks):
        moved = _refilled(job, demand, kept, spare)
        if moved and moved.score > (best.score * LEAST_GAIN if best else 0):
            best = moved
    if not best or not best.score:
        lost = [name for name, candidate in zip(job.request.repair, ranks, strict=True) if not candidate]
        cause = f"{lost[0]}: {_why_lost(job, lost[0])}" if lost else "its hosts cannot reach each other"
        raise NoFitError(
            f"needs {plural(len(lost) or 1, 'replacement')} with {demand.size} free GPUs, "
            f"but too few hosts within its reach have room; {cause}"
        )
    return best, _document(job, ranks, before, best)


def _current(job: JobCandidates, demand: Demand, host: PlacementHost) -> Candidate | None:
    """Nobody says which GPUs are the job's: take the best of those in use, or of all if too few are."""
    profile, size = host.profile, demand.size
    if (
        host.name in job.request.exclude
        or host.name in job.hosts.out_of_service
        or host.held & ~profile.usable
    ):
        return None
    gpu_set = profile.choose(profile.whole & host.held, size) or profile.choose(profile.whole, size)
    if not gpu_set or (demand.hosts > 1 and not gpu_set.egress.rate):
        return None
    return job.candidate(host, gpu_set, demand)


def _ranks_to_keep(job: JobCandidates, ranks: _Ranks) -> Iterator[_Ranks]:
    """The ranks less those that cannot run; then less the worst of the others too, and so on."""
    if not all(ranks):
        yield ranks
    scope = scope_of([candidate for candidate in ranks if candidate])
    scores = [
        each.speed * each.health * job.traffic.factor(each.host, each.gpu_set.adapters, scope) if each else 0
        for each in ranks
    ]
    for threshold in sorted({score for score in scores if score < 1})[:_MOST_TRIES]:
        yield [each if score > threshold else None for each, score in zip(ranks, scores, strict=True)]


def _refilled(job: JobCandidates, demand: Demand, kept: _Ranks, spare: Sequence[Candidate]) -> Rating | None:
    staying = [candidate for candidate in kept if candidate]
    if staying and demand.hosts > 1:
        spare = [_on_rails_of(job, demand, candidate, staying[0]) for candidate in spare]
    added = grow(job, staying, spare, len(kept) - len(staying))
    if len(staying) + len(added) < len(kept):
        return None
    # The others keep their ranks. A gap is best filled from the group of the rank before it.
    filled: list[Candidate] = []
    previous = (staying or added)[0]
    for candidate in kept:
        if not candidate:
            beside = (at for at, each in enumerate(added) if each.host.location == previous.host.location)
            candidate = added.pop(next(beside, 0))
        filled.append(candidate)
        previous = candidate
    return rate(job, demand, filled)


def _on_rails_of(job: JobCandidates, demand: Demand, candidate: Candidate, other: Candidate) -> Candidate:
    gpus = other.gpu_set.gpus
    if gpus == candidate.gpu_set.gpus or candidate.host.free & gpus != gpus:
        return candidate
    aligned = job.candidate(candidate.host, candidate.host.profile.gpu_set(gpus), demand)
    same = aligned.gpu_set.partitions >= candidate.gpu_set.partitions
    return aligned if same and aligned.score >= candidate.score else candidate


def _why_lost(job: JobCandidates, name: str) -> str:
    host = job.hosts.get(name)
    if name in job.request.exclude:
        return "the request excludes it"
    if name in job.hosts.out_of_service:
        return job.hosts.unavailable[name]
    if host.profile is UNREPORTED:
        return "it is not in the fleet"
    if host.profile.whole and not host.profile.gpu_set(host.profile.whole).egress.rate:
        return "it has no working HCA"
    return job.hosts.shortfall(host.profile)


def _why_replaced(job: JobCandidates, name: str, candidate: Candidate | None, hosts: int) -> str:
    if not candidate:
        return _why_lost(job, name)
    uplinks = job.traffic.uplinks(candidate.host, candidate.gpu_set.adapters, FABRIC)
    causes = [*host_reasons(job, candidate, hosts), *uplink_reasons(uplinks)]
    return causes[0] if causes else "the uplinks of its group are shared"


def _document(job: JobCandidates, ranks: _Ranks, before: Rating | None, after: Rating) -> FleetPlacement:
    replacements = tuple(
        Replacement(old=name, new=new.host.name, reason=_why_replaced(job, name, old, len(ranks)))
        for name, old, new in zip(job.request.repair, ranks, after.candidates, strict=True)
        if name != new.host.name
    )
    was, now = before.limit.known_rate if before else 0.0, after.limit.known_rate
    gain = None if was is None or now is None else now - was
    summary = Repair(
        replacements=replacements,
        score_before=points(before.score) if before else 0,
        bandwidth_before=was,
        gain=gain,
    )
    if not replacements:
        return document(job, after, summary, ["Leave the job where it is: no replacement would do better."])
    more = f", for an estimated {gigabytes(gain)} more" if gain and gain > 0 else ""
    rise = f"the score goes from {summary.score_before} to {points(after.score)}"
    first = f"Replace {plural(len(replacements), 'host')}: {rise}{more}."
    return document(job, after, summary, [first])
