"""A host as the cluster service sees it, and what an adapter adds to the service."""

from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from ..health.finding import AcceptedFault, Finding, Status
from ..health.maintenance import Maintenance
from ..protocol import WorkloadAllocation
from ..web.routes import Route
from .schedulers.action_log import ActionLog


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
    accepted: tuple[AcceptedFault, ...] = ()
    maintenance: Maintenance | None = None  # an operator's, else a scheduler's; it holds while not fresh


class SchedulerNode(NamedTuple):
    """What a scheduler says of a host. A drain or taint of railwatch's own is not maintenance."""

    maintenance: Maintenance | None = None
    unavailable: str = ""  # why it takes no job now: drained, down, reserved, allocated
    name: str = ""  # the scheduler's name for it, where that is not the host's


# Yields the URLs of all of its agents, at first and on every change. If it raises, it is called again
# after a pause, and its last list stays.
Discovery = Callable[[], AsyncIterator[Collection[str]]]

Task = Callable[[], Coroutine[Any, Any, None]]


class Plugin(NamedTuple):
    """What an adapter adds to the service."""

    routes: Sequence[Route] = ()
    discoveries: Mapping[str, Discovery] = {}  # by a name for logs and metrics
    # Each runs until it is cancelled. One that raises is logged, and started again after a pause.
    tasks: Mapping[str, Task] = {}
    action_log: ActionLog | None = None  # which its metrics are read from
