"""Our own JSON. Any graph that this accepts is safe to find paths in and to write out."""

import re

import msgspec

from ....common.files import FormatError
from ....common.validation import describe
from ...graph import NODE, SCHEMA, Graph, NodeVertex, State
from ..validity import first_violation
from .common import check_size
from .text import json_error, json_of


class _Outline(msgspec.Struct):
    schema: int
    nodes: list[msgspec.Raw] | None = None
    edges: list[msgspec.Raw] | None = None


class _InvalidError(Exception):
    """Worded as msgspec words its own: the cause, then ` - at `$.edges[3]``."""


def read(text: str) -> Graph:
    data = json_of(text)
    outline = _Outline(SCHEMA)
    try:
        outline = msgspec.json.decode(data, type=_Outline)
        if outline.schema != SCHEMA:
            raise _InvalidError(f"schema {outline.schema}, but this railwatch reads schema {SCHEMA}")
        if outline.nodes is None or outline.edges is None:
            raise _InvalidError("`nodes` or `edges` is missing")
        graph = msgspec.json.decode(data, type=Graph)
        check_size(graph.nodes, _line(data, outline, ""))
        if violation := first_violation(graph):
            raise _InvalidError(f"{violation.cause} - at `$.{violation.place}`")
    except (msgspec.ValidationError, _InvalidError, RecursionError) as error:
        raise FormatError(
            _line(data, outline, str(error)), f"not a railwatch graph: {describe(error)[:200]}"
        ) from None
    except msgspec.DecodeError as error:
        raise json_error(text, error) from None
    if NODE in graph.vertex:
        return graph
    return msgspec.structs.replace(graph, nodes=(NodeVertex(id=NODE, state=State.UP), *graph.nodes))


def _line(data: bytes, outline: _Outline, message: str) -> int:
    """The line of the vertex or edge that a message names, else that of the document."""
    start = data.find(b"{")
    if found := re.search(r"`\$\.(nodes|edges)\[(\d+)\]", message):
        for raw in (getattr(outline, found[1]) or [])[: int(found[2]) + 1]:
            start = data.find(bytes(raw), start + 1)
    return data.count(b"\n", 0, start) + 1
