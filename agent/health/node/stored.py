"""The state file: what must outlive the agent. Bytes in and bytes out.

A field may be added within a version if it has a default. Anything else needs a new version.
"""

from typing import Annotated

import msgspec

from ....collectors.common.errors import InputError
from ...topology.graph import Graph
from ...topology.node.expected import Expected
from ...topology.node.validity import flaw_in

VERSION = 1

_Time = Annotated[float, msgspec.Meta(ge=-1e10, le=1e11)]  # Unix time that a calendar can show


class NewerVersionError(InputError):
    """The file is sound, but a later release wrote it."""


class _Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class Latch(_Record, frozen=True, kw_only=True):
    """An event that stands until there is evidence that it was dealt with."""

    kind: str  # an EventKind, or "ecc" for a rise of the uncorrectable count
    code: str
    address: str
    critical: bool
    since: _Time
    uptime: float | None = None  # seconds from the boot to the event
    serial: str | None = None  # of the card that was in the slot
    counters: dict[str, float] = {}  # those that restart with the GPU, as they then stood
    seen: tuple[str, ...] = ()  # states that the GPU has been in since, whose end is evidence


class ActiveFinding(_Record, frozen=True, kw_only=True):
    """A check that is raised, whether it is shown or another one explains it."""

    check: str
    component: str
    device: str
    summary: str
    since: _Time
    action: str = ""  # where it differs from the check's
    parts: tuple[str, ...] = ()  # what it lowers, where that is not its component
    serial: str | None = None
    echo: bool = False
    linger: float = 0  # how long it outlasts its last sign
    last_seen: float = 0  # Unix time, kept coarse so that the file is rarely written
    shown_as: tuple[str, str, str] | None = None  # the check, component and device that were paged first


class Pending(_Record, frozen=True, kw_only=True):
    """A fault that has yet to last for its hold. The next run goes on from it."""

    check: str
    component: str
    device: str
    since: _Time


class Accepted(_Record, frozen=True, kw_only=True):
    """A finding that the operator can live with."""

    check: str
    component: str
    device: str
    summary: str


class Stored(_Record, frozen=True, kw_only=True):
    expected: Expected = Expected()
    accepted: tuple[Accepted, ...] = ()
    accepted_gpus: int | None = None  # how many the operator has said are enough
    # The rest holds for one boot.
    boot_id: str | None = None
    standing: tuple[ActiveFinding, ...] = ()
    pending: tuple[Pending, ...] = ()
    latches: tuple[Latch, ...] = ()
    dealt_with: dict[str, float] = {}  # by PCI address, the uptime up to which its events are over


class _Version(msgspec.Struct):
    version: int


class _File(_Version):
    state: Stored


def encode(stored: Stored) -> bytes:
    return msgspec.json.encode(_File(VERSION, stored)) + b"\n"


def decode(data: bytes) -> Stored:
    """Raise `NewerVersionError` for a later release's file, and `InputError` for a damaged one."""
    data = data.removeprefix(b"\xef\xbb\xbf")
    try:
        version = msgspec.json.decode(data, type=_Version).version
        if version > VERSION:
            raise NewerVersionError(f"the state file has version {version}, and this release reads {VERSION}")
        if version < 1:
            raise ValueError(f"there is no version {version}")
        stored = msgspec.json.decode(data, type=_File).state
        if flaw := flaw_in(Graph(nodes=stored.expected.nodes, edges=stored.expected.edges)):
            raise ValueError(flaw.cause)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"the state file is damaged: {error}") from None
    return stored
