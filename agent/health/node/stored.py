"""The state file: what must outlive the agent. Bytes in and bytes out.

A field may be added within a version if it has a default. Anything else needs a new version.
"""

from typing import Any

import msgspec

from ....collectors.common.errors import InputError
from ....collectors.common.text import decode_text
from ...common.files import NewerVersionError
from ...topology.graph import Graph
from ...topology.node.expected import Expected
from ...topology.node.validity import first_violation
from ..engine.records import MIGRATED, Accepted, ActiveFinding, Pending, UnixTime

VERSION = 2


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

    @property
    def key(self) -> tuple[str, str, str]:
        return self.kind, self.code, self.address


class Stored(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    expected: Expected = Expected()
    accepted: tuple[Accepted, ...] = ()
    accepted_gpus: int | None = None  # how many the operator has said are enough
    # The rest holds for one boot.
    boot_id: str | None = None
    active: tuple[ActiveFinding, ...] = ()
    pending: tuple[Pending, ...] = ()
    latches: tuple[Latch, ...] = ()
    resolved_until: dict[str, float] = {}  # by PCI address, the uptime up to which its events are over


class _Version(msgspec.Struct):
    version: int


class _File(_Version):
    state: dict[str, Any]


def encode(stored: Stored) -> bytes:
    return msgspec.json.encode({"version": VERSION, "state": stored}) + b"\n"


def decode(data: bytes) -> Stored:
    """Raise `NewerVersionError` for a later release's file, and `InputError` for a damaged one."""
    try:
        text = decode_text(data, errors="strict")
        version = msgspec.json.decode(text, type=_Version).version
        if version > VERSION:
            raise NewerVersionError(f"the state file has version {version}, and this release reads {VERSION}")
        if version < 1:
            raise ValueError(f"there is no version {version}")
        state = msgspec.json.decode(text, type=_File).state
        stored = msgspec.convert(_from_version_1(state) if version == 1 else state, Stored)
        if violation := first_violation(Graph(nodes=stored.expected.nodes, edges=stored.expected.edges)):
            raise ValueError(violation.cause)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"the state file is damaged: {error}") from None
    return stored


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
