"""The driver's recovery action for a GPU, whether NVML gives it or the line of an Xid 154."""

from ..engine.observation import Evidence, Observation

_REBOOT = "Drain the node and reboot it."
# What the driver asks for, and the action where that is not a reset.
_RECOVERIES = {
    "reset_gpu": ("a GPU reset", ""),
    "drain_and_reset": ("a drain and a GPU reset", ""),
    "reboot_node": ("a node reboot", _REBOOT),
    "reboot_system": ("a node reboot", _REBOOT),
    "reset_bus": ("a bus reset", _REBOOT),
    "drain_p2p": (
        "a drain of peer-to-peer traffic",
        "Let the GPU's jobs end. The driver then clears this by itself, or asks for a reset.",
    ),
    "recover_imex_domain": ("a recovery of the IMEX domain", "Restart nvidia-imex on the domain's nodes."),
}
# States of the NVLink fabric, in which the GPU itself is sound.
FABRIC_ACTIONS = ("drain_p2p", "recover_imex_domain")


def needs_reset(action: str | None) -> bool:
    return action not in (None, "none", *FABRIC_ACTIONS)


def needs_no_reset(action: str | None) -> bool:
    """The driver has said so. One that gives no action has said nothing."""
    return action is not None and not needs_reset(action)


def observe_recovery(
    check: str, action: str, device: str, settle: float, who: str = "$device"
) -> Observation:
    """It waits for the fault that led the driver to ask."""
    wanted, how = _RECOVERIES.get(action, ("$observed", ""))
    evidence = Evidence("recovery_action", f"{who} needs {wanted}, according to the driver", action, "none")
    return Observation(check, device, evidence, how, pending_for=settle, secondary=True)
