"""One run of one scenario: confirm the steady state, inject, watch, undo, and see it clear."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple

from ...collectors.common.errors import CollectorError, InputError
from ..placement.cluster.document import NodeScore
from ..settings.loading import nearest
from .expectations import Detection, DrillContext, DrillScope, Expectation, Paging, Rerouting, label, listed
from .injections import Injection
from .observer import ObservedState, Observer
from .outcome import DrillOutcome, Result, Stage, StageResult, TimelineEvent
from .scenario import PlacementChange, Scenario, ScenarioFault

_MAX_PARTNERS = 16


class DrillEnvironment(NamedTuple):
    """The fleet that drills run on."""

    observer: Observer
    injection: Callable[[ScenarioFault, str, float], Injection]  # takes the host, and the most seconds
    is_bystander: Callable[[str | None], bool]  # whether a finding on that host can only be a drill's doing
    patience: float = 1.0  # multiplies every deadline


Progress = Callable[[Scenario, str, TimelineEvent], None]


class DrillRunner:
    def __init__(self, scenario: Scenario, host: str, env: DrillEnvironment, progress: Progress) -> None:
        self._scenario, self._host, self._env, self._progress = scenario, host, env, progress
        self._observer = env.observer
        self._started, self._launched = time.time(), time.monotonic()
        self._began: float | None = None
        self._partner: str | None = None
        self._injections: dict[int, Injection] = {}  # by the fault's index
        self._results: dict[Stage, StageResult] = {}
        self._timeline: list[TimelineEvent] = []
        self._ended: float | None = None

    def outcome(self) -> DrillOutcome:
        verdicts = [self._results[stage] for stage in Stage if stage in self._results]
        return DrillOutcome(
            scenario=self._scenario.name,
            host=self._host,
            passed=all(each.result is not Result.FAILED for each in verdicts),
            started=round(self._started, 3),
            seconds=round((self._ended or time.monotonic()) - self._launched, 2),
            verdicts=verdicts,
            timeline=sorted(self._timeline, key=lambda event: event.seconds),
        )

    async def run(self) -> None:
        """If it is cancelled, it undoes its faults first."""
        try:
            within = self._scenario.steady.within
            if before := await self._wait_until(Stage.STEADY, within, self._why_not_steady):
                await self._inject_and_recover(before)
        except asyncio.CancelledError:
            stage = Stage.STEADY if self._began is None else Stage.CLEARED
            self._record(stage, Result.FAILED, "the drill was interrupted")
            raise
        finally:
            self._ended = time.monotonic()

    async def _inject_and_recover(self, before: ObservedState) -> None:
        expect, patience = self._scenario.expect, self._env.patience
        await asyncio.sleep(min(fault.at for fault in self._scenario.faults))
        self._began = time.monotonic()
        scope, host = DrillScope(self._in_scope, before), before.scores[self._host]
        context = DrillContext(self._observer, scope, host, self._partner, self._began, patience, self._note)
        expectations = [Detection(expect.detected, context), Rerouting(expect.rerouted, context)]
        if self._observer.urls.alertmanager:
            expectations.append(Paging(expect.paged, context))
        injecting = asyncio.create_task(self._inject())
        try:
            await self._watch(injecting, expectations)
        finally:
            await _uninterrupted(self._undo_all(injecting))
        if self._results[Stage.INJECTED].result is Result.FAILED:
            return
        if not self._observer.urls.alertmanager:
            self._record(Stage.PAGED, Result.SKIPPED, "there is no Alertmanager")
        self._record(Stage.CLEARED, Result.SKIPPED, "the scenario does not ask")

        async def why_not_cleared(state: ObservedState) -> str:
            for each in expectations:  # recovery must not page either
                await each.observe(state)
            return await self._why_not_cleared(state, scope, host)

        if expect.cleared:
            await self._wait_until(Stage.CLEARED, expect.cleared.within, why_not_cleared)
        self._results |= {each.stage: each.result() for each in expectations}

    def _in_scope(self, host: str | None) -> bool:
        return host == self._host or self._scenario.scope == "fleet" or self._env.is_bystander(host)

    async def _inject(self) -> None:
        faults, expect = self._scenario.faults, self._scenario.expect
        first = min(fault.at for fault in faults)
        steps = [(fault.at - first, number, False) for number, fault in enumerate(faults)]
        steps += [(f.at - first + f.lasts, n, True) for n, f in enumerate(faults) if f.lasts is not None]
        longest = max(expect.detected.within, expect.paged.within, expect.rerouted.within, max(steps)[0])
        needed = longest * self._env.patience + 2 * expect.watch + 1
        done = 0.0
        for at, number, undo in sorted(steps):
            await asyncio.sleep(at - done)  # gaps are kept, even where a step is slow
            done = at
            if undo:
                await self._undo(number)
                continue
            if faults[number].after_page:
                await self._first_page()
            injection = self._env.injection(faults[number], self._host, needed)
            self._injections[number] = injection
            self._note(Stage.INJECTED, str(faults[number]), time.monotonic())
            try:
                await injection.inject()
            except (CollectorError, InputError) as error:
                self._fail(Stage.INJECTED, str(error))
                return
        self._record(Stage.INJECTED, Result.PASSED, listed(map(str, faults)))

    async def _first_page(self) -> None:
        """Or its deadline, which fails the drill."""
        deadline = time.monotonic() + self._scenario.expect.paged.within * self._env.patience
        while self._observer.urls.alertmanager and time.monotonic() < deadline:
            if any(event.stage is Stage.PAGED for event in self._timeline):
                return
            await self._observer.observe()

    async def _watch(self, injecting: asyncio.Task[None], expectations: list[Expectation]) -> None:
        until: float | None = None
        while until is None or time.monotonic() < until:
            state = await self._observer.observe()
            for each in expectations:
                await each.observe(state)
            if not injecting.done():
                continue
            injecting.result()
            if self._results[Stage.INJECTED].result is Result.FAILED:
                return
            if until is None and not any(each.is_open(state.time) for each in expectations):
                until = time.monotonic() + self._scenario.expect.watch
        if state.error:  # else a service that had died would pass for one that raised nothing
            self._fail(Stage.STEADY, f"lost sight of the fleet: {state.error}")
        else:
            for each in expectations:
                each.before_undo(state)

    async def _undo_all(self, injecting: asyncio.Task[None]) -> None:
        injecting.cancel()
        await asyncio.wait([injecting])
        for number in reversed(list(self._injections)):
            await self._undo(number)

    async def _undo(self, number: int) -> None:
        fault, injection = self._scenario.faults[number], self._injections.pop(number)

        async def undo() -> None:
            try:
                await injection.undo()
            except (CollectorError, InputError) as error:
                self._fail(Stage.UNDONE, f"{fault} may still be in place: {error}")
            else:
                self._note(Stage.UNDONE, str(fault), time.monotonic())
                if Stage.UNDONE not in self._results:
                    self._record(Stage.UNDONE, Result.PASSED, "every fault")

        await _uninterrupted(undo())

    async def _wait_until(
        self, stage: Stage, within: float, unmet: Callable[[ObservedState], Awaitable[str]]
    ) -> ObservedState | None:
        """The first state for which `unmet` names nothing, if it comes in time."""
        since, within = time.monotonic(), within * self._env.patience
        while True:
            state = await self._observer.observe()
            try:
                problem = state.error or await unmet(state)
            except CollectorError as error:
                problem = str(error)
            if not problem:
                detail = f"no finding, score {state.scores[self._host].score}"
                seconds = round(state.time - since, 2) if stage is Stage.CLEARED else None
                self._record(stage, Result.PASSED, detail, seconds)
                self._note(stage, detail, state.time)
                return state
            if state.time - since > within:
                self._fail(stage, f"not within {within:g} s: {problem}")
                return None

    async def _why_not_steady(self, state: ObservedState) -> str:
        host, steady = state.scores.get(self._host), self._scenario.steady
        if not host:
            hint = f"; did you mean {nearest(self._host, state.scores)!r}?" if state.scores else ""
            return f"the cluster service knows no host {self._host!r}{hint}"
        own = DrillScope(lambda name: name == self._host, ObservedState(0))
        if problem := _why_unhealthy(state, own, host.host, steady.score):
            return problem
        for query in steady.queries:
            if self._observer.urls.prometheus and not await self._observer.has_result(query, self._host):
                return f"no result for {query}"
        if self._scenario.expect.rerouted.placement is PlacementChange.MOVES:
            self._partner = await self._find_partner(state, host)
            if not self._partner:
                return "'moves' needs a free host that a job on this one would stay with"
        return ""

    async def _find_partner(self, state: ObservedState, host: NodeScore) -> str | None:
        others = (each for each in state.scores.values() if each.host != host.host)
        free = [each for each in others if each.free_gpus >= host.gpus]
        place = {name: number for number, name in enumerate(state.scores)}  # neighbours tend to share leaves
        free.sort(key=lambda each: (-each.score, abs(place[each.host] - place[host.host])))
        for each in free[:_MAX_PARTNERS]:
            with contextlib.suppress(CollectorError):
                if not await self._observer.replacement(host, each.host):
                    return each.host
        return None

    async def _why_not_cleared(self, state: ObservedState, scope: DrillScope, before: NodeScore) -> str:
        if problem := _why_unhealthy(state, scope, before.host, before.score):
            return problem
        if self._partner and (spare := await self._observer.replacement(before, self._partner)):
            return f"a job would still move to {spare}"
        return ""

    def _record(self, stage: Stage, result: Result, detail: str, seconds: float | None = None) -> None:
        self._results[stage] = StageResult(stage, result, detail, seconds)

    def _fail(self, stage: Stage, cause: str) -> None:
        self._record(stage, Result.FAILED, cause)
        self._note(stage, f"failed: {cause}", time.monotonic())

    def _note(self, stage: Stage, detail: str, at: float) -> None:
        event = TimelineEvent(0.0 if self._began is None else round(at - self._began, 2), stage, detail)
        self._timeline.append(event)
        self._progress(self._scenario, self._host, event)


def _why_unhealthy(state: ObservedState, scope: DrillScope, name: str, min_score: int) -> str:
    if not (host := state.scores.get(name)) or not host.known:
        return f"the agent of {name} is silent"
    # A job spans hosts, so its alert may be the doing of a drill that runs beside this one.
    alerts = (each.name for each in state.alerts if scope.has(each) and not each.of_job)
    active = [*map(label, scope.findings(state)), *alerts]
    if active:
        return f"standing: {listed(active)}"
    return f"the score is {host.score}, below {min_score}" if host.score < min_score else ""


async def _uninterrupted(work: Coroutine[Any, Any, None]) -> None:
    """Runs `work` to its end; a cancellation takes effect after that."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    finally:
        await task
