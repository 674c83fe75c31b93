"""Marks a fabric so that what has not changed stays the same object, which its readers rely on."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from ..graph import Mark, Part, marked
from .model import Fabric, FabricHost, host_of

_SECTIONS = {"host": "hosts", "cable": "hosts", "switch": "switches", "link": "links"}

_ByComponent = dict[str, list[Mark]]


class Marker:
    def __init__(self) -> None:
        self._plain = self._marked = Fabric()
        self._marks: Sequence[Mark] = ()
        self._by_section: dict[str, dict[str, _ByComponent]] = defaultdict(dict)

    def mark(self, fabric: Fabric, marks: Sequence[Mark]) -> Fabric:
        """A mark whose component is not in the fabric is dropped."""
        if fabric is self._plain and marks is self._marks:
            return self._marked
        by_section = self._by_section if marks is self._marks else _sectioned(marks)
        sections = {name: self._section(name, fabric, by_section[name]) for name in set(_SECTIONS.values())}
        unchanged = all(parts is getattr(self._marked, name) for name, parts in sections.items())
        if fabric is not self._plain or not unchanged:
            self._marked = replace(fabric, **sections) if marks else fabric
        self._plain, self._marks, self._by_section = fabric, marks, by_section
        return self._marked

    def _section(self, name: str, fabric: Fabric, marks: dict[str, _ByComponent]) -> Any:
        parts, before, last = (getattr(each, name) for each in (fabric, self._plain, self._marked))
        old_marks = self._by_section[name]
        if parts is before and marks == old_marks:
            return last
        changed = {}
        for key in marks.keys() & parts.keys():
            if parts[key] is before.get(key) and marks[key] == old_marks.get(key):
                changed[key] = last[key]
            else:
                changed[key] = _with_marks(parts[key], marks[key])
        return parts | changed if changed else parts


def _with_marks(part: Part, marks: _ByComponent) -> Part:
    if isinstance(part, FabricHost):
        part = replace(part, cables=tuple(marked(cable, marks) for cable in part.cables))
    return marked(part, marks)


def _sectioned(marks: Sequence[Mark]) -> dict[str, dict[str, _ByComponent]]:
    """By section of the fabric, and by key within it. A host's cables go with the host."""
    by_section: dict[str, dict[str, _ByComponent]] = defaultdict(dict)
    for each in marks:
        if section := _SECTIONS.get(each.component.partition(":")[0]):
            own = by_section[section].setdefault(host_of(each.component) or each.component, {})
            own.setdefault(each.component, []).append(each)
    return by_section
