"""Recording what sysfs and procfs answer, and answering the same later."""

import errno
import os
from collections.abc import Callable
from typing import TypeVar

import msgspec

from ....collectors.filetree import FileTree

_Answer = TypeVar("_Answer")
_Stored = TypeVar("_Stored")


class RecordedError(msgspec.Struct, frozen=True):
    error: str  # "EINVAL"


class RecordedTree(msgspec.Struct, frozen=True):
    """Bytes, in contents and in names, are held as Latin-1 text. What is not here did not exist."""

    files: dict[str, str | RecordedError] = {}
    folders: dict[str, list[str] | RecordedError] = {}
    links: dict[str, str | RecordedError] = {}


def _stored(name: str | bytes) -> str:
    return os.fsencode(name).decode("latin-1")


def _bytes(stored: str) -> bytes:
    return stored.encode("latin-1", errors="replace")


class RecordingTree:
    def __init__(self, tree: FileTree) -> None:
        self.recorded = RecordedTree()
        self._tree = tree

    def read(self, path: str) -> bytes:
        return _record(self._tree.read, path, self.recorded.files, _stored)

    def names(self, path: str) -> list[str]:
        return _record(self._tree.names, path, self.recorded.folders, lambda names: list(map(_stored, names)))

    def resolve(self, path: str) -> str:
        return _record(self._tree.resolve, path, self.recorded.links, _stored)


def _record(
    ask: Callable[[str], _Answer],
    path: str,
    answers: dict[str, _Stored | RecordedError],
    store: Callable[[_Answer], _Stored],
) -> _Answer:
    try:
        answer = ask(path)
    except OSError as error:
        if error.errno != errno.ENOENT:
            answers[_stored(path)] = RecordedError(errno.errorcode.get(error.errno or 0, "EIO"))
        raise
    answers[_stored(path)] = store(answer)
    return answer


class ReplayedTree:
    def __init__(self, recorded: RecordedTree) -> None:
        self._recorded = recorded

    def read(self, path: str) -> bytes:
        return _bytes(_answer(self._recorded.files, path))

    def names(self, path: str) -> list[str]:
        return [os.fsdecode(_bytes(name)) for name in _answer(self._recorded.folders, path)]

    def resolve(self, path: str) -> str:
        return os.fsdecode(_bytes(_answer(self._recorded.links, path)))


def _answer(answers: dict[str, _Answer | RecordedError], path: str) -> _Answer:
    answer = answers.get(_stored(path), RecordedError("ENOENT"))
    if isinstance(answer, RecordedError):
        number = next((n for n, name in errno.errorcode.items() if name == answer.error), errno.EIO)
        raise OSError(number, os.strerror(number), path)
    return answer
