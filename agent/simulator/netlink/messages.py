"""The kernel's side of rtnetlink and ethtool netlink: bytes in, bytes out.

It is written from the kernel's headers without pyroute2, so that it checks the collector's use of that.
"""

import errno
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .interfaces import INFINIBAND, LOOPBACK, SimulatedInterface

NETLINK_ROUTE, NETLINK_GENERIC = 0, 16
RTM_NEWLINK, RTM_DELLINK, _RTM_GETLINK = 16, 17, 18
_ERROR, _DONE = 2, 3
_MULTI, _ACK, _DUMP, _CAPPED, _NESTED = 0x2, 0x4, 0x300, 0x100, 0x8000
_NETLINK_RDMA = 20
_CONTROLLER, _GET_FAMILY, _ETHTOOL, _PAUSE_GET, _PAUSE_REPLY, _FLAG_STATS = 16, 3, 21, 21, 22, 0x4
_IFLA_IFNAME = 3
_HEADER, _LINK = struct.Struct("=IHHII"), struct.Struct("=BxHiII")
_DATAGRAM = 3776  # the most that the kernel puts in one datagram of a dump, to a reader of a page


class _Request(NamedTuple):
    kind: int
    flags: int
    sequence: int
    body: bytes

    @property
    def dump(self) -> bool:
        return self.flags & _DUMP == _DUMP


class _RefusedError(Exception):
    """Its argument is the errno."""


def _message(kind: int, body: bytes, flags: int = 0, sequence: int = 0) -> bytes:
    return _HEADER.pack(_HEADER.size + len(body), kind, flags, sequence, 0) + body


def _attribute(kind: int, value: bytes | str | int) -> bytes:
    if isinstance(value, str):
        value = value.encode() + b"\0"
    elif isinstance(value, int):
        value = struct.pack("=I", value)
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _attributes(data: bytes) -> dict[int, bytes]:
    found = {}
    while len(data) >= 4:
        length, kind = struct.unpack_from("=HH", data)
        if not 4 <= length <= len(data):
            break
        found[kind & 0x3FFF] = data[4:length]
        data = data[(length + 3) & ~3 :]
    return found


def _link(interface: SimulatedInterface) -> bytes:
    loopback = interface.hardware == LOOPBACK
    flags = interface.flags | 0x10040 * interface.up  # RUNNING and LOWER_UP
    changes = interface.carrier_changes
    values: dict[int, bytes | str | int] = {
        _IFLA_IFNAME: interface.name,
        13: 1000,  # TXQLEN
        16: bytes([0 if loopback else 6 if interface.up else 2]),  # OPERSTATE
        17: b"\0",  # LINKMODE
        4: interface.mtu,
        50: 68,  # MIN_MTU
        51: 9978,  # MAX_MTU
        27: 0,  # GROUP
        30: 0,  # PROMISCUITY
        31: 63,  # NUM_TX_QUEUES
        40: 65535,  # GSO_MAX_SEGS
        41: 65536,  # GSO_MAX_SIZE
        32: 63,  # NUM_RX_QUEUES
        33: bytes([interface.up]),  # CARRIER
        6: "mq" if interface.pci_path else "noqueue",  # QDISC
        35: changes,
        47: (changes + 1) // 2,  # CARRIER_UP_COUNT
        48: changes // 2,  # CARRIER_DOWN_COUNT
        39: b"\0",  # PROTO_DOWN
        14: bytes(32),  # MAP
        1: interface.address,
        2: b"\xff" * len(interface.address),  # BROADCAST
        23: bytes(200),  # STATS64
        7: bytes(96),  # STATS
    }
    if interface.master:
        values |= {10: interface.master, 18: _attribute(4, "bond")}  # MASTER, LINKINFO's SLAVE_KIND
    elif interface.is_bond or interface.hardware == INFINIBAND:
        values[18] = _attribute(1, "bond" if interface.is_bond else "ipoib")  # LINKINFO's KIND
    if interface.switch_port:
        values[36], values[38] = interface.switch_port  # PHYS_SWITCH_ID, PHYS_PORT_NAME
    if interface.pci_path:
        values |= {56: interface.pci_path[-1], 57: "pci"}  # PARENT_DEV_NAME, PARENT_DEV_BUS_NAME
    attributes = b"".join(_attribute(kind, value) for kind, value in values.items())
    return _LINK.pack(0, interface.hardware, interface.index, flags, 0) + attributes


def link_event(kind: int, interface: SimulatedInterface) -> bytes:
    return _message(kind, _link(interface))


