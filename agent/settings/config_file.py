"""The YAML configuration file, read as text values with their line numbers."""

from collections.abc import Iterator
from pathlib import Path

from ..common.files import FormatError, errors_in, read_file
from ..common.yaml_nodes import (
    entries_of,
    is_list,
    is_mapping,
    is_null,
    items_of,
    line_of,
    read_yaml,
    text_of,
    unique,
)

_MAX_BYTES = 1 << 20


def read_entries(path: Path) -> Iterator[tuple[str, str | list[str] | None, int]]:
    """Yield each key, its value and its line. A mapping's entries become `key=value` items, as on a flag."""
    with errors_in(path):
        root = read_yaml(read_file(path, _MAX_BYTES))
        if is_null(root):
            return
        if not is_mapping(root):
            raise FormatError(line_of(root), "expected lines such as 'interval: 10s'")
        for key, line, node in unique(entries_of(root), repr, normalise=lambda key: key.replace("-", "_")):
            if is_list(node):
                yield key, [text_of(item) for item in items_of(node)], line
            elif is_mapping(node):
                yield key, [f"{entry.key}={text_of(entry.value)}" for entry in entries_of(node)], line
            else:
                yield key, None if is_null(node) else text_of(node), line
