"""Slurm's gres.conf. It holds the machine as it should be, since it outlasts any fault."""

import re
from collections import Counter

from .....collectors.common.errors import InputError
from ....common.sorting import natural
from ...graph import GpuVertex, Graph, NumaVertex
from ...words import ranges, title
from ..paths import paths_of


def write(graph: Graph) -> str:
    numbered = [gpu for gpu in graph.gpus if gpu.index is not None]
    if not numbered:
        raise InputError("there is no GPU to write a gres.conf for")
    # Slurm reads Links in PCI bus order, which need not be that of the device files.
    whole = [gpu for gpu in numbered if not gpu.mig_enabled]
    gpus = sorted(whole, key=lambda gpu: natural(gpu.pci_address or ""))
    lines = [f"# gres.conf for {title(graph)}".replace("\\", "?")]
    if counts := Counter(":".join(filter(None, ["gpu", _type(gpu)])) for gpu in gpus):
        lines.append("# In slurm.conf: Gres=" + ",".join(f"{kind}:{count}" for kind, count in counts.items()))
    if any(gpu.minor is None for gpu in gpus):
        lines.append(
            "# Device files are assumed to follow the GPUs' indexes. Check with: nvidia-smi -q | grep Minor"
        )
    for gpu in graph.gpus:
        if gpu not in gpus:
            reason = "it is in MIG mode, which needs AutoDetect=nvml" if gpu.mig_enabled else gpu.detail
            lines.append(f"# {gpu.id} is left out: {re.sub('[^ -Z_a-z]', '?', reason)}")
    for gpu in gpus:
        fields = {
            "Name": "gpu",
            "Type": _type(gpu),
            "File": f"/dev/nvidia{gpu.index if gpu.minor is None else gpu.minor}",
            "Cores": _cores(graph, gpu),
            "Links": ",".join(str(_links(graph, gpu.id, other.id)) for other in gpus),
        }
        lines.append(" ".join(f"{key}={value}" for key, value in fields.items() if value))
    return "\n".join(lines) + "\n"


def _type(gpu: GpuVertex) -> str:
    """`h100` for NVIDIA H100 80GB HBM3, and `rtx_6000` for NVIDIA RTX 6000 Ada Generation."""
    words = [
        word
        for word in re.findall("[a-z0-9]+", (gpu.model or "").lower())
        if word not in ("nvidia", "tesla", "geforce")
    ]
    numbered = next((place for place, word in enumerate(words) if not word.isalpha()), len(words))
    kind = "_".join(words[: numbered + 1])
    # Slurm would read a leading digit as the count.
    return f"gpu_{kind}" if kind[:1].isdigit() else kind


def _cores(graph: Graph, gpu: GpuVertex) -> str:
    """Slurm numbers cores socket by socket, and takes only whole sockets."""
    nodes = graph.all(NumaVertex)
    numa = paths_of(graph).numa(gpu.id)
    if not numa or any(node.cpus and not node.cores for node in nodes):
        return ""
    near = {core.package for core in numa.cores}
    packages = sorted(core.package for node in nodes for core in node.cores)
    return ranges(index for index, package in enumerate(packages) if package in near)


def _links(graph: Graph, a: str, b: str) -> int:
    paths = paths_of(graph)
    if a == b:
        return -1
    if direct := paths.direct_link(a, b):
        return direct.expected_width or 0
    return min(sum(edge.expected_width or 0 for edge in paths.switch_links(end)) for end in (a, b))
