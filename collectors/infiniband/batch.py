"""Runs jobs that may block, so that a slow one holds up neither the others nor the caller."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait

from ..common.clock import Clock
from ..threads import Threads

_TICK = 0.02
_MOST_THREADS = 16


def run_batch(jobs: Iterable[Callable[[], None]], clock: Clock, timeout: float) -> None:
    """At the timeout, jobs that have begun are left to finish by themselves, and the rest are dropped.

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

    threads = Threads("infiniband", _MOST_THREADS)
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
