"""Slurm jobs, containers and bare processes, from procfs."""

import os
import signal
import subprocess
import threading
from collections import Counter

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.collectors.filetree import DiskTree
from railwatch.collectors.workloads import procfs
from railwatch.collectors.workloads.processes import ProcessTable, system_user_name
from railwatch.collectors.workloads.procfs import ProcessOwner, parse_cgroup
from support.waiting import eventually
from support.workloads import GIB, GPU, bench, in_job

ID = "3f2a9c1b7e44" + "d" * 52
UID = "0b5e7c1a-52d6-4f0e-9c3b-7a8d9e0f1a2b"
ESCAPED = UID.replace("-", "_")
SLUID = "s5K1KKYAYG5D00"
CONTAINER, POD = ProcessOwner(container=ID[:12]), ProcessOwner(pod_uid=UID, container=ID[:12])


@pytest.mark.parametrize(
    ("content", "owner"),
    [
        (
            "7:freezer:/slurm/uid_1000/job_812/step_0\n1:name=systemd:/system.slice/slurmd.service",
            ProcessOwner("812", 1000),
        ),
        ("4:cpuset:/slurm_gpu-017/uid_0/job_812/step_batch/task_0\n0::/", ProcessOwner("812", 0)),
        ("0::/system.slice/slurmstepd.scope/job_812/step_batch/user/task_0", ProcessOwner("812")),
        (
            "0::/system.slice/gpu-017_slurmstepd.scope/job_812/step_extern/user/task_special",
            ProcessOwner("812"),
        ),
        (f"0::/system.slice/slurmstepd.scope/{SLUID}/step_0/user/task_3", ProcessOwner(SLUID)),
        ("0::/../slurmstepd.scope/job_812/step_0/user/task_0", ProcessOwner("812")),
        (f"0::{in_job(812)}/libpod-{ID}.scope", ProcessOwner("812", container=ID[:12])),
        ("0::/system.slice/slurmstepd.scope/system", ProcessOwner()),
        (f"0::/system.slice/docker-{ID}.scope", CONTAINER),
        (f"5:devices:/docker/{ID}", CONTAINER),
        (f"0::/default/{ID}", CONTAINER),
        (f"0::/machine.slice/libpod-{ID}.scope/container", CONTAINER),
        (
            f"0::/user.slice/user-1000.slice/user@1000.service/user.slice/libpod-{ID}.scope/container",
            CONTAINER,
        ),
        (
            f"0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{ESCAPED}.slice/crio-{ID}.scope",
            POD,
        ),
        (f"0::/../../../kubepods-pod{ESCAPED}.slice/cri-containerd-{ID}.scope", POD),
        (f"3:memory:/kubepods/besteffort/pod{UID}/{ID}", POD),
        (f"0::/../../pod{UID}/{ID}", POD),
        (f"0::/system.slice/containerd.service/kubepods-pod{ESCAPED}.slice:cri-containerd:{ID}", POD),
        (f"0::/kubepods/pod{'a' * 32}/{ID}", POD._replace(pod_uid="a" * 32)),
        ("0::/user.slice/user-1000.slice/session-4.scope", ProcessOwner()),
        ("0::/user.slice/user-1000.slice/user@1000.service/slurmstepd.scope/job_812/step_0", ProcessOwner()),
        ("", ProcessOwner()),
    ],
)
def test_cgroup_paths(content, owner):
    assert parse_cgroup(content + "\n") == owner


@given(st.integers(1, 2**32), st.text(st.characters(exclude_characters="\n")))
def test_what_a_job_names_its_own_cgroups_cannot_change_its_id(job, below):
    for inner in (below, "slurm/uid_0/job_1", "slurmstepd.scope/job_1"):
        assert parse_cgroup(f"0::{in_job(job)}/{inner}\n")[:2] == (str(job), None)


