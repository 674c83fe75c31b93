"""Runs the tests one after another, and watches the node meanwhile."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence

from ....collectors.common.errors import CollectorError
from ....collectors.common.pace import PERIOD
from ....collectors.readings.node import CollectorState, Readings
from ...health.verification import Outcome, StepResult, Verification
from ...snapshot import Origin, Snapshot
from .judge import Standards, judge, worst
from .occupants import newcomers, occupants, unread_gpus
from .plan import Plan, Progress, Step
from .programs import ToolError
from .report import ToolReport
from .watch import Watch

_SAMPLE_PERIOD = 1.0
_HEARTBEAT = 30.0
_LONGEST_WAIT_FOR_A_SAMPLE = 120.0 + PERIOD
_COUNTER_COLLECTORS = ("host", "pcie", "nvml", "infiniband")

Sample = Callable[[], Awaitable[Snapshot]]


class Runner:
    def __init__(self, sample: Sample, watch: Watch, standards: Standards, progress: Progress) -> None:
        self._sample, self._watch, self._standards, self._progress = sample, watch, standards, progress

    async def run(self, first: Snapshot, plan: Plan) -> Verification:
        """Raises CollectorError if the node is busy, or becomes so."""
        if others := occupants(first, os.environ):
            raise CollectorError(f"the node is busy with {', '.join(others)}; drain it first")
        if (unread := unread_gpus(first)) and not self._watch.is_critical:
            raise CollectorError(
                f"cannot tell that the node is idle: there is no reading of {', '.join(unread)}"
            )
        started = time.time()
        results, not_tested = [], list(plan.not_tested)
        for number, step in enumerate(plan.steps, 1):
            label, began = f"[{number}/{len(plan.steps)}]", time.monotonic()
            if (report := await self._watched(step, label)) is None:
                not_tested.append(f"{step.name}: a node with a critical finding is not loaded")
                continue
            results.append(judge(step.name, report, self._standards, time.monotonic() - began))
            not_tested += report.not_tested
            self._progress(f"{label} {results[-1].outcome} in {results[-1].seconds:g} s")
        if results:
            await self._await_final_reads()
        watched = self._watch.report()
        results.append(judge("watch", watched, Standards(), time.time() - started))
        simulated = first.origin is Origin.SIMULATED
        return conclude(first.host, started, results, [*not_tested, *watched.not_tested], simulated=simulated)

    async def _watched(self, step: Step, label: str) -> ToolReport | None:
        """None if a critical finding stopped it: more load could only do harm."""
        if self._watch.is_critical:
            return None
        task = asyncio.ensure_future(step.run(lambda words: self._progress(f"{label} {words}")))
        began = announced = time.monotonic()
        try:
            while not (await asyncio.wait([task], timeout=_SAMPLE_PERIOD))[0]:
                snapshot = await self._observe()
                if others := newcomers(snapshot, os.environ):
                    raise CollectorError(
                        f"stopped, since {', '.join(others)} began on the node; drain it first"
                    )
                if self._watch.is_critical:
                    return None
                if (now := time.monotonic()) - announced >= _HEARTBEAT:
                    announced = now
                    self._progress(f"{label} {now - began:.0f} s so far")
            return task.result()
        except ToolError as error:
            report = ToolReport()
            report.add(Outcome.INCONCLUSIVE, str(error))
            return report
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def _observe(self) -> Snapshot:
        snapshot = await self._sample()
        self._watch.see(snapshot)
        return snapshot

    async def _await_final_reads(self) -> None:
        final, until = FinalReads(time.time()), time.monotonic() + _LONGEST_WAIT_FOR_A_SAMPLE
        while not final.are_complete(await self._observe()):
            if time.monotonic() > until:
                raise CollectorError("the agent has taken no sample since the tests ended")
            await asyncio.sleep(_SAMPLE_PERIOD / 2)


class FinalReads:
    """Waits for every error counter to be read after the tests. An unchanged one is read once a minute."""

    def __init__(self, ended: float) -> None:
        self._ended = ended
        self._unread: set[object] | None = None

    def are_complete(self, snapshot: Snapshot) -> bool:
        times = (
            each.last_success
            for each in snapshot.readings.collectors
            if each.name in _COUNTER_COLLECTORS and each.state is CollectorState.OK
        )
        if (elapsed := min(filter(None, times), default=snapshot.time) - self._ended) < 0:
            return False
        skipped = set(_skipped_counters(snapshot.readings))
        self._unread = skipped if self._unread is None else self._unread & skipped
        return not self._unread or elapsed > PERIOD + 1  # polling can miss the sample that read one


def _skipped_counters(readings: Readings) -> Iterator[object]:
    """The devices whose error counts in these readings are from an earlier sample."""
    for gpu in readings.gpus.devices if readings.gpus else ():
        if gpu.sample and gpu.sample.nvlink_errors_kept:
            yield gpu.identity.uuid
    for adapter in readings.all_adapters:
        yield from ((adapter.name, port.number) for port in adapter.ports if port.counters_kept)


def conclude(
    host: str,
    started: float,
    results: Sequence[StepResult],
    not_tested: Sequence[str],
    *,
    simulated: bool = False,
) -> Verification:
    outcome = worst(result.outcome for result in results)
    causes = [each.summary for result in results for each in result.problems if each.outcome is outcome]
    if causes:
        summary = causes[0] + (f" (and {len(causes) - 1} more)" if causes[1:] else "")
    else:
        summary = ", ".join(result.name for result in results if result.name != "watch")
    return Verification(
        host=host,
        simulated=simulated,
        started=started,
        finished=time.time(),
        outcome=outcome,
        summary=summary,
        steps=tuple(results),
        not_tested=tuple(dict.fromkeys(not_tested)),
    )
