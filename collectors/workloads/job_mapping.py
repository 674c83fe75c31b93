"""dcgm-exporter's job-mapping folder: a prolog writes a file for each GPU, with a job id on each line."""

import errno
import os
import re
from pathlib import Path
from typing import NamedTuple

from ..common.errors import CollectorError, NotPresentError
from ..common.text import decode_text
from ..readings.workloads import SourceState
from .device_names import DeviceName, parse_file_name
from .poller import Answer

MAX_BYTES, MAX_JOBS, MAX_ID_BYTES = 65536, 64, 256
_LINE_END = re.compile(r"\r\n?|\n")
_INVISIBLE = str.maketrans("", "", "\ufeff\u200b\x1a")


class MappingFile(NamedTuple):
    jobs: tuple[str, ...] = ()
    written: float = 0  # Unix time


JobMapping = dict[DeviceName, MappingFile]


def read_job_mapping(folder: Path) -> Answer[JobMapping]:
    """A bad file or line costs only itself, and is named in the answer's detail."""
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except FileNotFoundError:
        raise NotPresentError(f"{folder} does not exist") from None
    except OSError as error:
        raise CollectorError(f"cannot list {folder}: {error.strerror}") from error
    mapping: JobMapping = {}
    problems = []
    for entry in entries:
        if (name := parse_file_name(entry.name)) and not entry.is_dir(follow_symlinks=False):
            file, problem = _read_file(entry.path)
            if file.jobs:
                mapping[name] = file
            if problem:
                problems.append(f"{entry.path}: {problem}")
    return Answer(mapping, SourceState.FAILED, "; ".join(problems[:3])) if problems else Answer(mapping)


def _read_file(path: str) -> tuple[MappingFile, str | None]:
    try:
        # A link could turn any file that the agent may read into labels.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            jobs, problem = parse_jobs(os.read(descriptor, MAX_BYTES + 1))
            return MappingFile(jobs, os.fstat(descriptor).st_mtime), problem
        finally:
            os.close(descriptor)
    except FileNotFoundError:  # an epilog has just removed it
        return MappingFile(), None
    except OSError as error:
        is_link = error.errno == errno.ELOOP
        return MappingFile(), "symbolic links are not followed" if is_link else error.strerror


def parse_jobs(content: bytes) -> tuple[tuple[str, ...], str | None]:
    """The distinct job ids, and the first thing that is wrong."""
    lines = _LINE_END.split(decode_text(content[:MAX_BYTES]))
    problems = []
    if len(content) > MAX_BYTES:
        lines.pop()  # it may have been cut short
        problems.append(f"only the first {MAX_BYTES} bytes are read")
    jobs: dict[str, None] = {}
    for number, line in enumerate(lines, start=1):
        job = " ".join(line.translate(_INVISIBLE).split())
        if len(job.encode()) > MAX_ID_BYTES:
            problems.append(f"line {number} is longer than the {MAX_ID_BYTES} bytes allowed for a job id")
        elif not job.isprintable() or "\ufffd" in job:
            problems.append(f"line {number} is not UTF-8 text")
        elif job and not job.startswith("#"):
            jobs[job] = None
    if len(jobs) > MAX_JOBS:
        problems.append(f"only the first {MAX_JOBS} of its {len(jobs)} jobs are used")
    return tuple(jobs)[:MAX_JOBS], problems[0] if problems else None
