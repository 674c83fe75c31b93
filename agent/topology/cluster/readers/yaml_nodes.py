"""YAML as nodes that know their line, and the host lists in them."""

from collections.abc import Mapping
from itertools import chain

import yaml

from ...node.readers.common import FormatError
from ..hostlists import expand

_MOST_FROM_ALIASES = 1 << 20


def names_in(listed: str, line: int) -> list[str]:
    try:
        return expand(listed)
    except ValueError as error:
        raise FormatError(line, str(error)) from None


def compose(text: str) -> yaml.Node:
    """Values stay text, so YAML cannot turn a host named `no` into False or a GUID into a number."""
    try:
        documents = [node for node in yaml.compose_all(text, yaml.SafeLoader) if node.value]
        if any(_size(node, {}) > len(text) + _MOST_FROM_ALIASES for node in documents):
            raise FormatError(1, f"its aliases stand for more than {_MOST_FROM_ALIASES >> 20} MiB")
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = (
            "; quote a list with brackets inside [...] or {...}"
            if "but got '['" in str(error.problem)
            else ""
        )
        raise FormatError(line, f"not valid YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, RecursionError):
        raise FormatError(1, "not valid YAML: it has control characters, or nests too deeply") from None
    if len(documents) != 1:
        raise FormatError(line_of(documents[1]) if documents else 1, "expected one YAML document")
    root: yaml.Node = documents[0]
    return root


def _size(node: yaml.Node, known: dict[yaml.Node, int]) -> int:
    """About how long it would be with every alias written out."""
    if isinstance(node, yaml.ScalarNode):
        return 1 + len(node.value)
    if node not in known:
        children = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        known[node] = 1 + sum(_size(child, known) for child in children)
    return known[node]


def line_of(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def fields_of(node: yaml.Node, known: tuple[str, ...] = (), needed: str = "") -> Mapping[str, yaml.Node]:
    """Without the keys that have no value. If `known` is given, any other key is refused."""
    if not isinstance(node, yaml.MappingNode):
        raise FormatError(line_of(node), "expected `key: value` pairs")
    fields = {}
    for key, value in node.value:
        name = text_of(key)
        if known and name not in known:
            raise FormatError(line_of(key), f"unknown key {name[:40]!r}; expected one of {', '.join(known)}")
        if name in fields:
            raise FormatError(line_of(key), f"{name[:40]!r} is given twice")
        if not value.tag.endswith(":null"):
            fields[name] = value
    if needed and needed not in fields:
        raise FormatError(line_of(node), f"`{needed}` is missing")
    return fields


def items_of(node: yaml.Node | None) -> list[yaml.Node]:
    """A lone value is a list of one."""
    return [] if node is None else list(node.value) if isinstance(node, yaml.SequenceNode) else [node]


def text_of(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise FormatError(line_of(node), "expected one value, not a list or a mapping")
    return str(node.value).strip()


def names_of(node: yaml.Node | None) -> list[str]:
    """A host list, or a YAML list of them."""
    return names_in(",".join(map(text_of, items_of(node))), line_of(node)) if node else []
