"""Judging what follows a fault. Each expectation is shown every observed state of the fleet."""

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

_MAX_LISTED = 4
Note = Callable[[Stage, str, float], None]  # adds to the timeline, with the monotonic time


class DrillScope:
    """Which findings and alerts are a drill's: those that it concerns, less those that stood before it."""

    def __init__(self, in_scope: Callable[[str | None], bool], before: ObservedState) -> None:
        self._in_scope = in_scope
        self._findings = {(each.host, each.check, each.component) for each in before.findings}
        self._alerts = {(each.fingerprint, each.starts_at) for each in before.alerts}

    def findings(self, state: ObservedState) -> list[FleetFinding]:
        new = (f for f in state.findings if (f.host, f.check, f.component) not in self._findings)
        return [finding for finding in new if self._in_scope(finding.host)]

    def has(self, alert: Alert) -> bool:
        return self._in_scope(alert.host) and (alert.fingerprint, alert.starts_at) not in self._alerts


class DrillContext(NamedTuple):
    """What a drill's expectations share."""

    observer: Observer
    scope: DrillScope
    host: NodeScore  # in the steady state
    partner: str | None  # with which it runs the job that should move
    began: float  # the monotonic time of the first fault
    patience: float
    note: Note


class Expectation(ABC):
    stage: Stage

    def __init__(self, within: float, context: DrillContext) -> None:
        self._context, self._within = context, within * context.patience
        self._met_at: float | None = None
        self._detail = ""
        self._violations: dict[str, None] = {}  # what must not have happened, in order

    def is_open(self, now: float) -> bool:
        return bool(self._missing()) and now - self._context.began <= self._within

    @abstractmethod
    async def observe(self, state: ObservedState) -> None: ...

    def before_undo(self, state: ObservedState) -> None:  # noqa: B027 - most have nothing to add
        """The last state with the faults in place."""

    def result(self) -> StageResult:
        seconds = None if self._met_at is None else round(self._met_at - self._context.began, 2)
        problems = list(self._violations)
        if missing := self._missing():
            problems.insert(0, f"not within {self._within:g} s: {missing}")
        elif seconds is not None and seconds > self._within:
            problems.insert(0, f"after {seconds:g} s, not within {self._within:g} s")
        if problems:
            return StageResult(self.stage, Result.FAILED, listed(problems, "; "), seconds)
        return StageResult(self.stage, Result.PASSED, self._detail, seconds)

    @abstractmethod
    def _missing(self) -> str: ...

    def _progress(self, detail: str, at: float) -> None:
        self._context.note(self.stage, detail, at)
        if not self._missing():
            self._met_at = at

    def _unexpected(self, what: str, at: float) -> None:
        if (text := f"unexpected: {what}") not in self._violations:
            self._violations[text] = None
            self._context.note(self.stage, text, at)


class Detection(Expectation):
    stage = Stage.DETECTED

    def __init__(self, wanted: Detected, context: DrillContext) -> None:
        super().__init__(wanted.within, context)
        self._wanted = wanted.findings
        self._unseen = dict(wanted.findings)
        self._queries = dict.fromkeys(wanted.queries, "") if context.observer.urls.prometheus else {}
        self._detail = ", ".join(wanted.findings) or "no finding"
        self._queries_skipped = bool(wanted.queries) and not self._queries

    def result(self) -> StageResult:
        own = super().result()
        if self._queries_skipped and own.result is Result.PASSED:
            detail = f"{own.detail}, but there is no Prometheus for the queries"
            return StageResult(self.stage, Result.SKIPPED, detail, own.seconds)
        return own

    async def observe(self, state: ObservedState) -> None:
        for finding in self._context.scope.findings(state):
            if not fnmatchcase(finding.component, self._wanted.get(finding.check, "")):
                self._unexpected(label(finding), state.time)
            elif self._unseen.pop(finding.check, None):
                workloads = f", hurting {listed(finding.workloads)}" if finding.workloads else ""
                self._progress(label(finding) + workloads, state.time)
        for query in list(self._queries):
            try:
                if await self._context.observer.has_result(query, self._context.host.host):
                    del self._queries[query]
                    self._progress(query, state.time)
            except CollectorError as error:
                self._queries[query] = f" ({error})"

    def _missing(self) -> str:
        findings = (f"{check} on {pattern}" for check, pattern in self._unseen.items())
        return ", ".join([*findings, *(query + why for query, why in self._queries.items())])


