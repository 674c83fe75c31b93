"""A simulated subnet under the real opensm and infiniband-diags.

`subnet.path` is a PATH on which those tools reach it, and nothing else. Given `--Ca NAME`, they sit on the
adapter of that name in `subnet.host`.
"""

import contextlib
import functools
import os
import re
import shlex
import subprocess
import uuid
from pathlib import Path

from railwatch.agent.simulator.fabric import SimulatedFabric
from support import needs
from support.agents import started
from support.waiting import until

_TOOLS = ("ibnetdiscover", "ibqueryerrors", "smpquery", "perfquery")
# To a process, the one adapter that it sits on is always called ibsim0.
_WRAPPER = """#!/bin/sh
cd {folder}
export IBSIM_SOCKNAME={socket}
if [ "$1" = --Ca ]; then
    case "$2" in {adapters} *) exit 99 ;; esac
    shift 2
    set -- --Ca ibsim0 "$@"
fi
exec {run} {tool} "$@"
"""
_real = functools.cache(needs.program)  # found once, before any wrapper is on the PATH


def reference_fabric(hosts=32, rails=8, **shape):
    """Debian's ibsim knows no speed above HDR."""
    guids = {
        f"gpu{host:03}": {
            f"mlx5_{rail}": 0x0002C90300000001 + 256 * host + 16 * rail for rail in range(rails)
        }
        for host in range(hosts)
    }
    return SimulatedFabric(guids, speed="HDR", **shape)


class Subnet:
    def __init__(self, folder, fabric, host):
        self.folder, self.fabric, self.host = folder, fabric, host
        self.socket = f"railwatch-{uuid.uuid4().hex[:12]}"
        self.path = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        self.log = folder / "ibsim.log"
        self.process = None

    def unlink(self, name, port=None):
        """Without a port, all of the device's cables."""
        self._console(f"Unlink {self._address(name, port)}")

    def relink(self, name, port=None):
        self._console(f"ReLink {self._address(name, port)}")

    def swap(self, a, b):
        far_a, far_b = self.fabric.cabling[a], self.fabric.cabling[b]
        self.unlink(*a)
        self.unlink(*b)
        self._console(f"Link {self._address(*a)} {self._address(*far_b)}")
        self._console(f"Link {self._address(*b)} {self._address(*far_a)}")

    def drop_queries(self, name, percent=100):
        self._console(f"Error {self._address(name)} {percent}")

    def set_counter(self, name, port, counter, value):
        self._console(f"PerformanceSet {self._address(name, port)} {counter}={value}")

    def tool(self, name, *arguments):
        command = [self.folder / "bin" / name, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout

    def _address(self, name, port=None):
        return f'"{self.fabric.devices[name].id}"' + (f"[{port}]" if port else "")

    def _console(self, line):
        """ibsim prompts again when it has done what it was told."""
        before = self._prompts()
        self.process.stdin.write(f"{line}\n".encode())
        self.process.stdin.flush()
        until(lambda: self._prompts() > before)

    def _prompts(self):
        assert self.process.poll() is None, self.log.read_text()
        return self.log.read_text().count("sim> ")

    def _write_wrappers(self):
        (self.folder / "bin").mkdir(exist_ok=True)
        own = {n.split()[1]: d.id for n, d in self.fabric.devices.items() if re.match(f"{self.host} ", n)}
        for tool in _TOOLS:
            script = _WRAPPER.format(
                folder=shlex.quote(str(self.folder)),
                socket=self.socket,
                adapters=" ".join(f"{name}) export SIM_HOST={node} ;;" for name, node in own.items()),
                run=needs.program("ibsim-run"),
                tool=_real(tool),
            )
            (self.folder / "bin" / tool).write_text(script)
            (self.folder / "bin" / tool).chmod(0o755)


@contextlib.contextmanager
def running_subnet(folder, fabric, host="gpu000", *, managed=True):
    """The subnet manager, and any tool that names no adapter, sit on the fabric's first."""
    folder.mkdir(parents=True, exist_ok=True)
    subnet = Subnet(folder, fabric, host)
    subnet._write_wrappers()
    (folder / "fabric.net").write_text(fabric.ibnetdiscover())
    env = os.environ | {"IBSIM_SOCKNAME": subnet.socket, "OSM_CACHE_DIR": folder, "OSM_TMP_DIR": folder}
    ibsim = [needs.program("stdbuf"), "-o0", needs.program("ibsim"), "-s", folder / "fabric.net"]
    with contextlib.ExitStack() as stack:
        subnet.process = stack.enter_context(
            started(ibsim, subnet.log, stdin=subprocess.PIPE, env=env, cwd=folder)
        )
        stack.callback(subnet.process.stdin.close)
        until(lambda: subnet._prompts() and f"@{subnet.socket}:ctl" in Path("/proc/net/unix").read_text())
        if managed:
            log = folder / "opensm.log"
            log.unlink(missing_ok=True)
            opensm = [
                needs.program("ibsim-run"),
                needs.program("opensm"),
                "-e",
                "-d2",
                "-f",
                log,
                "-R",
                "minhop",
            ]
            stack.enter_context(started(opensm, folder / "opensm.out", env=env, cwd=folder))
            until(lambda: log.exists() and "SUBNET UP" in log.read_text(errors="replace"))
        yield subnet
