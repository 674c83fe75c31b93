"""What railwatch's series and rules cost a real Prometheus.

    PYTHONPATH=tests .venv/bin/python -m benchmarks.prometheus [--nodes 128] [--seconds 180]

A busy, aged simulated node's scrapes are recorded, and replayed under as many host names as there are nodes.
Two Prometheus servers scrape them side by side, one with every rule and one with none. CPU is counted
after a warm-up that fills the rules' 5-minute ranges; the few ranges of an hour are not full by then.
"""

import argparse
import asyncio
import contextlib
import gzip
import json
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import psutil

from railwatch.agent.simulator.machines import MACHINES
from support.agents import fetch
from support.alertmanager import RULES
from support.needs import program
from support.nodes import stepped_node
from support.prometheus import newer, running_prometheus

HOST = "replayed-host"
OWN_SERIES = (
    b"process_start_time_seconds 1.7e9\nprocess_cpu_seconds_total 1\nprocess_resident_memory_bytes 5e7\n"
)
COSTLIEST = 8


async def recorded(folder: Path, options: argparse.Namespace) -> list[bytes]:
    simulation = {"load": "busy", "hostname": HOST, "faults": ["aged"]}
    scrapes = []
    async with stepped_node(
        folder, options.machine, simulation=simulation, all_series=options.all_series
    ) as node:
        for _ in range((options.warm_up + options.seconds) // options.scrape + 3):
            await node.step(options.scrape)
            scrapes.append(node.text() + OWN_SERIES)
    return scrapes


@contextlib.contextmanager
def replaying(scrapes: list[bytes], interval: int) -> Iterator[str]:
    """Serves /NAME as the node of that name. Yields the address."""
    began = time.monotonic()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self) -> None:
            scrape = scrapes[min(int((time.monotonic() - began) / interval), len(scrapes) - 1)]
            body = gzip.compress(scrape.replace(HOST.encode(), self.path[1:].encode()), 1)
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.send_header("Content-Encoding", "gzip")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def handle(self) -> None:
            with contextlib.suppress(ConnectionError):  # Prometheus gave up, or is stopping
                super().handle()

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def rule_shares(url: str) -> dict[tuple[str, int, str], float]:
    """The share of a core that each rule's last evaluation stands for, by wall time."""
    shares = {}
    for group in json.loads(fetch(f"{url}/api/v1/rules").body)["data"]["groups"]:
        for number, rule in enumerate(group["rules"]):
            if rule["health"] == "err":
                raise SystemExit(f"{rule['name']} fails: {rule['lastError']}")
            shares[group["name"], number, rule["name"]] = rule["evaluationTime"] / group["interval"]
    return shares


def measure(folder: Path, address: str, options: argparse.Namespace) -> bool:
    names = [f"gpu-{number:04}" for number in range(options.nodes)]
    targets = [{"targets": [address], "labels": {"instance": n, "__metrics_path__": f"/{n}"}} for n in names]
    config = {
        "global": {"scrape_interval": f"{options.scrape}s", "evaluation_interval": f"{options.scrape}s"},
        "scrape_configs": [{"job_name": "railwatch", "static_configs": targets}],
        "find": newer if options.prometheus_3 else program,
    }
    with contextlib.ExitStack() as stack:
        servers = {}
        for name, files in {"without rules": [], "with rules": sorted(RULES.iterdir())}.items():
            others = set(psutil.Process().children())
            api = stack.enter_context(running_prometheus(folder / name, [], rule_files=files, **config))
            (process,) = set(psutil.Process().children()) - others
            servers[name] = api, process
        time.sleep(options.warm_up)
        before = {name: cpu_seconds(process) for name, (_, process) in servers.items()}
        time.sleep(options.seconds)
        cores = {name: (cpu_seconds(p) - before[name]) / options.seconds for name, (_, p) in servers.items()}

        print("| Prometheus | Series | Cores | Resident MiB |\n|---|---|---|---|")
        for name, (api, process) in servers.items():
            resident = process.memory_info().rss / 2**20
            (answered,) = api.values(f"sum(avg_over_time(up[{options.seconds}s])) / {options.nodes}")
            if answered < 0.95:
                raise SystemExit(f"only {answered:.0%} of the scrapes succeeded: the machine is too busy")
            head = json.loads(fetch(f"{api.url}/api/v1/status/tsdb").body)["data"]["headStats"]
            print(f"| {name} | {head['numSeries']:,} | {cores[name]:.4f} | {resident:.0f} |")
        shares = rule_shares(servers["with rules"][0].url)
    print("\nThe rules' shares of their time, by wall clock:")
    for key in sorted(shares, key=shares.__getitem__, reverse=True)[:COSTLIEST]:
        print(f"  {shares[key] / sum(shares.values()):4.0%} {key[2]}")
    ratio = cores["with rules"] / cores["without rules"] - 1
    print(f"\nThe rules cost {ratio:.2f} times what ingesting does; the goal is at most 1.")
    return ratio <= 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nodes", type=int, default=128)
    parser.add_argument("--machine", choices=MACHINES, default="dgx-h100")
    parser.add_argument("--all-series", action="store_true")
    parser.add_argument("--scrape", type=int, default=15, help="seconds between scrapes, and evaluations")
    parser.add_argument("--warm-up", type=int, default=300, help="seconds")
    parser.add_argument(
        "--seconds", type=int, default=180, help="whole minutes, as some rules run once in one"
    )
    parser.add_argument("--prometheus-3", action="store_true", help="in place of the one on PATH")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        scrapes = asyncio.run(recorded(Path(scratch), options))
        with replaying(scrapes, options.scrape) as address:
            sys.exit(not measure(Path(scratch), address, options))


if __name__ == "__main__":
    main()
