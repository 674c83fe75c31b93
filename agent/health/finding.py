"""A finding, and the `findings` document.

Nothing here holds a running number, so the document is equal from sample to sample while the faults are.
"""

from collections.abc import Collection, Iterable
from enum import StrEnum

import msgspec

from ..common.dates import UnixTime
from .maintenance import Maintenance

SCHEMA = 1


class Severity(StrEnum):
    WARNING = "warning"  # can wait for working hours
    CRITICAL = "critical"  # jobs are failing or crawling now


class Status(StrEnum):
    """From best to worst. What cannot be seen may be critical, so unknown outranks a warning."""

    OK = "ok"
    WARNING = "warning"
    UNKNOWN = "unknown"
    CRITICAL = "critical"


def worst_status(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=list(Status).index)


class Drill(StrEnum):
    ADVISORY = "advisory"  # it pages and lowers scores, but leaves the node's status as it is
    ENFORCED = "enforced"  # schedulers take it for real


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """No two findings of a report have the same check and component."""

    check: str
    severity: Severity
    component: str  # the id of a vertex or an edge of the graph
    device: str  # the id of the GPU, adapter, NVSwitch or PCIe switch that it is about, or `node`
    summary: str
    action: str
    since: float  # Unix time
    workloads: tuple[str, ...] = ()
    drill: Drill | None = None  # None for a real fault
    reason: str | None = None  # which of the check's causes it is
    observed: float | str | None = None
    expected: float | str | None = None
    unit: str | None = None  # of both
    fingerprint: str | None = None  # the same for as long as the fault is, however it is worded
    part: str | None = None  # the component in a technician's words; of a cable, its near end
    serial: str | None = None  # of the part: a GPU's serial number, or failing that its UUID; else a GUID
    peer: str | None = None  # a cable's far end, by name and port: "leaf-3 port 17"
    confirm: str | None = None  # a shell command that shows the fault

    @property
    def key(self) -> tuple[str, str]:
        return self.check, self.component


class AcceptedFault(msgspec.Struct, frozen=True, kw_only=True):
    """A fault that a person has accepted. It does not page, and its part still scores lower."""

    check: str
    component: str
    device: str
    summary: str
    reason: str = ""  # the person's
    since: UnixTime | None = None  # of the acceptance, unless a version 1 state file held it
    until: UnixTime | None = None


class Report(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    host: str = ""
    simulated: bool = False
    status: Status = Status.UNKNOWN
    findings: tuple[Finding, ...] = ()  # the critical ones first
    blind_spots: tuple[str, ...] = ()  # what could not be checked, and why
    maintenance: Maintenance | None = None
    accepted: tuple[AcceptedFault, ...] = ()
    booting: bool = False  # something that a job needs has yet to come up, and `boot_grace` has not passed


class LoggedEvents(msgspec.Struct, frozen=True, kw_only=True):
    """All events of one kind, code and device."""

    kind: str
    code: str
    address: str
    count: int
    first: float | None  # Unix time, where the log says
    last: float | None
    message: str  # of the last


class PostMortem(Report, frozen=True, kw_only=True):
    """The report of `railwatch check --kernel-log`."""

    events: tuple[LoggedEvents, ...] = ()


def status_of(findings: Collection[Finding], *, blind: bool) -> Status:
    if any(finding.severity is Severity.CRITICAL for finding in findings):
        return Status.CRITICAL
    return Status.UNKNOWN if blind else Status.WARNING if findings else Status.OK