class Paging(Expectation):
    stage = Stage.PAGED

    def __init__(self, wanted: Paged, context: DrillContext) -> None:
        super().__init__(wanted.within, context)
        self._pages = context.observer.pager.pages
        self._read = len(self._pages)
        self._awaited = Counter((*wanted.alerts, *wanted.job_alerts))
        self._job_alerts = wanted.job_alerts
        self._must_stand = wanted.stands
        self._came: list[Alert] = []
        self._unmentioned = list(wanted.mentions)
        self._detail = ", ".join(self._awaited.elements()) or "no page"

    async def observe(self, state: ObservedState) -> None:
        new, self._read = self._pages[self._read :], len(self._pages)
        for at, alert in new:
            if not self._context.scope.has(alert) or (alert.of_job and alert.name not in self._job_alerts):
                continue
            labels = (alert.labels.get(name) for name in ("host", "component"))
            text = " ".join(filter(None, [alert.name, *labels]))
            if "drill" in alert.labels:
                text += " (drill)"
            if self._awaited[alert.name]:
                self._awaited[alert.name] -= 1
                self._unmentioned = [p for p in self._unmentioned if not fnmatchcase(alert.text, f"*{p}*")]
                self._came.append(alert)
                self._progress(text, at)
            else:
                self._unexpected(text, at)

    def before_undo(self, state: ObservedState) -> None:
        firing = {(each.fingerprint, each.starts_at) for each in state.alerts}
        for alert in self._came:
            if self._must_stand and (alert.fingerprint, alert.starts_at) not in firing:
                self._unexpected(f"{alert.name} resolved", state.time)

    def is_open(self, now: float) -> bool:
        return self._awaited.total() > 0 and super().is_open(now)

    def _missing(self) -> str:
        said = " | ".join(" ".join(alert.text.split()) for alert in self._came)
        unsaid = (f"a page that says {each!r}, where they said {said!r}" for each in self._unmentioned)
        return ", ".join(self._awaited.elements()) or ", ".join(unsaid)


class Rerouting(Expectation):
    stage = Stage.REROUTED

    def __init__(self, wanted: Rerouted, context: DrillContext) -> None:
        super().__init__(wanted.within, context)
        self._change = wanted.placement
        self._detail = f"the score stayed {context.host.score}"
        self._awaited = {
            PlacementChange.MOVES: "a job's move off the host",
            PlacementChange.LOWER: f"a score below {context.host.score}",
        }.get(wanted.placement, "")

    async def observe(self, state: ObservedState) -> None:
        before, partner = self._context.host, self._context.partner
        if not (now := state.scores.get(before.host)):
            return
        change = f"score {before.score} -> {now.score}"
        if self._change is PlacementChange.UNCHANGED and now.score < before.score:
            self._unexpected(change, state.time)
        elif self._awaited and self._change is PlacementChange.LOWER and now.score < before.score:
            self._rerouted(change, state.time)
        elif self._awaited and partner:
            try:
                if spare := await self._context.observer.replacement(before, partner):
                    self._rerouted(f"a job would move to {spare}", time.monotonic())
            except CollectorError as error:
                self._awaited = f"a job's move off the host ({error})"

    def _rerouted(self, detail: str, at: float) -> None:
        self._awaited, self._detail = "", detail
        self._progress(detail, at)

    def _missing(self) -> str:
        return self._awaited


def label(finding: FleetFinding) -> str:
    where = f"{finding.host} " if finding.scope == "host" else ""
    return f"{finding.check} on {where}{finding.component}"


def listed(items: Iterable[str], between: str = ", ") -> str:
    every = list(items)
    text = between.join(every[:_MAX_LISTED])
    return f"{text}, and {len(every) - _MAX_LISTED} more" if len(every) > _MAX_LISTED else text
