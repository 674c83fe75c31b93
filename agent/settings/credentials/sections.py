"""A YAML file that holds secrets. An error names the line and the key, and never shows a value."""

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TypeVar

from ....collectors.common.errors import InputError
from ...common.files import errors_in
from ...common.yaml_nodes import NULL, YamlNode, read_yaml, unique
from .. import values
from ..loading import nearest
from .reloading import TrackedFiles

_KEY = re.compile(r"[A-Za-z_-]{1,32}2?")  # anything else may be a misplaced secret

_T = TypeVar("_T")


class Section:
    """A mapping. Values stay text, so that a password such as 0123 or no is what it seems."""

    def __init__(
        self, path: Path, files: TrackedFiles, name: str, node: YamlNode, keys: Collection[str] | None
    ) -> None:
        """With `keys` None, any key will do."""
        self._path, self._files, self._name = path, files, name
        self._line = node.line
        self._nodes: dict[str, YamlNode] = {}
        self._lines: dict[str, int] = {}
        self._known = keys or ()
        self.given = not node.is_null
        if not self.given:
            return
        if not node.is_mapping:
            raise self.error("", "expected lines of the form 'key: value'")
        with errors_in(path):
            for key, line, value in unique(node.entries(), self._label):
                self._lines[key] = line
                if keys is not None and key not in keys:
                    what = f"{key} is not supported" if _KEY.fullmatch(key) else "unknown key"
                    raise self.error(key, f"{what}; the nearest key is {nearest(key[:64], keys)}")
                if not value.is_null:
                    self._nodes[key] = value

    @classmethod
    def of_file(cls, path: Path, files: TrackedFiles, keys: Collection[str]) -> "Section":
        with errors_in(path):
            return cls(path, files, "", read_yaml(files.read(path)), keys)

    def __contains__(self, key: str) -> bool:
        return key in self._nodes

    @property
    def written(self) -> list[str]:
        return list(self._lines)

    def error(self, key: str, reason: str) -> InputError:
        name = self._dotted(key) if key in self._known else self._name
        where = f"{self._path}:{self._lines.get(key, self._line)}"
        return InputError(f"{where}: {name}: {reason}" if name else f"{where}: {reason}")

    def section(self, key: str, keys: Collection[str] | None) -> "Section":
        return Section(self._path, self._files, self._dotted(key), self._nodes.get(key, NULL), keys)

    def text(self, key: str) -> str:
        with errors_in(self._path):
            return self._nodes.get(key, NULL).verbatim()

    def texts(self, key: str) -> list[str]:
        node = self._nodes.get(key, NULL)
        if key in self and not node.is_list:
            raise self.error(key, "expected a list")
        with errors_in(self._path):
            return [item.verbatim() for item in node.items()]

    def parsed(self, key: str, parse: Callable[[str], _T], default: str) -> _T:
        try:
            return parse(self.text(key) or default)
        except ValueError as error:
            raise self.error(key, str(error)) from None

    def switch(self, key: str, *, default: bool = False) -> bool:
        return self.parsed(key, values.boolean, "") if key in self else default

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

    def _dotted(self, key: str) -> str:
        return f"{self._name}.{key}" if self._name else key

    def _label(self, key: str) -> str:
        return self._dotted(key) if key in self._known else f"this key of {self._name}"
