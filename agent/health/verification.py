"""The result of `railwatch verify`: what the command prints, and what the history keeps."""

from enum import StrEnum

import msgspec

SCHEMA = 1


class Outcome(StrEnum):
    """From best to worst, in the order of `Status`."""

    PASSED = "passed"
    WARNING = "warning"  # passed, with something that can wait for working hours
    INCONCLUSIVE = "inconclusive"  # a tool is missing, skipped its tests or is misconfigured
    FAILED = "failed"


class Measurement(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str  # with its parameters, so that only like is compared: "all_reduce 8 GiB on 8 GPUs"
    component: str  # the id of a GPU or an adapter, or `node`
    value: float
    unit: str
    peer: str | None = None  # the other end, where there are two
    serial: str | None = None  # the component's UUID or GUID
    expected: float | None = None
    basis: str | None = None  # where `expected` comes from: siblings, past, link or configured
    low: bool = False  # too far below `expected`


class Problem(msgspec.Struct, frozen=True, kw_only=True):
    outcome: Outcome
    component: str
    summary: str


class StepResult(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # dcgm, nccl, nvbandwidth, perftest, a command's name, or `watch` for findings and counters
    outcome: Outcome
    seconds: float = 0.0
    problems: tuple[Problem, ...] = ()
    measurements: tuple[Measurement, ...] = ()


class Verification(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    host: str
    simulated: bool = False
    started: float  # Unix time; a pass vouches only for faults that began before this
    finished: float
    outcome: Outcome
    summary: str  # one line
    steps: tuple[StepResult, ...] = ()
    not_tested: tuple[str, ...] = ()  # what no tool covered, and why

    @property
    def passed(self) -> bool:
        return self.outcome in (Outcome.PASSED, Outcome.WARNING)
