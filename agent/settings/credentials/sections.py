"""A YAML file that holds secrets. An error names the line and the key, and never shows a value."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypeVar

import yaml

from ....collectors.common.errors import InputError
from ...common.yaml_nodes import NULL, compose
from .. import values
from ..loading import nearest
from .reloading import Files

_KEY = re.compile(r"[A-Za-z_-]{1,32}2?")  # anything else may be a misplaced secret

_T = TypeVar("_T")


class Section:
    """A mapping. Values stay text, so that a password such as 0123 or no is what it seems."""

    def __init__(
        self, path: Path, files: Files, name: str, node: yaml.Node | None, keys: Collection[str] | None
    ) -> None:
        """With `keys` None, any key will do."""
        self._path, self._files, self._name = path, files, name
        self._line = node.start_mark.line + 1 if node else 1
        self._nodes: dict[str, yaml.Node] = {}
        self._lines: dict[str, int] = {}
        self._known = keys or ()
        self.given = node is not None and node.tag != NULL
        if self.given and not isinstance(node, yaml.MappingNode):
            raise self.error("", "expected lines of the form 'key: value'")
        for key_node, value in node.value if node and self.given else ():
            key = self._text("", key_node)
            earlier, self._lines[key] = self._lines.get(key), key_node.start_mark.line + 1
            if earlier:
                raise self.error(key, f"already set on line {earlier}")
            if keys is not None and key not in keys:
                what = f"{key} is not supported" if _KEY.fullmatch(key) else "unknown key"
                raise self.error(key, f"{what}; the nearest key is {nearest(key[:64], keys)}")
            if value.tag != NULL:
                self._nodes[key] = value

    @classmethod
    def of_file(cls, path: Path, files: Files, keys: Collection[str]) -> "Section":
        return cls(path, files, "", compose(files.read(path), path), keys)

    def __contains__(self, key: str) -> bool:
        return key in self._nodes

    @property
    def written(self) -> list[str]:
        return list(self._lines)

    def error(self, key: str, reason: str) -> InputError:
        name = ".".join(filter(None, (self._name, key if key in self._known else "")))
        return InputError(
            f"{self._path}:{self._lines.get(key, self._line)}: {name}{': ' * bool(name)}{reason}"
        )

    def section(self, key: str, keys: Collection[str] | None) -> "Section":
        return Section(self._path, self._files, f"{self._name}.{key}".lstrip("."), self._nodes.get(key), keys)

    def text(self, key: str) -> str:
        return self._text(key, self._nodes[key]) if key in self else ""

    def texts(self, key: str) -> list[str]:
        node = self._nodes.get(key)
        if node and not isinstance(node, yaml.SequenceNode):
            raise self.error(key, "expected a list")
        return [self._text(key, item) for item in node.value] if node else []

    def switch(self, key: str, *, default: bool = False) -> bool:
        try:
            return values.boolean(self.text(key)) if key in self else default
        except ValueError as error:
            raise self.error(key, str(error)) from None

    def choice(self, key: str, choices: Mapping[str, _T], default: str) -> _T:
        return self._chosen(key, self.text(key) or default, choices)

    def choices(self, key: str, choices: Mapping[str, _T]) -> list[_T]:
        return [self._chosen(key, text, choices) for text in self.texts(key)]

    def content(self, key: str) -> bytes | None:
        """The value of `key`, or what is in the file that `key`_file names, relative to this file."""
        inline, file = self.text(key), self.text(f"{key}_file")
        if inline and file:
            raise self.error(key, f"cannot go with {key}_file")
        if "\n" in file:
            raise self.error(f"{key}_file", f"expected a path; the content itself goes under {key}")
        try:
            return self._files.read(self._path.parent / file) if file else inline.encode() or None
        except InputError as error:
            raise self.error(f"{key}_file", str(error)) from None

    def spelling(self, key: str) -> str:
        """Which of the two keys gave that content."""
        return key if self.text(key) else f"{key}_file"

    def _chosen(self, key: str, text: str, choices: Mapping[str, _T]) -> _T:
        if text not in choices:
            raise self.error(key, f"expected one of {', '.join(choices)}")
        return choices[text]

    def _text(self, key: str, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self.error(key, "expected plain text")
        return str(node.value)
