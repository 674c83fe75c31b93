"""Slurm's topology.conf, tree or block, and its topology.yaml."""

import re
from collections.abc import Iterator

from ...node.readers.common import FormatError
from ..model import Declaration, Level
from .drafts import DeclarationDraft
from .yaml_nodes import compose, fields_of, items_of, line_of, names_in, names_of, text_of

CONF = re.compile(r"^[ \t]*(?:SwitchName|BlockName)[ \t]*=", re.MULTILINE | re.IGNORECASE)
YAML = re.compile(r"""^[ \t]*-\s+["']?topology["']?[ \t]*:""", re.MULTILINE)

_PAIR = re.compile(r'\s*(\w+)\s*=\s*("[^"]*"|[^\s"=]*)(?=\s|$)')
_KEYS = {"switchname": {"nodes", "switches", "linkspeed"}, "blockname": {"nodes"}, "blocksizes": set[str]()}


def read_conf(text: str) -> Declaration:
    draft, has_blocks = DeclarationDraft(), False
    for number, line in _lines(text):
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
        hosts, children = (names_in(pairs.get(key, ""), number) for key in ("nodes", "switches"))
        if kind == "switchname":
            _add_switch(draft, number, name, hosts, children)
        elif kind == "blockname":
            _add_block(draft, number, name, hosts)
            has_blocks = True
    return draft.finish(whole_tree=not has_blocks)


def read_yaml(text: str) -> Declaration:
    """The first tree, with the NVLink blocks beside it; or, with no tree, the first set of blocks."""
    draft = DeclarationDraft()
    entries = [fields_of(entry) for entry in items_of(compose(text))]
    trees, blocks = (
        [fields_of(entry[kind]) for entry in entries if kind in entry] for kind in ("tree", "block")
    )
    for node in items_of(trees[0].get("switches")) if trees else ():
        fields = fields_of(node, needed="switch")
        hosts, children = names_of(fields.get("nodes")), names_of(fields.get("children"))
        _add_switch(draft, line_of(node), text_of(fields["switch"]), hosts, children)
    for node in items_of(blocks[0].get("blocks")) if blocks else ():
        fields = fields_of(node, needed="block")
        name = text_of(fields["block"])
        if not trees or name.startswith(f"{Level.NVLINK}-"):
            _add_block(draft, line_of(node), name, names_of(fields.get("nodes")))
    return draft.finish(whole_tree=bool(trees))


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments. A backslash continues a line."""
    first, joined = 0, ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = line.partition("#")[0].rstrip()
        first, joined = first or number, joined + line.removesuffix("\\")
        if not line.endswith("\\"):
            if joined.strip():
                yield first, joined.strip()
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
    draft.plug(line, name, hosts)
    for child in children:
        draft.link(line, child, name)


def _add_block(draft: DeclarationDraft, line: int, name: str, hosts: list[str]) -> None:
    """Slurm does not say what joins a block. Only the name that we give one shows it to be NVLink."""
    if name.startswith(prefix := f"{Level.NVLINK}-"):
        draft.domain(line, name.removeprefix(prefix), hosts)
    else:
        _add_switch(draft, line, name, hosts, [])
