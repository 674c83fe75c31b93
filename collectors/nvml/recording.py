"""The driver's raw answers as a file."""

import codecs
import hashlib
import uuid
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from ..common.errors import InputError
from .gateway import SYSTEM

_MOST_GPUS = 256  # a replay starts a thread for each
_DEEPEST = 8


class RecordedRead(msgspec.Struct, frozen=True, omit_defaults=True):
    """The answers that were new in one read, by device and then by call: `{"3": {"ClockInfo(1)": 1980}}`."""

    answers: dict[str, dict[str, Any]] = {}
    events: list[dict[str, Any]] = []


class Recording(msgspec.Struct, frozen=True):
    """A replay gives these reads in turn, and then the last one for ever."""

    reads: Annotated[list[RecordedRead], msgspec.Meta(min_length=1)]
    schema: Literal[1] = 1


class _Refused(msgspec.Struct):
    error: int | Literal["hung", "late"]


class _Event(msgspec.Struct, rename="camel"):
    event_type: int
    event_data: int
    gpu_instance_id: int
    device: str | None


class _SystemAnswers(msgspec.Struct, rename="pascal"):
    """An answer of the wrong shape from a GPU costs that GPU. One of these would end the worker."""

    init: _Refused | None = None
    count: Annotated[int, msgspec.Meta(ge=0, le=_MOST_GPUS)] | _Refused = 0
    withheld: int | _Refused = 0
    event_set_create: _Refused | None = None
    system_get_driver_version: str | _Refused = ""
    nvml_version: str | _Refused = msgspec.field(default="", name="SystemGetNVMLVersion")
    system_get_cuda_driver_version: int | _Refused = 0


def load(path: Path) -> Recording:
    try:
        recording = msgspec.json.decode(path.read_bytes().removeprefix(codecs.BOM_UTF8), type=Recording)
        for read in recording.reads:
            _check_size([read.answers, read.events], _DEEPEST)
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
    if isinstance(value, dict | list):
        if not levels:
            raise ValueError("an answer is nested too deeply")
        for member in value.values() if isinstance(value, dict) else value:
            _check_size(member, levels - 1)


def stand_in(identifier: str) -> str:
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
        return stand_in(answer)
    if isinstance(answer, dict) and (cluster := str(answer.get("clusterUuid", ""))).strip("0"):
        return answer | {"clusterUuid": hashlib.sha256(cluster.encode()).hexdigest()[:32]}
    return answer
