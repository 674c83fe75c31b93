"""Runs a blocking collector in a thread of its own. A read of sysfs can wait on a driver."""

import asyncio
import contextlib
import queue
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

PROBE_INTERVAL = 1.0

Reading = TypeVar("Reading")


class Threaded(Generic[Reading]):
    """Between reads, `probe` is called every second; an answer that differs from the last asks for a read.

    The thread is a daemon, unlike an executor's, so one that is stuck cannot keep the agent from exiting.
    """

    def __init__(
        self,
        read: Callable[[], Reading],
        probe: Callable[[], object] | None = None,
        close: Callable[[], None] | None = None,
    ) -> None:
        self._read = read
        self._probe = probe
        self._close = close
        self._requests: queue.SimpleQueue[asyncio.Future[Reading] | None] = queue.SimpleQueue()
        self._changed: Callable[[], None] = lambda: None
        self._pending: asyncio.Future[Reading] | None = None

    async def start(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        threading.Thread(target=self._serve, args=(asyncio.get_running_loop(),), daemon=True).start()

    async def read(self) -> Reading:
        if self._pending and not self._pending.done():
            # An earlier read was given up on. Its answer would be as old as the stall, so it is dropped.
            await asyncio.wait([self._pending])
        self._pending = asyncio.get_running_loop().create_future()
        self._pending.add_done_callback(asyncio.Future.exception)  # or asyncio logs one that nobody awaits
        self._requests.put(self._pending)
        return await asyncio.shield(self._pending)

    async def close(self) -> None:
        self._requests.put(None)

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        seen: object = None
        request = self._requests.get()
        with contextlib.suppress(RuntimeError):  # the loop has closed
            while request is not None:
                seen = self._probed() if seen is None else seen
                try:
                    loop.call_soon_threadsafe(request.set_result, self._read())
                except Exception as error:
                    loop.call_soon_threadsafe(request.set_exception, error)
                request, seen = self._watch(seen, lambda: loop.call_soon_threadsafe(self._changed))
        if self._close:
            self._close()

    def _watch(
        self, seen: object, changed: Callable[[], object]
    ) -> tuple[asyncio.Future[Reading] | None, object]:
        """Probe until the next request."""
        while self._probe:
            # On the clock's whole seconds, so that all probes share one wake-up of the processor.
            with contextlib.suppress(queue.Empty):
                return self._requests.get(timeout=PROBE_INTERVAL - time.monotonic() % PROBE_INTERVAL), seen
            before, seen = seen, self._probed()
            if seen != before:
                changed()
        return self._requests.get(), seen

    def _probed(self) -> object:
        try:
            return self._probe() if self._probe else None
        except Exception as error:  # the read that follows reports it
            return type(error)
