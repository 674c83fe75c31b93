"""A node for the workload collector, whose GPUs, processes and pods a test arranges by hand."""

import contextlib
import errno
import shutil
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

from railwatch.agent.metrics.model import collect
from railwatch.agent.metrics.node.workloads import METRICS
from railwatch.agent.topology.graph import Graph
from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.filetree import DiskTree
from railwatch.collectors.readings.gpu import (
    ComputeInstance,
    Gpu,
    GpuIdentity,
    GpuProcess,
    Gpus,
    GpuSample,
    GpuState,
    MigInstance,
)
from railwatch.collectors.readings.node import Readings
from railwatch.collectors.workloads.collector import WorkloadCollector
from support.kubelet import SimulatedKubelet
from support.kubelet_messages import SimulatedContainer, SimulatedPod

from .sysfs import write

MINORS = (2, 3, 6, 7, 4, 5, 0, 1)  # so /dev/nvidia0 is GPU 6
GPU = [f"GPU-{index:08x}-5b7c-4d1e-9f20-3a4b5c6d7e8f" for index in range(8)]
GIB = 1 << 30


def mig_uuid(gpu, instance, compute=0):
    return f"MIG-{gpu:08x}-{instance:04x}-{compute:04x}-9f20-3a4b5c6d7e8f"


def mig(gpu, instance, profile, start=None, parts=()):
    names = [f"{slices}c.{profile}" for slices in parts] or [profile]
    devices = tuple(ComputeInstance(mig_uuid(gpu, instance, n), n, n, name) for n, name in enumerate(names))
    return MigInstance(instance, profile, devices, slices=int(profile[0]), placement_start=start)


def pod(name, *ids, resource="nvidia.com/gpu", namespace="ml", **container):
    return SimulatedPod(namespace, name, [SimulatedContainer("main", {resource: ids}, **container)])


def pod_uid(number):
    return f"{number:08x}-1c2d-4e3f-8a9b-0c1d2e3f4a5b"


def in_pod(number):
    uid = pod_uid(number).replace("-", "_")
    return f"/kubepods.slice/kubepods-pod{uid}.slice/cri-containerd-{number:012x}{'c' * 52}.scope"


def in_job(job):
    return f"/system.slice/slurmstepd.scope/job_{job}/step_0/user/task_0"


def no_netlink(protocol, groups):
    raise OSError(errno.EPROTONOSUPPORT, "Protocol not supported")


def snapshot(readings, graph=None):
    """As much of a snapshot as these metrics read."""
    return SimpleNamespace(readings=readings, graph=graph or Graph())


def series(moment, metrics=METRICS):
    return {family.metric.name: list(family.series()) for family in collect(metrics, moment)}


class Procfs(DiskTree):
    """Notes what is read. A path in `stuck` blocks until `unstick` is set."""

    def __init__(self, root):
        super().__init__(root)
        self.asked, self.stuck, self.unstick = [], set(), threading.Event()

    def read(self, path):
        self.asked.append(path)
        if path in self.stuck:
            self.unstick.wait()
        return super().read(path)


class Bench:
    def __init__(self, folder, **options):
        self.folder, self.clock, self.changes = folder, ManualClock(), []
        self.proc, self.jobs, self.logs = (folder / name for name in ("proc", "jobs", "logs"))
        for each in (self.proc, self.jobs, self.logs):
            each.mkdir()
        write(self.proc, {"sys/kernel/random/boot_id": "7d1f0c52-8f6e-4a55-b1f3-2f4f3c9a6e10"})
        self.procfs, self.kubelet = Procfs(self.proc), SimulatedKubelet(folder / "kubelet.sock")
        self.on_gpu = {index: [] for index in range(8)}
        self.instances, self.lost, self.rdma, self.open_netlink = {}, set(), None, no_netlink
        self.options = {
            "kubelet_socket": self.kubelet.socket,
            "cgroups": DiskTree(folder / "cgroup"),
            "job_mapping_dir": self.jobs,
            "pod_logs_dir": self.logs,
            "user_name": {0: "root", 1000: "alice", 1001: "bob"}.get,
            "timeout": 60,
        } | options
        self.collector = self.new_collector()

    def new_collector(self, procfs=None):
        return WorkloadCollector(
            procfs or self.procfs,
            self.gpus,
            lambda: self.rdma,
            lambda *a: self.open_netlink(*a),
            self.clock,
            **self.options,
        )

    def gpus(self):
        return Gpus(devices=tuple(map(self._gpu, range(8))))

    def _gpu(self, index):
        identity = GpuIdentity(GPU[index], index, f"0000:{index + 1:02x}:00.0", minor=MINORS[index])
        if index in self.lost:
            return Gpu(identity, GpuState.LOST)
        instances, processes = tuple(self.instances.get(index, ())), tuple(self.on_gpu[index])
        return Gpu(identity, sample=GpuSample(power=600.0, mig_instances=instances, processes=processes))

    def process(self, pid, cgroup="/", *, uid=1000, start=100, parent=1, name="python3", cpus="0-3", **files):
        stat = f"{pid} ({name}) S {parent} {'0 ' * 17}{start} 0 0"
        status = f"Name:\t{name}\nTgid:\t{pid}\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\nCpus_allowed_list:\t{cpus}"
        if (on_node := files.pop("on_node", None)) is not None:  # it has a GiB of memory there
            status += f"\nRssAnon:\t{GIB >> 10} kB"
            write(self.folder / f"cgroup{cgroup}", {"memory.numa_stat": f"anon N{on_node}={GIB}"})
        write(self.proc / str(pid), {"stat": stat, "status": status, "cgroup": f"0::{cgroup}"} | files)

    def run(self, pid, gpu, cgroup="/", *, memory=GIB, busy=0.25, instance=None, compute=None, **process):
        self.process(pid, cgroup, **process)
        self.on_gpu[gpu].append(
            GpuProcess(pid, memory, busy if instance is None else None, instance, compute)
        )

    def end(self, pid):
        shutil.rmtree(self.proc / str(pid))
        self.on_gpu = {gpu: [p for p in listed if p.pid != pid] for gpu, listed in self.on_gpu.items()}

    async def read(self, seconds=10):
        """Workloads by id. The whole reading is kept, with its sources by name."""
        self.clock.advance(seconds)
        self.reading = await self.collector.read()
        self.sources = {status.source: status for status in self.reading.sources}
        return {workload.id: workload for workload in self.reading.workloads}

    def snapshot(self):
        return snapshot(Readings(gpus=self.gpus(), workloads=self.reading))


@contextlib.asynccontextmanager
async def bench(*, kubelet=True, **options):
    with tempfile.TemporaryDirectory() as folder:  # pytest's own can be too long for a socket's address
        node = Bench(Path(folder), **options)
        with node.kubelet if kubelet else contextlib.nullcontext():
            await node.collector.start(lambda: node.changes.append(True))
            try:
                yield node
            finally:
                node.procfs.unstick.set()
                await node.collector.close()
