import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.collectors.common.errors import NotPresentError
from railwatch.collectors.pcie.collector import PcieCollector
from railwatch.collectors.pcie.values import parse_acs_redirect, parse_aer_total, parse_link, parse_path
from support.sysfs import Sysfs, link, write

ROOT_PORT, UPSTREAM, DOWNSTREAM, GPU = "0000:16:01.0", "0000:17:00.0", "0000:18:00.0", "0000:19:00.0"
BRIDGE_CLASS, GPU_CLASS, NIC_CLASS = "0x060400", "0x030200", "0x020700"


def trained(speed="32.0 GT/s PCIe", width=16):
    return {"current_link_speed": speed, "current_link_width": width}


def add(sysfs, path, class_code, vendor="0x10de"):
    best = {"max_link_speed": "32.0 GT/s PCIe", "max_link_width": 16}
    errors = {"aer_dev_correctable": "RxErr 0\nTOTAL_ERR_COR 0", "aer_dev_fatal": "TOTAL_ERR_FATAL 0"}
    return sysfs.add_pci(
        path, {"class": class_code, "vendor": vendor, "numa_node": 1} | trained() | best | errors
    )


@pytest.fixture
def sysfs(tmp_path):
    sysfs, path = Sysfs(tmp_path), "pci0000:16"
    for address in (ROOT_PORT, UPSTREAM, DOWNSTREAM):
        path += f"/{address}"
        add(sysfs, path, BRIDGE_CLASS, "0x1000")
    add(sysfs, f"{path}/{GPU}", GPU_CLASS)
    return sysfs


@pytest.fixture
def collector(sysfs):
    collector = PcieCollector(sysfs)
    collector.read()
    return collector


def change(sysfs, address, files):
    write(sysfs.root / "bus/pci/devices" / address, files)


def devices(collector):
    return {device.address: device for device in collector.read().devices}


def test_a_bus_with_nothing_of_interest(tmp_path):
    sysfs = Sysfs(tmp_path)
    add(sysfs, "pci0000:00/0000:00:02.0", "0x030000", "0x1a03")  # the BMC's display
    add(sysfs, "pci0000:00/0000:00:03.1", "0x040300")  # a GPU's sound function
    with pytest.raises(NotPresentError):
        PcieCollector(sysfs).read()


def test_a_gpu_comes_with_every_bridge_above_it(collector):
    found = collector.read().devices
    assert [(device.address, device.kind, device.parent) for device in found] == [
        (ROOT_PORT, "bridge", None),
        (UPSTREAM, "bridge", ROOT_PORT),
        (DOWNSTREAM, "bridge", UPSTREAM),
        (GPU, "gpu", DOWNSTREAM),
    ]
    assert {(device.root, device.numa_node, device.speed, device.max_width) for device in found} == {
        ("0000:16", 1, 32e9, 16)
    }


@pytest.mark.parametrize(
    ("path", "class_code", "expected"),
    [
        ("pci0000:00/0000:00:05.0", "0x068000", ("nvswitch", "0000:00", None)),
        ("pci0000:00/0000:00:05.0", "0x0c0600", ("nic", "0000:00", None)),
        ("pci10000:00/10000:00:04.0", "0x030000", ("gpu", "10000:00", None)),
        (
            "pci0000:00/0000:00:0e.0/pci10000:e0/10000:e0:06.0/10000:e1:00.0",
            GPU_CLASS,
            ("gpu", "0000:00", "10000:e0:06.0"),
        ),
        ("LNXSYSTM:00/VMBUS:01/47505500-0001/pci0001:00/0001:00:00.0", GPU_CLASS, ("gpu", "0001:00", None)),
    ],
    ids=["NVSwitch", "old InfiniBand class", "32-bit domain", "VMD", "Hyper-V"],
)
def test_a_new_device_is_found_and_placed(sysfs, collector, path, class_code, expected):
    found = add(sysfs, path, class_code).name
    device = devices(collector)[found]
    assert (device.kind, device.root, device.parent) == expected


def test_a_narrowed_link_shows_at_both_its_ends_and_nowhere_else(sysfs, collector):
    for address in (DOWNSTREAM, GPU):
        change(sysfs, address, trained("16.0 GT/s PCIe", 8))
    found = [(device.speed, device.width, device.max_width) for device in collector.read().devices]
    assert found == [(32e9, 16, 16)] * 2 + [(16e9, 8, 16)] * 2


def test_a_steady_read_asks_one_end_of_each_link_and_describes_one_device(sysfs, collector):
    sysfs.take_asked()
    collector.read()
    assert [path.split("/")[-2] for path in sysfs.asked if path.endswith("current_link_width")] == [
        UPSTREAM,
        GPU,
    ]
    assert len(sysfs.take_asked("/class")) == 1


