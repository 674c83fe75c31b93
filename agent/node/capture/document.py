"""The capture file: JSON, gzipped if its name ends in .gz."""

import gzip
import zlib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from ....collectors.common.errors import InputError
from ....collectors.common.text import decode_text
from ....collectors.nvml.recording import Recording
from ....collectors.readings.node import CollectorState
from ...common.files import read_file, write_atomically
from ...common.value_count import check_value_count
from .trees import RecordedTree

SCHEMA = 1
KIND: Literal["railwatch-capture"] = "railwatch-capture"
MAX_BYTES = 64 << 20
_MOST_VALUES = 1_000_000
_GZIP_MAGIC = b"\x1f\x8b"


class CollectorOutcome(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a collector concluded, where its raw answers are not kept: they name too much of the machine."""

    state: CollectorState
    detail: str = ""
    reading: Any = None


class Capture(msgspec.Struct, frozen=True, kw_only=True):
    kind: Literal["railwatch-capture"] = KIND
    schema: int = SCHEMA
    version: str  # of the railwatch that made it
    time: Annotated[float, msgspec.Meta(ge=0, le=1e11)]  # one that a calendar can show
    host: str
    simulated: bool
    blanked: bool = False
    collectors: tuple[str, ...]  # those that ran
    infiniband_include: tuple[str, ...] = ()
    infiniband_exclude: tuple[str, ...] = ()
    outcomes: dict[str, CollectorOutcome] = {}
    kernel_log: tuple[str, ...] = ()
    nvml: Recording
    procfs: RecordedTree
    sysfs: RecordedTree


class _Heading(msgspec.Struct):
    kind: Any = None
    schema: Any = None


def write_capture(path: Path, capture: Capture) -> None:
    content = msgspec.json.format(msgspec.json.encode(capture), indent=1) + b"\n"
    try:
        if path.exists() and not path.is_file():  # /dev/stdout must not be replaced
            path.write_bytes(content)
        else:
            write_atomically(path, gzip.compress(content, mtime=0) if path.suffix == ".gz" else content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def read_capture(path: Path) -> Capture:
    try:
        text = _text(read_file(path, MAX_BYTES))
        heading = msgspec.json.decode(text, type=_Heading)
        if heading.kind != KIND:
            raise InputError(f"{path} is not a railwatch capture")
        if isinstance(heading.schema, int) and heading.schema > SCHEMA:
            raise InputError(f"{path} has format {heading.schema}, which needs a newer railwatch")
        return msgspec.json.decode(text, type=Capture)
    except (msgspec.DecodeError, ValueError, RecursionError, zlib.error) as error:
        raise InputError(f"{path} is damaged, or not a railwatch capture: {error}") from None


def _text(content: bytes) -> str:
    if content.startswith(_GZIP_MAGIC):
        inflater = zlib.decompressobj(wbits=31)
        content = inflater.decompress(content, MAX_BYTES)
        if not inflater.eof:
            raise ValueError(f"it is cut short, or unpacks to more than {MAX_BYTES >> 20} MiB")
    check_value_count(content, _MOST_VALUES)
    return decode_text(content, errors="strict")
