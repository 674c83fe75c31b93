"""Alerts about a job rather than a part. They go to a receiver of their own, one for each job."""

from railwatch.agent.cli.export import WEB_PAGE
from railwatch.agent.health.jobs.checks import JOB_CHECKS

from ..rules import AGENTS, HOST, TARGET
from .alert import ACTION, WITHOUT_TEXT, Alert, alerting
from .templates import command, literal, query

CHECKS = "job_.+"

# In the form of a part's finding, so that it is held as those are. An agent speaks for a job only where
# the cluster service does not.
FINDINGS = f"""label_replace(
              max without (culprit_host, culprit_component) (
                timestamp(railwatch_job_finding_info) * on ({TARGET}) group_left (host) {AGENTS}
                  unless on ({HOST}, workload) railwatch_job_member_info
                or timestamp(railwatch_job_finding_info) unless on ({TARGET}) railwatch_agent_info
              ),
              "component", "$1", "workload", "(.*)"
            )"""

_HOURS_LOST = query(
    "max(last_over_time(railwatch_job_stalled_gpu_seconds{cluster=%q, workload=%q}[2m])) / 3600",
    "$labels.cluster",
    "$labels.workload",
)

ALERTS = tuple(
    Alert(
        check,
        alerting(f'check="{check.name}"'),
        f"{{{{ $labels.workload }}}}: {literal(check.title)}",
        f"{{{{ $labels.summary }}}}{{{{ with {_HOURS_LOST} }}}}\n"
        'GPU-hours lost so far: {{ first . | value | printf "%.1f" }}{{ end }}',
        ACTION,
        WITHOUT_TEXT,
        web_url=f"{WEB_PAGE}/#job={{{{ urlquery $labels.workload }}}}",
        # An agent that speaks for a job may have no cluster service to ask.
        confirm=f"{{{{ if $labels.host }}}}curl '{WEB_PAGE}/v1/activity'"
        f"{{{{ else }}}}{command(check.confirm)}{{{{ end }}}}",
        severity_of_finding=True,
    )
    for check in JOB_CHECKS.values()
)
