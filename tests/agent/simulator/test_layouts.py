"""What the kernel and the driver show of awkward adapters and faults, read without railwatch's collectors."""

import ctypes
import os
import tarfile

import pynvml
import pytest

from support import needs


def read(root, path):
    return (root / path).read_text().strip()


def devices(root):
    """By name: the PCI path, the chip, and the rate and link layer of the last port."""
    found = {}
    for device in (root / "class/infiniband").iterdir():
        port = f"ports/{max(map(int, os.listdir(device / 'ports')))}"
        link = read(device, f"{port}/link_layer"), read(device, f"{port}/phys_state")
        rate = read(device, f"{port}/rate") if "LinkUp" in link[1] else None
        path = (device / "device").resolve().relative_to(root)
        found[device.name] = path, read(device, "hca_type"), *link, rate
    return found


def functions(root):
    """Every endpoint's PCI path, with its device id, class and NUMA node."""
    return {
        path.resolve().relative_to(root): [read(path, name) for name in ("device", "class", "numa_node")]
        for path in (root / "bus/pci/devices").iterdir()
        if read(path, "class") != "0x060400"
    }


@pytest.mark.parametrize(("machine", "tree"), [("gb300", "gb300-ib-tray"), ("gb300-roce", "gb300-roce-tray")])
def test_an_idle_tray_is_laid_out_as_the_real_one(simulate, tmp_path, machine, tree):
    with tarfile.open(needs.shared(f"sysfs/{tree}.tar.gz")) as archive:
        wanted = [each for each in archive if "counters" not in each.name]
        archive.extractall(tmp_path / "real", wanted, filter="tar")
    real, simulated = tmp_path / "real/sys", simulate(machine, load="idle").sysfs_root
    assert devices(simulated) == devices(real)
    assert functions(simulated) == functions(real)


@pytest.mark.parametrize(("fault", "bound"), [("ib-in-pod", True), ("ib-no-device", False)])
def test_a_function_without_its_device_stays_on_the_bus(simulate, fault, bound):
    root = simulate("roce-l40s", faults=[f"{fault}:mlx5_0"]).sysfs_root
    function = root / "bus/pci/devices/0000:41:00.0"
    assert os.listdir(root / "class/infiniband") == ["mlx5_1"]
    assert read(function, "vendor") == "0x15b3"
    assert (function / "driver").exists() == (function / "infiniband").exists() == bound
    assert read(root, "module/ib_core/parameters/netns_mode") == ("N" if bound else "Y")


@pytest.mark.parametrize(("fault", "flags"), [("ib-down", "0x1003"), ("ib-set-down", "0x1002")])
def test_only_iff_up_tells_a_port_that_was_set_down_from_a_lost_cable(simulate, fault, flags):
    device = simulate("roce-l40s", faults=[fault]).sysfs_root / "class/infiniband/mlx5_0"
    assert (read(device, "ports/1/state"), read(device, "ports/1/phys_state")) == ("1: DOWN", "3: Disabled")
    assert read(device, "device/net/enp65s0f0np0/flags") == flags


def test_a_lost_leg_shows_only_in_the_bonds_members(simulate):
    simulation = simulate("roce-bonded")
    root, before = simulation.sysfs_root, devices(simulation.sysfs_root)
    simulation.inject("bond-leg-down:mlx5_bond_0")
    assert devices(root) == before
    names = ["bond0", *read(root, "class/net/bond0/bonding/slaves").split()]
    assert [read(root, f"class/net/{name}/operstate") for name in names] == ["up", "up", "down"]


def test_a_virtual_function_and_its_representor_are_up_for_a_job(simulate):
    simulation = simulate("gb300-roce", load="idle")
    for load, state in (("busy", "4: ACTIVE"), ("idle", "1: DOWN")):
        simulation.set_load(load)
        for device in ("rdma_rail0", "rdma_vf_rail0"):
            assert read(simulation.sysfs_root, f"class/infiniband/{device}/ports/1/state") == state


def test_a_vm_has_no_bridge_and_no_physical_function(simulate):
    on_bus = list((simulate("cloud-vm").sysfs_root / "bus/pci/devices").iterdir())
    assert {read(each, "device") for each in on_bus} == {"0x2330", "0x101e"}
    assert not any((each / "physfn").exists() for each in on_bus)


@pytest.mark.parametrize(
    ("fault", "mask"),
    [
        ("gpu-hot", 0x1AA),
        ("fabric-degraded", 0x1A9),
        ("fabric-route-recovery", 0x1A6),
        ("fabric-route-unhealthy", 0x19A),
        ("fabric-access-timeout", 0x16A),
        ("fabric-no-partition", 0x4AA),
    ],
)
def test_each_fabric_fault_sets_its_field_of_the_health_mask(simulate, fault, mask):
    simulate("gb200", faults=[f"{fault}:gpu0"])
    info = pynvml.c_nvmlGpuFabricInfo_v3_t()
    pynvml.nvmlDeviceGetGpuFabricInfoV(pynvml.nvmlDeviceGetHandleByIndex(0), ctypes.byref(info))
    assert info.healthMask == mask


def test_faults_that_only_nvml_shows(simulate):
    simulation = simulate(faults=["hw-slowdown:gpu0", "nvlink-half-down:gpu0", "drain-p2p:gpu0"])
    gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
    assert pynvml.nvmlDeviceGetCurrentClocksEventReasons(gpu) == pynvml.nvmlClocksThrottleReasonHwSlowdown
    assert pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM) == 345
    assert sum(pynvml.nvmlDeviceGetNvLinkState(gpu, link) for link in range(18)) == 9
    assert "Xid" not in simulation.kernel_log.read_text()


def test_a_functions_folder_stays_while_a_pod_takes_and_returns_its_device(simulate):
    simulation = simulate("roce-l40s")
    folder = os.open(simulation.sysfs_root / "bus/pci/devices/0000:41:00.0/infiniband", os.O_RDONLY)
    for change, listed in ((simulation.inject, []), (simulation.heal, ["mlx5_0"])):
        change("ib-in-pod:mlx5_0")
        assert os.listdir(folder) == listed
    os.close(folder)
