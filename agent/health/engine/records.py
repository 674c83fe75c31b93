"""What the tracker keeps of each fault. An agent stores these in its state file."""

from collections.abc import Callable
from typing import Self

import msgspec
from msgspec.structs import replace

from ...common.dates import UnixTime
from ..finding import Finding
from .check import Check
from .observation import Evidence, Key

MIGRATED = "migrated"  # the reason of evidence from a version 1 state file, which kept only a sentence


class _Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    check: str
    component: str
    device: str

    @property
    def key(self) -> Key:
        return self.check, self.component


class Pending(_Record, frozen=True, kw_only=True):
    """A fault that has yet to last long enough. The next run goes on from it."""

    since: UnixTime


class _WithEvidence(_Record, frozen=True, kw_only=True):
    evidence: Evidence

    def renamed(self, new_id: Callable[[str], str]) -> Self:
        evidence = replace(self.evidence, related=tuple(map(new_id, self.evidence.related)))
        return replace(self, component=new_id(self.component), device=new_id(self.device), evidence=evidence)


class Accepted(_WithEvidence, frozen=True, kw_only=True):
    """A finding that the operator can live with, for as long as its fingerprint stays the same."""

    # A rate is observed only when its counter rises, so it stays accepted through pauses of this length.
    keep_for: float = 0


class ActiveFinding(_WithEvidence, frozen=True, kw_only=True):
    """A check that is firing, whether it is shown or another one inhibits it."""

    since: UnixTime
    action: str = ""
    parts: tuple[str, ...] = ()
    serial: str | None = None
    secondary: bool = False
    keep_firing_for: float = 0
    last_seen: float = 0  # Unix time, kept coarse so that the file is rarely written
    shown_as: tuple[str, str, str] | None = None  # the check, component and device that were paged first

    def renamed(self, new_id: Callable[[str], str]) -> Self:
        new = replace(super().renamed(new_id), parts=tuple(map(new_id, self.parts)))
        if self.shown_as is None:
            return new
        check, component, device = self.shown_as
        return replace(new, shown_as=(check, new_id(component), new_id(device)))

    def finding(self, check: Check, summary: str) -> Finding:
        return Finding(
            check=check.name,
            severity=check.severity,
            component=self.component,
            device=self.device,
            summary=summary,
            action=self.action or check.action,
            since=self.since,
            reason=self.evidence.reason,
            observed=self.evidence.observed,
            expected=self.evidence.expected,
            unit=self.evidence.unit,
            fingerprint=self.evidence.fingerprint(self.key),
        )
