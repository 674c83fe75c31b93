"""What a tool's output says, before its speeds are judged."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from ....collectors.common.program import sanitized
from ...health.verification import Measurement, Outcome, Problem
from ...topology.graph import NODE
from .programs import Output

# In CUDA's words and in its names. Its other errors are as likely to come from the installation.
_HARDWARE_ERROR = re.compile(
    r"uncorrectable (?:ECC|NVLink) error|(?:ECC|NVLINK)_?UNCORRECTABLE", re.IGNORECASE
)


class Speed(NamedTuple):
    measurement: Measurement
    siblings: Hashable = None  # equal for those that should be equally fast; None where that is not known
    link: float | None = None  # the data rate of the slowest link on its way, in the measurement's unit


@dataclass
class ToolReport:
    speeds: list[Speed] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    not_tested: list[str] = field(default_factory=list)

    def add(self, outcome: Outcome, summary: str, component: str = NODE) -> None:
        problem = Problem(outcome=outcome, component=component, summary=sanitized(summary, 400))
        if problem not in self.problems:
            self.problems.append(problem)

    def add_ending(self, tool: str, output: Output, error: re.Pattern[str]) -> None:
        """For a CUDA program that has been read. `error` matches a line with which it gives up."""
        lines = output.text.splitlines()
        if broken := next(filter(_HARDWARE_ERROR.search, lines), None):
            self.add(Outcome.FAILED, f"{tool}: {broken.strip()}")
        elif not self.problems:
            cause = next(filter(error.search, lines), None)
            if cause or output.status or not self.speeds:
                self.add(
                    Outcome.INCONCLUSIVE, f"{tool} did not finish: {(cause or output.last_line).strip()}"
                )


def size_words(size: int) -> str:
    for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >> shift:
            return f"{size / (1 << shift):.4g} {unit}"
    return f"{size} B"
