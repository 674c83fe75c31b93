"""The fleet without its cables, which are 95% of a large fabric's graph."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import asdict

from ...common.sorting import natural
from ...health.finding import Status, worst_status
from ...topology.cluster.model import FabricSwitch, cable_id, host_id
from ...topology.graph import EdgeKind, State, worst
from ..documents import FleetFinding, fleet_report
from .snapshot import PageSnapshot

MOST_FINDINGS = 200
_WORST_HOSTS = 5
_SHOWN_AS = {Status.OK: State.UP, Status.WARNING: State.DEGRADED}

Json = dict[str, object]


def overview(snapshot: PageSnapshot) -> Json:
    fabric = snapshot.fabric
    findings = _causes(snapshot)
    # A host's own status knows nothing of the cluster's findings, nor of a drill that only advises.
    severest = {finding.host: Status(finding.severity) for finding in reversed(findings)}
    bad_uplinks = Counter(link.source for link in fabric.links.values() if link.state is not State.UP)
    return {
        "ready": snapshot.ready,
        "simulated": snapshot.simulated,
        "wide": snapshot.wide,
        "hosts": [_host(snapshot, name, severest.get(name, Status.OK)) for name in snapshot.group_of],
        "switches": [_switch(switch, bad_uplinks) for switch in fabric.switches.values()],
        "groups": [_group(snapshot, name) for name in snapshot.groups],
        "findings": list(_listed(snapshot, findings)),
        "job_findings": snapshot.job_findings,
        "pod_jobs": [(f"pod:{pod}", f"job:{job}") for pod, job in snapshot.pod_jobs.items()],
        "total_findings": len(findings),
        "blind_spots": snapshot.blind_spots,
        "notices": _notices(snapshot),
        "worst_hosts": [each for each in snapshot.host_ranking if each.incidents][:_WORST_HOSTS],
    }


def _notices(snapshot: PageSnapshot) -> list[Json]:
    accepted = {name: host.accepted for name, host in snapshot.hosts.items() if host.accepted}
    return [
        {
            "host": name,
            "maintenance": snapshot.maintenance.get(name),
            "readmission": snapshot.readmissions.get(name),
            "accepted": accepted.get(name, ()),
        }
        for name in sorted({*accepted, *snapshot.maintenance, *snapshot.readmissions}, key=natural)
    ]


def _causes(snapshot: PageSnapshot) -> list[FleetFinding]:
    findings = fleet_report(snapshot.hosts, snapshot.fabric_findings, snapshot.blind_spots).findings
    return [each for each in findings if not snapshot.is_behind_dead_switch(each.host, each)]


def _listed(snapshot: PageSnapshot, findings: Sequence[FleetFinding]) -> Iterator[Json]:
    """Beyond the limit, each job still gets its worst finding, or it would be shown as healthy."""
    affected: set[str] = set()
    for place, each in enumerate(findings):
        jobs = snapshot.jobs_of(each.workloads)
        if place < MOST_FINDINGS or not affected.issuperset(jobs):
            affected.update(jobs)
            yield asdict(each) | {"part": _part(snapshot, each), "place": each.part, "workloads": jobs}


def _host(snapshot: PageSnapshot, name: str, severest: Status) -> Json:
    view, score, placed = snapshot.hosts.get(name), snapshot.scores.get(name), snapshot.fabric.hosts.get(name)
    allocations = snapshot.allocations.get(name)
    status, detail = Status.UNKNOWN, "its agent does not answer" if view else "no agent has reported"
    if view and view.fresh:
        cables = worst(cable.state for cable in placed.compute_cables) if placed else State.UP
        of_cables = Status.WARNING if cables is State.DEGRADED or cables.broken else Status.OK
        status = worst_status((view.status, severest, of_cables))
        detail = "; ".join(view.blind_spots[:2])
    return {
        "id": host_id(name),
        "name": name,
        "group": snapshot.group_of[name],
        "state": _SHOWN_AS.get(status, status),
        "detail": detail,
        "score": score.score if score and view else None,
        "gpus": score.gpus if score and score.known else 0,
        "free": score.free_gpus if score and score.known else 0,
        "jobs": snapshot.jobs_of(workload.id for workload in view.workloads) if view else (),
        "jobs_known": bool(view and view.fresh and allocations and allocations.known),
    }


def _switch(switch: FabricSwitch, bad_uplinks: Mapping[str, int]) -> Json:
    fields = ("id", "name", "state", "detail", "tier", "role", "network", "group", "rails")
    return {field: getattr(switch, field) for field in fields} | {"bad_uplinks": bad_uplinks[switch.id]}


def _group(snapshot: PageSnapshot, name: str) -> Json:
    group = snapshot.fabric.groups.get(name)
    return {
        "name": name,
        "parent": group.parent if group else None,
        "switches": group.switches if group else (),
    }


def _part(snapshot: PageSnapshot, finding: FleetFinding) -> str:
    """The part of the fabric on which to show a finding. A cable is in both graphs."""
    if finding.scope == "fabric" or not finding.host:
        return finding.component
    kind, _, port = finding.component.partition(":")
    cable = cable_id(finding.host, port)
    return cable if kind == EdgeKind.CABLE and snapshot.fabric.part(cable) else host_id(finding.host)
