"""A fabric's tracker and its monitor, fed as the cluster service feeds them, on a clock of the test's."""

from railwatch.agent.health.cluster.monitor import ClusterMonitor
from railwatch.agent.health.thresholds import parse_thresholds
from railwatch.agent.topology.cluster.tracker import FabricTracker
from railwatch.collectors.common.clock import ManualClock


class Watch:
    def __init__(self, *thresholds):
        self.clock = ManualClock()
        self.tracker = FabricTracker()
        self.monitor = ClusterMonitor(parse_thresholds(thresholds))
        self.last = None

    def update_scan(self, source, scan):
        self.tracker.update_scan(source, scan)

    def update_host(self, name, graph):
        self.tracker.update_host(name, graph)
        self.monitor.update_host(name, graph)

    def update_counters(self, counters):
        self.monitor.update_counters("counters", counters, self.clock.monotonic())

    def after(self, seconds=0):
        """The check and component of each finding then. It looks at each time that the monitor asks for."""
        end = self.clock.monotonic() + seconds
        while True:
            now = self.clock.monotonic()
            self.last = self.monitor.assess(self.tracker.fabric(), self.clock.wall(), now)
            if now >= end:
                return [(finding.check, finding.component) for finding in self.findings]
            self.clock.advance(min(self.monitor.due or end, end) - now)

    @property
    def findings(self):
        return self.last.report.findings

    @property
    def fabric(self):
        return self.last.fabric
