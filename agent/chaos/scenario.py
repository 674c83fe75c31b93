"""A scenario: a steady state, faults, and what must follow by when. It is a stored format."""

from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct

VERSION = 1

_Text = Annotated[str, Meta(min_length=1, max_length=10_000)]
_Name = Annotated[str, Meta(min_length=1, max_length=253)]


class Seconds(float):
    """Written with its unit, as in `1m30s`."""


class _Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Steady(_Section, frozen=True, kw_only=True):
    """The host's agent answers, and the host has no finding and no alert."""

    within: Seconds = Seconds(30)
    score: Annotated[int, Meta(ge=0, le=100)] = 0  # the least
    queries: tuple[_Text, ...] = ()


class Synthetic(_Section, frozen=True, kw_only=True):
    check: _Name
    component: _Name
    enforce: bool = False


class Commands(_Section, frozen=True, kw_only=True):
    inject: _Text
    undo: _Text
    timeout: Seconds = Seconds(300)  # of each


class ScenarioFault(_Section, frozen=True, kw_only=True):
    simulate: _Name | None = None
    finding: Synthetic | None = None
    commands: Commands | None = None
    hosts: _Text | None = None  # such as gpu[01-08], in place of the drill's host
    at: Seconds = Seconds(0)
    after_page: bool = False  # it, and so every later fault, also waits for the drill's first page
    lasts: Seconds | None = None  # else until all that is expected has followed

    def __post_init__(self) -> None:
        if [self.simulate, self.finding, self.commands].count(None) != 2:
            raise ValueError("a fault needs exactly one of simulate, finding and commands")
        if self.hosts and not self.simulate:
            raise ValueError("only a simulated fault takes hosts")

    def __str__(self) -> str:
        if self.finding:
            return f"a drill of {self.finding.check} on {self.finding.component}"
        if self.hosts:
            return f"{self.simulate} on {self.hosts}"
        return self.simulate or "the scenario's command"


class Detected(_Section, frozen=True, kw_only=True):
    within: Seconds = Seconds(30)
    findings: dict[_Name, _Name] = {}  # by check, a shell pattern for its component
    queries: tuple[_Text, ...] = ()


class Paged(_Section, frozen=True, kw_only=True):
    within: Seconds = Seconds(60)
    alerts: tuple[_Name, ...] = ()  # a name for each page
    job_alerts: tuple[_Name, ...] = ()  # likewise; a job's alert that is not listed is ignored
    stands: bool = False  # each still fires, without a break, when the faults are undone
    mentions: tuple[_Text, ...] = ()  # shell patterns, each of which one of these alerts' texts holds


class PlacementChange(StrEnum):
    MOVES = "moves"  # the placer would move a running job off the host
    LOWER = "lower"  # its score falls
    UNCHANGED = "unchanged"


class Rerouted(_Section, frozen=True, kw_only=True):
    within: Seconds = Seconds(30)
    placement: PlacementChange = PlacementChange.UNCHANGED


class Cleared(_Section, frozen=True, kw_only=True):
    within: Seconds = Seconds(60)  # from the last undo


class Expect(_Section, frozen=True, kw_only=True):
    """What is not listed must not happen."""

    detected: Detected = Detected()
    paged: Paged = Paged()
    rerouted: Rerouted = Rerouted()
    cleared: Cleared | None = None
    watch: Seconds = Seconds(6)  # how long the faults then stay, for what must not happen to show


class Scenario(_Section, frozen=True, kw_only=True):
    version: Literal[1]
    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$(?!\n)")]
    description: str = ""
    host: _Name | None = None
    scope: Literal["host", "fleet"] = "host"  # whose findings and pages count
    steady: Steady = Steady()
    faults: Annotated[tuple[ScenarioFault, ...], Meta(min_length=1, max_length=100)]
    expect: Expect

    @property
    def simulated_faults(self) -> list[str]:
        """Those that name no hosts of their own."""
        return [fault.simulate for fault in self.faults if fault.simulate and not fault.hosts]
