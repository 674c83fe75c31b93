"""The folder that holds the state file and the control socket. One process at a time may write to it."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

from ..settings.node import MachineSource

SOCKET_NAME = "control.sock"
_MAX_WAIT = 1.0  # a command holds the folder only while it reads or writes the state file


def locate(source: MachineSource) -> Path | None:
    """None for a machine that is not this one: what it shows must not become this one's expectations."""
    if source.state_dir:
        return source.state_dir
    if source.simulate or source.replay or not os.path.ismount(source.sysfs_root):
        return None
    if os.geteuid() == 0:
        return Path("/var/lib/railwatch")
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "railwatch")


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Raises BlockingIOError if another process holds the folder, and OSError if it cannot be made."""
    folder.mkdir(parents=True, exist_ok=True)
    with _opened(folder) as descriptor:
        _lock(descriptor)
        yield


def _lock(descriptor: int) -> None:
    until = time.monotonic() + _MAX_WAIT
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= until:
                raise
            time.sleep(0.01)


@contextlib.contextmanager
def socket_address(folder: Path) -> Iterator[str]:
    """A name for the control socket that fits in the 108 bytes of an address, however deep the folder."""
    with _opened(folder) as descriptor:
        yield f"/proc/self/fd/{descriptor}/{SOCKET_NAME}"
