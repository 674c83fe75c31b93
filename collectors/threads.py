"""Like asyncio.to_thread, but calls that never return neither pile up nor hold up the exit."""

import asyncio
import contextlib
import queue
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, TypeVar

from .common.clock import Clock
from .common.errors import CollectorError

_T = TypeVar("_T")

_TICK = 0.02
_MOST_THREADS = 16  # for one batch

_Job = tuple[Callable[[], Any], Future[Any]]
# The inbox of a thread that waits for work. Starting one costs more than the ports' watch each second.
_spare: list[queue.SimpleQueue[_Job]] = []


class StuckError(CollectorError):
    """Earlier calls have not returned, so no more are made."""


class Threads:
    def __init__(self, most: int = 1) -> None:
        self._most = most
        self._calls: list[Future[Any]] = []

    @property
    def idle(self) -> bool:
        return all(call.done() for call in self._calls)

    def run(self, work: Callable[[], _T]) -> Awaitable[_T]:
        return asyncio.wrap_future(self.submit(work))

    def submit(self, work: Callable[[], _T]) -> Future[_T]:
        """Call it from one thread alone."""
        running = [call for call in self._calls if not call.done()]
        if len(running) >= self._most:
            raise StuckError("an earlier call has not returned")
        outcome = _in_thread(work)
        self._calls = [*running, outcome]
        return outcome


def _in_thread(work: Callable[[], _T]) -> Future[_T]:
    outcome: Future[_T] = Future()
    outcome.set_running_or_notify_cancel()
    try:
        inbox = _spare.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        try:
            threading.Thread(target=_serve, args=(inbox,), daemon=True).start()
        except RuntimeError as error:  # at the limit on processes, which may pass
            raise CollectorError(f"cannot start a thread: {error}") from error
    inbox.put((work, outcome))
    return outcome


def _serve(inbox: queue.SimpleQueue[_Job]) -> None:
    stays = True
    while stays:
        work, outcome = inbox.get()
        try:
            finish = partial(outcome.set_result, work())
        except Exception as error:
            finish = partial(outcome.set_exception, error)
        if stays := not _spare:
            _spare.append(inbox)  # first, since whoever waits may ask again at once
        finish()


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

    workers: list[Future[None]] = []
    try:
        while timeout > 0 and (waiting or not all(worker.done() for worker in workers)):
            more = min(len(workers) or 1, len(waiting), _MOST_THREADS - len(workers))
            workers += [_in_thread(work) for _ in range(more)]
            began = clock.monotonic()
            wait(workers, _TICK)
            timeout -= min(clock.monotonic() - began, _TICK)  # being starved or stopped is our own trouble
    finally:
        waiting.clear()
    for worker in workers:
        if worker.done():
            worker.result()
