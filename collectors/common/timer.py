"""A kernel timer that can be put off without waking whoever waits for it, as no Python timeout can."""

import ctypes
import os
import time
from collections.abc import Callable

from .libc import checked, libc

_TimerSpec = ctypes.c_long * 4  # the period and the first expiry, each in seconds and nanoseconds


class Timer:
    """Once set, it runs out after the delay and then after each `period`."""

    _descriptor = -1  # if there is none to be had, `__del__` still runs

    def __init__(self, period: float) -> None:
        self._period = _split(period)
        # os.timerfd_create comes with Python 3.13.
        self._descriptor = checked(libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_CLOEXEC))

    def __del__(self, close: Callable[[int], None] = os.close) -> None:  # `os` may be gone at exit
        if self._descriptor >= 0:
            close(self._descriptor)

    def fileno(self) -> int:
        return self._descriptor

    def set(self, delay: float) -> None:
        libc.timerfd_settime(self._descriptor, 0, _TimerSpec(*self._period, *_split(delay)), None)

    def wait(self) -> None:
        os.read(self._descriptor, 8)


def _split(seconds: float) -> tuple[int, int]:
    return divmod(round(seconds * 1e9), 10**9)
