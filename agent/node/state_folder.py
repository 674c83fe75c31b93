"""The folder that holds the state file and the control socket. One process at a time may write to it."""

import contextlib
import fcntl
import os
import socket
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from ..common.saved_state import default_folder
from ..settings.node import MachineSource

SOCKET_NAME = "control.sock"
MAX_WAIT = 1.0  # a command holds the folder only while it reads or writes the state file


def locate(source: MachineSource) -> Path | None:
    """None for a machine that is not this one: what it shows must not become this one's expectations."""
    if source.state_dir:
        return source.state_dir
    return default_folder("railwatch") if _is_this_machine(source) else None


def _is_this_machine(source: MachineSource) -> bool:
    return not (source.simulate or source.replay) and os.path.ismount(source.sysfs_root)


@contextlib.contextmanager
def announced(source: MachineSource) -> Iterator[None]:
    """Shows commands that an agent runs, even one that has no folder. The name goes with the process."""
    with socket.socket(socket.AF_UNIX) as marker:
        marker.bind(f"\0{_agents_name(source)}{os.urandom(8).hex()}")
        yield


def is_announced(source: MachineSource) -> bool:
    return f" @{_agents_name(source)}".encode() in Path("/proc/net/unix").read_bytes()


def _agents_name(source: MachineSource) -> str:
    """This machine has one agent, whatever its folder. Any other is known by its folder."""
    folder = "" if _is_this_machine(source) else os.path.realpath(source.state_dir or "/")
    return f"railwatch-agent/{zlib.crc32(os.fsencode(folder))}/"


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def claimed(folder: Path, wait: float = MAX_WAIT) -> Iterator[int]:
    """Raises BlockingIOError if another process holds the folder, and OSError if it cannot be made."""
    folder.mkdir(parents=True, exist_ok=True)
    with _opened(folder) as descriptor:
        _lock(descriptor, wait)
        yield descriptor


def _lock(descriptor: int, wait: float) -> None:
    until = time.monotonic() + wait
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
