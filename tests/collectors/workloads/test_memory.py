"""A process's memory by NUMA node, from its cgroup."""

import resource

import pytest

from railwatch.collectors.filetree import DiskTree
from railwatch.collectors.workloads.memory import MemoryReader
from support.sysfs import write

PAGE = resource.getpagesize()
V1 = """\
total=1000 N0=903 N1=97
file=900 N0=900 N1=0
anon=90 N0=3 N1=87
unevictable=10 N0=0 N1=10
hierarchical_total=1000 N0=903 N1=97
hierarchical_file=900 N0=900 N1=0
hierarchical_anon=90 N0=3 N1=87
hierarchical_unevictable=10 N0=0 N1=10"""
V2 = f"""\
anon N0={3 * PAGE} N1={97 * PAGE} N2=0
file N0={900 * PAGE} N1=0 N2=0
anon_thp N0=0 N1={64 * PAGE} N2=0
inactive_anon N0={3 * PAGE} N1={97 * PAGE} N2=0"""
FOUND = {0: 3 * PAGE, 1: 97 * PAGE}
OTHERS = "anon N0=4096 N1=0"


def read(folder, cgroup, files):
    write(folder / "proc/10", {"cgroup": cgroup, "status": "Name:\ta\nVmRSS:\t  900 kB\nRssAnon:\t  400 kB"})
    write(folder / "cgroup", files)
    return MemoryReader(DiskTree(folder / "proc"), DiskTree(folder / "cgroup")).read(10)


@pytest.mark.parametrize(
    ("cgroup", "files"),
    [
        ("0::/job/task", {"job/task/memory.numa_stat": V2, "job/memory.numa_stat": OTHERS}),
        ("0::/job/task", {"job/task/cgroup.procs": "10", "job/memory.numa_stat": V2}),
        ("0::/a:b", {"a:b/memory.numa_stat": V2}),
        ("0::/", {"memory.numa_stat": V2}),
        ("5:cpu:/\n4:memory:/job\n0::/other", {"memory/job/memory.numa_stat": V1}),
    ],
)
def test_anonymous_memory_counts_and_page_cache_does_not(tmp_path, cgroup, files):
    assert read(tmp_path, cgroup, files) == (400 << 10, FOUND)


@pytest.mark.parametrize(
    ("line", "hierarchy", "content"), [("0::", "", V2), ("4:memory:", "memory/", V1)], ids=["v2", "v1"]
)
@pytest.mark.parametrize("shared", ["", "pods/", "pods/burstable/"])
def test_from_a_cgroup_namespace_the_folder_is_the_one_that_lists_the_process(
    tmp_path, line, hierarchy, content, shared
):
    files = {
        f"{hierarchy}a/job/cgroup.procs": "100\n110",
        f"{hierarchy}a/job/memory.numa_stat": OTHERS,
        f"{hierarchy}{shared}job/cgroup.procs": "9\n10",
        f"{hierarchy}{shared}job/memory.numa_stat": content,
    }
    assert read(tmp_path, f"{line}/../../job", files).by_node == FOUND


@pytest.mark.parametrize("cgroup", ["0::/../..", "0::/../job", "0::/job", "3:cpu:/"])
def test_a_containers_own_cgroup_is_not_taken_for_the_jobs(tmp_path, cgroup):
    assert read(tmp_path, cgroup, {"memory.numa_stat": OTHERS, "cgroup.procs": "77"}) is None


def test_a_kernel_without_the_file_gives_no_node(tmp_path):
    assert read(tmp_path, "0::/job", {"job/cgroup.procs": "10"}).by_node == {}
