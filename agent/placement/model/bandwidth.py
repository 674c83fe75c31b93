"""The bus bandwidth of a ring all-reduce over a set of GPUs, and the link that limits it.

Bus bandwidth is the rate at which every GPU sends to the next, summed over all rings. Each ring has to enter
and leave every part of the machine that holds some of the GPUs, so the narrowest way out of any part sets it.
"""

from typing import NamedTuple

from .links import Bottleneck, LinkModel, RouteKind, members
from .mesh import islands, mesh_limit, side_by_side


class Estimate(NamedTuple):
    limit: Bottleneck
    route: RouteKind


def estimate(wiring: LinkModel, gpus: int) -> Estimate:
    """The fastest route that joins the set."""
    if gpus in wiring.feed:
        return Estimate(wiring.feed[gpus], RouteKind.HOST)
    routes = []
    if all(one in wiring.budget for one in members(gpus)):
        routes.append(Estimate(min(wiring.budget[one] for one in members(gpus)), RouteKind.NVSWITCH))
    crossed = _crossed(wiring, gpus)
    if wiring.direct:
        groups = islands(wiring, gpus)
        if len(groups) == 1:
            routes.append(Estimate(mesh_limit(wiring, gpus), RouteKind.NVLINK))
        elif len(groups) < gpus.bit_count():
            routes.append(Estimate(_between_islands(wiring, groups, crossed), RouteKind.MIXED))
    routes.append(Estimate(min(limit for _, limit in crossed), RouteKind.PCIE))
    return max(routes, key=lambda route: route.limit.rate)


def _crossed(wiring: LinkModel, gpus: int) -> list[tuple[int, Bottleneck]]:
    """The PCIe and socket links that divide the set, each with the GPUs behind it, lower links first."""
    crossed = [
        (behind, limit) for group, limit in wiring.uplink.items() if 0 < (behind := group & gpus) < gpus
    ]
    spanned = [name for name, group in wiring.numa.items() if group & gpus]
    for name in spanned:
        # The graph joins every two NUMA nodes, but those edges are not separate wires: count one way out.
        if ways := [wiring.socket[name, other] for other in spanned if (name, other) in wiring.socket]:
            crossed.append((wiring.numa[name] & gpus, min(ways)))
    return crossed


def _between_islands(
    wiring: LinkModel, groups: list[int], crossed: list[tuple[int, Bottleneck]]
) -> Bottleneck:
    limits = [mesh_limit(wiring, island) for island in groups if island not in wiring.gpu]
    limits += [_way_out(island, crossed) for island in groups]
    # Rings can go round a link that an island straddles. Any other has to carry them all.
    bridged = [island for island in groups if island not in wiring.gpu]
    limits += [
        limit for behind, limit in crossed if all(behind & island in (0, island) for island in bridged)
    ]
    return min(limits)


def _way_out(island: int, crossed: list[tuple[int, Bottleneck]]) -> Bottleneck:
    """The PCIe links of an island's GPUs add up, until they meet in an uplink that they share."""
    exits: dict[int, Bottleneck] = {}
    for behind, limit in crossed:
        if behind & island == behind:
            feeding = [group for group in exits if group & behind]
            if not feeding or limit.rate < sum(exits[group].rate for group in feeding):
                for group in feeding:
                    del exits[group]
                exits[behind] = limit
    return side_by_side(list(exits.values()))
