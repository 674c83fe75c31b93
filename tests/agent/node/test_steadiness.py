"""A steady node is read less, and its faults and metrics must come out the same."""

import contextlib
import gzip

import pytest

from railwatch.agent.metrics.exposition import Exposition, Variant
from railwatch.agent.metrics.model import collect
from railwatch.agent.metrics.text import Renderer
from railwatch.agent.node.outputs import served_metrics
from railwatch.collectors.events import EventStore
from railwatch.collectors.kernel_log import sources
from support.nodes import stepped_node
from support.waiting import eventually


@contextlib.asynccontextmanager
async def steady_node(folder, **flags):
    """Just after the sample that read everything, which is the worst time for a fault to begin."""
    async with stepped_node(folder, simulation={"load": "busy"}, **flags) as node:
        read_everything = [await step_reads_everything(node) for _ in range(9)]
        assert not all(read_everything)
        for _ in range(6):
            if await step_reads_everything(node):
                break
        yield node


async def step_reads_everything(node):
    return "pcie" in was_read(await node.step_in_turn())


def was_read(snapshot):
    return {each.name for each in snapshot.readings.collectors if each.last_success == snapshot.time}


def checks(snapshot):
    return {finding.check for finding in snapshot.report.findings}


def is_polling(node):
    return not node.node._collectors._watch.paused


async def test_traffic_is_read_in_each_sample_and_the_pci_bus_once_a_minute(tmp_path):
    async with steady_node(tmp_path) as node:
        samples = [await node.step_in_turn() for _ in range(12)]
        assert not is_polling(node)
    assert ["pcie" in was_read(each) for each in samples] == ([False] * 5 + [True]) * 2
    assert all({"nvml", "infiniband", "netlink", "workloads"} <= was_read(each) for each in samples)
    assert len({each.readings.rdma.adapters[0].ports[0].transmit_bytes for each in samples}) == 12


async def test_a_short_interval_also_shortens_the_wait_for_a_silent_fault(tmp_path):
    async with steady_node(tmp_path) as node:
        for fault in ("pcie-narrow:mlx5_5", "ib-errors:mlx5_0"):
            node.simulation.inject(fault)
        samples = [await node.step_in_turn(1) for _ in range(6)]
    assert checks(samples[-1]) == {"pcie_link_degraded", "port_errors"}


@pytest.mark.parametrize(
    ("fault", "check"), [("ib-down:mlx5_0", "port_down"), ("ib-module-error:mlx5_0", "adapter_error")]
)
async def test_the_kernel_tells_of_a_hard_fault_between_samples(tmp_path, fault, check):
    async with steady_node(tmp_path) as node:
        watch = node.node._collectors._watch
        await eventually(lambda: watch._polling._cond._waiters)  # its thread has stopped
        node.simulation.inject(fault)

        async def found():
            return check in checks(await node.node.latest())

        await eventually(found)
        assert is_polling(node)


async def test_an_xid_counts_once_though_the_kernels_clock_lags(tmp_path, monkeypatch):
    monkeypatch.setattr(sources._File, "live", True)  # as /dev/kmsg is
    sources_heard, add = set(), EventStore.add

    def add_and_note(store, event):
        add(store, event)
        sources_heard.add(event.source)

    monkeypatch.setattr(EventStore, "add", add_and_note)
    async with steady_node(tmp_path) as node:
        collectors = node.node._collectors
        booted = collectors._kernel_log._boot_time()
        collectors._kernel_log._boot_time = lambda: booted - 120
        await eventually(lambda: collectors._watch._polling._cond._waiters)
        for _ in range(4):
            await node.step_in_turn()
        node.simulation.inject("xid-31:gpu3")
        await eventually(lambda: sources_heard == {"kernel", "nvml"})
        snapshot = await node.step()
    assert [(each.last.code, each.count) for each in snapshot.readings.events.tallies] == [("31", 1)]


async def test_ports_are_polled_where_netlink_cannot_tell_of_them(tmp_path):
    async with steady_node(tmp_path, disable_collector=["netlink"]) as node:
        assert is_polling(node)


async def test_a_port_that_slows_without_going_down_is_found_in_the_next_sample(tmp_path):
    async with steady_node(tmp_path) as node:
        node.simulation.inject("ib-slow:mlx5_3")
        assert checks(await node.step_in_turn()) == {"port_slow"}


async def test_a_silent_fault_is_seen_within_a_minute_and_then_followed_in_each_sample(tmp_path):
    async with steady_node(tmp_path) as node:
        node.simulation.inject("pcie-narrow:mlx5_5")
        samples = [await node.step_in_turn() for _ in range(15)]
    assert ["pcie_link_degraded" in checks(each) for each in samples] == [False] * 5 + [True] * 10
    assert all("pcie" in was_read(each) for each in samples[5:])


async def test_metrics_that_are_kept_between_scrapes_are_those_that_would_be_made_afresh(tmp_path):
    faults = ("ib-errors:mlx5_0", "pcie-aer:mlx5_5", "nvlink-errors:gpu1", "ecc-correctable:gpu2")
    faults += ("ib-slow:mlx5_3", "nvlink-down:gpu4/link2", "gpu-lost:gpu6", "remap-failed:gpu0")
    async with stepped_node(tmp_path, simulation={"load": "busy"}) as node:
        served, fresh = (
            Exposition(served_metrics(node.settings), 10, node.clock),
            served_metrics(node.settings),
        )
        for change in (node.simulation.inject, node.simulation.heal):
            for fault in faults:
                change(fault)
                for _ in range(2):
                    snapshot = await node.step_in_turn()
                    body = gzip.decompress(served.scrape(snapshot, Variant(openmetrics=False, gzip=True)))
                    expected = Renderer().render(collect(fresh, snapshot))
                    assert sorted(body.splitlines()) == sorted(expected.splitlines())