@given(st.binary(max_size=15), st.integers(0, 2**22), st.integers(0, 2**63))
def test_a_process_name_cannot_confuse_stat(name, parent, start):
    content = b"7 (%s) S %d %s%d 0 0\n" % (name + b") R 1", parent, b"0 " * 17, start)
    assert procfs.parse_stat(content) == (parent, start, False)


@given(
    st.lists(
        st.sampled_from([b"\nUid:\t", b"\nCpus_allowed_list:\t", b"\nMems_allowed_list:\t", b"7", b"-", b")"])
        | st.binary(max_size=4)
    )
)
def test_garbage_in_procfs_gives_nothing_impossible(parts):
    content = b"".join(parts)
    assert all(0 <= cpu < 10_000 for cpu in procfs.parse_status(content).cpus)
    assert all(0 <= node < 10_000 for node in procfs.parse_status(content).memory_nodes)
    assert procfs.parse_stat(content) is procfs.parse_step_title(content) is None


def test_this_process_on_the_real_procfs():
    tree, me = DiskTree("/proc"), psutil.Process()
    (process,) = ProcessTable(tree).read([me.pid], []).value.values()
    assert (process.uid, list(process.cpus)) == (me.uids().real, me.cpu_affinity())
    assert process.start / os.sysconf("SC_CLK_TCK") == pytest.approx(
        me.create_time() - psutil.boot_time(), abs=2
    )
    assert system_user_name(0) == "root"


def test_a_real_process_is_stopped_until_it_is_continued():
    table = ProcessTable(DiskTree("/proc"))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        seen = []
        for number, change in ((signal.SIGSTOP, os.WSTOPPED), (signal.SIGCONT, os.WCONTINUED)):
            child.send_signal(number)
            os.waitid(os.P_PID, child.pid, change)
            seen.append(table.read([child.pid], []).value[child.pid].stopped)
    assert seen == [True, False]


async def test_jobs_containers_and_a_users_other_processes():
    async with bench(kubelet=False) as node:
        node.run(10, 0, in_job(812), cpus="0-1,8")
        node.run(11, 1, in_job(812), cpus="4")
        node.run(12, 1, uid=0, name="nvidia-cuda-mps")
        node.run(13, 2, f"/system.slice/docker-{ID}.scope", uid=0)
        for pid in range(20, 60):
            node.run(pid, 2, uid=1001, busy=0.1)
        node.run(60, 3, uid=4242, memory=None, busy=None)
        found = await node.read()
    assert {
        id: (
            w.scheduler,
            w.user,
            [(GPU.index(a.gpu), a.share, a.processes, a.memory, a.utilization) for a in w.allocations],
        )
        for id, w in found.items()
    } == {
        "slurm:812": ("slurm", "alice", [(0, 1, 1, GIB, 0.25), (1, 1, 1, GIB, 0.25)]),
        "user:root": ("process", "root", [(1, 0, 1, GIB, 0.25)]),
        "container:3f2a9c1b7e44": ("container", None, [(2, 0.5, 1, GIB, 0.25)]),
        "user:bob": ("process", "bob", [(2, 0.5, 40, 40 * GIB, 1)]),
        "user:4242": ("process", "4242", [(3, 1, 1, None, None)]),
    }
    assert [(b.gpus, b.cpus) for b in found["slurm:812"].bindings] == [
        ((GPU[0],), (0, 1, 8)),
        ((GPU[1],), (4,)),
    ]


async def test_a_sluid_becomes_the_job_id_in_the_title_of_roots_slurmstepd():
    step = f"/system.slice/slurmstepd.scope/{SLUID}/step_0"
    async with bench(kubelet=False) as node:
        node.process(5, f"{step}/slurm", uid=0, name="slurmstepd", cmdline=b"slurmstepd: [812.0]\0\0")
        node.process(6, f"{step}/user/task_0", parent=5, name="slurmstepd", cmdline=b"slurmstepd: [1.0]\0")
        node.run(10, 0, f"{step}/user/task_0", parent=6)
        assert list(await node.read()) == ["slurm:812"]
        node.run(11, 1, f"{step}/user/task_0", parent=1)  # a daemon, which has left its ancestors
        node.run(12, 2, "/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0", parent=5)
        found = await node.read()
        assert {id: len(each.allocations) for id, each in found.items()} == {
            "slurm:812": 2,
            "slurm:sEKNKTV3WPV500": 1,
        }


