"""One cause, one finding: hide consequences, and fold a flood into one."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar

from ...topology.cluster.model import Cable, Fabric, FabricHost, host_id, host_of
from ...topology.cluster.names import natural
from ...topology.graph import NODE, Mark, State
from ..engine.check import Check
from ..finding import Finding, Severity
from .cabling import Cabling
from .jobs import AffectedJobs
from .signs import FABRIC, Key
from .tracker import Standing

_FOLD_ABOVE = 12  # findings of one check; they unfold at half as many
_MOST_WORKLOADS = 20


_T = TypeVar("_T")


class Stranded(NamedTuple):
    """An adapter behind a dead switch. `host` and `device` are as in its agent's own finding."""

    switch: str  # an id
    host: str
    device: str  # an adapter's id; also `node`, if the agent folds its ports' findings into one


class Conclusion(NamedTuple):
    findings: tuple[Finding, ...] = ()
    marks: tuple[Mark, ...] = ()
    stranded: tuple[Stranded, ...] = ()


class Causes:
    def __init__(self, cabling: Cabling, jobs: AffectedJobs, checks: Mapping[str, Check]) -> None:
        self._checks = checks
        self._cabling = cabling
        self._jobs = jobs
        self._folded: set[str] = set()
        self._last = Conclusion()
        self._standing: Mapping[Key, Standing] = {}
        self._revisions = 0, 0

    def conclude(self, standing: Mapping[Key, Standing], fabric: Fabric) -> Conclusion:
        revisions = self._cabling.moves, self._jobs.revision
        if standing is self._standing and revisions == self._revisions:
            return self._last
        self._standing, self._revisions = standing, revisions
        by_check: dict[str, list[Standing]] = defaultdict(list)
        for each in sorted(standing.values(), key=lambda each: natural(each.sign.component)):
            if not _is_explained(each, standing, fabric, self._checks):
                by_check[each.sign.check].append(each)
        self._folded = {
            check
            for check, members in by_check.items()
            if len(members) > (_FOLD_ABOVE // 2 if check in self._folded else _FOLD_ABOVE)
        }
        findings = [
            self._finding(group, fabric)
            for check, members in sorted(by_check.items())
            for group in ([members] if check in self._folded else ([each] for each in members))
        ]
        findings.sort(key=lambda finding: finding.severity is not Severity.CRITICAL)
        marks = tuple(mark for members in by_check.values() for each in members for mark in self._marks(each))
        dead = [each.sign.component for each in by_check.get("switch_down", ())]
        self._last = Conclusion(
            _kept(self._last.findings, tuple(findings)),
            _kept(self._last.marks, marks),
            _kept(self._last.stranded, tuple(self._stranded(dead, fabric))),
        )
        return self._last

    def _finding(self, members: list[Standing], fabric: Fabric) -> Finding:
        first = members[0].sign
        check = self._checks[first.check]
        parts = (part for each in members for part in each.sign.parts or (each.sign.component,))
        jobs = sorted(self._jobs.hurt_by(fabric, parts), key=natural)
        if len(jobs) > _MOST_WORKLOADS:
            jobs[_MOST_WORKLOADS:] = [f"and {len(jobs) - _MOST_WORKLOADS} more"]
        component = FABRIC if members[1:] else first.component
        # A job that the fault has killed is gone, yet it is the one to name.
        named = (
            f.workloads for f in self._last.findings if (f.check, f.component) == (check.name, component)
        )
        return Finding(
            check=check.name,
            severity=check.severity,
            component=component,
            device=_device(component, fabric),
            summary=f"{first.summary}; likewise {len(members) - 1} more" if members[1:] else first.summary,
            action=check.action,
            since=min(each.since for each in members),
            workloads=tuple(jobs) or next(named, ()),
        )

    def _marks(self, each: Standing) -> Iterator[Mark]:
        state = self._checks[each.sign.check].effect.state
        if state is State.FAILED and each.clears_at is not None:
            state = State.DEGRADED  # it works again, and is on probation
        for part in (each.sign.component, *each.sign.parts):
            yield Mark(part, each.sign.check, state)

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


def _is_explained(
    effect: Standing, standing: Mapping[Key, Standing], fabric: Fabric, checks: Mapping[str, Check]
) -> bool:
    check, component = effect.sign.key
    causes = [cause.name for cause in checks.values() if check in cause.explains]

    def explained_at(*places: str | None) -> bool:
        return any((cause, place) in standing for cause in causes for place in places)

    part = fabric.part(component) if causes else None
    if isinstance(part, Cable):
        return explained_at(component, part.source, part.target)
    if isinstance(part, FabricHost) and not explained_at(component):
        leaves = [cable.target for cable in part.compute_cables if cable.target]
        return bool(leaves) and all(map(explained_at, leaves))
    return explained_at(component)
