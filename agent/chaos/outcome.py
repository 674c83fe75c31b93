"""What came of drills. `Results` is the JSON report."""

from enum import StrEnum

from msgspec import Struct


class Stage(StrEnum):
    STEADY = "steady"
    INJECTED = "injected"
    DETECTED = "detected"
    PAGED = "paged"
    REROUTED = "rerouted"
    UNDONE = "undone"
    CLEARED = "cleared"


class Result(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


class StageResult(Struct, frozen=True):
    stage: Stage
    result: Result
    detail: str
    seconds: float | None = None  # from the first fault; for cleared, from the last undo


class TimelineEvent(Struct, frozen=True):
    seconds: float  # from the first fault
    stage: Stage
    detail: str


class DrillOutcome(Struct, frozen=True, kw_only=True):
    scenario: str
    host: str
    passed: bool
    started: float  # Unix time
    seconds: float
    verdicts: list[StageResult]
    timeline: list[TimelineEvent]


class Results(Struct, frozen=True, kw_only=True):
    schema: int = 1
    simulated: bool
    seed: int | None = None
    passed: bool
    interrupted: bool
    drills: list[DrillOutcome]
