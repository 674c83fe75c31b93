"""/sys/class/infiniband, as mlx5 fills it."""

from collections.abc import Callable
from functools import partial

from ..faults import Condition
from ..node import SimulatedNode
from ..port import DeviceLocation, SimulatedPort
from . import pci
from .disk import Entries, Symlink, under

_PACKET_BYTES = 2920
_TABLE_LENGTH = 8  # of the GID and partition key tables; real ones are longer, and as empty
_LINK_LOCAL = 0xFE80 << 112
# The width in bits of each counter that stops at its ceiling.
_ERRORS = {
    "symbol_error": 16, "link_error_recovery": 8, "link_downed": 8, "port_rcv_errors": 16,
    "port_rcv_remote_physical_errors": 16, "port_rcv_switch_relay_errors": 16, "port_xmit_discards": 16,
    "VL15_dropped": 16, "port_xmit_constraint_errors": 8, "port_rcv_constraint_errors": 8,
    "local_link_integrity_errors": 4, "excessive_buffer_overrun_errors": 4,
}  # fmt: skip
_HW_ERRORS = (
    "duplicate_request", "implied_nak_seq_err", "local_ack_timeout_err", "out_of_buffer", "out_of_sequence",
    "packet_seq_err", "req_cqe_error", "req_cqe_flush_error", "req_remote_access_errors",
    "req_remote_invalid_request", "resp_cqe_error", "resp_cqe_flush_error", "resp_local_length_error",
    "resp_remote_access_errors", "rnr_nak_retry_err", "roce_adp_retrans", "roce_adp_retrans_to",
    "roce_slow_restart", "roce_slow_restart_cnps", "roce_slow_restart_trans", "rx_icrc_encapsulated",
)  # fmt: skip
# Counters that rise with healthy traffic, per second at full load.
_HW_TRAFFIC = {
    "rx_write_requests": 72_000,
    "rx_read_requests": 170,
    "rx_dct_connect": 8,
    "rx_atomic_requests": 0,
}
_HW_CONGESTION = {"np_ecn_marked_roce_packets": 4, "np_cnp_sent": 2, "rp_cnp_handled": 2, "rp_cnp_ignored": 0}
_WAITS_PER_SECOND = 300
_LIFESPAN: Entries = {"hw_counters/lifespan": "12"}
_PORTS_PER_UPLINK = 6  # in switchdev mode: its representors, and then itself. A real tray has 18


def _directory(port: SimulatedPort, name: str) -> str:
    return f"{pci.directory(port.adapter.path)}/infiniband/{name}"


def _groups(value: int, count: int) -> str:
    return value.to_bytes(2 * count).hex(":", 2)


def _cabled_ports(port: SimulatedPort) -> range:
    """The numbers of a device's ports that have a cable. A bond shows its legs as one port."""
    step = _PORTS_PER_UPLINK
    return range(step, step * port.adapter.functions + 1, step) if port.adapter.switchdev else range(1, 2)


def adapters(node: SimulatedNode, now: float) -> Entries:
    entries: Entries = {}
    for port in node.ports:
        adapter, presence = port.adapter, port.presence(now)
        if presence is DeviceLocation.HOST:
            if adapter.switchdev:
                files = _switchdev_ports(node, port, now)
            else:
                files = under("ports/1", _port(port, port.link_up(now)) | _tables(port) | _LIFESPAN)
            entries |= _device(node, port, adapter.name, files)
        if presence is DeviceLocation.IN_POD:  # sysfs hides other namespaces' devices, but not their folders
            entries[f"{pci.directory(adapter.path)}/net"] = None
            if not adapter.management_device:
                entries[f"{pci.directory(adapter.path)}/infiniband"] = None
        if adapter.management_device and presence in (DeviceLocation.HOST, DeviceLocation.IN_POD):
            entries |= _device(node, port, adapter.management_device, _plane_ports(port, now))
    if not any(path.startswith("class/") for path in entries):
        entries["class/infiniband"] = None
    return entries


def _device(node: SimulatedNode, port: SimulatedPort, name: str, ports: Entries) -> Entries:
    adapter = port.adapter
    files: Entries = {
        "device": Symlink(pci.directory(adapter.path)),
        "node_type": "1: CA",
        "node_guid": _groups(port.guid, 4),
        "sys_image_guid": _groups(port.card_guid, 4),
        "node_desc": f"{node.state.hostname} {name}",
        "fw_ver": adapter.model.firmware,
        "board_id": adapter.model.board_id,
        "hca_type": "MT4126" if adapter.virtual else adapter.model.hca_type,
        "hw_rev": "0x0",
    }
    directory = _directory(port, name)
    return under(directory, files | ports) | {f"class/infiniband/{name}": Symlink(directory)}


def _switchdev_ports(node: SimulatedNode, port: SimulatedPort, now: float) -> Entries:
    """No port has a GID, and one that is down keeps its rate: only its state tells an uplink apart."""
    uplinks = _cabled_ports(port)
    up = {number: port.carrier(function, now) for function, number in enumerate(uplinks)}
    up |= {number: each.link_up(now) for number, each in enumerate(node.virtual_functions(port), 1)}
    unused = _counters(port, 0, _zero)
    entries: Entries = {}
    for number in range(1, uplinks[-1] + 1):
        files = _port(port, up.get(number, False)) | _LIFESPAN | {"rate": _rate(port)}
        entries |= under(f"ports/{number}", files if number in uplinks else files | unused)
    return entries


