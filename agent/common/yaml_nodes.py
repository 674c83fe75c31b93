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
from .value_count import check_value_count

_NULL = yaml.ScalarNode("tag:yaml.org,2002:null", "")
_MAX_ALIAS_BYTES = 1 << 20
_MOST_VALUES = 500_000  # a node takes 700 bytes
_NO_CHARACTER = "an escape names no character"
# An escape can spell these, and no path, command or message can hold them.
_UNUSABLE = re.compile("[\0\ud800-\udfff]")
# PyYAML quotes a value that starts with * or !, which it takes for an alias or a tag. It may be a password.
_QUOTED = re.compile(r""" ?(['"])(?!<)\S{3,}\1""")


class YamlEntry(NamedTuple):
    key: str
    line: int  # of the key
    value: "YamlNode"


class YamlNode:
    def __init__(self, node: yaml.Node) -> None:
        self._node = node
        self.line: int = node.start_mark.line + 1 if node.start_mark else 1
        self.is_list = isinstance(node, yaml.SequenceNode)
        self.is_mapping = isinstance(node, yaml.MappingNode)
        self.is_scalar = isinstance(node, yaml.ScalarNode)
        self.is_null = self.is_scalar and node.tag == _NULL.tag

    @property
    def span(self) -> tuple[int, int]:
        """Where it is in the text, without the comments that follow it."""
        last = self._node
        while isinstance(last, yaml.CollectionNode) and not last.flow_style:
            last = last.value[-1][1] if isinstance(last, yaml.MappingNode) else last.value[-1]
        return self._node.start_mark.index, last.end_mark.index

    def verbatim(self) -> str:
        """With the blanks around it, which may be part of a password."""
        if not self.is_scalar:
            raise FormatError(self.line, "expected a plain value, not a list or a mapping")
        return str(self._node.value)

    def text(self) -> str:
        return self.verbatim().strip()

    def items(self) -> list["YamlNode"]:
        """A lone value is a list of one, and null a list of none."""
        if self.is_list:
            return [YamlNode(item) for item in self._node.value]
        return [] if self.is_null else [self]

    def entries(self) -> list[YamlEntry]:
        if not self.is_mapping:
            raise FormatError(self.line, "expected lines of the form 'key: value'")
        pairs = ((YamlNode(key), YamlNode(value)) for key, value in self._node.value)
        return [YamlEntry(key.verbatim(), key.line, value) for key, value in pairs]

    def fields(self, known: tuple[str, ...] = (), needed: str = "") -> dict[str, "YamlNode"]:
        """Without the keys that have no value. If `known` is given, any other key is refused."""
        entries = self.entries()
        for key, line, _ in entries:
            if known and key not in known:
                raise FormatError(line, f"unknown key {key[:40]!r}; expected one of {', '.join(known)}")
        given = (entry for entry in entries if not entry.value.is_null)
        fields = {key: value for key, _, value in unique(given, label=lambda key: repr(key[:40]))}
        if needed and needed not in fields:
            raise FormatError(self.line, f"`{needed}` is missing")
        return fields

    def typed(self) -> object:
        """With YAML's own types and merge keys, for a format that another program defines."""
        try:
            return yaml.constructor.SafeConstructor().construct_document(self._node)
        except yaml.MarkedYAMLError as error:
            raise _marked_error(error, "not valid YAML") from None
        except Exception:  # PyYAML does not check a value against its tag, so `!!bool x` can raise anything
            raise FormatError(self.line, "not valid YAML: a value does not fit its type") from None


NULL = YamlNode(_NULL)


class _Loader(yaml.SafeLoader):
    def compose_scalar_node(self, anchor: dict[object, yaml.Node]) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        if _UNUSABLE.search(node.value):
            raise yaml.MarkedYAMLError(problem=_NO_CHARACTER, problem_mark=node.start_mark)
        return node


def read_yaml(content: bytes) -> YamlNode:
    try:
        return parse_yaml(decode_text(content, errors="strict"))
    except UnicodeDecodeError as error:
        raise FormatError(error.object.count(b"\n", 0, error.start) + 1, f"not {ENCODINGS}") from None


def parse_yaml(text: str, invalid: str = "not valid YAML") -> YamlNode:
    """The one document, which is null in an empty file. `invalid` starts the message of a syntax error."""
    try:
        check_value_count(text, _MOST_VALUES)
    except ValueError as error:
        raise FormatError(1, str(error)) from None
    try:
        documents = [node for node in yaml.compose_all(text, _Loader) if node.value != ""]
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
        raise FormatError(YamlNode(documents[1]).line, "expected one YAML document")
    return YamlNode(documents[0]) if documents else NULL


def unique(
    entries: Iterable[YamlEntry], label: Callable[[str], str], normalise: Callable[[str], str] = str
) -> Iterator[YamlEntry]:
    """Refuses a key that, once normalised, is a repeat. The message calls it `label(key)`."""
    lines: dict[str, int] = {}
    for entry in entries:
        if (name := normalise(entry.key)) in lines:
            raise FormatError(entry.line, f"{label(entry.key)} is already set on line {lines[name]}")
        lines[name] = entry.line
        yield entry


def _marked_error(error: yaml.MarkedYAMLError, invalid: str) -> FormatError:
    problem = _QUOTED.sub("", error.problem or "")
    if "but got '['" in problem:
        problem += "; quote a list with brackets inside [...] or {...}"
    return FormatError(error.problem_mark.line + 1 if error.problem_mark else 1, f"{invalid}: {problem}")


def _expanded_size(node: yaml.Node, known: dict[yaml.Node, int]) -> int:
    """About how long it would be with every alias written out."""
    if isinstance(node, yaml.ScalarNode):
        return 1 + len(node.value)
    if node not in known:
        children = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        known[node] = 1 + sum(_expanded_size(child, known) for child in children)
    return known[node]