def _find(interfaces: Sequence[SimulatedInterface], index: int, name: bytes | None) -> SimulatedInterface:
    if not index and name is None:
        raise _RefusedError(errno.EINVAL)
    for interface in interfaces:
        if interface.index == index if index else interface.name.encode() == (name or b"").rstrip(b"\0"):
            return interface
    raise _RefusedError(errno.ENODEV)


def _route(request: _Request, interfaces: Sequence[SimulatedInterface]) -> list[tuple[int, bytes]]:
    if request.kind != _RTM_GETLINK:
        raise _RefusedError(errno.EOPNOTSUPP)
    if not request.dump:
        if len(request.body) < _LINK.size:
            raise _RefusedError(errno.EINVAL)
        name = _attributes(request.body[_LINK.size :]).get(_IFLA_IFNAME)
        interfaces = [_find(interfaces, _LINK.unpack_from(request.body)[2], name)]
    return [(RTM_NEWLINK, _link(interface)) for interface in interfaces]


def _generic(request: _Request, interfaces: Sequence[SimulatedInterface]) -> list[tuple[int, bytes]]:
    command, attributes = request.body[:1], _attributes(request.body[4:])
    if request.kind == _CONTROLLER and command == bytes([_GET_FAMILY]):
        if attributes.get(2, b"").rstrip(b"\0") != b"ethtool":
            raise _RefusedError(errno.ENOENT)
        family = _attribute(2, "ethtool") + _attribute(1, struct.pack("=H", _ETHTOOL)) + _attribute(3, 1)
        return [(_CONTROLLER, bytes([1, 2, 0, 0]) + family)]
    if request.kind != _ETHTOOL or command != bytes([_PAUSE_GET]):
        raise _RefusedError(errno.EOPNOTSUPP if request.kind in (_CONTROLLER, _ETHTOOL) else errno.ENOENT)
    header = _attributes(attributes.get(1, b""))
    index, flags = (struct.unpack("=I", header.get(kind, b"").ljust(4, b"\0")[:4])[0] for kind in (1, 3))
    replies = []
    asked = interfaces if request.dump else [_find(interfaces, index, header.get(2))]
    for interface in asked:
        if interface.pause_frames:
            body = _attribute(1 | _NESTED, _attribute(1, interface.index) + _attribute(2, interface.name))
            body += _attribute(2, b"\0") + _attribute(3, b"\1") + _attribute(4, b"\1")  # AUTONEG, RX, TX
            if flags & _FLAG_STATS:
                sent, received = (struct.pack("=Q", frames) for frames in interface.pause_frames)
                body += _attribute(5 | _NESTED, _attribute(2, sent) + _attribute(3, received))
            replies.append((_ETHTOOL, bytes([_PAUSE_REPLY, 1, 0, 0]) + body))
        elif not request.dump:
            raise _RefusedError(errno.EOPNOTSUPP)
    return replies


def _rdma(request: _Request, interfaces: Sequence[SimulatedInterface]) -> list[tuple[int, bytes]]:
    raise _RefusedError(errno.EOPNOTSUPP)  # queue pairs are not simulated


_PROTOCOLS = {NETLINK_ROUTE: _route, _NETLINK_RDMA: _rdma}


def answer(protocol: int, data: bytes, interfaces: Sequence[SimulatedInterface]) -> Iterator[bytes]:
    """The datagrams that the kernel sends back for one datagram of requests."""
    while len(data) >= _HEADER.size:
        length, kind, flags, sequence, _ = _HEADER.unpack_from(data)
        if not _HEADER.size <= length <= len(data):
            return
        raw, data = data[:length], data[(length + 3) & ~3 :]
        request = _Request(kind, flags, sequence, raw[_HEADER.size :])
        try:
            replies = _PROTOCOLS.get(protocol, _generic)(request, interfaces)
        except _RefusedError as refusal:
            yield _message(_ERROR, struct.pack("=i", -refusal.args[0]) + raw, 0, sequence)
            continue
        if request.dump:
            yield from _batches([_message(kind, body, _MULTI, sequence) for kind, body in replies])
            yield _message(_DONE, bytes(4), _MULTI, sequence)
        else:
            yield from (_message(kind, body, 0, sequence) for kind, body in replies)
            if flags & _ACK:
                yield _message(_ERROR, bytes(4) + raw[: _HEADER.size], _CAPPED, sequence)


def _batches(messages: Sequence[bytes]) -> Iterator[bytes]:
    query = b""
    for message in messages:
        if len(query) + len(message) > _DATAGRAM:
            yield query
            query = b""
        query += message
    if query:
        yield query
