"""The output of `nvidia-smi topo -m`, turned back into a tree that gives the same letters.

The matrix has no addresses and no speeds, so PCIe switches and host bridges are simply numbered.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, count

from msgspec.structs import replace

from .....collectors.cpu_sets import parse_list
from ....common.files import FormatError
from ...graph import NVSWITCHES, EdgeKind, Graph, NvSwitchVertex, PcieSwitchVertex, State
from ..draft import Draft
from .common import add_adapter, add_gpu, check_count, expect_as_peers, finish

HEADER = re.compile(r"^[ \t]*GPU[0-9]{1,3}(?:[ \t]+(?!X\b|NV[0-9])[A-Za-z].*|[ \t]*)$", re.MULTILINE)
_GPU = re.compile("GPU([0-9]{1,3})")
_NVLINKS = re.compile("NV([1-9][0-9]?)")
_NODE_LIST = re.compile("[0-9]+(,[0-9]+-[0-9]+)*")  # one node; on Grace, also those of the GPUs' memory
_LEGEND = re.compile(r"^[ \t]*(NIC[0-9]+):[ \t]*(\S+)", re.MULTILINE)
_LEVELS = {"PIX": 1, "PXB": 2, "PHB": 3, "NODE": 4, "SYS": 5, "SOC": 5}  # SOC is what old drivers call SYS
_UNKNOWN = ("unknown", "N/A")
_MOST_NVLINKS = 18  # a GPU whose row adds up to more reaches its peers through switches


@dataclass(eq=False)
class _Row:
    name: str
    line: int
    cells: dict[str, str]
    cpus: tuple[int, ...]
    numa_nodes: tuple[int, ...]
    coherent: bool  # a GPU whose memory is a NUMA node, as on Grace
    id: str = ""

    def level(self, other: "_Row") -> int | None:
        return _LEVELS.get(self.cells[other.name])

    def nvlinks(self, other: "_Row") -> int:
        return int(found[1]) if (found := _NVLINKS.fullmatch(self.cells[other.name])) else 0


def read(text: str) -> Graph:
    rows = _parse(text)
    names = dict(_LEGEND.findall(text))
    draft = Draft()
    for row in rows:
        known = len(draft.vertices)
        if gpu := _GPU.fullmatch(row.name):
            row.id = add_gpu(draft, int(gpu[1]), None)
        elif names and row.name not in names:
            raise FormatError(text.rstrip().count("\n") + 1, f"the NIC legend ends before {row.name}")
        else:
            row.id = add_adapter(draft, names.get(row.name, row.name), None)
        if len(draft.vertices) == known:
            raise FormatError(row.line, f"{row.name[:40]} is a second {row.id[:40]}")
    _Tree(draft, rows).build()
    _add_nvlinks(draft, [row for row in rows if _GPU.fullmatch(row.name)])
    return finish(draft, rows[0].line)


def _parse(text: str) -> list[_Row]:
    lines = ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())
    number, line = next(lines)
    header = line.split()
    columns = header[: next((place for place, word in enumerate(header) if word in ("CPU", "NUMA")), None)]
    gpus = sum(bool(_GPU.fullmatch(name)) for name in columns)
    check_count("gpu", gpus, number)
    check_count("adapter", len(columns) - gpus, number)
    rows: list[_Row] = []
    affinities = header.count("Affinity") + ("ID" in header[len(columns) :])
    below = [next(lines, (0, "")) for _ in columns]
    fullest = max(len(line.split()) for _, line in below) - len(columns) - 1
    for name, (place, line) in zip(columns, below, strict=True):
        number, words = place or number, line.split()
        if words[:1] != [name]:
            found = f"found {words[0][:40]!r}" if words else "the file is cut short"
            raise FormatError(number, f"expected the row of {name[:40]}, but {found}")
        cells, rest = words[1 : len(columns) + 1], words[len(columns) + 1 :]
        if (
            _GPU.fullmatch(name)
            and 0 < len(rest) < affinities
            and _has_blank_cpus(line, rest, affinities, fullest)
        ):
            rest = ["N/A", *rest]
        # A blank cell is no word. But the last column is never blank, and a whole line has its end.
        stops_early = rest[-1] not in _UNKNOWN if rest else text.endswith(line)
        if len(cells) < len(columns) or (_GPU.fullmatch(name) and len(rest) < fullest and stops_early):
            raise FormatError(number, f"the row of {name[:40]} is cut short")
        cpus, nodes, own_node = [*rest, "N/A", "N/A", "N/A"][:3]
        links = dict(zip(columns, cells, strict=True))
        rows.append(
            _Row(name, number, links, _list(cpus, number), _list(nodes, number), own_node.isdecimal())
        )
        _check(rows)
    number, line = next(lines, (number, ""))
    if "X" in (words := line.split())[1:]:
        raise FormatError(number, f"the header has no column for the row of {words[0][:40]}")
    for later, other in chain([(number, line)], lines):
        if HEADER.match(other) and "Affinity" in other:
            raise FormatError(later, "a second matrix begins here; the file must describe one node")
    return rows


def _has_blank_cpus(line: str, rest: Sequence[str], affinities: int, fullest: int) -> bool:
    """Of a row that lacks a cell. nvidia-smi lists only the CPUs that it may run on, which can be none."""
    if "\t" in line.strip():
        before = line.rsplit(None, len(rest))[0]
        return re.match(r" *\t *\t", line[len(before) :]) is not None
    # The tabs were lost in pasting, so the cells must be told by their form.
    like_nodes = _NODE_LIST.fullmatch(rest[0]) or (rest[-1].isdecimal() and fullest == affinities)
    return len(rest) == affinities - 1 and bool(like_nodes)


def _list(word: str, line: int) -> tuple[int, ...]:
    members = parse_list(word) if word.count("-") < 256 else ()
    if not members and word not in _UNKNOWN:
        raise FormatError(line, f"{word[:40]!r} is not a list of CPUs or NUMA nodes")
    return members


def _check(rows: Sequence[_Row]) -> None:
    row = rows[-1]
    for column, cell in row.cells.items():
        if not (
            cell == "X" if column == row.name else cell in (*_LEVELS, *_UNKNOWN) or _NVLINKS.fullmatch(cell)
        ):
            raise FormatError(
                row.line, f"{cell[:40]!r} cannot be the link from {row.name[:40]} to {column[:40]}"
            )
    for other in rows[:-1]:
        if (here := row.cells[other.name]) != (there := other.cells[row.name]):
            raise FormatError(
                row.line, f"{row.name[:40]} to {other.name[:40]} is {here}, but {there} on line {other.line}"
            )


def _groups(rows: Sequence[_Row], together: Callable[[_Row, _Row], bool]) -> list[list[_Row]]:
    groups: list[list[_Row]] = []
    for row in rows:
        joined = [group for group in groups if any(together(row, other) for other in group)]
        groups = [group for group in groups if group not in joined]
        groups.append([*(other for group in joined for other in group), row])
    return sorted(groups, key=lambda group: min(row.line for row in group))


def _within(word: str) -> Callable[[_Row, _Row], bool]:
    return lambda a, b: 0 < (a.level(b) or 0) <= _LEVELS[word]


class _Tree:
    def __init__(self, draft: Draft, rows: Sequence[_Row]) -> None:
        self._draft = draft
        self._rows = rows
        self._roots, self._switches = count(), count()
        # A VM that hides its layout says that every GPU is near all CPUs and all NUMA nodes.
        affinities = ({row.cpus for row in rows}, {row.numa_nodes for row in rows})
        self._differ = any(len(each - {()}) > 1 for each in affinities)

    def build(self) -> None:
        groups = _groups(self._rows, lambda a, b: _within("NODE")(a, b) or self._same_node(a, b))
        stated = [next((n for row in group if (n := self._node(row)) is not None), None) for group in groups]
        free = (index for index in count() if index not in stated)
        apart = self._has_room(stated)
        for group, index in zip(groups, stated, strict=True):
            cpus = next((row.cpus for row in group if row.cpus), ())
            placed = any((row.level(other) or 0) >= _LEVELS["NODE"] for row in group for other in self._rows)
            numa = None
            if index is not None or (placed and apart) or (cpus and self._differ):
                numa = self._draft.numa(next(free) if index is None else index, cpus)
                if index is None:
                    self._draft.add(replace(self._draft.vertices[numa], detail="number not given"))
            for below in _groups(group, _within("PHB")):
                self._add_host_bridge(below, numa)

    def _has_room(self, stated: Sequence[int | None]) -> bool:
        """Whether devices that are SYS to all others, and name no NUMA node, can be taken to have their own.

        Grace and some EPYCs also say SYS within a node. So there must be nodes left over: gaps in the
        numbers, or a second one where only one is named.
        """
        named = [index for index in stated if index is not None]
        if not named:
            return True
        if any(row.coherent for row in self._rows) or len(set(named)) < len(named):
            return False
        return stated.count(None) <= max(max(named) + 1 - len(named), 1 if len(named) == 1 else 0)

    def _node(self, row: _Row) -> int | None:
        return row.numa_nodes[0] if len(row.numa_nodes) == 1 or (row.numa_nodes and self._differ) else None

    def _same_node(self, a: _Row, b: _Row) -> bool:
        if a.level(b):
            return False
        if self._node(a) is not None:
            return a.numa_nodes == b.numa_nodes
        return self._differ and bool(a.cpus) and (a.cpus, a.numa_nodes) == (b.cpus, b.numa_nodes)

    def _add_host_bridge(self, rows: list[_Row], numa: str | None) -> None:
        levels = {row.level(other) for row in rows for other in self._rows} - {None}
        spread = any(len(row.numa_nodes) > 1 for row in rows) and not numa
        # NVLink cells hide the PCIe path beneath them.
        flat = not levels - {_LEVELS["SYS"]} or (spread and levels == {_LEVELS["PHB"]})
        root = self._draft.host_bridge(str(next(self._roots)), numa, flat)
        for tree in _groups(rows, _within("PXB")):
            leaves = _groups(tree, _within("PIX"))
            top = self._switch(root) if len(leaves) > 1 else root
            for leaf in leaves:
                parent = self._switch(top) if len(tree) > 1 else root
                for row in leaf:
                    self._draft.link(EdgeKind.PCIE, row.id, parent)

    def _switch(self, parent: str) -> str:
        name = self._draft.add(PcieSwitchVertex(id=f"switch-{next(self._switches)}", state=State.UP))
        self._draft.link(EdgeKind.PCIE, name, parent)
        return name


def _add_nvlinks(draft: Draft, gpus: Sequence[_Row]) -> None:
    linked = [gpu for gpu in gpus if any(map(gpu.nvlinks, gpus))]
    every_pair = all(a.nvlinks(b) for a, b in combinations(linked, 2))
    if every_pair and any(sum(map(gpu.nvlinks, gpus)) > _MOST_NVLINKS for gpu in gpus):
        draft.add(NvSwitchVertex(id=NVSWITCHES, state=State.UP))
        for gpu in linked:
            draft.nvlinks(gpu.id, NVSWITCHES, max(map(gpu.nvlinks, gpus)), None)
        expect_as_peers(draft, [gpu.id for gpu in gpus])
        return
    for a, b in combinations(gpus, 2):
        if a.nvlinks(b):
            draft.nvlinks(a.id, b.id, a.nvlinks(b), None)
    # No board or bridge joins three GPUs, so a fourth beside them has lost its links.
    if every_pair and (len(linked), len(gpus)) == (3, 4):
        (lost,) = (gpu for gpu in gpus if gpu not in linked)
        counts = {a.nvlinks(b) for a, b in combinations(linked, 2)}
        if len(counts) == 1 and any((lost.level(gpu) or 0) < _LEVELS["SYS"] for gpu in linked):
            for peer in linked:
                draft.nvlinks(lost.id, peer.id, 0, None, min(counts))
