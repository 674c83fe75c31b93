"""A real Alertmanager on loopback, with the shipped configuration, delivering to a webhook."""

import contextlib
import http.server
import json
import subprocess
import threading
from typing import NamedTuple

import yaml

from support import needs
from support.agents import fetch, started
from support.prometheus import listening_address
from support.waiting import until

CONFIGURATION = needs.REPOSITORY / "alerts" / "alertmanager.yml"
RULES = needs.REPOSITORY / "alerts" / "rules"
PAGES, TICKETS, JOBS = "railwatch-pages", "railwatch-tickets", "railwatch-jobs"


def amtool(*arguments, find=needs.program):
    result = subprocess.run([find("amtool"), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


class Notification(NamedTuple):
    receiver: str
    status: str  # firing or resolved
    alerts: list  # each has status, labels and annotations
    group: str  # by which a pager merges notifications


class Alertmanager:
    def __init__(self, address, received):
        self.address = address
        self._received = received

    @property
    def alerting(self):
        """The `alerting` section for `running_prometheus`."""
        return {"alertmanagers": [{"static_configs": [{"targets": [self.address]}]}]}

    def notifications(self, receiver, status=None, **labels):
        """Those so far that hold an alert with these labels."""
        return [
            each
            for each in list(self._received)
            if each.receiver == receiver
            and status in (None, each.status)
            and any(labels.items() <= alert["labels"].items() for alert in each.alerts)
        ]

    def raise_alerts(self, *label_sets):
        body = json.dumps([{"labels": labels} for labels in label_sets]).encode()
        response = fetch(f"http://{self.address}/api/v2/alerts", body, {"Content-Type": "application/json"})
        assert response.status == 200, response.body

    def unsuppressed(self, **labels):
        """The labels of the firing alerts that nothing inhibits or silences."""
        alerts = json.loads(fetch(f"http://{self.address}/api/v2/alerts?inhibited=false&silenced=false").body)
        return [alert["labels"] for alert in alerts if labels.items() <= alert["labels"].items()]


@contextlib.contextmanager
def _webhook(received):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.append(Notification(body["receiver"], body["status"], body["alerts"], body["groupKey"]))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.05,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
            thread.join()


def _retime(route, timings):
    route |= {key: value for key, value in timings.items() if key in route}
    for child in route.get("routes", ()):
        _retime(child, timings)


@contextlib.contextmanager
def running_alertmanager(folder, *, group_wait="2s", group_interval="1s", find=needs.program):
    """Only the waits and the receivers' address differ from what is shipped."""
    folder.mkdir(parents=True, exist_ok=True)
    received, log = [], folder / "alertmanager.log"
    command = [
        find("prometheus-alertmanager"),
        f"--config.file={folder / 'alertmanager.yml'}",
        f"--storage.path={folder / 'data'}",
        "--web.listen-address=127.0.0.1:0",
        "--cluster.listen-address=",
    ]
    with _webhook(received) as url:
        config = yaml.safe_load(CONFIGURATION.read_text())
        _retime(config["route"], {"group_wait": group_wait, "group_interval": group_interval})
        for receiver in config["receivers"]:
            if receiver["name"] in (PAGES, TICKETS, JOBS):
                receiver["webhook_configs"] = [{"url": url}]
        (folder / "alertmanager.yml").write_text(yaml.safe_dump(config))
        with started(command, log) as process:
            address = listening_address(process, log)
            until(lambda: fetch(f"http://{address}/-/ready").status == 200)
            yield Alertmanager(address, received)
