"""Holds log records until the receiver has them. The SDK's own queue forgets a batch once it has tried it."""

import logging
import threading
from collections import deque
from collections.abc import Sequence

from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.logs.export import LogRecordExporter, LogRecordExportResult

from ....collectors.common.backoff import Backoff, doubling
from .exporters import Exporter

FINDING_EVENT = "railwatch.finding."
_BATCH = 512
_FIRST_RETRY, _LONGEST_RETRY = 1.0, 15.0
_FLUSH_AT_EXIT = 1.0

_log = logging.getLogger(__name__)


class LogQueue(LogRecordExporter):
    """Findings have a queue of their own and go first, so that a storm of kernel events displaces none."""

    def __init__(self, exporter: Exporter, size: int) -> None:
        self.records = {"sent": 0, "dropped": 0}
        self._exporter = exporter
        self._findings: deque[ReadableLogRecord] = deque(maxlen=size)
        self._events: deque[ReadableLogRecord] = deque(maxlen=size)
        self._batch: list[ReadableLogRecord] = []  # taken from those, and not yet delivered
        self._lock = threading.Lock()
        self._wake, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def export(self, batch: Sequence[ReadableLogRecord]) -> LogRecordExportResult:
        with self._lock:
            for record in batch:
                is_finding = (record.log_record.event_name or "").startswith(FINDING_EVENT)
                queue = self._findings if is_finding else self._events
                self.records["dropped"] += len(queue) == queue.maxlen
                queue.append(record)
        return LogRecordExportResult.SUCCESS

    def count_dropped(self, count: int) -> None:
        with self._lock:
            self.records["dropped"] += count

    def force_flush(self, timeout_millis: float = 0) -> bool:
        """Starts sending what is queued, and does not wait."""
        if self._findings or self._events:
            self._wake.set()
        return True

    def shutdown(self, timeout_millis: float = 0, **_: object) -> None:
        self._closing.set()
        self._wake.set()
        self._thread.join(_FLUSH_AT_EXIT)
        if left := len(self._batch) + len(self._findings) + len(self._events):
            _log.warning("stopping with %d OTLP log records undelivered", left)

    def _run(self) -> None:
        backoff = Backoff(doubling(_FIRST_RETRY, _LONGEST_RETRY))
        while not self._closing.is_set():
            self._wake.wait()
            self._wake.clear()
            while self._fill_batch():
                last_chance = self._closing.is_set()
                if self._send_batch():
                    backoff.reset()
                elif last_chance:
                    return
                else:
                    self._closing.wait(backoff.next_jittered_delay())

    def _fill_batch(self) -> bool:
        with self._lock:
            for queue in (self._findings, self._events):
                while queue and len(self._batch) < _BATCH:
                    self._batch.append(queue.popleft())
        return bool(self._batch)

    def _send_batch(self) -> bool:
        """False if it is to be sent again."""
        delivery = self._exporter.export(lambda: self._batch)
        if delivery.final:
            size = len(self._batch)
            dropped = min(delivery.rejected or size, size) if delivery.failed else 0
            self.count_dropped(dropped)
            self.records["sent"] += size - dropped
            self._batch = []
        return delivery.final
