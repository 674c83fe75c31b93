"""What the NVML and DCGM collectors have in common: a worker that holds the GPUs open."""

import asyncio
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Generic

from ..child.parent import Message, Notice, Reply
from ..child.supervisor import Supervisor
from ..clock import Clock
from ..errors import CollectorError
from ..readings.events import Event
from .inventory import Inventory
from .report import Versions

RELEASED = "released by the operator"
WORKER_SHARE = 0.8  # of the deadline; the rest is for its report to arrive


def python_command(module: str, **options: object) -> list[str]:
    """Options that are None are left out. -P keeps the working directory off the module path."""
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    return [sys.executable, "-P", "-m", module, *flags]


class WorkerCollector(ABC, Generic[Reply, Notice]):
    """The first read starts the worker."""

    library: ClassVar[str]

    def __init__(
        self,
        command: Sequence[str],
        message_type: type[Message[Reply, Notice]],
        on_event: Callable[[Event], object],
        clock: Clock,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self._on_event = on_event
        self._clock = clock
        self._changed: Callable[[], None] = lambda: None
        self._supervisor = Supervisor(
            command, message_type, self._on_news, lambda: self._changed(), clock, pass_fds
        )
        self._reading = asyncio.Lock()
        self._inventory = Inventory()
        self._versions = Versions()
        self._released = False
        self._worked = False  # the present worker has given a good report

    async def start(self, changed: Callable[[], None]) -> None:
        self._changed = changed

    async def release(self) -> None:
        """Let go of the GPUs so that they can be reset. Raise `CollectorError` if a worker will not exit."""
        self._released = True
        gone = await self._supervisor.stop()
        self._changed()
        if not gone:
            raise CollectorError(f"the {self.library} worker is stuck in the driver and still holds the GPUs")

    async def attach(self) -> None:
        """Undo `release`. If the worker was failing, the next read tries it again at once."""
        self._supervisor.clear_back_off()
        self._released = False
        self._changed()

    async def close(self) -> None:
        self._released = True
        await self._supervisor.stop()

    @abstractmethod
    def _on_news(self, news: Notice) -> None: ...
