"""Keeps GPM calls, and field-value calls, to one of each in flight.

Two GPM samples at once have panicked the kernel, even on different GPUs, and two field-value calls mark
supported fields unsupported:
https://github.com/DataDog/datadog-agent/pull/54458, https://github.com/DataDog/datadog-agent/pull/54821
"""

import fcntl
import threading
from collections.abc import Callable, Iterable
from typing import Any

from .gateway import BUSY, Field, GatewayWrapper, Query
from .watchdog import Watchdog

_SLOWER_THAN_OWN = 20  # a call that takes this many of the waiter's is no sign of a driver that is just slow


class _Mutex:
    """Among this worker's threads, and through one byte of a shared file among all of an agent's workers.

    It is never taken from its holder. The kernel frees the byte when a worker's last thread has gone.
    """

    def __init__(self, watchdog: Watchdog, lock_file: int, byte: int) -> None:
        self._watchdog, self._file, self._byte = watchdog, lock_file, byte
        self._lock = threading.Lock()
        self._holder: str | None = None

    def call(self, device: str, call: Callable[..., Any], *arguments: Any) -> Any:
        """Its answer, or `BUSY` if the holder is stuck."""
        gpu = device.partition("/")[0]
        while not self._lock.acquire(blocking=False):
            if self._holder_is_stuck(gpu):
                return BUSY
            if self._lock.acquire(timeout=self._watchdog.stall_timeout / 10):
                break
        try:
            self._holder = gpu
            try:
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, self._byte)
            except (BlockingIOError, PermissionError):  # held by a terminated worker that has yet to end
                return BUSY
            return call(*arguments)
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, self._byte)
            self._holder = None
            self._lock.release()

    def _holder_is_stuck(self, waiter: str) -> bool:
        watchdog, holder = self._watchdog, self._holder
        usual = min(_SLOWER_THAN_OWN * watchdog.took(waiter), watchdog.hang_timeout / 2)
        return holder is not None and watchdog.waited(holder) >= max(watchdog.stall_timeout, usual)


class ExclusiveGateway(GatewayWrapper):
    """Above the watchdog, so that waiting for a turn is not taken for a call that hangs."""

    def __init__(self, watchdog: Watchdog, lock_file: int) -> None:
        super().__init__(watchdog)
        self._gpm, self._fields = (_Mutex(watchdog, lock_file, byte) for byte in range(2))

    def ask(self, call: str, device: str, *arguments: Any) -> Any:
        if call.startswith("Gpm"):
            return self._gpm.call(device, self._inner.ask, call, device, *arguments)
        return self._inner.ask(call, device, *arguments)

    def ask_each(self, device: str, calls: tuple[Query, ...]) -> Iterable[Any]:
        """Not for GPM calls."""
        return self._inner.ask_each(device, calls)

    def fields(self, device: str, fields: tuple[Field, ...]) -> list[Any]:
        answers = self._fields.call(device, self._inner.fields, device, fields)
        return [BUSY] * len(fields) if answers is BUSY else answers
