"""From readings to a snapshot: the graph, the findings, and whom they hurt."""

import dataclasses
import logging

from msgspec.structs import replace

from ...collectors.common.clock import WallSteps
from ...collectors.readings.node import Readings
from ..common.files import read_file
from ..health.finding import Report, Status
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
from ..version import VERSION
from .hardware import Hardware
from .hurt_jobs import HurtJobs

_log = logging.getLogger(__name__)


class Assembler:
    def __init__(self, hardware: Hardware, stored: Stored) -> None:
        host, simulated = hardware.host, hardware.origin is Origin.SIMULATED
        self._hardware, settings = hardware, hardware.settings
        self._builder = GraphBuilder(host, simulated=simulated, corrections=_corrections(settings))
        self._jobs = NodeJobs(host, thresholds_of(settings), job_checks(settings.check), stored.uneven_jobs)
        self.restore(stored)
        self._graph = Graph(host=host, simulated=simulated)
        self._report = Report(host=host, simulated=simulated)
        self.hurt_jobs = HurtJobs()
        self._steps = WallSteps(hardware.clock)
        self._failing = False

    def restore(self, stored: Stored) -> None:
        settings = self._hardware.settings
        self.monitor = NodeMonitor(thresholds_of(settings), stored, overridden(CHECKS, settings.check))

    def snapshot(self, readings: Readings, usage: AgentUsage | None) -> Snapshot:
        if step := self._steps.take():
            _log.info("the clock was stepped by %+.0f s; findings and events keep their ages", step)
            self.monitor.shift(step)
            self.hurt_jobs.shift(step)
        now = self._hardware.clock.wall()
        try:
            self._graph, report = self._judge(readings, now)
            self._jobs.update(readings, self._graph, report.findings, now, self._hardware.clock.monotonic())
            if self._jobs.uneven != self.monitor.stored.uneven_jobs:
                self.monitor.stored = replace(self.monitor.stored, uneven_jobs=self._jobs.uneven)
            self._failing = False
        except Exception as error:
            # A machine that is stranger than the checks foresaw must still have its metrics.
            if not self._failing:
                _log.exception("the link graph or the checks failed; please report it with a capture")
            self._failing = True
            blind_spot = f"the checks failed with {type(error).__name__}"
            report = replace(self._report, status=Status.UNKNOWN, blind_spots=(blind_spot,))
        report = replace(report, maintenance=self.monitor.maintenance_at(now))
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
        return marked, self.hurt_jobs.name(report, graph, readings.workloads, now, readings.host)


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
