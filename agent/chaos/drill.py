"""One run of one scenario: confirm the steady state, inject, watch, undo, and see it clear."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple

from ...collectors.common.errors import CollectorError, InputError
from ..placement.cluster.document import NodeScore
from ..settings.loading import nearest
from .expectations import Detection, DrillContext, DrillScope, Expectation, Paging, Rerouting, listed, named
from .injections import Injection
from .observer import ObservedState, Observer
from .outcome import DrillOutcome, Result, Stage, StageResult, TimelineEvent
from .scenario import PlacementChange, Scenario, ScenarioFault

_MOST_PARTNERS = 16


class DrillEnvironment(NamedTuple):
    """The fleet that drills run on."""

    lookout: Observer
    injection: Callable[
        [ScenarioFault, str, float], Injection
    ]  # for a host, and the longest that it may be needed
    bystander: Callable[[str | None], bool]  # whether trouble there can only be a drill's doing
    patience: float = 1.0  # multiplies every deadline


Progress = Callable[[Scenario, str, TimelineEvent], None]


class DrillRunner:
    def __init__(self, scenario: Scenario, host: str, ground: DrillEnvironment, progress: Progress) -> None:
        self._scenario, self._host, self._ground, self._progress = scenario, host, ground, progress
        self._lookout = ground.lookout
        self._started, self._launched = time.time(), time.monotonic()
        self._began: float | None = None
        self._partner: str | None = None
        self._standing: dict[int, tuple[ScenarioFault, Injection]] = {}
        self._verdicts: dict[Stage, StageResult] = {}
        self._timeline: list[TimelineEvent] = []
        self._ended: float | None = None

    def outcome(self) -> DrillOutcome:
        verdicts = [self._verdicts[stage] for stage in Stage if stage in self._verdicts]
        return DrillOutcome(
            scenario=self._scenario.name,
            host=self._host,
            passed=all(verdict.result is not Result.FAILED for verdict in verdicts),
            started=round(self._started, 3),
            seconds=round((self._ended or time.monotonic()) - self._launched, 2),
            verdicts=verdicts,
            timeline=sorted(self._timeline, key=lambda event: event.seconds),
        )

    async def run(self) -> None:
        """If it is cancelled, it undoes its faults first."""
        try:
            if before := await self._await(Stage.STEADY, self._scenario.steady.within, self._unsteady):
                await self._break_and_mend(before)
        except asyncio.CancelledError:
            stage = Stage.STEADY if self._began is None else Stage.CLEARED
            self._verdicts[stage] = StageResult(stage, Result.FAILED, "the drill was interrupted")
            raise
        finally:
            self._ended = time.monotonic()

    async def _break_and_mend(self, before: ObservedState) -> None:
        scenario, expect, ground = self._scenario, self._scenario.expect, self._ground
        await asyncio.sleep(min(fault.at for fault in scenario.faults))
        self._began = time.monotonic()
        scope, host = DrillScope(self._concerns, before), before.scores[self._host]
        scene = DrillContext(
            self._lookout, scope, host, self._partner, self._began, ground.patience, self._note
        )
        expectations: list[Expectation] = [
            Detection(expect.detected, scene),
            Rerouting(expect.rerouted, scene),
        ]
        if self._lookout.urls.alertmanager:
            expectations.append(Paging(expect.paged, scene))
        injecting = asyncio.create_task(self._inject())
        try:
            await self._watch(injecting, expectations)
        finally:
            await _to_its_end(self._undo_all(injecting))
        if self._verdicts[Stage.INJECTED].result is Result.FAILED:
            return
        if not self._lookout.urls.alertmanager:
            self._verdicts[Stage.PAGED] = StageResult(Stage.PAGED, Result.SKIPPED, "there is no Alertmanager")
        self._verdicts[Stage.CLEARED] = StageResult(
            Stage.CLEARED, Result.SKIPPED, "the scenario does not ask"
        )

        async def uncleared(view: ObservedState) -> str:
            for each in expectations:  # mending must not page either
                await each.look(view)
            return await self._uncleared(view, scope, host)

        if expect.cleared:
            await self._await(Stage.CLEARED, expect.cleared.within, uncleared)
        self._verdicts |= {each.stage: each.verdict() for each in expectations}

    def _concerns(self, host: str | None) -> bool:
        return host == self._host or self._scenario.scope == "fleet" or self._ground.bystander(host)

    async def _inject(self) -> None:
        faults, expect = self._scenario.faults, self._scenario.expect
        first = min(fault.at for fault in faults)
        steps = [(fault.at - first, number, False) for number, fault in enumerate(faults)]
        steps += [(f.at - first + f.lasts, n, True) for n, f in enumerate(faults) if f.lasts is not None]
        longest = max(expect.detected.within, expect.paged.within, expect.rerouted.within, max(steps)[0])
        needed = longest * self._ground.patience + 2 * expect.watch + 1
        done = 0.0
        for at, number, undo in sorted(steps):
            await asyncio.sleep(at - done)  # gaps are kept, even where a step is slow
            done = at
            if undo:
                await self._undo(number)
                continue
            injection = self._ground.injection(faults[number], self._host, needed)
            self._standing[number] = faults[number], injection
            self._note(Stage.INJECTED, str(faults[number]), time.monotonic())
            try:
                await injection.inject()
            except (CollectorError, InputError) as error:
                self._fail(Stage.INJECTED, str(error))
                return
        self._verdicts[Stage.INJECTED] = StageResult(Stage.INJECTED, Result.PASSED, listed(map(str, faults)))

    async def _watch(self, injecting: asyncio.Task[None], expectations: list[Expectation]) -> None:
        until: float | None = None
        while until is None or time.monotonic() < until:
            view = await self._lookout.look()
            for each in expectations:
                await each.look(view)
            if not injecting.done():
                continue
            injecting.result()
            if self._verdicts[Stage.INJECTED].result is Result.FAILED:
                return
            if until is None and not any(each.is_open(view.time) for each in expectations):
                until = time.monotonic() + self._scenario.expect.watch
        if view.trouble:  # else a service that had died would pass for one that raised nothing
            self._fail(Stage.STEADY, f"lost sight of the fleet: {view.trouble}")

    async def _undo_all(self, injecting: asyncio.Task[None]) -> None:
        injecting.cancel()
        await asyncio.wait([injecting])
        for number in reversed(list(self._standing)):
            await self._undo(number)

    async def _undo(self, number: int) -> None:
        fault, injection = self._standing.pop(number)

        async def undo() -> None:
            try:
                await injection.undo()
            except (CollectorError, InputError) as error:
                self._fail(Stage.UNDONE, f"{fault} may still be in place: {error}")
            else:
                self._note(Stage.UNDONE, str(fault), time.monotonic())
                self._verdicts.setdefault(
                    Stage.UNDONE, StageResult(Stage.UNDONE, Result.PASSED, "every fault")
                )

        await _to_its_end(undo())

    async def _await(
        self, stage: Stage, within: float, lack: Callable[[ObservedState], Awaitable[str]]
    ) -> ObservedState | None:
        """The first view that lacks nothing, if it comes in time."""
        since, within = time.monotonic(), within * self._ground.patience
        while True:
            view = await self._lookout.look()
            try:
                lacking = view.trouble or await lack(view)
            except CollectorError as error:
                lacking = str(error)
            if not lacking:
                detail = f"no finding, score {view.scores[self._host].score}"
                seconds = round(view.time - since, 2) if stage is Stage.CLEARED else None
                self._verdicts[stage] = StageResult(stage, Result.PASSED, detail, seconds)
                self._note(stage, detail, view.time)
                return view
            if view.time - since > within:
                self._fail(stage, f"not within {within:g} s: {lacking}")
                return None

    async def _unsteady(self, view: ObservedState) -> str:
        host, steady = view.scores.get(self._host), self._scenario.steady
        if not host:
            hint = f"; did you mean {nearest(self._host, view.scores)!r}?" if view.scores else ""
            return f"the cluster service knows no host {self._host!r}{hint}"
        own = DrillScope(lambda name: name == self._host, ObservedState(0))
        if lacking := _unwell(view, own, host.host, steady.score):
            return lacking
        for query in steady.queries if self._lookout.urls.prometheus else ():
            if not await self._lookout.holds(query, self._host):
                return f"no result for {query}"
        if self._scenario.expect.rerouted.placement is PlacementChange.MOVES:
            self._partner = await self._find_partner(view, host)
            return "" if self._partner else "'moves' needs a free host that a job on this one would stay with"
        return ""

    async def _find_partner(self, view: ObservedState, host: NodeScore) -> str | None:
        free = [
            each for each in view.scores.values() if each.free_gpus >= host.gpus and each.host != host.host
        ]
        place = {name: number for number, name in enumerate(view.scores)}  # neighbours tend to share leaves
        free.sort(key=lambda each: (-each.score, abs(place[each.host] - place[host.host])))
        for each in free[:_MOST_PARTNERS]:
            with contextlib.suppress(CollectorError):
                if not await self._lookout.replacement(host, each.host):
                    return each.host
        return None

    async def _uncleared(self, view: ObservedState, scope: DrillScope, before: NodeScore) -> str:
        if lacking := _unwell(view, scope, before.host, before.score):
            return lacking
        if self._partner and (spare := await self._lookout.replacement(before, self._partner)):
            return f"a job would still move to {spare}"
        return ""

    def _fail(self, stage: Stage, cause: str) -> None:
        self._verdicts[stage] = StageResult(stage, Result.FAILED, cause)
        self._note(stage, f"failed: {cause}", time.monotonic())

    def _note(self, stage: Stage, detail: str, at: float) -> None:
        event = TimelineEvent(0.0 if self._began is None else round(at - self._began, 2), stage, detail)
        self._timeline.append(event)
        self._progress(self._scenario, self._host, event)


def _unwell(view: ObservedState, scope: DrillScope, name: str, least_score: int) -> str:
    if not (host := view.scores.get(name)) or not host.known:
        return f"the agent of {name} is silent"
    standing = [*map(named, scope.findings(view)), *(a.name for a in view.alerts if scope.has(a))]
    if standing:
        return f"standing: {listed(standing)}"
    return f"the score is {host.score}, below {least_score}" if host.score < least_score else ""


async def _to_its_end(work: Coroutine[Any, Any, None]) -> None:
    """A cancellation waits for it."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    finally:
        await task
