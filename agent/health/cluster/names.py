"""Switches and cables, as a technician needs them."""

import re

from msgspec.structs import replace

from ....collectors.common.text import printable
from ...topology.cluster.model import Cable, Fabric, FabricSwitch, host_of
from ...topology.words import at_port, switch_words
from ..engine.check import Check
from ..engine.commands import Values, filled_action, filled_command
from ..finding import Finding

_is_guid = re.compile(r"[0-9a-f]{16}").fullmatch


def switch_name(fabric: Fabric, switch: str | None) -> str:
    found = fabric.switches.get(switch or "")
    return switch_words(found.name, found.key) if found else "an unknown switch"


def far_end(fabric: Fabric, cable: Cable) -> str | None:
    return at_port(switch_name(fabric, cable.target), cable.target_port) if cable.target else None


def cable_name(fabric: Fabric, cable: Cable) -> str:
    """`gpu017 mlx5_4/1 to leaf-3 port 17`, or `leaf-3 port 33 to spine-1 port 7`."""
    host = host_of(cable.id)
    near = f"{printable(host)} {_near_end(fabric, cable)}" if host else _near_end(fabric, cable)
    return f"{near} to {far_end(fabric, cable)}" if cable.target else near


def _near_end(fabric: Fabric, cable: Cable) -> str:
    if host_of(cable.id):
        return printable(cable.source_port)
    return at_port(switch_name(fabric, cable.source), cable.source_port)


def with_part(finding: Finding, check: Check, fabric: Fabric, values: Values) -> Finding:
    """The finding with its part's name and far end, and commands that name it. `values` are for those."""
    part = fabric.part(finding.component)
    values = {"HOST": host_of(finding.component), **values}
    if isinstance(part, FabricSwitch):
        finding = replace(finding, part=switch_name(fabric, part.id), serial=part.key)
        values |= {"SWITCH": _guid(fabric, part.id)}
    elif isinstance(part, Cable):
        finding = replace(finding, part=_near_end(fabric, part), serial=part.guid, peer=far_end(fabric, part))
        switch, port = (part.target, part.target_port) if values["HOST"] else (part.source, part.source_port)
        values |= {"SWITCH": _guid(fabric, switch), "PORT": port, "ADAPTER": part.adapter}
        values |= {"FAR_SWITCH": _guid(fabric, part.target), "FAR_PORT": part.target_port}
    return replace(
        finding, confirm=filled_command(check.confirm, values), action=filled_action(finding.action, values)
    )


def _guid(fabric: Fabric, switch: str | None) -> str | None:
    """InfiniBand's tools cannot reach a switch that is known by LLDP or by a declared name."""
    found = fabric.switches.get(switch or "")
    return f"0x{found.key}" if found and _is_guid(found.key) else None
