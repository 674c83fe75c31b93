"""Joins what has come in into the marked fabric and its findings.

A new layout of 2,048 hosts takes far longer than a scheduler should wait, so this runs in a thread of its
own, and shares only immutable values with the event loop.
"""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ...collectors.common.clock import Clock
from ..health.cluster.causes import Stranded
from ..health.cluster.monitor import ClusterMonitor
from ..health.engine.check import Check
from ..health.engine.records import ActiveFinding
from ..health.finding import Finding, Report, Status
from ..health.thresholds import Thresholds
from ..topology.cluster.model import Fabric
from ..topology.cluster.tracker import Baseline, FabricTracker
from ..topology.graph import Graph, Load
from .stored import StoredCluster

_log = logging.getLogger(__name__)


class Aggregate(NamedTuple):
    fabric: Fabric = Fabric()
    report: Report = Report(status=Status.OK)
    stranded: tuple[Stranded, ...] = ()
    loads: Mapping[str, Load] = {}  # from switches' counters, by the id of a cable or link
    wants_scan: bool = False
    due: float | None = None  # the monotonic time at which findings may change by themselves
    baseline: Baseline = Baseline()
    active: tuple[ActiveFinding, ...] = ()
    itemized: tuple[Finding, ...] = ()
    failure: str = ""  # why this is an older result


class Aggregator:
    def __init__(
        self, thresholds: Thresholds, checks: Mapping[str, Check], clock: Clock, stored: StoredCluster
    ) -> None:
        self.tracker = FabricTracker()
        self.tracker.restore(stored.baseline)
        self.monitor = ClusterMonitor(thresholds, checks, stored.active)
        self._clock = clock
        self._unmarked: Fabric | None = None
        self._last = Aggregate(baseline=stored.baseline, active=stored.active)

    def apply(self, updates: Iterable[Callable[["Aggregator"], object]]) -> None:
        for update in updates:
            try:
                update(self)
            except Exception:
                _log.exception("an update could not be joined to the fabric; please report it")

    def aggregate(self) -> Aggregate:
        """A fabric that is stranger than foreseen must not stop the hosts' own findings from being used."""
        try:
            self._last = self._assess()
        except Exception as error:
            if not self._last.failure:
                _log.exception("the fabric or its checks failed; please report it")
            failure = f"the fabric's checks failed with {type(error).__name__}"
            self._last = self._last._replace(wants_scan=False, due=None, failure=failure)
        return self._last

    def update_host(self, name: str, graph: Graph | None) -> None:
        self.tracker.update_host(name, graph)
        self.monitor.update_host(name, graph)

    def forget_host(self, name: str) -> None:
        self.tracker.forget_host(name)
        self.monitor.forget_host(name)

    def _assess(self) -> Aggregate:
        monitor, fabric = self.monitor, self.tracker.fabric()
        found = monitor.assess(fabric, self._clock.wall(), self._clock.monotonic())
        baseline = self._last.baseline if fabric is self._unmarked else self.tracker.baseline()
        self._unmarked = fabric
        return Aggregate(
            found.fabric,
            found.report,
            found.stranded,
            monitor.loads,
            found.wants_scan,
            monitor.due,
            baseline,
            monitor.active,
            monitor.itemized,
        )
