"""What the node's own findings and counters say while it is under load."""

from collections import Counter
from collections.abc import Iterator

from ...health.engine.check import Effect
from ...health.engine.observation import Key, Observation, RuleResult
from ...health.engine.port_counters import port_counters
from ...health.finding import Finding, Severity, Status
from ...health.node.checks import CHECKS
from ...health.node.context import EvaluationContext
from ...health.node.rules.gpu_throttling import GpuThrottling
from ...health.thresholds import Thresholds
from ...health.verification import Measurement, Outcome
from ...snapshot import Snapshot
from ..live_stats import live_stats
from .report import Speed, ToolReport

_CAUSED_BY_THE_TEST = ("port_congested", "workload_misaligned")
_SECONDARY = "secondary_port_fault"
# PCIe counts a recovery whenever a GPU wakes, and a healthy NVLink 5 counts symbol errors all the time.
_ROUTINE = ("recoveries", "symbol")
_CORRECTED = "corrected memory errors"
_MOST_CORRECTED = 1000  # a sound GPU has none in a test, and a failing one thousands a second
_FEWEST_SAMPLES = 3


class Watch:
    def __init__(self, first: Snapshot, thresholds: Thresholds, off: frozenset[str] = frozenset()) -> None:
        """`off` names the checks that the site has turned off."""
        self._first = self._last = first
        self._off = off
        self._raised: dict[Key, Finding] = {}
        self._before = {finding.key for finding in first.report.findings}
        self._own_errors = {name for name, each in port_counters(thresholds).items() if not each.congestion}
        # The agent waits minutes before it calls a GPU slow or hot, which is longer than most tests.
        self._throttling = GpuThrottling(thresholds)
        self._slow: dict[Key, Observation] = {}
        self._slow_samples: Counter[Key] = Counter()
        self._busy_samples: Counter[str] = Counter()

    @property
    def is_critical(self) -> bool:
        return any(finding.severity is Severity.CRITICAL for finding in _real(self._last))

    def see(self, snapshot: Snapshot) -> None:
        fresh, self._last = snapshot.readings.gpus != self._last.readings.gpus, snapshot
        self._raised |= {each.key: each for each in _real(snapshot) if each.key not in self._before}
        if fresh:
            context = EvaluationContext(snapshot.readings, snapshot.graph, snapshot.time, snapshot.time, {})
            result = RuleResult()
            result.add(self._throttling.evaluate(context))
            self._busy_samples.update(
                g.id for g in snapshot.graph.gpus if not result.is_unknown("gpu_slow", g.id)
            )
            self._slow |= {each.key: each for each in result.observations}
            self._slow_samples.update(each.key for each in result.observations)

    def report(self) -> ToolReport:
        """A finding counts if it was raised meanwhile, or is still there. Load may clear an old one."""
        report = ToolReport()
        findings = self._raised | {each.key: each for each in _real(self._last)}
        for each in findings.values():
            report.add(_outcome(each.check, each.severity), f"{each.check}: {each.summary}", each.component)
        for key, slow in self._slow.items():
            lasting = self._slow_samples[key] >= max(_FEWEST_SAMPLES, self._busy_samples[slow.device] / 2)
            if lasting and key not in findings and slow.check not in self._off:
                words = slow.evidence.describe(device=slow.device)
                report.add(
                    _outcome(slow.check, CHECKS[slow.check].severity), f"{slow.check}: {words}", slow.device
                )
        for component, name, count in self._new_errors():
            report.speeds.append(
                Speed(Measurement(name=name, component=component, value=count, unit="errors"))
            )
            outcome = Outcome.FAILED if name == _CORRECTED and count >= _MOST_CORRECTED else Outcome.WARNING
            report.add(outcome, f"{component}: {name} rose by {count:,} under load", component)
        blind_spots = self._last.report.blind_spots
        if self._last.report.status is Status.UNKNOWN:
            report.add(
                Outcome.INCONCLUSIVE,
                f"the node cannot be monitored: {'; '.join(blind_spots)}",
            )
        else:
            report.not_tested += blind_spots
        return report

    def _new_errors(self) -> Iterator[tuple[str, str, int]]:
        before = self._errors(self._first)
        for (component, name), count in self._errors(self._last).items():
            if (more := count - before.get((component, name), count)) > 0:
                yield component, name, more

    def _errors(self, snapshot: Snapshot) -> dict[tuple[str, str], int]:
        """A port also counts the timeouts and retries that a fault elsewhere causes. Those are left out."""
        counts = {
            (edge, name): count
            for edge, errors in live_stats(snapshot, {}, snapshot.time, 0).errors.items()
            for name, count in errors.items()
            if (name in self._own_errors if edge.startswith("cable:") else name not in _ROUTINE)
        }
        context = EvaluationContext(snapshot.readings, snapshot.graph, snapshot.time, snapshot.time, {})
        for gpu, sample in context.samples:
            if (corrected := sample.ecc.volatile.get("correctable")) is not None:
                counts[gpu.id, _CORRECTED] = corrected
        return counts


def _real(snapshot: Snapshot) -> list[Finding]:
    return [
        each for each in snapshot.report.findings if not each.drill and each.check not in _CAUSED_BY_THE_TEST
    ]


def _outcome(check: str, severity: Severity) -> Outcome:
    """Whatever would slow a job fails the test, though it may not be worth a page."""
    slows_jobs = check in CHECKS and CHECKS[check].effect is not Effect.NONE and check != _SECONDARY
    return Outcome.FAILED if severity is Severity.CRITICAL or slows_jobs else Outcome.WARNING
