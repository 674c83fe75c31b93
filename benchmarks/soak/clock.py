"""The accelerated clock, which the soak, the agent and its worker share through a mapped file."""

import mmap
import time
from pathlib import Path
from types import ModuleType, SimpleNamespace

from railwatch.collectors.common.clock import Clock

_START = 1_800_000_000.0


class SharedClock(Clock):
    def __init__(self, path: Path) -> None:
        if not path.exists():
            path.write_bytes(bytes(8))
        with path.open("r+b") as file:
            self._elapsed = memoryview(mmap.mmap(file.fileno(), 8)).cast("d")

    def wall(self) -> float:
        return _START + self._elapsed[0]

    def monotonic(self) -> float:
        return self._elapsed[0]

    def advance(self, seconds: float) -> None:
        self._elapsed[0] += seconds

    def lend_to(self, module: ModuleType) -> None:
        """For a module that has no clock handed to it, because it paces itself by the machine's."""
        assert module.time is time
        module.time = SimpleNamespace(monotonic=self.monotonic, sleep=time.sleep)
