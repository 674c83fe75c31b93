"""The driver's raw answers as a file."""

import hashlib
import uuid
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from ..common.errors import InputError
from ..common.text import decode_text
from .gateway import SYSTEM

_MAX_GPUS = 256  # a replay starts a thread for each
_MAX_DEPTH = 8


class RecordedRead(msgspec.Struct, frozen=True, omit_defaults=True):
    """The answers that were new in one read, by device and then by call: `{"3": {"ClockInfo(1)": 1980}}`."""

    answers: dict[str, dict[str, Any]] = {}
    events: list[dict[str, Any]] = []


class Recording(msgspec.Struct, frozen=True):
    """A replay gives these reads in turn, and then the last one for ever."""

    reads: Annotated[list[RecordedRead], msgspec.Meta(min_length=1)]
    schema: Literal[1] = 1


class _Failure(msgspec.Struct):
    error: int | Literal["hung", "late"]


class _Event(msgspec.Struct, rename="camel"):
    event_type: int
    event_data: int
    gpu_instance_id: int
    device: str | None


class _SystemAnswers(msgspec.Struct, rename="pascal"):
    """An answer of the wrong shape from a GPU costs that GPU. One of these would end the worker."""

    init: _Failure | None = None
    count: Annotated[int, msgspec.Meta(ge=0, le=_MAX_GPUS)] | _Failure = 0
    withheld: int | _Failure = 0
    event_set_create: _Failure | None = None
    system_get_driver_version: str | _Failure = ""
    nvml_version: str | _Failure = msgspec.field(default="", name="SystemGetNVMLVersion")
    system_get_cuda_driver_version: int | _Failure = 0


def load(path: Path) -> Recording:
    try:
        recording = msgspec.json.decode(decode_text(path.read_bytes(), errors="strict"), type=Recording)
        for read in recording.reads:
            _check_size([read.answers, read.events], _MAX_DEPTH)
            msgspec.convert(read.answers.get(SYSTEM, {}), _SystemAnswers)
            msgspec.convert(read.events, list[_Event])
        return recording
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not an NVML recording: {error}") from None


def _check_size(value: object, levels: int) -> None:
    if isinstance(value, int) and value.bit_length() > 64:
        raise ValueError("a number has more than 64 bits")
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        if not levels:
            raise ValueError("an answer is nested too deeply")
        for member in value:
            _check_size(member, levels - 1)


def pseudonym(identifier: str) -> str:
    """What `blank` puts for a `GPU-` or `MIG-` UUID: the same each time, and not reversible."""
    return identifier[:4] + str(uuid.UUID(bytes=hashlib.sha256(identifier.encode()).digest()[:16]))


def blank(recording: Recording) -> Recording:
    """Remove what identifies the hardware. GPUs of one NVLink domain still share one."""
    reads = []
    for read in recording.reads:
        answers = {
            device: {call: _blanked(call, answer) for call, answer in calls.items()}
            for device, calls in read.answers.items()
        }
        reads.append(RecordedRead(answers, read.events))
    return Recording(reads=reads)


def _blanked(call: str, answer: Any) -> Any:
    if call == "Serial" and isinstance(answer, str):
        return "0" * len(answer)
    if call == "UUID" and isinstance(answer, str):
        return pseudonym(answer)
    if isinstance(answer, dict) and (cluster := str(answer.get("clusterUuid", ""))).strip("0"):
        return answer | {"clusterUuid": hashlib.sha256(cluster.encode()).hexdigest()[:32]}
    return answer
