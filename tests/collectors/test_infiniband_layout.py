"""What the entries of /sys/class/infiniband stand for. Port numbers follow mlx5's ib_rep.c and eswitch.c."""

import shutil

import pytest

from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.infiniband.collector import InfinibandCollector
from support.sysfs import Sysfs, add_virtual_functions, captured, link, write

ETHERNET = {"ports/1/link_layer": "Ethernet"}
DOWN = {"ports/1/state": "1: DOWN", "ports/1/phys_state": "3: Disabled"}


@pytest.fixture
def sysfs(tmp_path):
    return Sysfs(tmp_path)


@pytest.fixture
def collector(sysfs):
    return InfinibandCollector(sysfs, ManualClock())


def copy_port(folder, count):
    for number in range(2, count + 1):
        shutil.copytree(folder / "ports/1", folder / f"ports/{number}")


def add_function(sysfs, number, class_code="0x020000"):
    files = {"class": class_code, f"net/eth{number}/phys_port_name": f"p{number}"}
    return sysfs.add_pci(f"pci0000:16/0000:16:01.0/0000:18:00.{number}", files)


def add_switchdev(sysfs, ports, functions, name="mlx5_0"):
    """Every port is down: the wiring alone must tell."""
    files = {"ports/1/hw_counters/vport_out_of_buffer": 0, "device/net/rep0/phys_port_name": "pf0vf0"}
    folder = sysfs.add_adapter(name, files=ETHERNET | DOWN | files)
    shutil.rmtree(folder / "ports/1/gids")
    copy_port(folder, ports)
    for number in range(functions):
        add_function(sysfs, number)


def ports_of(collector):
    return {port.number: port.interfaces for port in collector.read().adapters[0].ports}


@pytest.mark.parametrize("name", ["smi0", "planes"])
def test_a_management_device_is_skipped_whatever_its_name(sysfs, collector, name):
    sysfs.add_adapter("mlx5_0")
    copy_port(sysfs.add_adapter(name), 4)
    reading = collector.read()
    assert [adapter.name for adapter in reading.adapters] == ["mlx5_0"]
    assert (reading.skipped, reading.skipped_functions) == ({name: "management"}, ())
    assert sysfs.take_asked(f"{name}/ports/") == []


@pytest.mark.parametrize("name", ["smi0", "planes"])
def test_a_management_device_does_not_stand_in_for_an_adapter_that_has_left(sysfs, collector, name):
    sysfs.add_adapter("mlx5_0")
    copy_port(sysfs.add_adapter(name), 4)
    collector.read()
    sysfs.remove_adapter("mlx5_0")
    assert [(adapter.name, adapter.present) for adapter in collector.read().adapters] == [("mlx5_0", False)]


@pytest.mark.parametrize(
    ("ports", "functions", "expected"),
    [
        (18, 1, {18: ("eth0",)}),
        (12, 2, {6: ("eth0",), 12: ("eth1",)}),
        (24, 4, {6: ("eth0",), 12: ("eth1",), 18: ("eth2",), 24: ("eth3",)}),
        (11, 2, {6: ("eth0",)}),
        (21, 4, {6: ("eth0",)}),
    ],
    ids=["one function", "two planes", "four planes", "bond of two", "bond of four"],
)
def test_a_switchdev_device_has_its_uplinks_alone(sysfs, collector, ports, functions, expected):
    add_switchdev(sysfs, ports, functions)
    assert ports_of(collector) == expected
    (adapter,) = collector.read().adapters
    assert (adapter.switchdev, len(adapter.merged_functions)) == (True, functions - 1)
    assert [port.hw_counters for port in adapter.ports] == [{"out_of_buffer": 7}, {}, {}, {}][: len(expected)]
    sysfs.take_asked()
    collector.probe()
    collector.read()
    assert {int(path.split("/")[4]) for path in sysfs.take_asked("/ports/")} == set(expected)


@pytest.mark.parametrize("other", ["own device", "in a pod", "not a network function", "given to a guest"])
def test_a_function_that_is_not_merged_adds_no_uplink(sysfs, collector, other):
    add_switchdev(sysfs, 18, 1)
    function = add_function(sysfs, 1, "0x080100" if other == "not a network function" else "0x020000")
    if other == "own device":
        sysfs.add_adapter("mlx5_1", function.name)
    elif other == "in a pod":
        (function / "infiniband").mkdir()
    elif other == "given to a guest":
        link(function / "driver", sysfs.root / "bus/pci/drivers/vfio-pci")
    assert list(ports_of(collector)) == [18]


