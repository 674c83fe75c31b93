"""The lines of NCCL's log that place a rank, or that name an adapter or a peer."""

import re
from collections import Counter
from typing import NamedTuple

from ...topology.graph import adapter_id
from ...topology.words import abridged, plural
from ..diagnosis import Culprit, Diagnosis, Verdict
from .dump import MOST_RANKS
from .locations import Location, Locations, is_address

_MOST_KEPT = 1_000_000  # different facts
_MOST_LINES = 4
_FLUSHED = 5  # IBV_WC_WR_FLUSH_ERR: what all work gets after the first error on a queue pair
_STATUSES = {12: "retries exceeded", 13: "receiver not ready", _FLUSHED: "flushed"}
_PORT_DOWN = "NCCL saw this port go down."
_N = "([0-9]{1,8})"
# A launcher may put anything before the host: "3: ", "[1,3]<stdout>:", "[rank3]:".
_LINE = re.compile(
    rf"(?<![\w.-])([\w.-]{{1,253}}):{_N}:[0-9]+ \[-?[0-9]+\] (?:\S+ ){{0,2}}NCCL (?:INFO|WARN) (.*)"
)
_READY = re.compile(
    rf"rank {_N} nranks {_N} cudaDev {_N}(?: nvmlDev {_N})? busId ([0-9a-f]{{1,9}}) .*Init COMPLETE"
)
_OWN_ADDRESS = re.compile(r"(?:Bootstrap ?: Using|; OOB) [^\s:]+:([^\s<%]+)")
_COMPLETION = re.compile(rf"Got completion from peer ([^\s<%]+)\S* with (?:error |status=(?:\w+\()?){_N}")
_ADAPTER = re.compile(r" hca (\S+)")
_EVENT = re.compile(
    rf"NET/IB ?: (?:(\S+):{_N} )?(?:Got )?(?:non-fatal )?async (fatal |error )?event[^:]*: (.*)"
)
_CLOSED = re.compile(r"Connection closed by remote peer ([^\s<%]+)")


class _Failure(NamedTuple):
    host: str
    pid: int
    peer: str
    status: int | None = None  # of an RDMA completion; None for a closed socket
    adapter: str = ""


