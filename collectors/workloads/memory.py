"""Which NUMA nodes a process's memory can be on, from the counters of its cgroup. Blocks.

/proc/PID/numa_maps is exact, but the kernel walks every page for it under the lock that the process's own
mmap needs, which stalls a large job for hundreds of milliseconds.
"""

import re
import resource
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from ..filetree import FileTree, names, text
from .procfs import parse_anonymous

# v1 counts pages, by LRU list, and locked ones are on a list of their own. v2 counts bytes.
_V1_LINES = ("hierarchical_anon=", "hierarchical_unevictable=")
_V2_LINE = "anon "
_ON_NODE = re.compile(" N([0-9]{1,4})=([0-9]{1,18})")
_MOST_HIDDEN_LEVELS = 4  # kubelet.slice/kubepods.slice/burstable.slice/pod.slice


class NumaUsage(NamedTuple):
    anonymous: int  # bytes of the process's own
    by_node: dict[int, int]  # anonymous bytes of its whole cgroup


class MemoryCgroup(NamedTuple):
    hierarchy: str  # its folder in /sys/fs/cgroup
    levels_up: int  # from the root of the reader's cgroup namespace, before `path` leads down
    path: PurePosixPath


def parse_memory_cgroup(content: str) -> MemoryCgroup | None:
    """From /proc/PID/cgroup. Where both versions are mounted, v1 has the controller if it lists it."""
    rows = [row for line in content.split("\n") if len(row := line.split(":", 2)) == 3]
    v1 = [("memory", path) for _, controllers, path in rows if "memory" in controllers.split(",")]
    v2 = [(".", path) for _, controllers, path in rows if not controllers]
    if not v1 + v2:
        return None
    hierarchy, path = (v1 + v2)[0]
    parts = path.split("/")
    return MemoryCgroup(hierarchy, parts.count(".."), PurePosixPath(*(p for p in parts if p != "..")))


def parse_numa_stat(content: str) -> dict[int, int]:
    """Anonymous bytes by node. Page cache lies wherever it was first read, so it is left out."""
    by_node: Counter[int] = Counter()
    for line in content.split("\n"):
        if line.startswith((*_V1_LINES, _V2_LINE)):
            unit = 1 if line.startswith(_V2_LINE) else resource.getpagesize()
            for node, count in _ON_NODE.findall(line):
                by_node[int(node)] += int(count) * unit
    return {node: size for node, size in sorted(by_node.items()) if size}


class MemoryReader:
    """`cgroups` is the host's /sys/fs/cgroup."""

    def __init__(self, procfs: FileTree, cgroups: FileTree) -> None:
        self._procfs, self._cgroups = procfs, cgroups
        self._ancestors: dict[int, PurePosixPath] = {}  # of our cgroup namespace's root, by levels up

    def read(self, pid: int) -> NumaUsage | None:
        """Both figures are read together, since they are compared."""
        try:
            cgroup = parse_memory_cgroup(self._procfs.read(f"{pid}/cgroup").decode(errors="surrogateescape"))
            if cgroup is None or (folder := self._folder(cgroup, pid)) is None:
                return None
            # Under v2, memory is charged to the nearest cgroup that has the controller.
            files = (text(self._cgroups, f"{each}/memory.numa_stat") for each in (folder, *folder.parents))
            by_node = parse_numa_stat(next(filter(None, files), ""))
            anonymous = parse_anonymous(self._procfs.read(f"{pid}/status"))
        except OSError:
            return None
        return None if anonymous is None else NumaUsage(anonymous, by_node)

    def _folder(self, cgroup: MemoryCgroup, pid: int) -> PurePosixPath | None:
        """Seen from a cgroup namespace, a path begins with `..` in place of the folders that it shares with
        the reader's own. Those are found once, as the ones below which the path leads to the process."""
        root = PurePosixPath(cgroup.hierarchy)
        if cgroup.levels_up and cgroup.levels_up not in self._ancestors:
            for ancestor in self._top_down(root):
                if str(pid) in (text(self._cgroups, f"{ancestor / cgroup.path}/cgroup.procs") or "").split():
                    self._ancestors[cgroup.levels_up] = ancestor
                    break
            else:
                return None
        folder = self._ancestors.get(cgroup.levels_up, root) / cgroup.path
        return folder if names(self._cgroups, str(folder)) else None

    def _top_down(self, root: PurePosixPath) -> Iterator[PurePosixPath]:
        level = [root]
        yield root
        for _ in range(_MOST_HIDDEN_LEVELS):
            level = [folder / name for folder in level for name in names(self._cgroups, str(folder))]
            yield from level
