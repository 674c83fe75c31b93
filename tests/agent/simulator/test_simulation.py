"""Machines and faults, as the real collectors see them."""

import contextlib
import os

import pytest

from railwatch.agent.simulator.faults import ANY_XID, FAULTS
from railwatch.agent.simulator.machines import MACHINES
from railwatch.agent.simulator.simulation import Simulation
from railwatch.agent.simulator.targets import targets
from railwatch.collectors.common.errors import CollectorError, InputError
from railwatch.collectors.events import EventStore
from railwatch.collectors.filetree import DiskTree
from railwatch.collectors.host import HostCollector
from railwatch.collectors.infiniband.collector import InfinibandCollector
from railwatch.collectors.kernel_log.collector import KernelLogCollector
from railwatch.collectors.netlink.collector import NetlinkCollector
from railwatch.collectors.numa import NumaCollector
from railwatch.collectors.nvml.collector import NvmlCollector
from railwatch.collectors.pcie.collector import PcieCollector
from support import needs
from support.waiting import eventually

GPU3 = "0000:61:00.0"


def ports(simulation, clock):
    reading = InfinibandCollector(DiskTree(simulation.sysfs_root), clock).read()
    return {adapter.name: adapter.ports[0] for adapter in reading.adapters}


def pci(simulation):
    return {
        device.address: device for device in PcieCollector(DiskTree(simulation.sysfs_root)).read().devices
    }


@contextlib.asynccontextmanager
async def started(collector):
    await collector.start(lambda: None)
    try:
        yield collector
    finally:
        await collector.close()


@pytest.mark.parametrize("machine", MACHINES)
async def test_every_machine_reads_through_the_collectors(simulate, clock, machine):
    simulation, expected = simulate(machine), MACHINES[machine]
    sysfs, devices, rdma = DiskTree(simulation.sysfs_root), pci(simulation), ports(simulation, clock)
    assert HostCollector(DiskTree(simulation.procfs_root), sysfs).read().nvidia_module == expected.driver
    plain = {a.name: a for a in expected.adapters if not (a.manages_nvswitches or a.switchdev)}
    assert {name: rdma[name].state == 4 for name in plain} == {name: a.cabled for name, a in plain.items()}
    cpus = {node.id: node.cpus for node in NumaCollector(sysfs).read().nodes}
    async with started(
        NvmlCollector(simulation.nvml_command, lambda event: None, clock, deadline=60)
    ) as nvml:
        gpus = (await nvml.read()).devices
    assert len(gpus) == len(expected.gpus)
    for gpu in gpus:
        device = devices[gpu.identity.pci_address]
        assert gpu.identity.cpus == device.cpus == cpus[device.numa_node]
        assert gpu.sample.pcie.width == device.width == 16
        assert devices[device.parent].width == 16 if machine != "cloud-vm" else device.parent is None
    names = [name for port in rdma.values() for name in port.interfaces]
    async with started(
        NetlinkCollector(simulation.open_netlink, EventStore(), clock, lambda: names)
    ) as netlink:
        links = {link.name: link for link in (await netlink.read()).interfaces}
    for name, adapter in plain.items():
        link = links[rdma[name].interfaces[0]]
        assert link.up == adapter.cabled
        has_pauses = adapter.ethernet and not adapter.virtual and adapter.functions == 1
        assert (link.pause_receive_frames is not None) == has_pauses


@pytest.mark.parametrize("machine", MACHINES)
def test_every_fault_can_come_and_go_and_leaves_the_same_files(simulate, clock, machine):
    simulation = simulate(machine, load="busy")
    before = set(simulation.directory.rglob("*"))
    names = [name for name, fault in FAULTS.items() if targets(simulation.machine, fault.target)]
    names[names.index(ANY_XID)] = "xid-999"
    for change in (simulation.inject, simulation.heal):
        for name in names:
            change(name)
            clock.advance(1)
    assert simulation.active_faults() == []
    assert set(simulation.directory.rglob("*")) == before


