"""Like asyncio.to_thread, but calls that never return neither pile up nor hold up the exit."""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future, wait
from typing import TypeVar

from .common.clock import Clock
from .common.errors import CollectorError

_T = TypeVar("_T")

_TICK = 0.02
_MOST_THREADS = 16  # for one batch


class StuckError(CollectorError):
    """Earlier calls have not returned, so no more are made."""


class Threads:
    def __init__(self, name: str, most: int = 1) -> None:
        self._name = name
        self._most = most
        self._running: set[object] = set()

    @property
    def idle(self) -> bool:
        return not self._running

    def run(self, work: Callable[[], _T]) -> Awaitable[_T]:
        return asyncio.wrap_future(self.submit(work))

    def submit(self, work: Callable[[], _T]) -> Future[_T]:
        """Call it from one thread alone."""
        if len(self._running) >= self._most:
            raise StuckError("an earlier call has not returned")
        outcome: Future[_T] = Future()
        outcome.set_running_or_notify_cancel()
        self._running.add(outcome)
        try:
            threading.Thread(target=self._work, args=(work, outcome), name=self._name, daemon=True).start()
        except RuntimeError as error:  # at the limit on processes, which may pass
            self._running.discard(outcome)
            raise CollectorError(f"cannot start a thread: {error}") from error
        return outcome

    def _work(self, work: Callable[[], _T], outcome: Future[_T]) -> None:
        try:
            try:
                value = work()
            finally:
                self._running.discard(outcome)  # first, since whoever waits may ask again at once
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(value)


def run_batch(jobs: Iterable[Callable[[], None]], clock: Clock, timeout: float) -> None:
    """Run jobs that may block, so that a slow one holds up neither the others nor the caller.

    At the timeout, jobs that have begun are left to finish by themselves, and the rest are dropped.
    One thread serves while jobs are quick, since threads that run together spend their time passing the GIL.
    """
    waiting = deque(jobs)

    def work() -> None:
        while job := take():
            job()

    def take() -> Callable[[], None] | None:
        with contextlib.suppress(IndexError):
            return waiting.popleft()
        return None

    threads = Threads("batch", _MOST_THREADS)
    workers: list[Future[None]] = []
    try:
        while timeout > 0 and (waiting or not threads.idle):
            more = min(len(workers) or 1, len(waiting), _MOST_THREADS - len(workers))
            workers += [threads.submit(work) for _ in range(more)]
            began = clock.monotonic()
            wait(workers, _TICK)
            timeout -= min(clock.monotonic() - began, _TICK)  # being starved or stopped is our own trouble
    finally:
        waiting.clear()
    for worker in workers:
        if worker.done():
            worker.result()
