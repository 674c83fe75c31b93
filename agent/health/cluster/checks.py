"""Every check that only the cluster service can make, declared once, in the manner of the node's."""

from collections.abc import Mapping

from ..engine.check import AT_ONCE, RECABLE, Area, Check, Effect
from ..finding import Severity

_WARNING, _CRITICAL = Severity.WARNING, Severity.CRITICAL
_NONE, _DEGRADES, _FAILS = Effect.NONE, Effect.DEGRADES, Effect.FAILS

_WHEN_UP = "When it has been up for `port_recovery`, or is retired in a fabric file."
_WHEN_QUIET = "After `quiet` without a recurrence. A saturated counter must be cleared first."
_WHEN_ALIKE = "When the host is like its peers, or more than a tenth of them are like it."
_MOVE = "Move the cable to the leaf that the finding names."
_LINK = "smpquery --Guid portinfo SWITCH PORT | grep -E '^#|Link'"
_ERRORS = "perfquery --Guid SWITCH PORT"
_ERRORS_AT_BOTH_ENDS = f"{_ERRORS}; perfquery --Guid FAR_SWITCH FAR_PORT"
_DISABLE = "Disable the port with `ibportstate --Guid SWITCH PORT disable`"
_OWN_LEAF = "smpquery --Ca ADAPTER --Direct nodedesc 0,1"
_OF_UPLINK = ("uplink_down", "uplink_slow", "uplink_errors", "uplink_flapping")
_OF_CABLE = ("cable_down", "cable_slow", "cable_errors")

# fmt: off
_TABLE = (
    Check("switch_down", Area.NETWORK, _CRITICAL, _FAILS, "A switch is down",
          "A complete scan no longer finds the switch, or every host on it has lost its link to it.",
          "smpquery --Guid nodedesc SWITCH",
          "Check the switch's power and console. If it runs, check its uplinks.",
          # It outlasts its ports' own findings, or they would page when it cleared.
          "When it has been up for 1.5 times `port_recovery`, or is retired in a fabric file.",
          inhibits=(*_OF_UPLINK, *_OF_CABLE, "host_unplugged", "switch_congested")),
    Check("uplink_down", Area.NETWORK, _WARNING, _FAILS, "A link between switches is down",
          "A link between switches is down, so the parallel links carry its traffic.",
          _LINK, RECABLE, _WHEN_UP, inhibits=("uplink_slow", "uplink_errors")),
    Check("uplink_slow", Area.NETWORK, _CRITICAL, _DEGRADES, "A link between switches is slow",
          "A link between switches trained with fewer lanes or at a lower speed. Routing still uses it, so "
          "it slows every job that crosses it.",
          _LINK, f"{_DISABLE}, so that traffic avoids it. {RECABLE}",
          AT_ONCE),
    Check("uplink_errors", Area.NETWORK, _WARNING, _DEGRADES, "A link between switches has many errors",
          "The link is up, but damages packets.", _ERRORS_AT_BOTH_ENDS, RECABLE, _WHEN_QUIET),
    Check("uplink_flapping", Area.NETWORK, _WARNING, _DEGRADES, "A link between switches keeps going down",
          "The link has dropped several times within `flap_window`, and each drop reroutes the subnet.",
          _ERRORS, f"{_DISABLE}. {RECABLE}", _WHEN_QUIET,
          inhibits=("uplink_down", "uplink_errors")),
    Check("switch_congested", Area.NETWORK, _WARNING, _NONE, "A switch's links stay congested",
          "For `sustained`, the switch has waited to send on links to other switches.",
          "perfquery --Guid SWITCH --all_ports --loop_ports | grep -E '^#|XmitWait'",
          "Look for a failed parallel link, a slow receiver, or jobs that share the links.",
          "After `quiet` without a recurrence.", fleet_wide=True),

    Check("cable_down", Area.NETWORK, _WARNING, _FAILS, "A host's cable is down",
          "A scan no longer finds a host's port, and no agent reports the fault.",
          _LINK, RECABLE, AT_ONCE, inhibits=("cable_slow", "cable_errors")),
    Check("cable_slow", Area.NETWORK, _WARNING, _DEGRADES, "A host's cable is slow",
          "A host's cable is slower than before or than its other cables, and no agent reports the fault.",
          _LINK, RECABLE, AT_ONCE),
    Check("cable_errors", Area.NETWORK, _WARNING, _DEGRADES, "A leaf receives damaged packets from a host",
          "A leaf switch receives damaged packets from a host. The host's own counters do not show them.",
          _ERRORS, RECABLE, _WHEN_QUIET),
    Check("cable_wrong_rail", Area.NETWORK, _WARNING, _DEGRADES, "A cable is on the wrong rail",
          "The HCA is on the leaf of another rail, so its traffic to its own rail crosses the spines.",
          _OWN_LEAF, _MOVE, AT_ONCE),
    Check("cable_wrong_leaf", Area.NETWORK, _WARNING, _DEGRADES, "A cable is on another group's leaf",
          "The HCA is on a leaf that the rest of its host's group does not use, so its traffic to "
          "that group crosses the spines.",
          _OWN_LEAF, _MOVE, AT_ONCE),
    Check("host_unplugged", Area.NETWORK, _WARNING, _NONE, "A host has left the fabric",
          "None of the host's cables has a link, and its agent is silent. It is probably off or rebooting.",
          "ping -c 1 HOST", "Check the host's power and console.", AT_ONCE,
          inhibits=("agent_silent", "cable_down"), fleet_wide=True),
    Check("host_unlike_peers", Area.NETWORK, _WARNING, _DEGRADES, "A host's hardware is unlike its peers'",
          "The host has fewer devices or slower links than nearly all hosts with the same GPU and CPU "
          "models. Its agent has never seen it do better.",
          "railwatch topology", "Compare the host with a peer: seating, cables, and firmware settings.",
          _WHEN_ALIKE),
    Check("host_version_differs", Area.AGENT, _WARNING, _NONE,
          "A host's driver or firmware is unlike its peers'",
          "Nearly all hosts with the same GPU and CPU models run another driver or firmware version.",
          "nvidia-smi --query-gpu=driver_version,vbios_version --format=csv && ibstat | grep Firmware",
          "Bring the host to its peers' version.", _WHEN_ALIKE, fleet_wide=True),

    Check("agent_silent", Area.AGENT, _WARNING, _NONE, "An agent does not answer the cluster service",
          "The agent does not answer the cluster service, so its host is unknown and scores lower.",
          "curl --max-time 5 AGENT_URL/healthz",
          "Check the host, its agent, and the network between them and the cluster service.", AT_ONCE,
          fleet_wide=True),
    Check("agent_invalid", Area.AGENT, _WARNING, _NONE, "An agent's answers cannot be used",
          "The agent's responses are malformed, too large or of another schema, or claim another host.",
          "curl --max-time 5 AGENT_URL/v1/findings",
          "Check that a railwatch agent of a matching release listens there, under its own host name.",
          AT_ONCE, fleet_wide=True),
    Check("scan_failing", Area.AGENT, _WARNING, _NONE, "The fabric cannot be scanned",
          "Scans or counter readings fail, are incomplete or have stopped, so faults between switches "
          "would be missed.",
          "ibnetdiscover > /dev/null",
          "Fix the cause that the finding gives. If queries get no answer, suspect the HCA or switch at "
          "the end of the path shown.",
          "After a complete scan."),
)
# fmt: on
FABRIC_CHECKS: Mapping[str, Check] = {check.name: check for check in _TABLE}
