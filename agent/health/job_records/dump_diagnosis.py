"""Who waits for whom, from all the ranks' dumps. The culprits are where the waiting ends."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from math import inf
from statistics import median_low

from ...topology.words import abridged, plural
from ..diagnosis import Culprit, Diagnosis, Verdict
from .dump import Dump, Operation, Progress, members_of
from .words import ranks_named

QUIET = 2.0  # seconds without a launch, before a dump shows a hang and not a moment of a working job
_BRIEF = 60.0
_STALE = 300.0  # a dump written this long before the job's last launch is of an earlier run
_ROOTED = ("broadcast", "reduce", "gather", "scatter")  # one member can finish these before another begins
_MOST_LINES = 4

_Evidence = dict[int, list[str]]  # by rank


class _Group:
    def __init__(self, name: str, progress: dict[int, Progress], members: list[int]) -> None:
        self.progress = progress
        self.members = members  # empty if they are not known
        description = next((each.description for each in progress.values() if each.description), "")
        self.title = f"group {name}" + ("" if description in ("", "undefined") else f" ({description})")
        self.awaited: dict[int, Operation] = {}  # by the rank that waits

    @cached_property
    def latest(self) -> int:
        """The last collective that a waiting rank has launched."""
        return max(self.progress[rank].launched or 0 for rank in self.awaited)

    @cached_property
    def behind(self) -> list[int]:
        counts = {rank: each.launched for rank, each in self.progress.items()}
        return [rank for rank, count in counts.items() if count is not None and count < self.latest]

    @cached_property
    def oldest(self) -> Operation:
        return min(self.awaited.values(), key=lambda each: each.number)

    @cached_property
    def waiting(self) -> str:
        ranks = [rank for rank, each in self.awaited.items() if each.number == self.oldest.number]
        verb = "waits" if len(ranks) == 1 else "wait"
        return f"{ranks_named(ranks)} {verb} in {self.oldest.name} {self.oldest.number} of {self.title}"


class _Job:
    def __init__(self, dumps: Mapping[int, Dump], size: int | None, unread: Iterable[int]) -> None:
        self.dumps = dumps
        self.gloo = any(dump.gloo for dump in dumps.values())
        self.groups = _groups(dumps)
        listed = max((max(group.members) + 1 for group in self.groups.values() if group.members), default=0)
        self.size_known = bool(size or listed)
        self.size = max(size or 0, listed, *(rank + 1 for rank in (*dumps, *unread)))
        self.groups.pop("", None)  # gloo lists a group before it has a name
        for rank, dump in dumps.items():
            for name, progress in dump.groups.items():
                if name and progress.unfinished:
                    self.groups[name].awaited[rank] = progress.unfinished
        self._add_failed()
        self.stuck = [group for group in self.groups.values() if group.awaited]
        self.waiting = {rank for rank, dump in dumps.items() if dump.waiting}
        self.waiting.update(*(group.awaited for group in self.stuck))
        self.lacks_last = not self.size_known and self.size == len(dumps) and self._is_one_short()
        pauses = [abs(dump.written - dump.last[1].launched) for dump in dumps.values() if dump.last]
        self.quiet = median_low(pauses or [inf])  # seconds from a rank's last launch to its dump
        self.missing = set(range(self.size + self.lacks_last)) - dumps.keys()

    def _add_failed(self) -> None:
        """gloo retires a collective that timed out. One that a member never launched has failed."""
        least = {
            name: min(each.launched or 0 for each in g.progress.values()) for name, g in self.groups.items()
        }
        for rank, dump in self.dumps.items():
            if dump.gloo and dump.last and dump.last[1].number > least.get(dump.last[0], dump.last[1].number):
                self.groups[dump.last[0]].awaited.setdefault(rank, dump.last[1])

    def _is_one_short(self) -> bool:
        """Without the last rank's dump, one group of each of its kinds is a member short of the others."""
        kinds: dict[int | None, set[str]] = defaultdict(set)
        for dump in self.dumps.values():
            for name, progress in dump.groups.items():
                if name and progress.local_id:
                    kinds[progress.local_id].add(name)
        sizes = [sorted(len(self.groups[name].progress) for name in names) for names in kinds.values()]
        split = [each for each in sizes if len(each) > 1]
        return bool(split) and all(each[0] + 1 == each[1] == each[-1] for each in split)


