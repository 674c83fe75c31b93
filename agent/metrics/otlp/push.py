"""Pushes the latest snapshot's metrics from a thread. Nothing queues: a slow receiver gets fewer pushes."""

import threading
from collections.abc import Sequence

from ...snapshot import Snapshot
from ..model import Metric, collect
from .destinations import Destination
from .exporters import Exporter
from .payload import metrics_data


class MetricPusher:
    def __init__(
        self, destination: Destination, interval: float, metrics: Sequence[Metric], results: dict[str, int]
    ) -> None:
        self._results = results
        results.update(success=0, failure=0)
        self._exporter = Exporter("metrics", destination)
        self._interval = interval
        self._metrics = metrics
        self._latest: Snapshot | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def offer(self, snapshot: Snapshot) -> None:
        first, self._latest = self._latest is None, snapshot
        if first:
            self._thread.start()

    def close(self) -> None:
        self._closing.set()

    def _run(self) -> None:
        pushed = None
        while not self._closing.is_set():
            if (snapshot := self._latest) and snapshot is not pushed:
                self._push(snapshot)
                pushed = snapshot
            self._closing.wait(self._interval)

    def _push(self, snapshot: Snapshot) -> None:
        delivery = self._exporter.export(lambda: metrics_data(snapshot, collect(self._metrics, snapshot)))
        self._results["failure" if delivery.failed else "success"] += 1
