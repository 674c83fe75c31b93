"""Finding a job's flight recorder dumps, and reading them in child processes with resource limits."""

import contextlib
import faulthandler
import gc
import multiprocessing
import os
import re
import resource
import signal
import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import click

from ....collectors.common.errors import InputError
from ....collectors.common.text import decode_text
from ...common.files import read_file
from ...health.diagnosis import Diagnosis
from ...health.job_records import dump_diagnosis
from ...health.job_records.dump import MOST_RANKS, Dump, members_of, read_dump

MAX_BYTES = 32 << 20  # the default buffer of 2,000 entries takes about 1 MiB
MAX_MEMORY = 768 << 20  # that a reader may add to its own
MAX_CPU_SECONDS = 10.0  # for one dump
MAX_MEMBER_TEXT = 32 << 20  # of all dumps; each way to divide 100,000 ranks into groups takes 0.7 MiB
_MOST_READERS = 4
_MANY = 256  # dumps, from which on progress is shown
_NAME = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)", re.DOTALL)


def from_dumps(place: Path, size: int | None) -> Diagnosis:
    files = find_dumps(place)
    dumps: dict[int, Dump] = {}
    unread: dict[int, str] = {}
    lists: dict[str, str] = {}  # every rank lists the whole job, so one copy is kept
    room = MAX_MEMBER_TEXT
    for done, (number, found) in enumerate(zip(files, _read_all(list(files.values())), strict=True), 1):
        if isinstance(found, str):
            unread[number] = found
        else:
            dumps[number] = found
            for progress in found.groups.values():
                room -= 0 if progress.members in lists else len(progress.members)
                progress.members = lists.setdefault(progress.members, progress.members)
            if room < 0:
                raise InputError(f"--dumps: the dumps up to {files[number]} list more ranks than any job has")
        _show_progress(done, len(files))
    if not dumps:
        number, why = next(iter(unread.items()))
        raise InputError(f"{files[number]}: not a flight recorder dump: {why}")
    rank = _ranks(list(files), next(iter(dumps.values())), size)
    return dump_diagnosis.diagnose(
        {rank[number]: dump for number, dump in dumps.items()},
        {rank[number]: why for number, why in unread.items()},
        size,
    )


def find_dumps(place: Path) -> dict[int, Path]:
    """By the number in their names. `place` is a directory, or one with a prefix of the dumps' names."""
    folder, prefix = (place, "") if os.path.isdir(place) else (place.parent, place.name)
    try:
        paths = [path for path in folder.iterdir() if path.name.startswith(prefix)]
        # Gathered from each host, they may be in a directory for each.
        series = _series(paths) or _series(
            [each for path in paths if path.is_dir() for each in path.iterdir()]
        )
    except OSError as error:
        raise InputError(f"--dumps: cannot read {error.filename}: {error.strerror}") from None
    if not series:
        raise InputError(
            f"--dumps: {place} has no flight recorder dump; a dump's name must end with its rank"
        )
    if len(prefixes := sorted({start for start, _ in series})) > 1:
        raise InputError(
            f"--dumps: {place} has dumps with the prefixes {prefixes[0]!r} and {prefixes[1]!r}; "
            f"choose one, as in --dumps {folder / prefixes[-1]}"
        )
    files: dict[int, Path] = {}
    largest = max(series, key=lambda key: len(series[key]))
    for number, path in sorted(series[largest]):
        if files.setdefault(number, path) is not path:
            raise InputError(
                f"--dumps: {files[number]} and {path} have the same rank; name one run's directory"
            )
    return files


def _series(paths: Sequence[Path]) -> dict[tuple[str, str], list[tuple[int, Path]]]:
    """Files whose names differ only in a number, and of which some begin as a dump does."""
    found = defaultdict(list)
    for path in paths:
        if (name := _NAME.fullmatch(path.name)) and not path.name.startswith(".") and path.is_file():
            found[name[1], name[3]].append((int(name[2]), path))
    return {key: files for key, files in found.items() if any(_is_dump(path) for _, path in files)}


def _is_dump(path: Path) -> bool:
    with path.open("rb") as file:
        start = decode_text(file.read(512))
    return start.lstrip()[:1] in ("\ufffd", "{") and bool(
        re.search("pg_config|pg_status|entries|comm_lib", start)
    )


def _ranks(numbers: list[int], dump: Dump, size: int | None) -> dict[int, int]:
    """A prefix may end in digits, as a job's number does, and they run into the rank's."""
    listed = max((rank + 1 for each in dump.groups.values() for rank in members_of(each.members)), default=0)
    shared = 0
    if numbers[0] >= max(size or listed, 8 * len(numbers) * (not listed)):
        first = str(numbers[0])
        shared = max(n for n in range(len(first)) if all(str(each).startswith(first[:n]) for each in numbers))
    ranks = {number: int(str(number)[shared:]) for number in numbers}
    if max(ranks.values()) >= (size or MOST_RANKS):
        given = f"; it has {size} ranks, according to --ranks, the log or the hostfile" if size else ""
        raise InputError(f"--dumps: a name ends in {numbers[-1]}, and the job has no such rank{given}")
    return ranks


def _read_all(paths: list[Path]) -> Iterator[Dump | str]:
    left = deque(paths)
    while left:
        with contextlib.suppress(BrokenProcessPool):
            for found in _read_in_children(list(left)):
                left.popleft()
                yield found
        if left:
            # A reader died. This is its file, or one that was being read at the same time.
            try:
                yield from _read_in_children([left.popleft()])
            except BrokenProcessPool:
                yield "reading it exceeded the time or memory limit"


def _read_in_children(paths: list[Path]) -> Iterator[Dump | str]:
    readers = min(len(paths), _MOST_READERS, os.cpu_count() or 1)
    pool = ProcessPoolExecutor(readers, multiprocessing.get_context("fork"), _limit_reader)
    try:
        yield from pool.map(_read, paths)
    finally:
        pool.shutdown(cancel_futures=True)


def _limit_reader() -> None:
    import psutil

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    most = psutil.Process().memory_info().vms + MAX_MEMORY
    with contextlib.suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
    gc.disable()  # it doubles the time of unpickling


def _read(path: Path) -> Dump | str:
    signal.setitimer(signal.ITIMER_VIRTUAL, MAX_CPU_SECONDS)
    try:
        dump = read_dump(read_file(path, MAX_BYTES))
        dump.written = path.stat().st_mtime
    except (ValueError, InputError, OSError) as error:
        return str(error)
    finally:
        gc.collect(0)
    return dump


def _show_progress(done: int, total: int) -> None:
    on_terminal = sys.stderr.isatty()
    if total >= _MANY and (done == total or done % (total // (100 if on_terminal else 4)) == 0):
        end = "\r" if on_terminal and done < total else "\n"
        click.echo(f"railwatch: read {done} of {total} dumps{end}", err=True, nl=False)
