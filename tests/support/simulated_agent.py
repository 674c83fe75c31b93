"""The real agent on a simulation that lives in another process: `simulated_agent.py SPEC [FLAG...]`.

SPEC is JSON with the simulation's directory, host name and worker command, and may name files to slow.
This imports none of the simulator's model, so the process costs what `railwatch agent` does.
"""

import dataclasses
import functools
import json
import sys
import time
from pathlib import Path

from railwatch.agent.cli.main import main
from railwatch.agent.node import hardware
from railwatch.agent.simulator.netlink.client import open_netlink
from railwatch.agent.snapshot import Origin
from railwatch.collectors.filetree import KeptOpenTree


class SlowTree(KeptOpenTree):
    """Each file whose path begins with `prefix` takes `seconds` to read, as a firmware command does."""

    def __init__(self, root, prefix, seconds):
        super().__init__(root)
        self._prefix, self._seconds = prefix, seconds

    def read(self, path):
        if path.startswith(self._prefix):
            time.sleep(self._seconds)
        return super().read(path)


spec = json.loads(sys.argv[1])
if slow := spec.get("slow_files"):
    hardware.KeptOpenTree = lambda root: SlowTree(root, *slow)
live = hardware.live
hardware.live = lambda settings: dataclasses.replace(
    live(settings),
    origin=Origin.SIMULATED,
    nvml_command=spec["nvml_command"],
    open_netlink=functools.partial(open_netlink, spec["directory"]),
)
folder = Path(spec["directory"])
sys.argv[1:] = [
    "agent",
    f"--node-name={spec['hostname']}",
    f"--sysfs-root={folder / 'sys'}",
    f"--procfs-root={folder / 'proc'}",
    f"--kernel-log={folder / 'kmsg'}",
    f"--kubelet-socket={folder / 'kubelet.sock'}",
    f"--pod-logs-dir={folder / 'pods'}",
    *sys.argv[2:],
]
main()
