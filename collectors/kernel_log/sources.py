"""Whole lines from /dev/kmsg, or from a file that may grow, be truncated or be rotated."""

import errno
import os
import select
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from ..common.errors import CollectorError, NotPresentError
from ..common.inotify import open_inotify
from ..common.text import chunk_decoder

_RECORD = 8192  # /dev/kmsg refuses a buffer too small for the record
_CHUNK = 16384  # about a millisecond of parsing
_FINGERPRINT = 256
_REPLACEMENTS = {
    "\0": "",  # truncating a file under its writer leaves a run of zeros
    "\ufeff": "",  # the byte order marks of logs that were joined
    "\xa0": " ",  # a log copied from a ticket has no-break spaces
    "\ufffd": " ",  # an invalid byte, which may be one of those, must not hide an Xid
}
_COMPRESSED = (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh91AY", b"PK\x03\x04")
_JOURNAL = (b"LPKSHHRH", b"__CURSOR=", b'{"')  # its own files, and its export and JSON formats


class LogSource(Protocol):
    live: bool  # what arrives has only just happened

    def take(self) -> bytes | None:
        """Some whole lines, perhaps none, or None once there is no more for now."""

    def is_quiet(self) -> bool:
        """Whether `take` would give None. Any thread may ask."""

    def open_notifier(self) -> int: ...

    def close(self) -> None: ...


def open_source(path: Path, on_overrun: Callable[[], None], *, blocking: bool = False) -> LogSource:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOCTTY | (0 if blocking else os.O_NONBLOCK))
    except FileNotFoundError as error:
        raise NotPresentError(f"there is no kernel log at {path}") from error
    except OSError as error:
        raise unreadable(path, error) from error
    if stat.S_ISCHR(os.fstat(descriptor).st_mode):
        return _Device(descriptor, on_overrun)
    return _File(path, descriptor)


def unreadable(path: Path, error: OSError) -> CollectorError:
    remedies: dict[int | None, str] = {
        errno.EPERM: "; it needs CAP_SYSLOG or kernel.dmesg_restrict=0, and in a container the device",
        errno.EACCES: "; the agent's user needs read permission on it",
    }
    return CollectorError(
        f"cannot read the kernel log {path}: {error.strerror}{remedies.get(error.errno, '')}"
    )


class _Device:
    live = True

    def __init__(self, descriptor: int, on_overrun: Callable[[], None]) -> None:
        self._descriptor = descriptor
        self._on_overrun = on_overrun

    def is_quiet(self) -> bool:
        poll = select.poll()
        poll.register(self._descriptor, select.POLLIN)
        return not poll.poll(0)

    def open_notifier(self) -> int:
        return os.dup(self._descriptor)

    def take(self) -> bytes | None:
        try:
            return os.read(self._descriptor, _RECORD) or None
        except BlockingIOError:
            return None
        except BrokenPipeError:  # the kernel has moved us on to the oldest record that it still has
            self._on_overrun()
            return b""

    def close(self) -> None:
        os.close(self._descriptor)


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class _File:
    live = False

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path = path
        self._descriptor = descriptor
        self._is_pipe = stat.S_ISFIFO(os.fstat(descriptor).st_mode)
        self._start_over()

    def _start_over(self) -> None:
        self._offset = 0
        self._fingerprint = b""  # the bytes just before the offset
        self._decode = chunk_decoder()
        self._unfinished = b""
        self._still_growing = False
        self._idle = False
        self._finished: tuple[int, ...] | None = None  # the file's version, once all of it has been taken

    def is_quiet(self) -> bool:
        return self._finished is not None and self._finished == _version(os.stat(self._path))

    def open_notifier(self) -> int:
        return open_inotify(self._path)

    def take(self) -> bytes | None:
        self._finished, version = None, _version(os.fstat(self._descriptor))
        if self._idle and self._was_truncated():
            self._start_over()
        chunk = self._read()
        if chunk:
            self._still_growing |= self._idle or self._is_pipe
            self._idle = False
            return self._whole_lines(chunk)
        self._idle = True
        # A saved log may lack its last newline. One that is being written gets until the next read.
        still_growing, self._still_growing = self._still_growing, False
        if self._unfinished and not still_growing:
            line, self._unfinished = self._unfinished, b""
            return line
        if self._unfinished:
            return None
        if self._follow_rotation():
            return b""
        self._finished = None if self._is_pipe else version
        return None

    def close(self) -> None:
        os.close(self._descriptor)

    def _read(self) -> bytes:
        if not self._is_pipe:
            return os.pread(self._descriptor, _CHUNK, self._offset)
        try:
            return os.read(self._descriptor, _CHUNK)
        except BlockingIOError:
            return b""

    def _was_truncated(self) -> bool:
        # The size cannot tell: the file may have grown past the offset again.
        size = len(self._fingerprint)
        return (
            not self._is_pipe and os.pread(self._descriptor, size, self._offset - size) != self._fingerprint
        )

    def _follow_rotation(self) -> bool:
        try:
            if os.path.samestat(os.stat(self._path), os.fstat(self._descriptor)):
                return False
            successor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            return False  # moved away, and its successor is yet to come
        os.close(self._descriptor)
        self._descriptor = successor
        if self._was_truncated():  # otherwise it is the same log saved again, with more at the end
            self._start_over()
        return True

    def _whole_lines(self, chunk: bytes) -> bytes:
        if self._offset == 0:
            self._check_is_text(chunk)
        self._offset += len(chunk)
        self._fingerprint = (self._fingerprint + chunk[-_FINGERPRINT:])[-_FINGERPRINT:]
        decoded = self._decode(chunk)
        for character, replacement in _REPLACEMENTS.items():  # str.translate is slow beyond ASCII
            decoded = decoded.replace(character, replacement)
        text = self._unfinished + decoded.encode()
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        self._unfinished = text[end : end + _RECORD]
        return text[:end]

    def _check_is_text(self, start: bytes) -> None:
        log = f"the kernel log {self._path}"
        if start.startswith(_COMPRESSED):
            raise CollectorError(f"{log} is compressed: unpack it first")
        if start.startswith(_JOURNAL):
            raise CollectorError(f"{log} is not plain text: save the output of journalctl -k instead")
