"""Records a node's findings as incidents."""

from msgspec.structs import replace

from ...collectors.common.clock import Clock, WallSteps
from ..health.finding import Status
from ..history.history import History
from ..history.onset import OnsetEvidence
from ..history.recorder import Recorder, incident_of
from ..history.records import Excuse, Incident
from ..history.store import NODE_FILE
from ..snapshot import Snapshot
from .state_file import BorrowedState, StateFile

MAX_BYTES = 16 << 20
_LONGEST_DOUBT = 300.0  # after a start, how long an unknown status keeps the last run's incidents open
_NEVER_THE_NODES = ("subnet_manager_missing",)


class NodeIncidents:
    def __init__(self, state: StateFile | None, clock: Clock) -> None:
        """Make it after the state has been loaded, which decides whether the folder may be written."""
        once = isinstance(state, BorrowedState)
        path = state.folder / NODE_FILE if state else None
        self.history = History(path, clock, MAX_BYTES, writable=bool(state and state.writable and not once))
        self.history.logs = state is not None and not once
        self._clock, self._steps = clock, WallSteps(clock)
        self._doubt_until = clock.monotonic() + _LONGEST_DOUBT * (not once)
        self._recorder = Recorder()
        self._evidence = OnsetEvidence()
        self._recorded: object = None

    async def open(self) -> list[Incident]:
        recent = await self.history.open("host")
        self._recorder = Recorder(recent)
        return recent

    async def close(self) -> None:
        self.history.add(*self._recorder.settle())
        await self.history.close()

    def record(self, snapshot: Snapshot) -> None:
        recorder, report, now = self._recorder, snapshot.report, snapshot.time
        self._evidence.follow(snapshot.readings)
        step = self._steps.take()
        if not (report.findings or recorder.open):
            return
        changed = recorder.shift(step) if step else []
        held = {w.id: sum(each.share for each in w.allocations) for w in snapshot.readings.all_workloads}
        changed += recorder.charge(held, now)
        in_doubt = report.status is Status.UNKNOWN and self._clock.monotonic() < self._doubt_until
        inputs = report.findings, snapshot.readings.events, in_doubt
        if inputs != self._recorded or not recorder.open:
            self._recorded = inputs
            changed += recorder.update(
                self._faults(snapshot), now, lambda each: in_doubt and each.id in recorder.inherited
            )
            changed += recorder.charge(held, now)
        self.history.add(*changed)

    def _faults(self, snapshot: Snapshot) -> list[Incident]:
        faults = []
        for finding in snapshot.report.findings:
            fault = incident_of(finding, snapshot.host, "host", snapshot.report.maintenance)
            if finding.check in _NEVER_THE_NODES and not fault.excused:
                fault = replace(fault, excused=Excuse.SHARED)
            faults.append(self._evidence.added_to(fault, snapshot.graph, snapshot.readings))
        return faults
