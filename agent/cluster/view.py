"""What a scheduler adapter sees of the fleet, and what it may add to the service.

Everything here is used on the event loop's thread. The values are immutable, and stand still between awaits.
"""

from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import msgspec

from ..health.finding import Finding, Status
from ..metrics.model import Metric
from ..placement.cluster.placer import ClusterPlacer
from ..placement.cluster.request import DeclaredJob
from ..protocol import WorkloadAllocation
from ..topology.cluster.model import Fabric
from ..web.routes import Route


class HostView(msgspec.Struct, frozen=True, kw_only=True):
    """A host whose agent has answered, now or earlier."""

    name: str
    fresh: bool  # its agent answers. While it does not, the rest is what it said last
    status: Status  # unknown unless it is fresh
    simulated: bool = False
    findings: tuple[Finding, ...] = ()  # its agent's; their components are ids of its own graph
    blind_spots: tuple[str, ...] = ()
    workloads: tuple[WorkloadAllocation, ...] = ()
    unread: tuple[str, ...] = ()  # values in its documents that this release does not know


class ClusterView(Protocol):
    @property
    def ready(self) -> bool:
        """Every source has had its chance to answer. Nothing should be written to a scheduler before."""

    @property
    def simulated(self) -> bool: ...

    @property
    def revision(self) -> int:
        """Rises whenever anything below has changed, but for load."""

    @property
    def hosts(self) -> Mapping[str, HostView]:
        """By name. A host that has not changed is the same object. One that is not here is unknown."""

    @property
    def fabric(self) -> Fabric:
        """With the cluster's findings marked on it. It also has the hosts that no agent reports."""

    @property
    def fabric_findings(self) -> Sequence[Finding]:
        """What only the cluster can see. Their components are ids of the fabric."""

    @property
    def placer(self) -> ClusterPlacer:
        """For asking: scores, placements, filters. The service keeps it up to date."""

    async def changed(self, revision: int) -> int:
        """Waits until the view is ready and its revision is another, and returns that. Begin with -1."""

    async def settled(self) -> None:
        """Waits until all that has been handed in so far shows in the view."""

    def remember(self, levels: Mapping[str, Mapping[str, str]]) -> None:
        """Group names that were published before: host, then level, then name."""

    def declare(self, source: str, jobs: Iterable[DeclaredJob]) -> None:
        """All the running jobs that one source knows of, in place of those that it gave before."""


class Target(NamedTuple):
    """Where an agent listens."""

    url: str  # http://10.0.0.17:9450
    host: str | None = None  # the node's name, if the source knows it; an agent that gives another is refused


# Yields all of its targets, at first and on every change. If it raises, it is called again after a pause,
# and its last targets stay.
Discovery = Callable[[], AsyncIterator[Collection[Target]]]


class Plugin(NamedTuple):
    """What an adapter adds to the service."""

    routes: Sequence[Route] = ()
    discoveries: Mapping[str, Discovery] = {}  # by a name for logs and metrics
    # Each runs until it is cancelled. One that raises is logged, and started again after a pause.
    tasks: Mapping[str, Callable[[], Coroutine[Any, Any, None]]] = {}
    # Their scopes are `ScopeOf[object, Row]`, whose rows come from the adapter itself.
    metrics: Sequence[Metric] = ()
