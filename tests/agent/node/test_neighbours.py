"""From a switch's answer to the node's graph, its state file and its captures."""

import dataclasses
from pathlib import Path

import msgspec
import pytest

from railwatch.agent.health.finding import Status
from railwatch.agent.node.capture.document import write_capture
from railwatch.agent.node.capture.privacy import blanked
from railwatch.agent.node.capture.record import record
from railwatch.agent.node.hardware import live, open_hardware, simulated
from railwatch.agent.node.node import Node
from railwatch.agent.node.state_file import StateFile
from railwatch.agent.simulator.simulation import Simulation
from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.common.program import ProgramResult
from railwatch.collectors.readings.node import CollectorState
from support.nodes import settings_of, stepped_node

FAR_END = ("0002c90400000030", "secret-leaf", "17")


async def switch(program, arguments, *_):
    if program == "lldpctl":
        return ProgramResult(0, b'{"lldp": {}}', [])
    info = b"NodeType:...Switch\nGuid:...0x0002c90400000030\nLocalPort:...17\n"
    return ProgramResult(0, info if "nodeinfo" in arguments else b"Node Description:...secret-leaf\n", [])


@pytest.fixture
def machine(tmp_path):
    with Simulation("dgx-h100", tmp_path / "machine", clock=(clock := ManualClock())) as simulation:
        yield (
            simulation,
            lambda: dataclasses.replace(simulated(simulation, settings_of(), clock), run_program=switch),
        )


def far_end(snapshot):
    peer = snapshot.graph.vertex["mlx5_0/1/peer"]
    return peer.switch_id, peer.switch_name, peer.switch_port


async def test_the_leaf_is_in_the_graph_also_after_a_restart_with_the_link_down(machine, tmp_path):
    simulation, hardware = machine
    async with Node(hardware(), StateFile(tmp_path)) as node:
        assert far_end(await node.sample()) == FAR_END
    simulation.inject("ib-down:mlx5_0")
    async with Node(hardware(), StateFile(tmp_path)) as node:
        snapshot = await node.sample()
    assert "mlx5_0/1" not in snapshot.readings.neighbours.ports
    assert far_end(snapshot) == FAR_END


async def test_a_capture_replays_the_leaf_and_can_blank_it(machine, tmp_path):
    capture, _ = await record(machine[1]())
    write_capture(path := tmp_path / "capture.json", capture)
    with open_hardware(settings_of(replay=str(path))) as hardware:
        assert hardware.run_program is None
        async with Node(hardware) as node:
            assert far_end(await node.sample()) == FAR_END
    content = msgspec.json.encode(blanked(capture)).decode()
    assert [secret for secret in FAR_END[:2] if secret in content] == []


async def test_a_simulated_machine_asks_no_switch_and_is_none_the_worse(tmp_path):
    async with stepped_node(tmp_path) as node:
        snapshot = await node.step(600)
    (status,) = (each for each in snapshot.readings.collectors if each.name == "neighbours")
    assert status.state is CollectorState.ABSENT
    assert "not this machine's own ports" in status.detail
    assert (snapshot.report.status, snapshot.report.blind_spots) == (Status.OK, ())


def test_only_the_running_kernels_sysfs_allows_asking(tmp_path):
    (tmp_path / "host-sys").symlink_to(Path("/sys"))
    assert live(settings_of(sysfs_root=str(tmp_path / "host-sys"))).run_program
    assert live(settings_of(sysfs_root=str(tmp_path))).run_program is None
