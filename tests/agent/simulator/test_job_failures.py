"""A fatal fault ends the job on it, and the finding still names that job."""

import pynvml
import pytest

from support.nodes import stepped_node


def working():
    """The GPUs that have a process, which are also those that have a load."""
    gpus = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in (0, 1, 2, 7)]
    running = [bool(pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)) for gpu in gpus]
    assert running == [pynvml.nvmlDeviceGetPowerUsage(gpu) > 100_000 for gpu in gpus]
    return running


def run(simulation, clock, seconds):
    clock.advance(seconds)
    simulation.refresh()


@pytest.mark.parametrize(
    ("fault", "ends"),
    [
        ("gpu-lost:gpu3", True),
        ("xid-48:gpu3", True),
        ("nvlink-down:gpu3", True),
        ("sxid-fatal", True),
        ("ib-down:mlx5_0", True),
        ("ib-firmware-dead:mlx5_0", True),
        ("ib-down:mlx5_2", False),  # a management port
        ("ib-slow:mlx5_0", False),
        ("xid-63:gpu3", False),
        ("gpu-hang:gpu3", False),  # it stalls
    ],
)
def test_only_a_fatal_fault_ends_the_job(simulate, clock, fault, ends):
    simulation = simulate()
    run(simulation, clock, 10)
    simulation.inject(fault)
    assert working() == [True] * 4
    run(simulation, clock, 10)
    assert working() == [not ends] * 4
    assert bool(list(simulation.procfs_root.glob("[0-9]*"))) != ends


def test_a_job_on_whole_gpus_spares_those_on_mig_devices(simulate, clock):
    simulation = simulate("h100-mig", faults=["xid-79:gpu5"])
    run(simulation, clock, 10)
    run(simulation, clock, 10)
    assert working() == [True, True, True, False]


def test_traffic_stands_still_until_the_next_job(simulate, clock):
    simulation = simulate(faults=["xid-79"])
    sent = []
    for seconds in (10, 10, 300, 300, 1800):
        run(simulation, clock, seconds)
        path = simulation.sysfs_root / "class/infiniband/mlx5_0/ports/1/counters/port_xmit_data"
        sent.append(int(path.read_text()))
    assert sent[0] < sent[1] == sent[2] == sent[3] < sent[4]


@pytest.mark.parametrize(
    ("fault", "at_start"),
    [
        ("gpu-lost:gpu3", False),
        ("ecc-uncorrectable:gpu3", False),
        ("ib-down:mlx5_0", False),
        ("ib-missing:mlx5_0", False),
        ("sxid-fatal", False),
        ("ecc-uncorrectable:gpu3", True),
        ("ib-down:mlx5_0", True),
    ],
)
async def test_the_finding_names_the_job_that_has_ended(tmp_path, fault, at_start):
    async with stepped_node(tmp_path, faults=[fault] * at_start) as node:
        [job] = node.snapshot.readings.workloads.workloads
        if not at_start:
            node.simulation.inject(fault)
        for seconds in (10, 10, 150):
            snapshot = await node.step(seconds)
        assert snapshot.readings.workloads.workloads == ()
        assert [finding.workloads for finding in snapshot.report.findings] == [(job.id,)]


async def test_a_job_that_ended_well_before_the_fault_is_not_named(tmp_path):
    async with stepped_node(tmp_path, "roce-l40s") as node:
        node.simulation.set_load("idle")
        await node.step()
        await node.step(60)
        node.simulation.inject("ecc-uncorrectable:gpu3")
        assert [finding.workloads for finding in (await node.step()).report.findings] == [()]
