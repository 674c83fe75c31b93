"""Alertmanager's routes and inhibitions.

A service leaves out the consequences of a fault by itself, so only what spans services is inhibited here.
"""

import re
from collections.abc import Iterable
from typing import Any

from railwatch.agent.health.cluster.host_findings import OF_STRANDED_ADAPTER

from . import fabric, jobs, silence
from .alert import alert_name
from .outbreak import MEMBER

PAGES, TICKETS, JOBS, NOBODY = "railwatch-pages", "railwatch-tickets", "railwatch-jobs", "railwatch-nobody"

_OURS = 'alertname=~"Railwatch.+"'
_CRITICAL, _WARNING = 'severity="critical"', 'severity="warning"'
_HOST = ["cluster", "host"]


def _named(*checks: str) -> str:
    return f'alertname=~"{"|".join(sorted(map(alert_name, checks)))}"'


_ROUTE = {
    "matchers": [_OURS],
    "receiver": TICKETS,
    "group_by": ["cluster", "alertname"],
    "group_wait": "5m",
    "group_interval": "1h",
    "repeat_interval": "1d",
    "routes": [
        {"matchers": [_named(MEMBER.check.name, fabric.BEHIND.check.name)], "receiver": NOBODY},
        {
            "matchers": [f'check=~"{jobs.CHECKS}"'],
            "receiver": JOBS,
            "group_by": [*_HOST, "workload"],
            "group_wait": "30s",
            "group_interval": "5m",
            "repeat_interval": "4h",
        },
        {
            "matchers": [_CRITICAL],
            "receiver": PAGES,
            "group_by": [*_HOST, "drill"],
            "group_wait": "30s",  # time for a cause, or an outbreak, to catch up with its first sign
            "group_interval": "5m",
            "repeat_interval": "12h",
            "routes": [
                # A pager merges a group's notifications, so in the host's group an acknowledged fault
                # would swallow the node's death.
                {"matchers": [_named(silence.UNREACHABLE.name)], "group_by": [*_HOST, "alertname"]},
                {"matchers": ['host=""'], "group_by": ["cluster", "check", "component", "outbreak"]},
            ],
        },
    ],
}


def _inhibition(source: str, target: list[str], equal: Iterable[str] = ()) -> dict[str, list[str]]:
    """A drill never holds back a real alert."""
    return {
        "source_matchers": [_named(source)],
        "target_matchers": target,
        "equal": [*_HOST, *equal, "drill"],
    }


_INHIBITIONS = [
    _inhibition(MEMBER.check.name, [_OURS, _CRITICAL], ["check"]),
    _inhibition(fabric.BEHIND.check.name, [_named(*OF_STRANDED_ADAPTER)], ["device"]),
    _inhibition(silence.IDLE_UNREACHABLE.name, [_named(*fabric.WAITS)]),
    _inhibition(silence.UNREACHABLE.name, [_OURS, _WARNING]),
]

CONFIGURATION = {
    "route": {"receiver": TICKETS, "routes": [_ROUTE]},
    "receivers": [{"name": name} for name in (PAGES, TICKETS, JOBS, NOBODY)],
    "inhibit_rules": _INHIBITIONS,
}

_OPERATOR_KEYS = {
    "group_by": "groupBy",
    "group_wait": "groupWait",
    "group_interval": "groupInterval",
    "repeat_interval": "repeatInterval",
    "source_matchers": "sourceMatch",
    "target_matchers": "targetMatch",
}


def for_operator() -> dict[str, Any]:
    """The spec of the Prometheus Operator's AlertmanagerConfig."""
    return {
        "route": _translated(_ROUTE),
        "receivers": CONFIGURATION["receivers"],
        "inhibitRules": list(map(_translated, _INHIBITIONS)),
    }


def _translated(section: dict[str, Any]) -> dict[str, Any]:
    result = {}
    for key, value in section.items():
        each = _matcher if key.endswith("matchers") else _translated if key == "routes" else None
        result[_OPERATOR_KEYS.get(key, key)] = list(map(each, value)) if each else value
    return result


def _matcher(text: str) -> dict[str, str]:
    name, kind, value = re.findall(r'(\w+)(=~?)"(.*)"', text)[0]
    return {"name": name, "matchType": kind, "value": value}
