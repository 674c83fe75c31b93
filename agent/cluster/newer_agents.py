"""Reading a document that does not decode whole, as a newer agent's may not.

A value that this release does not know costs that value, or at most the finding, vertex or edge that has it.
"""

import functools
from typing import Any, TypeVar, get_args

import msgspec
from msgspec.structs import replace

from ..health.finding import Drill, Finding, Report, Severity, Status, status_of, worst_status
from ..topology.graph import NODE, AnyVertex, Edge, Graph, Mark, Role, State, mark

# By field. None of these drains a node, calls a part healthy, or gives an adapter to a job.
_FALLBACKS = {
    "severity": Severity.WARNING,
    "drill": Drill.ADVISORY,
    "status": Status.UNKNOWN,
    "state": State.UNKNOWN,
    "role": Role.MANAGEMENT,
}
_VERTICES = {kind.__struct_config__.tag: kind for kind in get_args(AnyVertex)}
_MOST_UNREAD = 1024  # each costs an exception, on the event loop

_Struct = TypeVar("_Struct", bound=msgspec.Struct)
_Json = dict[str, Any]
_fields = functools.cache(msgspec.structs.fields)


class LenientReader:
    """For one document. Its methods raise ValueError for one that is beyond repair."""

    def __init__(self) -> None:
        self.unread: list[str] = []

    def report(self, document: _Json) -> Report:
        read = (self._item(each, Finding) for each in _objects(document, "findings"))
        findings = tuple(filter(None, read))
        report = self._item(document | {"findings": []}, Report) or Report()
        real = [finding for finding in findings if finding.drill is not Drill.ADVISORY]
        return replace(
            report, findings=findings, status=worst_status([report.status, status_of(real, blind=True)])
        )

    def graph(self, document: _Json) -> Graph:
        vertices, skipped = [], set()
        for each in _objects(document, "nodes"):
            if not (kind := _VERTICES.get(str(each.get("kind")))):
                self._note(each, "kind")
            if kind and (vertex := self._item(each, kind)):
                vertices.append(vertex)
            else:
                skipped.add(str(each.get("id")))
        edges = filter(None, (self._item(each, Edge) for each in _objects(document, "edges")))
        # A port's or a MIG instance's id begins with that of what holds it, and it goes with that.
        graph = replace(
            msgspec.convert(document | {"nodes": [], "edges": []}, Graph),
            nodes=tuple(vertex for vertex in vertices if skipped.isdisjoint(_holders(vertex.id))),
            edges=tuple(e for e in edges if skipped.isdisjoint([*_holders(e.source), *_holders(e.target)])),
        )
        return mark(graph, [Mark(NODE, "partly_unread", State.DEGRADED)])

    def _item(self, item: _Json, kind: type[_Struct]) -> _Struct | None:
        """None if a field that has neither a fallback nor a default cannot be read."""
        try:
            return msgspec.convert(item, kind)
        except msgspec.ValidationError:
            values = {}
        for field in _fields(kind):
            try:
                if field.required or field.encode_name in item:
                    values[field.name] = msgspec.convert(item.get(field.encode_name), field.type)
            except msgspec.ValidationError:
                self._note(item, field.encode_name)
                if field.name in _FALLBACKS:
                    values[field.name] = _FALLBACKS[field.name]
                elif field.required:
                    return None
        return kind(**values)

    def _note(self, item: _Json, key: str) -> None:
        owner = item.get("id") or item.get("check") or "the report"
        self.unread.append(f"the {key} {item.get(key)!r:.40} of {owner!s:.60}")
        if len(self.unread) > _MOST_UNREAD:
            raise ValueError(f"more than {_MOST_UNREAD} values cannot be read")


def _objects(document: _Json, key: str) -> list[_Json]:
    return msgspec.convert(document.get(key), list[_Json])


def _holders(part: str) -> tuple[str, ...]:
    """mlx5_0/1/peer itself, then mlx5_0/1 and mlx5_0."""
    return part, part.rpartition("/")[0], part.partition("/")[0]