@pytest.mark.parametrize(
    ("speed", "width"), [("Unknown", 63), ("Unknown speed", 255), ("Unknown", 0), ("64.0 GT/s PCIe", 63)]
)
def test_a_device_off_the_bus_has_no_speed_or_width(sysfs, collector, speed, width):
    change(sysfs, GPU, trained(speed, width) | {"max_link_speed": speed, "max_link_width": width})
    for _ in range(4):  # until it has been described again
        found = devices(collector)
        assert (found[GPU].speed, found[GPU].width, found[GPU].max_width) == (None, None, 16)
    assert found[DOWNSTREAM].width == 16
    change(sysfs, DOWNSTREAM, trained("2.5 GT/s PCIe", 0))
    assert devices(collector)[DOWNSTREAM].speed is None


def test_error_counts_are_followed_on_bridges_too(sysfs, collector):
    change(sysfs, ROOT_PORT, {"aer_dev_correctable": "RxErr 2\nBadTLP 5\nTOTAL_ERR_COR 6"})
    change(sysfs, GPU, {"aer_dev_fatal": "garbage"})
    assert devices(collector)[GPU].aer_errors == {"correctable": 0}
    for _ in range(4):  # bridges take turns
        collector.read()
    found = devices(collector)
    assert (found[ROOT_PORT].aer_errors, found[GPU].aer_errors) == (
        {"correctable": 6, "fatal": 0},
        {"correctable": 0},
    )


def test_a_driver_that_binds_later_is_noticed(sysfs, collector):
    link((sysfs.root / "bus/pci/devices" / GPU).resolve() / "driver", sysfs.root / "bus/pci/drivers/nvidia")
    assert [devices(collector)[GPU].driver for _ in range(4)][-1] == "nvidia"


def test_virtual_functions_cost_no_reads(sysfs, collector):
    parent = add(sysfs, "pci0000:30/0000:30:00.0", NIC_CLASS)
    link(add(sysfs, "pci0000:30/0000:30:00.2", NIC_CLASS) / "physfn", parent)
    assert devices(collector)["0000:30:00.2"].virtual_function
    sysfs.take_asked()
    collector.read()
    assert sysfs.take_asked("0000:30:00.2") == []


def config_space(*capabilities):
    config = bytearray(4096)
    for offset, identifier, following, control in capabilities:
        struct.pack_into("<IHH", config, offset, following << 20 | 1 << 16 | identifier, 0x5F, control)
    return bytes(config)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (config_space((0x100, 0x01, 0x148, 0), (0x148, 0x0D, 0, 0x1D)), True),
        (config_space((0x100, 0x0D, 0, 0x01)), False),
        (config_space((0x100, 0x01, 0, 0x1D)), False),
        (config_space((0x100, 0x01, 0x100, 0)), None),
        (bytes(64), None),
        (b"\xff" * 4096, None),
    ],
    ids=["redirecting", "source validation alone", "no ACS", "looping list", "unprivileged", "off the bus"],
)
def test_acs(config, expected):
    assert parse_acs_redirect(config) is expected


@given(st.binary(max_size=40), st.integers(0, 300))
def test_damaged_files_give_nothing_or_something_sound(content, width):
    assert parse_link(b"8.0 GT/s" + content, b"%d\n" % width) in ((None, None), (8e9, width))
    assert parse_link(content, content).width in (None, 1, 2, 4, 8, 12, 16, 32)
    assert parse_acs_redirect(bytes(256) + content) in (None, True, False)
    assert parse_aer_total(content + b"\nTOTAL_ERR_COR %d\n" % width) == width
    assert parse_path(f"devices/{content.hex()}/pci0000:16/{GPU}") == ("0000:16", [GPU])


def test_a_gpus_new_driver_shows_at_the_next_read(sysfs, collector, tmp_path):
    binding = tmp_path / "bus/pci/devices" / GPU / "driver"
    for driver in ("nvidia", "vfio-pci"):
        write(tmp_path, {f"bus/pci/drivers/{driver}/{GPU}": ""})
        binding.unlink(missing_ok=True)
        binding.symlink_to(tmp_path / "bus/pci/drivers" / driver)
        assert collector.read().devices[-1].driver == driver


def test_a_network_function_says_at_once_whether_it_is_bound_and_has_an_rdma_device(sysfs, collector):
    def bindings():
        (nic,) = [device for device in collector.read().devices if device.address == "0000:41:00.0"]
        return nic.driver, nic.has_rdma_device

    folder = add(sysfs, "pci0000:40/0000:41:00.0", NIC_CLASS, "0x15b3")
    assert bindings() == (None, False)
    link(folder / "driver", sysfs.root / "bus/pci/drivers/mlx5_core")
    assert bindings() == ("mlx5_core", False)
    (folder / "infiniband").mkdir()  # empty, as while a pod has the device
    assert bindings() == ("mlx5_core", True)
