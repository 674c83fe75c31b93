"""Alertmanager's routes and inhibitions."""

from collections.abc import Iterable, Iterator

from railwatch.agent.health.engine.check import Check
from railwatch.agent.health.finding import Severity

from . import fabric, silence
from .alert import alert_name
from .outbreak import MEMBER
from .sources import NODE_CHECKS

PAGES, TICKETS, NOBODY = "railwatch-pages", "railwatch-tickets", "railwatch-nobody"

_OURS = 'alertname=~"Railwatch.+"'
_CRITICAL, _WARNING = 'severity="critical"', 'severity="warning"'
_HOST = ["cluster", "host"]

_ROUTE = {
    "matchers": [_OURS],
    "receiver": TICKETS,
    "group_by": ["cluster", "alertname"],
    "group_wait": "5m",
    "group_interval": "1h",
    "repeat_interval": "1d",
    "routes": [
        {"matchers": [f'alertname=~"{MEMBER.name}|{fabric.BEHIND.name}"'], "receiver": NOBODY},
        {
            "matchers": [_CRITICAL],
            "receiver": PAGES,
            "group_by": [*_HOST, "drill"],
            "group_wait": "30s",  # time for a cause, or an outbreak, to catch up with its first sign
            "group_interval": "5m",
            "repeat_interval": "12h",
            "routes": [{"matchers": ['host=""'], "group_by": ["cluster", "check", "component", "outbreak"]}],
        },
    ],
}


def _named(checks: Iterable[str]) -> str:
    return f'alertname=~"{"|".join(sorted(set(map(alert_name, checks))))}"'


def _inhibition(source: list[str], target: list[str], equal: list[str]) -> dict[str, list[str]]:
    """A drill never holds back a real alert."""
    return {"source_matchers": source, "target_matchers": target, "equal": [*equal, "drill"]}


def _of_check(check: Check) -> Iterator[dict[str, list[str]]]:
    """An agent leaves out consequences by itself. These catch one that was scraped before its cause."""
    source = f'alertname="{alert_name(check.name)}"'
    never_a_page = [_WARNING] if check.severity is Severity.WARNING else []
    if check.inhibits:
        consequences = [_named(check.inhibits), *never_a_page]
        yield _inhibition([source], consequences, [*_HOST, "device"])
        yield _inhibition([source, 'device="node"'], consequences, _HOST)
    if check.inhibits_elsewhere:
        yield _inhibition([source], [_named(check.inhibits_elsewhere), *never_a_page], _HOST)


_UNREACHABLE = _named([silence.UNREACHABLE.name])

CONFIGURATION = {
    "route": {"receiver": TICKETS, "routes": [_ROUTE]},
    "receivers": [{"name": name} for name in (PAGES, TICKETS, NOBODY)],
    "inhibit_rules": [
        _inhibition([f'alertname="{MEMBER.name}"'], [_OURS, _CRITICAL], [*_HOST, "check"]),
        _inhibition(
            [f'alertname="{fabric.BEHIND.name}"'], [_named(fabric.OF_STRANDED_ADAPTER)], [*_HOST, "device"]
        ),
        _inhibition([_named([silence.IDLE_UNREACHABLE.name])], [_named(fabric.WAITS)], _HOST),
        _inhibition([_UNREACHABLE], [_OURS, _WARNING], _HOST),
        *(rule for check in NODE_CHECKS for rule in _of_check(check)),
    ],
}
