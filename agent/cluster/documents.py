"""The cluster service's own JSON documents."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from ..health.finding import AcceptedFault, Finding, Report, Severity, Status, worst_status
from ..health.maintenance import Maintenance
from ..metrics.cluster.snapshot import AgentStatus, SourceStatus
from ..placement.cluster.request import DeclaredJob
from ..topology.cluster.model import host_of
from ..topology.graph import Load

if TYPE_CHECKING:  # the commands read these documents, and import no server
    from .view import HostView

MAX_REQUEST_BYTES = 1 << 20  # room to name every host


class FleetFinding(Finding, frozen=True, kw_only=True):
    host: Annotated[str | None, Meta(description="Null for a switch, or a link between switches.")]
    scope: Annotated[
        Literal["host", "fabric"],
        Meta(description="The graph that has the component: the host's or the fabric."),
    ]
    stale: Annotated[bool, Meta(description="Its agent has since fallen silent.")] = False


class HostReadmission(Struct, frozen=True, kw_only=True):
    probation_until: Annotated[
        float | None, Meta(description="Until then it ranks last among equal hosts.")
    ] = None
    repeat_offender: Annotated[
        str | None, Meta(description="Why it stays excluded until a person readmits it.")
    ] = None
    verify: Annotated[
        str | None, Meta(description="Why a drain or taint of railwatch's waits for `railwatch verify`.")
    ] = None


class FleetReport(Struct, frozen=True, kw_only=True):
    """Every agent's findings, and those that only the cluster can see."""

    schema: int = 1
    simulated: bool = False
    status: Status
    findings: tuple[FleetFinding, ...]  # the critical ones first
    unknown_hosts: tuple[str, ...]
    blind_spots: tuple[str, ...]
    maintenance: dict[str, Maintenance] = {}  # by host
    accepted: dict[str, tuple[AcceptedFault, ...]] = {}


class HostSummary(Struct, frozen=True, kw_only=True):
    host: str
    status: Status
    fresh: Annotated[bool, Meta(description="Its agent answers. Else the rest is what it said last.")] = True
    checks: Annotated[tuple[str, ...], Meta(description="Of its findings.")] = ()
    workloads: tuple[str, ...] = ()
    maintenance: Maintenance | None = None
    accepted: tuple[AcceptedFault, ...] = ()
    readmission: HostReadmission | None = None


class Hosts(Struct, frozen=True, kw_only=True):
    schema: int = 1
    simulated: bool = False
    hosts: tuple[HostSummary, ...]


class Agents(Struct, frozen=True, kw_only=True):
    """The state of each agent, and of each source of agents or of the fabric, as this replica sees it."""

    schema: int = 1
    ready: bool
    agents: Sequence[AgentStatus]
    sources: Sequence[SourceStatus]


class FleetLoads(Struct, frozen=True, kw_only=True):
    """Traffic by the id of a host's cable or a link between switches, as it was last measured."""

    schema: int = 1
    simulated: bool = False
    edges: dict[str, Load]


class Jobs(Struct, frozen=True, kw_only=True):
    """The running jobs whose needs this replica knows, from any source."""

    schema: int = 1
    jobs: Sequence[DeclaredJob]


def fleet_report(
    hosts: Mapping[str, "HostView"], fabric_findings: Sequence[Finding], blind_spots: Sequence[str]
) -> FleetReport:
    statuses = {host.status for host in hosts.values()} | {Status(each.severity) for each in fabric_findings}
    if blind_spots or not hosts:
        statuses.add(Status.UNKNOWN)
    return FleetReport(
        simulated=any(host.simulated for host in hosts.values()),
        status=worst_status(statuses),
        findings=tuple(sorted(_findings(hosts.values(), fabric_findings), key=_urgency)),
        unknown_hosts=tuple(sorted(name for name, host in hosts.items() if host.status is Status.UNKNOWN)),
        blind_spots=tuple(blind_spots),
        maintenance={name: host.maintenance for name, host in sorted(hosts.items()) if host.maintenance},
        accepted={name: host.accepted for name, host in sorted(hosts.items()) if host.accepted},
    )


def host_report(host: "HostView") -> Report:
    silent = () if host.fresh else ("its agent is silent; these are the findings that it gave last",)
    return Report(
        host=host.name,
        simulated=host.simulated,
        status=host.status,
        findings=host.findings,
        blind_spots=(*silent, *host.blind_spots),
        maintenance=host.maintenance,
        accepted=host.accepted,
    )


def _findings(hosts: Iterable["HostView"], fabric_findings: Iterable[Finding]) -> Iterator[FleetFinding]:
    for finding in fabric_findings:
        yield FleetFinding(**asdict(finding), host=host_of(finding.component), scope="fabric")
    for host in hosts:
        for finding in host.findings:
            yield FleetFinding(**asdict(finding), host=host.name, scope="host", stale=not host.fresh)


def _urgency(finding: FleetFinding) -> tuple[object, ...]:
    """A switch comes before the hosts whose ports it took down."""
    return finding.severity is not Severity.CRITICAL, finding.host or "", finding.component, finding.check
