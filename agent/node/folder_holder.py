"""A running agent's hold on its state folder. It takes the folder when it can, and again after a loss."""

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from ..health.node.stored import with_admin_changes
from ..web.routes import Route, application
from ..web.server import serving
from . import state_folder
from .node import Node
from .state_file import StateFile

_RETRY = 1.0

_log = logging.getLogger(__name__)


class FolderHolder:
    def __init__(self, folder: Path) -> None:
        self.state = StateFile(folder, writable=False)
        self._folder, self._socket_path = folder, folder / state_folder.SOCKET_NAME
        self._claim = contextlib.ExitStack()
        self._inodes: dict[Path, os.stat_result] = {}  # of the folder and the socket, while they are ours
        self._listener: socket.socket | None = None
        self._has_held = False
        self._trouble = ""

    def __enter__(self) -> Self:
        self._has_held = self._take(state_folder.MAX_WAIT)
        self._listen()
        return self

    def __exit__(self, *_: object) -> None:
        self._claim.close()

    async def keep(self, node: Node, control: Sequence[Route], interval: float) -> None:
        """Serves the control socket for as long as there is one."""
        while True:
            if self._listener:
                async with serving(application(control), self._listener):
                    while self._is_ours(self._folder) and self._is_ours(self._socket_path):  # noqa: ASYNC110
                        await asyncio.sleep(interval)
            else:
                await asyncio.sleep(_RETRY)
            await node.latest()
            if self._listener or not self._is_ours(self._folder):  # else only the socket is wanting
                self._give_up()
                if self._take(0):
                    await self._catch_up(node)
            self._listen()

    def _take(self, wait: float) -> bool:
        try:
            descriptor = self._claim.enter_context(state_folder.claimed(self._folder, wait))
        except OSError as error:
            reason = "another agent is using it" if isinstance(error, BlockingIOError) else error.strerror
            self._warn(f"running without a control socket, and saving no state: {self._folder}: {reason}")
            return False
        self._inodes[self._folder], self.state.writable = os.fstat(descriptor), True
        return True

    def _give_up(self) -> None:
        self._claim.close()
        self._inodes, self._listener, self.state.writable = {}, None, False

    async def _catch_up(self, node: Node) -> None:
        """A predecessor's last state holds. After a loss, the file knows only what a command has told it."""
        before, found = self.state.on_disk, self.state.load()
        if found != before and not self._has_held:
            node.restore(found)
        elif found != before and (found.acceptances or found.maintenance):
            node.restore(with_admin_changes(node.monitor.stored, found))
        self._has_held, self._trouble = True, ""
        _log.info("now using the state directory %s", self._folder)
        await node.commit()

    def _listen(self) -> None:
        if self._is_ours(self._folder):
            try:
                self._listener = self._claim.enter_context(self._control_socket())
            except OSError as error:  # a disk that is full now may have room later
                self._warn(f"running without a control socket: {self._folder}: {error.strerror or error}")

    @contextlib.contextmanager
    def _control_socket(self) -> Iterator[socket.socket]:
        path = self._socket_path
        path.unlink(missing_ok=True)  # the folder is ours, so it is a dead agent's
        with socket.socket(socket.AF_UNIX) as listener:
            os.fchmod(listener.fileno(), 0o600)  # Linux gives the file this mode as it is made, with no gap
            with state_folder.socket_address(self._folder) as address:
                listener.bind(address)
            listener.listen()  # a command that comes before it is served waits its turn
            self._inodes[path] = path.stat()
            try:
                yield listener
            finally:
                if self._is_ours(self._folder):
                    path.unlink(missing_ok=True)

    def _is_ours(self, path: Path) -> bool:
        try:
            return path in self._inodes and os.path.samestat(path.stat(), self._inodes[path])
        except OSError:
            return False

    def _warn(self, trouble: str) -> None:
        if trouble != self._trouble:
            self._trouble = trouble
            _log.warning("%s; trying again", trouble)
