"""Ties `railwatch verify` to this node: its agent or its hardware, its history, and signals."""

import asyncio
import contextlib
import fcntl
import logging
import os
import signal
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path

import click

from ...collectors.common.errors import CollectorError
from ..health.verification import Verification
from ..node import state_folder
from ..node.assembly import thresholds_of
from ..node.hardware import open_hardware
from ..node.node import Node
from ..node.state_file import BorrowedState
from ..node.verify.judge import Standards
from ..node.verify.plan import Request, plan
from ..node.verify.programs import Programs
from ..node.verify.runner import Runner, Sample
from ..node.verify.watch import Watch
from ..settings.node import Settings
from ..snapshot import Origin, Snapshot
from .node_history import past_verifications, record
from .snapshots import agents_snapshot
from .terminal import plain

_PAST_RUNS = 50
_LOCK_NAME = "verify.lock"
_log = logging.getLogger(__name__)


def verify_node(
    settings: Settings,
    request: Request,
    folders: Sequence[Path],
    timeout: float,
    expected: Mapping[str, float],
) -> Verification:
    async def run() -> Verification:
        task = asyncio.current_task()
        assert task
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        async with _samples(settings) as (first, sample):
            simulated = first.origin is not Origin.LIVE
            # The real tools would load the real machine, which may be busy while the simulated one is idle.
            programs = Programs([*folders, *([] if simulated else os.get_exec_path())], timeout)
            past = [each for each in _past(settings) if each.simulated == simulated]
            off = frozenset(name for name, level in settings.check if level == "off")
            runner = Runner(
                sample, Watch(first, thresholds_of(settings), off), Standards(expected, past), _progress
            )
            return await runner.run(first, plan(request, programs, first.graph))

    try:
        with _locked(settings):
            return asyncio.run(run())
    except asyncio.CancelledError:
        raise CollectorError("interrupted; the tools are stopped, and nothing is recorded") from None


def keep(settings: Settings, result: Verification) -> None:
    """A pass that was not recorded would return no node to service, so that is an error."""
    if state_folder.locate(settings):
        try:
            record(settings, result)
        except CollectorError as error:
            if result.passed:
                raise CollectorError(f"the result is not recorded: {error}") from None
            _log.warning("the result is not recorded: %s", error)


def _past(settings: Settings) -> Sequence[Verification]:
    try:
        return past_verifications(settings, _PAST_RUNS) if state_folder.locate(settings) else ()
    except CollectorError as error:
        _log.warning("cannot read the node's earlier results: %s", error)
        return ()


def _progress(words: str) -> None:
    with contextlib.suppress(OSError):  # a terminal that has gone
        click.echo(plain(words), err=True)


@contextlib.asynccontextmanager
async def _samples(settings: Settings) -> AsyncIterator[tuple[Snapshot, Sample]]:
    """The running agent's, which has the privileges and the node's history; else this process's own."""

    async def from_agent() -> Snapshot:
        if snapshot := await asyncio.to_thread(agents_snapshot, settings):
            return snapshot
        raise CollectorError("the agent stopped answering, so the node was not monitored to the end")

    if first := await asyncio.to_thread(agents_snapshot, settings):
        yield first, from_agent
        return
    folder = state_folder.locate(settings)
    with open_hardware(settings, simulated_load="idle") as hardware:
        async with Node(hardware, BorrowedState(folder, writable=False) if folder else None) as node:

            async def own() -> Snapshot:
                await node.sample()
                return await node.settle()

            await node.sample_when_open()
            yield await node.settle(), own


@contextlib.contextmanager
def _locked(settings: Settings) -> Iterator[None]:
    """Two tests at once would each find the node slow."""
    with contextlib.ExitStack() as stack:
        if folder := state_folder.locate(settings):
            try:
                folder.mkdir(parents=True, exist_ok=True)
                fcntl.flock(
                    stack.enter_context((folder / _LOCK_NAME).open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB
                )
            except BlockingIOError:
                raise CollectorError("another railwatch verify is running on this node") from None
            except OSError as error:  # a pod may be given the directory read-only, for the agent's socket
                _log.debug("cannot lock %s: %s", folder, error)
        yield
