"""NCCL's RAS status report, as JSON or as text, with the faults of the releases that wrote it."""

import re
from collections import defaultdict
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct

from ...common.files import FormatError
from ...topology.node.readers.text import JSON_START, decode, from_offset, json_error, json_of

MAX_BYTES = 128 << 20
_IN_PROGRESS = 7
_ERRORS = {
    1: "Unhandled CUDA error",
    2: "System error",
    3: "Internal error",
    4: "Invalid argument",
    5: "Invalid usage",
    6: "Remote process error",
}


class Process(NamedTuple):
    """A rank, as it is known across communicators."""

    host: str  # an IP address
    pid: int
    gpu: int  # NVML's index


class Mismatch(NamedTuple):
    """The launches of one kind of collective in one communicator, where they differ."""

    communicator: str
    operation: str
    counts: dict[Process, int]  # text does not name the members of a majority
    most: int
    unnamed_ahead: bool = False
    one_host: bool = False


class Reply(Struct):
    ranks: dict[Process, int] = {}  # global, where the report gives them
    dead: set[Process] = set()
    silent: set[Process] = set()
    errors: dict[Process, str] = {}
    mismatches: list[Mismatch] = []
    launches: int | None = None  # of the whole job; text has none
    processes: int = 0
    timeouts: int = 0
    incomplete: bool = False  # some communicator lacks a rank, or its ranks are in different states


class _Status(Struct):
    init_state: int = 0
    async_error: int = 0
    unresponsive: bool = False
    considered_dead: bool = False


class _Rank(Struct):
    rank: int
    host: Annotated[str, Meta(max_length=253)]
    pid: int
    nvml_dev: int
    status: _Status
    collective_counts: dict[Annotated[str, Meta(max_length=32)], int] = {}

    @property
    def process(self) -> Process:
        return Process(self.host, self.pid, self.nvml_dev)


class _Communicator(Struct):
    hash: Annotated[str, Meta(max_length=32)]
    size: int
    ranks: list[_Rank]
    missing_ranks: list[_Rank] = []


class _Collection(Struct):
    timeouts_count: int = 0


class _Report(Struct):
    communicators: list[_Communicator]
    ras: _Collection


def read_reply(content: bytes) -> Reply:
    """Raises FormatError."""
    text = decode(content, MAX_BYTES, "a reply of NCCL RAS")
    if start := JSON_START.search(text):
        # NCCL 2.28.7 to 2.29.1 leave this comma out for a missing rank.
        text = re.sub(r'("nvml_dev": -?[0-9]+)(?=\s+")', r"\1,", from_offset(text, start.start()))
        try:
            return _from_json(msgspec.json.decode(json_of(text), type=_Report))
        except (msgspec.ValidationError, RecursionError) as error:
            raise FormatError(1, f"not a reply of NCCL RAS: {str(error)[:160]}") from None
        except msgspec.DecodeError as error:
            raise json_error(text, error) from None
    return _from_text("\n".join(line.strip()[:400] for line in text.split("\n")))


def _from_json(report: _Report) -> Reply:
    reply, seen = Reply(timeouts=report.ras.timeouts_count), set()
    launches = 0
    for communicator in report.communicators:
        counts: dict[str, dict[Process, int]] = defaultdict(dict)
        for rank in communicator.ranks:
            if code := {rank.status.init_state, rank.status.async_error} - {0, _IN_PROGRESS}:
                reply.errors[rank.process] = _ERRORS.get(min(code), "Unexpected error")
            for operation, count in rank.collective_counts.items():
                counts[operation][rank.process] = count
                launches += count
        for operation, own in counts.items():
            if len(set(own.values())) > 1:
                reply.mismatches.append(Mismatch(communicator.hash, operation, own, max(own.values())))
        for rank in communicator.missing_ranks:
            reply.incomplete = True
            if rank.pid >= 0 and (rank.status.considered_dead or rank.status.unresponsive):
                (reply.dead if rank.status.considered_dead else reply.silent).add(rank.process)
        seen |= {rank.process for rank in (*communicator.ranks, *communicator.missing_ranks) if rank.pid >= 0}
    whole = [each for each in report.communicators if each.size >= len(seen)]
    _number(
        reply, [(rank.process, rank.rank) for each in whole for rank in (*each.ranks, *each.missing_ranks)]
    )
    reply.launches, reply.processes = launches, len(seen)
    return reply


