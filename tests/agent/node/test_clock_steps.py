"""NTP steps the wall clock under a running agent. Ages and counts must come out as if it had not."""

import pytest

from railwatch.agent.metrics.compat.devices import NvLinkRates
from railwatch.collectors.events import EventStore
from support.nodes import stepped_node
from support.waiting import eventually

HOUR = 3600
pytestmark = pytest.mark.parametrize("jump", [-7 * HOUR, 30 * HOUR])


def ages(node):
    return {f.check: round(node.snapshot.time - f.since) for f in node.snapshot.report.findings}


async def test_findings_and_failing_collectors_keep_their_ages(tmp_path, jump):
    async with stepped_node(tmp_path, "roce-l40s", simulation={"load": "busy"}) as node:
        for fault in ("xid-48:gpu1", "xid-92:gpu2", "ib-slow:mlx5_0", "files-unreadable:numa"):
            node.simulation.inject(fault)
        for _ in range(3):
            await node.step(100)
        before = ages(node)
        assert before.keys() >= {"gpu_ecc_uncorrectable", "gpu_xid_warning", "port_slow"}

        node.clock.jump(jump)
        await node.step(10)
        assert ages(node) == {check: age + 10 for check, age in before.items()}
        assert node.scrape().value("railwatch_collector_age_seconds", collector="numa") == 310
        assert node.scrape().value("railwatch_collector_age_seconds", collector="pcie") == 0
        assert node.node.loads()[0] == 10

        await node.restart()
        assert ages(node).items() >= {("gpu_xid_warning", before["gpu_xid_warning"] + 11)}


async def test_an_xid_after_the_step_counts_once_and_is_new(tmp_path, monkeypatch, jump):
    sources, add = [], EventStore.add

    def add_and_note(store, event):
        new = add(store, event)
        sources.append(event.source)
        return new

    async def log_xid():
        sources.clear()
        node.simulation.inject("xid-62:gpu1")
        await eventually(lambda: sorted(sources) == ["kernel", "nvml"])  # before any sample has seen the step
        await node.step(10)

    monkeypatch.setattr(EventStore, "add", add_and_note)
    async with stepped_node(tmp_path, "roce-l40s", simulation={"load": "busy"}) as node:
        await log_xid()
        node.simulation.reset_gpu("gpu1")
        await node.step(1)
        await node.step(200)
        assert ages(node) == {}

        node.clock.jump(jump)
        await log_xid()
        scrape, xid = node.scrape(), {"gpu": "1", "xid": "62"}
        assert scrape.value("railwatch_gpu_xid_errors_total", **xid) == 2
        last = scrape.value("railwatch_gpu_xid_last_timestamp_seconds", **xid)
        assert last == pytest.approx(node.snapshot.time - 10, abs=1)
        assert ages(node) == {"gpu_xid_critical": 10}


async def test_a_rate_is_absent_across_the_step_rather_than_wrong(tmp_path, jump):
    rates = NvLinkRates()
    async with stepped_node(tmp_path, "gb200", simulation={"load": "busy"}, compat=["dcgm-exporter"]) as node:
        rates.update(node.snapshot)
        assert rates.update(await node.step(10))
        node.clock.jump(jump)
        assert not rates.update(await node.step(10))
        assert rates.update(await node.step(10))
