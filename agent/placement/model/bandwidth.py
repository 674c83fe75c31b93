"""The bus bandwidth of a ring all-reduce over a set of GPUs, and the link that limits it.

Bus bandwidth is the rate at which every GPU sends to the next, summed over all rings. Each ring has to enter
and leave every part of the machine that holds some of the GPUs, so the narrowest way out of any part sets it.
"""

from typing import NamedTuple

from .links import Bottleneck, LinkModel, RouteKind, members
from .mesh import in_parallel, islands, mesh_limit


class Estimate(NamedTuple):
    limit: Bottleneck
    route: RouteKind


def estimate(links: LinkModel, gpus: int) -> Estimate:
    """The fastest route that joins the set."""
    if gpus in links.host_link:
        return Estimate(links.host_link[gpus], RouteKind.HOST)
    routes = []
    if all(bit in links.budget for bit in members(gpus)):
        routes.append(Estimate(min(links.budget[bit] for bit in members(gpus)), RouteKind.NVSWITCH))
    crossed = _crossed(links, gpus)
    if links.direct:
        groups = islands(links, gpus)
        if len(groups) == 1:
            routes.append(Estimate(mesh_limit(links, gpus), RouteKind.NVLINK))
        elif len(groups) < gpus.bit_count():
            routes.append(Estimate(_between_islands(links, groups, crossed), RouteKind.MIXED))
    routes.append(Estimate(min(limit for _, limit in crossed), RouteKind.PCIE))
    return max(routes, key=lambda route: route.limit.rate)


def _crossed(links: LinkModel, gpus: int) -> list[tuple[int, Bottleneck]]:
    """The PCIe and socket links that divide the set, each with the GPUs behind it, lower links first."""
    crossed = [
        (behind, limit) for group, limit in links.uplink.items() if 0 < (behind := group & gpus) < gpus
    ]
    spanned = [name for name, group in links.numa.items() if group & gpus]
    for name in spanned:
        # The graph joins every two NUMA nodes, but those edges are not separate wires: count one way out.
        if sockets := [links.socket[name, other] for other in spanned if (name, other) in links.socket]:
            crossed.append((links.numa[name] & gpus, min(sockets)))
    return crossed


def _between_islands(
    links: LinkModel, groups: list[int], crossed: list[tuple[int, Bottleneck]]
) -> Bottleneck:
    bridged = [island for island in groups if island not in links.gpu]
    limits = [mesh_limit(links, island) for island in bridged]
    limits += [_island_uplinks(island, crossed) for island in groups]
    # Rings can go round a link that an island straddles. Any other has to carry them all.
    for behind, limit in crossed:
        if all(behind & island in (0, island) for island in bridged):
            limits.append(limit)
    return min(limits)


def _island_uplinks(island: int, crossed: list[tuple[int, Bottleneck]]) -> Bottleneck:
    """The PCIe links of an island's GPUs add up, until they meet in an uplink that they share."""
    narrowest: dict[int, Bottleneck] = {}
    for behind, limit in crossed:
        if behind & island == behind:
            feeding = [group for group in narrowest if group & behind]
            if not feeding or limit.rate < sum(narrowest[group].rate for group in feeding):
                for group in feeding:
                    del narrowest[group]
                narrowest[behind] = limit
    return in_parallel(list(narrowest.values()))
