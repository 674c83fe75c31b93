"""`railwatch demo` as a user runs it."""

import contextlib
import json
import os
import re
import signal
from pathlib import Path

import psutil
import pytest

from support import needs
from support.agents import RAILWATCH, Agent, fetch, railwatch, started
from support.waiting import until

JSON = {"Content-Type": "application/json"}


@contextlib.contextmanager
def running_demo(folder, *flags):
    command = [*RAILWATCH, "demo", "--listen=127.0.0.1:0", *flags]
    with started(command, folder / "log", start_new_session=True) as process:
        until(lambda: "listening" in (folder / "log").read_text() or process.poll() is not None, 180)
        yield Agent(process, folder / "log", None)


def post(demo, action, fault, host=None, headers=JSON):
    return fetch(f"{demo.url}/v1/demo/{action}", json.dumps({"host": host, "fault": fault}).encode(), headers)


def findings(demo):
    return {(each["host"], each["check"]) for each in demo.json("/v1/findings")["findings"]}


def leaves_nothing(demo, stop):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    children = psutil.Process(demo.process.pid).children(recursive=True)
    commands = (each.cmdline() for each in children)
    folders = {Path(words[3]).parent.parent for words in commands if "nvml_worker" in str(words[:3])}
    assert (len(children) > 32, [folder.exists() for folder in folders]) == (True, [True])
    stop()
    demo.process.wait(60)
    until(lambda: not any(map(alive, children)))
    assert not folders.pop().exists()


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with running_demo(tmp_path_factory.mktemp("demo")) as running:
        yield running
        leaves_nothing(running, lambda: os.killpg(running.process.pid, signal.SIGINT))  # as a terminal does
        assert (running.process.returncode, "Traceback" in running.log.read_text()) == (0, False)


def test_it_starts_healthy_with_jobs_room_and_a_mig_node(demo):
    machines = [host["machine"] for host in demo.json("/v1/demo")["hosts"]]
    assert (len(machines), machines.count("h100-mig"), findings(demo)) == (16, 1, set())
    assert {0, 4, 8} <= {host["free_gpus"] for host in demo.json("/v1/scores")["hosts"]}
    assert len(json.loads(demo.post("/v1/placements", {"gpus": 32}).body)["hosts"]) == 4


def test_the_fabrics_targets_are_its_ids(demo):
    graph = demo.json("/v1/topology")
    targets = {
        each for f in demo.json("/v1/demo")["faults"] if f["scope"] == "fabric" for each in f["targets"]
    }
    assert len(targets) == 20 + 128 + 16
    assert targets <= {part["id"] for part in (*graph["nodes"], *graph["edges"])}


def test_a_dead_leaf_takes_its_ports_down_and_healing_clears_even_a_latched_fault(demo):
    faults = [
        ("switch-down:leaf-su1-r0", None),
        ("remap-failed:gpu2", "gpu01"),
        ("sxid-fatal:nvswitch1", "gpu02"),
    ]
    assert [post(demo, "inject", *each).status for each in faults] == [200] * 3
    expected = {(None, "switch_down"), ("gpu01", "gpu_remap_failed"), ("gpu02", "nvswitch_sxid_critical")}
    until(lambda: findings(demo) == expected | {(f"gpu{number:02}", "port_down") for number in range(9, 17)})
    for each in demo.json("/v1/demo")["active"]:
        post(demo, "heal", each["fault"], each["host"])
    until(lambda: not findings(demo))
    assert demo.json("/v1/demo")["active"] == []


@pytest.mark.parametrize(
    ("fault", "host", "headers", "status"),
    [
        ("gpu-lost", "gpu01", {"Content-Type": "text/plain"}, 415),
        ("gpu-lost", "gpu01", JSON | {"Host": "127.0.0.1.example.org"}, 403),
        ("gpu-lost", None, JSON, 400),
        ("gpu-lost", "gpu99", JSON, 400),
        ("gpu-lost:gpu9", "gpu01", JSON, 400),
        ("cluster-down", None, JSON, 400),
        ("switch-down:nowhere", None, JSON, 400),
    ],
)
def test_a_bad_request_breaks_nothing(demo, fault, host, headers, status):
    assert post(demo, "inject", fault, host, headers).status == status
    assert demo.json("/v1/demo")["active"] == []


def test_it_listens_on_loopback_only():
    result = railwatch("demo", "--listen=:0")
    assert (result.returncode, "not on loopback" in result.stderr) == (2, True)


def test_a_kill_leaves_nothing_even_with_prometheus_and_a_hung_driver(tmp_path):
    for name in ("prometheus", "prometheus-alertmanager"):
        needs.program(name)
    with running_demo(tmp_path, "--monitoring") as demo:
        post(demo, "inject", "gpu-hang", "gpu03")
        manager = re.search(r"Alertmanager: (\S+)", demo.log.read_text())[1]
        until(lambda: b"RailwatchGpuHung" in fetch(f"{manager}api/v2/alerts").body)
        leaves_nothing(demo, demo.process.kill)
