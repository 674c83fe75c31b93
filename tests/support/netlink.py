"""Netlink messages packed by hand, with the numbers in Linux's headers."""

import struct

ERROR, DONE, NEWLINK, DELLINK, GETLINK, CONTROL, ETHTOOL = 2, 3, 16, 17, 18, 16, 23
DOWN, UP, INFINIBAND, INTERRUPTED, NESTED = 2, 6, 32, 0x10, 0x8000
IFF_UP = 0x1


def attribute(kind, value):
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def message(kind, body, flags=0):
    return struct.pack("=IHHII", 16 + len(body), kind, flags, 1, 0) + body


def link(
    index,
    name,
    state=UP,
    *,
    kind=NEWLINK,
    master=0,
    driver=b"veth",
    medium=1,
    family=0,
    flags=IFF_UP,
    parent=b"",
):
    body = struct.pack("=BxHiII", family, medium, index, flags, 0) + attribute(3, name + b"\0")
    body += attribute(56, parent + b"\0") if parent else b""
    body += attribute(16, bytes([state])) + attribute(4, struct.pack("=I", 4200))
    body += attribute(10, struct.pack("=I", master)) if master else b""
    return message(kind, body + attribute(18, attribute(1, driver + b"\0")))