def _number(reply: Reply, ranks: list[tuple[Process, int]]) -> None:
    """A rank is global if all the communicators that span the job agree on it."""
    reply.ranks = dict(ranks)
    for process, rank in ranks:
        if reply.ranks.get(process, rank) != rank:
            del reply.ranks[process]


_N = "([0-9]{1,20})"
_TOTAL = re.compile(rf"^\(total\).*\n(?:[0-9]+ +)+{_N}$", re.MULTILINE)
_GROUP = re.compile(rf"^{_N} +[0-9]+ +{_N} +[0-9-]+ +{_N} +[0-9]+ +\S+ +(\S+)$", re.MULTILINE)
_HEADING = re.compile(
    rf"^(?:#{_N}-[0-9]+ \((\w+)\) )?(DEAD|INCOMPLETE|ERROR|MISMATCH|TIMEOUT)$", re.MULTILINE
)
_PROCESS = re.compile(rf"Process {_N} on node (\S+) managing GPUs? {_N}[0-9,]*(?: \(NVML {_N})?")
_RANK = re.compile(rf"Rank {_N} .*-- GPU {_N}(?: \(NVML {_N}\))? managed by process {_N} on node (\S+)")
_LAUNCHED = re.compile(rf"launched up to operation {_N}|not launched any")


def _from_text(text: str) -> Reply:
    total = _TOTAL.search(text)
    if not total or "NCCL version" not in text:
        raise FormatError(1, "not a reply of NCCL RAS: it has no job summary")
    if "\nWarnings\n=" not in text:
        raise FormatError(text.rstrip().count("\n") + 1, "the reply is cut short")
    groups = {number: (int(hosts), int(size)) for number, hosts, size, _ in _GROUP.findall(text)}
    reply, ranks = Reply(processes=int(total[1]) if groups else 0), []
    parts = _HEADING.split(text)[1:]
    for group, name, kind, body in zip(*(parts[at::4] for at in range(4)), strict=True):
        hosts, size = groups.get(group, (0, 0))
        reply.incomplete |= kind == "INCOMPLETE" or "different status" in body
        if kind == "TIMEOUT":
            reply.timeouts = 1
        elif not group:
            found = {
                Process(host, int(pid), int(nvml or gpu)) for pid, host, gpu, nvml in _PROCESS.findall(body)
            }
            (reply.dead if kind == "DEAD" else reply.silent).update(found)
        elif kind == "ERROR":
            reply.errors |= _errors(body)
        elif kind == "MISMATCH":
            reply.mismatches += _mismatches(f"0x{name}", body, hosts == 1)
        if size == reply.processes:
            ranks += [(_process(rank), int(rank[1])) for rank in _RANK.finditer(body)]
    version = re.search(rf"NCCL version {_N}\.{_N}\.{_N}", text)
    if (reply.dead or reply.silent) and (not version or tuple(map(int, version.groups())) < (2, 29, 2)):
        # A missing rank makes these releases list communicators and ranks that do not exist.
        return Reply(dead=reply.dead, silent=reply.silent, processes=int(total[1]), timeouts=reply.timeouts)
    _number(reply, ranks)
    return reply


def _process(rank: re.Match[str]) -> Process:
    return Process(rank[5], int(rank[4]), int(rank[3] or rank[2]))


def _errors(body: str) -> dict[Process, str]:
    found, error = {}, "an error"
    for line in body.split("\n"):
        if " reported " in line:
            error = line.partition(" reported ")[2].partition(" -- ")[0]
        if (rank := _RANK.match(line)) and "in progress" not in error:
            found[_process(rank)] = error
    return found


def _mismatches(communicator: str, body: str, one_host: bool) -> list[Mismatch]:
    found, parts = [], re.split(r"have different (\w+) operation counts", body)[1:]
    for operation, lines in zip(parts[::2], parts[1::2], strict=True):
        counts, levels = {}, []
        for line in lines.split("\n"):
            if launched := _LAUNCHED.search(line):
                levels.append(int(launched[1] or 0))
            if levels and (rank := _RANK.match(line)):
                counts[_process(rank)] = levels[-1]
        if levels:
            unnamed_ahead = max(levels) not in counts.values()
            found.append(Mismatch(communicator, operation, counts, max(levels), unnamed_ahead, one_host))
    return found
