"""Users' YAML, as nodes that know their line. Every fault is a FormatError.

Values stay text, so YAML cannot turn a host named `no` into False, or a GUID or `1:30` into a number.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import yaml

from ...collectors.common.text import ENCODINGS, decode_text
from .files import FormatError

Node = yaml.Node
NULL = yaml.ScalarNode("tag:yaml.org,2002:null", "")

_MAX_ALIAS_BYTES = 1 << 20
_NO_CHARACTER = "an escape names no character"
# An escape can spell these, and no path, command or message can hold them.
_UNUSABLE = re.compile("[\0\ud800-\udfff]")
# PyYAML quotes a value that starts with * or !, which it takes for an alias or a tag. It may be a password.
_QUOTED = re.compile(r""" ?(['"])(?!<)\S{3,}\1""")


class Entry(NamedTuple):
    key: str
    line: int  # of the key
    value: Node


class _Loader(yaml.SafeLoader):
    def compose_scalar_node(self, anchor: dict[object, Node]) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        if _UNUSABLE.search(node.value):
            raise yaml.MarkedYAMLError(problem=_NO_CHARACTER, problem_mark=node.start_mark)
        return node


def read_yaml(content: bytes) -> Node:
    try:
        return parse_yaml(decode_text(content, errors="strict"))
    except UnicodeDecodeError as error:
        raise FormatError(error.object.count(b"\n", 0, error.start) + 1, f"not {ENCODINGS}") from None


def parse_yaml(text: str, invalid: str = "not valid YAML") -> Node:
    """The one document, which is null in an empty file. `invalid` starts the message of a syntax error."""
    try:
        documents = [node for node in yaml.compose_all(text, _Loader) if node.value or not is_null(node)]
        expanded = sum(_expanded_size(node, {}) for node in documents)
    except yaml.MarkedYAMLError as error:
        raise _marked_error(error, invalid) from None
    except yaml.YAMLError:
        raise FormatError(1, f"{invalid}: control characters; expected {ENCODINGS}") from None
    except (ValueError, OverflowError):
        raise FormatError(1, f"{invalid}: {_NO_CHARACTER}") from None
    except RecursionError:
        raise FormatError(1, f"{invalid}: nested too deeply") from None
    if expanded > len(text) + _MAX_ALIAS_BYTES:
        raise FormatError(1, f"its aliases stand for more than {_MAX_ALIAS_BYTES >> 20} MiB")
    if len(documents) > 1:
        raise FormatError(line_of(documents[1]), "expected one YAML document")
    return documents[0] if documents else NULL


def line_of(node: Node) -> int:
    return int(node.start_mark.line) + 1 if node.start_mark else 1


def is_null(node: Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.tag == NULL.tag


def is_list(node: Node) -> bool:
    return isinstance(node, yaml.SequenceNode)


def is_mapping(node: Node) -> bool:
    return isinstance(node, yaml.MappingNode)


def scalar_of(node: Node) -> str:
    """Exactly as it is written, as a password must be."""
    if not isinstance(node, yaml.ScalarNode):
        raise FormatError(line_of(node), "expected a plain value, not a list or a mapping")
    return str(node.value)


def text_of(node: Node) -> str:
    return scalar_of(node).strip()


def items_of(node: Node | None) -> list[Node]:
    """A lone value is a list of one."""
    if node is None:
        return []
    return list(node.value) if is_list(node) else [node]


def entries_of(node: Node) -> list[Entry]:
    if not is_mapping(node):
        raise FormatError(line_of(node), "expected lines of the form 'key: value'")
    return [Entry(scalar_of(key), line_of(key), value) for key, value in node.value]


def unique(
    entries: Iterable[Entry], label: Callable[[str], str], normalise: Callable[[str], str] = str
) -> Iterator[Entry]:
    """Refuses a key that, once normalised, is a repeat. The message calls it `label(key)`."""
    lines: dict[str, int] = {}
    for entry in entries:
        if (name := normalise(entry.key)) in lines:
            raise FormatError(entry.line, f"{label(entry.key)} is already set on line {lines[name]}")
        lines[name] = entry.line
        yield entry


def fields_of(node: Node, known: tuple[str, ...] = (), needed: str = "") -> dict[str, Node]:
    """Without the keys that have no value. If `known` is given, any other key is refused."""
    entries = entries_of(node)
    for key, line, _ in entries:
        if known and key not in known:
            raise FormatError(line, f"unknown key {key[:40]!r}; expected one of {', '.join(known)}")
    given = (entry for entry in entries if not is_null(entry.value))
    fields = {key: value for key, _, value in unique(given, label=lambda key: repr(key[:40]))}
    if needed and needed not in fields:
        raise FormatError(line_of(node), f"`{needed}` is missing")
    return fields


def typed_value_of(node: Node) -> object:
    """With YAML's own types and merge keys, for a format that another program defines."""
    try:
        return yaml.constructor.SafeConstructor().construct_document(node)
    except yaml.MarkedYAMLError as error:
        raise _marked_error(error, "not valid YAML") from None
    except Exception:  # PyYAML does not check a value against its tag, so `!!bool x` can raise anything
        raise FormatError(line_of(node), "not valid YAML: a value does not fit its type") from None


def _marked_error(error: yaml.MarkedYAMLError, invalid: str) -> FormatError:
    problem = _QUOTED.sub("", error.problem or "")
    if "but got '['" in problem:
        problem += "; quote a list with brackets inside [...] or {...}"
    return FormatError(error.problem_mark.line + 1 if error.problem_mark else 1, f"{invalid}: {problem}")


def _expanded_size(node: Node, known: dict[Node, int]) -> int:
    """About how long it would be with every alias written out."""
    if isinstance(node, yaml.ScalarNode):
        return 1 + len(node.value)
    if node not in known:
        children = chain(*node.value) if is_mapping(node) else node.value
        known[node] = 1 + sum(_expanded_size(child, known) for child in children)
    return known[node]
