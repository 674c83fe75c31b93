"""Switches and cables, as a technician needs them."""

from ....collectors.common.text import printable
from ...topology.cluster.model import Cable, Fabric, host_of


def switch_name(fabric: Fabric, switch: str | None) -> str:
    """Unmanaged switches all carry their maker's name, which has spaces, so their GUID is added."""
    if not (found := fabric.switches.get(switch or "")):
        return "an unknown switch"
    name = printable(found.name)
    return f"{name} ({found.key})" if " " in name else name or printable(found.key)


def cable_name(fabric: Fabric, cable: Cable) -> str:
    """`gpu017 mlx5_4/1 to leaf-3 port 17`, or `leaf-3 port 33 to spine-1 port 7`."""
    far = _end(fabric, cable.target, cable.target_port)
    if host := host_of(cable.id):
        return printable(f"{host} {cable.source_port}") + (f" to {far}" if cable.target else "")
    return f"{_end(fabric, cable.source, cable.source_port)} to {far}"


def _end(fabric: Fabric, switch: str | None, port: str) -> str:
    return switch_name(fabric, switch) + (f" port {printable(port)}" if port else "")
