"""Loads libdcgm, and turns its return codes into errors."""

import ctypes
import re
from collections.abc import Mapping, Sequence
from ctypes import byref
from typing import Any

from ..common.errors import CollectorError
from ..gpu.values import release_of
from . import abi
from .abi import DcgmCode

_CONNECTION_ENDED = (DcgmCode.NO_CONNECTION, DcgmCode.TIMEOUT, DcgmCode.UNINITIALIZED)


class RefusedError(CollectorError):
    """The engine turned one call down."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class DisconnectedError(CollectorError):
    """The connection is of no more use. No `RefusedError`, so that nothing which handles those hides it."""


class UnusableError(CollectorError):
    """There is no library that can be used."""


class MismatchError(UnusableError):
    """The library's major is not the engine's. They connect all the same, and then most calls fail."""

    def __init__(self, library: str, engine: str) -> None:
        self.major = release_of(engine)[0]
        wanted = (
            f"libdcgm.so.{self.major} is needed" if self.major in abi.MAJORS else "which is not supported"
        )
        super().__init__(f"libdcgm is {library} but the host engine is {engine}, {wanted}")


def version_in(info: abi.VersionInfo) -> str:
    match = re.search(r"(?:^|;)version:([^;]+)", info.text.decode(errors="replace"))
    return match[1] if match else ""


class DcgmLibrary:
    """One to a process: the two majors export the same names."""

    def __init__(self, path: str | None, preferred_major: int | None = None) -> None:
        majors = sorted(abi.MAJORS, key=lambda major: major != preferred_major)
        self._library = self._load([path] if path else [f"libdcgm.so.{major}" for major in majors])
        try:
            self._declare(abi.FUNCTIONS)
            self._library.errorString.restype = ctypes.c_char_p
            self.call("dcgmInit")
            self.call("dcgmVersionInfo", byref(info := abi.VersionInfo()))
            self.version = version_in(info)
            self.major = release_of(self.version)[0]
            if self.major == 4:
                self._declare(abi.FUNCTIONS_SINCE_4)
        except (AttributeError, CollectorError) as error:
            raise UnusableError(f"cannot use libdcgm: {error}") from None
        if self.major not in abi.MAJORS:
            raise UnusableError(f"libdcgm is version {self.version!r}; only 3 and 4 are supported")

    def _declare(self, functions: Mapping[str, Sequence[Any]]) -> None:
        for name, arguments in functions.items():
            getattr(self._library, name).argtypes = arguments

    @staticmethod
    def _load(names: Sequence[str]) -> ctypes.CDLL:
        errors = []
        for name in names:
            try:
                return ctypes.CDLL(name)
            except OSError as error:
                errors.append(str(error))
        raise UnusableError(f"cannot load libdcgm: {'; '.join(errors)}")

    def call(self, name: str, *arguments: Any) -> None:
        if code := getattr(self._library, name)(*arguments):
            words = (self._library.errorString(code) or b"unknown error").decode(errors="replace")
            message = f"{name}: {words} ({code})"
            raise DisconnectedError(message) if code in _CONNECTION_ENDED else RefusedError(message, code)
