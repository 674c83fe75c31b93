"""A value that is made from files, and made again when they change."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

from ....collectors.common.errors import InputError
from ...common.files import read_file

MAX_BYTES = 4 << 20
_PERIOD = 1.0

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


class TrackedFiles:
    """Remembers what it has read. Times and inodes would miss some ways of replacing a file."""

    def __init__(self) -> None:
        self.contents: dict[Path, bytes | None] = {}

    def read(self, path: Path) -> bytes:
        self.contents[path] = None
        content = self.contents[path] = read_file(path, MAX_BYTES)
        return content

    def reread(self) -> "TrackedFiles":
        files = TrackedFiles()
        for path in self.contents:
            with contextlib.suppress(InputError):
                files.read(path)
        return files


class Reloader(Generic[_T]):
    """`load` and `check` raise InputError. `check` sees the value in use, and the one to replace it."""

    def __init__(
        self,
        path: Path,
        load: Callable[[Path, TrackedFiles], _T],
        check: Callable[[_T, _T], None] | None = None,
    ) -> None:
        self._path, self._load, self._check = path, load, check
        self._tried = self._seen = TrackedFiles()
        self.current = load(path, self._tried)

    def poll(self) -> None:
        """A change counts once two polls agree, so that a file is not taken while it is being written."""
        before, self._seen = self._seen, self._tried.reread()
        if self._seen.contents == self._tried.contents or self._seen.contents != before.contents:
            return
        self._tried = TrackedFiles()
        try:
            loaded = self._load(self._path, self._tried)
            if self._check:
                self._check(self.current, loaded)
        except InputError as error:
            _log.warning("keeping the last good %s: %s", self._path, error)
        else:
            self.current = loaded
            _log.info("reloaded %s", self._path)

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """From a thread, so that a file system that hangs holds up no request."""
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(_PERIOD):
                self.poll()

        threading.Thread(target=watch, name="credentials", daemon=True).start()
        try:
            yield
        finally:
            stop.set()
