"""Write a graph in any of its formats."""

from collections.abc import Callable, Mapping

from ..graph import Graph
from .writers import document, dot, gres, matrix, nccl, tree

# A writer raises InputError if the graph lacks what its format needs.
WRITERS: Mapping[str, Callable[[Graph], str]] = {
    "tree": tree.write,
    "matrix": matrix.write,
    "json": document.write,
    "dot": dot.write,
    "nccl-xml": nccl.write,
    "slurm-gres": gres.write,
}


def write_topology(graph: Graph, name: str, *, colour: bool = False) -> str:
    """`colour` adds ANSI colour to the tree, for a terminal."""
    return tree.write(graph, colour=True) if colour and name == "tree" else WRITERS[name](graph)
