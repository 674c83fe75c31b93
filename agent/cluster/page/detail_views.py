"""What the page needs beside the overview: the cables of a few groups, one part, one host, and traffic."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from ...health.cluster.causes import FABRIC
from ...health.finding import Finding
from ...topology.cluster.model import Cable, Fabric, FabricHost, FabricSwitch, host_of
from ...topology.graph import NODE, EdgeKind, Load
from ..answers import unpack_graph
from ..documents import host_report
from .overview import Json
from .snapshot import PageSnapshot

_WAITS = "port_xmit_wait"  # congestion, which is no error


def wiring(snapshot: PageSnapshot, scope: str | None) -> Json:
    groups, cables, links = _in_scope(snapshot, scope)
    return {"scope": scope, "groups": groups, "cables": cables, "links": links}


def part(snapshot: PageSnapshot, component: str | None) -> Json:
    fabric, name = snapshot.fabric, host_of(component or "")
    found = fabric.part(component or "")
    score = snapshot.scores.get(name or "")
    return {
        "id": component,
        "host": name if isinstance(found, Cable) else None,
        "cables": _touching(fabric, found),
        "workloads": snapshot.jobs_of(snapshot.jobs.hurt_by(fabric, [found.id])) if found else (),
        "errors": _switch_errors(snapshot, found) if isinstance(found, Cable) else None,
        "reasons": score.reasons if score else (),
        "oversubscription": found.oversubscription if isinstance(found, FabricSwitch) else None,
    }


def node(snapshot: PageSnapshot, name: str) -> Json:
    fabric = snapshot.fabric
    cables = fabric.hosts[name].cables if name in fabric.hosts else ()
    if not (host := snapshot.hosts.get(name)):
        return {"name": name, "cables": cables}
    report, held = host_report(host), {workload.id for workload in host.workloads}
    dead = (each.switch for each in snapshot.stranded if each.host == name)
    own = (each for each in report.findings if not snapshot.is_behind_dead_switch(name, each))
    findings = (*_dead_leaves(snapshot, dead, held), *own, *_seen_from_outside(snapshot, name))
    return {
        "name": name,
        "fresh": host.fresh,
        "topology": unpack_graph(snapshot.packed_graphs[name]),
        "findings": replace(report, findings=findings),
        "workloads": snapshot.allocations[name],
        "job_findings": [each for each in snapshot.job_findings if not held.isdisjoint(each.workloads)],
        "leaves": {
            cable.source_port: {
                "id": leaf.id,
                "name": leaf.name,
                "state": leaf.state,
                "port": cable.target_port,
            }
            for cable in cables
            if (leaf := fabric.switches.get(cable.target or ""))
        },
    }


def traffic(
    snapshot: PageSnapshot,
    scope: str | None,
    component: str | None,
    of_hosts: Mapping[str, Mapping[str, Load]],
    of_switches: Mapping[str, Load],
) -> Json:
    """The loads of the cables in sight, and the share in use of each host's and switch's busiest cable."""
    fabric = snapshot.fabric
    loads = dict(of_switches)
    for host in fabric.hosts.values():
        own = of_hosts.get(host.name, {})
        loads.update({cable.id: own[cable.source_port] for cable in host.cables if cable.source_port in own})
    busiest: dict[str, float] = {}
    for cable in fabric.cables():
        if (load := loads.get(cable.id)) and cable.bandwidth:
            share = round(min(1, max(load.transmit or 0, load.receive or 0) / cable.bandwidth), 3)
            for end in filter(None, (cable.source, cable.target)):
                busiest[end] = max(share, busiest.get(end, 0))
    _, cables, links = _in_scope(snapshot, scope)
    visible = {component or "", *(cable.id for cable in (*cables, *links))}
    return {"busiest": busiest, "edges": {name: loads[name] for name in visible if name in loads}}


def _dead_leaves(snapshot: PageSnapshot, switches: Iterable[str], held: Collection[str]) -> Iterator[Finding]:
    """As in the fleet's list, the switch stands for the ports that it took down."""
    findings = {each.component: each for each in snapshot.fabric_findings if each.check == "switch_down"}
    for switch in sorted(set(switches)):
        if finding := findings.get(switch) or findings.get(FABRIC):
            workloads = tuple(each for each in finding.workloads if each in held)
            yield replace(finding, component=switch, device=switch, workloads=workloads)


def _seen_from_outside(snapshot: PageSnapshot, host: str) -> Iterator[Finding]:
    """The cluster's findings on a host and its cables, with the ids of the host's own graph."""
    for finding in snapshot.fabric_findings:
        if host_of(finding.component) == host:
            found = snapshot.fabric.part(finding.component)
            component = f"{EdgeKind.CABLE}:{found.source_port}" if isinstance(found, Cable) else NODE
            yield replace(finding, component=component)


def _in_scope(snapshot: PageSnapshot, scope: str | None) -> tuple[list[str], list[Cable], list[Cable]]:
    """Groups, their hosts' compute cables, and the links above them. With no scope, all of a small fleet."""
    fabric = snapshot.fabric
    groups = [name for name in snapshot.groups if name == scope or not (scope or snapshot.wide)]
    hosts = (host for name, host in fabric.hosts.items() if snapshot.group_of[name] in groups)
    leaves = [leaf for name in groups if name in fabric.groups for leaf in fabric.groups[name].switches]
    links = _links_above(fabric, leaves, to_the_top=not scope)
    return groups, [cable for host in hosts for cable in host.compute_cables], list(links)


def _links_above(fabric: Fabric, leaves: Iterable[str], *, to_the_top: bool) -> Iterator[Cable]:
    waiting = list(leaves)
    seen = set(waiting)
    for switch in waiting:
        for link in fabric.uplinks(switch):
            if link.id not in seen:
                seen.add(link.id)
                yield link
            if to_the_top and link.target and link.target not in seen:
                seen.add(link.target)
                waiting.append(link.target)


def _touching(fabric: Fabric, found: FabricHost | FabricSwitch | Cable | None) -> list[Cable]:
    if isinstance(found, FabricSwitch):
        return [cable for cable in fabric.cables() if found.id in (cable.source, cable.target)]
    if isinstance(found, FabricHost):
        return list(found.cables)
    return [found] if found else []


def _switch_errors(snapshot: PageSnapshot, cable: Cable) -> dict[str, int] | None:
    """Of the switch ports at its ends, together. None if no counter of theirs has been read."""
    switches = snapshot.fabric.switches
    ends = [(cable.source, cable.source_port), (cable.target or "", cable.target_port)]
    keys = [(switches[switch].key, port) for switch, port in ends if switch in switches]
    ports = [
        reading.ports[key] for reading in snapshot.switch_counters for key in keys if key in reading.ports
    ]
    counts = sum((Counter(port.counters) for port in ports), Counter[str]())
    return {name: count for name, count in counts.items() if name != _WAITS} if ports else None
