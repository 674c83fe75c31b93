"""A simulated machine beneath the real collectors: the one class that the rest of railwatch uses."""

import contextlib
import math
import shutil
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from ...collectors.common.clock import Clock, WallSteps
from ...collectors.common.errors import InputError
from . import aging, targets
from .exchange import CPU_SECONDS, FIELD_VALUES, StateWriter
from .faults import FAULTS, ClearedBy, Condition
from .files.trees import Trees
from .jobs import JobFailures
from .journal import Journal
from .load import LOADS
from .machines import MACHINES
from .netlink.client import open_netlink
from .netlink.interfaces import interfaces
from .netlink.server import NetlinkServer
from .node import SimulatedNode
from .state import Episode, SimulationState

_UPTIME = 5 * 3600  # at the start


class Simulation:
    """Its methods may be called from any thread.

    With the machine's own clock the stand-in library follows real time. With any other, its time is that
    of the last call to refresh() or to a method that changes something.
    """

    def __init__(
        self,
        machine: str,
        directory: Path,
        *,
        clock: Clock | None = None,
        hostname: str | None = None,
        seed: int = 0,
        load: str = "varying",
        nvlink_domain: int = 0,
        account_cpu: bool = False,
        faults: Sequence[str] = (),
    ) -> None:
        """`faults` are there from the start, and only they may include `aged`."""
        if machine not in MACHINES:
            raise targets.unknown("machine", machine, MACHINES)
        _check_load(load)
        self.machine = MACHINES[machine]
        aged, faults = aging.AGED in faults, [fault for fault in faults if fault != aging.AGED]
        for fault in faults:
            targets.parse(self.machine, fault)
        self.hostname = hostname or f"sim-{machine}"
        self.directory = directory.absolute()
        self.sysfs_root = self.directory / "sys"
        self.procfs_root = self.directory / "proc"
        self.kernel_log = self.directory / "kmsg"
        self.nvml_command = [sys.executable, "-m", f"{__package__}.nvml_worker", str(self.directory / "nvml")]
        self._claim_directory()

        self._clock = clock or Clock()
        self._real_time = type(self._clock) is Clock
        self._origin = self._clock.monotonic()
        self._now = 0.0
        self._steps = WallSteps(self._clock)
        self._lock = threading.RLock()
        wall, uptime = self._clock.wall(), aging.UPTIME if aged else _UPTIME
        boot = math.floor(wall - uptime) - wall  # /proc/stat gives it in whole seconds
        self._node = SimulatedNode(
            SimulationState(
                machine=machine,
                hostname=self.hostname,
                seed=seed,
                nvlink_domain=nvlink_domain,
                origin=self._origin if self._real_time else None,
                wall_origin=wall,
                account_cpu=account_cpu,
                boot=boot,
                aged=aged,
                loads=((boot, load),),
            )
        )
        self._published: SimulationState | None = None
        self._writer = StateWriter(self.directory / "nvml")
        self._trees = Trees(self.sysfs_root, self.procfs_root)
        self._journal = Journal(self.kernel_log)
        self._journal.boot(self._node)
        self._netlink = NetlinkServer(self.directory)
        self._job_failures = JobFailures()
        self._refreshed = False
        with self._changing():  # writes the first files
            pass
        for fault in faults:
            self.inject(fault)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop netlink and let hung calls return. The files stay: the directory is the caller's."""
        with self._lock:
            if not self._node.state.closed:
                self._set(closed=True)
                with contextlib.suppress(FileNotFoundError):
                    self._writer.publish(self._node.state)
                self._netlink.close()

    def open_netlink(self, protocol: int, groups: int) -> socket.socket:
        return open_netlink(self.directory, protocol, groups)

    def refresh(self) -> None:
        with self._changing() as now:
            # However long an agent takes to start, its first sample has the job that a fault is about to end.
            if self._refreshed and (stops := tuple(self._job_failures.due(self._node, now))):
                self._set(stops=self._node.state.stops + stops)
            self._refreshed = True

    def inject(self, text: str) -> None:
        fault, names = targets.parse(self.machine, text)
        with self._changing() as now:
            for name in names:
                if f"{fault.name}:{name}" in self.active_faults():
                    continue
                if Condition.REPLACED in fault.conditions:
                    self._reset(name, now, lambda episode: True)
                episode = Episode(fault.name, name, self._now, None if fault.persistent else self._now)
                if fault.persistent or fault.adds:
                    self._set(episodes=(*self._node.state.episodes, episode))
                self._journal.fault(self._node, now, fault, name)
                self._job_failures.fault(self._node, now, fault, name)

    def heal(self, text: str) -> None:
        """End a fault, if it is there. What it logged and counted stays."""
        fault, names = targets.parse(self.machine, text)
        with self._changing() as now:
            for name in names:
                if f"{fault.name}:{name}" in self.active_faults():
                    self._journal.write(self._node, now, fault.healed_log, name)
            self._end(now, lambda episode: episode.fault == fault.name and episode.target in names)

    def active_faults(self) -> list[str]:
        return [f"{each.fault}:{each.target}" for each in self._node.state.episodes if each.end is None]

    def reset_gpu(self, name: str) -> None:
        """As `nvidia-smi -r`: its volatile counters restart, and the faults that a reset clears end."""
        if name not in (known := [gpu.name for gpu in self._node.gpus]):
            raise targets.unknown(f"GPU of {self.machine.name}:", name, known)
        with self._changing() as now:
            self._reset(name, now, lambda episode: FAULTS[episode.fault].cleared_by is ClearedBy.RESET)

    def reboot(self) -> None:
        """A new boot id and kernel log. Volatile counters restart, and faults of hardware stay."""
        with self._changing() as now:
            self._end(now, lambda episode: FAULTS[episode.fault].cleared_by is not None)
            self._set(boot=math.nextafter(now, math.inf), boots=self._node.state.boots + 1)
            self._now = self._node.state.boot
            self._journal.clear()
            for episode in self._node.state.episodes:
                if episode.end is None and not (fault := FAULTS[episode.fault]).xids:
                    self._journal.fault(self._node, self._now, fault, episode.target)

    def set_load(self, load: str) -> None:
        """Pin every GPU `idle` or `busy`, or let the load be `varying` again. No job ends while pinned."""
        _check_load(load)
        with self._changing() as now:
            stops = tuple(replace(stop, end=min(stop.end, now)) for stop in self._node.state.stops)
            self._set(loads=(*self._node.state.loads, (now, load)), stops=stops)

    def slow_driver(self, call: float = 0, field: float = 0) -> None:
        """From now on each NVML call, and each field that it asks for, takes so long, behind one lock."""
        with self._changing():
            self._set(call_seconds=call, field_seconds=field)

    def library_cpu_seconds(self) -> float:
        """CPU time spent inside the stand-in library by all workers so far. Needs `account_cpu`."""
        return self._writer.library_total(CPU_SECONDS)

    def field_values_asked(self) -> float:
        """Of the stand-in library, by all workers so far. Needs `account_cpu`."""
        return self._writer.library_total(FIELD_VALUES)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[float]:
        with self._lock:
            before, self._now = self._now, max(self._clock.monotonic() - self._origin, self._now)
            if step := self._steps.take():
                self._set(wall_steps=self._node.state.wall_steps + step)
            # Were the library's time to run past a change that it has yet to see, a counter could step back.
            self._writer.limit_time(self._now)
            self._journal.time_passed(self._node, before, self._now)
            yield self._now
            self._journal.time_passed(self._node, self._now, self._now)
            state = replace(self._node.state, xids=tuple(self._journal.xids))
            if state != self._published:
                self._writer.publish(state)
                self._published = state
            self._writer.limit_time(math.inf if self._real_time else self._now)
            self._trees.update(self._node, self._now)
            self._netlink.update(interfaces(self._node, self._now))

    def _set(self, **changes: Any) -> None:
        self._node = SimulatedNode(replace(self._node.state, **changes))

    def _end(self, now: float, chosen: Callable[[Episode], bool]) -> None:
        episodes = self._node.state.episodes
        self._set(episodes=tuple(replace(e, end=now) if e.end is None and chosen(e) else e for e in episodes))

    def _reset(self, gpu: str, now: float, cleared: Callable[[Episode], bool]) -> None:
        self._end(now, lambda episode: episode.target.partition("/")[0] == gpu and cleared(episode))
        # A manual clock may not have moved, yet what came before the reset must be earlier than it.
        self._now = math.nextafter(now, math.inf)
        self._set(resets=self._node.state.resets | {gpu: self._now})

    def _claim_directory(self) -> None:
        """Clear away an earlier simulation's files, and never anything else."""
        self.directory.mkdir(parents=True, exist_ok=True)
        paths = [self.directory / name for name in ("sys", "proc", "kmsg", "netlink", "nvml")]
        earlier = (self.directory / "nvml" / "page").exists()
        for path in filter(Path.exists, paths):
            if not earlier:
                raise InputError(f"cannot simulate in {self.directory}: it already holds {path.name!r}")
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def _check_load(load: str) -> None:
    if load not in LOADS:
        raise targets.unknown("load", load, LOADS)
