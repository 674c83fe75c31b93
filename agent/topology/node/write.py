"""Write a graph in any of its formats."""

from collections.abc import Callable, Mapping

import msgspec

from ..graph import Graph
from .readers.text import escape_invisible
from .writers import dot, gres, matrix, nccl, tree


def _document(graph: Graph) -> str:
    """With a vertex or an edge on each line, so that grep and diff work on it."""
    fields = []
    for name, value in msgspec.structs.asdict(graph).items():
        if isinstance(value, tuple) and value:
            fields.append(f'  "{name}": [\n' + ",\n".join(f"    {_json(part)}" for part in value) + "\n  ]")
        else:
            fields.append(f'  "{name}": {_json(value)}')
    return "{\n" + ",\n".join(fields) + "\n}\n"


def _json(value: object) -> str:
    return escape_invisible(msgspec.json.format(msgspec.json.encode(value), indent=0)).decode()


# A writer raises InputError if the graph lacks what its format needs.
WRITERS: Mapping[str, Callable[[Graph], str]] = {
    "tree": tree.write,
    "matrix": matrix.write,
    "json": _document,
    "dot": dot.write,
    "nccl-xml": nccl.write,
    "slurm-gres": gres.write,
}


def write_topology(graph: Graph, name: str, *, colour: bool = False) -> str:
    """`colour` adds ANSI colour to the tree, for a terminal."""
    return tree.write(graph, colour=True) if colour and name == "tree" else WRITERS[name](graph)
