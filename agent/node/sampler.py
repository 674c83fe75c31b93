"""When collectors are read: all of them at the interval, and one at once when it has news."""

import asyncio
import time
from collections.abc import Callable, Collection
from typing import Any

from .collector_runner import CollectorRunner

_LEAST_GAP = 0.5  # between reads for news, so that an Xid storm or a flapping link costs little


class Sampler:
    """`on_news` is called after a read that no `sample` is waiting for."""

    def __init__(self, slots: list[CollectorRunner[Any]], on_news: Callable[[], None]) -> None:
        self._slots = slots
        self._on_news = on_news
        self._reads: dict[CollectorRunner[Any], asyncio.Task[None]] = {}
        self._followers: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        for slot in self._slots:
            news = asyncio.Event()
            await slot.collector.start(news.set)
            self._followers.append(asyncio.create_task(self._follow(slot, news)))

    async def close(self) -> None:
        tasks = [*self._followers, *self._reads.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.gather(*(slot.collector.close() for slot in self._slots))

    async def sample(self, patience: float | None = None, only: Collection[str] | None = None) -> None:
        """Read each collector in turn, since threads that run together spend their time passing the GIL.

        One that takes longer than `patience` is left to finish by itself.
        """
        for slot in self._slots:
            if only is not None and slot.name not in only:
                continue
            if patience is not None and self._under_way(slot):
                continue
            while under_way := self._under_way(slot):  # news may begin another as one ends
                await asyncio.wait([under_way])
            _, late = await asyncio.wait([self._begin(slot)], timeout=patience)
            for read in late:
                read.add_done_callback(self._finished_late)

    async def _follow(self, slot: CollectorRunner[Any], news: asyncio.Event) -> None:
        while True:
            await news.wait()
            # A read that is under way may have begun before the news.
            while under_way := self._under_way(slot):
                await asyncio.wait([under_way])
            news.clear()
            next_allowed = time.monotonic() + _LEAST_GAP
            await asyncio.wait([self._begin(slot)])
            self._on_news()
            await asyncio.sleep(next_allowed - time.monotonic())

    def _begin(self, slot: CollectorRunner[Any]) -> asyncio.Task[None]:
        read = self._reads[slot] = asyncio.create_task(slot.read())
        return read

    def _under_way(self, slot: CollectorRunner[Any]) -> asyncio.Task[None] | None:
        read = self._reads.get(slot)
        return read if read and not read.done() else None

    def _finished_late(self, read: asyncio.Task[None]) -> None:
        if not read.cancelled():
            self._on_news()
