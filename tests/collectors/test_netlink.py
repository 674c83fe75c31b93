"""Against a stand-in kernel."""

import errno
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.common.errors import CollectorError, NotPresentError
from railwatch.collectors.events import EventStore
from railwatch.collectors.netlink import collector as netlink
from railwatch.collectors.netlink import messages as netlink_messages
from railwatch.collectors.netlink.collector import NetlinkCollector, open_kernel_socket
from railwatch.collectors.netlink.wire import split
from railwatch.collectors.readings.network import Interface
from support.netlink import (
    CONTROL,
    DELLINK,
    DONE,
    DOWN,
    ERROR,
    ETHTOOL,
    GETLINK,
    INFINIBAND,
    INTERRUPTED,
    NESTED,
    NEWLINK,
    UP,
    attribute,
    link,
    message,
)
from support.waiting import eventually


class Channel:
    """The collector's end of a socket pair. What it sends is answered at once, as the kernel does."""

    def __init__(self, kernel, protocol):
        self.near, self.far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.answer = kernel.answer_generic if protocol else kernel.answer_route
        self.fileno, self.setblocking = self.near.fileno, self.near.setblocking

    def send(self, request):
        for datagram in self.answer(request):
            self.far.send(datagram)

    def recv(self, size):
        if (datagram := self.near.recv(size)) == b"overflow":
            raise OSError(errno.ENOBUFS, "No buffer space available")
        return datagram

    def close(self):
        self.near.close()
        self.far.close()


class Kernel:
    def __init__(self):
        self.links = {2: link(2, b"eth0"), 3: link(3, b"ib0", medium=INFINIBAND), 9: link(9, b"cali9")}
        self.pause_frames = {2: (5, 2**40)}
        self.has_ethtool = True
        self.spoiled_dumps = []
        self.requests = []
        self.channels = []
        self.unlocked = threading.Event()
        self.unlocked.set()

    def open(self, protocol, groups):
        self.channels.append(Channel(self, protocol))
        if groups & 1:
            self.listener = self.channels[-1]
        return self.channels[-1]

    def announce(self, index, *arguments, **details):
        datagram = link(index, *arguments, **details)
        if details.get("kind") != DELLINK:
            self.links[index] = datagram
        elif not details.get("family"):
            del self.links[index]
        self.listener.far.send(datagram)

    def answer_route(self, request):
        assert struct.unpack_from("=HH", request, 4) == (GETLINK, 0x301)
        self.requests.append("dump")
        self.unlocked.wait()
        return [
            self.spoiled_dumps.pop() if self.spoiled_dumps else b"".join(self.links.values()),
            message(DONE, bytes(4)),
        ]

    def answer_generic(self, request):
        if struct.unpack_from("=H", request, 4) == (CONTROL,):
            found = message(CONTROL, bytes([1, 2, 0, 0]) + attribute(1, struct.pack("=H", ETHTOOL)))
            return [found if self.has_ethtool else message(ERROR, struct.pack("=i", -errno.ENOENT))]
        (index,) = struct.unpack_from("=I", request, 28)
        header = attribute(1, struct.pack("=I", index)) + attribute(3, struct.pack("=I", 4))
        assert request[16:] == bytes([21, 1, 0, 0]) + attribute(NESTED | 1, header)
        self.requests.append(index)
        if index not in self.pause_frames:
            return [message(ERROR, struct.pack("=i", -errno.EOPNOTSUPP))]
        sent, received = (struct.pack("=Q", frames) for frames in self.pause_frames[index])
        statistics = attribute(NESTED | 5, attribute(1, b"") + attribute(2, sent) + attribute(3, received))
        return [message(ETHTOOL, bytes([22, 1, 0, 0]) + attribute(3, b"\1") + statistics)]


class Rig:
    def __init__(self):
        self.kernel, self.store = Kernel(), EventStore()
        self.wanted, self.changes = ["eth0", "ib0"], []
        self.collector = NetlinkCollector(self.kernel.open, self.store, ManualClock(), lambda: self.wanted)

    async def read(self):
        return {interface.name: interface for interface in (await self.collector.read()).interfaces}

    def events(self):
        return [(event.device, event.code) for event in self.store.reading().recent]


@pytest.fixture
async def rig():
    rig = Rig()
    await rig.collector.start(lambda: rig.changes.append(None))
    yield rig
    await rig.collector.close()
    for channel in rig.kernel.channels:
        channel.close()


