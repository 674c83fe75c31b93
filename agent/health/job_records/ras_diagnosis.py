"""A verdict from NCCL's RAS replies about one job, oldest first."""

from collections.abc import Mapping, Sequence

from ...topology.words import listing, plural
from ..diagnosis import Culprit, Diagnosis, Verdict
from .ras_reply import Process, Reply

_MOST_SUSPECTS = 8


def is_settled(reply: Reply) -> bool:
    """An answer that timed out also lacks the healthy processes that are reached through a stopped one."""
    return not reply.timeouts or len(reply.silent) <= 1


def diagnose(replies: Sequence[Reply]) -> Diagnosis:
    reply = replies[-1]
    return _from_faults(reply) or _from_counts(reply, replies[-2] if replies[1:] else None)


def _from_faults(reply: Reply) -> Diagnosis | None:
    found = dict.fromkeys(reply.dead, "is dead to NCCL: nothing has reached it for a minute")
    if is_settled(reply):
        found = dict.fromkeys(reply.silent, "does not answer NCCL: it is stopped, or cut off") | found
    elif not found:
        return _answer(
            Verdict.STALLED,
            reply,
            {},
            f"At least one of these does not answer NCCL: {_suspects(reply, sorted(reply.silent))}.",
            "The query timed out, which hides healthy processes too. Ask again for the right ones.",
        )
    if found:
        return _answer(Verdict.STALLED, reply, found, f"RAS lacks {len(found)} of {reply.processes} ranks.")
    if not reply.errors:
        return None
    # A remote error is what the peers of a failed rank see.
    local = {process: error for process, error in reply.errors.items() if not error.startswith("Remote")}
    errors = local or reply.errors
    reasons = [f"{len(reply.errors)} of {reply.processes} ranks report an error: {min(errors.values())}."]
    if not local:
        reasons.append(
            "That error may lie in a link, or in the peer at its far end. NCCL's log names the peer."
        )
    named = errors if len(errors) <= reply.processes / 2 else {}
    return _answer(Verdict.STALLED, reply, {each: f"reports: {why}" for each, why in named.items()}, *reasons)


def _from_counts(reply: Reply, before: Reply | None) -> Diagnosis:
    if before and (before.launches is None) != (reply.launches is None):
        before = None  # text and JSON cannot be compared
    if before and (before.launches, before.mismatches) != (reply.launches, reply.mismatches):
        return _answer(Verdict.HEALTHY, reply, {}, "The job launched collectives between the two replies.")
    if reply.mismatches:
        late, suspects = _late(reply)
        reasons = [f"Ranks have launched different numbers of collectives in {_communicators(reply)}."]
        if suspects:
            reasons.append(
                f"The text report does not say which of these waits: {_suspects(reply, suspects)}."
            )
        if before:
            still = "No count moved between the two replies. A checkpoint that spans both looks the same."
            return _answer(Verdict.STALLED, reply, late, *reasons, still)
        hint = "That is also so in a working job. If a second reply has the same counts, the job is stalled."
        return _answer(Verdict.UNKNOWN, reply, late, *reasons, hint)
    if not reply.processes or reply.incomplete:
        return _answer(Verdict.UNKNOWN, reply, {}, "The job's communicators are starting or ending.")
    agreed = f"All {reply.processes} ranks answer, and have launched the same collectives."
    if before and reply.launches is not None:
        still = "None was launched between the two replies: the job is between steps, or hangs within one."
        return _answer(Verdict.UNKNOWN, reply, {}, agreed, still)
    limit = "RAS counts launches, so it does not see a hang within a collective, a send or a CUDA graph."
    return _answer(Verdict.HEALTHY, reply, {}, agreed, limit)


def _late(reply: Reply) -> tuple[dict[Process, str], list[Process]]:
    """Those behind in some communicator and ahead in none; and, failing any, those that may be."""
    behind, ahead = {}, set()
    for each in reply.mismatches:
        for process, count in each.counts.items():
            if count == each.most:
                ahead.add(process)
            else:
                lag = f"{each.operation} {count} of communicator {each.communicator}"
                behind[process] = f"has launched up to {lag}, and others {each.most}; it is ahead in none"
    late = {process: why for process, why in behind.items() if process not in ahead}
    certain = dict(late)
    for each in reply.mismatches:
        if each.unnamed_ahead:
            hosts = {process.host for process in each.counts} if each.one_host else set()
            certain = {
                p: why for p, why in certain.items() if p in each.counts or (hosts and p.host not in hosts)
            }
    return (certain or late, []) if certain or len(late) <= 1 else ({}, sorted(late))


def _communicators(reply: Reply) -> str:
    return plural(len({each.communicator for each in reply.mismatches}), "communicator")


def _suspects(reply: Reply, processes: Sequence[Process]) -> str:
    names = [
        f"rank {reply.ranks[each]}" if each in reply.ranks else f"{each.host} gpu{each.gpu}"
        for each in processes
    ]
    more = len(names) - _MOST_SUSPECTS
    return listing([*names[:_MOST_SUSPECTS], f"{more} more"] if more > 0 else names)


def _answer(verdict: Verdict, reply: Reply, found: Mapping[Process, str], *reasons: str) -> Diagnosis:
    culprits = tuple(
        Culprit(
            rank=reply.ranks.get(process),
            host=process.host,
            gpu=f"gpu{process.gpu}",
            evidence=(f"Its process, {process.pid}, {why}.",),
        )
        for process, why in sorted(found.items())
    )
    return Diagnosis(verdict=verdict, culprits=culprits, reasons=reasons)
