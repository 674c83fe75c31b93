"""Runs inside the QEMU guest of test_workloads_kernel.py, and nowhere else: it rearranges the machine.

Real Slurm starts this file again as a job, which stands in for a rank of a training run.
"""

import asyncio
import ctypes
import json
import mmap
import os
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

READY = Path("/run/rank")
SETUP = """
ip link set lo up
ip link add v0 type veth peer name v1
ip address add 192.0.2.1/24 dev v0
ip link set v0 up
ip link set v1 up
rdma link add rxe0 type rxe netdev v0
rdma link add rxe1 type rxe netdev v1
hostname localhost
mount -t cgroup2 none /sys/fs/cgroup
mkdir -p /sys/fs/cgroup/system.slice /run/slurm/state /run/slurm/spool
echo '+cpu +cpuset +memory' > /sys/fs/cgroup/cgroup.subtree_control
echo '+cpu +cpuset +memory' > /sys/fs/cgroup/system.slice/cgroup.subtree_control
printf 'CgroupPlugin=cgroup/v2\\nIgnoreSystemd=yes\\n' > /run/slurm/cgroup.conf
cat > /run/slurm/slurm.conf <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/none
CredType=cred/none
MpiDefault=none
MessageTimeout=60
FirstJobId=812
ProctrackType=proctrack/cgroup
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool
SlurmctldPidFile=/run/slurm/slurmctld.pid
SlurmdPidFile=/run/slurm/slurmd.pid
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 Sockets=2
PartitionName=all Nodes=localhost Default=YES
END
slurmctld -D &
slurmd -D &
"""
MPOL_BIND, SYS_SET_MEMPOLICY, IBV_QPT_RC = 2, 238, 2
CLONE_NEWCGROUP = 0x02000000


def make_queue_pairs(counts):
    verbs, pointer = ctypes.CDLL("libibverbs.so.1"), ctypes.c_void_p

    def call(name, *arguments):
        function = getattr(verbs, name)
        function.restype = pointer
        result = function(*arguments)
        assert result, name
        return pointer(result)

    devices = ctypes.cast(call("ibv_get_device_list", None), ctypes.POINTER(pointer))
    for device in map(pointer, devices[: len(counts)]):
        context = call("ibv_open_device", device)
        domain, queue = call("ibv_alloc_pd", context), call("ibv_create_cq", context, 4, None, None, 0)
        for _ in range(counts[ctypes.string_at(call("ibv_get_device_name", device)).decode()]):
            wanted = struct.pack("PPPP5Iii4x", 0, queue.value, queue.value, 0, 1, 1, 1, 1, 0, IBV_QPT_RC, 0)
            call("ibv_create_qp", domain, ctypes.create_string_buffer(wanted))


def rank():
    """On CPU 0, with its memory bound to node 1, and queue pairs made by a second thread as NCCL's are."""
    os.sched_setaffinity(0, {0})
    assert (
        ctypes.CDLL(None).syscall(SYS_SET_MEMPOLICY, MPOL_BIND, ctypes.byref(ctypes.c_ulong(0b10)), 64) == 0
    )
    with mmap.mmap(-1, 96 << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE), ThreadPoolExecutor(1) as proxy:
        proxy.submit(make_queue_pairs, {"rxe0": 2, "rxe1": 120}).result()
        READY.write_text(
            json.dumps({"pid": os.getpid(), "parent": os.getppid(), "job": os.environ["SLURM_JOB_ID"]})
        )
        threading.Event().wait()


async def observe():
    import msgspec

    from railwatch.collectors.common.clock import Clock
    from railwatch.collectors.filetree import DiskTree
    from railwatch.collectors.infiniband.collector import InfinibandCollector
    from railwatch.collectors.netlink.collector import open_kernel_socket
    from railwatch.collectors.readings.gpu import Gpu, GpuIdentity, GpuProcess, Gpus, GpuSample
    from railwatch.collectors.workloads.collector import WorkloadCollector
    from support.waiting import until

    job = json.loads(until(lambda: READY.exists() and READY.read_text(), timeout=300))
    gpu = Gpu(GpuIdentity("GPU-0", 0, "0000:43:00.0"), sample=GpuSample(processes=(GpuProcess(job["pid"]),)))
    rdma = InfinibandCollector(DiskTree("/sys"), Clock()).read()
    collector = WorkloadCollector(
        DiskTree("/proc"),
        lambda: Gpus(devices=(gpu,)),
        lambda: rdma,
        open_kernel_socket,
        Clock(),
        cgroups=DiskTree("/sys/fs/cgroup"),
        timeout=300,
    )
    seen = job | {
        "reading": await collector.read(),
        "title": Path(f"/proc/{job['parent']}/cmdline").read_text(),
    }
    seen["numa_maps"] = Path(f"/proc/{job['pid']}/numa_maps").read_text()
    seen["contained"] = memory_from_a_container(job["pid"])
    return msgspec.json.encode(seen | {"rdma": queue_pairs_by_iproute2()})


def memory_from_a_container(pid):
    """With no privileges, from a cgroup namespace that shares a folder with the job."""
    from railwatch.collectors.filetree import DiskTree
    from railwatch.collectors.workloads.memory import MemoryReader

    own = Path("/sys/fs/cgroup/system.slice/containers/agent")
    own.mkdir(parents=True)
    (own / "cgroup.procs").write_text("0")
    assert ctypes.CDLL(None).unshare(CLONE_NEWCGROUP) == 0
    os.seteuid(65532)
    try:
        memory = MemoryReader(DiskTree("/proc"), DiskTree("/sys/fs/cgroup")).read(pid)
    finally:
        os.seteuid(0)
    return {"cgroup": Path(f"/proc/{pid}/cgroup").read_text(), "by_node": memory and memory.by_node}


def queue_pairs_by_iproute2():
    return json.loads(subprocess.check_output(["rdma", "--json", "resource", "show", "qp"]))


if sys.argv[1:] == ["rank"]:
    rank()
else:
    os.environ["SLURM_CONF"] = "/run/slurm/slurm.conf"
    subprocess.run(["sh", "-ec", SETUP], check=True)
    subprocess.Popen(["srun", sys.executable, __file__, "rank"], stdin=subprocess.DEVNULL)
    Path("/mnt/seen.json").write_bytes(asyncio.run(observe()))
