"""Parts of the graph in words, and small pieces of sentences."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise

from ...collectors.common.text import printable
from .graph import GpuVertex, Graph


def listing(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def abridged(lines: list[str], most: int) -> list[str]:
    more = len(lines) - most + 1
    return lines if more <= 1 else [*lines[:-more], f"And {more} more like that."]


def switch_words(name: str, key: str) -> str:
    """Unmanaged switches all carry their maker's name, which has spaces, so their GUID is added."""
    if not name or (name == key and re.fullmatch(r"[0-9a-f:]{16,17}", key)):
        name = "unnamed switch"
    return printable(f"{name} ({key})" if " " in name else name)


def at_port(switch: str, port: str) -> str:
    return f"{switch} port {printable(port)}" if port else switch


def ranges(numbers: Iterable[int]) -> str:
    """`0-3,8`, as the kernel, taskset and Slurm write a set."""
    runs = groupby(enumerate(sorted(set(numbers))), key=lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)


def cpu_words(cpus: Sequence[int]) -> str:
    """Some firmware deals CPUs out to the sockets in turn, which makes a list of ranges endless."""
    steps = {b - a for a, b in pairwise(cpus)}
    if len(cpus) > 4 and len(steps) == 1 and steps != {1}:
        return f"CPUs {cpus[0]},{cpus[1]},…,{cpus[-1]}"
    return f"CPUs {ranges(cpus)}" if cpus else ""


def title(graph: Graph) -> str:
    return mark_simulated(printable(graph.host or "node"), graph.simulated)


def mark_simulated(text: str, simulated: bool) -> str:
    return f"{text} (simulated)" if simulated else text


def short_model(gpu: GpuVertex) -> str:
    return (gpu.model or "GPU").removeprefix("NVIDIA ")


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")
