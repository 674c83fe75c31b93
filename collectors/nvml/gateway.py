"""The one way to the driver. It has three forms: live, recording and replaying."""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import Any, Literal, Protocol

import msgspec

SYSTEM = ""  # the device of a call that takes none. GPU 3 is "3", and its second MIG device "3/1"

Field = tuple[int, int]  # id, scope
Query = tuple[Any, ...]  # a `Field`, or a call's name and its arguments
Unanswered = Mapping[str, Literal["hung", "late"]]  # by GPU, or SYSTEM


class NvmlCode(IntEnum):
    """The return codes that change what is done next."""

    UNINITIALIZED = 1
    INVALID_ARGUMENT = 2
    NOT_SUPPORTED = 3
    NO_PERMISSION = 4
    NOT_FOUND = 6
    DRIVER_NOT_LOADED = 9
    TIMEOUT = 10
    LIBRARY_NOT_FOUND = 12
    FUNCTION_NOT_FOUND = 13
    GPU_IS_LOST = 15
    RESET_REQUIRED = 16
    OPERATING_SYSTEM = 17
    LIB_RM_VERSION_MISMATCH = 18
    VGPU_ECC_NOT_SUPPORTED = 22
    ARGUMENT_VERSION_MISMATCH = 25
    DEPRECATED = 26
    GPU_NOT_FOUND = 28
    UNKNOWN = 999


_MEANINGS: dict[int, str] = {
    NvmlCode.NO_PERMISSION: "no permission to open the device",
    NvmlCode.DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded",
    NvmlCode.LIBRARY_NOT_FOUND: "the driver's library, libnvidia-ml.so.1, was not found",
    NvmlCode.GPU_IS_LOST: "the GPU has fallen off the bus or cannot be reached",
    NvmlCode.RESET_REQUIRED: "the GPU needs a reset",
    NvmlCode.OPERATING_SYSTEM: "the operating system blocks access to the device",
    NvmlCode.LIB_RM_VERSION_MISMATCH: "the driver's library and its kernel module differ in version",
    NvmlCode.GPU_NOT_FOUND: "the driver cannot find the GPU",
}


class NvmlFailure(msgspec.Struct, frozen=True, gc=False):
    """What a call gives in place of a value: its return code."""

    error: int

    def __str__(self) -> str:
        return f"{_MEANINGS.get(self.error, 'the driver reports a failure')} (NVML error {self.error})"


BUSY = NvmlFailure(-1)  # our own: the call was not made, since another of its kind is stuck


class LateCallError(Exception):
    """In a replay: when the recording ended, this call had neither returned nor hung."""


class Gateway(Protocol):
    """Answers are raw: numbers, text, and lists and mappings of them, in the driver's units."""

    def ask(self, call: str, device: str, *arguments: Any) -> Any:
        """Make a call, named without its `nvmlDeviceGet` or `nvml`. Return its answer or an `NvmlFailure`."""

    def ask_each(self, device: str, calls: tuple[Query, ...]) -> Iterable[Any]:
        """The answers to several calls. Each is made no later than its answer is taken."""
        return (self.ask(call, device, *arguments) for call, *arguments in calls)

    def fields(self, device: str, fields: tuple[Field, ...]) -> list[Any]:
        """Return a number or an `NvmlFailure` for each field, from one call."""

    def next_event(self, seconds: float) -> Any:
        """Wait for an event, and return it or an `NvmlFailure`."""

    def begin_read(self) -> None:
        """A read of all GPUs starts."""
        return

    def end_read(self, unanswered: Unanswered) -> None:
        """The read is about to be reported, without a sample of these devices."""
        return


class GatewayWrapper(Gateway):
    """The base of a gateway that adds to another's `ask` and `fields`."""

    def __init__(self, inner: Gateway) -> None:
        self._inner = inner

    def next_event(self, seconds: float) -> Any:
        return self._inner.next_event(seconds)

    def begin_read(self) -> None:
        self._inner.begin_read()

    def end_read(self, unanswered: Unanswered) -> None:
        self._inner.end_read(unanswered)
