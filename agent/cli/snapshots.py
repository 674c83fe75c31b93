"""Where a command gets its snapshot."""

import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ...collectors.common.errors import CollectorError
from ..node import state_folder
from ..node.control_messages import AgentView, roots
from ..settings.node import MachineSource, Settings
from ..snapshot import Snapshot
from ..topology.graph import Graph
from .running_agent import NoAgentError, ask_agent
from .terminal import read_input

if TYPE_CHECKING:
    from ..node.node import Node


_log = logging.getLogger(__name__)


def current_snapshot(settings: Settings) -> Snapshot:
    """The running agent's, which knows the node's history and costs the driver nothing; else a fresh one."""
    return agents_snapshot(settings) or fresh_snapshot(settings)


def agents_snapshot(settings: Settings) -> Snapshot | None:
    """None if no agent runs, or if the settings name another machine than the one that it reads."""
    if settings.simulate or settings.replay:
        return None
    try:
        view = ask_agent(settings, "view", AgentView)
    except CollectorError as error:
        _log.log(logging.DEBUG if isinstance(error, NoAgentError) else logging.WARNING, "%s", error)
        return None
    asked = zip(roots(settings), roots(MachineSource()), view.roots, strict=False)
    return view.snapshot if all(root in (default, agents) for root, default, agents in asked) else None


def fresh_snapshot(
    settings: Settings,
    *,
    remember: bool = False,
    then: Callable[["Node"], Awaitable[Snapshot]] | None = None,
    needs_history: bool = False,
) -> Snapshot:
    """Sample the node now, and judge it against its state file, which `remember` brings up to date.

    `then` changes the state, or with `needs_history` the history, and it is an error if that cannot be kept.
    """
    import asyncio

    from ..node.hardware import open_hardware
    from ..node.node import Node
    from ..node.state_file import BorrowedState

    async def sample() -> tuple["Node", Snapshot]:
        async with Node(hardware, state) as node:
            await node.sample_when_open()
            snapshot = await node.settle()
            return node, await then(node) if then else snapshot

    folder = state_folder.locate(settings)
    state = BorrowedState(folder, writable=remember) if folder else None
    with open_hardware(settings) as hardware:
        node, snapshot = asyncio.run(sample())
    # Inside a job the driver numbers the job's GPUs from 0, and that view must not become the node's.
    confined = bool(snapshot.readings.gpus and snapshot.readings.gpus.withheld)
    kept = state is not None and not confined and state.commit()
    if kept and not node.history.commit() and needs_history:
        raise CollectorError("no agent answers and the history cannot be written; check --state-dir")
    if then and confined:
        raise CollectorError("this process cannot open every GPU; run the command outside the job")
    if then and not kept:
        raise CollectorError("no agent answers and the state file cannot be written; check --state-dir")
    return snapshot


def saved_graph(path: Path) -> Graph:
    from ..topology.node.read import MAX_BYTES, read_topology

    return read_topology(*read_input(path, MAX_BYTES))
