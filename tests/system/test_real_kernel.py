"""The host collectors on a real kernel, in one boot: soft-RoCE, netlink, /dev/kmsg, PCIe and NUMA."""

import errno
import sys
from pathlib import Path

import msgspec
import pytest

from railwatch.collectors.readings.events import Events
from railwatch.collectors.readings.host import Host
from railwatch.collectors.readings.network import Network
from railwatch.collectors.readings.numa import Numa
from railwatch.collectors.readings.pci import Pci
from railwatch.collectors.readings.rdma import Rdma
from support import needs, qemu

pytestmark = [pytest.mark.timeout(700), pytest.mark.xdist_group("qemu")]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    for program in ("ip", "rdma", "ibv_rc_pingpong"):
        needs.program(program)
    folder = tmp_path_factory.mktemp("guest")
    guest = Path(__file__).with_name("real_kernel_guest.py")
    qemu.run(
        ["env", f"PYTHONPATH={needs.REPOSITORY / 'tests'}", sys.executable, guest],
        folder,
        modules=("crc32_generic", "veth", "bonding", "rdma_rxe", "ib_uverbs", "e1000e", "aer_inject"),
        hardware=qemu.two_numa_nodes("e1000e,romfile="),
    )
    return msgspec.json.decode((folder / "seen.json").read_bytes())


def adapters(reading):
    return {adapter.name: adapter for adapter in msgspec.convert(reading, Rdma).adapters}


def interfaces(reading):
    return {interface.name: interface for interface in msgspec.convert(reading, Network).interfaces}


def devices(reading):
    return {device.address: device for device in msgspec.convert(reading, Pci).devices}


def test_soft_roce_ports_and_their_interfaces(seen):
    found = adapters(seen["rdma"])
    assert {name: adapter.guid for name, adapter in found.items()} == {
        device["ifname"]: device["node_guid"].replace(":", "") for device in seen["rdma dev"]
    }
    for name, interface in {"rxe0": "v0", "rxe1": "v1", "rxe2": "bond7"}.items():
        (port,) = found[name].ports
        assert (port.state, port.physical_state, port.link_layer) == (4, 5, "Ethernet")
        assert (port.interfaces, port.partition_keys, port.read_errors) == ((interface,), (0xFFFF,), 0)


def test_counters_equal_those_of_iproute2(seen):
    (expected,) = (row for row in seen["rdma statistic"] if row["ifname"] == "rxe0")
    (port,) = adapters(seen["rdma"])["rxe0"].ports
    assert port.hw_counters == {
        name: value for name, value in expected.items() if name not in ("ifname", "port")
    }
    assert port.transmit_packets == expected["sent_pkts"] > 100
    assert port.transmit_bytes is None  # soft-RoCE does not count bytes


def test_interfaces_equal_those_of_iproute2(seen):
    found = interfaces(seen["network"])
    assert set(found) == {"v0", "v1", "bond7", "m0", "m1", "eth0"}
    expected = {link["ifname"]: link for link in seen["ip link"]}
    for name, interface in found.items():
        link = expected[name]
        assert (interface.state, interface.mtu) == (link["operstate"].lower(), link["mtu"])
        assert interface.bond == link.get("master")
        assert interface.carrier_changes == link["stats64"]["tx"]["carrier_changes"]
    assert (found["v0"].up, found["v0"].mtu, found["m1"].bond) == (True, 4200, "bond7")


def test_the_kernel_understands_the_request_for_pause_frames(seen):
    assert seen["pause replies"] == {"e1000e answers": True, "veth errno": errno.EOPNOTSUPP}
    assert interfaces(seen["network"])["eth0"].pause_receive_frames is None  # e1000e does not count them


def test_a_link_going_down_is_seen_without_a_read(seen):
    after = seen["link down"]
    assert sorted(after["events"]) == [["v0", "down"], ["v1", "down"]]
    assert seen["probe changed"] == [False, True]
    ports = {name: adapter.ports[0] for name, adapter in adapters(after["rdma"]).items()}
    assert (ports["rxe0"].state, ports["rxe0"].physical_state) == (1, 2)
    assert (ports["rxe1"].state, ports["rxe1"].physical_state) == (1, 3)
    found = interfaces(after["network"])
    assert [found[name].state for name in ("v0", "v1", "bond7")] == ["lowerlayerdown", "down", "up"]


