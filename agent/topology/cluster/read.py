"""Read a fabric file, whatever its format, and hand it to a tracker."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ....collectors.common.errors import InputError
from ....collectors.common.text import printable
from ...common.files import FormatError
from ..graph import State
from ..node.readers.text import JSON_START, decode, from_offset
from .declared import declared_levels
from .groups import Levels, levels_of
from .model import Declaration, Fabric, Level, Scan, ScannedLink, ScannedPort, ScannedSwitch
from .readers import declaration, document, ibnetdiscover, slurm
from .tracker import FabricTracker

MAX_BYTES = 128 << 20

_FORMATS = "the output of ibnetdiscover, Slurm's topology.conf or topology.yaml, or railwatch's YAML or JSON"


class _Format(NamedTuple):
    signature: re.Pattern[str]  # a line that only this format has
    read: Callable[[str], Scan | Declaration | Fabric]
    # What stands above the signature is a shell prompt or a title, unless it matches this: a misspelt first
    # line must be refused, not skipped.
    content: str = r"(?!)"


_READERS = (
    _Format(JSON_START, document.read),
    _Format(ibnetdiscover.RECORDS, ibnetdiscover.read_records, ""),
    _Format(ibnetdiscover.PORT_LIST, ibnetdiscover.read_port_list, ""),
    _Format(slurm.CONF, slurm.read_conf, r"(?im)^[ \t]*(?:\w+[ \t]*=|include )"),
    _Format(slurm.YAML, slurm.read_yaml, r"(?m)^[ \t]*- \w+:"),
    _Format(declaration.START, declaration.read, r"(?m)^\w+:[ \t]*$"),
)


def read_fabric(data: bytes, name: str) -> Scan | Declaration | Fabric:
    """`name` is only for errors, which read `name:line: cause`."""
    try:
        text = decode(data, MAX_BYTES, _FORMATS)
        start, chosen = len(text), None
        for each in _READERS:
            if (found := each.signature.search(text, 0, start + 200)) and found.start() < start:
                start, chosen = found.start(), each
        if not chosen:
            raise FormatError(1, f"not a fabric; expected {_FORMATS}")
        if found := re.search(chosen.content, text[:start]):
            start = found.start()
        return chosen.read(from_offset(text, start))
    except FormatError as error:
        raise InputError(f"{name}:{error.line}: {printable(error.cause)}") from None


def read_scan(data: bytes, name: str) -> Scan:
    """The output of ibnetdiscover, and nothing else."""
    if not isinstance(found := read_fabric(data, name), Scan):
        raise InputError(f"{name}: not the output of ibnetdiscover")
    return found


def read_levels(data: bytes, name: str) -> Levels:
    """The group names in a file that was published before, for `FabricTracker.remember`."""
    found = read_fabric(data, name)
    if isinstance(found, Scan):
        raise InputError(f"{name}: the output of ibnetdiscover names no groups")
    if isinstance(found, Fabric):
        return levels_of(found)
    levels = declared_levels(found)
    for host, domain in found.nvlink_domains.items():
        levels.setdefault(host, {})[Level.NVLINK] = f"{Level.NVLINK}-{domain}"
    return levels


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
