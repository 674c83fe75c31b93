"""The fabric for a terminal: its networks, the tree of groups, then whatever needs attention."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from .....collectors.common.text import printable
from ...graph import Part, Role, State
from ...rates import gigabits
from ...words import mark_simulated, plural
from ..hostlists import fold
from ..model import Cable, Fabric, FabricNetwork, Group, Level, host_of
from .common import children_of

_SIGNS = {State.DOWN: "✗", State.FAILED: "✗", State.DEGRADED: "!"}
_STYLES = {"✗": "1;31", "!": "1;33", "": "1"}
_TIERS = {1: ("leaf", "leaves"), 2: ("spine", "spines"), 3: ("core", "cores")}
_LIST_WIDTH, _MAX_TROUBLES = 52, 40

_Row = Sequence[str]


def write(fabric: Fabric, colour: bool = False) -> str:
    def styled(line: str, sign: str = "") -> str:
        return f"\x1b[{_STYLES[sign]}m{line}\x1b[0m" if colour else line

    networks = _table([_network(fabric, network) for network in fabric.networks.values()])
    blocks = [[styled(_headline(fabric)), *networks]]
    if rows := list(_tree(fabric)):
        heading, *lines = _table([("Group", "Hosts", "", "Switches", "Uplinks", "Oversub."), *rows], {1, 4})
        blocks.append([styled(heading), *lines])
    if troubles := sorted(_troubles(fabric), key=lambda row: row[0] != "✗"):
        shown = troubles[:_MAX_TROUBLES]
        lines = [styled(f"  {line}", row[0]) for row, line in zip(shown, _table(shown), strict=True)]
        if shown != troubles:
            lines.append(f"  and {len(troubles) - len(shown):,} more; --format json lists all")
        blocks.append([styled("Needs attention"), *lines])
    blocks.append([line for note in _notes(fabric) for line in textwrap.wrap(printable(note), 110)])
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _headline(fabric: Fabric) -> str:
    cables = sum(1 for cable in fabric.cables() if cable.target)
    hosts, switches = plural(len(fabric.hosts), "host"), plural(len(fabric.switches), "switch")
    groups = sum(fabric.hosts[group.hosts[0]].placed for group in fabric.groups_at(Level.LEAF))
    where = f" in {plural(groups, 'leaf group')}" if groups else ""
    return mark_simulated(f"{hosts}{where}, {switches}, {plural(cables, 'cable')}", fabric.simulated)


def _network(fabric: Fabric, network: FabricNetwork) -> _Row:
    switches = {name: switch for name, switch in fabric.switches.items() if switch.network == network.name}
    tiers = Counter(switch.tier for switch in switches.values())
    cables = [cable for host in fabric.hosts.values() for cable in host.cables if cable.target in switches]
    rails = len({cable.rail for cable in cables} - {None})
    rates = Counter(cable.expected_bandwidth for cable in cables if cable.expected_bandwidth)
    words = [
        network.link_layer or "",
        ", ".join(_switch_count(tier, tiers[tier]) for tier in sorted(tiers)),
        "" if network.tree else "not a tree",
        plural(rails, "rail") if rails > 1 else "",
        ", ".join(gigabits(rate) for rate, _ in rates.most_common(3)),
    ]
    return f"  {network.name}", " · ".join(filter(None, words))


def _switch_count(tier: int, count: int) -> str:
    return f"{count} {_TIERS[tier][0 if count == 1 else 1]}" if tier in _TIERS else f"{count} of tier {tier}"


def _tree(fabric: Fabric) -> Iterator[_Row]:
    children = children_of(fabric)

    def rows(group: Group, branch: str, indent: str) -> Iterator[_Row]:
        below = children[group.name]
        if group.level is Level.LEAF and not any(len(child.hosts) > 1 for child in below):
            below = []
        listed = _wrapped(group.hosts) if not below else [""]
        uplinks = [link for switch in group.switches for link in fabric.uplinks(switch)]
        down = sum(link.state.broken for link in uplinks)
        yield (
            branch + group.name,
            str(len(group.hosts)),
            listed[0],
            _switch_count(1 if group.level is Level.LEAF else 2, len(group.switches))
            if group.switches
            else "",
            f"{len(uplinks) - down} of {len(uplinks)}" if down else str(len(uplinks) or ""),
            f"{group.oversubscription:g}:1" if group.oversubscription else "",
        )
        yield from ((indent, "", line) for line in listed[1:])
        for child in below:
            last = child is below[-1]
            yield from rows(child, indent + ("└─ " if last else "├─ "), indent + ("   " if last else "│  "))

    for group in children[None]:
        if fabric.hosts[group.hosts[0]].placed:
            yield from rows(group, "", "")


def _wrapped(hosts: Iterable[str]) -> list[str]:
    lines = [""]
    for word in fold(hosts).replace(",", ",\n").split("\n"):
        if lines[-1] and len(lines[-1] + word) > _LIST_WIDTH:
            lines.append("")
        lines[-1] += word
    return lines


def _troubles(fabric: Fabric) -> Iterator[_Row]:
    """A dead switch speaks for its cables."""
    dead = {name for name, switch in fabric.switches.items() if switch.state is State.DOWN}
    lost = Counter(end for cable in fabric.cables() for end in (cable.source, cable.target) if end in dead)
    for switch in fabric.switches.values():
        if switch.state in _SIGNS or switch.findings:
            remark = f"{plural(lost[switch.id], 'cable')} with it" if switch.id in dead else ""
            yield _trouble(switch, switch.name, remark)
    for host in fabric.hosts.values():
        if host.state in _SIGNS or host.findings:
            yield _trouble(host, host.name)
    for cable in fabric.cables():
        troubled = cable.state in _SIGNS or cable.findings or cable.miswired
        if troubled and dead.isdisjoint((cable.source, cable.target)):
            yield _trouble(cable, _ends(fabric, cable), _miswiring(fabric, cable))


def _trouble(part: Part, name: str, remark: str = "") -> _Row:
    miswired = isinstance(part, Cable) and part.miswired and part.state not in _SIGNS
    about = "; ".join(filter(None, ["" if miswired else part.detail, remark]))
    findings = f" [{', '.join(part.findings)}]" if part.findings else ""
    return _SIGNS.get(part.state, "!"), name, "miswired" if miswired else part.state, about + findings


def _ends(fabric: Fabric, cable: Cable) -> str:
    def end(switch: str, port: str) -> str:
        return fabric.switches[switch].name + (f" port {port}" if port else "")

    if cable.source in fabric.switches:
        near = end(cable.source, cable.source_port)
    else:
        near = f"{host} {cable.source_port}" if (host := host_of(cable.source)) else cable.source
    return f"{near} → {end(cable.target, cable.target_port)}" if cable.target else near


def _miswiring(fabric: Fabric, cable: Cable) -> str:
    if not cable.expected_target:
        return ""
    return f"on the wrong {cable.miswired}: belongs on {fabric.switches[cable.expected_target].name}"


def _notes(fabric: Fabric) -> Iterator[str]:
    if not fabric.complete:
        yield "The scan is incomplete: some devices did not answer, or the file is only a part of the output."
    kinds: dict[str, list[str]] = {"Place unknown": [], "Not on the compute fabric": [], "Silent agents": []}
    for name, host in fabric.hosts.items():
        if not host.placed:
            elsewhere = host.cables and all(cable.role is not Role.COMPUTE for cable in host.cables)
            kinds["Not on the compute fabric" if elsewhere else "Place unknown"].append(name)
        if host.agent and host.state is State.UNKNOWN:
            kinds["Silent agents"].append(name)
    yield from (f"{title}: {fold(hosts)}" for title, hosts in kinds.items() if hosts)
    if fabric.unclaimed:
        names = Counter(" ".join(unclaimed.description.split()) for unclaimed in fabric.unclaimed.values())
        usual, count = names.most_common(1)[0]
        example = f", {count} of them described as “{usual}”" if usual and count > 1 else ""
        yield f"No known host owns {plural(len(fabric.unclaimed), 'adapter port')}{example}."


def _table(rows: Sequence[_Row], right: Iterable[int] = ()) -> list[str]:
    widths: Counter[int] = Counter()
    for row in rows:
        widths |= Counter(dict(enumerate(map(len, row))))
    return [
        "  ".join(
            (str.rjust if column in right else str.ljust)(printable(cell), widths[column])
            for column, cell in enumerate(row)
        ).rstrip()
        for row in rows
    ]
