"""The YAML configuration file, read as text values with their line numbers."""

from collections.abc import Iterator
from pathlib import Path

import yaml

from ...collectors.common.errors import InputError
from ..common.files import read_file
from ..common.yaml_nodes import NULL, compose

_MAX_BYTES = 1 << 20


def read_entries(path: Path) -> Iterator[tuple[str, str | list[str] | None, int]]:
    """Yield each key, its value and its line. A mapping's entries become `key=value` items, as on a flag.

    Values stay text, so YAML cannot turn a host named `no` into False or `1:30` into 90.
    """
    root = compose(read_file(path, _MAX_BYTES), path)
    if root is None or root.tag == NULL:
        return
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path}:{root.start_mark.line + 1}: expected lines such as 'interval: 10s'")
    first_lines: dict[str, int] = {}
    for key_node, node in root.value:
        key, line = _text(key_node, path), key_node.start_mark.line + 1
        name = key.replace("-", "_")
        if name in first_lines:
            raise InputError(f"{path}:{line}: {key!r} is already set on line {first_lines[name]}")
        first_lines[name] = line
        if isinstance(node, yaml.SequenceNode):
            yield key, [_text(item, path) for item in node.value], line
        elif isinstance(node, yaml.MappingNode):
            yield key, [f"{_text(name, path)}={_text(item, path)}" for name, item in node.value], line
        else:
            yield key, None if node.tag == NULL else node.value, line


def _text(node: yaml.Node, path: Path) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise InputError(f"{path}:{node.start_mark.line + 1}: expected a plain value here")
    return str(node.value)
