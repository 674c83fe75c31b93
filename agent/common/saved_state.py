"""A service's state in one file. Trouble with it is logged, and never stops the service."""

import asyncio
import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from ...collectors.common.errors import InputError
from ...collectors.common.text import decode_text
from .files import NewerVersionError, read_file, write_atomically

_FLUSH_TIMEOUT = 2.0

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


def default_folder(name: str) -> Path:
    if os.geteuid() == 0:
        return Path("/var/lib", name)
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), name)


class _Version(msgspec.Struct):
    version: int


def decode_versioned(data: bytes, newest: int, decode: Callable[[str, int], _T]) -> _T:
    """Raises NewerVersionError for a later release's JSON, and InputError if it is damaged.

    `decode` is given the text and its version, and may raise ValueError.
    """
    try:
        text = decode_text(data, errors="strict")
        version = msgspec.json.decode(text, type=_Version).version
        if version > newest:
            raise NewerVersionError(f"the state file has version {version}, and this release reads {newest}")
        if version < 1:
            raise ValueError(f"there is no version {version}")
        return decode(text, version)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"the state file is damaged: {error}") from None


@dataclass(frozen=True)
class FileFormat(Generic[_T]):
    name: str
    max_bytes: int
    empty: _T
    encode: Callable[[_T], bytes]
    decode: Callable[[bytes], _T]  # raises NewerVersionError, or InputError for a damaged file


class SavedState(Generic[_T]):
    def __init__(self, folder: Path, form: FileFormat[_T], *, writable: bool = True) -> None:
        self.folder = folder
        self.writable = writable
        self._format = form
        self._path = folder / form.name
        self._saved = self._wanted = form.empty
        self._writer: threading.Thread | None = None
        self._failing = False

    def load(self) -> _T:
        if self.writable:
            self._remove_drafts()
        try:
            content = self._read()
        except (InputError, OSError) as error:
            self.writable = False
            _log.warning("running without the state file: %s", error)
            return self._saved
        try:
            self._saved = self._wanted = (
                self._format.empty if content is None else self._format.decode(content)
            )
        except NewerVersionError as error:
            self.writable = False  # the later release will want it back
            _log.warning("%s: %s; running without it, and leaving it as it is", self._path, error)
        except InputError as error:
            self._set_aside(error)
        return self._saved

    def save(self, stored: _T) -> None:
        """Returns at once: a disk can be slow. A write that fails is tried again at the next call."""
        self._wanted = stored
        idle = not (self._writer and self._writer.is_alive())
        if self.writable and idle and stored is not self._saved and stored != self._saved:
            self._writer = threading.Thread(target=self._write, args=(stored,), daemon=True)
            self._writer.start()

    async def flush(self) -> bool:
        """False if the file cannot be written."""
        for _ in range(2):  # a write that is under way may hold an older state
            self.save(self._wanted)
            if self._writer:
                await asyncio.to_thread(self._writer.join, _FLUSH_TIMEOUT)
        return self.writable and not self._failing

    def _remove_drafts(self) -> None:
        """Each process that is killed in the middle of a write leaves one."""
        with contextlib.suppress(OSError):
            for draft in self.folder.glob(f".{self._path.name}.*"):
                draft.unlink()

    def _read(self) -> bytes | None:
        return read_file(self._path, self._format.max_bytes) if self._path.exists() else None

    def _write(self, stored: _T) -> None:
        try:
            write_atomically(self._path, self._format.encode(stored))
        except OSError as error:
            if not self._failing:
                _log.warning("cannot write %s: %s; trying again", self._path, error.strerror)
            self._failing = True
        else:
            if self._failing:
                _log.info("%s is being written again", self._path)
            self._saved, self._failing = stored, False

    def _set_aside(self, cause: InputError) -> None:
        aside = self._path.with_name(f"{self._path.name}.damaged-{time.time_ns()}")
        try:
            if self.writable:
                self._path.rename(aside)
        except OSError:
            self.writable = False
        _log.warning(
            "%s: %s; %s", self._path, cause, f"kept as {aside.name}" if self.writable else "ignoring it"
        )
