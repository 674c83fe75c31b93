"""How a simulation and the stand-in libraries in other processes share its state.

The state is a file. A mapped page holds its revision and the time, so that watching it takes no system
call. A library that has to wait owns a FIFO, which is written to after each change.
"""

import errno
import math
import mmap
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from .state import SimulationState

_REVISION, _TIME_LIMIT = 0, 1
CPU_SECONDS, FIELD_VALUES = 0, 1  # what a library keeps account of


def _doubles(path: Path, count: int) -> "memoryview[float]":
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        os.ftruncate(descriptor, 8 * count)
        return memoryview(mmap.mmap(descriptor, 8 * count)).cast("d")
    finally:
        os.close(descriptor)


def _wake(fifo: Path) -> None:
    try:
        with open(os.open(fifo, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as pipe:
            pipe.write(b"!")
    except OSError as error:
        if error.errno == errno.ENXIO:  # its reader has gone
            fifo.unlink()


class StateWriter:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        for name in ("wake", "cpu"):
            (directory / name).mkdir(parents=True)
        self._page = _doubles(directory / "page", 2)

    def limit_time(self, limit: float) -> None:
        """Keep the libraries' time from passing `limit`."""
        self._page[_TIME_LIMIT] = limit

    def publish(self, state: SimulationState) -> None:
        draft = self._directory / "state.new"
        draft.write_bytes(msgspec.json.encode(state))
        draft.replace(self._directory / "state.json")
        self._page[_REVISION] += 1
        for fifo in (self._directory / "wake").iterdir():
            _wake(fifo)

    def library_total(self, of: int) -> float:
        totals = (path.read_bytes() for path in (self._directory / "cpu").iterdir())
        return sum(memoryview(total).cast("d")[of] for total in totals if total)


class StateReader:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._name = f"{os.getpid()}-{time.monotonic_ns()}"
        self._page = _doubles(directory / "page", 2)
        self.lock = threading.RLock()  # conditions are tested under it, so they may take no other
        self._changed = threading.Condition(self.lock)
        self._listening = False
        self._revision = 0.0
        self._load()
        self._origin = -math.inf if self._state.origin is None else self._state.origin

    def now(self) -> float:
        return min(time.monotonic() - self._origin, self._page[_TIME_LIMIT])

    def state(self) -> SimulationState:
        if self._page[_REVISION] != self._revision:
            self._load()
        return self._state

    def wait_for(self, condition: Callable[[], object], timeout: float | None = None) -> None:
        """Sleep until a change of state makes `condition` true."""
        with self._changed:
            if not self._listening:
                self._listen()
            self._changed.wait_for(condition, timeout)

    def totals(self) -> "memoryview[float]":
        """The writer adds them to those of other libraries."""
        return _doubles(self._directory / "cpu" / self._name, 2)

    def _load(self) -> None:
        with self._changed:
            revision = self._page[_REVISION]
            if revision == self._revision:
                return
            try:
                content = (self._directory / "state.json").read_bytes()
                self._state = msgspec.json.decode(content, type=SimulationState)
            except FileNotFoundError:  # the simulation has ended, and its directory was removed
                self._state = msgspec.structs.replace(self._state, closed=True)
            self._revision = revision

    def _listen(self) -> None:
        fifo = self._directory / self._name
        os.mkfifo(fifo, 0o600)
        descriptor = os.open(fifo, os.O_RDWR)  # with a writer always there, a read never meets the end
        fifo.rename(self._directory / "wake" / self._name)  # only now, or it would be taken for a dead one's

        def relay() -> None:
            while os.read(descriptor, 4096):
                with self._changed:
                    self._changed.notify_all()

        threading.Thread(target=relay, name="simulator-wake", daemon=True).start()
        self._listening = True
