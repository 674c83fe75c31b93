"""For a running job on a failed or degraded part: which hosts to replace, with which, and to what gain."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ....collectors.common.errors import InputError
from ...topology.rates import gigabytes
from ...topology.words import plural
from ..document import points
from ..request import NoFitError
from .document import FleetPlacement, Repair, Replacement
from .explanation import document, doubts, exit_words
from .growth import grow
from .hosts import PlacementHost
from .job import Candidate, Demand, JobCandidates, shortfall
from .rating import Rating, rate, scope_of

LEAST_GAIN = 1.02  # moving more hosts has to raise the score by this factor
_MOST_TRIES = 8

_Ranks = list[Candidate | None]  # None where the job cannot run


def repair(job: JobCandidates) -> tuple[Rating, FleetPlacement]:
    hosts = [job.hosts.by_name.get(name) for name in job.request.repair]
    models = Counter(host.shape.model for host in hosts if host and host.shape and host.shape.size)
    if not models:
        raise InputError("repair: none of these hosts is known to have GPUs")
    size = -(-job.request.gpus // len(hosts))
    demand = Demand(models.most_common(1)[0][0], len(hosts), size, size * len(hosts) - job.request.gpus)
    ranks = [_held(job, demand, host) for host in hosts]
    running = [pick for pick in ranks if pick]
    own = frozenset(job.request.repair)
    spare = [pick for pick in job.picks(demand) if pick.host.name not in own]
    before = best = rate(job, demand, running) if len(running) == len(ranks) else None
    for kept in _keepable(job, ranks):
        moved = _refilled(job, demand, kept, spare)
        if moved and moved.score > (best.score * LEAST_GAIN if best else 0):
            best = moved
    if not best or not best.score:
        lost = [name for name, pick in zip(job.request.repair, ranks, strict=True) if not pick]
        cause = f"{lost[0]}: {_lost(job, lost[0])}" if lost else "its hosts cannot reach each other"
        raise NoFitError(
            f"needs {plural(len(lost) or 1, 'replacement')} with {size} free GPUs, "
            f"but too few hosts within its reach have room; {cause}"
        )
    return best, _document(job, ranks, before, best)


def _held(job: JobCandidates, demand: Demand, host: PlacementHost | None) -> Candidate | None:
    """Nobody says which GPUs are the job's: take the best of those in use, or of all if too few are."""
    if not host or not (shape := host.shape) or host.name in job.request.exclude:
        return None
    if host.held & ~shape.usable:
        return None
    offer = shape.choose(shape.whole & host.held, demand.size) or shape.choose(shape.whole, demand.size)
    works = offer and (demand.hosts == 1 or offer.egress.rate)
    return job.pick(host, shape, offer, demand) if offer and works else None


def _keepable(job: JobCandidates, ranks: _Ranks) -> Iterator[_Ranks]:
    """The ranks less those that cannot run; then less the worst of the others too, and so on."""
    if not all(ranks):
        yield ranks
    scope = scope_of([pick for pick in ranks if pick])
    worths = [pick.speed * pick.trust * _way_out(job, pick, scope) if pick else 0 for pick in ranks]
    for bar in sorted({worth for worth in worths if worth < 1})[:_MOST_TRIES]:
        yield [pick if worth > bar else None for pick, worth in zip(ranks, worths, strict=True)]


def _way_out(job: JobCandidates, pick: Candidate, scope: int) -> float:
    return job.traffic.factor(pick.host, pick.offer.adapters, scope)


def _refilled(job: JobCandidates, demand: Demand, kept: _Ranks, spare: Sequence[Candidate]) -> Rating | None:
    staying = [pick for pick in kept if pick]
    if staying and demand.hosts > 1:
        spare = [_on_rails_of(job, demand, pick, staying[0]) for pick in spare]
    added = grow(job, staying, spare, len(kept) - len(staying))
    if len(staying) + len(added) < len(kept):
        return None
    # The others keep their ranks. A gap is best filled from the group of the rank before it.
    picks: list[Candidate] = []
    for pick in kept:
        beside = picks[-1] if picks else staying[0] if staying else added[0]
        spots = [each.host.spot for each in added] if not pick else []
        picks.append(pick or added.pop(spots.index(beside.host.spot) if beside.host.spot in spots else 0))
    return rate(job, demand, picks)


def _on_rails_of(job: JobCandidates, demand: Demand, pick: Candidate, other: Candidate) -> Candidate:
    gpus = other.offer.gpus
    if gpus == pick.offer.gpus or pick.host.free & gpus != gpus:
        return pick
    aligned = job.pick(pick.host, pick.shape, pick.shape.offer(gpus), demand)
    same = aligned.offer.partitions >= pick.offer.partitions
    return aligned if same and aligned.merit >= pick.merit else pick


def _lost(job: JobCandidates, name: str) -> str:
    host = job.hosts.by_name.get(name)
    if name in job.request.exclude:
        return "the request excludes it"
    if not host or not host.shape:
        return "it is not in the fleet"
    if host.shape.whole and not host.shape.offer(host.shape.whole).egress.rate:
        return "it has no working adapter"
    return shortfall(job.hosts, host.shape)


def _why(job: JobCandidates, name: str, pick: Candidate | None, hosts: int) -> str:
    if not pick:
        return _lost(job, name)
    ways = job.traffic.from_leaf(pick.host, pick.offer.adapters), job.traffic.from_pod(pick.host)
    causes = [*doubts(job, pick, hosts), *(line for way in ways for line in exit_words(way))]
    return causes[0] if causes else "the uplinks of its group are shared"


def _document(job: JobCandidates, ranks: _Ranks, before: Rating | None, after: Rating) -> FleetPlacement:
    replacements = tuple(
        Replacement(old=name, new=new.host.name, reason=_why(job, name, old, len(ranks)))
        for name, old, new in zip(job.request.repair, ranks, after.picks, strict=True)
        if name != new.host.name
    )
    was = before.bandwidth if before else 0.0
    gain = None if was is None or after.bandwidth is None else after.bandwidth - was
    summary = Repair(
        replacements=replacements,
        score_before=points(before.score) if before else 0,
        bandwidth_before=was,
        gain=gain,
    )
    if not replacements:
        return document(job, after, summary, ["Leave the job where it is: no replacement would do better."])
    worth = f", for an estimated {gigabytes(gain)} more" if gain and gain > 0 else ""
    rise = f"the score goes from {summary.score_before} to {points(after.score)}"
    first = f"Replace {plural(len(replacements), 'host')}: {rise}{worth}."
    return document(job, after, summary, [first])
