"""Runs inside the QEMU guest of test_real_kernel.py, and nowhere else: it rearranges the machine.

It notes what the collectors read beside what the kernel's own tools say. The tests do the judging.
"""

import asyncio
import json
import os
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import msgspec

from railwatch.collectors.common.clock import Clock, ManualClock
from railwatch.collectors.common.errors import CollectorError
from railwatch.collectors.events import EventStore
from railwatch.collectors.filetree import DiskTree, KeptOpenTree
from railwatch.collectors.host import HostCollector
from railwatch.collectors.infiniband.collector import InfinibandCollector
from railwatch.collectors.kernel_log.collector import KernelLogCollector
from railwatch.collectors.netlink import messages
from railwatch.collectors.netlink.collector import NetlinkCollector, open_kernel_socket
from railwatch.collectors.netlink.wire import split
from railwatch.collectors.numa import NumaCollector
from railwatch.collectors.pcie.collector import PcieCollector
from support.waiting import eventually, until

NETWORK = """
link set lo up
link add v0 mtu 4200 type veth peer name v1 mtu 4200
address add 192.0.2.1/24 dev v0
address add 192.0.2.2/24 dev v1
link set v0 up
link set v1 up
link add bond7 type bond mode active-backup
link add m0 type veth peer name p0
link add m1 type veth peer name p1
link set m0 master bond7
link set m1 master bond7
link set p0 up
link set p1 up
link set bond7 up
link add pod type veth peer name pod-peer
"""
KMSG = Path("/dev/kmsg")
NOBODY = 65534
NETLINK_GENERIC = 16

sysfs, clock, seen = KeptOpenTree("/sys"), Clock(), {}


def shell(command, stdin=None):
    return subprocess.run(
        command, shell=True, check=True, input=stdin, text=True, stdout=subprocess.PIPE
    ).stdout


def port_states(rdma):
    return {adapter.name: adapter.ports[0].state for adapter in rdma.read().adapters}


def send_traffic():
    ping = ["ibv_rc_pingpong", "-d", "rxe0", "-g", "1", "-n", "50", "-p", "22001"]
    with subprocess.Popen(ping) as server:
        until(lambda: f":{22001:04X} " in shell("cat /proc/net/tcp /proc/net/tcp6"))
        subprocess.run([*ping, "127.0.0.1"], check=True)
    assert server.returncode == 0


async def watch_the_network():
    # On a clock that stands still it waits for every answer, however slow the emulator is.
    rdma, store, changes, opened = InfinibandCollector(sysfs, ManualClock()), EventStore(), [], []

    def open_socket(protocol, groups):
        opened.append(protocol)
        return open_kernel_socket(protocol, groups)

    def wanted():
        ports = [port for adapter in rdma.read().adapters for port in adapter.ports]
        return [*(name for port in ports for name in port.interfaces), "eth0"]

    def link_events():
        return [(event.device, event.code) for event in store.reading().recent]

    until(lambda: set(port_states(rdma).values()) == {4})
    send_traffic()
    seen["rdma"] = rdma.read()
    seen["rdma statistic"] = json.loads(shell("rdma -j statistic show"))
    seen["rdma dev"] = json.loads(shell("rdma -j dev show"))

    netlink = NetlinkCollector(open_socket, store, clock, wanted)
    await netlink.start(lambda: changes.append(None))
    seen["network"] = await netlink.read()
    seen["ip link"] = json.loads(shell("ip -j -d -s -s link show"))
    seen["pause replies"] = ask_for_pause_frames()

    probes = [rdma.probe(), rdma.probe()]
    shell("ip link set v1 down")
    await eventually(lambda: len(link_events()) == 2 and changes)
    until(lambda: port_states(rdma)["rxe0"] == 1)
    seen["probe changed"] = [probes[0] != probes[1], probes[1] != rdma.probe()]
    seen["link down"] = {"rdma": rdma.read(), "network": await netlink.read(), "events": link_events()}

    # The event loop stands still while the socket overflows, so the last change is among those dropped.
    opened.clear()
    shell("ip -batch -", "".join(f"link set pod mtu {1300 + step % 2}\n" for step in range(1500)))
    shell("ip link set v0 mtu 2000")
    seen["overflow"] = {"network": await netlink.read(), "sockets opened": list(opened)}

    shell("rdma link delete rxe1; ip link delete v0")
    seen["deleted"] = {"rdma": rdma.read(), "network": await netlink.read()}
    await netlink.close()


