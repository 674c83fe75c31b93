"""`railwatch agent` with standard input for its timer: `python -m benchmarks.soak.agent FOLDER [FLAG...]`.

Each line asks for a sample or a census, and gets one line in answer. Nothing of the simulator's model is
imported, so this process holds what a real agent would.
"""

import asyncio
import dataclasses
import functools
import gc
import json
import sys
from collections import Counter
from pathlib import Path
from unittest.mock import patch

from railwatch.agent.cli.main import main
from railwatch.agent.node import hardware, service
from railwatch.agent.node.node import Node
from railwatch.agent.settings.node import Settings
from railwatch.agent.simulator.netlink.client import open_netlink
from railwatch.agent.snapshot import Origin
from railwatch.collectors import filetree

from .clock import SharedClock


class SteppedNode(Node):
    async def run(self, interval: float) -> None:
        commands = asyncio.StreamReader()
        await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(commands), sys.stdin
        )
        async for command in commands:
            if command == b"sample\n":
                await self.sample_in_turn()
            print(json.dumps(census() if command == b"census\n" else None), flush=True)
        sys.exit("the soak has gone")


def census() -> dict[str, object]:
    sys._clear_type_cache()  # it keeps up to 4,096 names of attributes alive
    gc.collect()
    return {
        "objects": sys.getallocatedblocks(),
        "tasks": len(asyncio.all_tasks()),
        "types": Counter(type(each).__qualname__ for each in gc.get_objects()),
    }


def run(folder: Path, flags: list[str]) -> None:
    clock, machine, live = SharedClock(folder / "clock"), folder / "machine", hardware.live
    clock.lend_to(filetree)

    def simulated(settings: Settings) -> hardware.Hardware:
        return dataclasses.replace(
            live(settings),
            origin=Origin.SIMULATED,
            clock=clock,
            nvml_command=[sys.executable, "-m", f"{__package__}.worker", str(folder)],
            open_netlink=functools.partial(open_netlink, machine),
        )

    sys.argv[1:] = [
        "agent",
        "--listen=127.0.0.1:0",
        f"--state-dir={folder / 'state'}",
        f"--sysfs-root={machine / 'sys'}",
        f"--procfs-root={machine / 'proc'}",
        f"--kernel-log={machine / 'kmsg'}",
        f"--kubelet-socket={folder / 'kubelet.sock'}",
        f"--pod-logs-dir={folder / 'pods'}",
        *flags,
    ]
    with patch.object(hardware, "live", simulated), patch.object(service, "Node", SteppedNode):
        main()


if __name__ == "__main__":
    run(Path(sys.argv[1]), sys.argv[2:])
