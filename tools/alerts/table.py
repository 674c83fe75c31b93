"""Every alert: one for each check, and those that only Prometheus can raise."""

from railwatch.agent.health.finding import Severity
from railwatch.agent.health.jobs.checks import JOB_CHECKS

from ..rules import LAST_SEEN, REACHABLE, TARGET
from . import fabric, history, jobs, outbreak, schedulers, silence
from .alert import (
    ACTION,
    PART_URL,
    SEEN,
    WHERE,
    WITHOUT_TEXT,
    Alert,
    alerting,
    confirmed_by,
    on_problem,
    own_check,
)
from .sources import CHECKS
from .templates import line, query

_TENANTS = query(
    f'group by (workload) ({silence.TENANTS}{{cluster=%q, host=%q, workload!=""}})',
    "$labels.cluster",
    "$labels.host",
)

_OTHER = own_check(
    "other_finding",
    Severity.WARNING,
    title="A finding that these rules do not know",
    meaning="An agent is newer than the rules, and has raised a new check. "
    "The alert has the finding's severity.",
    confirm="railwatch check",
    action="Do what the alert says. Then run `railwatch export` again, and reload Prometheus.",
    clears="With the finding.",
)
_NEVER_SEEN = own_check(
    "agent_never_seen",
    Severity.WARNING,
    title="An agent has never answered",
    meaning="A target is down, in a scrape job whose other targets are all railwatch agents, and Prometheus "
    "has no record of it answering.",
    confirm=silence.TARGETS_DOWN,
    action="Start the agent, open its port to Prometheus, or correct the target's address.",
    clears="At its first good scrape, or when it is taken out of service discovery.",
)
_NO_AGENTS = own_check(
    "no_agents",
    Severity.WARNING,
    title="Prometheus knows of no agent",
    meaning="No target serves railwatch's metrics, so no other alert can fire.",
    confirm="promtool query instant PROMETHEUS_URL railwatch_agent_info",
    action="Check the scrape job and its service discovery on Prometheus's targets page.",
    clears="When an agent is scraped.",
)

_KNOWN = "|".join(
    check.name for check in (*CHECKS, *JOB_CHECKS.values(), *(check for check, _ in silence.SINCE))
)

ALERTS = (
    # These two come first, so that they reach Alertmanager before the alerts that they hold back.
    outbreak.MEMBER,
    fabric.BEHIND,
    outbreak.PAGE,
    *(on_problem(check, wait=fabric.WAITS.get(check.name)) for check in CHECKS),
    on_problem(silence.UNREACHABLE, "{{ $labels.summary }}" + line("Jobs hurt", _TENANTS, "workload")),
    on_problem(silence.IDLE_UNREACHABLE),
    on_problem(silence.STALE),
    *jobs.ALERTS,
    fabric.SERVICE_DOWN,
    *schedulers.ALERTS,
    history.UNSAVED,
    Alert(
        _OTHER,
        alerting(f'check!~"{_KNOWN}"'),
        WHERE + ": {{ $labels.check }}",
        SEEN,
        ACTION,
        {"severity": "{{ $labels.severity }}", **WITHOUT_TEXT},
        web_url=PART_URL,
        confirm=confirmed_by(_OTHER.confirm),
    ),
    Alert(
        _NEVER_SEEN,
        f"""
        group without (pod) (up == 0 unless on ({TARGET}) {LAST_SEEN})
        and on (cluster, job) {LAST_SEEN}
        unless on (cluster, job) (up == 1 unless on ({TARGET}) railwatch_agent_info)""",
        f"{{{{ $labels.instance }}}}: {_NEVER_SEEN.title}",
        wait=f"{silence.IDLE_MINUTES}m",
    ),
    Alert(
        _NO_AGENTS,
        f"absent({REACHABLE})",
        _NO_AGENTS.title,
        wait="15m",
    ),
)
