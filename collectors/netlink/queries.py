"""Questions for the kernel. Ask in a thread: they wait for the RTNL lock, which a stuck driver can hold."""

import errno
import socket
from collections.abc import Callable, Iterator

from pyroute2.netlink import NETLINK_GENERIC, NETLINK_ROUTE, NLM_F_DUMP_INTR, NLMSG_ERROR
from pyroute2.netlink.rtnl import RTMGRP_LINK

from . import messages
from .messages import LinkMessage, PauseFrames
from .wire import Message, answers, receive, split

OpenSocket = Callable[[int, int], socket.socket]

_DUMP_ATTEMPTS = 5
_DATAGRAMS_AT_ONCE = 256


class LinkSocket:
    """Every link as it is now, in `dump`, and then each change."""

    def __init__(self, open_socket: OpenSocket) -> None:
        for attempts_left in reversed(range(_DUMP_ATTEMPTS)):
            # The dump and the events share a socket, so that the kernel puts them in order.
            self._socket = open_socket(NETLINK_ROUTE, RTMGRP_LINK)
            try:
                self._socket.setblocking(False)
                self.dump, self.complete = self._dump()
                if self.complete or not attempts_left:
                    return
            except OSError as error:
                if error.errno != errno.ENOBUFS or not attempts_left:
                    self.close()
                    raise
            self.close()

    def _dump(self) -> tuple[dict[int, LinkMessage], bool]:
        links, complete = {}, True
        self._socket.send(messages.link_dump_request())
        for message in answers(self._socket):
            if message.flags & NLM_F_DUMP_INTR:  # links came or went meanwhile, and one may have been missed
                complete = False
            if message.ends_dump():
                break
            if link := messages.peek_link(message):
                links[link.index] = link
        return {index: link for index, link in links.items() if not link.deleted}, complete

    def changes(self) -> Iterator[LinkMessage]:
        """What is waiting, without blocking. Raises ENOBUFS if the kernel has had to drop some."""
        for _ in range(_DATAGRAMS_AT_ONCE):
            try:
                datagram = receive(self._socket)
            except BlockingIOError:
                return
            yield from filter(None, map(messages.peek_link, split(datagram)))

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()


class PauseSocket:
    """Ethernet pause frames, which Linux has offered since 5.10."""

    def __init__(self, open_socket: OpenSocket) -> None:
        self._open_socket = open_socket
        self._socket: socket.socket | None = None
        self._family: int | None = None
        self._requests: dict[int, bytes | None] = {}  # by interface index; None if its driver refuses

    def read(self, indexes: list[int]) -> dict[int, PauseFrames]:
        try:
            if self._socket is None:
                self._socket = self._open_socket(NETLINK_GENERIC, 0)
                self._socket.setblocking(False)
                reply = _ask(self._socket, messages.ethtool_family_request())
                self._family = None if reply.type == NLMSG_ERROR else messages.parse_family(reply)
            return {} if self._family is None else self._ask_each(self._socket, self._family, indexes)
        except OSError:  # link state is still worth having
            self.close()
            return {}

    def _ask_each(self, channel: socket.socket, family: int, indexes: list[int]) -> dict[int, PauseFrames]:
        known, self._requests, frames = self._requests, {}, {}
        for index in indexes:
            request = known[index] if index in known else messages.pause_request(family, index)
            self._requests[index] = request
            if request is None:
                continue
            reply = _ask(channel, request)
            if reply.type != NLMSG_ERROR:
                frames[index] = messages.parse_pause_frames(reply)
            elif reply.error == errno.EOPNOTSUPP:
                self._requests[index] = None
        return frames

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None


def _ask(channel: socket.socket, request: bytes) -> Message:
    channel.send(request)
    return next(answers(channel))