async def test_links_are_dumped_once_and_only_ethernet_is_asked_for_pause_frames(rig):
    assert await rig.read() == {
        "eth0": Interface(
            "eth0", True, "up", 4200, pause_transmit_frames=5, pause_receive_frames=2**40, admin_up=True
        ),
        "ib0": Interface("ib0", True, "up", 4200, admin_up=True),
    }
    rig.kernel.pause_frames[2] = (6, 0)
    assert (await rig.read())["eth0"].pause_transmit_frames == 6
    assert (rig.kernel.requests, rig.events()) == (["dump", 2, 2], [])


async def test_a_driver_without_pause_frames_is_asked_once(rig):
    rig.kernel.pause_frames.clear()
    assert [(await rig.read())["eth0"].pause_receive_frames for _ in range(3)] == [None] * 3
    assert rig.kernel.requests == ["dump", 2]


async def test_a_kernel_without_ethtool_still_gives_link_state(rig):
    rig.kernel.has_ethtool = False
    assert (await rig.read())["eth0"] == Interface("eth0", True, "up", 4200, admin_up=True)


async def test_a_flap_between_reads_is_recorded_at_once(rig):
    await rig.read()
    for state in (DOWN, DOWN, UP):
        rig.kernel.announce(2, b"eth0", state)
    await eventually(lambda: rig.changes)
    assert rig.events() == [("eth0", "down"), ("eth0", "up")]


async def test_pods_interfaces_are_not_decoded_and_wake_nobody(rig, monkeypatch):
    await rig.read()
    monkeypatch.delattr(netlink_messages.LinkMessage, "decode")
    for first in range(100, 3100, 50):
        for index in range(first, first + 50):
            rig.kernel.announce(index, b"veth%d" % index, master=9)
        assert set(await rig.read()) == {"eth0", "ib0"}
    assert (rig.changes, rig.events(), rig.kernel.requests.count("dump")) == ([], [], 1)


async def test_a_bond_brings_its_members_and_loses_those_that_leave(rig):
    await rig.read()
    rig.kernel.announce(4, b"bond0", driver=b"bond")
    rig.kernel.announce(5, b"eth1", master=4)
    rig.kernel.announce(2, b"eth0", master=4)
    bonds = {name: interface.bond for name, interface in (await rig.read()).items()}
    assert bonds == {"bond0": None, "eth0": "bond0", "eth1": "bond0", "ib0": None}
    rig.kernel.announce(5, b"eth1", DOWN, master=4)
    rig.kernel.announce(5, b"eth1", DOWN)
    assert (set(await rig.read()), rig.events()) == ({"bond0", "eth0", "ib0"}, [("eth1", "down")])


async def test_a_bridge_is_no_bond_and_leaving_it_is_no_deletion(rig):
    rig.kernel.links |= {4: link(4, b"br0", driver=b"bridge"), 2: link(2, b"eth0", master=4)}
    assert (await rig.read())["eth0"].bond is None
    rig.kernel.announce(2, b"eth0", kind=DELLINK, family=socket.AF_BRIDGE)
    assert (set(await rig.read()), rig.events()) == ({"eth0", "ib0"}, [])


async def test_a_deleted_interface_reads_missing_until_it_returns(rig):
    await rig.read()
    rig.kernel.announce(2, b"eth0", kind=DELLINK)
    assert (await rig.read())["eth0"] == Interface("eth0", False, "missing")
    rig.kernel.announce(20, b"eth0")
    assert ((await rig.read())["eth0"].up, rig.events()) == (True, [("eth0", "down"), ("eth0", "up")])


async def test_a_rename_is_no_fault(rig):
    await rig.read()
    rig.kernel.announce(3, b"ib\xff", medium=INFINIBAND)
    assert set(await rig.read()) == {"eth0"}
    rig.wanted = ["eth0", r"ib\xff"]
    assert (set(await rig.read()), rig.events()) == ({"eth0", r"ib\xff"}, [])


async def test_dropped_events_are_made_good_by_a_new_dump(rig):
    await rig.read()
    rig.kernel.links = {2: link(2, b"eth0", DOWN)}
    rig.kernel.listener.far.send(b"overflow")
    await eventually(lambda: rig.changes)
    assert [interface.state for interface in (await rig.read()).values()] == ["down", "missing"]
    assert sorted(rig.events()) == [("eth0", "down"), ("ib0", "down")]


