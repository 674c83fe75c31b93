import pytest

from railwatch.agent.node.live_stats import live_stats
from support.nodes import stepped_node


async def rises(node, fault):
    """By edge and counter, over ten seconds of a fault."""
    before = live_stats(node.snapshot, {}, 0, 10).errors
    node.simulation.inject(fault)
    after = live_stats(await node.step(10), {}, 0, 10).errors
    return {
        (edge, name): count - before[edge][name]
        for edge, counters in after.items()
        for name, count in counters.items()
        if count != before[edge][name]
    }


@pytest.mark.parametrize(
    ("machine", "fault", "edge", "counter", "rise"),
    [
        ("dgx-h100", "ib-errors:mlx5_4", "cable:mlx5_4/1", "symbol_error", 200),
        ("dgx-h100", "nvlink-errors:gpu3/link5", "nvlink:gpu3-nvswitch1", "crc", 2000),
        ("pcie-bridged", "nvlink-errors:gpu2/link1", "nvlink:gpu0-gpu2", "crc", 2000),
        ("dgx-h100", "pcie-replays:gpu6", "pcie:gpu6", "replays", 50),
        ("roce-l40s", "pcie-aer:mlx5_1", "pcie:mlx5_1", "aer_correctable", 1 + 100),
    ],
)
async def test_errors_are_counted_on_their_own_link_alone(tmp_path, machine, fault, edge, counter, rise):
    async with stepped_node(tmp_path, machine) as node:
        risen = await rises(node, fault)
    assert risen[edge, counter] == rise
    assert {name for name, _ in risen} == {edge}


async def test_a_lost_gpu_has_no_figures_and_the_others_have_those_of_their_metrics(tmp_path):
    async with stepped_node(tmp_path) as node:
        node.simulation.inject("gpu-lost:gpu3")
        snapshot = await node.step()
        found = live_stats(snapshot, {}, snapshot.time + 4, 10)
        assert found.gpus["gpu5"].power == node.scrape().value("railwatch_gpu_power_watts", gpu="5")
    assert "gpu3" not in found.gpus
    assert (found.age, found.interval) == (4, 10)