class NcclLog:
    """Feed it the lines of all the job's logs."""

    def __init__(self) -> None:
        self.lines = 0  # that are NCCL's
        self._names: dict[str, str] = {}
        self._ranks: dict[
            tuple[str, int, str], tuple[int, int, Location]
        ] = {}  # the job's size, and the rank
        self._failures: dict[_Failure, None] = {}
        self._events: dict[tuple[str, str], str] = {}  # by host and component
        self._fatal = False

    def add(self, line: str) -> None:
        if "NCCL " not in line or not (found := _LINE.search(line[:2000])):
            return
        self.lines += 1
        host, pid, message = found[1], int(found[2]), found[3]
        if len(self._names) + len(self._ranks) + len(self._failures) + len(self._events) >= _MOST_KEPT:
            return
        if ready := _READY.search(message):
            self._add_rank(host, pid, ready)
        elif address := _OWN_ADDRESS.search(message):
            self._names[address[1]] = host
        elif failed := _COMPLETION.search(message):
            # With TRACE, successes are logged too.
            if int(failed[2]):
                adapter = _ADAPTER.search(message)
                self._failures[
                    _Failure(host, pid, failed[1], int(failed[2]), adapter[1] if adapter else "")
                ] = None
        elif closed := _CLOSED.search(message):
            self._failures[_Failure(host, pid, closed[1])] = None
        elif event := _EVENT.search(message):
            self._add_event(host, event)

    def _add_rank(self, host: str, pid: int, ready: re.Match[str]) -> None:
        """A process's largest communicator is taken for the whole job; of equals, the first."""
        rank, size, bus = int(ready[1]), int(ready[2]), ready[5].zfill(9)
        address = f"{bus[:4]}:{bus[4:6]}:{bus[6:8]}.{bus[8]}"
        if rank < size <= MOST_RANKS and size > self._ranks.get((host, pid, address), (0,))[0]:
            self._ranks[host, pid, address] = (
                size,
                rank,
                Location(host, f"gpu{ready[4] or ready[3]}", address),
            )

    def _add_event(self, host: str, event: re.Match[str]) -> None:
        device, port, kind, what = event[1], event[2], event[3], event[4].strip()[:80]
        if what.startswith("port error"):
            component = f"cable:{adapter_id(device)}/{port}" if device else ""
            self._events[host, component] = _PORT_DOWN
        # A queue pair's fatal event follows any failed transfer, and says nothing of the adapter.
        elif kind == "fatal " and "event:" in event[0]:
            self._events[host, adapter_id(device or "")] = f"NCCL saw the adapter fail: {what}."
            self._fatal = True

    def locations(self) -> Locations:
        size = max((each[0] for each in self._ranks.values()), default=None)
        # A job that was restarted has later lines, which win.
        ranks = {rank: location for own, rank, location in self._ranks.values() if own == size}
        # More GPUs than ranks: no communicator spans the job, and these ranks are not global.
        gpus = {(host, address) for host, _, address in self._ranks}
        return Locations(ranks, self._names, size) if len(gpus) <= (size or 0) else Locations({}, self._names)

    def diagnosis(self) -> Diagnosis:
        failures = [each._replace(peer=self._host(each.peer)) for each in self._failures]
        transfers = [each for each in failures if each.status is not None]
        telling = [each for each in transfers if each.status != _FLUSHED] or transfers or failures
        if not telling and not self._fatal:
            flaps = [f"A port went down, and no transfer failed: {' '.join(key)}." for key in self._events]
            quiet = abridged(flaps, _MOST_LINES) or ["NCCL's log has no network error."]
            return Diagnosis(verdict=Verdict.UNKNOWN, reasons=tuple(quiet))
        ends = {host for each in telling if transfers for host in (each.host, each.peer)}
        culprits = [
            Culprit(host=host, component=component or None, evidence=(why,))
            for (host, component), why in self._events.items()
            # A port may have gone down and come back days before a process ended, or another link failed.
            if why != _PORT_DOWN or host in ends or any(map(is_address, ends))
        ]
        if not culprits:
            culprits = _common_ends(telling) if transfers else _vanished(telling)
        reasons = abridged(list(dict.fromkeys(map(_sentence, telling))), _MOST_LINES)
        return Diagnosis(verdict=Verdict.STALLED, culprits=tuple(culprits), reasons=tuple(reasons))

    def _host(self, peer: str) -> str:
        """NCCL cuts its own name at the first dot, and gives a peer's whole."""
        return self._names.get(peer, peer) if is_address(peer) else peer.partition(".")[0]


def _sentence(failure: _Failure) -> str:
    if failure.status is None:
        return f"{failure.peer} closed its connection to {failure.host}."
    source = f"{failure.host} {failure.adapter}".strip()
    return f"A transfer from {source} to {failure.peer} failed: {_status(failure.status)}."


def _status(code: int) -> str:
    return f"status {code}" + (f", {_STATUSES[code]}" if code in _STATUSES else "")


def _common_ends(failures: list[_Failure]) -> list[Culprit]:
    """The host that is at one end of every failed transfer; for a single pair of hosts, both."""
    pairs = {frozenset((each.host, each.peer)) for each in failures}
    ends = Counter(host for pair in pairs for host in pair)
    found = []
    for host in (host for host, count in sorted(ends.items()) if count == len(pairs)):
        adapters = {each.adapter for each in failures if each.host == host}
        component = adapter_id(min(adapters)) if len(adapters) == 1 and min(adapters) else None
        why = f"It is at one end of every transfer that failed, with {plural(len(pairs), 'other host')}."
        found.append(Culprit(host=host, component=component, evidence=(why,)))
    return found


def _vanished(failures: list[_Failure]) -> list[Culprit]:
    """Each rank that fails closes its own connections, so the first to go is the one that saw none close."""
    silent = {each.peer for each in failures} - {each.host for each in failures}
    why = "Its connections closed, and it saw no other's close: a process there ended first."
    return [Culprit(host=host, evidence=(why,)) for host in silent] if len(silent) == 1 else []
