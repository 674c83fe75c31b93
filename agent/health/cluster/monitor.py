"""From the fabric, its counters and its hosts' graphs to the cluster's findings. Values and times in and out.

Hand in each change as it comes, then call `assess`: also at `due`, if nothing has come by then. Its work is
in proportion to what has changed.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ....collectors.readings.fabric import SwitchCounters
from ...topology.cluster.marking import Marker
from ...topology.cluster.model import Fabric, host_of
from ...topology.graph import Graph, Load
from ..engine.check import Check
from ..engine.observation import RuleResult
from ..engine.records import ActiveFinding
from ..engine.tracker import Context, FindingTracker, Presence
from ..finding import Finding, Report, status_of
from ..thresholds import Thresholds
from .cabling import Cabling
from .causes import Causes, Stranded
from .checks import FABRIC_CHECKS
from .jobs import AdapterUser, AffectedJobs
from .peers import PEER_CHECKS, Peers
from .sources import SourceHealth
from .traffic import SwitchTraffic


class Assessment(NamedTuple):
    """Each is the same object for as long as it is unchanged."""

    report: Report
    fabric: Fabric  # with the findings marked on it
    stranded: tuple[Stranded, ...]  # the adapters behind dead switches, whose own pages alerting inhibits
    wants_scan: bool  # an agent has just seen a link come or go, and a scan would tell more


@dataclass
class _FabricContext(Context):
    fabric: Fabric
    wall: float
    now: float
    unheard: Container[str | None]

    def presence(self, finding: ActiveFinding) -> Presence:
        if not self.fabric.part(finding.component):
            return Presence.GONE
        unjudged = finding.check in PEER_CHECKS and host_of(finding.component) in self.unheard
        return Presence.UNREADABLE if unjudged else Presence.PRESENT


class ClusterMonitor:
    """The thresholds are the node's, and mean the same here."""

    def __init__(
        self,
        thresholds: Thresholds,
        checks: Mapping[str, Check] = FABRIC_CHECKS,
        active: Iterable[ActiveFinding] = (),
    ) -> None:
        self._cabling = Cabling(thresholds)
        self._peers = Peers(thresholds)
        self._traffic = SwitchTraffic(thresholds)
        self._sources = SourceHealth(thresholds)
        self._jobs = AffectedJobs(self._cabling)
        self._tracker = FindingTracker(checks, active=active)
        # Hosts with a finding from before a restart, whose agents have yet to answer.
        self._unheard = {host_of(each.component) for each in self.active}
        self._causes = Causes(self._cabling, self._jobs, self._tracker)
        self._marker = Marker()
        self._report = Report()
        self._now = 0.0

    @property
    def active(self) -> tuple[ActiveFinding, ...]:
        """What a later run is given, so that each finding keeps its `since`."""
        return tuple(self._tracker.active.values())

    @property
    def due(self) -> float | None:
        """The monotonic time at which `assess` may answer otherwise, though nothing is handed in."""
        times = (*self._tracker.firing_times(), *self._tracker.clearing_times(), *self._sources.deadlines())
        return min((time for time in times if time > self._now), default=None)

    @property
    def loads(self) -> Mapping[str, Load]:
        """By the id of a cable or link, between the last two counter readings, as of the last `assess`.

        It is another object after each reading. `transmit` flows from the cable's source to its target.
        """
        return self._traffic.loads

    @property
    def itemized(self) -> tuple[Finding, ...]:
        """The findings for the history: none aggregated, each with all the jobs of its onset."""
        return tuple(self._causes.itemized.values())

    def update_host(self, name: str, graph: Graph | None) -> None:
        """An agent's latest graph, or None while it is silent: just what the tracker is given."""
        self._cabling.update_host(name, graph)
        self._peers.update_host(name, graph)
        if graph:
            self._unheard.discard(name)

    def update_workloads(self, name: str, workloads: Iterable[AdapterUser]) -> None:
        self._jobs.update(name, workloads)

    def update_agent(self, url: str, host: str | None, problem: str = "", *, invalid: bool = False) -> None:
        """`problem` is why the agent cannot be followed; none if it can, or is no longer wanted.

        `host` is its host's name, if known. `invalid` says that it answered, with invalid documents.
        """
        self._sources.update_agent(url, host, problem, invalid)

    def forget_host(self, name: str) -> None:
        self.update_host(name, None)
        self._peers.forget(name)
        self._unheard.discard(name)
        self._jobs.update(name, ())

    def update_scan(self, source: str, problem: str, monotonic: float, interval: float | None = None) -> None:
        """After every attempt to scan or to read counters, each under a source name of its own.

        `problem` is why it failed or was incomplete, or empty. With an `interval`, the source is stale once
        no attempt has ended for three of them.
        """
        self._sources.update_scan(source, problem, monotonic, interval)

    def update_counters(self, source: str, counters: SwitchCounters | None, monotonic: float) -> None:
        """None if the reading failed."""
        self._traffic.update(source, counters, monotonic)

    def assess(self, fabric: Fabric, wall: float, monotonic: float) -> Assessment:
        """`fabric` is the tracker's own, without marks."""
        self._now = monotonic
        wants_scan = self._cabling.update(fabric)
        self._traffic.evaluate(fabric)
        self._tracker.extend(monotonic)
        self._tracker.update(self._result(monotonic), _FabricContext(fabric, wall, monotonic, self._unheard))
        findings, marks, stranded = self._causes.build_findings(fabric)
        spots = self._sources.blind_spots(monotonic)
        status = status_of(findings, blind=any(finding.check == "scan_failing" for finding in findings))
        report = Report(simulated=fabric.simulated, status=status, findings=findings, blind_spots=spots)
        if report != self._report:
            self._report = report
        return Assessment(self._report, self._marker.mark(fabric, marks), stranded, wants_scan)

    def _result(self, now: float) -> RuleResult:
        whole = RuleResult(
            [*self._cabling.observations(), *self._peers.observations(), *self._sources.observations(now)]
        )
        for result in self._traffic.results():
            whole.observations += (
                each for each in result.observations if not self._cabling.agent_reports(each)
            )
            whole.unknown |= result.unknown
        return whole
