"""Slurm's topology.conf, tree or block, and its topology.yaml."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ....common.files import FormatError
from ....common.yaml_nodes import NULL, YamlNode, parse_yaml
from ..hostlists import expand
from ..model import Declaration, Level
from .drafts import DeclarationDraft

CONF = re.compile(r"^[ \t]*(?:SwitchName|BlockName)[ \t]*=", re.MULTILINE | re.IGNORECASE)
YAML = re.compile(r"""^[ \t]*-\s+["']?topology["']?[ \t]*:""", re.MULTILINE)

_PAIR = re.compile(r'\s*(\w+)\s*=\s*("[^"]*"|[^\s"=]*)(?=\s|$)')
_KEYS = {"switchname": {"nodes", "switches", "linkspeed"}, "blockname": {"nodes"}, "blocksizes": set[str]()}
OUR_TOPOLOGIES = {"tree": "fabric", "block": "blocks"}  # the names that we give them in topology.yaml


class Statement(NamedTuple):
    """A line of topology.conf."""

    first: int
    last: int  # of the lines that it continues on
    kind: str  # switchname, blockname or blocksizes
    name: str
    nodes: list[str]
    switches: list[str]
    link_speed: str | None


def statements(text: str) -> Iterator[Statement]:
    for number, last, line in _lines(text):
        pairs = _pairs(line, number)
        kind, name = next(iter(pairs.items()))
        if kind not in _KEYS:
            raise FormatError(
                number, f"a line begins with SwitchName, BlockName or BlockSizes, not {line[:40]!r}"
            )
        if unknown := pairs.keys() - _KEYS[kind] - {kind}:
            raise FormatError(number, f"unknown key {min(unknown)[:40]!r}")
        if not name:
            raise FormatError(number, "the name is empty")
        hosts, children = (_expand(pairs.get(key, ""), number) for key in ("nodes", "switches"))
        yield Statement(number, last, kind, name, hosts, children, pairs.get("linkspeed"))


def topologies(text: str, kind: str) -> dict[str, dict[str, YamlNode]]:
    """The trees or the sets of blocks in topology.yaml, by name. The one that has our name comes first."""
    entries = [entry.fields() for entry in parse_yaml(text).items()]
    found = [(each.get("topology", NULL).text(), each[kind].fields()) for each in entries if kind in each]
    return dict(sorted(found, key=lambda each: each[0] != OUR_TOPOLOGIES[kind]))


def read_conf(text: str) -> Declaration:
    draft, has_blocks = DeclarationDraft(), False
    for each in statements(text):
        if each.kind == "switchname":
            _add_switch(draft, each.first, each.name, each.nodes, each.switches)
        elif each.kind == "blockname":
            _add_block(draft, each.first, each.name, each.nodes)
            has_blocks = True
    return draft.finish(whole_tree=not has_blocks)


def read_yaml(text: str) -> Declaration:
    """The first tree, with the NVLink blocks beside it; or, with no tree, the first set of blocks."""
    draft = DeclarationDraft()
    trees, blocks = (topologies(text, kind).values() for kind in ("tree", "block"))
    tree, block = next(iter(trees), {}), next(iter(blocks), {})
    for node in tree.get("switches", NULL).items():
        fields = node.fields(needed="switch")
        hosts, children = names_of(fields.get("nodes", NULL)), names_of(fields.get("children", NULL))
        _add_switch(draft, node.line, fields["switch"].text(), hosts, children)
    for node in block.get("blocks", NULL).items():
        fields = node.fields(needed="block")
        name = fields["block"].text()
        if not trees or name.startswith(f"{Level.NVLINK}-"):
            _add_block(draft, node.line, name, names_of(fields.get("nodes", NULL)))
    return draft.finish(whole_tree=bool(trees))


def names_of(node: YamlNode) -> list[str]:
    """A host list in Slurm's syntax, or a YAML list of them."""
    return _expand(",".join(item.text() for item in node.items()), node.line)


def _expand(host_list: str, line: int) -> list[str]:
    try:
        return expand(host_list)
    except ValueError as error:
        raise FormatError(line, str(error)) from None


def _lines(text: str) -> Iterator[tuple[int, int, str]]:
    """Without comments. A backslash continues a line."""
    first, joined = 0, ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = line.partition("#")[0].rstrip()
        first, joined = first or number, joined + line.removesuffix("\\")
        if not line.endswith("\\"):
            if joined.strip():
                yield first, number, joined.strip()
            first, joined = 0, ""


def _pairs(line: str, number: int) -> dict[str, str]:
    pairs, place = {}, 0
    while place < len(line):
        if not (pair := _PAIR.match(line, place)):
            raise FormatError(number, f"expected Key=value, not {line[place:].strip()[:40]!r}")
        if pair[1].lower() in pairs:
            raise FormatError(number, f"{pair[1][:40]} is given twice")
        pairs[pair[1].lower()], place = pair[2].strip('"'), pair.end()
    return pairs


def _add_switch(draft: DeclarationDraft, line: int, name: str, hosts: list[str], children: list[str]) -> None:
    if hosts and children:
        raise FormatError(line, f"{name[:64]} has both nodes and switches, which Slurm refuses too")
    draft.switch(line, name)
    draft.connect(line, name, hosts)
    for child in children:
        draft.link(line, child, name)


def _add_block(draft: DeclarationDraft, line: int, name: str, hosts: list[str]) -> None:
    """Slurm does not say what joins a block. Only the name that we give one shows it to be NVLink."""
    if name.startswith(prefix := f"{Level.NVLINK}-"):
        draft.domain(line, name.removeprefix(prefix), hosts)
    else:
        _add_switch(draft, line, name, hosts, [])
