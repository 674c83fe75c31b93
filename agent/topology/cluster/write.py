"""Write a fabric in any of its formats."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from .model import Fabric
from .writers import document, dot, kubernetes, slurm, summary
from .writers.labels import DEFAULT_KEYS, LabelKeys


class OutputStyle(NamedTuple):
    keys: LabelKeys
    colour: bool


# A writer raises InputError if the fabric lacks what its format needs.
WRITERS: Mapping[str, Callable[[Fabric, OutputStyle], str]] = {
    "summary": lambda fabric, style: summary.write(fabric, style.colour),
    "json": lambda fabric, _: document.write(fabric),
    "dot": lambda fabric, _: dot.write(fabric),
    "slurm-tree": lambda fabric, _: slurm.write_tree(fabric),
    "slurm-block": lambda fabric, _: slurm.write_blocks(fabric),
    "slurm-yaml": lambda fabric, _: slurm.write_yaml(fabric),
    "kueue": lambda fabric, style: kubernetes.write_kueue(fabric, style.keys),
    "volcano": lambda fabric, _: kubernetes.write_volcano(fabric),
    "node-labels": lambda fabric, style: kubernetes.write_labels(fabric, style.keys),
}


def write_fabric(fabric: Fabric, name: str, *, keys: LabelKeys = DEFAULT_KEYS, colour: bool = False) -> str:
    """`colour` adds ANSI colour to the summary, for a terminal."""
    return WRITERS[name](fabric, OutputStyle(keys, colour))
