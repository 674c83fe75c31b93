"""One cause, one finding: inhibit consequences, aggregate what most devices share, keep a page's name."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from ...common.sorting import natural
from ...topology.graph import NODE, GpuVertex, Graph, Mark, PciVertex, State
from ...topology.node.paths import paths_of
from ..engine.check import Check
from ..engine.records import ActiveFinding
from ..engine.tracker import FindingTracker
from ..finding import Finding, Severity
from .parts import with_part

_SAME_INCIDENT = 120.0
_SWITCH_ACTION = "Drain the node and power-cycle it. If it happens again, have the switch's board inspected."


_Name = tuple[str, str, str]  # check, component, device


def _inhibits_on_device(cause: ActiveFinding, effect: ActiveFinding, check: Check) -> bool:
    if cause.device in (effect.device, NODE) or effect.device in cause.parts:
        return effect.check in check.inhibits and (cause.component != NODE or bool(cause.parts))
    return (
        effect.secondary
        and effect.check in check.inhibits_elsewhere
        and abs(cause.since - effect.since) <= _SAME_INCIDENT
    )


def _uninhibited(tracker: FindingTracker, graph: Graph) -> list[ActiveFinding]:
    every = list(tracker.active.values())
    return [
        each for each in every if not any(_inhibits(cause, each, graph, tracker.checks) for cause in every)
    ]


def _inhibits(cause: ActiveFinding, effect: ActiveFinding, graph: Graph, checks: Mapping[str, Check]) -> bool:
    if cause.component in graph.edge and effect.component in graph.edge:
        # Two ports of one adapter, or two links of one GPU, fail apart.
        return cause.component == effect.component and effect.check in checks[cause.check].inhibits
    if cause.check == effect.check == "nvlink_down":  # the far end of a bridge logs the same Xid
        bridge = paths_of(graph).direct_link(cause.device, effect.device)
        if bridge is None or effect.parts or not effect.secondary:
            return False
        first = (cause.since, cause.device) < (effect.since, effect.device)
        return bridge.id in cause.parts if cause.parts else first
    return _inhibits_on_device(cause, effect, checks[cause.check])


def _name(each: ActiveFinding) -> _Name:
    return each.shown_as or (each.check, each.component, each.device)


def _is_critical(each: ActiveFinding, tracker: FindingTracker) -> bool:
    return tracker.checks[each.check].severity is Severity.CRITICAL


def build_findings(
    tracker: FindingTracker, graph: Graph, paged: Sequence[Finding], now: float
) -> tuple[tuple[Finding, ...], list[Mark]]:
    """The findings to show, and their marks. `paged` is what was shown last."""
    _keep_names(tracker, graph, paged, now)
    _aggregate(tracker, graph)
    groups: dict[_Name, list[ActiveFinding]] = defaultdict(list)
    shown = _uninhibited(tracker, graph)
    switches = _dead_switches(shown, graph)
    shared = {each.key: _name(members[0]) for members in switches.values() for each in members}
    for each in sorted(shown, key=lambda each: natural(each.device)):
        groups[shared.get(each.key) or _name(each)].append(each)
    findings = {name[:2]: _finding(name, members, graph, tracker.checks) for name, members in groups.items()}
    for switch, members in switches.items():
        key, names = _name(members[0])[:2], sorted({each.device for each in members}, key=natural)
        summary = f"{', '.join(names)} disappeared together, and all are behind the PCIe {switch}"
        findings[key] = replace(
            findings[key], reason="pcie_switch_gone", summary=summary, action=_SWITCH_ACTION
        )
    marks = [mark for name, members in groups.items() for mark in _marks(name, members, tracker.checks)]
    marks += _collateral(shown, tracker, graph)
    order = sorted(
        findings.values(), key=lambda f: (f.severity is not Severity.CRITICAL, natural(f.component), f.check)
    )
    return tuple(order), marks


def _keep_names(tracker: FindingTracker, graph: Graph, paged: Sequence[Finding], now: float) -> None:
    """A cause that shows just after its consequence was paged takes over that finding, not a new one."""
    on_show = {finding.key for finding in paged}
    young = [
        tracker.active[key]
        for key, raised in tracker.raised_at.items()
        if now - raised < _SAME_INCIDENT and _name(tracker.active[key])[:2] in on_show
    ]
    if not young:
        return
    for cause in _uninhibited(tracker, graph):
        if _name(cause)[:2] in on_show or not _is_critical(cause, tracker):
            continue
        for first in young:
            if (
                _is_critical(first, tracker)
                and first.device == cause.device
                and _inhibits(cause, first, graph, tracker.checks)
            ):
                tracker.active[cause.key] = replace(cause, shown_as=_name(first), since=first.since)
                break


def _aggregate(tracker: FindingTracker, graph: Graph) -> None:
    """Most devices do not fail alike by chance. Once aggregated, a check stays so until all have cleared."""
    by_check: dict[str, list[ActiveFinding]] = defaultdict(list)
    for each in _uninhibited(tracker, graph):
        if tracker.checks[each.check].aggregates:
            by_check[each.check].append(each)
    for check, members in by_check.items():
        name = (check, NODE, NODE)
        devices = {each.device for each in members}
        if any(isinstance(graph.vertex.get(device), GpuVertex) for device in devices):
            total = len(graph.gpus)
        else:
            total = sum(not a.virtual_function and paths_of(graph).cabled(a.id) for a in graph.adapters)
        aggregated = [each.since for each in members if _name(each) == name]
        if aggregated or len(devices) > max(total / 2, 1):
            since = min(aggregated or [each.since for each in members])
            for each in members:
                if _name(each) != name:
                    tracker.active[check, each.component] = replace(each, shown_as=name, since=since)


def _dead_switches(shown: list[ActiveFinding], graph: Graph) -> dict[str, list[ActiveFinding]]:
    """PCIe switches whose devices all went at once, each with their checks in the order of raising."""
    gone = [each for each in shown if _has_gone(each, graph) and _name(each)[1] != NODE]
    if len(gone) < 2:
        return {}
    behind: dict[str, set[str]] = defaultdict(set)
    paths = paths_of(graph)
    for device in (*graph.gpus, *(each for each in graph.adapters if not each.virtual_function)):
        for edge in paths.uplinks(device.id)[1:]:
            behind[edge.source].add(device.id)
    dead = {}
    for switch, devices in sorted(behind.items(), key=lambda item: -len(item[1])):
        members = [each for each in gone if each.device in devices]
        times = [each.since for each in members]
        whole = devices <= {name for each in members for name in (each.device, *each.parts)}
        if whole and len({each.device for each in members}) > 1 and max(times) - min(times) <= _SAME_INCIDENT:
            dead[switch] = members
            gone = [each for each in gone if each.device not in devices]
    return dead


def _has_gone(each: ActiveFinding, graph: Graph) -> bool:
    if each.check == "port_down":  # the driver may keep an adapter that it can no longer reach
        link = graph.edge.get(f"pcie:{each.device}")
        return link is not None and not link.state.works
    return each.check in ("gpu_lost", "gpu_missing", "adapter_missing")


def _finding(name: _Name, members: list[ActiveFinding], graph: Graph, checks: Mapping[str, Check]) -> Finding:
    check, component, device = name
    first = members[0]
    summary = summary_of(first, graph)
    if others := dict.fromkeys(each.device for each in members if each.device != first.device):
        summary += f"; this also affects {', '.join(others)}"
    finding = with_part(first.finding(checks[first.check], summary), checks[first.check], graph)
    if device != first.device:  # it stands for several parts
        finding = replace(finding, part=None, serial=None, peer=None)
    return replace(
        finding,
        check=check,
        severity=checks[check].severity,
        component=component if component in graph.vertex or component in graph.edge else NODE,
        device=device,
        since=min(each.since for each in members),
    )


def summary_of(finding: ActiveFinding, graph: Graph) -> str:
    """`$device` is the device as a technician needs it, `$id` its id alone, and `$port` a cable's port."""
    device, vertex = finding.device, graph.vertex.get(finding.device)
    if isinstance(vertex, PciVertex) and vertex.pci_address and vertex.pci_address not in device:
        device += f" ({vertex.pci_address})"
    return finding.evidence.describe(
        device=device, id=finding.device, port=finding.component.removeprefix("cable:")
    )


