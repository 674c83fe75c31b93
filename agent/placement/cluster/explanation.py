"""Turn a rated choice of hosts into the placement document, with its reasons in plain words."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ...topology.rates import gigabytes
from ...topology.words import plural
from ..document import HostPlacement, points
from ..model.faults import describe
from ..model.links import members
from ..words import abridged, listing
from .document import FleetPlacement, Repair
from .hosts import DOMAIN, LEAF, SPINE
from .job import Candidate, JobCandidates
from .rating import Rating
from .traffic import Uplink

_MOST_LINES = 6  # of one kind
_BUSY = 0.05  # of capacity; a lighter load is not worth a sentence


def document(
    job: JobCandidates, rating: Rating, repair: Repair | None = None, first: Sequence[str] = ()
) -> FleetPlacement:
    picks = rating.picks
    return FleetPlacement(
        simulated=any(pick.host.simulated for pick in picks),
        score=points(rating.score),
        bandwidth=rating.bandwidth,
        bottleneck=rating.limit.edge or None,
        bottleneck_host=rating.limit_host if rating.limit.edge else None,
        hops=rating.hops,
        latency=rating.latency if len(picks) > 1 else None,
        reasons=(*first, *reasons(job, rating)),
        hosts=tuple(map(_entry, picks)),
        repair=repair,
    )


def reasons(job: JobCandidates, rating: Rating) -> Iterator[str]:
    yield from _where(job, rating)
    yield from _speed(job, rating)
    yield from abridged([f"Lowers the score: {line}." for line in drawbacks(job, rating)], _MOST_LINES)
    if job.nearness:
        far = sum(job.nearness.switches(pick.host) for pick in rating.picks) / len(rating.picks)
        yield f"Switches on the way to {_few(job.request.near)}: {round(far, 1):g} on average."
    if (need := job.request.bandwidth) and rating.bandwidth is not None and rating.bandwidth < need:
        yield f"That is less than the {gigabytes(need)} that the job declares."
    notes = [f"{pick.host.name}: {note}" for pick in rating.picks for note in pick.offer.entry[1]]
    yield from abridged(notes, _MOST_LINES)
    yield from abridged(_avoided(job, rating), _MOST_LINES)


def drawbacks(job: JobCandidates, rating: Rating) -> list[str]:
    worst_first = sorted(rating.picks, key=lambda pick: pick.speed * pick.trust)
    lines = [
        f"{pick.host.name}: {why}" for pick in worst_first for why in doubts(job, pick, len(worst_first))
    ]
    return [*lines, *(line for each in rating.exits for line in exit_words(each))]


def doubts(job: JobCandidates, pick: Candidate, hosts: int) -> list[str]:
    found = list(pick.offer.faults)
    if pick.speed < 1 and not found:
        found.append(f"it gives {pick.speed:.0%} of the bandwidth of other hosts with its GPUs")
    if not pick.host.known:
        found.append("its agent is silent")
    if hosts > 1 and not pick.host.spot.leaf and job.network.fabric.switches:
        found.append("its place on the fabric is not known")
    return found


def exit_words(way: Uplink) -> Iterator[str]:
    if way.bundle and way.bundle.fault:
        yield f"above {way.group}, {describe(way.bundle.fault)}"
    if max(way.measured, way.forecast) >= _BUSY:
        trend = f", heading for {way.forecast:.0%}" * (abs(way.forecast - way.measured) >= _BUSY)
        yield f"the uplinks of {way.group} are {way.measured:.0%} busy{trend}"
    if way.declared >= _BUSY:
        yield f"running jobs have declared {way.declared:.0%} of the uplinks of {way.group}"
    if way.rival:
        yield f"job {way.rival.name!r}, of priority {way.rival.priority}, needs the uplinks of {way.group}"


def _where(job: JobCandidates, rating: Rating) -> Iterator[str]:
    picks, spot = rating.picks, rating.picks[0].host.spot
    if len(picks) == 1:
        yield f"One host holds the job. Of equally good hosts, {picks[0].host.name} is the fullest."
        return
    hosts = f"All {len(picks)} hosts"
    leaves = list(dict.fromkeys(pick.host.spot.leaf for pick in picks if pick.host.spot.leaf))
    if rating.scope == DOMAIN:
        yield f"{hosts} are in NVLink domain {spot.domain}."
    elif not leaves:
        yield "Nothing is known of the switches between these hosts."
    elif rating.scope == LEAF:
        yield f"{hosts} are in leaf group {spot.leaf}."
    else:
        above = f"under {spot.spine}" if rating.scope == SPINE else "under more than one group of spines"
        yield f"The {len(picks)} hosts are in {plural(len(leaves), 'leaf group')} {above}: {_few(leaves)}."
    if rating.scope != DOMAIN and (domains := {pick.host.spot.domain for pick in picks} - {""}):
        yield f"The job spans {plural(len(domains), 'NVLink domain')}, joined by the network."
    if not rating.aligned:
        yield "Neighbouring hosts use different rails, so their traffic crosses the spines."
    groups = [group for each in rating.exits if (group := job.network.fabric.groups.get(each.group))]
    if (ratio := max((group.oversubscription or 1 for group in groups), default=1)) > 1:
        yield f"The uplinks are oversubscribed {ratio:.3g} to 1, which slows an all-to-all more than a ring."


def _speed(job: JobCandidates, rating: Rating) -> Iterator[str]:
    limit, lone = rating.limit, len(rating.picks) == 1 and rating.picks[0].offer.size == 1
    subject = "The GPU's bandwidth from host memory" if lone else "The all-reduce bus bandwidth"
    link = (limit.edge or "the network") + (f" of {rating.limit_host}" if rating.limit_host else "")
    if limit.assumed:
        yield f"{subject} cannot be estimated: the speed of {link} is not known."
        return
    if limit.edge in job.network.fabric.switches:
        link = f"the uplinks of {link}"
    yield f"{subject} is an estimated {gigabytes(limit.rate)}, limited by {link}."
    if limit.rate < rating.ideal:
        yield f"Idle and healthy, the fleet would give {gigabytes(rating.ideal)}."


def _avoided(job: JobCandidates, rating: Rating) -> list[str]:
    """Hosts with room and a fault. Those in the job's own groups come first."""
    first = rating.picks[0]
    chosen = {pick.host.name for pick in rating.picks}.union(job.request.repair)
    groups = {pick.host.spot.leaf for pick in rating.picks}
    lines = []
    for host in job.by_model.get(first.shape.model, ()):
        shape = host.shape
        if shape and host.free.bit_count() >= first.offer.size and host.name not in chosen:
            faults = shape.offer(shape.usable).faults
            if faults or not host.known:
                why = faults[0] if faults else "its agent is silent"
                lines.append((host.spot.leaf not in groups, f"Avoided: {host.name}: {why}."))
    return [line for _, line in sorted(lines)]


def _entry(pick: Candidate) -> HostPlacement:
    uuids = [pick.host.uuids[one.bit_length() - 1] for one in members(pick.offer.gpus)]
    known = tuple(filter(None, uuids)) if all(uuids) else ()
    return replace(pick.offer.entry[0], host=pick.host.name, gpu_uuids=known)


def _few(names: Sequence[str]) -> str:
    return listing(names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"])
