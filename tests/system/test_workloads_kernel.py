"""Attribution on a real kernel, in one boot: a real Slurm job, soft-RoCE queue pairs and two NUMA nodes."""

import re
import sys
from collections import Counter
from pathlib import Path

import msgspec
import pytest

from railwatch.collectors.readings.workloads import Workloads
from railwatch.collectors.workloads.procfs import parse_step_title
from support import needs, qemu

pytestmark = [pytest.mark.timeout(700), pytest.mark.xdist_group("qemu")]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    for program in ("ip", "rdma", "ibv_rc_pingpong", "slurmctld", "slurmd", "srun"):
        needs.program(program)
    folder = tmp_path_factory.mktemp("guest")
    guest = Path(__file__).with_name("workloads_guest.py")
    qemu.run(
        ["env", f"PYTHONPATH={needs.REPOSITORY / 'tests'}", sys.executable, guest],
        folder,
        modules=("crc32_generic", "veth", "rdma_rxe", "ib_uverbs"),
        hardware=qemu.two_numa_nodes("virtio-rng-pci"),
    )
    return msgspec.json.decode((folder / "seen.json").read_bytes())


@pytest.fixture
def job(seen):
    (workload,) = msgspec.convert(seen["reading"], Workloads, str_keys=True).workloads
    return workload


def test_the_job_and_its_user_come_from_slurms_own_cgroup(seen, job):
    assert (job.id, job.user) == ("slurm:812", "root")
    assert seen["job"] == parse_step_title(seen["title"].encode()) == "812"


def test_queue_pairs_equal_those_of_iproute2_which_names_a_thread(seen, job):
    made = [row for row in seen["rdma"] if "pid" in row]
    assert job.queue_pairs == Counter(row["ifname"] for row in made) == {"rxe0": 2, "rxe1": 120}
    assert seen["pid"] not in {row["pid"] for row in made}


def test_cpus_and_memory_are_where_the_rank_bound_them(job):
    (binding,) = job.bindings
    assert (binding.cpus, binding.memory_nodes) == ((0,), (0, 1))
    assert binding.memory[1] == pytest.approx(96 << 20, rel=0.25)


def test_the_cgroups_counters_agree_with_a_walk_of_the_pages(seen, job):
    (binding,) = job.bindings
    walked = sum(int(pages) for pages in re.findall(r" anon=(\d+)", seen["numa_maps"])) * 4096
    assert binding.anonymous == pytest.approx(walked, rel=0.1)
    assert sum(binding.memory.values()) == pytest.approx(walked, rel=0.1)


def test_memory_is_found_from_inside_a_cgroup_namespace(seen):
    assert seen["contained"]["cgroup"].startswith("0::/../../")
    assert "system.slice" not in seen["contained"]["cgroup"]
    assert seen["contained"]["by_node"]["1"] == pytest.approx(96 << 20, rel=0.25)
