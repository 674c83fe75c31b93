"""An alert: a row in the form of a check, and the expression that raises it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from railwatch.agent.cli.export import RUNBOOKS, WEB_PAGE
from railwatch.agent.health.engine.check import Area, Check, Effect
from railwatch.agent.health.finding import Severity

from ..rules import ALERTING, IDENTITY, TEXT, Rule, expression
from .sources import CHECKS, NODE_CHECKS
from .templates import command, literal

WHERE = (
    "{{ if $labels.drill }}DRILL: {{ end }}"
    '{{ printf "%s %s" $labels.host (or $labels.part $labels.component) '
    '| reReplaceAll "^ | (node|host:.*)$" "" }}'
    "{{ with $labels.peer }} to {{ . }}{{ end }}"
)
SEEN = (
    "{{ $labels.summary }}{{ with $labels.serial }}\nSerial: {{ . }}{{ end }}"
    "{{ with $labels.workloads }}\nJobs hurt: {{ . }}{{ end }}"
)
PART_URL = (
    f"{WEB_PAGE}/#{{{{ with $labels.host }}}}host={{{{ urlquery . }}}}&{{{{ end }}}}"
    "select={{ urlquery $labels.component }}"
)
ACTION = "{{ $labels.action }}"
# Prometheus drops a label that a rule sets to nothing, yet shows the annotations what it held.
WITHOUT_TEXT = dict.fromkeys((*TEXT.split(", "), "web"), "")


def alert_name(check: str) -> str:
    return "Railwatch" + check.title().replace("_", "")


def own_check(
    name: str,
    severity: Severity,
    *,
    title: str,
    meaning: str,
    confirm: str,
    action: str,
    clears: str,
    area: Area = Area.AGENT,
) -> Check:
    """The runbook's row for an alert that rules raise, and no agent."""
    return Check(name, area, severity, Effect.NONE, title, meaning, confirm, action, clears)


@dataclass(frozen=True)
class Alert:
    check: Check
    expr: str
    summary: str
    description: str = ""  # empty for the check's meaning
    action: str = ""  # empty for the check's
    labels: Mapping[str, str] = field(default_factory=dict)
    wait: str | None = None
    web_url: str = ""
    confirm: str = ""  # empty for the check's
    severity_of_finding: bool = False  # which a site may overrule

    @property
    def name(self) -> str:
        return alert_name(self.check.name)

    @property
    def severity(self) -> str:
        return self.labels.get("severity", self.check.severity)

    def rule(self) -> Rule:
        return {
            "alert": self.name,
            "expr": expression(self.expr),
            **({"for": self.wait} if self.wait else {}),
            "labels": {
                "severity": "{{ $labels.severity }}" if self.severity_of_finding else self.severity,
                **self.labels,
            },
            "annotations": {
                "summary": self.summary,
                "description": self.description or self.check.meaning,
                "action": self.action or self.check.action,
                "confirm": self.confirm or command(self.check.confirm),
                "runbook_url": f"{RUNBOOKS}#{self.name.lower()}",
                **({"web_url": self.web_url} if self.web_url else {}),
            },
        }


def on_problem(check: Check, description: str = SEEN, wait: str | None = None) -> Alert:
    """Most have no `for`: whoever raised the problem has waited already."""
    general = "railwatch check" if check in NODE_CHECKS else "railwatch check --cluster CLUSTER_URL"
    return Alert(
        check,
        alerting(f'check="{check.name}"'),
        f"{WHERE}: {literal(check.title)}",
        description,
        ACTION,
        WITHOUT_TEXT,
        wait,
        PART_URL,
        confirmed_by(command(check.confirm) or command(general)),
        severity_of_finding=check in CHECKS,
    )


def alerting(matcher: str) -> str:
    """For 5 minutes after Prometheus restarts, a problem can have two wordings, which would fail the rule."""
    return f"topk by ({IDENTITY}) (1, {ALERTING}{{{matcher}}})"


def confirmed_by(fallback: str | None) -> str:
    """The finding's own command, if it has one."""
    return f"{{{{ with $labels.confirm }}}}{{{{ . }}}}{{{{ else }}}}{fallback}{{{{ end }}}}"
