"""`railwatch topology --path`."""

import json

import pytest

from railwatch.agent.topology.node.write import write_topology
from railwatch.agent.topology.node.writers.path import describe, in_words
from support.agents import railwatch
from support.topologies import simulated_graph

GEN5_LANE = 32e9 / 8 * 128 / 130


@pytest.fixture(scope="module")
def graph():
    return simulated_graph("dgx-h100", "pcie-narrow:gpu3")


def test_a_path_names_its_bottleneck_and_what_it_should_carry(graph):
    saved = write_topology(graph, "json")
    result = railwatch("topology", "--from=-", "--path", "mlx5_5", "gpu3", "--format=json", input=saved)
    path = json.loads(result.stdout)
    assert (path["path"], path["bottleneck"], path["gpudirect"]) == ("PXB", "pcie:gpu3", True)
    assert (path["bandwidth"], path["expected_bandwidth"]) == pytest.approx((4 * GEN5_LANE, 16 * GEN5_LANE))
    assert path["hops"] == len(path["edges"]) == 3


def test_any_two_devices_have_a_path_in_words(graph):
    assert "is NV18, up" in in_words(graph, describe(graph, "gpu0", "gpu7"))
    assert "GPUDirect: no" in in_words(graph, describe(graph, "gpu0", "mlx5_11/1"))
    assert "is SYS" in in_words(graph, describe(graph, "numa0", "numa1"))
    assert "is X" in in_words(graph, describe(graph, "gpu0", "gpu0"))


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["gpu0", "mlx_5"], "did you mean 'mlx5_5'"),
        (["gpu0", "gpu1", "--format=dot"], "cannot be written as dot"),
    ],
)
def test_a_mistake_is_named(graph, arguments, error):
    result = railwatch("topology", "--from=-", "--path", *arguments, input=write_topology(graph, "json"))
    assert (result.returncode, error in result.stderr) == (2, True), result.stderr