def test_ports_without_gids_beside_one_that_has_them_are_representors(sysfs, collector):
    folder = sysfs.add_adapter("mlx5_0", files=ETHERNET)
    copy_port(folder, 3)
    for number in (2, 3):
        shutil.rmtree(folder / f"ports/{number}/gids")
    assert list(ports_of(collector)) == [1]


@pytest.mark.parametrize("gids", ["readable", "refused", "none"])
@pytest.mark.parametrize("link_layer", ["InfiniBand", "Ethernet"])
def test_a_real_second_port_stays(sysfs, collector, link_layer, gids):
    folder = sysfs.add_adapter("mlx4_0", files={"ports/1/link_layer": link_layer})
    if gids == "none":
        shutil.rmtree(folder / "ports/1/gids")
    sysfs.refused = ("2/gids/0",) if gids == "refused" else ()
    copy_port(folder, 2)
    assert list(ports_of(collector)) == [1, 2]


def test_a_renamed_bond_absorbs_its_other_function(sysfs, collector):
    first, second = add_function(sysfs, 0), add_function(sysfs, 1)
    sysfs.add_adapter("mlx5_0", first.name)
    sysfs.add_adapter("mlx5_1", second.name, "b83f:d203:0000:0011")
    collector.read()
    sysfs.remove_adapter("mlx5_0")
    sysfs.remove_adapter("mlx5_1")
    (second / "infiniband").rmdir()
    link(first / "net/eth0/master", sysfs.root / "class/net/bond0")
    sysfs.add_adapter("rail0", first.name)
    (adapter,) = collector.read().adapters
    assert (adapter.name, adapter.merged_functions) == ("rail0", (second.name,))


@pytest.mark.parametrize(("mode", "exclusive"), [("N", True), ("Y", False), (None, None)])
def test_the_namespace_mode(sysfs, collector, mode, exclusive):
    sysfs.add_adapter("mlx5_0")
    write(sysfs.root, {"module/ib_core/parameters/netns_mode": mode} if mode else {})
    assert collector.read().exclusive is exclusive


def test_pods_may_hold_every_device(sysfs, collector):
    write(sysfs.root, {"module/ib_core/parameters/netns_mode": "N"})
    assert collector.read().adapters == ()


@pytest.mark.parametrize(("flags", "admin_up"), [("0x1003", True), ("0x1002", False)])
@pytest.mark.parametrize("interface", ["eth0", "bond0"])
def test_a_roce_port_that_is_down_says_whether_it_was_set_down(sysfs, collector, interface, flags, admin_up):
    files = {"ports/1/gid_attrs/ndevs/0": interface, "device/net/eth0/flags": "0x1003"}
    folder = sysfs.add_adapter("mlx5_0", files=ETHERNET | DOWN | files)
    write(
        folder / "device/net" if interface == "eth0" else sysfs.root / "class/net",
        {f"{interface}/flags": flags},
    )
    (port,) = collector.read().adapters[0].ports
    assert (port.admin_up, port.interface_moved) == (admin_up, False)


def test_a_roce_port_says_that_its_interface_has_moved(sysfs, collector):
    folder = sysfs.add_adapter("mlx5_0", files=ETHERNET | DOWN | {"device/net/eth0/flags": "0x1003"})
    shutil.rmtree(folder / "device/net/eth0")
    (port,) = collector.read().adapters[0].ports
    assert (port.admin_up, port.interface_moved) == (None, True)


def test_virtual_functions_name_their_parent_and_leave_nothing_behind(sysfs, collector):
    sysfs.add_adapter("mlx5_0")
    add_virtual_functions(sysfs.root, "mlx5_0", 3)
    assert [each.physical_function for each in collector.read().adapters] == [None, *["0000:18:00.0"] * 3]
    assert {path.split("/")[-2] for path in sysfs.take_asked("vpd")} == {"0000:18:00.0"}
    for number in range(3):
        sysfs.remove_adapter(f"mlx5_0v{number}")
    assert [adapter.name for adapter in collector.read().adapters] == ["mlx5_0"]


def test_the_real_trays(tmp_path):
    def read(name):
        return InfinibandCollector(Sysfs(captured(name, tmp_path / name)), ManualClock()).read()

    infiniband, roce = read("gb300-ib-tray"), read("gb300-roce-tray")
    assert [adapter.name for adapter in infiniband.adapters] == [f"mlx5_{number}" for number in range(6)]
    assert infiniband.skipped == {f"smi{number}": "management" for number in range(4)}
    uplinks = {each.name: [port.number for port in each.ports] for each in roce.adapters if each.switchdev}
    assert uplinks == {f"rdma_rail{number}": [18, 36, 54, 72] for number in range(4)}
