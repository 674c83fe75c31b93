"""What a simulated fleet is made of: its hosts, their jobs, and how fast its time runs."""

from collections.abc import Mapping
from typing import NamedTuple

from ...simulator.machines import MACHINES

WHOLE, MIG = "dgx-h100", "h100-mig"
HOSTS_PER_LEAF, SPINES, CABLES_PER_SPINE = 8, 4, 2

# The waiting times that are minutes or days on a real fleet.
SHORT_THRESHOLDS = (
    "boot_grace=2s",
    "training=3s",
    "settle=3s",
    "sustained=5s",
    "slowdown=2s",
    "collector_grace=20s",
    "binding_grace=2s",
    "quiet=6s",
    "port_recovery=6s",
    "flap_window=30s",
    "stall=4s",
    "stall_patience=15s",
)


class PlannedHost(NamedTuple):
    name: str
    machine: str = WHOLE
    # The simulator's. Hosts with the same load run the same Slurm job, which thus spans them.
    load: str = "busy"
    reserved: Mapping[int, range] = {}  # by Slurm job, GPUs that it holds and leaves idle


class Plan(NamedTuple):
    hosts: tuple[PlannedHost, ...]
    interval: float = 1.0  # of the agents
    hang_timeout: float = 8.0
    thresholds: tuple[str, ...] = SHORT_THRESHOLDS


def rails(machine: str) -> list[str]:
    """The adapters of its GPUs, in their order."""
    adapters = {each.gpu: each.name for each in MACHINES[machine].adapters if each.gpu is not None}
    return [adapters[gpu] for gpu in sorted(adapters)]


def _numbered(*kinds: PlannedHost) -> tuple[PlannedHost, ...]:
    return tuple(kind._replace(name=f"gpu{number:02}") for number, kind in enumerate(kinds, 1))


_BUSY, _VARYING, _FREE = PlannedHost(""), PlannedHost("", load="varying"), PlannedHost("", load="idle")

DEMO = Plan(
    _numbered(
        *[_BUSY] * 4,
        _FREE._replace(reserved={812: range(4)}),
        *[_FREE] * 3,
        *[_VARYING] * 2,
        _VARYING._replace(machine=MIG),
        _FREE._replace(reserved={840: range(2), 841: range(4, 5)}),
        *[_FREE] * 4,
    ),
    interval=2.0,
)
# Each leaf group has two free hosts, so that a job can leave a broken host, or a broken group.
DRILLS = Plan(_numbered(*[_BUSY] * 6, _FREE, _FREE, *[_BUSY] * 5, _BUSY._replace(machine=MIG), _FREE, _FREE))
