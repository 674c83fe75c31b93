"""What the NVML and DCGM collectors have in common: a worker that holds the GPUs open."""

import asyncio
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Generic

from ..child.parent import Notice, Reply, WorkerMessage
from ..child.supervisor import Supervisor
from ..common.clock import Clock
from ..common.errors import CollectorError
from ..readings.events import Event
from ..readings.gpu import Gpu, GpuIdentity, GpuState
from .report import SlotReport, Versions


class GpuInventory:
    def __init__(self) -> None:
        self._known: dict[str, GpuIdentity] = {}

    def all_in(self, state: GpuState, detail: str) -> tuple[Gpu, ...]:
        return tuple(Gpu(identity, state, detail) for identity in self._in_order())

    def merge(self, slots: Sequence[SlotReport]) -> tuple[tuple[Gpu, ...], tuple[int, ...]]:
        """Return the GPUs, and the indexes at which there is one that has never given its UUID."""
        reports: dict[str, SlotReport] = {}
        # Those that answer come last, and so win over what another index remembers.
        for slot in sorted(slots, key=lambda slot: slot.state is GpuState.OK):
            if slot.identity is not None:
                reports[slot.identity.uuid] = slot
                if slot.state is GpuState.OK or slot.identity.uuid not in self._known:
                    self._admit(slot.identity)
        nameless = {slot.index: slot for slot in slots if slot.identity is None}
        gpus = []
        for identity in self._in_order():
            if report := reports.get(identity.uuid) or nameless.pop(identity.index, None):
                gpus.append(Gpu(identity, report.state, report.detail, report.sample, report.late))
            else:
                gpus.append(Gpu(identity, GpuState.LOST, "the driver no longer lists it"))
        return tuple(gpus), tuple(nameless)

    def _admit(self, identity: GpuIdentity) -> None:
        if self._known.get(identity.uuid) == identity:
            return
        if identity.pci_address:  # a new card in a known slot takes the old one's place
            self._known = {
                u: old for u, old in self._known.items() if old.pci_address != identity.pci_address
            }
        self._known[identity.uuid] = identity

    def _in_order(self) -> list[GpuIdentity]:
        return sorted(self._known.values(), key=lambda identity: (identity.index, identity.pci_address))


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
        message_type: type[WorkerMessage[Reply, Notice]],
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
        self._inventory = GpuInventory()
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