def diagnose(dumps: Mapping[int, Dump], unread: Mapping[int, str], size: int | None = None) -> Diagnosis:
    """`unread` says why the other files could not be read, and `size` is the job's, if it is known."""
    stale = _stale(dumps)
    job = _Job({rank: dump for rank, dump in dumps.items() if rank not in stale}, size, unread)
    absences = dict.fromkeys(stale, "Its dump is older than the hang: an earlier run left it.")
    absences |= {rank: f"Its dump cannot be read: {why}." for rank, why in unread.items()}
    notes = list(_coverage(job, absences))
    # On gloo, the collectives that a dead rank broke look finished.
    if not job.waiting and not (job.gloo and job.missing and not job.lacks_last and not unread):
        verdict = Verdict.UNKNOWN if job.missing or not job.groups else Verdict.HEALTHY
        found = "Every recorded operation has finished." if job.groups else "The dumps record no operation."
        return Diagnosis(verdict=verdict, reasons=(found, *notes))
    evidence = _culprits(job, absences)
    if not job.missing and _was_working(job):
        working = "The ranks were still launching operations as they wrote their dumps, which show no hang."
        suspects = [f"If the job failed at that moment, look at {ranks_named(evidence)}."] if evidence else []
        return Diagnosis(verdict=Verdict.UNKNOWN, reasons=(working, *suspects, *notes))
    stuck = sorted(job.stuck, key=lambda group: group.oldest.launched)
    waits = abridged([f"{group.waiting[0].upper()}{group.waiting[1:]}." for group in stuck], _MOST_LINES)
    if job.quiet < _BRIEF and not job.missing:
        notes.append(f"The ranks had waited only {job.quiet:.0f} s. A checkpoint looks the same.")
    if not job.waiting and not evidence:
        return Diagnosis(verdict=Verdict.UNKNOWN, reasons=tuple(notes))
    return Diagnosis(
        verdict=Verdict.STALLED,
        since=(stuck[0].oldest.launched or None) if stuck else None,
        culprits=tuple(Culprit(rank=rank, evidence=tuple(lines)) for rank, lines in evidence.items()),
        reasons=(*(() if evidence else _why_unknown(job)), *waits, *notes),
    )


def _groups(dumps: Mapping[int, Dump]) -> dict[str, _Group]:
    by_name: dict[str, dict[int, Progress]] = defaultdict(dict)
    for rank, dump in dumps.items():
        for name, progress in dump.groups.items():
            by_name[name][rank] = progress
    members, groups = cache(members_of), {}
    for name, own in by_name.items():
        listed = members(max((each.members for each in own.values()), key=len))
        groups[name] = _Group(name, own, listed)
    return groups


def _stale(dumps: Mapping[int, Dump]) -> set[int]:
    launches = [(dump.last[1].launched, dump.written) for dump in dumps.values() if dump.last]
    latest, written = max(launches, default=(0.0, 0.0))
    if written < latest - _STALE:  # the files' times mean nothing
        return set()
    return {rank for rank, dump in dumps.items() if dump.written < latest - _STALE}


def _was_working(job: _Job) -> bool:
    """Dumps of a working job are of different moments, so some rank always seems to be behind."""
    if job.quiet < QUIET:
        return True
    # On gloo, no rank gets past a collective that another has not launched.
    return job.gloo and any(
        min(each.launched or 0 for each in group.progress.values())
        < max(each.number for each in group.awaited.values()) - 1
        for group in job.stuck
    )


def _coverage(job: _Job, absences: Mapping[int, str]) -> Iterator[str]:
    yield f"Read the dumps of {plural(len(job.dumps), 'rank')}" + (
        f" of {job.size}." if job.size_known else "."
    )
    if job.lacks_last:
        yield f"The groups are a member short, as if there were a rank {job.size}; --ranks gives the size."
    elif not job.size_known:
        yield f"A dead rank above {job.size - 1} would not be seen; --ranks gives the job's size."
    if absent := job.missing - absences.keys() - {job.size}:
        yield f"There is no dump of {ranks_named(absent)}."
    yield from abridged([f"Rank {rank}: {why}" for rank, why in sorted(absences.items())], _MOST_LINES)


def _culprits(job: _Job, absences: Mapping[int, str]) -> _Evidence:
    # gloo does not list members, so any rank that seems idle may have been broken by a dead one.
    found = {} if job.gloo and job.missing else _stuck_on_gpu(job) | _idle(job)
    # With most dumps missing, they were more likely never gathered.
    if 0 < len(job.missing) <= len(job.dumps):
        awaited = _awaited_missing(job, strictly=True) or (
            {} if found else _awaited_missing(job, strictly=False)
        )
        for rank in sorted(awaited or (() if found else job.missing)):
            absence = absences.get(rank, "It left no dump: it died or was stopped, or its host was lost.")
            found[rank] = [absence, *awaited.get(rank, ())]
    return dict(sorted((found or _mismatched(job) or _late(job)).items()))


def _stuck_on_gpu(job: _Job) -> _Evidence:
    """A peer cannot finish a collective unless this rank's GPU has begun it."""
    found: _Evidence = {}
    for group in job.stuck:
        # A count above all that was launched is one of sends and receives, which pg_status mixes in.
        counts = {rank: each.finished for rank, each in group.progress.items() if each.finished}
        done = {rank: count for rank, count in counts.items() if count <= group.latest}
        furthest = max(done, key=done.__getitem__, default=None)
        for rank, operation in group.awaited.items():
            if furthest is not None and operation.number <= done[furthest] and operation.name not in _ROOTED:
                own = f"{operation.name} {operation.number} of {group.title}"
                line = f"It has not finished {own}, which rank {furthest} has: suspect its GPU or its links."
                found.setdefault(rank, [line])
    return found


