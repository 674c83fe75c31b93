"""One cause, one finding: inhibit consequences, and aggregate a flood into one."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from ....collectors.common.text import printable
from ...common.sorting import natural
from ...topology.cluster.model import Cable, Fabric, FabricHost, host_id, host_of
from ...topology.graph import NODE, Mark, State
from ..engine.check import Check
from ..engine.observation import Key
from ..engine.records import ActiveFinding
from ..engine.tracker import FindingTracker
from ..finding import Finding, Severity
from .cabling import Cabling
from .jobs import AffectedJobs
from .names import with_part

FABRIC = "fabric"  # the component of a finding that stands for many
_AGGREGATE_ABOVE = 12  # findings of one check; they part again at half as many
_MOST_WORKLOADS = 20


_T = TypeVar("_T")


class Stranded(NamedTuple):
    """An adapter behind a dead switch. `host` and `device` are as in its agent's own finding."""

    switch: str  # an id
    host: str
    device: str  # an adapter's id; also `node`, if the agent aggregates its ports' findings into one


class ClusterFindings(NamedTuple):
    findings: tuple[Finding, ...] = ()
    marks: tuple[Mark, ...] = ()
    stranded: tuple[Stranded, ...] = ()


class Causes:
    def __init__(self, cabling: Cabling, jobs: AffectedJobs, tracker: FindingTracker) -> None:
        self._tracker = tracker
        self._cabling = cabling
        self._jobs = jobs
        self._aggregated: set[str] = set()
        self.itemized: Mapping[Key, Finding] = {}  # none aggregated, each with all the jobs of its onset
        self._last = ClusterFindings()
        self._built_from: object = None

    def build_findings(self, fabric: Fabric) -> ClusterFindings:
        active = self._tracker.active
        inputs = tuple(active.values()), self._tracker.recovering, self._cabling.moves, self._jobs.revision
        if inputs == self._built_from:
            return self._last
        self._built_from = inputs
        by_check: dict[str, list[ActiveFinding]] = defaultdict(list)
        for each in sorted(active.values(), key=lambda each: natural(each.component)):
            if not _is_inhibited(each, active, fabric, self._tracker.checks):
                by_check[each.check].append(each)
        self.itemized = {m.key: self._itemized(m, fabric) for members in by_check.values() for m in members}
        self._aggregated = {
            check
            for check, members in by_check.items()
            if len(members) > (_AGGREGATE_ABOVE // 2 if check in self._aggregated else _AGGREGATE_ABOVE)
        }
        findings = [
            self._finding(group, fabric)
            for check, members in sorted(by_check.items())
            for group in ([members] if check in self._aggregated else ([each] for each in members))
        ]
        findings.sort(key=lambda finding: finding.severity is not Severity.CRITICAL)
        marks = tuple(mark for members in by_check.values() for each in members for mark in self._marks(each))
        dead = [each.component for each in by_check.get("switch_down", ())]
        self._last = ClusterFindings(
            _kept(self._last.findings, tuple(findings)),
            _kept(self._last.marks, marks),
            _kept(self._last.stranded, tuple(self._stranded(dead, fabric))),
        )
        return self._last

    def _itemized(self, each: ActiveFinding, fabric: Fabric) -> Finding:
        check = self._tracker.checks[each.check]
        finding = each.finding(check, printable(each.evidence.describe()))
        if (known := self.itemized.get(each.key)) and known.since == each.since:
            jobs = known.workloads
        else:
            jobs = tuple(sorted(self._jobs.hurt_by(fabric, each.parts or (each.component,)), key=natural))
        finding = with_part(finding, check, fabric, {"AGENT_URL": str(each.evidence.details.get("url", ""))})
        return replace(finding, device=_device(each.component, fabric), workloads=jobs)

    def _finding(self, members: list[ActiveFinding], fabric: Fabric) -> Finding:
        # A job that the fault has killed is gone, yet it is the first to name.
        at_onset = {job for each in members for job in self.itemized[each.key].workloads}
        parts = (part for each in members for part in each.parts or (each.component,))
        present = self._jobs.hurt_by(fabric, parts) - at_onset
        jobs = [*sorted(at_onset, key=natural), *sorted(present, key=natural)]
        if len(jobs) > _MOST_WORKLOADS:
            jobs[_MOST_WORKLOADS:] = [f"and {len(jobs) - _MOST_WORKLOADS} more"]
        finding = replace(self.itemized[members[0].key], workloads=tuple(jobs))
        if not members[1:]:
            return finding
        return replace(
            finding,
            component=FABRIC,
            device=FABRIC,
            summary=f"{finding.summary}; the same fault is on {len(members) - 1} more",
            since=min(each.since for each in members),
            part=None,
            serial=None,
            peer=None,
        )

    def _marks(self, each: ActiveFinding) -> Iterator[Mark]:
        state = self._tracker.checks[each.check].effect.state
        if state is State.FAILED and each.key in self._tracker.recovering:
            state = State.DEGRADED  # it works again, and is on probation
        for part in (each.component, *each.parts):
            yield Mark(part, each.check, state)

    def _stranded(self, dead: list[str], fabric: Fabric) -> Iterator[Stranded]:
        by_host: dict[str, dict[str, str]] = defaultdict(dict)
        for switch in dead:
            for host, cable in self._cabling.on_leaf(switch):
                by_host[host].setdefault(cable.adapter, switch)
        for host, switches in sorted(by_host.items()):
            yield from (Stranded(switch, host, adapter) for adapter, switch in switches.items())
            adapters = {c.adapter for c in fabric.hosts[host].cables if c.state is not State.UNUSED}
            if len(switches) > max(len(adapters) / 2, 1):
                yield Stranded(min(switches.values()), host, NODE)


def _kept(old: _T, new: _T) -> _T:
    return old if old == new else new


def _device(component: str, fabric: Fabric) -> str:
    """The host or switch to go to: of a link, its lower end."""
    if host := host_of(component):
        return host_id(host)
    return fabric.links[component].source if component in fabric.links else component


def _is_inhibited(
    effect: ActiveFinding, active: Mapping[Key, ActiveFinding], fabric: Fabric, checks: Mapping[str, Check]
) -> bool:
    check, component = effect.key
    causes = [cause.name for cause in checks.values() if check in cause.inhibits]

    def inhibited_at(*places: str | None) -> bool:
        return any((cause, place) in active for cause in causes for place in places)

    part = fabric.part(component) if causes else None
    if isinstance(part, Cable):
        return inhibited_at(component, part.source, part.target)
    if isinstance(part, FabricHost) and not inhibited_at(component):
        leaves = [cable.target for cable in part.compute_cables if cable.target]
        return bool(leaves) and all(map(inhibited_at, leaves))
    return inhibited_at(component)
