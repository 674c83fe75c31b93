"""Failures of other monitors that their users have reported."""

import pytest

from railwatch.agent.topology.graph import State
from support.nodes import found, stepped_node


async def test_a_gpu_off_the_bus_is_named_and_the_others_go_on(tmp_path):
    """https://github.com/NVIDIA/dcgm-exporter/issues/348"""
    async with stepped_node(tmp_path) as node:
        node.simulation.inject("gpu-lost:gpu3")
        snapshot = await node.step()
        assert (found(snapshot), snapshot.report.status) == ([("gpu_lost", "gpu3")], "critical")
        assert [gpu.state.works for gpu in snapshot.graph.gpus] == [index != 3 for index in range(8)]


async def test_a_gpu_that_wants_a_reset_pages_at_the_first_start(tmp_path):
    """https://github.com/utkuozdemir/nvidia_gpu_exporter/issues/393"""
    async with stepped_node(tmp_path, faults=["recovery-action:gpu3"]) as node:
        assert found(await node.step()) == [("gpu_recovery_needed", "gpu3")]


async def test_an_xid_clears_on_recovery_and_its_repeat_is_seen(tmp_path):
    """https://github.com/NVIDIA/dcgm-exporter/issues/500"""
    async with stepped_node(tmp_path, simulation={"load": "busy"}, xid=["31=critical"]) as node:
        for count in (1, 2):
            node.simulation.inject("xid-31:gpu3")
            snapshot = await node.step()
            assert found(snapshot) == [("gpu_xid_critical", "gpu3")]
            assert [tally.count for tally in snapshot.readings.events.tallies] == [count]
            node.simulation.reset_gpu("gpu3")
            assert found(await node.step()) == []


async def test_an_xid_from_before_the_start_keeps_its_time_and_pages_once(tmp_path):
    """https://github.com/NVIDIA/NVSentinel/issues/1532"""
    async with stepped_node(tmp_path) as node:
        await node.stop()
        node.simulation.inject("gpu-lost:gpu3")
        happened = node.clock.wall()
        node.clock.advance(17)
        (finding,) = (await node.start()).report.findings
        assert (finding.check, finding.component) == ("gpu_lost", "gpu3")
        assert finding.since == pytest.approx(happened, abs=1)
        assert (await node.restart()).report.findings == (finding,)
        node.simulation.kernel_log.write_bytes(b"")
        assert (await node.restart()).report.findings == (finding,)


async def test_an_xid_storm_is_one_finding_and_a_state_file_that_stands_still(tmp_path):
    """https://github.com/NVIDIA/NVSentinel/issues/1120"""
    async with stepped_node(tmp_path, simulation={"load": "busy"}) as node:
        node.simulation.inject("xid-storm:gpu3")
        await node.step()
        first = (await node.step()).report
        await node.stop()
        state = (node.state_folder / "state.json").read_bytes()
        await node.start()
        for _ in range(3):
            assert (await node.step()).report == first
        await node.stop()
        assert found(node.snapshot) == [("gpu_ecc_uncorrectable", "gpu3")]
        assert (node.state_folder / "state.json").read_bytes() == state


async def test_clean_up_xids_neither_page_nor_lower_anything(tmp_path):
    """https://github.com/NVIDIA/NVSentinel/issues/1710"""
    async with stepped_node(tmp_path, simulation={"load": "busy"}) as node:
        before = node.snapshot
        for _ in range(28):
            node.simulation.inject("xid-45:all")
        after = await node.step()
        assert after.readings.events.total == 224
        assert (after.report, after.graph) == (before.report, before.graph)


async def test_a_gpu_with_no_nvlink_beside_healthy_ones(tmp_path):
    """https://github.com/leptonai/gpud/issues/1085"""
    async with stepped_node(tmp_path, "gb200", faults=["nvlink-all-down:gpu3"]) as node:
        assert [finding.summary for finding in (await node.step()).report.findings] == [
            "gpu3 has 0 of 18 NVLinks up"
        ]
        assert node.snapshot.graph.vertex["gpu3"].state is State.DEGRADED


async def test_cards_that_never_had_a_bridge_are_healthy(tmp_path):
    """https://github.com/NVIDIA/NVSentinel/pull/1481"""
    async with stepped_node(tmp_path, "pcie-bridged", faults=["nvlink-all-down:all"]) as node:
        snapshot = await node.step(3600)
        assert [link.state for link in snapshot.readings.gpus.devices[0].sample.nvlinks] == ["down"] * 12
        assert snapshot.report.status == "ok"


async def test_a_flap_is_one_page_that_clears_after_a_quiet_time_which_a_new_flap_restarts(tmp_path):
    """https://github.com/leptonai/gpud/pull/1247"""
    async with stepped_node(tmp_path, simulation={"load": "busy"}) as node:
        node.simulation.inject("ib-flap:mlx5_0")
        page = (await node.step()).report.findings[0]
        for _ in range(10):
            assert (await node.step(25)).report.findings[0] == page
        node.simulation.heal("ib-flap:mlx5_0")
        await node.step()
        await node.step(400)
        node.simulation.inject("ib-down:mlx5_0")
        await node.step()
        node.simulation.heal("ib-down:mlx5_0")
        await node.step()
        assert (await node.step(580)).report.findings[0] == page
        assert found(await node.step(20)) == []


async def test_seven_gpus_where_eight_are_configured(tmp_path):
    """https://github.com/NVIDIA/aicr/issues/1858"""
    async with stepped_node(tmp_path, "pcie-bridged", faults=["gpu-missing:gpu7"], expect_gpus="8") as node:
        (finding,) = node.snapshot.report.findings
        assert (finding.severity, finding.summary) == (
            "critical",
            "the node has 7 GPUs, but 8 are configured",
        )


async def test_a_gpu_that_a_reboot_loses_is_missed_until_the_operator_accepts(tmp_path):
    async with stepped_node(tmp_path) as node:
        await node.stop()
        node.simulation.inject("gpu-missing:gpu3")
        await node.restart(reboot=True)
        assert found(await node.step()) == [("gpu_missing", "gpu-0000:61:00.0")]
        assert found(await node.accept()) == []
        await node.restart(reboot=True)
        assert (await node.step(900)).report.status == "ok"
