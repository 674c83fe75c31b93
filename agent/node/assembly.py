"""From readings to a snapshot: the graph, the findings, and whom they hurt."""

import dataclasses
import logging
from typing import NamedTuple

from msgspec.structs import replace

from ...collectors.common.clock import WallSteps
from ...collectors.readings.node import Readings
from ...collectors.readings.workloads import Workloads
from ..common.files import read_file
from ..health.finding import Finding, Report, Status
from ..health.jobs.node import NodeJobs
from ..health.node.checks import CHECKS
from ..health.node.monitor import NodeMonitor
from ..health.node.stored import Stored
from ..health.overrides import job_checks, overridden
from ..health.thresholds import Thresholds, parse_thresholds
from ..settings.node import HealthSettings, MachineSource
from ..snapshot import AgentUsage, Origin, Snapshot
from ..topology.graph import Graph, Role
from ..topology.node.builder import GraphBuilder
from ..topology.node.tenancy import affected, footprints
from ..version import VERSION
from .hardware import Hardware

_KEPT_FOR = 600.0  # seconds, which is longer than a fault is waited out
_SLACK = 15.0  # a job can be seen to end a sample before its fault is seen
_log = logging.getLogger(__name__)


class Assembler:
    def __init__(self, hardware: Hardware, stored: Stored) -> None:
        host, simulated = hardware.host, hardware.origin is Origin.SIMULATED
        self._hardware, settings = hardware, hardware.settings
        self._builder = GraphBuilder(host, simulated=simulated, corrections=_corrections(settings))
        self.monitor = NodeMonitor(thresholds_of(settings), stored, overridden(CHECKS, settings.check))
        self._jobs = NodeJobs(host, thresholds_of(settings), job_checks(settings.check))
        self._graph = Graph(host=host, simulated=simulated)
        self._report = Report(host=host, simulated=simulated)
        self._hurt_jobs = _HurtJobs()
        self._steps = WallSteps(hardware.clock)
        self._failing = False

    def snapshot(self, readings: Readings, usage: AgentUsage | None) -> Snapshot:
        if step := self._steps.take():
            _log.info("the clock was stepped by %+.0f s; findings and events keep their ages", step)
            self.monitor.shift(step)
        now = self._hardware.clock.wall()
        try:
            self._graph, report = self._judge(readings, now)
            self._jobs.update(readings, self._graph, report.findings, now, self._hardware.clock.monotonic())
            self._failing = False
        except Exception as error:
            # A machine that is stranger than the checks foresaw must still have its metrics.
            if not self._failing:
                _log.exception("the link graph or the checks failed; please report it with a capture")
            self._failing = True
            blind_spot = f"the checks failed with {type(error).__name__}"
            report = replace(self._report, status=Status.UNKNOWN, blind_spots=(blind_spot,))
        if report != self._report:
            self._report = report
        return Snapshot(
            time=now,
            host=self._hardware.host,
            origin=self._hardware.origin,
            version=VERSION,
            readings=readings,
            graph=self._graph,
            report=self._report,
            activity=self._jobs.activity,
            usage=usage,
        )

    def _judge(self, readings: Readings, now: float) -> tuple[Graph, Report]:
        graph = self._builder.build(readings, self.monitor.expected)
        report, marked = self.monitor.assess(readings, graph, now, self._hardware.clock.monotonic())
        return marked, self._hurt_jobs.name(report, graph, readings.workloads, now)


class _Ended(NamedTuple):
    time: float  # when it was first missed
    job: str
    parts: set[str]


class _HurtJobs:
    """A job that a fault killed is gone from the readings, yet is the one to name."""

    def __init__(self) -> None:
        self._graph, self._running = Graph(), Workloads()
        self._ended: list[_Ended] = []
        self._named: dict[tuple[str, str], tuple[str, ...]] = {}

    def name(self, report: Report, graph: Graph, workloads: Workloads | None, now: float) -> Report:
        if workloads is not None:
            running = {each.id for each in workloads.workloads}
            if gone := tuple(each for each in self._running.workloads if each.id not in running):
                self._ended += (
                    _Ended(now, *each) for each in footprints(self._graph, Workloads(gone)).items()
                )
            self._graph, self._running = graph, workloads
        findings = tuple(
            replace(each, workloads=affected(graph, workloads, each.component) or self._ended_by(each))
            for each in report.findings
        )
        self._named = {(each.check, each.component): each.workloads for each in findings}
        self._ended = [each for each in self._ended if now - each.time < _KEPT_FOR]
        return replace(report, findings=findings)

    def _ended_by(self, finding: Finding) -> tuple[str, ...]:
        if (named := self._named.get((finding.check, finding.component))) is not None:
            return named
        # A fault that was waited out is raised long after its job has ended.
        since = [each for each in self._ended if each.time >= finding.since - _SLACK]
        return tuple(dict.fromkeys(each.job for each in since if finding.component in each.parts))


def thresholds_of(settings: HealthSettings) -> Thresholds:
    thresholds = parse_thresholds(
        settings.threshold,
        xids=settings.xid,
        sxids=settings.sxid,
        gpus=settings.expect_gpus,
        nvlinks=settings.expect_nvlinks,
        ports=settings.expect_ports,
        port_rates=settings.expect_port_rate,
    )
    roles = {pattern: Role(role) for pattern, role in settings.adapter_role}
    return dataclasses.replace(thresholds, configured=replace(thresholds.configured, roles=roles))


def _corrections(settings: MachineSource) -> Graph | None:
    if not settings.nccl_topology:
        return None
    from ..topology.node.read import MAX_BYTES, read_corrections

    return read_corrections(read_file(settings.nccl_topology, MAX_BYTES), str(settings.nccl_topology))
