"""Carries out an operator's request on this node, and says what came of it."""

import logging

from ...collectors.common.errors import InputError
from ..common.dates import date
from ..health.admin import Accept, AdminRequest, HostResult, Readmit, Results, StartMaintenance, UndoAccept
from ..health.finding import Severity
from ..health.maintenance import Maintenance
from ..history.records import Release
from .node import Node
from .state_file import StateFile

_log = logging.getLogger(__name__)

_Outcome = tuple[bool, list[str]]


class NodeAdmin:
    """`state` is the file that must have a change for it to count, if any must."""

    def __init__(self, node: Node, state: StateFile | None = None) -> None:
        self._node, self._state = node, state

    async def carry_out(self, request: AdminRequest) -> Results:
        host = (await self._node.latest()).host
        if request.hosts and host not in request.hosts:  # an address may pass to another node
            raise InputError(f"hosts: this is {host}")
        if self._state and not self._state.writable:
            refusal = f"nothing was changed: its agent cannot write to {self._state.folder}; see its log"
            return Results(results=(HostResult(host, False, (refusal,)),))
        ok, details = await self._change(request)
        reason = f" ({request.reason})" if isinstance(request, Accept | StartMaintenance | Readmit) else ""
        _log.info("%s%s", "; ".join(details), reason)
        if not self._is_saved():
            ok, details = False, [*details, "a restart would forget this: the state file cannot be written"]
        return Results(results=(HostResult(host, ok, tuple(details)),))

    async def _change(self, request: AdminRequest) -> _Outcome:
        match request:
            case Accept():
                return await self._accept(request)
            case Readmit():
                return await self._readmit(request)
            case UndoAccept():
                undone = self._node.monitor.undo(request.component)
                details = [f"no longer accepted: {check} on {component}" for check, component in undone]
                details = details or ["nothing was accepted"]
            case StartMaintenance():
                details = [self._start_maintenance(request)]
            case _:
                details = ["maintenance has ended" if self._maintenance() else "was not in maintenance"]
                self._node.monitor.set_maintenance(None)
        await self._node.commit()
        return True, details

    async def _accept(self, request: Accept) -> _Outcome:
        monitor, earlier = self._node.monitor, (await self._node.latest()).report.accepted
        chosen = monitor.findings_of(request.component)
        monitor.accept(request.component, request.reason, request.seconds)
        report = (await self._node.commit()).report
        remaining = monitor.findings_of(request.component)
        keys = {each.key for each in remaining}
        details = [f"accepted {each.check} on {each.component}" for each in chosen if each.key not in keys]
        known = {(each.check, each.component, each.since): each for each in earlier}
        details += [
            f"updated the acceptance of {each.check} on {each.component}"
            for each in report.accepted
            if known.get((each.check, each.component, each.since), each) != each
        ]
        details += [f"cannot accept {each.check} on {each.component}: {each.summary}" for each in remaining]
        return not remaining, details or ["nothing to accept"]

    async def _readmit(self, request: Readmit) -> _Outcome:
        history, hardware = self._node.history, self._node.hardware
        time = request.since or round(hardware.clock.wall(), 3)
        history.add(Release(host=hardware.host, time=time, reason=request.reason, user=request.user))
        await history.flush()
        if self._state and not history.saved:
            return False, ["readmitted", "a restart would forget this: the history cannot be written"]
        findings = (await self._node.latest()).report.findings
        critical = sorted({each.check for each in findings if each.severity is Severity.CRITICAL})
        return True, ["readmitted", *(f"it is still critical: {check}" for check in critical)]

    def _start_maintenance(self, request: StartMaintenance) -> str:
        now, earlier = round(self._node.hardware.clock.wall(), 3), self._maintenance()
        since, until = earlier.since if earlier else min(request.since or now, now), now + request.seconds
        self._node.monitor.set_maintenance(Maintenance(request.reason, since, until))
        return f"in maintenance until {date(until)}"

    def _maintenance(self) -> Maintenance | None:
        return self._node.monitor.maintenance_at(self._node.hardware.clock.wall())

    def _is_saved(self) -> bool:
        if not self._state:
            return True
        disk, now = self._state.on_disk, self._node.monitor.stored
        return (disk.acceptances, disk.maintenance) == (now.acceptances, now.maintenance)
