"""The `diagnosis` document: why a job is stalled or slow, from its counters or from its own records."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

SCHEMA = 1


class Verdict(StrEnum):
    """From least to most telling."""

    UNKNOWN = "unknown"
    HEALTHY = "healthy"
    SLOW = "slow"
    STALLED = "stalled"


class Culprit(Struct, frozen=True, kw_only=True):
    """What is not known of it is null."""

    rank: Annotated[int | None, Meta(description="Its global rank in the job.")] = None
    host: str | None = None
    gpu: Annotated[str | None, Meta(description="Its id in the host's graph, such as gpu3.")] = None
    component: Annotated[str | None, Meta(description="The faulty part, such as cable:mlx5_4/1.")] = None
    evidence: Annotated[tuple[str, ...], Meta(description="Sentences, the strongest first.")] = ()

    @property
    def place(self) -> str:
        return " ".join(dict.fromkeys(filter(None, (self.host, self.gpu, self.component))))


class Diagnosis(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    job: str | None = None
    simulated: bool = False
    verdict: Verdict
    since: Annotated[float | None, Meta(description="When the trouble began, in Unix time.")] = None
    until: Annotated[float | None, Meta(description="When it ended, if it has.")] = None
    culprits: Annotated[tuple[Culprit, ...], Meta(description="The likeliest first. None is an answer.")] = ()
    reasons: Annotated[tuple[str, ...], Meta(description="Sentences that explain the verdict.")] = ()


def combined(diagnoses: Sequence[Diagnosis]) -> Diagnosis:
    """Of one job from several sources: the most telling verdict, with the culprits of those that reach it."""
    # A suspect in one source stands, though another sees nothing wrong.
    ranked = sorted(
        diagnoses,
        key=lambda each: (
            each.verdict in (Verdict.SLOW, Verdict.STALLED),
            each.verdict is Verdict.UNKNOWN and bool(each.culprits or each.since),
            list(Verdict).index(each.verdict),
        ),
        reverse=True,
    )
    agreeing = [each for each in ranked if each.verdict is ranked[0].verdict]
    return Diagnosis(
        job=next((each.job for each in ranked if each.job), None),
        simulated=any(each.simulated for each in ranked),
        verdict=ranked[0].verdict,
        since=next((each.since for each in agreeing if each.since), None),
        until=next((each.until for each in agreeing if each.until), None),
        culprits=tuple(culprit for each in agreeing for culprit in each.culprits),
        reasons=tuple(reason for each in ranked for reason in each.reasons),
    )
