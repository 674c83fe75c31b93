"""The real agent, as a process of its own, on a simulation that its parent keeps."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
import multiprocessing
import os
import threading
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import NamedTuple

from ...node import hardware, service
from ...settings.node import Settings
from ...simulator.netlink.client import open_netlink
from ...snapshot import Origin
from ...web.server import listen

LOG = "agent.log"


class Launch(NamedTuple):
    settings: Settings
    directory: Path  # the simulation's
    nvml_command: list[str]


def main(launch: Launch, parent: Connection) -> None:
    os.setsid()  # Ctrl-C is for the parent, which then stops its agents in good order
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    logging.basicConfig(filename=launch.directory / LOG, level=logging.INFO, force=True)
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]  # simulated values must not reach a real receiver

    asking = threading.Lock()  # a control request samples beside the loop, and two readers would tear a reply

    def refresh() -> None:
        with asking, contextlib.suppress(OSError, EOFError):
            parent.send_bytes(b"?")
            parent.recv_bytes()

    hardware.allow_more_descriptors()
    machine = dataclasses.replace(
        hardware.live(launch.settings),
        origin=Origin.SIMULATED,
        nvml_command=launch.nvml_command,
        open_netlink=functools.partial(open_netlink, launch.directory),
        refresh=refresh,
    )
    with listen(launch.settings.listen) as listener:
        asyncio.run(service.serve(machine, listener))


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    wait([parent.sentinel])
    os._exit(0)  # the driver worker ends with its pipe
