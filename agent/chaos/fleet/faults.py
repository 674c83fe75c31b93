"""What can go wrong in a simulated fleet, beside the faults of one simulated machine."""

from enum import Enum, auto
from typing import NamedTuple

from ....collectors.common.errors import InputError
from ...simulator import targets
from ...simulator.machines import MACHINES
from ...simulator.state import NODE

AGENT_KILLED, OTLP_DOWN, CLUSTER_DOWN = "agent-killed", "otlp-down", "cluster-down"
MAINTENANCE, DRAINED, SILENCED = "maintenance", "drained", "silenced"
OF_AGENT = {
    MAINTENANCE: "The node is under `railwatch maintenance`",
    DRAINED: "A person has drained the node in its scheduler",
    SILENCED: "The node's present alerts are silenced in Alertmanager",
    AGENT_KILLED: "The agent is killed with SIGKILL, and started again when healed",
    OTLP_DOWN: "The OTLP receiver that the agent pushes to refuses connections",
}


class FabricTarget(Enum):
    SWITCH = auto()
    LEAF = auto()
    UPLINK = auto()
    HOST = auto()


class FabricFault(NamedTuple):
    target: FabricTarget
    description: str


_T = FabricTarget
OF_FABRIC = {
    "switch-down": FabricFault(_T.SWITCH, "A switch loses power, and every port that is cabled to it"),
    "uplink-down": FabricFault(_T.UPLINK, "A cable between a leaf and a spine is pulled"),
    "uplink-slow": FabricFault(_T.UPLINK, "A link between a leaf and a spine trains at 1X instead of 4X"),
    "uplink-errors": FabricFault(_T.UPLINK, "A link between a leaf and a spine damages 50 packets a second"),
    "uplinks-congested": FabricFault(_T.LEAF, "A leaf's uplinks are full, and it waits to send"),
    "cables-swapped": FabricFault(_T.HOST, "A host's cables of rails 0 and 1 are in each other's leaf"),
}


def is_of_host(text: str) -> bool:
    return text.partition(":")[0] not in (*OF_FABRIC, CLUSTER_DOWN)


def host_faults(machine: str, text: str) -> list[str]:
    """`NAME[:TARGET]` in full, once for each target. Raises InputError."""
    name, _, target = text.partition(":")
    if name not in OF_AGENT:
        return [f"{name}:{each}" for each in targets.parse(MACHINES[machine], text)[1]]
    if target not in ("", NODE):
        raise InputError(f"the fault {name} takes no target")
    return [f"{name}:{NODE}"]
