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
_AWAITING = own_check(
    "node_awaiting_verify",
    Severity.WARNING,
    title="A repaired node still waits for its test",
    meaning="The node has been healthy for an hour, and stays excluded until it passes `railwatch verify`.",
    confirm="railwatch history --host HOST",
    action="Run `railwatch verify` on the node, and find out why it did not start automatically.",
    clears="When it passes the test.",
)
_KEPT_OUT = own_check(
    "node_kept_out",
    Severity.WARNING,
    title="A node stays excluded until a person looks at it",
    meaning="The node has no critical finding, but it failed `railwatch verify` or is a repeat offender.",
    confirm="railwatch history --host HOST",
    action="Have the part that failed repaired; `railwatch evidence` bundles what its vendor asks for. Then "
    "run `railwatch verify` on the node, or for a repeat offender `railwatch readmit`.",
    clears="When it passes the test, or is readmitted.",
)

_OF_NODES = tuple(
    Alert(
        check,
        f"""
        group without ({ADDRESS}, node) (
          label_replace(railwatch_scheduler_waiting_node{{{matcher}}}, "host", "$1", "node", "(.*)")
        )""",
        f"{{{{ $labels.host }}}}: {check.title} ({{{{ $labels.reason }}}})",
        wait=wait,
    )
    for check, matcher, wait in (
        (_AWAITING, 'reason="awaiting_verify"', "1h"),
        (_KEPT_OUT, 'reason!="awaiting_verify"', "5m"),
    )
)
ALERTS = _OF_NODES + tuple(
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
