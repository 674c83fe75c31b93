"""The agent under test, as the soak sees it: a process to step, ask and weigh."""

import contextlib
import gzip
import http.client
import json
import re
import socket
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

from railwatch.agent.history.store import NODE_FILE

from .readings import WORKER_SOCKET, Reading

_REPOSITORY = Path(__file__).parents[2]
_TIMEOUT = 120
_MIB = 1 << 20
_AS_PROMETHEUS = {"Accept": "application/openmetrics-text;version=1.0.0", "Accept-Encoding": "gzip"}


class SoakError(Exception):
    """The agent has died, or has given a wrong answer."""


class AgentUnderTest:
    def __init__(self, folder: Path, process: subprocess.Popen[bytes]) -> None:
        self.log = folder / "agent.log"
        self.requests: Counter[str] = Counter()
        self._folder = folder
        self._process = process
        self.sample()
        self._address = re.search(r"listening on http://(\S+?)/", self.log.read_text())[1]
        self._scraper = self._connect()  # kept alive, as Prometheus keeps it

    def sample(self) -> None:
        self._command("sample")

    def scrape(self) -> bytes:
        return self._ask(self._scraper, "/metrics", None, _AS_PROMETHEUS)

    def metrics(self) -> list[str]:
        return [line for line in gzip.decompress(self.scrape()).decode().splitlines() if line[0] != "#"]

    def ask(self, path: str, body: bytes | None = None) -> bytes:
        with contextlib.closing(self._connect()) as connection:
            return self._ask(connection, path, body, {})

    def abandon_poll(self) -> None:
        with contextlib.closing(self._connect()) as connection:
            connection.request("GET", "/v1/findings")
            with connection.getresponse() as response:
                response.read()
            connection.request(
                "GET", "/v1/findings?wait=5m", headers={"If-None-Match": response.headers["ETag"]}
            )

    def follow(self, path: str) -> None:
        """Keep a long poll open on a document, from a thread, until the agent ends."""

        def poll() -> None:
            connection, known = self._connect(), {}
            with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
                while True:
                    connection.request("GET", f"{path}?wait=60s", headers=known)
                    with connection.getresponse() as response:
                        response.read()
                    known = {"If-None-Match": response.headers["ETag"]}
                    self.requests[path] += 1

        threading.Thread(target=poll, daemon=True).start()

    def workers(self) -> list[psutil.Process]:
        return psutil.Process(self._process.pid).children(recursive=True)

    def read(self) -> Reading:
        series, census = len(self.metrics()), self._command("census")
        agent, workers = psutil.Process(self._process.pid), self.workers()
        in_sysfs = sum("/machine/sys/" in file.path for file in agent.open_files())
        descriptors, heap = sum(worker.num_fds() for worker in workers), self._worker_heap()
        files = {path.name: path.stat().st_size for path in self._state_files()}
        return Reading(
            figures={
                "agent_memory": _own_mib(agent),
                "objects": census["objects"],
                "sysfs_descriptors": in_sysfs,
                "descriptors": agent.num_fds() - in_sysfs,
                "threads": agent.num_threads(),
                "tasks": census["tasks"],
                "children": len(workers),
                "worker_memory": sum(map(_own_mib, workers)) - (heap["stand_in"] + heap["tracing"]) / _MIB,
                "worker_heap": heap["worker"] / 1024,
                "stand_in_heap": heap["stand_in"] / 1024,
                "worker_descriptors": descriptors,
                "worker_threads": sum(worker.num_threads() for worker in workers),
                "series": series,
                "state": sum(size for name, size in files.items() if not name.startswith(NODE_FILE)) / 1024,
                "history": sum(size for name, size in files.items() if name.startswith(NODE_FILE)) / 1024,
            },
            workers=frozenset(worker.pid for worker in workers),
            types=Counter(census["types"]),
        )

    def close(self) -> None:
        self._scraper.close()

    def _worker_heap(self) -> dict[str, int]:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_TIMEOUT)
            connection.connect(str(self._folder / WORKER_SOCKET))
            with connection.makefile() as answer:
                return json.load(answer)

    def _state_files(self) -> list[Path]:
        """Without the hidden one that is being written, which may be gone before it can be weighed."""
        return list((self._folder / "state").glob("[!.]*"))

    def _connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(self._address, timeout=_TIMEOUT)

    def _ask(
        self, connection: http.client.HTTPConnection, path: str, body: bytes | None, headers: dict[str, str]
    ) -> bytes:
        connection.request("POST" if body else "GET", path, body, headers)
        with connection.getresponse() as response:
            answer = response.read()
        if response.status not in (http.HTTPStatus.OK, http.HTTPStatus.CONFLICT):  # nothing fits
            raise SoakError(f"{path} answered {response.status}: {answer[:200]!r}")
        self.requests[path] += 1
        return answer

    def _command(self, command: str) -> Any:
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{command}\n".encode())
        if not (answer := self._process.stdout.readline()):
            raise SoakError(f"the agent has exited:\n{self.log.read_text()[-2000:]}")
        return json.loads(answer)


@contextlib.contextmanager
def running(folder: Path, flags: Sequence[str]) -> Iterator[AgentUnderTest]:
    command = [sys.executable, "-m", f"{__package__}.agent", str(folder), *flags]
    pipe = subprocess.PIPE
    with (
        (folder / "agent.log").open("wb") as log,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, cwd=_REPOSITORY, bufsize=0) as process,
    ):
        try:
            with contextlib.closing(AgentUnderTest(folder, process)) as agent:
                yield agent
        finally:
            process.terminate()
            process.wait()


def _own_mib(process: psutil.Process) -> float:
    """Anonymous memory, which unlike RSS and PSS does not move with the page cache or other processes."""
    memory = process.memory_info()
    return (memory.rss - memory.shared) / _MIB
