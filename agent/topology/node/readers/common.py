"""What the readers share: their limits, and the devices that files describe alike."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from ....common.files import FormatError
from ....common.sorting import natural
from ... import rates
from ...graph import (
    AdapterVertex,
    Edge,
    EdgeKind,
    GpuVertex,
    Graph,
    NvSwitchVertex,
    Role,
    State,
    Vertex,
    adapter_id,
    edge_id,
)
from ..draft import Draft
from ..validity import MAX_CPUS, first_violation

# Work grows with the square of these.
LIMITS = {"gpu": 128, "adapter": 256, "numa": 128, "nvswitch": 128, "pcie_switch": 512, "port": 1024}


def check_size(vertices: Iterable[Vertex], line: int) -> None:
    for kind, count in Counter(vertex.kind for vertex in vertices).items():
        check_count(kind, count, line)


def check_count(kind: str, count: int, line: int) -> None:
    if count > LIMITS.get(kind, count):
        raise FormatError(line, f"more than {LIMITS[kind]} of kind {kind}; the file must describe one node")


def finish(draft: Draft, line: int, host: str = "") -> Graph:
    check_size(draft.vertices.values(), line)
    if not draft.vertices:
        raise FormatError(line, "describes no CPU and no device")
    graph = draft.finish(host)
    if violation := first_violation(graph):
        raise FormatError(line, violation.cause)
    return graph


def mask_members(mask: str, line: int) -> tuple[int, ...]:
    """32-bit words, highest first. hwloc starts each with 0x, and leaves a word of zeros empty."""
    words = mask.lower().replace("0x", "").replace(" ", "").split(",", MAX_CPUS // 32)
    digits = "".join([word.zfill(8) for word in words])
    if len(digits) * 4 > MAX_CPUS or not re.fullmatch("[0-9a-f]*", digits):
        raise FormatError(line, f"{mask[:40]!r} is not a mask of at most {MAX_CPUS} CPUs")
    return tuple(one.start() for one in re.finditer("1", f"{int(digits, 16):b}"[::-1]))


def gpu_indexes(stated: Mapping[str, int | None]) -> dict[str, int]:
    """By PCI address. Where the file does not number them all, the driver's way does: in bus order."""
    given = {address: index for address, index in stated.items() if index is not None and index >= 0}
    if len(set(given.values())) == len(stated):
        return given
    return {address: index for index, address in enumerate(sorted(stated, key=natural))}


def add_gpu(draft: Draft, index: int, address: str | None, **fields: Any) -> str:
    return draft.add(GpuVertex(id=f"gpu{index}", state=State.UP, index=index, pci_address=address, **fields))


def add_adapter(draft: Draft, name: str | None, address: str | None, **fields: Any) -> str:
    vertex_id = adapter_id(name) if name else f"nic-{address}"
    # `Draft.finish` gives it its true role.
    return draft.add(
        AdapterVertex(
            id=vertex_id, state=State.UP, role=Role.COMPUTE, name=name, pci_address=address, **fields
        )
    )


def expect_as_peers(draft: Draft, names: Collection[str]) -> None:
    """Like GPUs on NVSwitches have as many links. `names` are those whose links the file would list."""
    gpus = [gpu for name in names if isinstance(gpu := draft.vertices.get(name), GpuVertex)]
    links: dict[str, dict[str, Edge]] = {gpu.id: {} for gpu in gpus}
    for edge in draft.edges.values():
        if edge.source in links and isinstance(draft.vertices[edge.target], NvSwitchVertex):
            links[edge.source][edge.target] = edge
    totals = {name: sum(edge.width or 0 for edge in own.values()) for name, own in links.items()}
    for gpu in gpus:
        own = links[gpu.id]
        like = [p for p in gpus if (p.model, p.compute_capability) == (gpu.model, gpu.compute_capability)]
        # A DGX-2 has two baseboards, each with switches of its own.
        best = max(like, key=lambda peer: (totals[peer.id], len(own.keys() & links[peer.id].keys())))
        if totals[gpu.id] == totals[best.id]:
            continue
        for switch, full in links[best.id].items():
            count, expected = own[switch].width or 0 if switch in own else 0, full.width or 0
            if count < expected:
                name = edge_id(EdgeKind.NVLINK, gpu.id, switch)
                draft.edges[name] = replace(
                    full,
                    id=name,
                    source=gpu.id,
                    bandwidth=(full.bandwidth or 0) * count / expected,
                    state=State.DEGRADED if count else State.DOWN,
                    width=count,
                    detail=rates.count_links(count, expected),
                )