def test_the_end_that_was_set_down_is_told_from_the_end_that_lost_carrier(seen):
    after = seen["link down"]
    assert [adapters(after["rdma"])[name].ports[0].admin_up for name in ("rxe0", "rxe1")] == [True, False]
    assert [interfaces(after["network"])[name].admin_up for name in ("v0", "v1")] == [True, False]


def test_the_namespace_mode_and_an_interfaces_pci_function(seen):
    assert msgspec.convert(seen["rdma"], Rdma).exclusive is False
    (eth0,) = [link for link in seen["ip link"] if link["ifname"] == "eth0"]
    assert interfaces(seen["network"])["eth0"].pci_address == eth0["parentdev"]


def test_a_change_that_the_kernel_dropped_is_found_by_a_new_dump(seen):
    assert seen["overflow"]["sockets opened"] == [0]
    assert interfaces(seen["overflow"]["network"])["v0"].mtu == 2000


def test_deleted_devices_stay_and_read_down(seen):
    gone = adapters(seen["deleted"]["rdma"])["rxe1"]
    assert (gone.present, gone.guid) == (False, adapters(seen["rdma"])["rxe1"].guid)
    assert (gone.ports[0].state, gone.ports[0].hw_counters) == (1, {})
    found = interfaces(seen["deleted"]["network"])
    assert [(found[name].up, found[name].state) for name in ("v0", "v1")] == [(False, "missing")] * 2


def test_pci_paths_and_affinity(seen):
    found = devices(seen["pci"])
    assert len(found) == 12
    for node, digit in enumerate("48"):
        root, upstream = f"0000:{digit}0:00.0", f"0000:{digit}1:00.0"
        for slot in (0, 1):
            endpoint, port = f"0000:{digit}{3 + slot}:00.0", f"0000:{digit}2:0{slot}.0"
            path = [found[address] for address in (endpoint, port, upstream, root)]
            assert [device.parent for device in path] == [port, upstream, root, None]
            assert [device.kind for device in path] == ["nic", "bridge", "bridge", "bridge"]
            assert {(device.root, device.numa_node, device.cpus) for device in path} == {
                (f"0000:{digit}0", node, (node,))
            }
            assert (path[0].driver, path[0].vendor, path[0].speed, path[0].width) == (
                "e1000e",
                0x8086,
                2.5e9,
                1,
            )


def test_acs_is_read_with_privilege_and_unknown_without(seen):
    roots = ("0000:40:00.0", "0000:80:00.0")
    assert [devices(seen["pci"])[address].acs_redirect for address in roots] == [False, True]
    assert [devices(seen["unprivileged pci"])[address].acs_redirect for address in roots] == [None, None]


def test_injected_pcie_errors_are_counted_on_their_devices(seen):
    found = devices(seen["pci with errors"])
    assert found["0000:43:00.0"].aer_errors == {"correctable": 1, "nonfatal": 0, "fatal": 0}
    assert [address for address, device in found.items() if any(device.aer_errors.values())] == [
        "0000:43:00.0",
        "0000:84:00.0",
    ]


def test_numa_nodes_and_host(seen):
    numa = msgspec.convert(seen["numa"], Numa, str_keys=True)
    assert [(node.id, node.cpus, node.distances) for node in numa.nodes] == [
        (0, (0,), {0: 10, 1: 21}),
        (1, (1,), {0: 21, 1: 10}),
    ]
    assert all(0 < node.memory_free < node.memory_total <= 512 << 20 for node in numa.nodes)
    assert [(core.package, core.cpus) for core in numa.cores] == [(0, (0,)), (1, (1,))]
    host = msgspec.convert(seen["host"], Host)
    assert (host.kernel, host.nvidia_module, host.peer_memory) == (seen["uname"], None, False)


def test_kmsg_gives_an_earlier_error_its_true_time_and_ignores_user_space(seen):
    (event,) = msgspec.convert(seen["backlog"]["events"], Events).recent
    assert (event.kind, event.code, event.device) == ("aer", "correctable", "0000:43:00.0")
    earliest, latest = seen["backlog"]["between"]
    assert earliest - 3 < event.time < latest + 3  # the boot time is rounded, and precedes the log's clock


def test_kmsg_is_followed_through_an_overrun(seen):
    events = msgspec.convert(seen["overrun"], Events)
    assert events.overruns == 1
    assert [event.device for event in events.recent] == ["0000:43:00.0", "0000:84:00.0"]


def test_kmsg_without_privilege_names_what_is_lacking(seen):
    assert "CAP_SYSLOG" in seen["unprivileged log"]
