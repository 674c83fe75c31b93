"""Faults that only load shows, while every tool is content."""

import pytest
from msgspec.structs import replace

from railwatch.agent.health.node.idle import with_idle_blind_spot
from railwatch.agent.health.thresholds import Thresholds
from railwatch.agent.node.verify.judge import Standards, judge
from railwatch.agent.node.verify.occupants import newcomers, occupants
from railwatch.agent.node.verify.runner import FinalReads
from railwatch.agent.node.verify.watch import Watch
from support.nodes import stepped_node


def spots(snapshot):
    return with_idle_blind_spot(snapshot.report, snapshot.readings, snapshot.graph).blind_spots


@pytest.mark.parametrize(
    ("fault", "outcome", "words"),
    [
        (None, "passed", None),
        ("gpu-slow:gpu2", "failed", "gpu_slow: gpu2 has a clock"),
        ("pcie-slow:gpu2", "failed", "pcie_link_degraded: the PCIe link of gpu2"),
        ("ecc-correctable:gpu2", "warning", "gpu2: corrected memory errors rose by"),
    ],
)
async def test_an_idle_node_says_what_it_cannot_show_and_load_shows_it(tmp_path, fault, outcome, words):
    faults = [fault] if fault else []
    async with stepped_node(tmp_path, faults=faults, simulation={"load": "idle"}) as node:
        idle = await node.step()
        assert (idle.report.status, idle.report.findings) == ("ok", ())
        assert spots(idle)[0].startswith("the GPUs are idle, and only load would show a slow")
        watch = Watch(idle, Thresholds())
        node.simulation.set_load("busy")
        for _ in range(6):
            watch.see(await node.step())
        assert spots(node.snapshot) == ()
    result = judge("watch", watch.report(), Standards())
    assert result.outcome == outcome
    assert [words in problem.summary for problem in result.problems] == [True] * len(faults)


@pytest.mark.parametrize("fault", ["ib-errors:mlx5_0", "nvlink-errors:gpu1/link2", "pcie-aer:mlx5_0"])
async def test_errors_in_the_last_seconds_count_though_still_counters_are_read_once_a_minute(tmp_path, fault):
    async with stepped_node(tmp_path, simulation={"load": "busy"}) as node:
        for _ in range(8):
            await node.step()
        watch = Watch(node.snapshot, Thresholds())
        node.simulation.inject(fault)
        node.clock.advance(5)
        node.simulation.heal(fault)
        final, samples = FinalReads(node.clock.wall()), 0
        while not final.are_complete(node.snapshot):
            watch.see(await node.step(5))
            samples += 1
    assert samples <= 13
    assert any("rose by" in each.summary for each in watch.report().problems)


async def test_the_symbol_errors_of_a_healthy_nvlink_5_are_no_problem(tmp_path):
    async with stepped_node(tmp_path, "gb200") as node:
        first = node.snapshot
    gpu, *others = first.readings.gpus.devices
    links = tuple(replace(each, errors=each.errors | {"symbol": 10**9}) for each in gpu.sample.nvlinks)
    devices = (replace(gpu, sample=replace(gpu.sample, nvlinks=links)), *others)
    gpus, watch = replace(first.readings.gpus, devices=devices), Watch(first, Thresholds())
    watch.see(replace(first, readings=replace(first.readings, gpus=gpus)))
    assert watch.report().problems == []


async def test_its_own_job_is_no_newcomer_but_a_process_of_that_job_makes_the_node_busy(tmp_path):
    async with stepped_node(tmp_path, "gb200", simulation={"load": "busy"}) as node:
        snapshot = await node.step()
    own, *others = snapshot.readings.all_workloads
    assert newcomers(snapshot, {"SLURM_JOB_ID": own.job}) == [each.id for each in others]
    assert occupants(snapshot, {"SLURM_JOB_ID": own.job})
