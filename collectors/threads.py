"""Like asyncio.to_thread, but calls that never return neither pile up nor hold up the exit."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

from .common.errors import CollectorError

_T = TypeVar("_T")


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
