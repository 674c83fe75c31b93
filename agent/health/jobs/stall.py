"""Whether a job that has paused is stalled, and on whom.

A rank that waits in a collective spins, whatever it waits for. In a healthy wait the late rank is outside
the collective, so its GPU is idle or working. A job is therefore stalled soon if no such rank is left, or if
a rank or a part has failed. An idle rank may be writing a checkpoint or compiling, and gets much longer.
"""

import math
from collections.abc import Iterator, Sequence
from statistics import median

from ...topology.words import plural
from ..diagnosis import Culprit, Verdict
from ..thresholds import Thresholds
from .activity import GpuActivity, RankState
from .job import Conclusion, Job, Member, PathFault, duration, likeliest_first

_BEYOND_PAST = 1.5  # times its longest wait so far
_FIRST_RANK = 3  # times `stall_patience`: it alone writes checkpoints and scores evaluations
_MOST_CULPRITS = 16
_Rank = tuple[Member, GpuActivity]


def is_paused(job: Job) -> bool:
    present = job.present
    return bool(present) and all(member.activity.pause for member in present)


class Wait:
    """A job in which no GPU works."""

    def __init__(
        self, job: Job, faults: Sequence[PathFault], thresholds: Thresholds, wall: float, now: float
    ) -> None:
        self._job, self._thresholds, self._now = job, thresholds, now
        pauses = [(each.activity.pause, now - each.received) for each in job.present if each.activity.pause]
        self._seconds = min(pause.seconds + age for pause, age in pauses)
        self._unchanged = min(pause.unchanged + age for pause, age in pauses)
        self._since = wall - self._seconds
        self._has_past = all(any(gpu.usual for gpu in each.activity.gpus) for each in job.present)
        # The other ranks go on until they need the lost one's part, so a cause comes before the pause.
        lead, onset = 2 * thresholds.stall, now - self._seconds
        self._in: dict[RankState, list[_Rank]] = {state: [] for state in RankState}
        for member, gpu in job.ranks():
            pause = member.activity.pause
            # A host that the job has long worked without is a spare, or ran only an earlier step.
            left = (
                gpu.state is RankState.EXITED and pause and member.received - pause.unchanged < onset - lead
            )
            self._in[RankState.UNUSED if left else gpu.state].append((member, gpu))
        gpus = job.members[0].activity.gpus
        self._first_rank = next((gpu for gpu in gpus if gpu.state is not RankState.UNUSED), None)
        self._faults = likeliest_first([each for each in faults if each.finding.since >= self._since - lead])
        self._older_faults = len(faults) - len(self._faults)
        self._ended = [each for each in job.members if each.ended is not None and each.ended >= onset - lead]
        self._silent = [each for each in job.members if each.silent_since is not None]
        self._fell_silent = [
            each for each in self._silent if -lead <= (each.silent_since or 0) - onset <= thresholds.stall
        ]

    def conclusion(self, before: Conclusion | None) -> Conclusion:
        """`before` is its stall so far. That stands while any GPU spins, and keeps its culprits: a restarted
        agent has forgotten the job's past, and what is killed or reset later caused nothing."""
        if before and before.since and self._has_past and self._since > before.since + self._thresholds.stall:
            before = None  # the job has worked since, while the cluster service was down
        spinning = self._in[RankState.SPINNING]
        if not spinning or (len(spinning) < len(self._in[RankState.IDLE]) and not before):
            idle = f"No GPU of the job has worked for {duration(self._seconds)}. It is idle, not waiting."
            return Conclusion(Verdict.UNKNOWN, (idle,))
        since = before.since if before and before.since else self._since
        gpus, hours = self._job.gpus, (self._since + self._seconds - since) / 3600
        lead = self._symptoms(), f"Its {plural(gpus, 'GPU')} have lost {gpus * hours:,.1f} GPU-hours so far."
        onset_end = since + self._thresholds.stall
        if before and not any(each.stops_jobs and each.finding.since <= onset_end for each in self._faults):
            return before._replace(reasons=(*lead, *before.reasons[len(lead) :]))
        cause, left, why = self._allowance()
        reasons, culprits = (why, *self._hardware()), tuple(self._culprits())[:_MOST_CULPRITS]
        if not culprits:
            reasons += ("No rank stands out. The job's flight recorder dumps may name one: see --dumps.",)
        if left <= 0 or before:
            return Conclusion(Verdict.STALLED, (*lead, *reasons), culprits, since, cause)
        if left < math.inf:
            reasons += (f"It counts as stalled in {duration(left)}.",)
        return Conclusion(Verdict.UNKNOWN, (lead[0], *reasons), culprits, since)

    def _allowance(self) -> tuple[str, float, str]:
        """The kind of wait, the seconds that it may yet last, and why."""
        job, stall, patience = self._job, self._thresholds.stall, self._thresholds.stall_patience
        idle, present = self._in[RankState.IDLE], job.present
        if not any(gpu.usual for _, gpu in job.ranks()):
            return "no_past", math.inf, "It has not been seen to work, so it may still be starting."
        if job.gpus - len(self._in[RankState.UNUSED]) == 1 and job.members[0].activity.local:
            return "alone", math.inf, "A job on one GPU has no peer to wait for."
        if any(each.stops_jobs for each in self._faults):
            return "fault", stall - self._seconds, "A part that it relies on failed as it stopped."
        if self._in[RankState.EXITED] or self._ended:
            # The ranks of a job that is cancelled exit one by one.
            quiet = min([self._unchanged, *(self._now - (each.ended or 0) for each in self._ended)])
            return "rank_exited", stall - quiet, "The ranks that are left wait for one that is gone."
        if self._in[RankState.STOPPED]:
            return "rank_stopped", stall - self._unchanged, "The other ranks wait for one that is stopped."
        if not job.steady:
            return "uneven", math.inf, "It has not exchanged data at an even pace, so it may wait for input."
        if not job.grouped:
            return "partial", math.inf, "It exchanges data with other hosts, where its ranks are not known."
        if self._has_lost_a_host():
            return "host_lost", stall - self._unchanged, "One of its hosts stopped answering as it stopped."
        first = job.members[0]
        unseen = [member for member, _ in self._in[RankState.UNKNOWN]]
        unseen += (each for each in self._silent if each is first or each not in self._fell_silent)
        spun = _BEYOND_PAST * min(member.activity.longest_spin for member in present)
        if not idle and not unseen and not job.may_have_others:
            if self._has_spun_for_nobody():
                why = "All its ranks have spun before and then gone on, as those of a server do."
                return "all_waiting", max(_FIRST_RANK * patience, spun) - self._unchanged, why
            why = "Every rank that can be seen is in a collective, so none is left to be waited for."
            return "all_waiting", stall - self._unchanged, why
        limits = [spun, *(_BEYOND_PAST * gpu.longest_idle for _, gpu in idle), patience]
        if job.may_have_others or first in unseen or any(gpu is self._first_rank for _, gpu in idle):
            limits.append(_FIRST_RANK * patience)
        why = "A rank that is idle or unseen may be writing a checkpoint, compiling or loading data."
        return "rank_late", max(limits) - self._unchanged, why

    def _has_lost_a_host(self) -> bool:
        """An agent that stops closes its connection. Several hosts that time out may only be cut off."""
        lost = [each for each in self._fell_silent if each.timed_out and not each.activity.pause]
        return bool(lost) and len({each.host for each in self._silent}) == 1

    def _has_spun_for_nobody(self) -> bool:
        """Whether every host has spun for longer than any rank has kept the others waiting."""
        spun = min(member.activity.longest_spin for member in self._job.present)
        late = max(gpu.longest_idle for member in self._job.members for gpu in member.activity.gpus)
        return spun > _BEYOND_PAST * late + self._thresholds.stall / 3

    def _symptoms(self) -> str:
        spinning = [gpu for _, gpu in self._in[RankState.SPINNING]]
        watts = f"{median(gpu.power or 0 for gpu in spinning):.0f} W"
        if usual := [gpu.recent.power for gpu in spinning if gpu.recent and gpu.recent.power]:
            watts += f" against their usual {median(usual):.0f} W"
        return (
            f"For {duration(self._seconds)} no GPU has worked. {len(spinning)} of {self._job.gpus} are fully "
            f"busy at {watts}, with no tensor activity or traffic measured."
        )

    def _hardware(self) -> Iterator[str]:
        if not self._faults and not self._fell_silent:
            older = f", but for {plural(self._older_faults, 'older finding')}" if self._older_faults else ""
            yield f"No hardware cause seen on its path{older}."

    def _culprits(self) -> Iterator[Culprit]:
        """From the strongest kind of evidence that there is."""
        if fatal := [each.culprit() for each in self._faults if each.stops_jobs]:
            yield from fatal
            return
        gone = [
            *(Culprit(host=each.host, evidence=("its processes have all exited",)) for each in self._ended),
            *self._of_ranks(self._in[RankState.EXITED], "its process has exited"),
            *self._of_ranks(self._in[RankState.STOPPED], "its process is stopped by a signal"),
            *(
                Culprit(host=each.host, evidence=("it fell silent as the job stopped",))
                for each in self._fell_silent
            ),
            *self._of_ranks(self._in[RankState.UNKNOWN], "its GPU does not answer"),
        ]
        idle = self._in[RankState.IDLE]
        # The first rank often waits on its CPU for the others. Many idle hosts point at none.
        idle = [rank for rank in idle if rank[1] is not self._first_rank] or idle
        if gone:
            yield from gone
        elif len({member.host for member, _ in idle}) <= 2:
            yield from self._of_ranks(idle, "it is idle while the others wait in a collective")
        yield from (each.culprit() for each in self._faults)

    @staticmethod
    def _of_ranks(ranks: Sequence[_Rank], evidence: str) -> Iterator[Culprit]:
        return (Culprit(host=member.host, gpu=gpu.id, evidence=(evidence,)) for member, gpu in ranks)
