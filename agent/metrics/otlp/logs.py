"""Kernel and GPU events, and findings as they are raised and cleared, as OTLP logs."""

import threading

from opentelemetry.logs import Logger, SeverityNumber
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor

from ....collectors.common.errors import InputError
from ....collectors.readings.events import Event
from ...health.finding import Finding, Severity
from ...snapshot import Snapshot
from ..node.scopes import gpus
from .destinations import Destination
from .exporters import log_exporter
from .payload import SERVICE, nanoseconds, resource_of

_FLUSH_AT_EXIT = 1.0
_SEVERITIES = {Severity.WARNING: SeverityNumber.WARN, Severity.CRITICAL: SeverityNumber.ERROR}


class LogPusher:
    """The SDK's queue is bounded, and drops the oldest records when the receiver does not keep up."""

    def __init__(self, destination: Destination) -> None:
        exporter = log_exporter(destination)
        try:
            self._processor = BatchLogRecordProcessor(exporter)
        except (ValueError, OverflowError) as error:
            raise InputError(f"an OTEL_BLRP_* variable is not valid: {error}") from None
        self._logger: Logger | None = None
        self._events_sent = 0
        self._active: dict[tuple[str, str], Finding] = {}

    def offer(self, snapshot: Snapshot) -> None:
        if self._logger is None:
            provider = LoggerProvider(resource_of(snapshot), shutdown_on_exit=False)
            provider.add_log_record_processor(self._processor)
            self._logger = provider.get_logger(SERVICE, snapshot.version)
        events = snapshot.readings.events
        # Of a storm only the latest events are kept; the counters have them all.
        unsent, self._events_sent = events.total - self._events_sent, events.total
        for event in events.recent[max(len(events.recent) - unsent, 0) :]:
            _emit_event(self._logger, event, snapshot)
        before, self._active = self._active, {(f.check, f.component): f for f in snapshot.report.findings}
        for key, finding in (before | self._active).items():
            if (key in before) != (key in self._active):
                _emit_finding(self._logger, finding, snapshot.time, cleared=key in before)

    def close(self) -> None:
        flush = threading.Thread(target=self._processor.shutdown, daemon=True)
        flush.start()
        flush.join(_FLUSH_AT_EXIT)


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
        event_name="railwatch.finding.cleared" if cleared else "railwatch.finding.raised",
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
