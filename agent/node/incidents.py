"""Records a node's findings as incidents."""

from collections.abc import Collection

from msgspec.structs import replace

from ...collectors.common.clock import Clock, WallSteps
from ..health.finding import Status
from ..history.history import History
from ..history.onset import OnsetEvidence
from ..history.recorder import LONGEST_DOUBT, Recorder, incident_of, is_of_running_job, job_incident
from ..history.records import Excuse, Incident
from ..history.store import NODE_FILE
from ..snapshot import Snapshot
from .state_file import BorrowedState, StateFile

MAX_BYTES = 16 << 20
_NEVER_THE_NODES = ("subnet_manager_missing",)


class NodeIncidents:
    def __init__(self, state: StateFile | None, clock: Clock) -> None:
        once = isinstance(state, BorrowedState)
        path = state.folder / NODE_FILE if state else None
        self._state = None if once else state
        self.history = History(path, clock, MAX_BYTES, writable=self._may_write())
        self.history.logs = state is not None and not once
        self._clock, self._steps = clock, WallSteps(clock)
        self._doubt_until = clock.monotonic() + LONGEST_DOUBT * (not once)
        self._recorder = Recorder()
        self._evidence = OnsetEvidence()
        self._recorded: object = None

    async def open(self) -> list[Incident]:
        """Returns the last run's latest incidents."""
        await self.history.open("host", self._resume)
        return self._recorder.known

    def _may_write(self) -> bool:
        return bool(self._state and self._state.writable)

    def _resume(self, recent: list[Incident]) -> None:
        self._recorder, self._recorded = Recorder(recent), None

    async def close(self) -> None:
        self.history.add(*self._recorder.settle())
        await self.history.close()

    def record(self, snapshot: Snapshot) -> None:
        recorder, report, now = self._recorder, snapshot.report, snapshot.time
        self.history.set_writable(self._may_write())
        self._evidence.follow(snapshot.readings)
        step = self._steps.take()
        if not (report.findings or snapshot.activity.findings or recorder.open):
            return
        changed = recorder.shift(step) if step else []
        held = {w.id: sum(each.share for each in w.allocations) for w in snapshot.readings.all_workloads}
        changed += recorder.charge(held, now)
        in_doubt = self._in_doubt(snapshot, held)
        inputs = report.findings, snapshot.activity.findings, snapshot.readings.events, in_doubt
        if inputs != self._recorded or not recorder.open:
            self._recorded = inputs
            changed += recorder.update(self._faults(snapshot), now, lambda each: each.id in in_doubt)
            changed += recorder.charge(held, now)
        self.history.add(*changed)

    def _in_doubt(self, snapshot: Snapshot, jobs: Collection[str]) -> set[str]:
        """The last run's incidents whose faults this one may not have had the time to find."""
        if self._clock.monotonic() >= self._doubt_until:
            return set()
        inherited = (self._recorder.open[name] for name in self._recorder.inherited)
        blind = snapshot.report.status is Status.UNKNOWN
        return {each.id for each in inherited if blind or is_of_running_job(each, jobs)}

    def _faults(self, snapshot: Snapshot) -> list[Incident]:
        faults = [job_incident(each, snapshot.host, "host") for each in snapshot.activity.findings]
        for finding in snapshot.report.findings:
            fault = incident_of(finding, snapshot.host, "host", snapshot.report.maintenance)
            if finding.check in _NEVER_THE_NODES and not fault.excused:
                fault = replace(fault, excused=Excuse.SHARED)
            faults.append(self._evidence.added_to(fault, snapshot.graph, snapshot.readings))
        return faults
