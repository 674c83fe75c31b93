"""Who runs on the GPUs. It works from the GPU and RDMA readings, and never calls a driver itself."""

import asyncio
import os
import socket
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

from ..common.clock import Clock
from ..filetree import FileTree, text
from ..host import BOOT_ID
from ..readings.gpu import Gpus
from ..readings.rdma import Adapter, Rdma
from ..readings.workloads import SourceState, Workloads, WorkloadSource, WorkloadSourceStatus
from ..threads import Threads
from . import privacy
from .attribution import AttributionInput, attribute_devices
from .devices import Inventory
from .job_mapping import JobMapping, read_job_mapping
from .kubelet import Kubelet
from .lookups import Lookups
from .memory import MemoryReader, NumaUsage
from .pod_resources import PodResources
from .poller import Answer, Poller
from .processes import Process, ProcessTable, pod_name, system_user_name
from .queue_pairs import QueuePairReader, QueuePairs

_T = TypeVar("_T")
_FIRST_TIMEOUT = 3.0  # the first read loads libraries, and may be a command's only one
_QUEUE_PAIR_INTERVAL = 30.0
# Seconds between look-ups. Reading a cgroup's counters makes the kernel add up those of every CPU.
_MEMORY_LIFETIMES = (30.0,)
_NAME_LIFETIMES = (60.0, 3600.0)


