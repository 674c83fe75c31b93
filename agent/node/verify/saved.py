"""Judges the saved output of a tool, which may be of another machine."""

import re
import time
from collections.abc import Sequence

from ....collectors.common.errors import InputError
from ....collectors.common.text import decode_text
from ...common.value_count import check_value_count
from ...health.verification import Outcome, Verification
from ...topology.graph import Graph
from .judge import Standards, judge
from .programs import Output
from .runner import conclude
from .tools.command import read_known

_MOST_VALUES = 1_000_000
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def judge_saved(files: Sequence[tuple[bytes, str]], standards: Standards) -> Verification:
    """`files` are contents and names."""
    results, not_tested = [], []
    for content, name in files:
        try:
            check_value_count(content, _MOST_VALUES)
        except ValueError as error:
            raise InputError(f"{name}: {error}") from None
        text = "\n".join(_TERMINAL_CODE.sub("", decode_text(content)).replace("\xa0", " ").splitlines())
        if (report := read_known(Output(text), Graph())) is None:
            raise InputError(f"{name}: not the output of dcgmi diag -j, nccl-tests, nvbandwidth or perftest")
        measurements = judge(name, report, standards).measurements
        if measurements and not any(each.basis for each in measurements):
            first = measurements[0]
            words = f"{first.name} is {first.value:.5g} {first.unit}, with nothing to compare it to"
            hint = "" if first.unit == "us" else f"; give --expect {first.name.split()[0]}=LEAST"
            report.add(Outcome.INCONCLUSIVE, words + hint)
        results.append(judge(name, report, standards))
        not_tested += report.not_tested
    return conclude("", time.time(), results, not_tested)
