"""The fleet without its cables, which are nineteen twentieths of a large fabric's graph."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import asdict

from ...health.finding import Status, worst_status
from ...topology.cluster.model import FabricSwitch, cable_id, host_id
from ...topology.graph import EdgeKind, State, worst
from ..documents import FleetFinding, fleet_report
from .snapshot import PageSnapshot

MOST_FINDINGS = 200
_SHOWN_AS = {Status.OK: State.UP, Status.WARNING: State.DEGRADED}

Json = dict[str, object]


def overview(moment: PageSnapshot) -> Json:
    fabric = moment.fabric
    findings = _causes(moment)
    # A host's own status knows nothing of the cluster's findings, nor of a drill that only advises.
    gravest = {finding.host: Status(finding.severity) for finding in reversed(findings)}
    bad_uplinks = Counter(link.source for link in fabric.links.values() if link.state is not State.UP)
    return {
        "ready": moment.ready,
        "simulated": moment.simulated,
        "wide": moment.wide,
        "hosts": [_host(moment, name, gravest.get(name, Status.OK)) for name in moment.group_of],
        "switches": [_switch(switch, bad_uplinks) for switch in fabric.switches.values()],
        "groups": [_group(moment, name) for name in moment.groups],
        "findings": [asdict(each) | {"part": _part(moment, each)} for each in findings[:MOST_FINDINGS]],
        "total_findings": len(findings),
        "blind_spots": moment.blind_spots,
    }


def _causes(moment: PageSnapshot) -> list[FleetFinding]:
    """A dead switch is one fault, however many ports it takes down."""
    stranded = {(each.host, each.device) for each in moment.stranded}
    findings = fleet_report(moment.hosts, moment.fabric_findings, moment.blind_spots).findings
    return [
        each for each in findings if each.check != "port_down" or (each.host, each.device) not in stranded
    ]


def _host(moment: PageSnapshot, name: str, gravest: Status) -> Json:
    view, score, placed = moment.hosts.get(name), moment.scores.get(name), moment.fabric.hosts.get(name)
    status, detail = Status.UNKNOWN, "its agent is silent" if view else "no agent has reported"
    if view and view.fresh:
        cables = worst(cable.state for cable in placed.compute_cables) if placed else State.UP
        hurt = Status.WARNING if cables is State.DEGRADED or cables.broken else Status.OK
        status = worst_status((view.status, gravest, hurt))
        detail = "; ".join(view.blind_spots[:2])
    return {
        "id": host_id(name),
        "name": name,
        "group": moment.group_of[name],
        "state": _SHOWN_AS.get(status, status),
        "detail": detail,
        "score": score.score if score and view else None,
        "gpus": score.gpus if score and score.known else 0,
        "free": score.free_gpus if score and score.known else 0,
        "jobs": sorted({workload.id for workload in view.workloads}) if view else (),
    }


def _switch(switch: FabricSwitch, bad_uplinks: Mapping[str, int]) -> Json:
    fields = ("id", "name", "state", "detail", "tier", "role", "network", "group", "rails")
    return {field: getattr(switch, field) for field in fields} | {"bad_uplinks": bad_uplinks[switch.id]}


def _group(moment: PageSnapshot, name: str) -> Json:
    group = moment.fabric.groups.get(name)
    return {"name": name, "parent": group and group.parent, "switches": group.switches if group else ()}


def _part(moment: PageSnapshot, finding: FleetFinding) -> str:
    """The part of the fabric on which to show a finding. A cable is in both graphs."""
    if finding.scope == "fabric" or not finding.host:
        return finding.component
    kind, _, port = finding.component.partition(":")
    cable = cable_id(finding.host, port)
    return cable if kind == EdgeKind.CABLE and moment.fabric.part(cable) else host_id(finding.host)
