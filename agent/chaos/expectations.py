"""Judging what follows a fault. Each expectation is shown every look at the fleet."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from ...collectors.common.errors import CollectorError
from ..cluster.documents import FleetFinding
from ..placement.cluster.document import NodeScore
from .observer import ObservedState, Observer
from .outcome import Result, Stage, StageResult
from .pager import Alert
from .scenario import Detected, Paged, PlacementChange, Rerouted

Note = Callable[[Stage, str, float], None]  # adds to the timeline, with the monotonic time


class DrillScope:
    """Which findings and alerts are a drill's: those that it concerns, less those that stood before it."""

    def __init__(self, concerns: Callable[[str | None], bool], before: ObservedState) -> None:
        self._concerns = concerns
        self._findings = {(each.host, each.check, each.component) for each in before.findings}
        self._alerts = {(each.fingerprint, each.starts_at) for each in before.alerts}

    def findings(self, view: ObservedState) -> list[FleetFinding]:
        new = (f for f in view.findings if (f.host, f.check, f.component) not in self._findings)
        return [finding for finding in new if self._concerns(finding.host)]

    def has(self, alert: Alert) -> bool:
        return self._concerns(alert.host) and (alert.fingerprint, alert.starts_at) not in self._alerts


class DrillContext(NamedTuple):
    """What a drill's expectations share."""

    lookout: Observer
    scope: DrillScope
    host: NodeScore  # in the steady state
    partner: str | None  # with which it runs the job that should move
    began: float  # the monotonic time of the first fault
    patience: float
    note: Note


class Expectation(ABC):
    stage: Stage

    def __init__(self, within: float, scene: DrillContext) -> None:
        self._scene, self._within = scene, within * scene.patience
        self._met_at: float | None = None
        self._detail = ""
        self._wrong: dict[str, None] = {}  # what must not have happened, in order

    def is_open(self, now: float) -> bool:
        return bool(self._missing()) and now - self._scene.began <= self._within

    @abstractmethod
    async def look(self, view: ObservedState) -> None: ...

    def verdict(self) -> StageResult:
        seconds = None if self._met_at is None else round(self._met_at - self._scene.began, 2)
        troubles = list(self._wrong)
        if missing := self._missing():
            troubles.insert(0, f"not within {self._within:g} s: {missing}")
        elif seconds is not None and seconds > self._within:
            troubles.insert(0, f"after {seconds:g} s, not within {self._within:g} s")
        if troubles:
            return StageResult(self.stage, Result.FAILED, listed(troubles, "; "), seconds)
        return StageResult(self.stage, Result.PASSED, self._detail, seconds)

    @abstractmethod
    def _missing(self) -> str: ...

    def _progress(self, detail: str, at: float) -> None:
        self._scene.note(self.stage, detail, at)
        if not self._missing():
            self._met_at = at

    def _unexpected(self, what: str, at: float) -> None:
        if (words := f"unexpected: {what}") not in self._wrong:
            self._wrong[words] = None
            self._scene.note(self.stage, words, at)


class Detection(Expectation):
    stage = Stage.DETECTED

    def __init__(self, wanted: Detected, scene: DrillContext) -> None:
        super().__init__(wanted.within, scene)
        self._wanted = wanted.findings
        self._unseen = dict(wanted.findings)
        self._queries = dict.fromkeys(wanted.queries if scene.lookout.urls.prometheus else (), "")
        self._detail = ", ".join(wanted.findings) or "no finding"
        self._unasked = bool(wanted.queries) and not self._queries

    def verdict(self) -> StageResult:
        verdict = super().verdict()
        if self._unasked and verdict.result is Result.PASSED:
            detail = f"{verdict.detail}, but there is no Prometheus for the queries"
            return StageResult(self.stage, Result.SKIPPED, detail, verdict.seconds)
        return verdict

    async def look(self, view: ObservedState) -> None:
        for finding in self._scene.scope.findings(view):
            if not fnmatchcase(finding.component, self._wanted.get(finding.check, "")):
                self._unexpected(named(finding), view.time)
            elif self._unseen.pop(finding.check, None):
                hurt = f", hurting {listed(finding.workloads)}" if finding.workloads else ""
                self._progress(named(finding) + hurt, view.time)
        for query in list(self._queries):
            try:
                if await self._scene.lookout.holds(query, self._scene.host.host):
                    del self._queries[query]
                    self._progress(query, view.time)
            except CollectorError as error:
                self._queries[query] = f" ({error})"

    def _missing(self) -> str:
        findings = (f"{check} on {pattern}" for check, pattern in self._unseen.items())
        return ", ".join([*findings, *(query + why for query, why in self._queries.items())])


class Paging(Expectation):
    stage = Stage.PAGED

    def __init__(self, wanted: Paged, scene: DrillContext) -> None:
        super().__init__(wanted.within, scene)
        self._scope, self._pages = scene.scope, scene.lookout.pager.pages
        self._read = len(self._pages)
        self._due = Counter(wanted.alerts)
        self._detail = ", ".join(wanted.alerts) or "no page"

    async def look(self, view: ObservedState) -> None:
        new, self._read = self._pages[self._read :], len(self._pages)
        for at, alert in (page for page in new if self._scope.has(page.alert)):
            labels = (alert.labels.get(name) for name in ("host", "component"))
            words = " ".join(filter(None, [alert.name, *labels])) + " (drill)" * ("drill" in alert.labels)
            if self._due[alert.name]:
                self._due[alert.name] -= 1
                self._progress(words, at)
            else:
                self._unexpected(words, at)

    def _missing(self) -> str:
        return ", ".join(self._due.elements())


class Rerouting(Expectation):
    stage = Stage.REROUTED

    def __init__(self, wanted: Rerouted, scene: DrillContext) -> None:
        super().__init__(wanted.within, scene)
        self._change = wanted.placement
        self._detail = f"the score stayed {scene.host.score}"
        self._awaited = {
            PlacementChange.MOVES: "a job's move off the host",
            PlacementChange.LOWER: f"a score below {scene.host.score}",
        }.get(wanted.placement, "")

    async def look(self, view: ObservedState) -> None:
        before, partner = self._scene.host, self._scene.partner
        if not (now := view.scores.get(before.host)):
            return
        fall = f"score {before.score} -> {now.score}"
        if self._change is PlacementChange.UNCHANGED and now.score < before.score:
            self._unexpected(fall, view.time)
        elif self._awaited and self._change is PlacementChange.LOWER and now.score < before.score:
            self._rerouted(fall, view.time)
        elif self._awaited and partner:
            try:
                if spare := await self._scene.lookout.replacement(before, partner):
                    self._rerouted(f"a job would move to {spare}", time.monotonic())
            except CollectorError as error:
                self._awaited = f"a job's move off the host ({error})"

    def _rerouted(self, detail: str, at: float) -> None:
        self._awaited, self._detail = "", detail
        self._progress(detail, at)

    def _missing(self) -> str:
        return self._awaited


def named(finding: FleetFinding) -> str:
    where = f"{finding.host} " if finding.scope == "host" else ""
    return f"{finding.check} on {where}{finding.component}"


def listed(items: Iterable[str], between: str = ", ") -> str:
    first, more = (every := list(items))[:4], len(every) - 4
    return between.join(first) + (f", and {more} more" if more > 0 else "")
