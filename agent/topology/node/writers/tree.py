"""The graph for a terminal: the PCIe tree under each NUMA node, then whatever needs attention."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from .....collectors.common.text import printable
from ....common.sorting import natural
from ... import rates
from ...graph import (
    NVSWITCHES,
    AdapterVertex,
    Edge,
    EdgeKind,
    GpuVertex,
    Graph,
    HostBridgeVertex,
    MigVertex,
    NumaVertex,
    NvSwitchVertex,
    Part,
    PortVertex,
    State,
    Vertex,
    worst,
)
from ...words import cpu_words, plural, short_model, title
from ..paths import paths_of

_BOLD, _DIM, _RED, _YELLOW = "1", "2", "1;31", "1;33"
_COLOURS = {
    State.DEGRADED: _YELLOW,
    State.UNKNOWN: _YELLOW,
    State.FAILED: _RED,
    State.DOWN: _RED,
    State.UNUSED: _DIM,
}
_SIGNS = {State.DEGRADED: "! ", State.UNKNOWN: "? ", State.FAILED: "✗ ", State.DOWN: "✗ "}

_Span = tuple[str, str]  # text, and its ANSI style
_Row = list[list[_Span]]  # cells


def write(graph: Graph, colour: bool = False) -> str:
    tree = _Tree(graph)
    blocks = [[[[(title(graph), _BOLD), (f": {_headline(graph)}", "")]]], tree.rows(), _attention(graph)]
    return "\n\n".join(_table(rows, colour) for rows in blocks if rows) + "\n"


def _headline(graph: Graph) -> str:
    switches = [switch for switch in graph.all(NvSwitchVertex) if switch.id != NVSWITCHES]
    counts = {
        "GPU": len(graph.gpus),
        "MIG instance": len(graph.all(MigVertex)),
        "NVSwitch": len(switches),
        "adapter": len(graph.adapters),
        "NUMA node": len(graph.all(NumaVertex)),
    }
    return ", ".join(plural(count, noun) for noun, count in counts.items() if count or noun == "GPU")


def _attention(graph: Graph) -> list[_Row]:
    parts: list[Part] = [*graph.nodes, *graph.edges]
    # A port and its far end only repeat what their cable says.
    repeats = {
        end for edge in graph.edges if edge.kind is EdgeKind.CABLE for end in (edge.source, edge.target)
    }
    # And the links of a device that is gone or silent only repeat what it says.
    repeats |= {
        edge.id for edge in graph.edges if edge.state is _owner(graph, edge).state is not State.DEGRADED
    }
    troubled = [part for part in parts if part.findings or (part.state in _SIGNS and part.id not in repeats)]
    rows: list[_Row] = [
        [
            [(f"  {_SIGNS.get(part.state, '  ')}{part.id}", _COLOURS.get(part.state, ""))],
            [(part.state, _COLOURS.get(part.state, ""))],
            _joined(
                [(part.detail, ""), (f"[{', '.join(part.findings)}]" if part.findings else "", _DIM)], " "
            ),
        ]
        for part in troubled
    ]
    return [[[("Needs attention", _BOLD)]], *rows] if rows else []


def _owner(graph: Graph, edge: Edge) -> Vertex:
    source = graph.vertex[edge.source]
    return graph.vertex[source.adapter] if isinstance(source, PortVertex) else source


def _styled(text: str, state: State) -> _Span:
    return (_SIGNS.get(state, "") + text).rstrip(), _COLOURS.get(state, "")


def _joined(spans: Sequence[_Span], separator: str = " · ") -> list[_Span]:
    return [each for span in spans if span[0] for each in ((separator, _DIM), span)][1:]


def _table(rows: Sequence[_Row], colour: bool) -> str:
    def width(cell: list[_Span]) -> int:
        return sum(len(text) for text, _ in cell)

    widths: dict[int, int] = defaultdict(int)
    for row in rows:
        for column, cell in enumerate(row[:-1]):
            widths[column] = max(widths[column], width(cell) + 2 if width(cell) else 0)
    lines = []
    for row in rows:
        line = ""
        for column, cell in enumerate(row):
            for text, style in cell:
                line += (
                    f"\x1b[{style}m{printable(text)}\x1b[0m" if colour and style and text else printable(text)
                )
            line += " " * (widths[column] - width(cell))
        lines.append(line.rstrip())
    return "\n".join(lines)


class _Tree:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._paths = paths_of(graph)

    def _below(self, name: str) -> list[str]:
        return [edge.source for edge in self._paths.below(name)]

    def rows(self) -> list[_Row]:
        rows: list[_Row] = []
        for numa in self._graph.all(NumaVertex):
            if numa.cpus or self._below(numa.id):
                heading = _joined([(numa.id, _BOLD), (cpu_words(numa.cpus), ""), (numa.detail, _DIM)], "  ")
                rows += [[heading], *self._branches(self._below(numa.id), "")]
        kinds = (HostBridgeVertex, GpuVertex, AdapterVertex)
        if lost := [v.id for v in self._graph.nodes if isinstance(v, kinds) and not self._paths.climb(v.id)]:
            rows += [[[("NUMA node unknown", _BOLD)]], *self._branches(lost, "")]
        return rows

    def _branches(self, names: Sequence[str], indent: str) -> Iterator[_Row]:
        shown = sorted((self._skip_lone_bridge(name) for name in names), key=self._order)
        for name in shown:
            vertex, last = self._graph.vertex[name], name == shown[-1]
            edge = next(iter(self._paths.climb(name)), None)
            link = _styled(edge.detail, edge.state) if edge and edge.kind is EdgeKind.PCIE else ("", "")
            text, style = _styled(name, vertex.state) if not isinstance(vertex, PortVertex) else (name, "")
            plain = (
                _BOLD if isinstance(vertex, GpuVertex | AdapterVertex) else _DIM if self._below(name) else ""
            )
            yield [
                [(indent + ("└─ " if last else "├─ "), _DIM), (text, style or plain)],
                [link],
                _joined(self._about(vertex)),
            ]
            # An adapter's only port is told on the adapter's own line.
            if not (isinstance(vertex, AdapterVertex) and len(self._below(name)) == 1):
                yield from self._branches(self._below(name), indent + ("   " if last else "│  "))

    def _skip_lone_bridge(self, name: str) -> str:
        """A host bridge with one thing below it is not worth a line."""
        vertex = self._graph.vertex[name]
        if isinstance(vertex, HostBridgeVertex) and len(self._below(name)) == 1 and vertex.state is State.UP:
            return self._below(name)[0]
        return name

    def _order(self, name: str) -> tuple[int, tuple[str, str]]:
        """What leads to the lowest GPU comes first."""
        if isinstance(self._graph.vertex[name], GpuVertex):
            return 0, natural(name)
        own = (1 if isinstance(self._graph.vertex[name], AdapterVertex) else 2, natural(name))
        return min([own, *map(self._order, self._below(name))])

    def _about(self, vertex: Vertex) -> list[_Span]:
        trouble = (vertex.detail, _COLOURS.get(vertex.state, ""))
        match vertex:
            case GpuVertex():
                model = short_model(vertex) if vertex.model else ""
                return [
                    trouble,
                    (model, ""),
                    ("MIG" if vertex.mig_enabled else "", ""),
                    *self._gpu_links(vertex.id),
                    self._rail(vertex.id),
                ]
            case MigVertex():
                profiles = [device.profile for device in vertex.devices if device.profile != vertex.profile]
                return [(vertex.profile, ""), (", ".join(profiles), _DIM)]
            case AdapterVertex():
                cables = self._paths.cables(vertex.id)
                only = [self._cable(cables[0])] if len(cables) == 1 else []
                role = f"{vertex.role} (virtual)" if vertex.virtual_function else vertex.role
                return [trouble, (role, ""), *only]
            case PortVertex():
                return [self._cable(c) for c in self._paths.cables(vertex.adapter) if c.source == vertex.id]
            case HostBridgeVertex(flat=True):
                return [("flat: the real layout is hidden", _DIM)]
        return [trouble]

    def _cable(self, cable: Edge) -> _Span:
        port = self._graph.vertex[cable.source]
        layer = port.link_layer if isinstance(port, PortVertex) and port.link_layer != "Unknown" else None
        return _styled(" ".join(filter(None, [layer, cable.detail])), worst([cable.state, port.state]))

    def _gpu_links(self, gpu: str) -> Iterator[_Span]:
        if switched := self._paths.switch_links(gpu):
            yield _nvlink_summary(switched)
        peers: dict[_Span, list[str]] = defaultdict(list)
        for edge in self._paths.nvlinks(gpu):
            if edge not in switched:
                peers[_nvlink_summary([edge])].append(edge.target if edge.source == gpu else edge.source)
        for (text, style), names in peers.items():
            yield f"{text} to {', '.join(names)}", style
        if c2c := self._paths.c2c(gpu):
            yield _styled(f"C2C {c2c.detail}", c2c.state)

    def _rail(self, gpu: str) -> _Span:
        if not (rail := self._paths.rail(gpu)):
            return "rail unknown" if self._graph.adapters and not self._paths.numa(gpu) else "", _DIM
        names = ", ".join(rail) if len(rail) < 3 else f"{rail[0]} and {len(rail) - 1} more"
        direct = ", GPUDirect" if self._paths.gpudirect(gpu, rail[0]) else ""
        return f"rail {names} ({self._paths.pcie(gpu, rail[0]).label}{direct})", ""


def _nvlink_summary(edges: Sequence[Edge]) -> _Span:
    up, wanted = sum(edge.width or 0 for edge in edges), sum(edge.expected_width or 0 for edge in edges)
    state = worst(edge.state for edge in edges)
    if all(edge.width is None for edge in edges):
        return _styled("NVLink", state)
    text = f"NV{up}" if up >= wanted else rates.count_links(up, wanted).replace("links", "NVLinks")
    return _styled(text, State.DEGRADED if state is State.DOWN and up else state)
