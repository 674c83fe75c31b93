"""A worker's threads, which make the calls that may never return."""

import queue
import signal
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

Result = TypeVar("Result")

_HEAD_START_SECONDS = 0.02


def start_thread(target: Callable[[], object]) -> threading.Thread:
    """Start a thread that leaves signals to the main one, so that none interrupts a driver call."""

    def run() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGALRM))
        target()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


class DeviceThread(Generic[Result]):
    """One thread for one device. It takes no job while it has one, so a hang costs one thread for good."""

    def __init__(self, on_late_return: Callable[[], None]) -> None:
        self.busy = False  # it has a job whose outcome `finish` has yet to give
        self.overdue = False  # and `finish` has timed out on it
        self._on_late_return = on_late_return
        self._jobs: queue.SimpleQueue[Callable[[], Result]] = queue.SimpleQueue()
        self._done = threading.Event()
        self._outcome: Result | Exception | None = None
        start_thread(self._work)

    @property
    def returned_late(self) -> bool:
        return self.overdue and self._done.is_set()

    def start(self, job: Callable[[], Result]) -> None:
        """Run the job, unless it is busy.

        It gets a head start on the next device's: threads that run together pass the interpreter's
        lock back and forth at every call, which costs more than the calls do.
        """
        if not self.busy:
            self.busy = True
            self._done.clear()
            self._jobs.put(job)
            self._done.wait(_HEAD_START_SECONDS)

    def finish(self, until: float) -> Result:
        """Return or raise what the job did, however late, or raise `TimeoutError`. It waits only once."""
        if not self.overdue and not self._done.wait(until - time.monotonic()):
            self.overdue = True
        if not self._done.is_set():
            raise TimeoutError
        self.busy = self.overdue = False
        assert self._outcome is not None
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    def _work(self) -> None:
        while True:
            job = self._jobs.get()
            try:
                self._outcome = job()
            except Exception as error:
                self._outcome = error
            self._done.set()
            if self.overdue:
                self._on_late_return()
