"""Jobs. An agent serves the findings of those within its node, and the cluster service the rest."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from ..health.jobs.activity import JobFinding
from ..health.jobs.checks import STALLED
from .model import Metric, ScopeOf

_Source = TypeVar("_Source")


def job_finding_metrics(
    findings: Callable[[_Source], Iterable[JobFinding]], time: Callable[[_Source], float]
) -> tuple[Metric, ...]:
    finding: ScopeOf[_Source, JobFinding] = ScopeOf(
        ("check", "severity", "workload"),
        lambda source: [((each.check, each.severity, each.component), each) for each in findings(source)],
    )
    lost: ScopeOf[_Source, float] = ScopeOf(
        ("workload",),
        lambda source: [
            ((each.component,), each.gpus * max(time(source) - each.since, 0))
            for each in findings(source)
            if each.check == STALLED
        ],
    )
    return (
        finding.gauge("job_finding", "1 for each job that is stalled or held back.", lambda _: 1),
        finding.info(
            "job_finding_info",
            "What was seen of the job, what to do, and the likeliest culprit if there is one.",
            summary=lambda each: each.summary,
            action=lambda each: each.action,
            culprit_host=lambda each: each.culprit_host,
            culprit_component=lambda each: each.culprit_component,
        ),
        finding.gauge("job_finding_since_timestamp_seconds", "When that began.", lambda each: each.since),
        lost.gauge("job_stalled_gpu_seconds", "GPU time that a stalled job has lost so far.", round),
    )
