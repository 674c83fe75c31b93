"""Faults that the model and the wiring show with no state file, and layouts that only look like them."""

import pytest
from msgspec.structs import replace

from railwatch.agent.topology.graph import EdgeKind, State
from railwatch.agent.topology.node.builder import GraphBuilder
from support.topologies import simulated_readings


def nvlinks(readings):
    edges = GraphBuilder().build(readings).edges
    return [(edge.state, edge.width, edge.expected_width) for edge in edges if edge.kind is EdgeKind.NVLINK]


@pytest.mark.parametrize(
    ("machine", "gpus"), [("hgx-b200", 8), ("hgx-b200", 7), ("cloud-vm", 8), ("gb300", 4)]
)
def test_a_board_with_every_nvlink_down_is_short_of_them(machine, gpus):
    assert nvlinks(with_no_nvlink_up(machine, gpus)) == [(State.DOWN, 0, 18)] * gpus


@pytest.mark.parametrize("gpus", [1, 2, 4])
def test_a_vm_with_part_of_a_board_may_have_its_nvlinks_off(gpus):
    assert nvlinks(with_no_nvlink_up("cloud-vm", gpus)) == []


def with_no_nvlink_up(machine, gpus):
    readings = simulated_readings(machine, "nvlink-all-down:all")
    devices = [replace(gpu, sample=replace(gpu.sample, fabric=None)) for gpu in readings.gpus.devices[:gpus]]
    return replace(readings, gpus=replace(readings.gpus, devices=tuple(devices)), pci=None)
