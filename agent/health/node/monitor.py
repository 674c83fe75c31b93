"""From readings and the link graph to findings. Values and times in, values out."""

import re
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from ....collectors.common.errors import InputError
from ....collectors.readings.node import Readings
from ...settings.loading import nearest
from ...topology.graph import NODE, GpuVertex, Graph, Mark, mark
from ...topology.node import expected as expectations
from ...topology.node import shortfall
from ...topology.node.expected import Configured, Expected
from ..engine.check import Check
from ..engine.observation import Key, Observation, RuleResult
from ..engine.records import ActiveFinding
from ..engine.tracker import FindingTracker
from ..finding import AcceptedFault, Finding, Report, Severity, status_of
from ..maintenance import Maintenance
from ..thresholds import Thresholds
from . import acceptances
from .causes import build_findings
from .checks import CHECKS
from .context import SOURCES, EvaluationContext, Rule
from .events import observations_of
from .latches import Latches
from .rules.coverage import BlindSpot, FailingCollectors, blind_spots
from .rules.dcgm import DcgmIncidents
from .rules.gpu_memory import GpuMemory
from .rules.gpu_presence import GpuPresence
from .rules.gpu_throttling import GpuThrottling
from .rules.nvlink import NvLinkHealth
from .rules.nvswitch import NvSwitchHealth
from .rules.pcie import PcieHealth
from .rules.port_counters import PortCounterHealth
from .rules.ports import PortStates
from .rules.workloads import WorkloadAlignment
from .stored import Acceptance, Latch, Stored

RULES: tuple[type[Rule], ...] = (
    GpuPresence,
    GpuMemory,
    GpuThrottling,
    NvLinkHealth,
    NvSwitchHealth,
    DcgmIncidents,
    PcieHealth,
    PortStates,
    PortCounterHealth,
    WorkloadAlignment,
    FailingCollectors,
)


