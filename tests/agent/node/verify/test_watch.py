"""Faults that only load shows, while every tool is content."""

import pytest

from railwatch.agent.health.node.idle import with_idle_blind_spot
from railwatch.agent.health.thresholds import Thresholds
from railwatch.agent.node.verify.judge import Standards, judge
from railwatch.agent.node.verify.occupants import newcomers, occupants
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
        ("ecc-correctable:gpu2", "warning", "more corrected memory errors under load"),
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


async def test_its_own_job_is_no_newcomer_but_a_process_of_that_job_makes_the_node_busy(tmp_path):
    async with stepped_node(tmp_path, "gb200", simulation={"load": "busy"}) as node:
        snapshot = await node.step()
    own, *others = snapshot.readings.all_workloads
    assert newcomers(snapshot, {"SLURM_JOB_ID": own.job}) == [each.id for each in others]
    assert occupants(snapshot, {"SLURM_JOB_ID": own.job})
