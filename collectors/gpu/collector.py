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
from ..readings.gpu import Gpu, GpuIdentity, Gpus, GpuState
from .report import DriverReport, GpuReport, Versions

RELEASED = "released by the operator"
WORKER_SHARE = 0.8  # of the deadline; the rest is for its report to arrive


class GpuInventory:
    """Every GPU that has been seen, so that one which the driver drops is reported as lost."""

    def __init__(self) -> None:
        self._known: dict[str, GpuIdentity] = {}

    def all_in(self, state: GpuState, detail: str) -> tuple[Gpu, ...]:
        return tuple(Gpu(identity, state, detail) for identity in self._in_order())

    def merge(self, reports: Sequence[GpuReport]) -> tuple[tuple[Gpu, ...], tuple[int, ...]]:
        """Return the GPUs, and the indexes at which there is one that has never given its UUID."""
        by_uuid: dict[str, GpuReport] = {}
        # Those that answer come last, and so win over what another index remembers.
        for each in sorted(reports, key=lambda each: each.state is GpuState.OK):
            if each.identity is not None:
                by_uuid[each.identity.uuid] = each
                if each.state is GpuState.OK or each.identity.uuid not in self._known:
                    self._add(each.identity)
        unidentified = {each.index: each for each in reports if each.identity is None}
        gpus = []
        for identity in self._in_order():
            if report := by_uuid.get(identity.uuid) or unidentified.pop(identity.index, None):
                gpus.append(Gpu(identity, report.state, report.detail, report.sample, report.late))
            else:
                gpus.append(Gpu(identity, GpuState.LOST, "the driver no longer lists it"))
        return tuple(gpus), tuple(unidentified)

    def _add(self, identity: GpuIdentity) -> None:
        if self._known.get(identity.uuid) == identity:
            return
        if identity.pci_address:  # a new card in a known slot takes the old one's place
            self._known = {
                u: old for u, old in self._known.items() if old.pci_address != identity.pci_address
            }
        self._known[identity.uuid] = identity

    def _in_order(self) -> list[GpuIdentity]:
        return sorted(self._known.values(), key=lambda identity: (identity.index, identity.pci_address))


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
            command, message_type, self._on_notice, lambda: self._changed(), clock, pass_fds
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
        self._supervisor.reset_backoff()
        self._released = False
        self._changed()

    async def close(self) -> None:
        self._released = True
        await self._supervisor.stop()

    def _gpus(self, report: DriverReport, devices: tuple[Gpu, ...], unidentified: tuple[int, ...]) -> Gpus:
        return Gpus(
            driver=report.driver,
            detail=report.detail,
            driver_version=self._versions.driver,
            nvml_version=self._versions.nvml,
            cuda_version=self._versions.cuda,
            devices=devices,
            unidentified=unidentified,
            worker_restarts=self._supervisor.restarts,
            stuck_workers=self._supervisor.stuck,
            overdue=report.overdue,
            withheld=report.withheld,
        )

    @abstractmethod
    def _on_notice(self, notice: Notice) -> None: ...
