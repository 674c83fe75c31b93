"""From readings and the link graph to findings. Values and times in, values out."""

from collections.abc import Mapping

from msgspec.structs import replace

from ....collectors.common.errors import InputError
from ....collectors.readings.node import Readings
from ...settings.loading import nearest
from ...topology.graph import NODE, GpuVertex, Graph, Mark, State, mark
from ...topology.node import expected as expectations
from ...topology.node.expected import Configured, Expected
from ..engine.check import Check
from ..finding import Finding, Report, Severity, status_of
from ..thresholds import Thresholds
from .causes import conclude
from .checks import CHECKS
from .context import SOURCES, EvaluationContext, Observation, RuleResult, serial_of
from .events import signs_of
from .latches import Latches
from .renumbering import Renumbering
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
from .rules.rule import Rule
from .rules.workloads import WorkloadAlignment
from .stored import ActiveFinding, Latch, Stored
from .tracker import FindingTracker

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
        self._board = FindingTracker(stored, checks, thresholds.settle)
        self._rules = [rule(thresholds) for rule in RULES]
        self._serials: dict[str, str] = {}  # of the card last seen at each PCI address
        self._verdicts: dict[Rule, RuleResult] = {}
        self._logged: list[tuple[Latch, Observation]] = []
        self._moment: EvaluationContext | None = None
        self._concluded_from: tuple[ActiveFinding, ...] | None = None
        self._findings: tuple[Finding, ...] = ()
        self._marks: list[Mark] = []
        self._report = Report()
        self._marked = Graph()

    @property
    def due(self) -> float | None:
        """The monotonic time at which a waiting fault becomes a finding, should `assess` be called then."""
        due = self._board.due
        return due if due is not None and self._moment and due > self._moment.now else None

    @property
    def settling(self) -> float:
        """Seconds until the faults that only wait `settle` for their cause are decided."""
        due = self._board.last_due(self._thresholds.settle)
        return max(due - self._moment.now, 0) if due is not None and self._moment else 0

    def assess(self, readings: Readings, graph: Graph, wall: float, monotonic: float) -> tuple[Report, Graph]:
        """The findings, and the graph with them marked on it: the same two objects while nothing changes."""
        last = self._moment
        new_graph = last is None or graph is not last.graph
        if new_graph:
            if devices := expectations.renumbered(self.expected, graph):
                self._board.follow(Renumbering(devices))
            self.expected = expectations.learn(self.expected, graph)
        moment = self._moment = EvaluationContext(readings, graph, wall, monotonic, self._board.standing)
        if new_graph:
            self._forget_replaced(moment)
        moment.fresh = {part for part in SOURCES if last is None or _was_read(part, last, moment)}
        moment.uptime, moment.accepted_gpus = self._uptime(moment), self._accepted_gpus

        self._latches.update(moment)
        logged = list(signs_of(self._latches.all, moment, self._thresholds))
        if new_graph or logged != self._logged:
            self._verdicts.clear()
        self._logged, moment.logged = logged, tuple(sign for _, sign in logged)
        booting = moment.uptime is not None and moment.uptime < self._thresholds.boot_grace
        self._board.update(self._judge(moment), moment, booting)

        if new_graph or tuple(self._board.standing.values()) != self._concluded_from:
            self._findings, marks = conclude(self._board, graph, self._findings, monotonic)
            self._concluded_from = tuple(self._board.standing.values())
            if new_graph or marks != self._marks:
                self._marks, self._marked = marks, mark(graph, marks)
        self._write_report(moment, booting)
        self._store()
        return self._report, self._marked

    def shift(self, seconds: float) -> None:
        """The wall clock has been stepped by this much. What stands keeps its age."""
        self._latches.shift(seconds)
        self._board.shift(seconds)

    def accept(self, component: str | None) -> None:
        """The operator's word, on a device, a link or the whole node: what is latched is over, and the
        hardware as it stands is the new normal. A fault that is still there is raised again."""
        moment = self._moment
        if moment is None:
            raise InputError("the node has not been read yet")
        graph = moment.graph
        if component is not None and component not in (known := {*graph.vertex, *graph.edge}):
            raise InputError(
                f"there is no component {component!r}; did you mean {nearest(component, known)!r}?"
            )
        ids = _with_links(graph, component)

        def chosen(each: ActiveFinding | Observation) -> bool:
            return component in (None, NODE) or not ids.isdisjoint((each.component, *each.parts[:1]))

        for latch, sign in self._logged:
            if chosen(sign):
                self._latches.dismiss(latch, moment.uptime)
        signs = [sign for verdict in self._verdicts.values() for sign in verdict.signs]
        self._board.accept(chosen, {(sign.check, sign.component) for sign in signs})
        self.expected = expectations.accept(self.expected, _only(graph, ids))
        if component in (None, NODE) or isinstance(graph.vertex.get(component), GpuVertex):
            self._accepted_gpus = sum(isinstance(vertex, GpuVertex) for vertex in self.expected.nodes)
        self._verdicts.clear()
        self._store()

    def _forget_replaced(self, moment: EvaluationContext) -> None:
        for address, vertex in moment.index.at.items():
            if serial := serial_of(moment.graph, vertex.id):
                if (old := self._serials.get(address, serial)) != serial:
                    self._latches.forget(old)
                    for rule in self._rules:
                        rule.meters.forget(old)
                self._serials[address] = serial

    def _uptime(self, moment: EvaluationContext) -> float | None:
        host = moment.readings.host
        if host and host.boot_id and host.boot_id != self._boot_id:
            if self._boot_id is not None:
                self._latches.reboot()
                self._board.reboot()
                self._rules = [rule(self._thresholds) for rule in RULES]
                self._verdicts.clear()
            self._boot_id, self._booted_at = host.boot_id, None
        if self._booted_at is None and host and host.boot_time is not None:
            self._booted_at = moment.now - max(moment.wall - host.boot_time, 0)
        return None if self._booted_at is None else moment.now - self._booted_at

    def _judge(self, moment: EvaluationContext) -> RuleResult:
        whole = RuleResult()
        for rule in self._rules:
            verdict = self._verdicts.get(rule)
            if verdict is None or not rule.parts or any(part in moment.fresh for part in rule.parts):
                verdict = self._verdicts[rule] = RuleResult()
                rule.look(moment, verdict)
            whole.signs += verdict.signs
            whole.blind |= verdict.blind
        whole.signs += moment.logged
        return whole

    def _write_report(self, moment: EvaluationContext, booting: bool) -> None:
        spots, checks = blind_spots(moment), self._board.checks
        causes = [checks[check] for check, _ in self._board.standing]
        explained = {name for cause in causes for name in (*cause.explains, *cause.echoes)}
        waiting = dict.fromkeys(check for check, _ in self._board.waiting if check != "collector_failing")
        # A cause that is only a warning, or is on another device, leaves a critical fault possible.
        paging = any(finding.severity is Severity.CRITICAL for finding in self._findings)
        grave = [name for name in waiting if checks[name].severity is Severity.CRITICAL and not paging]
        if names := [name for name in waiting if name in grave or name not in explained]:
            why = "the node is booting" if booting else "too early to tell"
            spots.append(BlindSpot(f"{why}: {', '.join(names)}", serious=bool(grave)))
        report = Report(
            host=moment.graph.host,
            simulated=moment.graph.simulated,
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
            accepted=tuple(self._board.accepted.values()),
            accepted_gpus=self._accepted_gpus,
            boot_id=self._boot_id,
            standing=tuple(self._board.standing.values()),
            pending=self._board.pending,
            latches=self._latches.all,
            dealt_with=self._latches.dealt_with,
        )
        if stored != self.stored:
            self.stored = stored


def _was_read(part: str, last: EvaluationContext, moment: EvaluationContext) -> bool:
    """A collector may return the same object when it has read the same values."""
    if getattr(moment.readings, part) is not getattr(last.readings, part):
        return True
    return any(moment.statuses.get(name) != last.statuses.get(name) for name in SOURCES[part])


def _with_links(graph: Graph, component: str | None) -> set[str]:
    """A component, the ports or instances that it holds, and their links."""
    if component in (None, NODE):
        return {*graph.vertex, *graph.edge}
    held = {name for name in graph.vertex if name == component or name.startswith(f"{component}/")}
    return held | {e.id for e in graph.edges if e.id == component or e.source in held or e.target in held}


def _only(graph: Graph, ids: set[str]) -> Graph:
    """The graph with the faults of all else hidden, so that they are expected as before."""
    lowered = (State.DEGRADED, State.DOWN)
    nodes = (
        v if v.id in ids or v.state not in lowered else replace(v, state=State.UNKNOWN) for v in graph.nodes
    )
    edges = (
        e if e.id in ids or e.state not in lowered else replace(e, state=State.UNKNOWN) for e in graph.edges
    )
    return replace(graph, nodes=tuple(nodes), edges=tuple(edges))
