"""Alerts on the cluster service's dealings with Kubernetes and Slurm."""

from railwatch.agent.health.finding import Severity

from ..rules import ADDRESS
from .alert import Alert, own_check

_UNREACHABLE = own_check(
    "scheduler_unreachable",
    Severity.WARNING,
    title="The cluster service cannot reach the scheduler",
    meaning="The API server or slurmctld has been silent for 10 minutes, so no node is excluded or returned.",
    confirm="promtool query instant PROMETHEUS_URL railwatch_scheduler_up",
    action="Read the service's log, and check its credentials and the scheduler.",
    clears="At the scheduler's next answer.",
)
_CAPPED = own_check(
    "exclusion_cap_reached",
    Severity.WARNING,
    title="Faulty nodes stay in service because of the cap",
    meaning="More nodes have a critical finding than railwatch may exclude, "
    "so new jobs can land on some of them.",
    confirm="promtool query instant PROMETHEUS_URL 'railwatch_health_status == 2'",
    action="Look for one cause behind the findings. If they are real, drain those nodes by hand.",
    clears="When the nodes with critical findings fit under the cap.",
)

ALERTS = tuple(
    Alert(
        check,
        f"group without ({ADDRESS}) ({condition})",
        f"{{{{ $labels.scheduler }}}}: {check.title}",
        wait="10m",
    )
    for check, condition in (
        (_UNREACHABLE, "railwatch_scheduler_up == 0"),
        (_CAPPED, "railwatch_scheduler_held_back_nodes > 0"),
    )
)
