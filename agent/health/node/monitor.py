"""From readings and the link graph to findings. Values and times in, values out."""

import re
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from ....collectors.common.errors import InputError
from ....collectors.readings.node import Readings
from ...settings.loading import nearest
from ...topology.graph import NODE, GpuVertex, Graph, Mark, State, mark
from ...topology.node import expected as expectations
from ...topology.node.expected import Configured, Expected
from ..engine.check import Check
from ..engine.observation import Observation, RuleResult
from ..engine.records import ActiveFinding
from ..engine.tracker import FindingTracker
from ..finding import Finding, Report, Severity, status_of
from ..thresholds import Thresholds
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
from .stored import Latch, Stored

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
        self.expected = replace(stored.expected, configured=thresholds.configured)
        self.stored = stored
        self._stored_from: Expected | None = None
        self._boot_id, self._accepted_gpus = stored.boot_id, stored.accepted_gpus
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
        self._built_from: tuple[ActiveFinding, ...] | None = None
        self._findings: tuple[Finding, ...] = ()
        self._marks: list[Mark] = []
        self._report = Report()
        self._marked = Graph()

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
            if devices := expectations.renumbered(self.expected, graph):
                self._tracker.rename(_renumbering({old.id: new.id for old, new in devices}))
            self.expected = expectations.learn(self.expected, graph)
        context = self._context = EvaluationContext(readings, graph, wall, monotonic, self._tracker.active)
        if new_graph:
            self._forget_replaced(context)
        context.fresh = {part for part in SOURCES if last is None or _was_read(part, last, context)}
        context.uptime, context.accepted_gpus = self._uptime(context), self._accepted_gpus
        context.booting = context.uptime is not None and context.uptime < self._thresholds.boot_grace

        self._latches.update(context)
        logged = list(observations_of(self._latches.all, context, self._thresholds))
        if new_graph or logged != self._logged:
            self._results.clear()
        self._logged, context.logged = logged, tuple(observation for _, observation in logged)
        self._tracker.update(self._evaluate(context), context, context.booting)

        if new_graph or tuple(self._tracker.active.values()) != self._built_from:
            self._findings, marks = build_findings(self._tracker, graph, self._findings, monotonic)
            self._built_from = tuple(self._tracker.active.values())
            if new_graph or marks != self._marks:
                self._marks, self._marked = marks, mark(graph, marks)
        self._write_report(context)
        self._store()
        return self._report, self._marked

    def shift(self, seconds: float) -> None:
        """The wall clock has been stepped by this much. Findings keep their ages."""
        self._latches.shift(seconds)
        self._tracker.shift(seconds)

    def accept(self, component: str | None) -> None:
        """The operator accepts a device, a link or the whole node: what is latched is over, and the
        hardware as it stands is the new normal. A fault that is still there is raised again."""
        context = self._context
        if context is None:
            raise InputError("the node has not been read yet")
        graph = context.graph
        if component is not None and component not in (known := {*graph.vertex, *graph.edge}):
            raise InputError(
                f"there is no component {component!r}; did you mean {nearest(component, known)!r}?"
            )
        ids = _with_links(graph, component)

        def chosen(each: ActiveFinding | Observation) -> bool:
            return component in (None, NODE) or not ids.isdisjoint((each.component, *each.parts[:1]))

        for latch, observation in self._logged:
            if chosen(observation):
                self._latches.dismiss(latch, context.uptime)
        present = {each.key for result in self._results.values() for each in result.observations}
        self._tracker.accept(chosen, present)
        self.expected = expectations.accept(self.expected, _only(graph, ids))
        if component in (None, NODE) or isinstance(graph.vertex.get(component), GpuVertex):
            self._accepted_gpus = sum(isinstance(vertex, GpuVertex) for vertex in self.expected.nodes)
        self._results.clear()
        self._store()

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
        )
        if report != self._report:
            self._report = report

    def _store(self) -> None:
        expected = self.stored.expected
        if self.expected is not self._stored_from:  # settings are given anew at each start
            self._stored_from, expected = self.expected, replace(self.expected, configured=Configured())
        stored = Stored(
            expected=expected,
            accepted=tuple(self._tracker.accepted.values()),
            accepted_gpus=self._accepted_gpus,
            boot_id=self._boot_id,
            active=tuple(self._tracker.active.values()),
            pending=self._tracker.pending,
            latches=self._latches.all,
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


def _with_links(graph: Graph, component: str | None) -> set[str]:
    """A component, the ports or instances that it holds, and their links."""
    if component in (None, NODE):
        return {*graph.vertex, *graph.edge}
    held = {name for name in graph.vertex if name == component or name.startswith(f"{component}/")}
    return held | {e.id for e in graph.edges if e.id == component or e.source in held or e.target in held}


def _only(graph: Graph, ids: set[str]) -> Graph:
    """The graph with the faults of all else hidden, so that they are expected as before."""
    impaired = (State.DEGRADED, State.DOWN)
    nodes = (
        v if v.id in ids or v.state not in impaired else replace(v, state=State.UNKNOWN) for v in graph.nodes
    )
    edges = (
        e if e.id in ids or e.state not in impaired else replace(e, state=State.UNKNOWN) for e in graph.edges
    )
    return replace(graph, nodes=tuple(nodes), edges=tuple(edges))