async def test_a_reused_pid_is_not_the_old_job():
    async with bench(kubelet=False) as node:
        node.run(10, 0, in_job(812), on_node=0)
        assert list(await node.read()) == ["slurm:812"]
        node.process(10, in_job(813), start=900, on_node=1)
        assert {id: w.bindings[0].memory for id, w in (await node.read()).items()} == {"slurm:813": {1: GIB}}


async def test_a_lost_gpu_keeps_its_job_for_as_long_as_the_process_lives():
    async with bench(kubelet=False) as node:
        node.run(10, 3, in_job(812))
        await node.read()
        node.lost.add(3)
        for _ in range(2):
            (allocation,) = (await node.read())["slurm:812"].allocations
            assert (allocation.gpu, allocation.memory, allocation.processes) == (GPU[3], None, None)
        node.process(10, in_job(999), start=900)
        assert [await node.read(), await node.read()] == [{}, {}]


async def test_an_hour_reads_no_file_that_takes_a_jobs_mmap_lock_and_remembers_failures():
    asked = []
    async with bench(kubelet=False, user_name=asked.append) as node:
        node.run(10, 0, in_job(812), on_node=0)  # its user has no name
        for _ in range(360):
            await node.read()
    assert Counter(node.procfs.asked) == {"10/stat": 360, "10/status": 360 + 120, "10/cgroup": 1 + 120}
    assert asked == [1000, 1000]


async def test_memory_is_read_again_when_a_process_is_moved():
    async with bench(kubelet=False) as node:
        node.run(10, 0, cpus="8-11", on_node=1)
        await node.read()
        node.process(10, cpus="0-3", on_node=0)
        assert (await node.read())["user:alice"].bindings[0].memory == {0: GIB}


async def test_processes_hidden_from_the_agent_are_reported_and_an_exit_is_not():
    async with bench(kubelet=False) as node:
        node.run(10, 0)
        (node.proc / "10/stat").unlink()
        assert (await node.read(), node.sources["processes"].state) == ({}, "ok")
        assert (await node.read(), node.sources["processes"].state) == ({}, "failed")
        assert "PID namespace" in node.sources["processes"].detail


@pytest.mark.parametrize("file", ["stat", "cgroup", "status"])
async def test_one_stuck_process_costs_one_thread_and_no_other_job(file):
    async with bench(kubelet=False, timeout=0.02) as node:
        await node.read()
        node.procfs.stuck.add(f"8/{file}")
        node.run(8, 0, in_job(1))
        for pid in range(9, 13):
            node.run(pid, pid - 8, in_job(pid), on_node=0)

            async def known(job=f"slurm:{pid}"):
                return (found := (await node.read()).get(job)) and found.bindings[0].memory

            await eventually(known)
        assert node.procfs.asked.count(f"8/{file}") == 1


async def test_a_stuck_directory_service_costs_only_that_name():
    answered = threading.Event()

    def look_up(uid):
        return "alice" if uid == 1000 or not answered.wait() else "bob"

    async def users(*expected):
        return tuple(each.user for each in (await node.read()).values()) == expected

    async with bench(kubelet=False, timeout=0.02, user_name=look_up) as node:
        await node.read()
        node.run(10, 0, in_job(1), uid=1001)
        await eventually(lambda: users("1001"))
        node.run(11, 1, in_job(2))
        await eventually(lambda: users("1001", "alice"))
        answered.set()
        await eventually(lambda: users("bob", "alice"))
