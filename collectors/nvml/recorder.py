"""The gateways that write a recording and replay it."""

import collections
import os
import threading
import time
from pathlib import Path
from typing import Any

import msgspec

from ..common.errors import InputError
from .gateway import SYSTEM, Field, Gateway, GatewayWrapper, LateCallError, NvmlCode, NvmlFailure, Unanswered
from .recording import RecordedRead, Recording

MAX_READS = 32  # later ones are merged into the last
_HUNG, _LATE = {"error": "hung"}, {"error": "late"}
_UNRECORDED = {"error": NvmlCode.NOT_SUPPORTED.value}
# How many arguments of these calls are part of the key. The rest would differ in a replay.
_KEYED_ARGUMENTS = {"ProcessUtilization": 0, "GpmMetricsGet": 1}


def _key(call: str, arguments: tuple[Any, ...]) -> str:
    keyed = [str(each) for each in arguments[: _KEYED_ARGUMENTS.get(call)] if each is not None]
    return f"{call}({', '.join(keyed)})" if keyed else call


class RecordingGateway(GatewayWrapper):
    def __init__(self, inner: Gateway, path: Path) -> None:
        super().__init__(inner)
        self._path = path
        self._lock = threading.Lock()
        self._reads = [RecordedRead()]
        self._latest: dict[tuple[str, str], Any] = {}
        self._unanswered: dict[int, tuple[str, list[str]]] = {}  # by thread

    def ask(self, call: str, device: str, *arguments: Any) -> Any:
        self._asking(device, [_key(call, arguments)])
        answer = self._inner.ask(call, device, *arguments)
        self._answered([answer])
        return answer

    def fields(self, device: str, fields: tuple[Field, ...]) -> list[Any]:
        self._asking(device, [_key("Field", field) for field in fields])
        answers = self._inner.fields(device, fields)
        self._answered(answers)
        return answers

    def next_event(self, seconds: float) -> Any:
        event = self._inner.next_event(seconds)
        if not isinstance(event, NvmlFailure):
            with self._lock:
                self._reads[-1].events.append(event)
        return event

    def end_read(self, unanswered: Unanswered) -> None:
        with self._lock:
            for device, keys in self._unanswered.values():
                if why := unanswered.get(device.partition("/")[0]):
                    self._keep(device, keys, [{"error": why}] * len(keys))
            document = msgspec.json.encode(Recording([*self._reads[:-1], self._ending_with(unanswered)]))
            if len(self._reads) < MAX_READS:
                self._reads.append(RecordedRead())
        unfinished = self._path.with_name(self._path.name + ".part")
        try:
            unfinished.write_bytes(msgspec.json.format(document, indent=1) + b"\n")
            os.replace(unfinished, self._path)
        except OSError as error:
            raise InputError(f"cannot write {self._path}: {error.strerror}") from None

    def _ending_with(self, unanswered: Unanswered) -> RecordedRead:
        """A GPU may be between calls, or in one that no sample makes. This stops its sample anyway."""
        last = self._reads[-1]
        marked = {
            gpu: last.answers.get(gpu, {}) | {"Handle": {"error": why}}
            for gpu, why in unanswered.items()
            if gpu != SYSTEM
        }
        return RecordedRead(last.answers | marked, last.events)

    def _asking(self, device: str, keys: list[str]) -> None:
        with self._lock:
            self._unanswered[threading.get_ident()] = (device, keys)

    def _answered(self, answers: list[Any]) -> None:
        with self._lock:
            self._keep(*self._unanswered.pop(threading.get_ident()), answers)

    def _keep(self, device: str, keys: list[str], answers: list[Any]) -> None:
        for key, answer in zip(keys, answers, strict=True):
            if (device, key) not in self._latest or self._latest[device, key] != answer:
                self._latest[device, key] = answer
                self._reads[-1].answers.setdefault(device, {})[key] = answer


class ReplayGateway(Gateway):
    """A call that never returned raises `TimeoutError`, which spares a replay the wait."""

    def __init__(self, recording: Recording) -> None:
        self._reads = collections.deque(recording.reads)
        self._answers: dict[str, dict[str, Any]] = {SYSTEM: {}}
        self._events: collections.deque[dict[str, Any]] = collections.deque()

    def ask(self, call: str, device: str, *arguments: Any) -> Any:
        answer = self._answers.get(device, {}).get(_key(call, arguments), _UNRECORDED)
        if answer == _HUNG:
            raise TimeoutError
        if answer == _LATE:
            raise LateCallError
        return NvmlFailure(answer["error"]) if isinstance(answer, dict) and "error" in answer else answer

    def fields(self, device: str, fields: tuple[Field, ...]) -> list[Any]:
        return [self.ask("Field", device, *field) for field in fields]

    def next_event(self, seconds: float) -> Any:
        if self._events:
            return self._events.popleft()
        time.sleep(seconds)
        return NvmlFailure(NvmlCode.TIMEOUT)

    def begin_read(self) -> None:
        if self._reads:
            read = self._reads.popleft()
            for device, calls in read.answers.items():
                self._answers.setdefault(device, {}).update(calls)
            self._events.extend(read.events)
