"""Changing the members of switches and blocks in a topology file, and no other character of it."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import yaml

from ....common.files import FormatError
from ....common.yaml_nodes import NULL, YamlNode
from ....topology.cluster.readers.slurm import OUR_TOPOLOGIES, Statement, names_of, statements, topologies
from ....topology.cluster.writers.slurm import Members, conf_line, yaml_item

_YAML_KEYS = {"tree": ("switches", "switch"), "block": ("blocks", "block")}
_CONF_KINDS = {"tree": "Switch", "block": "Block"}


class Topology(NamedTuple):
    """A tree, or a set of blocks."""

    members: dict[str, Members]  # by name, in the file's order
    sizes: tuple[int, ...] = ()


class ConfFile:
    """topology.conf. Raises FormatError."""

    def __init__(self, text: str) -> None:
        self._text, self._statements = text, list(statements(text))
        self.left_out: list[str] = []
        self.topologies: dict[str, Topology] = {}  # by kind: tree or block
        sizes = [_sizes(each.name.split(","), each.first) for each in self._of("BlockSizes")]
        for kind, word in _CONF_KINDS.items():
            if own := self._of(f"{word}Name"):
                members = {each.name: _members(each.nodes, each.switches) for each in own}
                self.topologies[kind] = Topology(members, sizes[-1] if sizes and kind == "block" else ())

    def edited(self, wanted: dict[str, Topology]) -> str:
        lines: list[str | None] = list(self._text.split("\n"))
        for kind, topology in wanted.items():
            word, before = _CONF_KINDS[kind], self.topologies[kind]
            own = self._of(f"{word}Name")
            for each in own:
                if each.name not in topology.members:
                    _replace(lines, each, "")
                elif (members := topology.members[each.name]) != before.members[each.name]:
                    speed = f" LinkSpeed={each.link_speed}" if each.link_speed else ""
                    _replace(lines, each, conf_line(word, each.name, members) + speed)
            if topology.sizes != before.sizes:
                _replace(
                    lines, self._of("BlockSizes")[-1], f"BlockSizes={','.join(map(str, topology.sizes))}"
                )
            added = [
                conf_line(word, *each) for each in topology.members.items() if each[0] not in before.members
            ]
            last = own[-1].last - 1
            lines[last] = "\n".join(filter(None, (lines[last], *added))) or None
        return "\n".join(line for line in lines if line is not None)

    def _of(self, key: str) -> list[Statement]:
        return [each for each in self._statements if each.kind == key.lower()]


def _replace(lines: list[str | None], statement: Statement, text: str) -> None:
    span = slice(statement.first - 1, statement.last)
    comments = [found[0] for line in lines[span] if (found := re.search(r"\s*#.*", line or ""))]
    lines[span] = [(text + "".join(comments)).lstrip() or None, *[None] * (len(lines[span]) - 1)]


class YamlFile:
    """topology.yaml. Of several trees or sets of blocks, only that which has our name is known to be of this
    fabric. Raises FormatError."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._fields: dict[str, dict[str, YamlNode]] = {}
        self.left_out: list[str] = []  # why
        self.topologies: dict[str, Topology] = {}
        for kind, ours in OUR_TOPOLOGIES.items():
            found = topologies(text, kind)
            if len(found) > 1 and ours not in found:
                self.left_out.append(f"of its {len(found)} {kind} topologies, none is named {ours!r}")
            elif found:
                fields = self._fields[kind] = next(iter(found.values()))
                members = {name: _yaml_members(item) for name, item in self._items(kind)}
                sizes = fields.get("block_sizes", NULL)
                if members:
                    self.topologies[kind] = Topology(
                        members, _sizes([each.text() for each in sizes.items()], sizes.line)
                    )

    def edited(self, wanted: dict[str, Topology]) -> str:
        """Nothing is removed, since a Slurm that reads YAML takes an empty switch or block."""
        edits = [edit for kind, topology in wanted.items() for edit in self._edits(kind, topology)]
        for token in yaml.scan(self._text) if edits else ():
            if isinstance(token, yaml.AliasToken):
                raise FormatError(token.start_mark.line + 1, "an edit could reach further through this alias")
        text = self._text
        for start, end, new in sorted(edits, reverse=True):
            text = text[:start] + new + text[end:]
        return text

    def _edits(self, kind: str, topology: Topology) -> Iterator[tuple[int, int, str]]:
        before, fields, items = self.topologies[kind], self._fields[kind], dict(self._items(kind))
        for name, item in items.items():
            if (members := topology.members[name]) != before.members[name]:
                pairs = yaml_item(_YAML_KEYS[kind][1], name, members)
                lists = list(pairs)[1:]
                if lists and (value := item.fields().get(lists[0])):
                    yield (*value.span, json.dumps(pairs[lists[0]]))
                else:
                    yield (*item.span, self._like(item, pairs))
        if topology.sizes != before.sizes:
            sizes = fields["block_sizes"].items()
            yield sizes[0].span[0], sizes[-1].span[1], str(*topology.sizes)
        last = list(items.values())[-1]
        added = [
            self._like(last, yaml_item(_YAML_KEYS[kind][1], *each))
            for each in topology.members.items()
            if each[0] not in items
        ]
        start, end = fields[_YAML_KEYS[kind][0]].span[0], last.span[1]
        if added and self._text[start] == "[":
            yield end, end, "".join(f", {each}" for each in added)
        elif added:
            end = f"{self._text}\n".index("\n", end)  # past a comment
            dash = "-".rjust(self._column(start) + 1).ljust(self._column(last.span[0]))
            yield end, end, "".join(f"\n{dash}{each}" for each in added)

    def _like(self, item: YamlNode, pairs: Mapping[str, str]) -> str:
        """In the style of `item`."""
        start, words = item.span[0], [f"{key}: {json.dumps(value)}" for key, value in pairs.items()]
        if self._text[start] == "{":
            return f"{{{', '.join(words)}}}"
        return f"\n{' ' * self._column(start)}".join(words)

    def _column(self, index: int) -> int:
        return index - self._text.rfind("\n", 0, index) - 1

    def _items(self, kind: str) -> Iterator[tuple[str, YamlNode]]:
        plural, key = _YAML_KEYS[kind]
        for item in self._fields[kind].get(plural, NULL).items():
            yield item.fields((key, "nodes", "children"), needed=key)[key].text(), item


def _yaml_members(item: YamlNode) -> Members:
    return _members(*(names_of(item.fields().get(key, NULL)) for key in ("nodes", "children")))


def _members(nodes: list[str], switches: list[str]) -> Members:
    return Members(frozenset(nodes), frozenset(switches))


def _sizes(words: list[str], line: int) -> tuple[int, ...]:
    if not all(re.fullmatch("[0-9]{1,9}", word) for word in words):
        raise FormatError(line, "a block size is not a whole number")
    return tuple(map(int, words))
