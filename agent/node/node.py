"""One node, watched: collectors in, snapshots out."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Callable
from typing import Self

from msgspec.structs import replace

from ...collectors.common.pace import SlowPace
from ...collectors.filetree import text
from ...collectors.readings.gpu import DriverState
from ...collectors.readings.node import Readings
from ..health.finding import Status
from ..health.node.monitor import NodeMonitor
from ..health.node.stored import Stored
from ..snapshot import AgentUsage, Snapshot
from ..topology.graph import Load
from ..topology.node.load import loads
from .assembly import Assembler
from .collectors import Collectors
from .hardware import Hardware
from .incidents import NodeIncidents
from .release import GpuRelease
from .sampler import Sampler
from .state_file import StateFile
from .steadiness import is_steady

# How long a snapshot waits for one collector. At the start, workers have to be launched.
_MAX_WAIT, _MAX_WAIT_AT_START = 1.0, 3.0
_LEAST_GAP = 1.0
_DRIVER_POLL = 0.5
_BOOT_ID = "sys/kernel/random/boot_id"
_NEED_TWO_READS = ("nvml", "dcgm", "workloads")  # activity is measured between two samples
_BRIEF = ("nvml", "infiniband", "netlink", "dcgm", "workloads")  # what moves with load

_log = logging.getLogger(__name__)


class Node:
    def __init__(
        self,
        hardware: Hardware,
        state: StateFile | None = None,
        usage: Callable[[], AgentUsage | None] = lambda: None,
    ) -> None:
        self.hardware = hardware
        self._usage = usage
        self._collectors = Collectors(hardware)
        self._sampler = Sampler(self._collectors.runners, self._on_change)
        self._assembler = Assembler(hardware, state.load() if state else Stored())
        self._state = state
        self._incidents = NodeIncidents(state, hardware.clock)
        self.history = self._incidents.history
        self._pace = SlowPace(hardware.host, hardware.clock.monotonic())
        self._snapshot: Snapshot | None = None
        self._ready = asyncio.Event()
        self._changed = asyncio.Event()
        self._subscribers: list[Callable[[Snapshot], None]] = [self._incidents.record]
        self._last_samples: deque[tuple[float, Readings]] = deque(maxlen=2)
        self._overlay: Callable[[Snapshot], Snapshot] | None = None
        self._release = GpuRelease(
            self._collectors.gpu_holders,
            state.folder if state else None,
            lambda: text(hardware.procfs, _BOOT_ID),
            self.sample,
        )

    async def __aenter__(self) -> Self:
        self._assembler.hurt_jobs.resume(await self._incidents.open())
        await self._sampler.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._release.stop_timer()
        await self._sampler.close()
        await self._incidents.close()
        if self._state:
            await self._state.flush()

    @property
    def ready(self) -> bool:
        return self._ready.is_set()

    async def latest(self) -> Snapshot:
        """Waits only for the very first snapshot."""
        while self._snapshot is None:
            await self._ready.wait()
        return self._snapshot

    def subscribe(self, subscriber: Callable[[Snapshot], None]) -> None:
        self._subscribers.append(subscriber)

    def overlay(self, change: Callable[[Snapshot], Snapshot] | None) -> None:
        """From now on every output gets its snapshots through `change`."""
        self._overlay = change
        self._publish()

    async def run(self, interval: float) -> None:
        """On a steady node, one sample a minute reads everything, and the rest only what moves with load."""
        await self._release.resume()
        await self.sample(_MAX_WAIT_AT_START)
        due = time.monotonic() + interval
        while True:
            await self._sleep_until(due)
            if (now := time.monotonic()) >= due:
                due = max(due + interval, now)
            await self.sample_in_turn(_MAX_WAIT)

    async def _sleep_until(self, due: float) -> None:
        """Or until a fault that is being waited out is due to be checked again, if that is sooner."""
        while (seconds := due - time.monotonic()) > 0:
            if (next_check := self._assembler.monitor.due) is not None:
                seconds = min(seconds, max(next_check - self.hardware.clock.monotonic(), _LEAST_GAP))
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._changed.wait()
            if next_check is not None and next_check <= self.hardware.clock.monotonic():
                return

    async def sample(self, max_wait: float | None = None) -> Snapshot:
        await self._read_all(max_wait)
        return self._publish()

    async def sample_in_turn(self, max_wait: float | None = None) -> Snapshot:
        await self._read_all(max_wait, brief=not self._pace.is_due(self.hardware.clock.monotonic()))
        return self._publish()

    async def sample_once(self) -> Snapshot:
        """As complete as a snapshot can be without a history, for a command that then exits."""
        await self._read_all(None)
        await self._sampler.sample(only=_NEED_TWO_READS)
        while self._collectors.catching_up:
            await self._sampler.sample(only=["kernel_log"])
        return self._publish()

    async def sample_when_open(self) -> Snapshot:
        """For a command that then exits, and so cannot count on a next sample.

        A driver that is late is waited for until it answers or has hung. One that stays slow is unknown.
        """
        settings = self.hardware.settings
        until = time.monotonic() + 2 * (settings.hang_timeout + settings.collector_timeout)
        snapshot = await self.sample_once()
        if _is_overdue(snapshot) and not self.hardware.recorded:  # a capture has no more to say
            _log.warning("waiting for the driver, which is slow to answer")
            while _is_overdue(snapshot) and time.monotonic() < until:
                await asyncio.sleep(_DRIVER_POLL)
                # An answer or a hang causes a read of its own. Ours would only add to the driver's load.
                if not _is_overdue(await self.latest()):
                    snapshot = await self.sample_once()
        return snapshot

    async def settle(self) -> Snapshot:
        """Wait out the faults whose hold is only `settle`, for a command that then exits."""
        if not (seconds := self._assembler.monitor.settling):
            return await self.latest()
        await asyncio.to_thread(self.hardware.clock.sleep, seconds)
        return await self.sample_once()

    def loads(self) -> tuple[float, dict[str, Load]]:
        """The time between the last two samples, and the traffic on each link in it."""
        if self._snapshot is None or not self._last_samples:
            return 0.0, {}
        (began, before), (ended, after) = self._last_samples[0], self._last_samples[-1]
        return ended - began, loads(self._snapshot.graph, before, after, ended - began)

    async def release(self, seconds: float) -> None:
        """Let go of the GPUs. They are attached again after `seconds`, so that forgetting blinds nobody."""
        await self._release.begin(seconds)
        await self.sample()

    async def attach(self) -> None:
        await self._release.end()
        await self.sample()

    @property
    def monitor(self) -> NodeMonitor:
        """Whoever changes it then calls `commit`."""
        return self._assembler.monitor

    def restore(self, stored: Stored) -> None:
        self._assembler.restore(stored)

    async def commit(self) -> Snapshot:
        """Judge the node again, and wait for the state file."""
        snapshot = self._publish()
        if self._state:
            await self._state.flush()
        return snapshot

    async def _read_all(self, max_wait: float | None, *, brief: bool = False) -> None:
        if self.hardware.refresh:
            await asyncio.to_thread(self.hardware.refresh)
        with self._collectors.reading_briefly(brief):
            await self._sampler.sample(max_wait, _BRIEF if brief else None)
        self._last_samples.append((self.hardware.clock.monotonic(), self._collectors.readings()))

    def _on_change(self) -> None:
        if self.ready:  # else the first sample is still under way, and will carry the change
            self._pace.hurry(self.hardware.clock.monotonic())
            self._publish()
            self._changed.set()

    def _publish(self) -> Snapshot:
        snapshot = self._assembler.snapshot(self._collectors.readings(), self._usage())
        snapshot = replace(snapshot, history_saved=self.history.saved if snapshot.usage else None)
        snapshot = self._overlay(snapshot) if self._overlay else snapshot
        self._set_pace(self._snapshot or snapshot, snapshot)
        self._snapshot = snapshot
        self._ready.set()
        if self._state:
            self._state.save(self._assembler.monitor.stored)
        for subscriber in self._subscribers:
            try:
                subscriber(snapshot)
            except Exception:
                _log.exception("an output failed on a snapshot")
        return snapshot

    def _set_pace(self, before: Snapshot, after: Snapshot) -> None:
        now = self.hardware.clock.monotonic()
        if not is_steady(before, after) or self.monitor.due is not None:
            self._pace.hurry(now)
        if self._pace.is_hurried(now):
            self._collectors.poll()
        else:
            self._collectors.rely_on_events(after.readings)


def _is_overdue(snapshot: Snapshot) -> bool:
    """Once the driver answers and the node is known to be broken, one silent GPU is not worth the wait."""
    gpus = snapshot.readings.gpus
    if gpus is None or not gpus.overdue:
        return False
    return gpus.driver is not DriverState.OK or snapshot.report.status is not Status.CRITICAL
