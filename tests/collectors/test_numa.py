import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.collectors.common.errors import NotPresentError
from railwatch.collectors.cpu_sets import parse_list, parse_mask
from railwatch.collectors.numa import NumaCollector
from support.sysfs import Sysfs, write


@pytest.fixture
def system(tmp_path):
    """One core of two threads, and a node that has memory alone, as a GPU's has on Grace."""
    system = tmp_path / "devices/system"
    write(system, {"cpu/online": "0-1", "node/node0/cpulist": "0-1", "node/node10/cpulist": ""})
    write(system, {"node/node0/distance": "10 80", "node/node10/distance": "80 ten"})
    write(system, {"node/node10/meminfo": "Node 10 MemTotal:  8 kB\nNode 10 MemFree:  0 kB"})
    for cpu in (0, 1):
        write(system / f"cpu/cpu{cpu}/topology", {"thread_siblings_list": "0-1", "physical_package_id": -1})
    return system


def test_an_empty_tree(tmp_path):
    with pytest.raises(NotPresentError):
        NumaCollector(Sysfs(tmp_path)).read()


def test_what_is_missing_or_damaged_is_left_out(tmp_path, system):
    numa = NumaCollector(Sysfs(tmp_path)).read()
    assert [
        (node.id, node.cpus, node.distances, node.memory_total, node.memory_free) for node in numa.nodes
    ] == [
        (0, (0, 1), {0: 10, 10: 80}, None, None),
        (10, (), {}, 8192, 0),
    ]
    assert [(core.package, core.cpus) for core in numa.cores] == [(0, (0, 1))]


def test_the_layout_is_read_again_only_when_a_cpu_goes_offline(tmp_path, system):
    sysfs = Sysfs(tmp_path)
    collector = NumaCollector(sysfs)
    collector.read()
    sysfs.take_asked()
    write(system, {"node/node10/meminfo": "Node 10 MemFree:  4 kB"})
    assert collector.read().nodes[1].memory_free == 4096
    assert sysfs.take_asked("topology") == []
    write(
        system, {"cpu/online": "0", "node/node0/cpulist": "0", "cpu/cpu0/topology/thread_siblings_list": "0"}
    )
    sysfs.refused = ("cpu1/topology/thread_siblings_list",)
    numa = collector.read()
    assert (numa.nodes[0].cpus, [core.cpus for core in numa.cores]) == ((0,), [(0,)])


@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 9)), min_size=1))
def test_lists_and_masks_name_the_same_cpus(runs):
    cpus = tuple(sorted({cpu for first, extra in runs for cpu in range(first, first + extra + 1)}))
    assert (
        parse_list(",".join(f"{first}-{first + extra}" if extra else str(first) for first, extra in runs))
        == cpus
    )
    assert parse_mask(sum(1 << cpu for cpu in cpus).to_bytes(64).hex(",", 4)) == cpus


@pytest.mark.parametrize("content", ["", "0-", "(null)", "0-99999999999", "٣", "1,,2"])
def test_damaged_sets_are_empty(content):
    assert parse_list(content) == parse_mask(content) == ()
