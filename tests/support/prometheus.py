"""A real Prometheus on loopback."""

import contextlib
import json
import subprocess
import urllib.parse

import psutil

from support import needs
from support.agents import fetch, started
from support.waiting import until


def newer(name):
    """A program of Prometheus 3 or its Alertmanager, which .ci/install-newer-debian unpacks."""
    return needs.program(str(needs.RIGS / "sid" / "usr" / "bin" / name))


RELEASES = {"prometheus 2": needs.program, "prometheus 3": newer}


def listening_address(process, log):
    """Where a process that was given port 0 listens."""

    def look():
        assert process.poll() is None, log.read_text(errors="replace")
        sockets = psutil.Process(process.pid).net_connections("tcp")
        return [f"127.0.0.1:{each.laddr.port}" for each in sockets if each.status == psutil.CONN_LISTEN]

    return until(look)[0]


class QueryApi:
    def __init__(self, url):
        self.url = url

    def query(self, expression):
        response = fetch(f"{self.url}/api/v1/query", urllib.parse.urlencode({"query": expression}).encode())
        assert response.status == 200, (expression, response.body)
        return json.loads(response.body)["data"]["result"]

    def values(self, expression):
        return [float(series["value"][1]) for series in self.query(expression)]


@contextlib.contextmanager
def running_prometheus(folder, targets, *, job="railwatch", find=needs.program, **config):
    """Scrapes and evaluates every second. `config` adds to its file: rule_files, alerting, scrape_configs."""
    folder.mkdir(parents=True, exist_ok=True)
    whole = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "scrape_configs": [{"job_name": job, "static_configs": [{"targets": list(targets)}]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(whole | config, default=str))
    command = [
        find("prometheus"),
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        "--web.listen-address=127.0.0.1:0",
    ]
    with started(command, folder / "prometheus.log") as process:
        api = QueryApi(f"http://{listening_address(process, folder / 'prometheus.log')}")
        until(lambda: fetch(f"{api.url}/-/ready").status == 200)
        yield api


def promtool(*arguments, find=needs.program, **options):
    return subprocess.run([find("promtool"), *map(str, arguments)], capture_output=True, **options)
