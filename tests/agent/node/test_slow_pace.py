"""Counters that stand still are read once a minute, and the rate checks must come to the same verdicts."""

import dataclasses

import pytest

from railwatch.agent.health.engine.counter_windows import CounterWindows, per_minute
from railwatch.agent.node.hardware import live
from railwatch.agent.node.node import Node
from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.infiniband.collector import InfinibandCollector
from support.nodes import settings_of
from support.sysfs import Sysfs, write

INTERVAL = 10


@pytest.fixture
def sysfs(tmp_path):
    return Sysfs(tmp_path)


def samples(collector, clock, count):
    for _ in range(count):
        clock.advance(INTERVAL)
        yield collector.read()


def ports(collector, clock, count):
    return [each.adapters[0].ports[0] for each in samples(collector, clock, count)]


def test_still_counters_are_read_once_a_minute_and_moving_ones_in_each_sample(sysfs):
    folder, clock = sysfs.add_adapter("mlx5_0"), ManualClock()
    collector = InfinibandCollector(sysfs, clock)
    first = ports(collector, clock, 7)[0]
    sysfs.take_asked()
    assert all(port.counters == first.counters for port in ports(collector, clock, 12))
    reads = [sum(path.endswith(name) for path in sysfs.asked) for name in ("symbol_error", "port_xmit_data")]
    assert reads == [2, 12]

    seen = []
    for count in range(100, 118):
        write(folder, {"ports/1/counters/symbol_error": count})
        seen.append(ports(collector, clock, 1)[0].counters["symbol_error"])
    assert seen[5:] == list(range(105, 118))


@pytest.mark.parametrize("change", [{"state": "2: INIT"}, {"counters/link_downed": 1}])
def test_a_change_of_state_or_a_brief_drop_has_every_counter_read_at_once(sysfs, change):
    folder, clock = sysfs.add_adapter("mlx5_0", files={"ports/1/counters/link_downed": 0}), ManualClock()
    collector = InfinibandCollector(sysfs, clock)
    ports(collector, clock, 7)
    while ports(collector, clock, 1)[0].counters_kept:  # so that the next sample is not its turn
        pass
    write(folder / "ports/1", change | {"counters/symbol_error": 9})
    assert ports(collector, clock, 1)[0].counters["symbol_error"] == 9


def test_an_increase_is_spread_over_the_time_since_that_counter_was_read():
    windows = CounterWindows()
    windows.read({"slow": 0, "quick": 0}, 0)
    for now in range(10, 60, 10):
        windows.read({"slow": 0, "quick": now}, now, kept=("slow",))
    windows.read({"slow": 120, "quick": 60}, 60)
    assert (windows.rate("slow"), windows.rate("quick")) == (2, 1)
    assert windows.exceeds("slow", per_minute(100), "It counts").observed == 120


@pytest.mark.parametrize(("a_second", "found"), [(90, False), (110, True)])
async def test_a_rate_just_under_its_limit_is_no_finding_and_one_just_over_is(sysfs, a_second, found):
    """The limit is 100 a second. The errors begin just after the counter's turn, which is the worst time."""
    folder = sysfs.add_adapter("mlx5_0", files={"ports/1/counters/port_xmit_discards": 0})
    off = ["host", "numa", "nvml", "netlink", "neighbours", "kernel_log", "workloads"]
    settings, clock = settings_of(sysfs_root=str(sysfs.root), disable_collector=off), ManualClock()
    async with Node(dataclasses.replace(live(settings), clock=clock)) as node:

        async def sample():
            clock.advance(INTERVAL)
            return await node.sample()

        for _ in range(8):
            await sample()
        while (await sample()).readings.rdma.adapters[0].ports[0].counters_kept:
            pass
        checks = []
        for step in range(1, 15):
            write(folder, {"ports/1/counters/port_xmit_discards": step * INTERVAL * a_second})
            checks.append([finding.check for finding in (await sample()).report.findings])
    assert ["port_errors" in each for each in checks] == [False] * 5 + [found] * 9
