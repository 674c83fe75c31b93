"""What gets an operator to a finding's part: its name, serial and far end, and commands that name it."""

from msgspec.structs import replace

from ...topology.cluster.names import switch_name
from ...topology.graph import (
    NODE,
    AdapterVertex,
    EdgeKind,
    GpuVertex,
    Graph,
    PciVertex,
    PeerVertex,
    PortVertex,
)
from ...topology.words import at_port, switch_words
from ..engine.check import Check
from ..engine.commands import filled_action, filled_command
from ..finding import Finding

ANY_FAULT = "railwatch check"  # confirms a fault whose own command cannot be filled in


def with_part(finding: Finding, check: Check, graph: Graph) -> Finding:
    device, link = graph.vertex.get(finding.device), graph.edge.get(finding.component)
    near = graph.vertex.get(link.source) if link else device
    address = device.pci_address if isinstance(device, PciVertex) else None
    values = {
        "GPU": address if isinstance(device, GpuVertex) else None,  # an index may change when a GPU is lost
        "ADAPTER": device.name if isinstance(device, AdapterVertex) else None,
        "PORT": str(near.number) if isinstance(near, PortVertex) else None,
        "ADDRESS": near.pci_address if isinstance(near, PciVertex) else address,
    }
    cable = link if link and link.kind is EdgeKind.CABLE else None
    return replace(
        finding,
        part=cable.source if cable else None if finding.component == NODE else finding.component,
        serial=_serial(device),
        peer=_far_end(graph.vertex.get(cable.target)) if cable else None,
        confirm=filled_command(check.confirm, values) or ANY_FAULT,
        action=filled_action(finding.action, values),
    )


def _serial(device: object) -> str | None:
    if isinstance(device, GpuVertex):
        return device.serial or device.uuid
    return device.guid if isinstance(device, AdapterVertex) else None


def _far_end(peer: object) -> str | None:
    if not isinstance(peer, PeerVertex) or not peer.switch_id:
        return None
    return at_port(switch_words(switch_name(peer.switch_name or ""), peer.switch_id), peer.switch_port or "")
