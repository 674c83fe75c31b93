"""Notices two GPM calls, or two field-value calls, in flight at once: real drivers do not survive that."""

import fcntl
import os
import threading
from pathlib import Path
from typing import Any

from .devices import Call

LOG_VARIABLE = "SIMULATED_NVML_OVERLAPS"  # a file to list them in, in place of the simulation's own


class OverlapDetector:
    """Of one kind of call, in all processes that use the simulation. It holds up none."""

    def __init__(self, directory: Path, kind: str) -> None:
        self._log = Path(os.environ.get(LOG_VARIABLE, directory / "overlaps"))
        self._file = os.open(directory / f"{kind}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        self._lock = threading.Lock()

    def watch(self, name: str, call: Call) -> Call:
        def watched(*arguments: Any) -> None:
            if not (alone := self._enter()):
                with self._log.open("a") as log:
                    print(name, file=log)
            try:
                call(*arguments)
            finally:
                if alone:
                    fcntl.lockf(self._file, fcntl.LOCK_UN)
                    self._lock.release()

        return watched

    def _enter(self) -> bool:
        if not self._lock.acquire(blocking=False):
            return False
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            self._lock.release()
            return False
        return True