class NodeMonitor:
    """Build each graph with `expected`, and write `stored` to disk whenever it is another object."""

    def __init__(self, thresholds: Thresholds, stored: Stored, checks: Mapping[str, Check] = CHECKS) -> None:
        self._thresholds = thresholds
        self._known = replace(stored.expected, configured=thresholds.configured)  # nothing accepted lowers it
        self._acceptances = acceptances.from_stored(stored)
        # Those that the next evaluation has yet to show to work, each with the one that it replaced.
        self._unproven: dict[Key, Acceptance | None] = {}
        self.stored = stored
        self._stored_from: Expected | None = None
        self._boot_id, self._gpus_of_version_1 = stored.boot_id, stored.accepted_gpus
        self._booted_at: float | None = None  # monotonic, so that a jump of the wall clock moves nothing
        self._latches = Latches(thresholds, stored)
        self._tracker = FindingTracker(
            checks, thresholds.settle, stored.active, stored.accepted, stored.pending
        )
        self._rules = [rule(thresholds) for rule in RULES]
        self._serials: dict[str, str] = {}  # of the card last seen at each PCI address
        self._results: dict[Rule, RuleResult] = {}
        self._logged: list[tuple[Latch, Observation]] = []
        self._context: EvaluationContext | None = None
        self._built_from: object = None
        self._findings: tuple[Finding, ...] = ()
        self._accepted: tuple[AcceptedFault, ...] = ()
        self._marks: list[Mark] = []
        self._report = Report()
        self._marked = Graph()
        self._accepted_gpus: int | None = None
        self._lower()

    @property
    def due(self) -> float | None:
        """The monotonic time at which a waiting fault becomes a finding, should `assess` be called then."""
        due = min(self._tracker.firing_times(), default=None)
        return due if due is not None and self._context and due > self._context.now else None

    @property
    def settling(self) -> float:
        """Seconds until the faults that only wait `settle` for their cause are decided."""
        due = max(self._tracker.firing_times(self._thresholds.settle), default=None)
        return max(due - self._context.now, 0) if due is not None and self._context else 0

    def assess(self, readings: Readings, graph: Graph, wall: float, monotonic: float) -> tuple[Report, Graph]:
        """The findings, and the graph with them marked on it: the same two objects while nothing changes."""
        last = self._context
        new_graph = last is None or graph is not last.graph
        if new_graph:
            self._learn(readings, graph)
        context = self._context = EvaluationContext(readings, graph, wall, monotonic, self._tracker.active)
        if new_graph:
            self._forget_replaced(context)
        context.fresh = {part for part in SOURCES if last is None or _was_read(part, last, context)}
        context.uptime, context.accepted_gpus = self._uptime(context), self._accepted_gpus
        context.accepted = self._tracker.accepted
        context.booting = context.uptime is not None and context.uptime < self._thresholds.boot_grace

        self._latches.update(context)
        logged = list(observations_of(self._latches.standing, context, self._thresholds))
        if new_graph or logged != self._logged:
            self._results.clear()
        self._logged, context.logged = logged, tuple(observation for _, observation in logged)
        self._tracker.update(self._evaluate(context), context, context.booting)
        if self._acceptances:
            self._review_acceptances(context)

        if new_graph or self._faults() != self._built_from:
            self._show(graph, monotonic, new_graph)
            self._built_from = self._faults()
        self._write_report(context)
        # Last, so that the finding comes back together with a graph that has its part.
        self._undo([each for each in self._acceptances.values() if each.until and wall >= each.until])
        self._store()
        return self._report, self._marked

    def shift(self, seconds: float) -> None:
        """The wall clock has been stepped by this much. Findings keep their ages."""
        self._latches.shift(seconds)
        self._tracker.shift(seconds)

    def accept(self, component: str | None, reason: str = "", seconds: float | None = None) -> None:
        """The findings of a device or a link, or all, fall silent for as long as they stay as they are.

        One that cannot be accepted stands. An earlier acceptance gets this reason and end.
        """
        context = self._read()
        graph, wall, ids = context.graph, round(context.wall, 3), self._named_by(component)
        until = wall + seconds if seconds else None
        for each in self._accepted_among(ids):
            self._acceptances[each.key] = replace(each, reason=reason, until=until)
        faults: list[ActiveFinding | Observation] = [
            *self._tracker.active.values(),
            *self._tracker.waiting.values(),
        ]
        chosen = [
            each for each in self._tracker.active.values() if ids is None or acceptances.is_about(each, ids)
        ]
        for finding in chosen:
            latches = [latch for latch, observation in self._logged if observation.key == finding.key]
            for latch in latches:
                self._latches.accept(latch, context.uptime)
            before = self._acceptances.get(finding.key)
            self._unproven[finding.key] = before
            parts = acceptances.parts_of(finding, graph, faults)
            short = shortfall.of(graph, parts, self._thresholds.configured)
            keys = {*(before.latches if before else ()), *(latch.key for latch in latches)}
            self._acceptances[finding.key] = Acceptance(
                finding, reason, wall, until, short, tuple(sorted(keys))
            )
        present = {each.key for result in self._results.values() for each in result.observations}
        self._tracker.accept(chosen, present)
        for each in self._accepted_among(ids):
            if quiet := each.finding.keep_firing_for:
                self._tracker.keep_accepted(each.key, max(quiet, seconds or 0))
        self._lower()
        self._store()

    def undo(self, component: str | None) -> list[Key]:
        """Returns what had been accepted."""
        chosen = self._accepted_among(self._named_by(component))
        if component is None:
            self._gpus_of_version_1 = self._accepted_gpus = None
        self._undo(chosen)
        self._store()
        return [each.key for each in chosen]

    def _named_by(self, component: str | None) -> set[str] | None:
        """The ids that a component stands for. None is all."""
        if component is None:
            return None
        graph = self._read().graph
        accepted = (each.finding.component for each in self._acceptances.values())  # it may be gone
        if component not in (known := {NODE, *graph.vertex, *graph.edge, *accepted}):
            raise InputError(
                f"there is no component {component!r}; did you mean {nearest(component, known)!r}?"
            )
        return acceptances.with_links(graph, component)

    def findings_of(self, component: str | None) -> list[Finding]:
        """Those that are shown, and that `accept` would take."""
        ids = self._named_by(component)
        names = {
            (each.shown_as or each.key)[:2]
            for each in self._tracker.active.values()
            if ids is None or acceptances.is_about(each, ids)
        }
        return [each for each in self._findings if each.key in names]

    def set_maintenance(self, maintenance: Maintenance | None) -> None:
        self.stored = replace(self.stored, maintenance=maintenance)

    def maintenance_at(self, wall: float) -> Maintenance | None:
        if self.stored.maintenance and self.stored.maintenance.is_over(wall):
            self.set_maintenance(None)
        return self.stored.maintenance

    def _read(self) -> EvaluationContext:
        if self._context is None:
            raise InputError("the node has not been read yet")
        return self._context

    def _accepted_among(self, ids: set[str] | None) -> list[Acceptance]:
        return [e for e in self._acceptances.values() if ids is None or acceptances.is_about(e.finding, ids)]

    def _undo(self, chosen: list[Acceptance]) -> None:
        for each in chosen:
            self._withdraw(each)
            self._tracker.undo(each.finding)
            self._lower()

    def _withdraw(self, acceptance: Acceptance) -> None:
        del self._acceptances[acceptance.key]
        self._tracker.accepted.pop(acceptance.key, None)
        self._latches.undo(acceptance.latches)

    def _lower(self) -> None:
        """Call it when the acceptances, or what the node has shown, have changed."""
        shortfalls = [each.shortfall for each in self._acceptances.values() if each.shortfall]
        self.expected = shortfall.lowered(self._known, shortfalls)
        self._accepted_gpus = self._gpus_of_version_1
        if any(isinstance(device, GpuVertex) for each in shortfalls for device in each.gone):
            self._accepted_gpus = sum(isinstance(vertex, GpuVertex) for vertex in self.expected.nodes)
        self._results.clear()

    def _learn(self, readings: Readings, graph: Graph) -> None:
        if devices := expectations.renumbered(self._known, graph):
            new_id = _renumbering({old.id: new.id for old, new in devices})
            self._tracker.rename(new_id)
            renamed = (each.renamed(new_id) for each in self._acceptances.values())
            self._acceptances = {each.key: each for each in renamed}
        self._known = expectations.learn(self._known, graph)
        if self._known.accepted:
            self._known, found = acceptances.from_expectations(self._known, readings)
            self._acceptances = {each.key: each for each in found} | self._acceptances
        self._lower()

    def _review_acceptances(self, context: EvaluationContext) -> None:
        before, latches = dict(self._acceptances), {each.key for each in self._latches.all if each.accepted}
        for key, each in before.items():
            remains = acceptances.what_remains(each, context, self._tracker.accepted, latches)
            refused = key in self._unproven and key in self._tracker.active
            if refused and (earlier := self._unproven[key]):
                self._acceptances[key] = earlier
            elif refused or not remains:
                self._withdraw(each)
            else:
                self._acceptances[key] = remains
        self._unproven.clear()
        if self._acceptances != before:
            self._lower()

    def _show(self, graph: Graph, monotonic: float, new_graph: bool) -> None:
        self._findings, marks = build_findings(self._tracker, graph, self._findings, monotonic)
        # A fault that has changed since it was accepted is a finding again.
        silent = [each for key, each in self._acceptances.items() if key not in self._tracker.active]
        self._accepted = tuple(acceptances.shown(each, graph) for each in silent)
        marks += acceptances.marks(silent, self._tracker.checks)
        if new_graph or marks != self._marks:
            self._marks, self._marked = marks, mark(graph, marks)

    def _faults(self) -> object:
        return *self._tracker.active.values(), *self._acceptances.values()

    def _forget_replaced(self, context: EvaluationContext) -> None:
        for address, vertex in context.index.at.items():
            if serial := context.serial_of(vertex.id):
                if (old := self._serials.get(address, serial)) != serial:
                    self._latches.forget(old)
                    for rule in self._rules:
                        rule.windows.forget(old)
                self._serials[address] = serial

    def _uptime(self, context: EvaluationContext) -> float | None:
        host = context.readings.host
        if host and host.boot_id and host.boot_id != self._boot_id:
            if self._boot_id is not None:
                self._latches.reboot()
                self._tracker.reboot()
                self._rules = [rule(self._thresholds) for rule in RULES]
                self._results.clear()
            self._boot_id, self._booted_at = host.boot_id, None
        if self._booted_at is None and host and host.boot_time is not None:
            self._booted_at = context.now - max(context.wall - host.boot_time, 0)
        return None if self._booted_at is None else context.now - self._booted_at

    def _evaluate(self, context: EvaluationContext) -> RuleResult:
        whole = RuleResult()
        for rule in self._rules:
            result = self._results.get(rule)
            if result is None or not rule.parts or any(part in context.fresh for part in rule.parts):
                result = self._results[rule] = RuleResult()
                result.add(rule.evaluate(context))
            whole.observations += result.observations
            whole.unknown |= result.unknown
        whole.observations += context.logged
        return whole

    def _write_report(self, context: EvaluationContext) -> None:
        spots, checks = blind_spots(context), self._tracker.checks
        causes = [checks[check] for check, _ in self._tracker.active]
        inhibited = {name for cause in causes for name in (*cause.inhibits, *cause.inhibits_elsewhere)}
        waiting = dict.fromkeys(check for check, _ in self._tracker.waiting if check != "collector_failing")
        # A cause that is only a warning, or is on another device, leaves a critical fault possible.
        paging = any(finding.severity is Severity.CRITICAL for finding in self._findings)
        critical = [name for name in waiting if checks[name].severity is Severity.CRITICAL and not paging]
        if names := [name for name in waiting if name in critical or name not in inhibited]:
            why = "the node is booting" if context.booting else "too early to tell"
            spots.append(BlindSpot(f"{why}: {', '.join(names)}", serious=bool(critical)))
        report = Report(
            host=context.graph.host,
            simulated=context.graph.simulated,
            status=status_of(self._findings, blind=any(spot.serious for spot in spots)),
            findings=self._findings,
            blind_spots=tuple(spot.words for spot in spots),
            accepted=self._accepted,
            booting=context.booting and bool(critical),
        )
        if report != self._report:
            self._report = report

    def _store(self) -> None:
        expected = self.stored.expected
        if self._known is not self._stored_from:  # settings are given anew at each start
            self._stored_from, expected = self._known, replace(self._known, configured=Configured())
        stored = Stored(
            expected=expected,
            accepted=tuple(self._tracker.accepted.values()),
            accepted_gpus=self._gpus_of_version_1,
            acceptances=tuple(self._acceptances.values()),
            maintenance=self.stored.maintenance,
            boot_id=self._boot_id,
            active=tuple(self._tracker.active.values()),
            pending=self._tracker.pending,
            latches=self._latches.all,
            uneven_jobs=self.stored.uneven_jobs,
            resolved_until=self._latches.resolved_until,
        )
        if stored != self.stored:
            self.stored = stored


def _renumbering(ids: Mapping[str, str]) -> Callable[[str], str]:
    """The new id of a device, or of a part or link whose id holds a device's. All change at once, since one
    device's old id is often the next one's new id."""
    longest_first = "|".join(map(re.escape, sorted(ids, key=len, reverse=True)))
    pattern = re.compile(rf"(?<!\w)(?:{longest_first})(?!\w)")
    return lambda name: pattern.sub(lambda found: ids[found[0]], name)


def _was_read(part: str, last: EvaluationContext, context: EvaluationContext) -> bool:
    """A collector may return the same object when it has read the same values."""
    if getattr(context.readings, part) is not getattr(last.readings, part):
        return True
    return any(context.statuses.get(name) != last.statuses.get(name) for name in SOURCES[part])
