"""The state file: what must outlive the agent. Bytes in and bytes out.

A field may be added within a version if it has a default. Anything else needs a new version.
"""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from ...common.dates import UnixTime
from ...common.saved_state import decode_versioned
from ...topology.graph import Graph
from ...topology.node.expected import Expected
from ...topology.node.shortfall import Shortfall
from ...topology.node.validity import first_violation
from ..engine.observation import Key
from ..engine.records import MIGRATED, Accepted, ActiveFinding, Pending
from ..maintenance import Maintenance

VERSION = 2

LatchKey = tuple[str, str, str]  # kind, code, address


class Latch(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An event that stands until there is evidence that it was dealt with."""

    kind: str  # an EventKind, or "ecc" for a rise of the uncorrectable count
    code: str
    address: str
    critical: bool
    since: UnixTime
    uptime: float | None = None  # seconds from the boot to the event
    serial: str | None = None  # of the card that was in the slot
    counters: dict[str, float] = {}  # those that restart with the GPU, as they then stood
    seen: tuple[str, ...] = ()  # states that the GPU has been in since, whose end is evidence
    accepted: bool = False  # it raises no finding, and still waits for its evidence

    @property
    def key(self) -> LatchKey:
        return self.kind, self.code, self.address


class Acceptance(msgspec.Struct, frozen=True, omit_defaults=True):
    """An operator's acceptance of one finding, with what is needed to undo it."""

    finding: ActiveFinding
    reason: str = ""
    since: UnixTime | None = None
    until: UnixTime | None = None
    shortfall: Shortfall | None = None
    latches: tuple[LatchKey, ...] = ()

    @property
    def key(self) -> Key:
        return self.finding.key

    def renamed(self, new_id: Callable[[str], str]) -> "Acceptance":
        shortfall = self.shortfall and self.shortfall.renamed(new_id)
        return replace(self, finding=self.finding.renamed(new_id), shortfall=shortfall)


class Stored(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    expected: Expected = Expected()
    accepted: tuple[Accepted, ...] = ()
    accepted_gpus: int | None = None  # from version 1: how many the operator has said are enough
    acceptances: tuple[Acceptance, ...] = ()
    maintenance: Maintenance | None = None
    # The rest holds for one boot.
    boot_id: str | None = None
    active: tuple[ActiveFinding, ...] = ()
    pending: tuple[Pending, ...] = ()
    latches: tuple[Latch, ...] = ()
    uneven_jobs: tuple[str, ...] = ()  # workloads whose pauses are no sign of a stall, such as servers
    resolved_until: dict[str, float] = {}  # by PCI address, the uptime up to which its events are over


class _File(msgspec.Struct):
    state: dict[str, Any]


def encode(stored: Stored) -> bytes:
    return msgspec.json.encode({"version": VERSION, "state": stored}) + b"\n"


def decode(data: bytes) -> Stored:
    return decode_versioned(data, VERSION, _decode_state)


def _decode_state(text: str, version: int) -> Stored:
    state = msgspec.json.decode(text, type=_File).state
    stored = msgspec.convert(_from_version_1(state) if version == 1 else state, Stored)
    if violation := first_violation(Graph(nodes=stored.expected.nodes, edges=stored.expected.edges)):
        raise ValueError(violation.cause)
    return stored


def with_admin_changes(own: Stored, other: Stored) -> Stored:
    """`own`, with the acceptances and the maintenance that a command has left in `other`."""
    keys = {each.key for each in other.acceptances}
    latches = {each.key: each for each in (*own.latches, *(each for each in other.latches if each.accepted))}
    return replace(
        own,
        accepted=(*own.accepted, *other.accepted),
        acceptances=(*own.acceptances, *other.acceptances),
        maintenance=other.maintenance or own.maintenance,
        active=tuple(each for each in own.active if each.key not in keys),
        latches=tuple(latches.values()),
        resolved_until=own.resolved_until | other.resolved_until,
    )


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """It kept a sentence for each finding, which is shown until the fault is next observed."""
    names = {
        "standing": "active",
        "dealt_with": "resolved_until",
        "linger": "keep_firing_for",
        "echo": "secondary",
    }

    def renamed(record: dict[str, Any]) -> dict[str, Any]:
        return {names.get(name, name): value for name, value in record.items()}

    def with_evidence(record: dict[str, Any]) -> dict[str, Any]:
        evidence = {"reason": MIGRATED, "template": "$text", "details": {"text": record.get("summary")}}
        return renamed(record) | {"evidence": evidence}

    state = renamed(state)
    for name in ("active", "accepted"):
        state[name] = list(map(with_evidence, msgspec.convert(state.get(name, []), list[dict[str, Any]])))
    return state
