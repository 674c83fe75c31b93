"""Graphviz. A state is always said in words as well as in colour."""

from .....collectors.common.text import printable
from ...graph import AdapterVertex, EdgeKind, GpuVertex, Graph, MigVertex, NumaVertex, Part, State, Vertex
from ...words import cpu_words, short_model, title

_FILLS = {
    "gpu": "#d9f0d3",
    "mig": "#eef8ea",
    "adapter": "#d6e6f7",
    "port": "#ecf3fb",
    "numa": "#fdf0cf",
    "nvswitch": "#e7dcf3",
}
_LINES = {
    EdgeKind.NVLINK: "#8c6bb1",
    EdgeKind.C2C: "#8c6bb1",
    EdgeKind.CABLE: "#3b7dc4",
    EdgeKind.INTERNAL: "#b0b0b0",
}
TROUBLE = {
    State.DEGRADED: "#d97706",
    State.UNKNOWN: "#777777",
    State.FAILED: "#dc2626",
    State.DOWN: "#dc2626",
}


def write(graph: Graph) -> str:
    lines = [
        "graph topology {",
        f"  graph [label={quote(title(graph))}, labelloc=t, fontname=Helvetica]",
        "  graph [rankdir=LR, nodesep=0.12, ranksep=0.6]",
        '  node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=11, height=0.3]',
        "  edge [fontname=Helvetica, fontsize=9]",
    ]
    for vertex in graph.nodes:
        if vertex.kind == "peer":
            lines.append(f"  {quote(vertex.id)} [shape=point, height=0.08]")
        elif vertex.kind != "node" or vertex.findings or vertex.state is not State.UP:
            fill = _FILLS.get(vertex.kind, "#f2f2f2")
            attributes = attributes_of(vertex, "#555555", vertex.id, _about(vertex), vertex.detail)
            lines.append(f'  {quote(vertex.id)} [{attributes}, fillcolor="{fill}"]')
    for edge in graph.edges:
        # Drawn from the CPUs outwards. Links between equals must not push one end a column further.
        source, target = graph.vertex[edge.source].kind, graph.vertex[edge.target].kind
        outwards = edge.kind is EdgeKind.CABLE or target == "nvswitch"
        ends = (edge.source, edge.target) if outwards else (edge.target, edge.source)
        crowded = target == "nvswitch" and edge.state is State.UP
        attributes = attributes_of(edge, _LINES.get(edge.kind, "#555555"), "" if crowded else edge.detail)
        if not edge.state.works:
            attributes += ", style=dashed"
        if source == target and edge.kind is not EdgeKind.PCIE:
            attributes += ", constraint=false"
        if edge.kind in (EdgeKind.INTERNAL, EdgeKind.CABLE):
            attributes += ", weight=8"
        lines.append(f"  {' -- '.join(map(quote, ends))} [{attributes}]")
    return "\n".join([*lines, "}"]) + "\n"


def _about(vertex: Vertex) -> str:
    match vertex:
        case GpuVertex(model=str()):
            return short_model(vertex)
        case AdapterVertex():
            return vertex.role
        case MigVertex():
            return vertex.profile
        case NumaVertex():
            return cpu_words(vertex.cpus)
    return ""


def attributes_of(part: Part, colour: str, *label: str) -> str:
    if part.state not in TROUBLE:
        return f'label={quote(*label, *part.findings)}, color="{colour}"'
    text = quote(*label, part.state.upper(), *part.findings)
    return f'label={text}, color="{TROUBLE[part.state]}", fontcolor="{TROUBLE[part.state]}", penwidth=2.5'


def quote(*lines: str) -> str:
    escaped = (
        printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
        for line in lines
        if line
    )
    return '"' + "\\n".join(escaped) + '"'