def _idle(job: _Job) -> _Evidence:
    """Ranks that others wait for, and that wait for nobody."""
    idle = job.dumps.keys() - job.waiting
    found: _Evidence = {}
    for group in job.stuck:
        for rank in idle.intersection(group.members or group.progress):
            own = group.progress.get(rank)
            if not own or own.launched is None or own.launched < group.latest:
                found.setdefault(rank, [f"It is behind, and {group.waiting}."])
    for rank, peer, group in _transfers(job):
        if peer in idle:
            found.setdefault(peer, [f"Rank {rank} waits to send to it or receive from it, in {group.title}."])
    # On gloo, a rank that stops before its first collective in a group is not known to be a member.
    if (
        job.gloo
        and not found
        and not any(group.behind for group in job.stuck)
        and len(idle) < len(job.waiting)
    ):
        found = {rank: ["It is idle, while most ranks wait."] for rank in idle}
    for rank, lines in found.items():
        lines.append("It has no operation under way: suspect its own code, its data loader or its host.")
        if (last := job.dumps[rank].last) and last[1].caller:
            lines.append(f"Its last operation was {last[1].name}, at {last[1].caller}.")
    return found


def _transfers(job: _Job) -> Iterator[tuple[int, int, _Group]]:
    """Each unfinished send or receive: the rank, its peer and their group."""
    for group in job.groups.values():
        for rank, progress in group.progress.items():
            yield from ((rank, group.members[at], group) for at in progress.peers if at < len(group.members))


def _awaited_missing(job: _Job, strictly: bool) -> _Evidence:
    """`strictly`: only where nothing else explains the wait: no rank that is behind, and no transfer."""
    found: _Evidence = {}
    transferring = {rank for rank, _, _ in _transfers(job)}
    for group in sorted(job.stuck, key=lambda each: len(each.members)):
        absent = job.missing.intersection(group.members)
        others_late = group.behind or group.progress.keys() - group.awaited.keys()
        if not (strictly and (others_late or found.keys() & absent or transferring & group.awaited.keys())):
            found = {rank: [f"It is a member, and {group.waiting}."] for rank in absent} | found
    for rank, peer, group in _transfers(job):
        if peer in job.missing:
            found.setdefault(peer, [f"Rank {rank} waits to send to it or receive from it, in {group.title}."])
    return found


def _mismatched(job: _Job) -> _Evidence:
    found: _Evidence = {}
    for group in job.stuck:
        number = group.oldest.number
        calls = {
            r: f"{each.name} {each.shape}".strip()
            for r, each in group.awaited.items()
            if each.number == number
        }
        usual, count = Counter(calls.values()).most_common(1)[0]
        for rank, call in calls.items():
            if call != usual and count > len(calls) / 2:
                where = f"As collective {number} of {group.title}"
                found[rank] = [
                    f"{where} it launched {call}, and {count} others {usual}: a fault in the program."
                ]
    return found


def _late(job: _Job) -> _Evidence:
    """Ranks that are behind in some group and ahead in none, as one is that hangs with a receive posted."""
    if job.missing or _all_arrived(job):
        return {}
    ahead = {rank for group in job.stuck if group.behind for rank in group.awaited}
    late = {rank: group for group in job.stuck for rank in group.behind if rank not in ahead}
    return {
        rank: [f"It is ahead in no group, and behind where {group.waiting}."] for rank, group in late.items()
    }


def _all_arrived(job: _Job) -> list[_Group]:
    """Groups whose members all wait in one collective, with nothing of their own before it."""
    first = {
        rank: min((each.unfinished.order for each in dump.groups.values() if each.unfinished), default=None)
        for rank, dump in job.dumps.items()
    }
    return [
        group
        for group in job.stuck
        if group.awaited.keys() == set(group.members or group.progress)
        and all(
            (each.number, each.order) == (group.oldest.number, first[r]) for r, each in group.awaited.items()
        )
    ]


def _why_unknown(job: _Job) -> Iterator[str]:
    if job.missing:
        yield "Too many dumps are missing to tell a dead rank. Gather them from all the job's hosts."
    elif arrived := _all_arrived(job):
        group = min(arrived, key=lambda each: each.oldest.launched)
        calls = sorted({f"{each.name} {each.shape}".strip() for each in group.awaited.values()})
        cause = f"they disagree: {', '.join(calls[:4])}" if calls[1:] else "suspect their links or GPUs"
        yield f"All of {group.title} launched collective {group.oldest.number}, and none finished; {cause}."
    else:
        yield "The ranks wait for each other: they may have launched their operations in different orders."
