"""Graphviz. Sound hosts are drawn as their leaf group, and sound parallel cables as one line, so that
the picture stays readable and what is wrong stands out. A state is said in words as well as in colour."""

from collections import Counter, defaultdict

from ...graph import State
from ...node.writers.dot import TROUBLE, attributes_of, quote
from ...words import mark_simulated, plural
from ..hostlists import fold
from ..model import Cable, Fabric, Level

_FILLS = {1: "#d6e6f7", 2: "#e7dcf3"}
_GREY = "#555555"


def write(fabric: Fabric) -> str:
    title = mark_simulated("fabric", fabric.simulated) + ("" if fabric.complete else " (incomplete scan)")
    lines = [
        "graph fabric {",
        f"  graph [label={quote(title)}, labelloc=t, fontname=Helvetica]",
        "  graph [rankdir=RL, nodesep=0.15, ranksep=2.5, splines=line, outputorder=edgesfirst]",
        '  node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=11, fillcolor="#d9f0d3"]',
        '  edge [fontname=Helvetica, fontsize=9, color="#3b7dc480"]',
    ]
    tiers = defaultdict(list)
    for switch in fabric.switches.values():
        rails = f"rail {','.join(map(str, switch.rails))}" if switch.rails else ""
        attributes = attributes_of(
            switch, _GREY, switch.name, rails if switch.role == "compute" else switch.role
        )
        tiers[switch.tier].append(
            f'{quote(switch.id)} [{attributes}, fillcolor="{_FILLS.get(switch.tier, "#fdf0cf")}"]'
        )
    for group in fabric.groups_at(Level.LEAF):
        if any(cable.target for host in group.hosts for cable in fabric.hosts[host].cables):
            listed = fold(group.hosts)
            label = quote(group.name, plural(len(group.hosts), "host"), listed if len(listed) <= 40 else "")
            tiers[0].append(f"{quote(group.name)} [label={label}]")
    for tier in sorted(tiers):
        lines += ["  {", "    rank=same", *(f"    {vertex}" for vertex in tiers[tier]), "  }"]
    return "\n".join([*lines, *_edges(fabric), "}"]) + "\n"


def _edges(fabric: Fabric) -> list[str]:
    cables = [
        (host.levels[Level.LEAF], cable, f"{name} {cable.source_port}")
        for name, host in fabric.hosts.items()
        for cable in host.cables
    ]
    cables += [(link.source, link, f"port {link.source_port}") for link in fabric.links.values()]
    down = {name for name, switch in fabric.switches.items() if switch.state is State.DOWN}
    lines = []
    parallel: Counter[tuple[str, str, bool]] = Counter()
    for source, cable, name in cables:
        if not cable.target:
            continue
        dead = source in down or cable.target in down
        if dead or not _stands_out(cable):
            parallel[source, cable.target, dead] += 1
        else:
            remark = f"wrong {cable.miswired}" if cable.miswired else ""
            attributes = attributes_of(cable, TROUBLE[State.DEGRADED], name, remark)
            if cable.state.broken:
                attributes += ", style=dashed"
            lines.append(f"  {quote(source)} -- {quote(cable.target)} [{attributes}]")
    for (source, target, dead), count in parallel.items():
        style = (
            f'style=dashed, color="{TROUBLE[State.DOWN]}"'
            if dead
            else f"penwidth={min(count, 16) ** 0.5:.1f}"
        )
        tooltip = quote(plural(count, "cable"))
        lines.append(f"  {quote(source)} -- {quote(target)} [{style}, tooltip={tooltip}]")
    return lines


def _stands_out(cable: Cable) -> bool:
    return bool(cable.miswired or cable.findings) or cable.state not in (State.UP, State.UNKNOWN)
