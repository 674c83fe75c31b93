"""When collectors are read: all of them at the interval, and one at once when it signals a change."""

import asyncio
import time
from collections.abc import Callable, Collection
from typing import Any

from .collector_runner import CollectorRunner

_LEAST_GAP = 0.5  # between reads for changes, so that an Xid storm or a flapping link costs little


class Sampler:
    """`on_change` is called after a read that no `sample` is waiting for."""

    def __init__(self, runners: list[CollectorRunner[Any]], on_change: Callable[[], None]) -> None:
        self._runners = runners
        self._on_change = on_change
        self._reads: dict[CollectorRunner[Any], asyncio.Task[None]] = {}
        self._watchers: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        for runner in self._runners:
            changed = asyncio.Event()
            await runner.collector.start(changed.set)
            self._watchers.append(asyncio.create_task(self._watch(runner, changed)))

    async def close(self) -> None:
        tasks = [*self._watchers, *self._reads.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.gather(*(runner.collector.close() for runner in self._runners))

    async def sample(self, max_wait: float | None = None, only: Collection[str] | None = None) -> None:
        """Read each collector in turn, since threads that run together spend their time passing the GIL.

        One that takes longer than `max_wait` is left to finish by itself.
        """
        for runner in self._runners:
            if only is not None and runner.name not in only:
                continue
            if max_wait is not None and self._under_way(runner):
                continue
            while under_way := self._under_way(runner):  # a change may begin another as one ends
                await asyncio.wait([under_way])
            _, late = await asyncio.wait([self._begin(runner)], timeout=max_wait)
            for read in late:
                read.add_done_callback(self._finished_late)

    async def _watch(self, runner: CollectorRunner[Any], changed: asyncio.Event) -> None:
        while True:
            await changed.wait()
            # A read that is under way may have begun before the change.
            while under_way := self._under_way(runner):
                await asyncio.wait([under_way])
            changed.clear()
            next_allowed = time.monotonic() + _LEAST_GAP
            await asyncio.wait([self._begin(runner)])
            self._on_change()
            await asyncio.sleep(next_allowed - time.monotonic())

    def _begin(self, runner: CollectorRunner[Any]) -> asyncio.Task[None]:
        read = self._reads[runner] = asyncio.create_task(runner.read())
        return read

    def _under_way(self, runner: CollectorRunner[Any]) -> asyncio.Task[None] | None:
        read = self._reads.get(runner)
        return read if read and not read.done() else None

    def _finished_late(self, read: asyncio.Task[None]) -> None:
        if not read.cancelled():
            self._on_change()
