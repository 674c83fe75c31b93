"""Read-only access to sysfs and procfs, narrow enough to record and replay."""

import contextlib
import errno
import os
import re
import resource
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Protocol

from .common.errors import CollectorError

_PAGE = resource.getpagesize()  # the most that a sysfs attribute holds
_CHUNK = 65536
_LARGEST = 64 * _CHUNK
_MOST_KEPT_OPEN = 2048  # each holds a page of kernel memory
_OFTEN = 45.0  # seconds; a file that is read twice within this time is worth keeping open


class FileTree(Protocol):
    """Paths are relative to the tree's root. Every method raises OSError as the kernel would."""

    def read(self, path: str) -> bytes: ...

    def names(self, path: str) -> list[str]:
        """The entries of a directory, sorted."""

    def resolve(self, path: str) -> str:
        """Where a path leads once its symbolic links are followed."""


class DiskTree:
    def __init__(self, root: str | Path) -> None:
        self._root = os.path.realpath(root).rstrip("/") + "/"

    def read(self, path: str) -> bytes:
        # A third of the cost of open(). One read suffices for a sysfs attribute, and a second would
        # query the adapter again.
        descriptor = os.open(self._root + path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            data = chunk = os.read(descriptor, _CHUNK)
            while len(chunk) == _CHUNK and len(data) < _LARGEST:  # /proc/stat on a large machine
                chunk = os.read(descriptor, _CHUNK)
                data += chunk
            return data
        finally:
            os.close(descriptor)

    def names(self, path: str) -> list[str]:
        return sorted(os.listdir(self._root + path))

    def resolve(self, path: str) -> str:
        # The kernel does in one step what realpath does with a system call for each part of the path.
        descriptor = os.open(self._root + path, os.O_PATH)
        try:
            return os.readlink(f"/proc/self/fd/{descriptor}").removeprefix(self._root)
        finally:
            os.close(descriptor)


class _OpenFile:
    """Closes with its last reference, so that one thread cannot close it under another's read."""

    __slots__ = ("descriptor", "is_attribute")

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        status = os.fstat(descriptor)
        self.is_attribute = status.st_size == _PAGE and status.st_blocks == 0  # as sysfs has them

    def __del__(self, close: Callable[[int], None] = os.close) -> None:  # `os` may be gone at exit
        close(self.descriptor)


class KeptOpenTree(DiskTree):
    """A DiskTree for a sampling loop. Opening a file costs several times what reading it does, so the
    files that are read often stay open, using up to half of the limit on descriptors.

    A descriptor follows its file through a rename of a folder above it. So all are dropped whenever a
    listing or a link is seen to have changed. Threads may share the tree.
    """

    def __init__(self, root: str | Path) -> None:
        super().__init__(root)
        self._most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2, _MOST_KEPT_OPEN)
        self._open: dict[str, _OpenFile] = {}
        self._read_lately: set[int] = set()
        self._forget_at = 0.0
        self._listings: dict[str, int] = {}
        self._links: dict[str, int] = {}

    def read(self, path: str) -> bytes:
        file = self._open.get(path)
        if file is not None:
            try:
                # A removed attribute says so when it is read. An ordinary file has to be asked.
                if file.is_attribute or os.fstat(file.descriptor).st_nlink:
                    data = os.pread(file.descriptor, _PAGE, 0)
                    if len(data) < _PAGE:
                        return data
            except OSError as error:
                if error.errno not in (errno.ENODEV, errno.ESPIPE):
                    raise
            self._open.pop(path, None)
        data = super().read(path)
        if len(data) < _PAGE and self._is_read_often(path) and len(self._open) < self._most:
            with contextlib.suppress(OSError):
                self._open[path] = _OpenFile(os.open(self._root + path, os.O_RDONLY | os.O_NONBLOCK))
        return data

    def names(self, path: str) -> list[str]:
        entries = []
        try:
            entries = super().names(path)
        finally:  # a folder that has gone is a change too
            self._note(self._listings, path, hash(tuple(entries)))
        return entries

    def resolve(self, path: str) -> str:
        target = super().resolve(path)
        self._note(self._links, path, hash(target))
        return target

    def _is_read_often(self, path: str) -> bool:
        if (now := time.monotonic()) >= self._forget_at:
            self._read_lately, self._forget_at = set(), now + _OFTEN
        often = hash(path) in self._read_lately
        self._read_lately.add(hash(path))
        return often

    def _note(self, answers: dict[str, int], path: str, answer: int) -> None:
        if answers.setdefault(path, answer) != answer or len(answers) > _MOST_KEPT_OPEN:
            self._open = {}
            if len(answers) > _MOST_KEPT_OPEN:  # virtual functions come and go under new names
                answers.clear()
            answers[path] = answer


def content(tree: FileTree, path: str) -> bytes:
    """A file's bytes, or none if it cannot be read."""
    try:
        return tree.read(path)
    except OSError:
        return b""


def text(tree: FileTree, path: str) -> str | None:
    """A file's text without surrounding space, or None if it cannot be read."""
    try:
        return tree.read(path).decode(errors="replace").strip()
    except OSError:
        return None


def integer(tree: FileTree, path: str, base: int = 10) -> int | None:
    """A file's number, or None if it cannot be read or holds something else."""
    try:
        value = int(tree.read(path), base)
    except (OSError, ValueError):
        return None
    return value if value.bit_length() <= 64 else None


def numbered(entries: Iterable[str], prefix: str = "") -> list[int]:
    """The numbers of a folder's entries, such as `node0` and `node8`, in order."""
    pattern = re.compile(prefix + "([0-9]{1,9})")
    return sorted(int(match[1]) for match in map(pattern.fullmatch, entries) if match)


def names(tree: FileTree, path: str) -> list[str]:
    """A directory's entries, or none if it cannot be listed."""
    try:
        return tree.names(path)
    except OSError:
        return []


def devices(sysfs: FileTree, path: str) -> list[str]:
    """The devices of a class or bus. Its folder is absent when the kernel has no such driver."""
    try:
        return sysfs.names(path)
    except FileNotFoundError:
        return []
    except OSError as error:
        raise CollectorError(f"cannot list /sys/{path}: {error.strerror}") from error


def resolved(tree: FileTree, path: str) -> str | None:
    """Where a path leads, or None if it leads nowhere."""
    try:
        return tree.resolve(path)
    except OSError:
        return None


def printable(name: str | bytes) -> str:
    """A name from the kernel as valid text. Bytes that are not UTF-8 are escaped, so names stay distinct."""
    return os.fsencode(name).decode(errors="backslashreplace")
