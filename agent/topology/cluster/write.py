"""Write a fabric in any of its formats."""

from collections.abc import Callable, Mapping

from .model import Fabric
from .writers import document, dot, kubernetes, slurm, summary
from .writers.labels import DEFAULT_KEYS, LabelKeys

# A writer raises InputError if the fabric lacks what its format needs.
WRITERS: Mapping[str, Callable[[Fabric, LabelKeys], str]] = {
    "summary": lambda fabric, _: summary.write(fabric),
    "json": lambda fabric, _: document.write(fabric),
    "dot": lambda fabric, _: dot.write(fabric),
    "slurm-tree": lambda fabric, _: slurm.write_tree(fabric),
    "slurm-block": lambda fabric, _: slurm.write_blocks(fabric),
    "slurm-yaml": lambda fabric, _: slurm.write_yaml(fabric),
    "kueue": kubernetes.write_kueue,
    "kueue-v1beta2": lambda fabric, keys: kubernetes.write_kueue(fabric, keys, "v1beta2"),
    "volcano": lambda fabric, _: kubernetes.write_volcano(fabric),
    "volcano-tier-names": lambda fabric, _: kubernetes.write_volcano(fabric, tier_names=True),
    "node-labels": kubernetes.write_labels,
}


def write_fabric(fabric: Fabric, name: str, *, keys: LabelKeys = DEFAULT_KEYS, colour: bool = False) -> str:
    """`colour` adds ANSI colour to the summary, for a terminal."""
    return summary.write(fabric, colour) if name == "summary" else WRITERS[name](fabric, keys)
