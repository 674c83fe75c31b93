"""The files of sysfs and procfs that describe the machine, alone and as whole trees."""

import struct

from fuzz.readings import TextTree, is_sound
from fuzz.target import Target, text
from railwatch.collectors import cpu_sets, pci_address
from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.common.errors import CollectorError
from railwatch.collectors.host import HostCollector
from railwatch.collectors.infiniband import values as infiniband
from railwatch.collectors.infiniband.collector import InfinibandCollector
from railwatch.collectors.numa import NumaCollector
from railwatch.collectors.pcie import values as pcie
from railwatch.collectors.pcie.collector import PcieCollector

ADAPTER = b"""\
class/infiniband/mlx5_0>a
a/device>pci0000:16/0000:18:00.0
a/node_guid=b83f:d203:0000:0010
a/node_desc=gpu017 mlx5_0
a/ports/1/state=4: ACTIVE
a/ports/1/rate=400 Gb/sec (4X NDR)
a/ports/1/lid=0x1f
a/ports/1/gids/0=fe80:0000:0000:0000:b83f:d203:0000:0010
a/ports/1/pkeys/0=0xffff
a/ports/1/counters/symbol_error=65535
a/ports/1/counters/port_xmit_data=4294967295
a/ports/1/hw_counters/lifespan=10
a/ports/1/hw_counters/rx_bytes=7
a/ports/2/gid_attrs/ndevs/0=eth1
pci0000:16/0000:18:00.0/vpd=V1 IB
pci0000:16/0000:18:00.0/net/ib0/dev_port=0
"""
BUS = b"""\
bus/pci/devices/0000:18:00.0>d/pci0000:16/0000:16:01.0/0000:18:00.0
d/pci0000:16/0000:16:01.0/class=0x060400
d/pci0000:16/0000:16:01.0/0000:18:00.0/class=0x030200
d/pci0000:16/0000:16:01.0/0000:18:00.0/vendor=0x10de
d/pci0000:16/0000:16:01.0/0000:18:00.0/device=0x2330
d/pci0000:16/0000:16:01.0/0000:18:00.0/numa_node=1
d/pci0000:16/0000:16:01.0/0000:18:00.0/local_cpulist=0-3
d/pci0000:16/0000:16:01.0/0000:18:00.0/current_link_speed=32.0 GT/s PCIe
d/pci0000:16/0000:16:01.0/0000:18:00.0/current_link_width=16
d/pci0000:16/0000:16:01.0/0000:18:00.0/aer_dev_fatal=TLP 1|TOTAL_ERR_FATAL 1
d/pci0000:16/0000:16:01.0/0000:18:00.0/driver>nvidia
nvidia/bind=
"""
NODES = b"""\
devices/system/node/possible=0-2
devices/system/node/node0/cpulist=0-1
devices/system/node/node0/distance=10 21 21
devices/system/node/node0/meminfo=Node 0 MemTotal: 1056 kB|Node 0 MemFree: 1000 kB
devices/system/node/node2/cpumap=0000000c
devices/system/node/node2/distance=21 10
devices/system/cpu/cpu0/topology/thread_siblings_list=0-1
devices/system/cpu/cpu0/topology/physical_package_id=0
"""
HOST = b"""\
sys/kernel/random/boot_id=5f0c
sys/kernel/osrelease=6.8.0
stat=cpu 1 2|btime 1700000000
cpuinfo=vendor_id\t: GenuineIntel|cpu family\t: 6|model\t: 143||processor\t: 1
driver/nvidia/version=NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.86.15  Release Build
"""
CONFIG = bytes(256) + struct.pack("<IHH", 0x1081_0001, 0, 0) + struct.pack("<IHH", 0x0001_000D, 0x1F, 0x1D)
HUGE = b"9" * 400


def normal_form_is_stable(address):
    assert address is None or pci_address.normalize(address) == address


def reads_back_as_a_list(cpus):
    assert cpu_sets.parse_list(",".join(map(str, cpus))) == cpus


def port_attributes(data):
    parsers = (infiniband.parse_rate, infiniband.parse_state, infiniband.parse_guid, infiniband.parse_gid)
    return [parse(text(data)) for parse in parsers]


def pcie_attributes(data):
    return pcie.parse_link(*data.partition(b"\n")[::2]), pcie.parse_aer_total(data)


def whole_tree(name, collector, seed, regressions=()):
    def read_twice(data):
        read = collector(TextTree(data)).read
        return read(), read()

    return Target(name, read_twice, [seed], (CollectorError,), is_sound, regressions, examples=100)


TARGETS = [
    Target(
        "pci_address",
        lambda data: pci_address.normalize(text(data)),
        seeds=[b"00000000:9B:00.0", b"0000:9b:00", b"9b:00.1"],
        invariant=normal_form_is_stable,
    ),
    Target(
        "cpu_list",
        lambda data: cpu_sets.parse_list(text(data)),
        seeds=[b"0-55,112-167", b"3"],
        invariant=reads_back_as_a_list,
    ),
    Target(
        "cpu_mask",
        lambda data: cpu_sets.parse_mask(text(data)),
        seeds=[b"00000001,0000000f", b"ff"],
        invariant=reads_back_as_a_list,
        regressions=[b"f" * 3000, b"f" + b",ffffffff" * 400],
    ),
    Target(
        "port_attributes",
        port_attributes,
        seeds=[b"2.5 Gb/sec (1X SDR)", b"4: ACTIVE", b"fe80:0000:0000:0000:0002:c903:00f9:bfa0"],
        invariant=is_sound,
    ),
    Target(
        "pcie_attributes",
        pcie_attributes,
        seeds=[b"32.0 GT/s PCIe\n16\n", b"RxErr 2\nTOTAL_ERR_COR 2\n"],
        invariant=is_sound,
    ),
    Target(
        "pci_path",
        lambda data: pcie.parse_path(text(data)),
        seeds=[b"devices/pci0000:16/0000:16:00.5/pci10000:e0/10000:e0:06.0"],
    ),
    Target("pci_config", pcie.parse_acs_redirect, seeds=[CONFIG]),
    whole_tree(
        "infiniband",
        lambda tree: InfinibandCollector(tree, ManualClock()),
        ADAPTER,
        [ADAPTER.replace(b"1f", HUGE), ADAPTER.replace(b"ports/2", b"ports/" + HUGE)],
    ),
    whole_tree("pcie", PcieCollector, BUS, [BUS.replace(b"2330", HUGE)]),
    whole_tree(
        "numa",
        NumaCollector,
        NODES,
        [NODES.replace(b"=21", b"=" + HUGE), NODES.replace(b"node2", b"node" + HUGE)],
    ),
    whole_tree("host", lambda tree: HostCollector(tree, tree), HOST),
]
