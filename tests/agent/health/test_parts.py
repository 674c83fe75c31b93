"""A finding gets an operator to its part."""

import asyncio
import shlex
import subprocess

import pytest
from msgspec.structs import replace

from railwatch.agent.health.cluster.host_findings import dead_switches, with_fabric
from railwatch.agent.health.engine.commands import PLACEHOLDER, filled_action, filled_command
from railwatch.agent.health.node.checks import CHECKS
from railwatch.agent.health.node.parts import with_part
from support.clusters import finding
from support.fabric_watch import Watch
from support.fleets import Fleet
from support.nodes import stepped_node


def test_a_name_stays_one_word_of_a_command_and_prose_keeps_its_capitals():
    name = "a'b $(c); GPU"
    assert shlex.split(filled_command("ibstat ADAPTER PORT", {"ADAPTER": name, "PORT": "1"}))[1:] == [
        name,
        "1",
    ]
    assert filled_command("ibstat ADAPTER PORT", {"ADAPTER": name}) is None
    assert filled_action("Reset the GPU with `x GPU`.", {"GPU": "3"}) == "Reset the GPU with `x 3`."


async def test_a_lost_gpu_has_the_serial_that_the_driver_gave_even_after_a_restart(tmp_path):
    async with stepped_node(tmp_path, "roce-l40s") as node:
        serial = node.snapshot.readings.gpus.devices[3].identity.serial
        node.simulation.inject("gpu-lost:gpu3")
        await node.step()
        await node.restart()
        (lost,) = (await node.step()).report.findings
        assert (lost.part, lost.serial) == ("gpu3", serial)
        assert serial.isdigit()
        assert node.scrape().value("railwatch_finding_info", serial=serial, confirm=lost.confirm) == 1


async def test_commands_that_read_sysfs_show_the_fault_when_they_are_run(tmp_path):
    async with stepped_node(tmp_path, "roce-l40s") as node:
        node.simulation.inject("ib-errors:mlx5_1")
        for _ in range(3):
            await node.step(60)
        (errors,) = node.snapshot.report.findings
        command = errors.confirm.replace("/sys/", f"{node.simulation.sysfs_root}/")
        lines = (await asyncio.to_thread(subprocess.check_output, ["sh", "-c", command], text=True)).split()
        assert all("/mlx5_1/" in line for line in lines)
        assert any(("error" in line.rpartition("/")[2]) and not line.endswith(":0") for line in lines)


@pytest.mark.parametrize(
    ("component", "device"), [("gpu3", "gpu3"), ("cable:mlx5_0/1", "mlx5_0"), ("node", "node")]
)
def test_no_check_leaves_a_placeholder_in_its_command(component, device):
    graph = Fleet(8).graph("gpu000")
    for check in CHECKS.values():
        found = with_part(replace(finding(check.name, component), device=device), check, graph)
        assert not PLACEHOLDER.search(found.confirm)


def test_an_agent_that_asked_its_neighbour_names_both_ends_as_a_scan_does():
    fleet = Fleet(16, neighbours=True)
    down = replace(finding("port_down", f"cable:{fleet.adapters[2]}/1"), device=fleet.adapters[2])
    of_agent = with_part(down, CHECKS["port_down"], fleet.graph("gpu003"))
    leaf = fleet.fabric().switches[fleet.leaf_of("gpu003", 2)]
    assert (of_agent.part, of_agent.peer) == (f"{fleet.adapters[2]}/1", f"{leaf.name} port 4")
    assert with_fabric(down, "gpu003", fleet.fabric(), {}).peer == of_agent.peer


def test_behind_a_dead_leaf_the_advice_is_about_the_switch():
    fleet = Fleet(32)
    watch, leaf = fleet.feed(Watch()), fleet.leaf_of("gpu003", 2)
    watch.after()
    fleet.feed(watch, fleet.kill_switch(leaf))
    watch.after()
    name, dead = watch.fabric.switches[leaf].name, dead_switches(watch.last.stranded)
    assert (watch.findings[0].part, watch.findings[0].confirm) == (
        name,
        f"smpquery --Guid nodedesc 0x{leaf[7:]}",
    )
    behind, beside = (
        replace(finding("port_down", f"cable:{each}/1"), device=each) for each in fleet.adapters[2:4]
    )
    assert f"{name} is down" in with_fabric(behind, "gpu003", watch.fabric, dead).action
    assert with_fabric(beside, "gpu003", watch.fabric, dead).action == beside.action
