"""The agent's state file."""

import contextlib
from pathlib import Path

from ...collectors.common.errors import InputError
from ..common.saved_state import FileFormat, SavedState
from ..health.node.stored import Stored, decode, encode
from . import state_folder

_FORMAT = FileFormat("state.json", 16 << 20, Stored(), encode, decode)


class StateFile(SavedState[Stored]):
    def __init__(self, folder: Path, *, writable: bool = True) -> None:
        super().__init__(folder, _FORMAT, writable=writable)

    @property
    def on_disk(self) -> Stored:
        """What was last read or written."""
        return self._saved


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
