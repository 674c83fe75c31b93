"""The kernel's answers over route, generic and RDMA netlink."""

import struct

from fuzz.readings import is_sound
from fuzz.target import Target
from railwatch.collectors.netlink import messages
from railwatch.collectors.netlink.links import LinkTable
from railwatch.collectors.netlink.wire import split
from railwatch.collectors.workloads import rdma_netlink
from support.netlink import CONTROL, DELLINK, DOWN, ETHTOOL, NESTED, attribute, link, message

LINKS = b"".join(
    [
        link(2, b"eth0", master=4),
        link(4, b"bond0", driver=b"bond"),
        link(5, b"eth1", DOWN, master=4),
        link(2, b"eth0", kind=DELLINK),
    ]
)
FAMILY = message(CONTROL, bytes(4) + attribute(1, struct.pack("=H", ETHTOOL)) + attribute(2, b"ethtool\0"))
PAUSE = message(ETHTOOL, bytes(4) + attribute(NESTED | 5, attribute(2, bytes(8)) + attribute(3, b"\1" * 8)))
SUMMARY = attribute(1, bytes(4)) + attribute(2, b"mlx5_0\0")
SUMMARY += attribute(15, attribute(16, attribute(17, b"qp\0") + attribute(18, struct.pack("=Q", 2))))
QUEUE_PAIRS = attribute(19, attribute(20, attribute(21, bytes(4)) + attribute(28, struct.pack("=I", 10))) * 2)


def as_dump_then_as_events(data):
    seen = [each for each in map(messages.peek_link, split(data)) if each]
    table = LinkTable(lambda name, up: None)
    table.want(frozenset(["eth0"]))
    table.load({each.index: each for each in seen if not each.deleted})
    dumped = table.interfaces({})
    for each in seen:
        table.apply(each)
    return dumped, table.interfaces({})


def are_interfaces(readings):
    is_sound(readings)
    for interface in sum(readings, ()):
        assert isinstance(interface.mtu, int | None)
        assert isinstance(interface.carrier_changes, int | None)


def ethtool_replies(data):
    """The family is what the next request is addressed to."""
    replies = list(split(data))
    families = filter(None, map(messages.parse_family, replies))
    return [messages.pause_request(family, 2) for family in families], [
        (reply.error, messages.parse_pause_frames(reply)) for reply in replies
    ]


def rdma_replies(data):
    return rdma_netlink.parse_summary(data), list(rdma_netlink.parse_creators(data))


TARGETS = [
    Target(
        "links",
        as_dump_then_as_events,
        seeds=[LINKS],
        refusals=(OSError,),
        invariant=are_interfaces,
        regressions=[link(2, b"eth0").replace(b"\x08\0\4\0", b"\x05\0\4\0")],
        examples=100,
    ),
    Target(
        "ethtool",
        ethtool_replies,
        seeds=[FAMILY, PAUSE],
        invariant=is_sound,
        regressions=[message(CONTROL, b"")],
    ),
    Target(
        "rdma",
        rdma_replies,
        seeds=[SUMMARY, QUEUE_PAIRS],
        invariant=is_sound,
        regressions=[attribute(1, b"\1" * 200)],
    ),
]
