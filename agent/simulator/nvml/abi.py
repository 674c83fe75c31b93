"""NVML's calling convention, for arguments in any form that ctypes would pass to C."""

import ctypes
from collections.abc import Iterable
from typing import Any

import pynvml

NOT_AN_INSTANCE = 0xFFFFFFFF
_POINTERS = (ctypes._Pointer, ctypes.c_void_p, ctypes.c_char_p)


class NvmlError(Exception):
    """Its argument is the code that the call returns."""


def require(condition: object, code: int = pynvml.NVML_ERROR_NOT_SUPPORTED) -> None:
    if not condition:
        raise NvmlError(code)


def valid(condition: object) -> None:
    require(condition, pynvml.NVML_ERROR_INVALID_ARGUMENT)


def one_of(choice: int, answers: Iterable[Any]) -> Any:
    answer = dict(enumerate(answers)).get(choice)
    require(answer is not None)
    return answer


def number(argument: Any) -> int:
    return argument if isinstance(argument, int) else int(argument.value)


def address(argument: Any) -> int:
    """Where a pointer points, or 0."""
    # cast() would do for all, but it ties its argument into a cycle that only the garbage collector frees.
    if isinstance(argument, _POINTERS):
        return ctypes.c_void_p.from_address(ctypes.addressof(argument)).value or 0
    if isinstance(argument, ctypes.Array):
        return ctypes.addressof(argument)
    return ctypes.cast(argument, ctypes.c_void_p).value or 0


def at(pointer: Any, kind: Any) -> Any:
    """The caller's object that a pointer points to."""
    location = address(pointer)
    valid(location)
    return kind.from_address(location)


def versioned(pointer: Any, kinds: dict[int, Any]) -> Any:
    kind = kinds.get(at(pointer, ctypes.c_uint).value)
    require(kind, pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH)
    return at(pointer, kind)


def fill(struct: Any, **members: object) -> None:
    for name, value in members.items():
        setattr(struct, name, value)


def put(pointer: Any, value: float, kind: Any = ctypes.c_uint) -> None:
    at(pointer, kind).value = int(value)


def put_all(pointers: Iterable[Any], values: Iterable[int]) -> None:
    for pointer, value in zip(pointers, values, strict=True):
        put(pointer, value)


def put_text(pointer: Any, size: Any, text: str) -> None:
    require(len(text) < number(size), pynvml.NVML_ERROR_INSUFFICIENT_SIZE)
    at(pointer, ctypes.c_char * (len(text) + 1)).value = text.encode()


def put_list(pointer: Any, count: Any, kind: Any, items: list[dict[str, object]]) -> None:
    """Fill an array, or say how long it needs to be."""
    length = at(count, ctypes.c_uint)
    room, length.value = length.value, len(items)
    require(not items or (room >= len(items) and address(pointer)), pynvml.NVML_ERROR_INSUFFICIENT_SIZE)
    for index, members in enumerate(items):
        fill(kind.from_address(address(pointer) + index * ctypes.sizeof(kind)), **members)
