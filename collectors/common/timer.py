"""A kernel timer that can be put off without waking whoever waits for it, as no Python timeout can."""

import ctypes
import os
import time
from collections.abc import Callable

_libc = ctypes.CDLL(None, use_errno=True)  # os.timerfd_create comes with Python 3.13
_TimerSpec = ctypes.c_long * 4  # the period and the first expiry, each in seconds and nanoseconds


class Timer:
    """Once set, it runs out after the delay and then after each `period`."""

    def __init__(self, period: float) -> None:
        self._period = _split(period)
        self._descriptor: int = _libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_CLOEXEC)
        if self._descriptor < 0:
            raise OSError(code := ctypes.get_errno(), os.strerror(code))

    def __del__(self, close: Callable[[int], None] = os.close) -> None:  # `os` may be gone at exit
        if self._descriptor >= 0:
            close(self._descriptor)

    def fileno(self) -> int:
        return self._descriptor

    def set(self, delay: float) -> None:
        _libc.timerfd_settime(self._descriptor, 0, _TimerSpec(*self._period, *_split(delay)), None)

    def wait(self) -> None:
        os.read(self._descriptor, 8)


def _split(seconds: float) -> tuple[int, int]:
    return divmod(round(seconds * 1e9), 10**9)
