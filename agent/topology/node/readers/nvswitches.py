"""NVLinks that a saved topology lacks. Like GPUs on NVSwitches all have the same number."""

from collections.abc import Collection

from ... import rates
from ...graph import Edge, EdgeKind, GpuVertex, NvSwitchVertex, State
from ..draft import Draft


def expect_as_peers(draft: Draft, names: Collection[str]) -> None:
    """`names` are the GPUs whose NVLinks the file would list, if they had any."""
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
                draft.link(
                    EdgeKind.NVLINK,
                    gpu.id,
                    switch,
                    (full.bandwidth or 0) * count / expected,
                    State.DEGRADED if count else State.DOWN,
                    expected_bandwidth=full.bandwidth,
                    width=count,
                    expected_width=expected,
                    generation=full.generation,
                    estimated=full.estimated,
                    detail=rates.count_links(count, expected),
                )
