"""The messages about links and pause frames, to and from bytes."""

import errno
import socket
import struct

from msgspec import Struct
from pyroute2.netlink import (
    CTRL_CMD_GETFAMILY,
    GENL_ID_CTRL,
    NLM_F_DUMP,
    ctrlmsg,
    genlmsg,
)
from pyroute2.netlink.exceptions import NetlinkDecodeError
from pyroute2.netlink.generic.ethtool import ETHTOOL_GENL_NAME, ETHTOOL_GENL_VERSION, ethtoolheader
from pyroute2.netlink.rtnl import RTM_DELLINK, RTM_GETLINK, RTM_NEWLINK
from pyroute2.netlink.rtnl.ifinfmsg import IFF_LOWER_UP, IFF_UP, ifinfmsg

from ..pci_address import normalize
from .wire import HEADER, Message, attributes, encoded, number, text

PauseFrames = tuple[int | None, int | None]  # sent and received

_LINK_HEADER = struct.Struct("=BxHiII")
_LINK_ATTRIBUTES, _GENERIC_ATTRIBUTES = HEADER.size + _LINK_HEADER.size, HEADER.size + 4  # their offsets
_IFLA_IFNAME, _IFLA_MASTER, _IFLA_PARENT_DEV_NAME = 3, 10, 56
_PAUSE_STATS, _PAUSE_TX_FRAMES, _PAUSE_RX_FRAMES = 5, 2, 3
_FAMILY_ID = 1
_ARPHRD_ETHER = 1
_ETHTOOL_MSG_PAUSE_GET = 21
_ETHTOOL_FLAG_STATS = 1 << 2


class Link(Struct, frozen=True):
    index: int
    name: str
    up: bool
    state: str
    mtu: int | None
    master: int | None
    carrier_changes: int | None
    is_bond: bool
    is_ethernet: bool
    admin_up: bool
    pci_address: str | None


class LinkMessage(Struct, frozen=True):
    """Barely decoded. A full decode costs about eighty times more, and most messages are about pods."""

    index: int
    name: str
    deleted: bool
    data: bytes

    def master(self) -> int | None:
        return number(_attribute(self.data, _LINK_ATTRIBUTES, _IFLA_MASTER))

    def decode(self) -> Link:
        """Raises OSError if the message is malformed."""
        message = ifinfmsg(self.data)
        try:
            message.decode()
        except NetlinkDecodeError as error:
            raise OSError(errno.EBADMSG, f"the kernel's message about {self.name} is malformed") from error
        state = str(message.get_attr("IFLA_OPERSTATE") or "unknown").lower()
        # A driver that keeps no operational state leaves it unknown, and the flags tell.
        carrying = message["flags"] & (IFF_UP | IFF_LOWER_UP) == IFF_UP | IFF_LOWER_UP
        return Link(
            index=self.index,
            name=self.name,
            up=state == "up" or (state == "unknown" and carrying),
            state=state,
            mtu=_integer(message.get_attr("IFLA_MTU")),
            master=self.master(),
            carrier_changes=_integer(message.get_attr("IFLA_CARRIER_CHANGES")),
            is_bond=message.get_nested("IFLA_LINKINFO", "IFLA_INFO_KIND") == "bond",
            is_ethernet=message["ifi_type"] == _ARPHRD_ETHER,
            admin_up=bool(message["flags"] & IFF_UP),
            pci_address=normalize(text(_attribute(self.data, _LINK_ATTRIBUTES, _IFLA_PARENT_DEV_NAME))),
        )


class _PauseRequest(genlmsg):  # type: ignore[misc]
    nla_map = ((1, "HEADER", "device"),)
    device = ethtoolheader


def peek_link(message: Message) -> LinkMessage | None:
    """None unless the message is about a link."""
    if message.type not in (RTM_NEWLINK, RTM_DELLINK) or len(message.data) < _LINK_ATTRIBUTES:
        return None
    family, _, index, _, _ = _LINK_HEADER.unpack_from(message.data, HEADER.size)
    if family != socket.AF_UNSPEC:  # a bridge sends RTM_DELLINK when a port merely leaves it
        return None
    name = text(_attribute(message.data, _LINK_ATTRIBUTES, _IFLA_IFNAME))
    return LinkMessage(index, name, message.type == RTM_DELLINK, message.data)


def link_dump_request() -> bytes:
    return encoded(ifinfmsg(), RTM_GETLINK, NLM_F_DUMP)


def ethtool_family_request() -> bytes:
    message = ctrlmsg()
    message["cmd"], message["version"] = CTRL_CMD_GETFAMILY, 1
    message["attrs"] = [("CTRL_ATTR_FAMILY_NAME", ETHTOOL_GENL_NAME)]
    return encoded(message, GENL_ID_CTRL)


def parse_family(reply: Message) -> int | None:
    return number(_attribute(reply.data, _GENERIC_ATTRIBUTES, _FAMILY_ID)[:2])


def pause_request(family: int, index: int) -> bytes:
    message = _PauseRequest()
    message["cmd"], message["version"] = _ETHTOOL_MSG_PAUSE_GET, ETHTOOL_GENL_VERSION
    header = [("ETHTOOL_A_HEADER_DEV_INDEX", index), ("ETHTOOL_A_HEADER_FLAGS", _ETHTOOL_FLAG_STATS)]
    message["attrs"] = [("HEADER", {"attrs": header})]
    return encoded(message, family)


def parse_pause_frames(reply: Message) -> PauseFrames:
    """A driver leaves out what it does not count."""
    statistics = dict(attributes(_attribute(reply.data, _GENERIC_ATTRIBUTES, _PAUSE_STATS)))
    return number(statistics.get(_PAUSE_TX_FRAMES)), number(statistics.get(_PAUSE_RX_FRAMES))


def _attribute(data: bytes, offset: int, wanted: int) -> bytes:
    for kind, value in attributes(data, offset):
        if kind == wanted:
            return value
    return b""


def _integer(value: object) -> int | None:
    """For an attribute that it cannot decode, pyroute2 gives a value of another type."""
    return value if isinstance(value, int) else None
