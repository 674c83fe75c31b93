"""Hand a tracker whatever `read_fabric` returned."""

import re

from ..graph import State
from .groups import levels_of
from .model import Declaration, Fabric, Scan, ScannedLink, ScannedPort, ScannedSwitch
from .tracker import FabricTracker


def feed(tracker: FabricTracker, source: str, found: Scan | Declaration | Fabric) -> None:
    """A saved fabric counts as a scan, with its names."""
    if isinstance(found, Declaration):
        tracker.declare(found, source)
    elif isinstance(found, Scan):
        tracker.update_scan(source, found)
    else:
        tracker.update_scan(source, _as_scan(found))
        tracker.remember(levels_of(found))


def _as_scan(fabric: Fabric) -> Scan:
    keys = {name: switch.key for name, switch in fabric.switches.items() if switch.state is not State.DOWN}
    described = [(c, f"{host.name} {c.adapter}") for host in fabric.hosts.values() for c in host.cables]
    described += [(cable, cable.description) for cable in fabric.unclaimed.values()]
    return Scan(
        switches=tuple(
            ScannedSwitch(each.key, each.name, each.ports, each.lid, fabric.networks[each.network].link_layer)
            for each in map(fabric.switches.__getitem__, keys)
        ),
        ports=tuple(
            ScannedPort(
                c.guid, keys[c.target], c.target_port, text, _number(c.source_port), c.bandwidth, c.width
            )
            for c, text in described
            if c.guid and c.target in keys and c.state is not State.DOWN and not c.inferred
        ),
        links=tuple(
            ScannedLink(keys[c.source], c.source_port, keys[c.target], c.target_port, c.bandwidth, c.width)
            for c in fabric.links.values()
            if c.source in keys and c.target in keys and c.state is not State.DOWN
        ),
        complete=fabric.complete,
    )


def _number(port: str) -> int:
    return int(found[0]) if (found := re.search(r"[0-9]{1,3}$", port)) else 1
