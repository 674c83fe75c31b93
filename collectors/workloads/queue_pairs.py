"""Which RDMA devices each GPU process has queue pairs on. Blocks, so it runs in a thread."""

import contextlib
import errno
import socket
from collections.abc import Callable, Mapping

from ..common.errors import CollectorError, NotPresentError
from ..filetree import FileTree
from .poller import Answer
from .procfs import parse_thread_group

QueuePairs = dict[int, dict[str, int]]  # by pid, then by device
_UNSUPPORTED = (errno.EPROTONOSUPPORT, errno.EOPNOTSUPP)


class QueuePairReader:
    def __init__(self, open_netlink: Callable[[int, int], socket.socket], procfs: FileTree) -> None:
        self._open_netlink = open_netlink
        self._procfs = procfs
        self._last: tuple[object, QueuePairs] = (None, {})

    def read(self, devices: frozenset[str], processes: frozenset[tuple[int, int]]) -> Answer[QueuePairs]:
        """`processes` are pids with their start times."""
        from . import rdma_netlink

        try:
            with contextlib.closing(self._open_netlink(rdma_netlink.NETLINK_RDMA, 0)) as channel:
                used = [d for d in rdma_netlink.summaries(channel) if d.name in devices and d.queue_pairs]
                # Listing them is costly, and a job keeps its connections once it has made them.
                if (used, processes) != self._last[0]:
                    creators = {}
                    if processes:
                        creators = {d.name: rdma_netlink.creators(channel, d.device_index) for d in used}
                    self._last = (used, processes), self._by_process(creators, {pid for pid, _ in processes})
        except OSError as error:
            if error.errno in _UNSUPPORTED:
                raise NotPresentError("the kernel does not list queue pairs over RDMA netlink") from error
            raise CollectorError(f"cannot list queue pairs over RDMA netlink: {error.strerror}") from error
        return Answer(self._last[1])

    def _by_process(self, creators: Mapping[str, Mapping[int, int]], pids: set[int]) -> QueuePairs:
        found: QueuePairs = {}
        for device, threads in sorted(creators.items()):
            for thread, count in threads.items():
                if (pid := thread if thread in pids else self._process_of(thread)) in pids:
                    counts = found.setdefault(pid, {})
                    counts[device] = counts.get(device, 0) + count
        return found

    def _process_of(self, thread: int) -> int:
        """The kernel names the thread that made a queue pair, and NCCL makes them in a proxy thread."""
        try:
            return parse_thread_group(self._procfs.read(f"{thread}/status")) or thread
        except OSError:
            return thread