@pytest.mark.parametrize("spoiled", [b"overflow", message(DONE, bytes(4), INTERRUPTED)])
async def test_a_spoiled_dump_is_asked_for_again(rig, spoiled):
    rig.kernel.spoiled_dumps = [spoiled] * 2
    assert set(await rig.read()) == {"eth0", "ib0"}


async def test_a_refused_dump_names_the_cause(rig):
    rig.kernel.spoiled_dumps = [message(ERROR, struct.pack("=i", -errno.EACCES))]
    with pytest.raises(CollectorError, match="Permission denied"):
        await rig.read()


async def test_a_malformed_link_is_named_and_its_socket_closed(rig):
    rig.kernel.spoiled_dumps = [message(NEWLINK, link(2, b"eth0")[16:] + attribute(12, b"\1"))]
    with pytest.raises(CollectorError, match="message about eth0 is malformed"):
        await rig.read()
    assert rig.kernel.channels[0].fileno() == -1
    assert set(await rig.read()) == {"eth0", "ib0"}


async def test_a_stuck_kernel_holds_one_thread_and_not_the_event_loop(rig, monkeypatch):
    rig.kernel.unlocked.clear()
    with monkeypatch.context() as patch:
        patch.setattr(netlink, "_DEADLINE", 0.01)
        for _ in range(3):
            with pytest.raises(CollectorError, match="not answering"):
                await rig.read()
    await eventually(lambda: rig.kernel.requests == ["dump"])
    rig.kernel.unlocked.set()
    # The answer comes too late, and its socket is closed.
    await eventually(lambda: rig.kernel.channels and rig.kernel.channels[0].fileno() == -1)
    assert set(await rig.read()) == {"eth0", "ib0"}


@pytest.mark.parametrize(("wanted", "cause"), [([], "no RDMA port"), (["eth7"], "network namespace")])
async def test_nothing_to_watch(rig, wanted, cause):
    rig.wanted = wanted
    with pytest.raises(NotPresentError, match=cause):
        await rig.read()


def test_pyroute2_is_not_loaded_while_there_is_nothing_to_watch():
    program = """
import asyncio, sys
from railwatch.collectors.netlink.collector import NetlinkCollector, NotPresentError
try:
    asyncio.run(NetlinkCollector(None, None, None, list).read())
except NotPresentError:
    print("pyroute2" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


async def test_this_machines_loopback():
    collector = NetlinkCollector(open_kernel_socket, EventStore(), ManualClock(), lambda: ["lo"])
    (loopback,) = (await collector.read()).interfaces
    await collector.close()
    assert (loopback.up, loopback.mtu) == (True, int(Path("/sys/class/net/lo/mtu").read_text()))


@given(
    st.integers(1, 2**31 - 1), st.text("abz0.-", min_size=1, max_size=15), st.binary(max_size=40), st.data()
)
def test_peeking_at_a_link_survives_trailing_and_missing_bytes(index, name, junk, data):
    whole = link(index, name.encode(), master=7)
    first = netlink_messages.peek_link(next(split(whole + junk)))
    assert (first.index, first.name, first.master()) == (index, name, 7)
    cut = message(NEWLINK, whole[16 : data.draw(st.integers(16, len(whole)))])
    seen = netlink_messages.peek_link(next(split(cut)))
    assert seen is None or name.startswith(seen.name)


@pytest.mark.parametrize(("flags", "admin_up"), [(0x1003, True), (0x1002, False)])
async def test_lost_carrier_is_told_from_being_set_down(rig, flags, admin_up):
    await rig.read()
    rig.kernel.announce(2, b"eth0", DOWN, flags=flags)
    eth0 = (await rig.read())["eth0"]
    assert (eth0.up, eth0.admin_up) == (False, admin_up)


async def test_each_leg_of_a_bond_names_its_pci_function(rig):
    rig.wanted = ["bond0"]
    rig.kernel.links = {
        4: link(4, b"bond0", driver=b"bond"),
        5: link(5, b"eth0", master=4, parent=b"0000:41:00.0"),
        6: link(6, b"eth1", DOWN, master=4, parent=b"0000:41:00.1"),
        7: link(7, b"eth2", master=4, parent=b"virtio0"),
    }
    assert {name: (each.bond, each.up, each.pci_address) for name, each in (await rig.read()).items()} == {
        "bond0": (None, True, None),
        "eth0": ("bond0", True, "0000:41:00.0"),
        "eth1": ("bond0", False, "0000:41:00.1"),
        "eth2": ("bond0", True, None),
    }
