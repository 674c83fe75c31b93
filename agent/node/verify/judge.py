"""Judges each speed against what is configured, comparable parts, the node's past and its links."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from ...health.verification import Measurement, Outcome, Problem, StepResult, Verification
from ...topology.graph import NODE
from .report import Speed, ToolReport

_OF_A_PEER = 0.8  # sound GPUs of one host differ by up to 17% in nvbandwidth's published runs
_OF_A_LINK = 0.45  # sound ones reach 65% to 98% of a link's rate, and so under 45% at half its width
_FEWEST_SIBLINGS = 2
_BANDWIDTHS = ("GB/s", "Gb/s")
_BASES = {
    "configured": "at least {} is expected",
    "siblings": "comparable parts of this node reach {}",
    "past": "it has reached {} before",
    "link": "its links carry {}",
}


class Standards(NamedTuple):
    configured: Mapping[str, float] = {}  # the least, by the first word of a measurement's name
    past: Sequence[Verification] = ()


class _Reference(NamedTuple):
    basis: str
    value: float
    share: float  # of it that must be reached


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    return max(outcomes, key=list(Outcome).index, default=Outcome.PASSED)


def judge(name: str, report: ToolReport, standards: Standards, seconds: float = 0) -> StepResult:
    best = _best_before(name, standards.past)
    measurements = []
    for speed in report.speeds:
        measurement, references = speed.measurement, list(_references(speed, report.speeds, standards, best))
        if references and measurement.unit in _BANDWIDTHS:
            basis, value, share = max(references, key=lambda each: each.value * each.share)
            low = measurement.value < value * share
            measurement = replace(measurement, expected=round(value, 6), basis=basis, low=low)
        measurements.append(measurement)
    problems = (*report.problems, *_blame(measurements))
    return StepResult(
        name=name,
        outcome=worst(problem.outcome for problem in problems),
        seconds=round(seconds, 1),
        problems=problems,
        measurements=tuple(measurements),
    )


def _identity(measurement: Measurement) -> tuple[str, str, str | None]:
    """A part's past follows its serial, so a replacement starts without one."""
    return measurement.name, measurement.serial or measurement.component, measurement.peer


def _best_before(step: str, past: Sequence[Verification]) -> dict[object, float]:
    """The best and not the last, or a slow decline would never be noticed."""
    best: dict[object, float] = defaultdict(float)
    for result in (each for run in past for each in run.steps if each.name == step):
        for measurement in result.measurements:
            best[_identity(measurement)] = max(best[_identity(measurement)], measurement.value)
    return best


def _references(
    speed: Speed, speeds: Sequence[Speed], standards: Standards, best: Mapping[object, float]
) -> Iterator[_Reference]:
    measurement = speed.measurement
    if usual := _usual(speed, [each for each in speeds if each.measurement.name == measurement.name]):
        yield _Reference("siblings", usual, _OF_A_PEER)
    if (least := standards.configured.get(measurement.name.split()[0])) is not None:
        yield _Reference("configured", least, 1)
        return
    if before := best.get(_identity(measurement)):
        yield _Reference("past", before, _OF_A_PEER)
    if speed.link:
        yield _Reference("link", speed.link, _OF_A_LINK)


def _usual(speed: Speed, alike: Sequence[Speed]) -> float | None:
    ends = _ends(speed.measurement)
    if speed.siblings is None:
        return None
    group = [each.measurement for each in alike if each is not speed and each.siblings == speed.siblings]
    # One slow part slows every pair that it is in, which among few parts is most pairs.
    others = [each for each in group if ends.isdisjoint(_ends(each))]
    values = [each.value for each in (others if len(others) >= _FEWEST_SIBLINGS else group)]
    return median(values) if len(values) >= _FEWEST_SIBLINGS else None


def _ends(measurement: Measurement) -> set[str]:
    return {measurement.component, measurement.peer or measurement.component}


def _blame(measurements: Sequence[Measurement]) -> Iterator[Problem]:
    """A part that is slow with each of several peers is named once, and any other slow pair as a pair."""
    by_name = defaultdict(list)
    for each in measurements:
        by_name[each.name].append(each)
    for alike in by_name.values():
        low = [each for each in alike if each.low]
        if len(low) == len(alike) > _FEWEST_SIBLINGS:
            yield _problem(NODE, "every part is slow", low)
            continue
        for part in sorted({end for each in low for end in _ends(each)}):
            own = [each for each in alike if part in _ends(each)]
            peers = {end for each in own for end in _ends(each)} - {part}
            if len(peers) > 1 and all(each.low for each in own):
                yield _problem(part, f"{part} is slow with every peer", own)
                low = [each for each in low if each not in own]
        for each in low:
            subject = "the node" if each.component == NODE else each.component
            yield _problem(
                each.component, f"{subject} is slow" + (f" with {each.peer}" if each.peer else ""), [each]
            )


def _problem(component: str, words: str, low: Sequence[Measurement]) -> Problem:
    slowest = min(low, key=lambda each: each.value)
    reference = _BASES[str(slowest.basis)].format(f"{slowest.expected:.4g}")
    summary = f"{words}: {slowest.name} is {slowest.value:.4g} {slowest.unit}, and {reference}"
    return Problem(outcome=Outcome.FAILED, component=component, summary=summary)