class WorkloadCollector:
    """`cgroups` is /sys/fs/cgroup. A read waits for its sources for `timeout` seconds in all.

    While `brief` is set, nothing more is asked about processes that the driver has listed before.
    """

    def __init__(
        self,
        procfs: FileTree,
        gpus: Callable[[], Gpus | None],
        rdma: Callable[[], Rdma | None],
        open_netlink: Callable[[int, int], socket.socket],
        clock: Clock,
        *,
        cgroups: FileTree | None = None,
        kubelet_socket: Path | None = None,
        job_mapping_dir: Path | None = None,
        pod_logs_dir: Path | None = None,
        hide: Collection[str] = (),
        user_name: Callable[[int], str | None] = system_user_name,
        timeout: float = 0.25,
    ) -> None:
        self.brief = False
        self._gpus, self._rdma, self._clock = gpus, rdma, clock
        self._hide = frozenset(hide)
        # Keyed by the boot, so that tokens outlast a restart of the agent.
        boot_id = text(procfs, BOOT_ID) if hide else None
        self._key = boot_id.encode() if boot_id else os.urandom(16)
        self._timeout = timeout
        self._next_timeout = max(timeout, _FIRST_TIMEOUT)
        self._changed: Callable[[], None] = lambda: None
        self._pollers: list[Poller[Any]] = []
        self._inventory = Inventory()

        self._kubelet = Kubelet(kubelet_socket, clock) if kubelet_socket else None
        self._pods: Poller[frozenset[PodResources]] = self._poller()
        self._job_mapping_dir, self._job_mapping_threads = job_mapping_dir, Threads()
        self._job_mapping: Poller[JobMapping] = self._poller()
        self._table, self._table_threads = ProcessTable(procfs), Threads(most=16)
        self._processes: Poller[dict[int, Process]] = self._poller()
        self._queue_pair_reader = QueuePairReader(open_netlink, procfs)
        self._queue_pair_threads = Threads()
        self._queue_pairs: Poller[QueuePairs] = self._poller()
        self._queue_pairs_asked: tuple[object, float] = (None, 0.0)
        memory = MemoryReader(procfs, cgroups) if cgroups else None
        # A process that is moved to other CPUs is a new key, so its memory is read afresh.
        self._memory: Lookups[Process, NumaUsage] = Lookups(
            lambda process: memory.read(process.pid) if memory else None,
            _MEMORY_LIFETIMES,
            self._poller(),
            clock,
        )
        self._users = Lookups(user_name, _NAME_LIFETIMES, self._poller(), clock)
        self._pod_logs_dir = pod_logs_dir
        self._pod_names = Lookups(self._pod_name, _NAME_LIFETIMES, self._poller(), clock)
        for poller, configured in ((self._pods, kubelet_socket), (self._job_mapping, job_mapping_dir)):
            if not configured:
                poller.answer = Answer(None, SourceState.ABSENT, "not configured")

    async def start(self, changed: Callable[[], None]) -> None:
        self._changed = changed

    async def read(self) -> Workloads:
        until = asyncio.get_running_loop().time() + self._next_timeout
        self._next_timeout = self._timeout
        self._inventory.update(self._gpus())
        adapters = rdma.adapters if (rdma := self._rdma()) else ()
        self._ask_schedulers()
        listed, remembered = self._inventory.pids(live=True), self._inventory.pids(live=False)
        if not self.brief or remembered or listed != (self._processes.answer.value or {}).keys():
            self._processes.ask(lambda: self._table_threads.run(lambda: self._table.read(listed, remembered)))
            await self._processes.wait(until)
            self._ask_about((self._processes.answer.value or {}).values(), adapters)
        for poller in self._pollers:
            await poller.wait(until)
        return self._reading(adapters)

    async def close(self) -> None:
        for poller in self._pollers:
            await poller.close()
        if self._kubelet:
            self._kubelet.close()

    def _poller(self) -> Poller[_T]:
        self._pollers.append(Poller(self._clock, self._timeout, lambda: self._changed()))
        return self._pollers[-1]

    def _pod_name(self, uid: str) -> tuple[str, str] | None:
        return pod_name(self._pod_logs_dir, uid) if self._pod_logs_dir else None

    def _ask_schedulers(self) -> None:
        absent = self.brief and self._pods.answer.state is SourceState.ABSENT
        if self._kubelet and self._kubelet.due and not absent:
            self._pods.ask(self._kubelet.read)
        if folder := self._job_mapping_dir:
            self._job_mapping.ask(lambda: self._job_mapping_threads.run(lambda: read_job_mapping(folder)))

    def _ask_about(self, processes: Collection[Process], adapters: Collection[Adapter]) -> None:
        self._memory.want(processes)
        self._pod_names.want({uid for process in processes if (uid := process.owner.pod_uid)})
        self._users.want(() if "user" in self._hide else {p.uid for p in processes if p.uid is not None})
        if not adapters:
            self._queue_pairs.answer = Answer(None, SourceState.ABSENT, "no RDMA device")
            self._queue_pairs_asked = (None, 0.0)
            return
        question = frozenset(each.name for each in adapters), frozenset((p.pid, p.start) for p in processes)
        last, asked_at = self._queue_pairs_asked
        if question != last or self._clock.monotonic() - asked_at >= _QUEUE_PAIR_INTERVAL:
            self._queue_pairs_asked = question, self._clock.monotonic()
            reader = self._queue_pair_reader
            self._queue_pairs.ask(lambda: self._queue_pair_threads.run(lambda: reader.read(*question)))

    def _reading(self, adapters: Collection[Adapter]) -> Workloads:
        workloads, unmatched = attribute_devices(
            AttributionInput(
                inventory=self._inventory,
                adapters=adapters,
                pods=self._pods.answer.value or (),
                job_mapping=self._job_mapping.answer.value or {},
                processes=self._processes.answer.value or {},
                queue_pairs=self._queue_pairs.answer.value or {},
                memory=self._memory.get,
                user_name=self._users.get,
                pod_name=self._pod_names.get,
            )
        )
        if self._hide:
            workloads = privacy.hide(workloads, self._hide, self._key)
        answers: Mapping[WorkloadSource, Answer[Any]] = {
            WorkloadSource.KUBELET: self._pods.answer,
            WorkloadSource.PROCESSES: self._processes.answer,
            WorkloadSource.JOB_MAPPING: self._job_mapping.answer,
            WorkloadSource.RDMA: self._queue_pairs.answer,
        }
        sources = tuple(
            [WorkloadSourceStatus(source, each.state, each.detail) for source, each in answers.items()]
        )
        holders: dict[str, tuple[str, ...]] = {}
        for holder, device in unmatched:
            (shown,) = privacy.hide([holder], self._hide, self._key)
            holders[shown.id] = (*holders.get(shown.id, ()), device)
        return Workloads(workloads, sources, tuple(sorted({device for _, device in unmatched})), holders)
