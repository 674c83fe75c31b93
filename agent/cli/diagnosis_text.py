"""A diagnosis as plain lines."""

from collections.abc import Iterator

from ..common.dates import date
from ..health.diagnosis import Culprit, Diagnosis, Verdict

_MOST_IN_HEADLINE = 3


def diagnosis_lines(diagnosis: Diagnosis) -> Iterator[str]:
    yield _headline(diagnosis)
    if diagnosis.since:
        yield f"from {date(diagnosis.since)}" + (f" to {date(diagnosis.until)}" if diagnosis.until else "")
    for culprit in diagnosis.culprits:
        yield ""
        yield _name(culprit)
        yield from (f"  {sentence}" for sentence in culprit.evidence)
    if diagnosis.reasons:
        yield ""
        yield from diagnosis.reasons


def _headline(diagnosis: Diagnosis) -> str:
    parts = [diagnosis.job] if diagnosis.job else []
    if names := [_name(culprit) for culprit in diagnosis.culprits]:
        more = f" and {len(names) - _MOST_IN_HEADLINE} more" if names[_MOST_IN_HEADLINE:] else ""
        noun = "culprits" if names[1:] else "culprit"
        parts.append(f"likeliest {noun} {'; '.join(names[:_MOST_IN_HEADLINE])}{more}")
    elif diagnosis.verdict in (Verdict.STALLED, Verdict.SLOW):
        parts.append("culprit unknown")
    line = diagnosis.verdict.upper() + (f": {', '.join(parts)}" if parts else "")
    return line + (" (simulated)" if diagnosis.simulated else "")


def _name(culprit: Culprit) -> str:
    place = culprit.place
    if culprit.rank is None:
        return place or "an unnamed process"
    return f"rank {culprit.rank}" + (f" ({place})" if place else "")