def ask_for_pause_frames():
    """No driver here counts pause frames, but the kernel can show that it understands the request."""
    with open_kernel_socket(NETLINK_GENERIC, 0) as channel:

        def ask(request):
            channel.send(request)
            return next(split(channel.recv(65536)))

        family = messages.parse_family(ask(messages.ethtool_family_request()))
        replies = {
            name: ask(messages.pause_request(family, socket.if_nametoindex(name))) for name in ("eth0", "v0")
        }
    return {"e1000e answers": replies["eth0"].type == family, "veth errno": replies["v0"].error}


def inject_correctable_error(bus):
    bad_tlp = 0x40
    Path("/dev/aer_inject").write_bytes(struct.pack("=BBBx7I", bus, 0, 0, 0, bad_tlp, 0, 0, 0, 0, 0))
    counter = Path(f"/sys/bus/pci/devices/0000:{bus:02x}:00.0/aer_dev_correctable")
    until(lambda: "TOTAL_ERR_COR 1" in counter.read_text())


def turn_on_acs_redirect(address):
    with open(f"/sys/bus/pci/devices/{address}/config", "r+b", buffering=0) as config:
        config.seek(0x148)  # where QEMU's root port has the capability
        assert config.read(2) == b"\x0d\x00"
        config.seek(0x148 + 6)
        config.write(b"\x0c\x00")


def watch_the_bus():
    turn_on_acs_redirect("0000:80:00.0")
    pcie, store = PcieCollector(sysfs), EventStore()
    host = seen["host"] = HostCollector(DiskTree("/proc"), sysfs).read()
    seen["uname"] = os.uname().release
    seen["numa"] = NumaCollector(sysfs).read()
    seen["pci"] = pcie.read()

    times = [time.time()]
    inject_correctable_error(0x43)  # before the collector starts
    times.append(time.time())
    KMSG.write_text("<3>NVRM: Xid (PCI:0000:43:00): 79, GPU has fallen off the bus.\n")
    log = KernelLogCollector(KMSG, store, lambda: host.boot_time, clock)
    until(lambda: log.read() and not log.behind)
    seen["backlog"] = {"events": store.reading(), "between": times}

    with KMSG.open("wb", buffering=0) as kmsg:
        for _ in range(500):  # the kernel's buffer holds 128 KiB
            kmsg.write(b"<7>" + b"." * 900 + b"\n")
    inject_correctable_error(0x84)
    until(lambda: log.read() == 2)
    seen["overrun"] = store.reading()
    seen["pci with errors"] = pcie.read()

    os.seteuid(NOBODY)
    try:
        KernelLogCollector(KMSG, store, lambda: None, clock).read()
    except CollectorError as error:
        seen["unprivileged log"] = str(error)
    seen["unprivileged pci"] = PcieCollector(sysfs).read()
    os.seteuid(0)


if __name__ == "__main__":
    if not Path("/sys/bus/virtio/drivers/9pnet_virtio").exists() or not os.path.ismount("/mnt"):
        sys.exit("this is not the test's guest")
    shell("ip -batch -", NETWORK)
    shell("for pair in 0:v0 1:v1 2:bond7; do rdma link add rxe${pair%:*} type rxe netdev ${pair#*:}; done")
    asyncio.run(watch_the_network())
    watch_the_bus()
    Path("/mnt/seen.json").write_bytes(msgspec.json.encode(seen))