def _collateral(shown: list[ActiveFinding], tracker: FindingTracker, graph: Graph) -> Iterator[Mark]:
    """What a failed GPU takes with it has no finding of its own, and is still unfit for a job."""
    for cause in (each for each in shown if isinstance(graph.vertex.get(each.device), GpuVertex)):
        check = tracker.checks[cause.check]
        for effect in tracker.active.values():
            if effect.check == "nvswitch_sxid_critical" and effect.evidence.reason != "needs_reset":
                continue  # the switch has only lost its links to that GPU
            elsewhere = effect.device != cause.device and effect.check in check.inhibits_elsewhere
            if elsewhere and _is_critical(effect, tracker) and _inhibits_on_device(cause, effect, check):
                yield Mark(NODE, _name(cause)[0])
                yield from _marks(_name(effect), [effect], tracker.checks)


def _marks(name: _Name, members: list[ActiveFinding], checks: Mapping[str, Check]) -> Iterator[Mark]:
    check, component, _ = name
    yield Mark(component, check)
    for each in members:
        state = checks[each.check].effect.state
        for part in each.parts or (each.component,):
            # What is wrong with no device in particular leaves the others fit for smaller jobs.
            yield Mark(part, check, State.DEGRADED if part == NODE and state is State.FAILED else state)
