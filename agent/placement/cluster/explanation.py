"""Turn a rated choice of hosts into the placement document, with its reasons in plain words."""

from collections.abc import Iterator, Sequence
from itertools import chain
from statistics import fmean

from msgspec.structs import replace

from ...topology.rates import gigabytes
from ...topology.words import abridged, listing, plural
from ..document import HostPlacement, points
from ..model.faults import describe
from ..model.links import members
from .document import AvoidedHost, FleetPlacement, Repair
from .hosts import DOMAIN, LEAF, SPINE, PlacementHost
from .job import Candidate, JobCandidates
from .rating import Rating
from .traffic import Uplink

_MOST_LINES = 6  # of one kind
_MOST_AVOIDED = 16
_BUSY = 0.05  # of capacity; a lighter load is not worth a sentence


def document(
    job: JobCandidates, rating: Rating, repair: Repair | None = None, first: Sequence[str] = ()
) -> FleetPlacement:
    candidates, avoided = rating.candidates, _avoided(job, rating)
    lines = abridged([f"Avoided: {each.host}: {each.reason}." for each in avoided], _MOST_AVOIDED)
    return FleetPlacement(
        simulated=any(candidate.host.simulated for candidate in candidates),
        score=points(rating.score),
        bandwidth=rating.limit.known_rate,
        bottleneck=rating.limit.edge or None,
        bottleneck_host=rating.limit_host if rating.limit.edge else None,
        hops=rating.hops,
        latency=rating.latency if len(candidates) > 1 else None,
        reasons=(*first, *reasons(job, rating), *lines),
        hosts=tuple(map(_entry, candidates)),
        avoided=avoided,
        repair=repair,
    )


def reasons(job: JobCandidates, rating: Rating) -> Iterator[str]:
    yield from _where(job, rating)
    yield from _speed(job, rating)
    yield from abridged([f"Lowers the score: {line}." for line in drawbacks(job, rating)], _MOST_LINES)
    if job.proximity:
        far = fmean(job.proximity.switches(each.host) for each in rating.candidates)
        yield f"Switches on the way to {_few(job.request.near)}: {round(far, 1):g} on average."
    if (need := job.request.bandwidth) and not rating.limit.assumed and rating.limit.rate < need:
        yield f"That is less than the {gigabytes(need)} that the job declares."
    notes = [f"{each.host.name}: {note}" for each in rating.candidates for note in each.gpu_set.placement[1]]
    yield from abridged(notes, _MOST_LINES)
    if returned := [each.host.name for each in rating.candidates if each.probation]:
        yield f"On probation, and chosen because no other host is as good: {_few(returned)}."


def drawbacks(job: JobCandidates, rating: Rating) -> list[str]:
    worst_first = sorted(rating.candidates, key=lambda candidate: candidate.speed * candidate.health)
    hosts = len(worst_first)
    lines = [f"{each.host.name}: {why}" for each in worst_first for why in host_reasons(job, each, hosts)]
    return [*lines, *uplink_reasons(rating.uplinks)]


def host_reasons(job: JobCandidates, candidate: Candidate, hosts: int) -> list[str]:
    found = list(candidate.gpu_set.fault_reasons)
    if candidate.speed < 1 and not found:
        found.append(f"it gives {candidate.speed:.0%} of the bandwidth of other hosts with its GPUs")
    if not candidate.host.known:
        found.append("its agent is silent")
    if hosts > 1 and not candidate.host.location.leaf and job.network.fabric.switches:
        found.append("its place on the fabric is not known")
    return found


def uplink_reasons(uplinks: Sequence[Uplink]) -> Iterator[str]:
    for uplink in uplinks:
        group, measured, forecast = uplink.group, uplink.measured, uplink.forecast
        if uplink.links.fault:
            yield f"above {group}, {describe(uplink.links.fault)}"
        if max(measured, forecast) >= _BUSY:
            trend = f", heading for {forecast:.0%}" if abs(forecast - measured) >= _BUSY else ""
            yield f"the uplinks of {group} are {measured:.0%} busy{trend}"
        if uplink.declared >= _BUSY:
            yield f"running jobs have declared {uplink.declared:.0%} of the uplinks of {group}"
        if job := uplink.yields_to:
            yield f"job {job.name!r}, of priority {job.priority}, needs the uplinks of {group}"


