"""What a host that has had a fault must do before it is trusted again."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from ..health.finding import Finding
from ..history.records import HostHistory, Outage
from ..settings.schedulers import OutageLimit, SchedulerSettings
from ..topology.words import plural
from .documents import HostReadmission
from .schedulers.policy import ExclusionCause, Harm, fault_of, one_line

AWAITING_VERIFY, VERIFY_FAILED, REPEAT_OFFENDER = "awaiting_verify", "verify_failed", "repeat_offender"


class _Assessment(Struct, frozen=True):
    public: HostReadmission
    hold: ExclusionCause | None
    excludes_until: float  # a repeat offender that is in service is taken out of it until then


class Readmissions:
    """An old offence takes no node out of service. It only keeps out one that is out already."""

    def __init__(self, settings: SchedulerSettings) -> None:
        self._settings = settings
        self._histories: dict[str, HostHistory] = {}
        self._last_faults: dict[str, float] = {}  # also those of drills, and those that history never got
        self._assessments: dict[str, _Assessment] = {}
        self._without_history = self._assess(HostHistory(), 0)

    def update_history(self, host: str, history: HostHistory) -> None:
        self._histories[host] = history
        self._refresh(host)

    def update_findings(self, host: str, findings: Iterable[Finding]) -> None:
        if (fault := fault_of(findings)) and fault.since > self._last_faults.get(host, 0):
            self._last_faults[host] = fault.since
            self._refresh(host)

    def on_probation(self, now: float) -> frozenset[str]:
        return frozenset(
            host for host, each in self._assessments.items() if (each.public.probation_until or 0) > now
        )

    def hold(self, host: str) -> ExclusionCause | None:
        """Why the host, if it is excluded, stays so although it is healthy."""
        return self._assessments.get(host, self._without_history).hold

    def excludes(self, host: str, now: float) -> bool:
        return host in self._assessments and now < self._assessments[host].excludes_until

    def listing(self, now: float) -> Mapping[str, HostReadmission]:
        """The hosts on which anything still bears."""
        probation = self.on_probation(now)
        return {
            host: each.public
            for host, each in self._assessments.items()
            if each.public.verify or each.public.repeat_offender or host in probation
        }

    def _refresh(self, host: str) -> None:
        history = self._histories.get(host, HostHistory())
        self._assessments[host] = self._assess(history, self._last_faults.get(host, 0))

    def _assess(self, history: HostHistory, last_fault: float) -> _Assessment:
        settings = self._settings
        outages = _distinct(history.outages, settings.readmit_after)
        last_fault = max(last_fault, history.last_fault)
        returned = outages[-1].ended if outages else None
        readmitted = history.release.time if history.release else 0
        offence, until = _offence(
            [each for each in outages if each.began > readmitted], settings.repeat_offender
        )
        check, verify = _verify_gate(history, last_fault, readmitted, settings.require_verify)
        hold = None
        if verify or offence:
            check = check if verify else REPEAT_OFFENDER
            reason = "; ".join(filter(None, (verify, offence)))
            hold = ExclusionCause(check, one_line(f"{check}: {reason}"), last_fault, Harm.NONE)
        public = HostReadmission(
            probation_until=returned + settings.probation if returned and settings.probation else None,
            repeat_offender=offence,
            verify=verify if last_fault or history.verification else None,
        )
        return _Assessment(public, hold, until)


def _distinct(outages: Sequence[Outage], gap: float) -> list[Outage]:
    """A fault that is back before the node is, as after a reboot that did not help, is the same outage."""
    merged: list[Outage] = []
    for each in outages:
        last = merged[-1] if merged else None
        if last and (last.ended is None or each.began - last.ended <= gap):
            merged[-1] = Outage(last.began, each.ended, last.check, last.component)
        else:
            merged.append(each)
    return merged


def _offence(outages: Sequence[Outage], limits: Iterable[OutageLimit]) -> tuple[str | None, float]:
    """The latest run of outages that reaches a limit, and until when it is recent."""
    for end in range(len(outages), 0, -1):
        last = outages[end - 1]
        for limit in limits:
            if end >= limit.outages and last.began - outages[end - limit.outages].began <= limit.seconds:
                count = sum(last.began - each.began <= limit.seconds for each in outages[:end])
                words = (
                    f"{plural(count, 'outage')} in {limit.window}, the last {last.check} on {last.component}"
                )
                return f"{words}; needs railwatch readmit", (last.ended or last.began) + limit.seconds
    return None, 0


def _verify_gate(
    history: HostHistory, last_fault: float, readmitted: float, required: bool
) -> tuple[str, str | None]:
    """A failed test keeps a node out even where none is required, unless a person has overruled it."""
    latest, failed = history.verification, history.failed_verification
    if not required:
        return VERIFY_FAILED, failed.summary if failed and failed.started > readmitted else None
    if failed and failed.finished >= last_fault:  # its load may be what brought the fault out
        return VERIFY_FAILED, failed.summary
    if latest is None or latest.started <= last_fault:
        return AWAITING_VERIFY, "railwatch verify has not run since the fault"
    return VERIFY_FAILED, None if latest.passed else f"inconclusive: {latest.summary}"
