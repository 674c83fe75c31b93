"""An alert: a row in the form of a check, and the expression that raises it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from railwatch.agent.cli.export import RUNBOOKS
from railwatch.agent.health.engine.check import Area, Check, Effect
from railwatch.agent.health.finding import Severity

from ..rules import PROBLEM, Rule, expression
from .sources import CHECKS
from .templates import literal

WHERE = (
    "{{ if $labels.drill }}DRILL: {{ end }}{{ with $labels.host }}{{ . }} {{ end }}{{ $labels.component }}"
)
SEEN = "{{ $labels.summary }}{{ with $labels.workloads }}\nJobs hurt: {{ . }}{{ end }}"
ACTION = "{{ $labels.action }}"
# Prometheus drops a label that a rule sets to nothing, yet shows the annotations what it held.
WITHOUT_TEXT = dict.fromkeys(("summary", "action", "workloads"), "")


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
                "confirm": literal(self.check.confirm),
                "runbook_url": f"{RUNBOOKS}#{self.name.lower()}",
            },
        }


def on_problem(check: Check, description: str = SEEN, wait: str | None = None) -> Alert:
    """Most have no `for`: whoever raised the problem has waited already."""
    selector = f'{PROBLEM}{{check="{check.name}"}}'
    summary = f"{WHERE}: {literal(check.title)}"
    of_a_service = check in CHECKS
    return Alert(check, selector, summary, description, ACTION, WITHOUT_TEXT, wait, of_a_service)