def _plane_ports(port: SimulatedPort, now: float) -> Entries:
    """Those of a management device: one lane each of the same cable, with no hardware counters."""
    up, model = port.link_up(now), port.adapter.model
    files = _port(port, up) | {"gids/0": _groups(_LINK_LOCAL | port.guid, 8)}
    files |= {name: text for name, text in _counters(port, 0, _zero).items() if "hw_" not in name}
    if up:
        files["rate"] = f"{model.lane_gbps} Gb/sec (1X {model.speed})"
    return {
        f"ports/{plane}/{name}": text for plane in range(1, model.lanes + 1) for name, text in files.items()
    }


def _rate(port: SimulatedPort) -> str:
    model = port.adapter.model
    lanes = int(port.conditions.get(Condition.PORT_LANES, model.lanes))
    return f"{lanes * model.lane_gbps} Gb/sec ({lanes}X {model.speed})"


def _port(port: SimulatedPort, up: bool) -> Entries:
    adapter, active = port.adapter, up and Condition.NO_SUBNET_MANAGER not in port.conditions
    # A port without a link still shows a rate.
    no_link = "40 Gb/sec (4X QDR)" if adapter.ethernet else "10 Gb/sec (4X SDR)"
    polling = adapter.cabled and not adapter.ethernet
    if up:
        state, physical_state = "4: ACTIVE" if active else "2: INIT", "5: LinkUp"
    else:
        state, physical_state = "1: DOWN", "2: Polling" if polling else "3: Disabled"
    lid = port.lid if active else 0xFFFF
    return {
        "state": state,
        "phys_state": physical_state,
        "rate": _rate(port) if up else no_link,
        "link_layer": "Ethernet" if adapter.ethernet else "InfiniBand",
        "lid": hex(0 if adapter.ethernet else lid),
        "sm_lid": "0x1" if active and not adapter.ethernet else "0x0",
        "sm_sl": "0",
        "lid_mask_count": "0",
        "cap_mask": "0x00010000" if adapter.ethernet else "0xa751e848",
    }


def _tables(port: SimulatedPort) -> Entries:
    gids = [_LINK_LOCAL | port.guid]
    files: Entries = {"pkeys/0": "0xffff"}
    if port.adapter.ethernet:
        mac, merged = port.mac(), port.adapter.functions > 1
        gids = [_LINK_LOCAL | int.from_bytes(bytes([mac[0] ^ 2]) + mac[1:3] + b"\xff\xfe" + mac[3:])] * 2
        for index, version in enumerate(("IB/RoCE v1", "RoCE v2")):
            files[f"gid_attrs/types/{index}"] = version
            files[f"gid_attrs/ndevs/{index}"] = port.adapter.bond if merged else port.interface()
    else:
        files |= {f"pkeys/{index}": "0x0000" for index in range(1, _TABLE_LENGTH)}
    if Condition.BAD_GID in port.conditions:
        gids[0] = 0
    gids += [0 if port.adapter.ethernet else _LINK_LOCAL] * (_TABLE_LENGTH - len(gids))
    return files | {f"gids/{index}": _groups(gid, 8) for index, gid in enumerate(gids)}


def counters(node: SimulatedNode, now: float) -> Entries:
    """Those that can rise. A device's traffic is shared among its cables, and its errors are the first's."""
    entries: Entries = {}
    for port in node.ports:
        if port.presence(now) is not DeviceLocation.HOST:
            continue
        numbers = _cabled_ports(port)
        work = port.work(now) / len(numbers)
        for number in numbers:
            files = _counters(port, work, partial(port.count, now=now) if number == numbers[0] else _zero)
            if Condition.BAD_COUNTERS in port.conditions:
                files |= {"counters/VL15_dropped": None, "counters/port_rcv_errors": "N/A (no PMA)"}
            entries |= under(f"{_directory(port, port.adapter.name)}/ports/{number}", files)
    return entries


def _zero(counter: str) -> int:
    return 0


def _counters(port: SimulatedPort, work: float, count: Callable[[str], int]) -> Entries:
    ethernet = port.adapter.ethernet
    values = {name: min(count(name), 2**bits - 1) for name, bits in _ERRORS.items()}
    waits = int(work * _WAITS_PER_SECOND) + count("port_xmit_wait")
    values["port_xmit_wait"] = 0 if ethernet else min(waits, 2**32 - 1)
    for way, share in (("xmit", 1), ("rcv", 1.0004)):
        carried = work * port.full_load_rate * share
        values[f"port_{way}_data"] = int(carried / 4)
        values[f"port_{way}_packets"] = values[f"unicast_{way}_packets"] = int(carried / _PACKET_BYTES)
        values[f"multicast_{way}_packets"] = 0
    hw = dict.fromkeys(_HW_ERRORS, 0) | _HW_TRAFFIC | (_HW_CONGESTION if ethernet else {})
    files: Entries = {f"counters/{name}": str(value) for name, value in values.items()}
    return files | {f"hw_counters/{name}": str(int(work * rate) + count(name)) for name, rate in hw.items()}
