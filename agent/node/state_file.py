"""The state file on disk. Trouble with it is logged, and never stops the agent."""

import asyncio
import contextlib
import logging
import threading
import time
from pathlib import Path

from ...collectors.common.errors import InputError
from ..common.files import read_file, write_atomically
from ..health.node.stored import NewerVersionError, Stored, decode, encode
from . import state_folder

NAME = "state.json"
MAX_BYTES = 16 << 20
_FLUSH_TIMEOUT = 2.0

_log = logging.getLogger(__name__)


class StateFile:
    def __init__(self, folder: Path, *, writable: bool = True) -> None:
        self.folder = folder
        self.writable = writable
        self._path = folder / NAME
        self._saved = self._wanted = Stored()
        self._writer: threading.Thread | None = None
        self._failing = False

    def load(self) -> Stored:
        if self.writable:
            self._remove_drafts()
        try:
            content = self._read()
        except (InputError, OSError) as error:
            self.writable = False
            _log.warning("running without the state file: %s", error)
            return self._saved
        try:
            self._saved = self._wanted = Stored() if content is None else decode(content)
        except NewerVersionError as error:
            self.writable = False  # the later release will want it back
            _log.warning("%s: %s; running without it, and leaving it as it is", self._path, error)
        except InputError as error:
            self._set_aside(error)
        return self._saved

    def save(self, stored: Stored) -> None:
        """Returns at once: a disk can be slow. A write that fails is tried again at the next call."""
        self._wanted = stored
        idle = not (self._writer and self._writer.is_alive())
        if self.writable and idle and stored is not self._saved and stored != self._saved:
            self._writer = threading.Thread(target=self._write, args=(stored,), daemon=True)
            self._writer.start()

    async def flush(self) -> None:
        for _ in range(2):  # a write that is under way may hold an older state
            self.save(self._wanted)
            if self._writer:
                await asyncio.to_thread(self._writer.join, _FLUSH_TIMEOUT)

    def _remove_drafts(self) -> None:
        """Each agent that is killed in the middle of a write leaves one."""
        with contextlib.suppress(OSError):
            for draft in self.folder.glob(f".{NAME}.*"):
                draft.unlink()

    def _read(self) -> bytes | None:
        return read_file(self._path, MAX_BYTES) if self._path.exists() else None

    def _write(self, stored: Stored) -> None:
        try:
            write_atomically(self._path, encode(stored))
        except OSError as error:
            if not self._failing:
                _log.warning("cannot write %s: %s; trying again at each sample", self._path, error.strerror)
            self._failing = True
        else:
            if self._failing:
                _log.info("%s is being written again", self._path)
            self._saved, self._failing = stored, False

    def _set_aside(self, cause: InputError) -> None:
        aside = self._path.with_name(f"{NAME}.damaged-{time.time_ns()}")
        try:
            if self.writable:
                self._path.rename(aside)
        except OSError:
            self.writable = False
        _log.warning(
            "%s: %s; %s", self._path, cause, f"kept as {aside.name}" if self.writable else "ignoring it"
        )


class BorrowedState(StateFile):
    """For a command that runs once. It does not hold the folder meanwhile, for an agent may be starting."""

    def __init__(self, folder: Path, *, writable: bool) -> None:
        super().__init__(folder, writable=writable)
        self._content: bytes | None = None

    def load(self) -> Stored:
        with contextlib.ExitStack() as stack:
            try:
                if self.writable:
                    stack.enter_context(state_folder.claimed(self.folder))
            except OSError:
                self.writable = False
            stored = super().load()
            with contextlib.suppress(InputError, OSError):
                self._content = self._read()
            return stored

    def save(self, stored: Stored) -> None:
        self._wanted = stored

    def commit(self) -> bool:
        """Write what was last saved, unless another process has written since `load`."""
        with contextlib.suppress(InputError, OSError):
            if self.writable and self._wanted != self._saved:
                with state_folder.claimed(self.folder):
                    if self._read() == self._content:
                        self._write(self._wanted)
        return self.writable and self._wanted == self._saved
