"""A machine that has served for months, and has nothing wrong with it, is no finding."""

import pynvml
import pytest

from railwatch.agent.simulator.machines import MACHINES
from railwatch.collectors.common.errors import InputError
from support.nodes import stepped_node

HOUR, DAY = 3600, 86400
COUNTERS = "class/infiniband/mlx5_0/ports/1/counters"


def corrected(kind):
    gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
    return pynvml.nvmlDeviceGetTotalEccErrors(gpu, pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, kind)


def test_an_aged_machine_has_old_errors_and_gains_a_few(simulate, clock):
    simulation = simulate(faults=["aged"], load="busy")

    def counter(name):
        return int((simulation.sysfs_root / COUNTERS / name).read_text())

    assert float((simulation.procfs_root / "uptime").read_text().split()[0]) > 90 * DAY
    assert counter("port_xmit_wait") == 2**32 - 1
    assert corrected(pynvml.NVML_AGGREGATE_ECC) > corrected(pynvml.NVML_VOLATILE_ECC) > 0
    assert pynvml.nvmlDeviceGetRemappedRows(pynvml.nvmlDeviceGetHandleByIndex(0))[0] > 0
    assert "Xid" in simulation.kernel_log.read_text()
    symbols, downs = counter("symbol_error"), counter("link_downed")
    clock.advance(7 * DAY)
    simulation.refresh()
    assert 0 < counter("symbol_error") - symbols < 30 < symbols
    assert counter("link_downed") == downs > 0

    lifetime = corrected(pynvml.NVML_AGGREGATE_ECC)
    simulation.reboot()
    assert counter("symbol_error") == counter("link_downed") == corrected(pynvml.NVML_VOLATILE_ECC) == 0
    assert corrected(pynvml.NVML_AGGREGATE_ECC) == lifetime


def test_a_running_machine_cannot_be_aged(simulate):
    with pytest.raises(InputError, match="only before it starts"):
        simulate().inject("aged")


@pytest.mark.parametrize("machine", MACHINES)
async def test_an_aged_healthy_week_is_silent(tmp_path, machine):
    async with stepped_node(tmp_path, machine, simulation={"faults": ["aged"]}) as node:
        listed, capped = [], False
        # Short runs of ordinary samples too, so that a finding that needs several in a row has its chance.
        for seconds in (0, *(150, 150, 14 * HOUR - 300) * 12):
            snapshot = await node.step(seconds) if seconds else node.snapshot
            report = snapshot.report
            assert (report.findings, report.blind_spots, report.status) == ((), (), "ok")
            capped |= any(gpu.sample.clock_events & 0x4 for gpu in snapshot.readings.gpus.devices)
            listed.append({path.name for path in (node.simulation.sysfs_root / "class/infiniband").iterdir()})
        assert capped
        assert {"13", "31", "43", "45"} & {tally.last.code for tally in snapshot.readings.events.tallies}
    if movable := [adapter.name for adapter in MACHINES[machine].adapters if adapter.movable]:
        at_home = [movable[0] in names for names in listed]
        assert True in at_home[at_home.index(False) :]  # a pod took it, and gave it back
