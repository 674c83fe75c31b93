"""railwatch as a user runs it: a process of its own."""

import contextlib
import json
import os
import re
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from pathlib import Path

from railwatch.agent.simulator.simulation import Simulation
from support.scrapes import Scrape
from support.waiting import until

RAILWATCH = [sys.executable, "-m", "railwatch.agent.cli"]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def railwatch(*arguments, env=None, **options):
    command = [*RAILWATCH, *map(str, arguments)]
    environ = os.environ | (env or {})
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=environ, **options)


def fetch(url, data=None, headers=None):
    """The response, whatever its status, with its body read into `.body`."""
    try:
        response = _DIRECT.open(urllib.request.Request(url, data, headers or {}), timeout=60)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        response.body = response.read()
    return response


@contextlib.contextmanager
def started(command, log, **options):
    """A process whose output goes to `log`. It is ended, by its id, on the way out."""
    with log.open("wb") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def logged(process, log, pattern):
    """Wait for a line of a process's log, and return the match."""

    def look():
        text = log.read_text(errors="replace")
        assert process.poll() is None, text
        return re.search(pattern, text)

    return until(look)


class Agent:
    def __init__(self, process, log, state_dir):
        self.process = process
        self.log = log
        self.state_dir = state_dir
        self.simulation = None
        self.address = logged(process, log, r"listening on http://(\S+?)/")[1]
        self.url = f"http://{self.address}"

    def get(self, path, **headers):
        return fetch(self.url + path, headers={name.replace("_", "-"): v for name, v in headers.items()})

    def post(self, path, document):
        return fetch(
            self.url + path, document if isinstance(document, bytes) else json.dumps(document).encode()
        )

    def json(self, path):
        return json.loads(self.get(path).body)

    def scrape(self):
        return Scrape(self.get("/metrics").body.decode())

    def command(self, *arguments):
        return railwatch(*arguments, "--state-dir", self.state_dir)


@contextlib.contextmanager
def running_agent(folder, *flags, command=(*RAILWATCH, "agent"), env=None):
    """On a free loopback port, with every collector's first read finished."""
    folder.mkdir(parents=True, exist_ok=True)
    log, state = folder / "agent.log", folder / "state"
    whole = [*command, "--listen=127.0.0.1:0", f"--state-dir={state}", *flags]
    with started(whole, log, env=os.environ | (env or {})) as process:
        agent = Agent(process, log, state)

        def all_read():
            scrape = agent.scrape()
            return len(scrape.select("railwatch_collector_duration_seconds")) == len(
                scrape.select("railwatch_collector_up")
            )

        until(all_read)
        yield agent


def command_for(simulation, slow_files=None):
    """`slow_files` is the start of their paths below /sys, and the seconds that each takes."""
    spec = {
        "directory": str(simulation.directory),
        "hostname": simulation.hostname,
        "nvml_command": simulation.nvml_command,
        "slow_files": slow_files,
    }
    return [sys.executable, "-P", str(Path(__file__).with_name("simulated_agent.py")), json.dumps(spec)]


@contextlib.contextmanager
def refreshing(simulation, seconds):
    stop = threading.Event()

    def refresh():
        while not stop.wait(seconds):
            simulation.refresh()

    thread = threading.Thread(target=refresh)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def simulated_agent(folder, machine="dgx-h100", *flags, faults=(), env=None, refresh=1.0, **options):
    """An agent in real time whose machine is `agent.simulation`, so that a test can break and mend it."""
    with Simulation(machine, folder / "machine", **options) as simulation, refreshing(simulation, refresh):
        for fault in faults:
            simulation.inject(fault)
        with running_agent(folder, *flags, command=command_for(simulation), env=env) as agent:
            agent.simulation = simulation
            yield agent
