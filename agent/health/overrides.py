"""A site's overrides of the checks: `--check NAME=off|warning|critical`."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from ...collectors.common.errors import InputError
from ..settings.loading import nearest
from .cluster.checks import FABRIC_CHECKS
from .engine.check import Check
from .finding import Severity
from .jobs.checks import JOB_CHECKS
from .node.checks import CHECKS

OFF = "off"


def overridden(table: Mapping[str, Check], overrides: Iterable[tuple[str, str]]) -> Mapping[str, Check]:
    """The table less the checks that are off, and with the given severities."""
    given = dict(overrides)
    if unknown := sorted(given.keys() - table.keys() - JOB_CHECKS.keys()):
        raise InputError(f"--check: {_why_unknown(unknown[0], table)}")
    paged = {name for name, level in given.items() if level == Severity.CRITICAL}
    checks = {}
    for name, check in table.items():
        if given.get(name) == OFF:
            continue
        severity = Severity(given.get(name, check.severity))
        # A warning must not hide what the site has asked to be paged for.
        kept = paged if severity is Severity.WARNING else set()
        checks[name] = replace(
            check,
            severity=severity,
            inhibits=tuple(each for each in check.inhibits if each not in kept),
            inhibits_elsewhere=tuple(each for each in check.inhibits_elsewhere if each not in kept),
        )
    return checks


def job_checks(overrides: Iterable[tuple[str, str]]) -> Mapping[str, Check]:
    """Either service has these beside its own table."""
    return overridden(JOB_CHECKS, (each for each in overrides if each[0] in JOB_CHECKS))


def _why_unknown(name: str, table: Mapping[str, Check]) -> str:
    if name in CHECKS:
        return f"{name} is a check of the agent; set it there"
    if name in FABRIC_CHECKS:
        return f"{name} is a check of the cluster service; set it there"
    return f"there is no check {name!r}; did you mean {nearest(name, [*table, *JOB_CHECKS])!r}?"
