"""The state of the cluster service at one time: what its metrics are taken from."""

from collections.abc import Mapping, Sequence
from enum import StrEnum

from msgspec import Struct

from ...health.cluster.causes import Stranded
from ...health.finding import Finding, Status
from ...health.jobs.fleet import JobsView
from ...health.maintenance import Maintenance
from ...history.query import Reliability
from ...placement.cluster.document import NodeScore
from ...snapshot import AgentUsage
from ...topology.cluster.model import Fabric
from ...topology.graph import Load


class AgentState(StrEnum):
    PENDING = "pending"  # not asked yet
    UP = "up"
    SILENT = "silent"  # it cannot be reached, or does not answer in time
    REFUSED = "refused"  # it answers, with invalid documents


class AgentStatus(Struct, frozen=True, kw_only=True, gc=False):
    url: str
    host: str | None  # None until it is known
    state: AgentState
    since: float  # Unix time
    detail: str = ""


class SourceStatus(Struct, frozen=True, kw_only=True):
    """A list of agents, or a source of the fabric. One that fails keeps what it gave last."""

    name: str
    up: bool | None = None  # None until it has been tried
    last_success: float | None = None
    detail: str = ""


class ClusterSnapshot(Struct, frozen=True, kw_only=True):
    ready: bool
    simulated: bool
    agents: Sequence[AgentStatus]
    sources: Sequence[SourceStatus]
    statuses: Sequence[Status]  # of every host that an agent has reported
    scores: Sequence[NodeScore]
    fabric: Fabric
    link_loads: Mapping[str, Load]  # by the id of a link between switches
    findings: Sequence[Finding]  # the cluster's own
    stranded: Sequence[Stranded]
    usage: AgentUsage
    reliability: Reliability = Reliability()
    history_saved: bool | None = None
    host_findings: Mapping[str, Sequence[Finding]] = {}  # the agents', by host
    jobs: JobsView = JobsView()
    time: float = 0
    maintenance: Mapping[str, Maintenance] = {}  # by host