def _where(job: JobCandidates, rating: Rating) -> Iterator[str]:
    hosts = [candidate.host for candidate in rating.candidates]
    if len(hosts) == 1:
        yield f"One host holds the job. Of equally good hosts, {hosts[0].name} is the fullest."
        return
    location = hosts[0].location
    leaves = list(dict.fromkeys(host.location.leaf for host in hosts if host.location.leaf))
    every = "Both" if len(hosts) == 2 else f"All {len(hosts)}"
    if rating.scope == DOMAIN:
        yield f"{every} hosts are in NVLink domain {location.domain}."
    elif not leaves:
        yield "Nothing is known of the switches between these hosts."
    elif rating.scope == LEAF:
        yield f"{every} hosts are in leaf group {location.leaf}."
    else:
        above = f"under {location.spine}" if rating.scope == SPINE else "under more than one group of spines"
        yield f"The {len(hosts)} hosts are in {plural(len(leaves), 'leaf group')} {above}: {_few(leaves)}."
    if rating.scope != DOMAIN and (domains := {host.location.domain for host in hosts} - {""}):
        yield f"The job spans {plural(len(domains), 'NVLink domain')}, joined by the network."
    if not rating.aligned:
        yield "Neighbouring hosts use different rails, so their traffic crosses the spines."
    groups = [group for each in rating.uplinks if (group := job.network.fabric.groups.get(each.group))]
    if (ratio := max((group.oversubscription or 1 for group in groups), default=1)) > 1:
        yield f"The uplinks are oversubscribed {ratio:.3g} to 1, which slows an all-to-all more than a ring."


def _speed(job: JobCandidates, rating: Rating) -> Iterator[str]:
    limit, one_gpu = rating.limit, len(rating.candidates) == 1 and rating.candidates[0].gpu_set.size == 1
    subject = "The GPU's bandwidth from host memory" if one_gpu else "The all-reduce bus bandwidth"
    link = (limit.edge or "the network") + (f" of {rating.limit_host}" if rating.limit_host else "")
    if limit.assumed:
        yield f"{subject} cannot be estimated: the speed of {link} is not known."
        return
    if limit.edge in job.network.fabric.switches:
        link = f"the uplinks of {link}"
    yield f"{subject} is an estimated {gigabytes(limit.rate)}, limited by {link}."
    if limit.rate < rating.ideal:
        yield f"Idle and healthy, the fleet would give {gigabytes(rating.ideal)}."


def _avoided(job: JobCandidates, rating: Rating) -> tuple[AvoidedHost, ...]:
    """Hosts that are faulty or out of service. Those in the job's own groups come first."""
    first = rating.candidates[0]
    chosen = {candidate.host.name for candidate in rating.candidates}.union(job.request.repair)
    groups = {candidate.host.location.leaf for candidate in rating.candidates}
    model, lines = first.host.profile.model, []
    # A host whose driver is broken does not know its GPUs' model.
    for host in chain(job.out_of_service, *(job.by_model.get(each, ()) for each in {model, ""})):
        eligible = host.name not in chosen and host.profile.model in (model, "")
        if eligible and (why := _why_avoided(job, host, first.gpu_set.size)):
            lines.append((host.location.leaf not in groups, host.order, host.name, why))
    return tuple(AvoidedHost(host=name, reason=why) for *_, name, why in sorted(lines))


def _why_avoided(job: JobCandidates, host: PlacementHost, size: int) -> str:
    profile = host.profile
    if why := job.hosts.unavailable.get(host.name):
        return why
    if profile.blockers or profile.size < size <= job.hosts.typical(profile).size:
        return job.hosts.shortfall(profile)
    if host.free.bit_count() < size:
        return ""
    if fault_reasons := profile.gpu_set(profile.usable).fault_reasons:
        return fault_reasons[0]
    if not host.known:
        return "its agent is silent"
    return "it is on probation" if host.name in job.hosts.probation else ""


def _entry(candidate: Candidate) -> HostPlacement:
    uuids = [candidate.host.uuids[bit.bit_length() - 1] for bit in members(candidate.gpu_set.gpus)]
    known = tuple(filter(None, uuids)) if all(uuids) else ()
    return replace(candidate.gpu_set.placement[0], host=candidate.host.name, gpu_uuids=known)


def _few(names: Sequence[str]) -> str:
    return listing(names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"])
