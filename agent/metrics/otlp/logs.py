"""Kernel and GPU events, and findings as they are raised and cleared, as OTLP logs."""

import os

from opentelemetry.logs import Logger, SeverityNumber
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor

from ....collectors.readings.events import Event
from ...health.finding import Finding, Severity
from ...snapshot import Snapshot
from ..node.scopes import gpus
from .destinations import Destination, log_queue_size
from .exporters import Exporter
from .log_queue import FINDING_EVENT, LogQueue
from .payload import SERVICE, nanoseconds, resource_of

_SEVERITIES = {Severity.WARNING: SeverityNumber.WARN, Severity.CRITICAL: SeverityNumber.ERROR}


class LogPusher:
    def __init__(self, destination: Destination) -> None:
        self._queue = LogQueue(Exporter("logs", destination), log_queue_size(os.environ))
        self.records = self._queue.records  # how many were sent, and how many dropped
        self._logger: Logger | None = None
        self._events_sent = 0
        self._active: dict[tuple[str, str], Finding] = {}

    def offer(self, snapshot: Snapshot) -> None:
        if self._logger is None:
            provider = LoggerProvider(resource_of(snapshot), shutdown_on_exit=False)
            provider.add_log_record_processor(SimpleLogRecordProcessor(self._queue))
            self._logger = provider.get_logger(SERVICE, snapshot.version)
        events = snapshot.readings.events
        # Of a storm only the latest events are kept; the counters have them all.
        unsent, self._events_sent = events.total - self._events_sent, events.total
        self._queue.count_dropped(max(unsent - len(events.recent), 0))
        for event in events.recent[max(len(events.recent) - unsent, 0) :]:
            _emit_event(self._logger, event, snapshot)
        before, self._active = self._active, {(f.check, f.component): f for f in snapshot.report.findings}
        for key, finding in (before | self._active).items():
            if (key in before) != (key in self._active):
                _emit_finding(self._logger, finding, snapshot.time, cleared=key in before)
        self._queue.force_flush()

    def close(self) -> None:
        self._queue.shutdown()


def _emit_event(logger: Logger, event: Event, snapshot: Snapshot) -> None:
    attributes = {"code": event.code, "device": event.device, "source": event.source}
    for (index, uuid), gpu in gpus(snapshot):
        if gpu.identity.pci_address == event.device:
            attributes |= {"hw.id": uuid, "hw.name": f"gpu{index}"}
    severity = SeverityNumber.ERROR if event.fatal else SeverityNumber.WARN
    logger.emit(
        event_name=f"railwatch.{event.kind}",
        timestamp=None if event.time is None else nanoseconds(event.time),
        severity_number=severity,
        severity_text=severity.name,
        body=event.message or f"{event.kind} {event.code} on {event.device}",
        attributes=attributes,
    )


def _emit_finding(logger: Logger, finding: Finding, time: float, *, cleared: bool) -> None:
    severity = SeverityNumber.INFO if cleared else _SEVERITIES[finding.severity]
    logger.emit(
        event_name=FINDING_EVENT + ("cleared" if cleared else "raised"),
        timestamp=nanoseconds(time),
        severity_number=severity,
        severity_text=severity.name,
        body=finding.summary,
        attributes={
            "check": finding.check,
            "severity": finding.severity.value,
            "component": finding.component,
            "action": finding.action,
            "since": finding.since,
            "workloads": finding.workloads,
            **({"drill": finding.drill.value} if finding.drill else {}),
        },
    )
