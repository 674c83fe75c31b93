"""The result of `railwatch verify` as plain lines."""

from collections import defaultdict
from collections.abc import Iterator

from ..health.verification import Measurement, StepResult, Verification
from .terminal import headline


def verification_lines(result: Verification) -> Iterator[str]:
    yield headline(f"{result.outcome.upper()}: {result.summary}", " (simulated)" if result.simulated else "")
    yield ""
    for step in result.steps:
        yield from _step_lines(step)
    if result.not_tested:
        yield ""
        yield from (f"not tested: {words}" for words in result.not_tested)


def _step_lines(step: StepResult) -> Iterator[str]:
    yield f"{step.outcome:<13}{step.name}" + (f" ({step.seconds:g} s)" if step.seconds else "")
    by_name = defaultdict(list)
    for each in step.measurements:
        if each.unit != "errors":  # each of those is a problem as well
            by_name[each.name].append(each)
    yield from (f"  {name}: {_range(alike)}" for name, alike in by_name.items())
    yield from (f"  {problem.outcome}: {problem.summary}" for problem in step.problems)


def _range(alike: list[Measurement]) -> str:
    least, most = min(alike, key=lambda each: each.value), max(each.value for each in alike)
    values = f"{least.value:.5g}" + (f" to {most:.5g}" if most > least.value else "")
    against = f"{least.basis}: {least.expected:.5g}" if least.basis else "not compared"
    return f"{values} {least.unit} ({against})"