@pytest.mark.parametrize(
    ("fault", "member", "faulty", "healed"),
    [
        ("ib-down", "state", 1, 4),
        ("ib-flap", "state", 1, 4),
        ("ib-no-sm", "state", 2, 4),
        ("ib-slow", "bandwidth", 12.5e9, 50e9),
        ("ib-saturated", "saturated", ("symbol_error",), ("symbol_error",)),
        ("ib-bad-counter", "read_errors", 2, 0),
    ],
)
def test_port_faults(simulate, clock, fault, member, faulty, healed):
    simulation = simulate()
    for change, value in ((simulation.inject, faulty), (simulation.heal, healed)):
        change(fault)
        assert getattr(ports(simulation, clock)["mlx5_0"], member) == value


@pytest.mark.parametrize(
    ("fault", "address", "member", "faulty", "healed"),
    [
        ("pcie-narrow", GPU3, "width", 4, 16),
        ("pcie-slow", GPU3, "speed", 5e9, 32e9),
        ("pcie-uplink-narrow", "0000:5c:00.0", "width", 4, 16),
        ("pcie-acs", "0000:5d:02.0", "acs_redirect", True, False),
    ],
)
def test_pcie_faults(simulate, fault, address, member, faulty, healed):
    simulation = simulate()
    for change, value in ((simulation.inject, faulty), (simulation.heal, healed)):
        change(fault)
        assert getattr(pci(simulation)[address], member) == value


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("gpu-lost", {("xid", "79"): 1, ("xid", "154"): 1}),
        ("gpu-init-failed", {("xid", "79"): 1}),
        ("xid-storm", {("xid", "95"): 2000, ("xid", "154"): 1}),
        ("sxid-fatal", {("sxid", "20034"): 1}),
        ("pcie-aer-fatal", {("aer", "fatal"): 1}),
        ("ib-module-error", {("mlx5", "module_error"): 1}),
    ],
)
def test_logged_faults(simulate, clock, fault, expected):
    simulation, store = simulate(), EventStore()
    simulation.inject(fault)
    with contextlib.closing(KernelLogCollector(simulation.kernel_log, store, lambda: None, clock)) as log:
        log.read()
        while log.behind:
            log.read()
    assert {(tally.last.kind, tally.last.code): tally.count for tally in store.reading().tallies} == expected


def test_unreadable_files_fail_a_collector_until_healed(simulate, clock):
    simulation = simulate()
    healthy = ports(simulation, clock)
    simulation.inject("files-unreadable:infiniband")
    with pytest.raises(CollectorError):
        ports(simulation, clock)
    simulation.heal("files-unreadable:infiniband")
    assert ports(simulation, clock) == healthy


async def test_a_port_going_down_is_a_link_event(simulate, clock):
    simulation, store = simulate("roce-l40s"), EventStore()
    names = ports(simulation, clock)["mlx5_0"].interfaces
    async with started(NetlinkCollector(simulation.open_netlink, store, clock, lambda: names)) as netlink:
        await netlink.read()
        simulation.inject("ib-down")
        [event] = await eventually(lambda: store.reading().recent)
    assert (event.code, event.device) == ("down", names[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gpu-lots", "nearest is 'gpu-lost'"),
        ("gpu-lost:gpu33", "nearest is 'gpu3'"),
        ("nvlink-down", "has no NVLink"),
        ("xid-N", "needs a code"),
    ],
)
def test_a_bad_fault_is_named(simulate, text, message):
    with pytest.raises(InputError, match=message):
        simulate("roce-l40s").inject(text)


def test_a_directory_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "sys").mkdir()
    with pytest.raises(InputError, match="already holds 'sys'"):
        Simulation("gb200", tmp_path)


def test_the_manual_lists_every_machine():
    rows = [f"| `{each.name}` | {each.description} |" for each in MACHINES.values()]
    page = (needs.REPOSITORY / "docs/simulator.md").read_text()
    assert [line for line in page.splitlines() if line.startswith("| `")] == rows


def test_a_dead_workers_pipe_is_cleared_away(simulate, tmp_path):
    simulation = simulate("roce-l40s")
    os.mkfifo(fifo := tmp_path / "nvml/wake/1-1")
    simulation.inject("gpu-hot")
    assert not fifo.exists()
