"""One rank's flight recorder dump, cut down to where the rank stands in each process group."""

import io
import pickle
import re
from collections import defaultdict
from typing import Annotated, Any, NoReturn

import msgspec
from msgspec import Meta, Struct

from ....collectors.common.text import decode_text

MOST_RANKS = 1 << 20
_MOST_GROUPS = 512
_MOST_MEMBER_TEXT = 8 << 20
_PEER = re.compile(r" \d+(?:->|<-)(\d{1,7})$")  # "nccl:send 0->3", by ranks within the group
_EQUAL_SIZES = re.compile(r"all_?reduce$|_base$")  # every member must give the same shape

_Name = Annotated[str, Meta(max_length=256)]
_Count = Annotated[int, Meta(ge=-1, le=(1 << 63) - 1)]


class Operation(Struct, frozen=True, gc=False):
    name: str  # "all_reduce"
    number: int  # among the group's collectives
    shape: str  # empty where members may differ
    order: int  # among all of the rank's operations
    launched: float  # Unix time
    caller: str  # "train.py:212"


class Progress(Struct, gc=False):
    """Of one rank in one group."""

    description: str = ""
    members: str = ""  # as PyTorch writes them, "[12, 13]"; gloo gives none
    local_id: int | None = None  # a rank numbers its own groups in the order of their making
    launched: int | None = None  # collectives; None if the dump does not say
    finished: int | None = None  # None on gloo too, which records a failure as it does a success
    unfinished: Operation | None = None  # the oldest collective
    peers: tuple[int, ...] = ()  # of unfinished sends and receives, by their ranks within the group


class Dump(Struct, gc=False):
    groups: dict[str, Progress]
    gloo: bool = False
    last: tuple[str, Operation] | None = None  # the latest operation, and its group
    written: float = 0.0  # the file's time

    @property
    def waiting(self) -> bool:
        return any(each.unfinished or each.peers for each in self.groups.values())


class _Entry(Struct, gc=False):
    process_group: tuple[_Name, _Name]
    collective_seq_id: _Count
    profiling_name: _Name
    pg_id: _Count | None = None
    p2p_seq_id: _Count = 0
    is_p2p: bool = False
    state: str = ""
    retired: bool = False
    time_created_ns: _Count = 0
    input_sizes: Any = None
    frames: Any = ()


class _Frame(Struct):
    filename: str
    line: int


class _Config(Struct):
    desc: _Name = ""
    ranks: str | list[int] = ""


class _Status(Struct):
    last_enqueued_collective: _Count
    last_completed_collective: _Count

    @property
    def settled(self) -> bool:
        return self.last_enqueued_collective == self.last_completed_collective


class _Document(Struct):
    version: str
    entries: list[_Entry] = []
    pg_config: Annotated[dict[_Name, _Config], Meta(max_length=_MOST_GROUPS)] = {}
    pg_status: dict[_Count, _Status] = {}


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(
            f"it would load {module[:40]}.{name[:40]}, and a dump holds only plain data"
        )


def read_dump(content: bytes) -> Dump:
    """Raises ValueError. Plain data in a pickle can still exhaust time, memory or the stack: limit those."""
    try:
        # JSON has the numbers of pg_status as strings.
        if content.startswith(pickle.PROTO):
            # The unpickler is twice as fast on a stream that it can peek at.
            stream = io.BufferedReader(io.BytesIO(content), len(content))
            document = msgspec.convert(_PlainData(stream).load(), _Document, strict=False)
        else:
            document = msgspec.json.decode(decode_text(content), type=_Document, strict=False)
        return _summary(document)
    except Exception as error:  # unpickling may raise anything
        raise ValueError(str(error)[:160] or type(error).__name__) from None


def members_of(text: str) -> list[int]:
    return [rank for rank in map(int, re.findall(r"[0-9]{1,8}", text)) if rank < MOST_RANKS]


def _summary(document: _Document) -> Dump:
    entries = document.entries
    groups = {name: Progress(each.desc, str(each.ranks)) for name, each in document.pg_config.items()}
    places: dict[str, list[int]] = defaultdict(list)
    for at, entry in enumerate(entries):
        places[entry.process_group[0]].append(at)
    if len(places) > _MOST_GROUPS or sum(len(each.members) for each in groups.values()) > _MOST_MEMBER_TEXT:
        raise ValueError("it has more process groups or ranks than any job")
    if not entries and not all(status.settled for status in document.pg_status.values()):
        raise ValueError("it was written without its entries")
    for name, local_id in _local_ids(document).items():
        status = document.pg_status[local_id]
        groups[name].launched = max(0, status.last_enqueued_collective)
        groups[name].finished = max(0, status.last_completed_collective)
    for name, own in places.items():
        _add_entries(groups.setdefault(name, Progress()), document, own)
    last = (entries[-1].process_group[0], _operation(entries, len(entries) - 1)) if entries else None
    return Dump(groups, any(map(_is_gloo, entries[-1:])), last)


def _local_ids(document: _Document) -> dict[str, int]:
    """Only entries join a group's name to its key in pg_status. But both count up as groups are made."""
    names = document.pg_config
    if len(names) != len(document.pg_status) or not all(name.isdecimal() for name in names):
        return {}
    found = dict(zip(sorted(names, key=int), sorted(document.pg_status), strict=True))
    return found if all(found.get(each.process_group[0]) == each.pg_id for each in document.entries) else {}


def _add_entries(progress: Progress, document: _Document, places: list[int]) -> None:
    entries = document.entries
    latest = entries[places[-1]]
    gloo = _is_gloo(latest)
    unfinished = []
    for at in places:
        entry = entries[at]
        # NCCL retires an operation that has timed out too.
        if not (entry.retired if gloo else entry.state == "completed"):
            unfinished.append(at)
        elif entry.profiling_name.endswith("coalesced"):
            unfinished.clear()  # the parts of a batch are never marked; only its closing entry is
    status = None if gloo or latest.pg_id is None else document.pg_status.get(latest.pg_id)
    if status and status.settled:
        unfinished = [at for at in unfinished if not entries[at].is_p2p]
    oldest = next((at for at in unfinished if not entries[at].is_p2p), None)
    peers = {int(found[1]) for at in unfinished if (found := _PEER.search(entries[at].profiling_name))}
    progress.description, progress.local_id = latest.process_group[1], latest.pg_id
    progress.launched = latest.collective_seq_id
    progress.unfinished = None if oldest is None else _operation(entries, oldest)
    finished = progress.unfinished.number - 1 if progress.unfinished else progress.launched
    progress.finished = None if gloo else finished
    progress.peers = tuple(sorted(peers)[:_MOST_GROUPS])


def _is_gloo(entry: _Entry) -> bool:
    return entry.profiling_name.startswith("gloo")


def _operation(entries: list[_Entry], at: int) -> Operation:
    entry = entries[at]
    name = entry.profiling_name.rpartition(":")[2].lstrip("_")
    shape = str(entry.input_sizes)[:80] if _EQUAL_SIZES.search(name) else ""
    frames = msgspec.convert(entry.frames, list[_Frame])
    own = (f"{each.filename[-200:]}:{each.line}" for each in frames if "/torch/" not in each.filename)
    return Operation(name, entry.collective_seq_id, shape, at, entry.time_created_ns / 1e9, next(own, ""))
