"""Reading a job's logs, which may be far larger than memory."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from ....collectors.common.errors import InputError
from ....collectors.common.text import chunk_decoder
from ...health.job_records.nccl_log import NcclLog

_CHUNK = 1 << 20
_LONGEST_LINE = 4096  # what is kept of the end of a line; NCCL's own are under 1,024 bytes


def read_logs(paths: Iterable[Path]) -> NcclLog:
    log = NcclLog()
    for path in paths:
        try:
            for file in (
                sorted(each for each in path.iterdir() if each.is_file()) if path.is_dir() else [path]
            ):
                for line in _lines(file):
                    log.add(line)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(
                f"--log: cannot read {path}: {getattr(error, 'strerror', None) or error}"
            ) from None
    return log


def _lines(path: Path) -> Iterator[str]:
    decode, rest = chunk_decoder(), ""
    with (gzip.open if path.suffix == ".gz" else open)(
        "/dev/stdin" if str(path) == "-" else path, "rb"
    ) as file:
        while chunk := file.read(_CHUNK):
            # A progress bar ends its lines with a carriage return.
            *lines, rest = (rest[-_LONGEST_LINE:] + decode(chunk)).replace("\r", "\n").split("\n")
            yield from lines
    yield rest
