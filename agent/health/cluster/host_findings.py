"""What the fabric adds to an agent's findings: a cable's far end, and that its switch is dead."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from ...topology.cluster.model import Cable, Fabric, cable_id
from ..finding import Finding
from .causes import Stranded
from .names import far_end, switch_name

OF_STRANDED_ADAPTER = ("port_down", "secondary_port_fault")  # what its own agent reports

DeadSwitches = Mapping[tuple[str, str], str]  # by the host and device behind it


def dead_switches(stranded: Iterable[Stranded]) -> DeadSwitches:
    return {(each.host, each.device): each.switch for each in stranded}


def with_fabric(finding: Finding, host: str, fabric: Fabric, dead: DeadSwitches) -> Finding:
    kind, _, port = finding.component.partition(":")
    cable = fabric.part(cable_id(host, port)) if kind == "cable" else None
    # An inferred end is where the cable should be, which is no place to send a technician.
    if isinstance(cable, Cable) and cable.target and not cable.inferred:
        finding = replace(finding, peer=far_end(fabric, cable))
    if finding.check in OF_STRANDED_ADAPTER and (switch := dead.get((host, finding.device))):
        action = f"Leave the cable: {switch_name(fabric, switch)} is down. Check its power and console."
        finding = replace(finding, action=action)
    return finding
