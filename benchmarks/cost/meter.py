"""Scraping a program as Prometheus does, and reading what it and its children use."""

import contextlib
import gzip
import http.client
import time
from dataclasses import dataclass, field

import psutil

from railwatch.agent.simulator.simulation import Simulation

MIB = 1 << 20
# As Prometheus 3 sends them.
_HEADERS = {
    "Accept": "application/openmetrics-text;version=1.0.0;q=0.5,text/plain;version=0.0.4;q=0.2",
    "Accept-Encoding": "gzip",
}


@dataclass
class Target:
    process: psutil.Process
    connection: http.client.HTTPConnection  # kept alive, as Prometheus keeps it
    simulation: Simulation | None = None  # its stand-in for NVIDIA's library keeps accounts
    headers: dict[str, str] = field(default_factory=dict)
    name: str = ""
    latencies: list[float] = field(default_factory=list)
    series: int = 0

    def scrape(self) -> None:
        began = time.perf_counter()
        try:
            response = self._get()
        except ConnectionError:  # it closed the idle connection
            self.connection.close()
            response = self._get()
        body = response.read()
        self.latencies.append(time.perf_counter() - began)
        if response.status != 200:
            raise SystemExit(f"{self.name} answered /metrics with status {response.status}")
        if response.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        self.series = sum(bool(line) and not line.startswith(b"#") for line in body.splitlines())

    def cpu_seconds(self) -> tuple[float, float]:
        """Of all its processes, and the part of that which the stand-in used."""
        whole = 0.0
        for process in self._processes():
            with contextlib.suppress(OSError, psutil.NoSuchProcess):
                # A process's CPU clock counts nanoseconds, where /proc counts hundredths of a second.
                whole += time.clock_gettime((~process.pid << 3) | 2)
                times = process.cpu_times()  # some exporters run nvidia-smi for each scrape
                whole += times.children_user + times.children_system
        return whole, self.simulation.library_cpu_seconds() if self.simulation else 0.0

    def field_values(self) -> float:
        return self.simulation.field_values_asked() if self.simulation else 0.0

    def mebibytes(self, kind: str) -> float:
        return sum(getattr(process.memory_full_info(), kind) for process in self._processes()) / MIB

    def _get(self) -> http.client.HTTPResponse:
        self.connection.request("GET", "/metrics", headers=_HEADERS | self.headers)
        return self.connection.getresponse()

    def _processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]


def scrape_all(targets: list[Target], rounds: int, interval: float) -> None:
    """In turn and evenly spaced, so that no two scrapes compete."""
    began = time.monotonic()
    for step in range(rounds * len(targets)):
        time.sleep(max(0.0, began + (step + 1) * interval / len(targets) - time.monotonic()))
        targets[step % len(targets)].scrape()
