"""A worker's threads, which make the calls that may never return."""

import queue
import signal
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")


def start_thread(target: Callable[[], object]) -> threading.Thread:
    """Start a thread that leaves signals to the main one, so that none interrupts a driver call."""

    def run() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        target()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


class DeviceThread(Generic[Result]):
    """Runs one device's jobs. It takes no job while it has one, so a hang costs one thread for good."""

    def __init__(self, on_late_return: Callable[[], None]) -> None:
        self.busy = False  # it has a job whose outcome `finish` has yet to give
        self.overdue = False  # and `finish` has timed out on it
        self._on_late_return = on_late_return
        self._jobs: list[Callable[[], Result]] = []  # the one that no thread has begun
        self._outcomes: queue.SimpleQueue[Result | Exception] = queue.SimpleQueue()

    @property
    def returned_late(self) -> bool:
        return self.overdue and not self._outcomes.empty()

    def start(self, job: Callable[[], Result]) -> None:
        """Take the job, unless it is busy. It begins in a `SharedThread`, or else at `finish`."""
        if not self.busy:
            self.busy = True
            self._jobs.append(job)

    def finish(self, until: float) -> Result:
        """Return or raise what the job did, however late, or raise `TimeoutError`. It waits only once."""
        self.run_apart()
        try:
            outcome = self._outcomes.get(not self.overdue, max(until - time.monotonic(), 0))
        except queue.Empty:
            self.overdue = True
            if self._outcomes.empty():
                raise TimeoutError from None
            outcome = self._outcomes.get()
        self.busy = self.overdue = False
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def run_apart(self) -> None:
        if self._jobs:
            start_thread(self.run_here)

    def run_here(self) -> None:
        try:
            job = self._jobs.pop()
        except IndexError:  # another thread came first
            return
        try:
            self._outcomes.put(job())
        except Exception as error:
            self._outcomes.put(error)
        if self.overdue:
            self._on_late_return()


class SharedThread:
    """Runs many devices' jobs in turn. Waking a thread for each would cost more than their calls do."""

    def __init__(self) -> None:
        self._rounds: queue.SimpleQueue[Sequence[DeviceThread[Any]]] = queue.SimpleQueue()
        self._working = threading.Lock()
        start_thread(self._work)

    def run(self, devices: Sequence[DeviceThread[Any]], seconds: float) -> None:
        """A job that it has not begun within `seconds` gets a thread of its own."""
        if self._working.acquire(blocking=False):
            self._rounds.put(devices)
            if self._working.acquire(timeout=seconds):
                self._working.release()
                return
        for device in devices:
            device.run_apart()

    def _work(self) -> None:
        while True:
            for device in self._rounds.get():
                device.run_here()
            self._working.release()
