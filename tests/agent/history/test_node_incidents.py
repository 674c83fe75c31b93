"""A simulated node under the real collectors and checks."""

import logging
import os

import pytest

from railwatch.agent.history.query import Query
from railwatch.agent.node.hardware import simulated
from railwatch.agent.node.node import Node
from railwatch.agent.node.state_file import StateFile
from support.nodes import stepped_node


async def incidents(node, **filters):
    return (await node.node.history.query(Query(**filters))).incidents


async def steps(node, *seconds):
    for each in seconds:
        snapshot = await node.step(each)
    return snapshot


def give(folder, job, *gpus, at=1e9):
    """As a prolog does."""
    folder.mkdir(exist_ok=True)
    for old in folder.iterdir():
        old.unlink()
    for gpu in gpus:
        (folder / str(gpu)).write_text(f"{job}\n")
        os.utime(folder / str(gpu), (at, at))


def idle_node(tmp_path, **options):
    give(tmp_path / "jobs", 812, 1)
    flags = {"job_mapping_dir": str(tmp_path / "jobs"), "simulation": {"load": "idle"}}
    return stepped_node(tmp_path, "roce-l40s", **flags | options)


async def test_a_lost_gpu_leaves_its_serial_counts_kernel_line_and_job_across_a_reboot(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    async with idle_node(tmp_path) as node:
        node.simulation.inject("ecc-correctable:gpu1")
        gpu = (await node.step(60)).readings.gpus.devices[1]
        node.simulation.inject("gpu-lost:gpu1")
        onset = node.clock.wall()
        await steps(node, 10, 10, 3600)
        await node.restart(reboot=True)
        await steps(node, 10)
        (incident,) = await incidents(node, job="812")
        assert (incident.check, incident.component, incident.workloads) == (
            "gpu_lost",
            "gpu1",
            ("slurm:812",),
        )
        assert (incident.serial, incident.uuid) == (gpu.identity.serial, gpu.identity.uuid)
        assert incident.counts["ecc_volatile_correctable"] == gpu.sample.ecc.volatile["correctable"] > 0
        assert any("79" in line and "fallen off the bus" in line for line in incident.kernel_lines)
        assert incident.opened == pytest.approx(onset, abs=10)
        assert incident.closed == pytest.approx(onset + 3621, abs=10)
        assert incident.gpu_seconds == pytest.approx(3610)  # one GPU, from the raise until the stop
        (outage,) = node.node.history.hosts[incident.host].outages
        assert (outage.began, outage.ended) == (incident.opened, incident.closed)
    logged = [record.message for record in caplog.records if "gpu_lost" in record.message]
    assert [line.split()[0] for line in logged] == ["raised", "cleared"]
    assert logged[0].endswith("jobs: slurm:812")


async def test_the_next_job_is_not_named_even_after_a_restart(tmp_path):
    async with idle_node(tmp_path) as node:
        node.simulation.inject("ecc-uncorrectable:gpu1")
        await steps(node, 10, 10)
        give(tmp_path / "jobs", 813, 1)
        for snapshot in (await steps(node, 10, 10), await node.restart()):
            assert [each.id for each in snapshot.readings.all_workloads] == ["slurm:813"]
            assert [each.workloads for each in snapshot.report.findings] == [("slurm:812",)]
        assert len(await incidents(node)) == len(await incidents(node, job="812")) == 1
        assert await incidents(node, job="813") == ()


@pytest.mark.parametrize(("began", "named"), [(-600, ("slurm:813",)), (120, ())])
async def test_a_fault_from_before_the_start_names_only_a_job_that_is_older(tmp_path, began, named):
    async with idle_node(tmp_path) as node:
        await node.stop()
        node.simulation.inject("xid-48:gpu1")
        give(tmp_path / "jobs", 813, 1, at=node.clock.wall() + began)
        node.clock.advance(240)
        await node.start()
        assert [each.workloads for each in (await steps(node, 10, 10)).report.findings] == [named]


async def test_a_fault_of_an_idle_gpu_names_no_later_job(tmp_path):
    async with idle_node(tmp_path) as node:
        node.simulation.inject("xid-48:gpu2")
        await steps(node, 10, 10)
        give(tmp_path / "jobs", 813, 2)
        assert [each.workloads for each in (await steps(node, 10, 10)).report.findings] == [()]


async def test_a_job_that_is_slowed_by_an_older_fault_is_told_apart_from_the_first(tmp_path):
    async with idle_node(tmp_path) as node:
        node.simulation.inject("pcie-narrow:gpu1")
        await steps(node, 10, 60, 60, 60)
        give(tmp_path / "jobs", 813, 1)
        (finding,) = (await steps(node, 10, 10)).report.findings
        assert finding.workloads == ("slurm:812", "slurm:813")
        (incident,) = await incidents(node, job="813")
        assert (incident.workloads, incident.later_workloads) == (("slurm:812",), ("slurm:813",))


@pytest.mark.parametrize("first_start", [False, True])
async def test_a_gpu_that_was_lost_before_the_agent_started_names_its_job(tmp_path, first_start):
    async with idle_node(tmp_path) as node:
        uuids = [gpu.uuid for gpu in node.snapshot.graph.gpus]
        give(tmp_path / "jobs", 812, uuids[1])
        (tmp_path / "jobs" / uuids[0]).write_text("700\n")
        await node.stop()
        if first_start:
            for file in node.state_folder.iterdir():
                file.unlink()
        node.simulation.inject("gpu-lost:gpu1")
        await node.start()
        assert [each.workloads for each in (await steps(node, 10, 10)).report.findings] == [("slurm:812",)]


@pytest.mark.parametrize("lost", ["state.json", "history.db"])
@pytest.mark.parametrize("fault", ["gpu-lost:gpu1", "ib-down:mlx5_0"])
async def test_one_fault_stays_one_incident_whichever_file_is_lost(tmp_path, fault, lost):
    async with idle_node(tmp_path) as node:
        node.simulation.inject(fault)
        await steps(node, 10, 60, 120)
        (before,) = await incidents(node)
        await node.stop()
        (node.state_folder / lost).unlink()
        await node.start()
        await steps(node, 10, 60, 120)
        assert [(each.id, each.opened, each.closed) for each in await incidents(node)] == [
            (before.id, before.opened, None)
        ]


async def test_a_fault_that_returns_is_another_incident_and_a_new_card_has_no_past(tmp_path):
    async with idle_node(tmp_path) as node:
        serial = node.snapshot.readings.gpus.devices[1].identity.serial
        for _ in range(2):
            node.simulation.inject("gpu-lost:gpu1")
            await steps(node, 10, 10)
            await node.restart(reboot=True)
            await steps(node, 10)
        node.simulation.inject("gpu-replaced:gpu1")
        await node.restart(reboot=True)
        node.simulation.inject("gpu-lost:gpu1")
        await steps(node, 10, 10)
        assert [each.closed is None for each in await incidents(node)] == [True, False, False]
        assert [each.closed is None for each in await incidents(node, serial=serial)] == [False, False]


async def test_an_incident_keeps_its_age_when_the_clock_is_stepped(tmp_path):
    async with idle_node(tmp_path) as node:
        node.simulation.inject("remap-failed:gpu1")
        await steps(node, 10, 10)
        (before,) = await incidents(node)
        node.clock.jump(86_400)
        await steps(node, 10)
        assert [(each.id, each.opened) for each in await incidents(node)] == [
            (before.id, pytest.approx(before.opened + 86_400, abs=0.01))
        ]


async def test_a_second_agent_on_the_folder_leaves_the_history_alone(tmp_path):
    async with idle_node(tmp_path) as node:
        await node.stop()
        stored = (node.state_folder / "history.db").read_bytes()
        node.simulation.inject("remap-failed:gpu1")
        hardware = simulated(node.simulation, node.settings, node.clock)
        async with Node(hardware, StateFile(node.state_folder, writable=False)) as second:
            await second.sample()
            assert len((await second.history.query(Query())).incidents) == 1
        assert (node.state_folder / "history.db").read_bytes() == stored
