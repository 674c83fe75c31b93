"""Runs a blocking collector in a thread of its own. A read of sysfs can wait on a driver."""

import asyncio
import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from .watch import Watch

Reading = TypeVar("Reading")


class Threaded(Generic[Reading]):
    """Between reads, `probe` is called every second; an answer that differs from the last asks for a read.

    `is_quiet` saves that: it says, from the thread of `watch`, that a probe would find nothing new.
    The thread is a daemon, unlike an executor's, so one that is stuck cannot keep the agent from exiting.
    """

    def __init__(
        self,
        read: Callable[[], Reading],
        probe: Callable[[], object] | None = None,
        close: Callable[[], None] | None = None,
        *,
        is_quiet: Callable[[], bool] = lambda: False,
        watch: Watch | None = None,
    ) -> None:
        self._read = read
        self._probe = probe
        self._close = close
        self._is_quiet = is_quiet
        self._watch = watch or Watch()
        self._wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._request: deque[asyncio.Future[Reading]] = deque(maxlen=1)  # none pile up behind a stuck read
        self._probe_due = self._closed = False
        self._seen: object = None

    async def start(self, changed: Callable[[], None]) -> None:
        threading.Thread(target=self._serve, args=(asyncio.get_running_loop(), changed), daemon=True).start()
        if self._probe:
            self._watch.add(self._is_quiet, self._ask_for_probe)

    async def read(self) -> Reading:
        """The answer to a read that was given up on would be as old as the stall, so it is dropped."""
        request: asyncio.Future[Reading] = asyncio.get_running_loop().create_future()
        self._request.append(request)
        self._wake()
        return await request

    async def close(self) -> None:
        self._watch.remove(self._ask_for_probe)
        self._closed = True
        self._wake()

    def _ask_for_probe(self) -> None:
        self._probe_due = True
        self._wake()

    def _wake(self) -> None:
        if self._wake_ups.empty():
            self._wake_ups.put(None)

    def _serve(self, loop: asyncio.AbstractEventLoop, changed: Callable[[], None]) -> None:
        has_read = False
        with contextlib.suppress(RuntimeError):  # the loop has closed
            while not self._closed:
                self._wake_ups.get()
                if self._request:
                    self._answer(loop, self._request.pop())
                    has_read = True
                if self._probe_due and has_read and not self._closed:
                    self._probe_due = False
                    before, self._seen = self._seen, self._probed()
                    if self._seen != before:
                        loop.call_soon_threadsafe(changed)
        if self._close:
            self._close()

    def _answer(self, loop: asyncio.AbstractEventLoop, request: asyncio.Future[Reading]) -> None:
        if self._seen is None:
            self._seen = self._probed()
        try:
            loop.call_soon_threadsafe(_finish, request, request.set_result, self._read())
        except Exception as error:
            loop.call_soon_threadsafe(_finish, request, request.set_exception, error)

    def _probed(self) -> object:
        try:
            return self._probe() if self._probe else None
        except Exception as error:  # the read that follows reports it
            return type(error)


def _finish(request: asyncio.Future[Any], give: Callable[[Any], None], outcome: object) -> None:
    if not request.cancelled():
        give(outcome)
