"""The whole agent process keeps giving right answers through what a bad day on a node brings."""

import contextlib
import gzip
import http.client
import mmap
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from railwatch.agent.health.node.stored import decode
from railwatch.agent.simulator.simulation import Simulation
from railwatch.collectors.common.clock import Clock
from support import needs
from support.agents import command_for, refreshing, running_agent, simulated_agent
from support.otlp import http_receiver
from support.scrapes import Scrape
from support.waiting import until

MACHINE, ALL_UP = "roce-l40s", dict.fromkeys("0123", 1)
FAST = "--interval=300ms"
MIB, HOUR = 1 << 20, 3600


def peak_memory(agent):
    status = Path(f"/proc/{agent.process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def findings(agent):
    return {(each["check"], each["component"]): each for each in agent.json("/v1/findings")["findings"]}


def xids(agent, gpu, code):
    return agent.scrape().value("railwatch_gpu_xid_errors_total", gpu=str(gpu), xid=str(code)) or 0


def assert_well(agent):
    """It answers, and notices what happens next."""
    until(lambda: agent.scrape().by("gpu", "railwatch_gpu_up") == ALL_UP)
    before = xids(agent, 0, 43)
    agent.simulation.inject("xid-43:gpu0")
    until(lambda: xids(agent, 0, 43) == before + 1)
    assert "Traceback" not in agent.log.read_text()


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with simulated_agent(tmp_path_factory.mktemp("endurance"), MACHINE, FAST, load="busy") as agent:
        yield agent


def test_a_hundred_scrapers_at_once_each_get_whole_answers(agent):
    together = threading.Barrier(100)

    def scrape(number):
        headers = {"Accept": "application/openmetrics-text"} if number % 2 else {}
        headers |= {"Accept-Encoding": "gzip"} if number % 3 else {}
        with contextlib.closing(http.client.HTTPConnection(agent.address, timeout=60)) as connection:
            connection.connect()
            bodies = set()
            for _ in range(3):
                together.wait(60)
                connection.request("GET", "/metrics", headers=headers)
                response = connection.getresponse()
                body = gzip.decompress(response.read()) if number % 3 else response.read()
                assert (response.status, body.endswith(b"# EOF\n")) == (200, bool(number % 2))
                bodies.add(body)
            return bodies

    with ThreadPoolExecutor(100) as pool:
        bodies = set().union(*pool.map(scrape, range(100)))
    for body in bodies:
        assert Scrape(body.decode()).by("gpu", "railwatch_gpu_up") == ALL_UP
    assert_well(agent)


def test_stalled_clients_hold_up_nobody_and_leave_nothing_behind(agent):
    stalls = [
        b"",
        b"GET /metrics HTTP/1.1\r\nHost: x\r\nAccep",
        b'POST /v1/placements HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n{"gp',
        b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n" * 500,  # some 40 MB of answers, none of them read
    ]
    host, port = agent.address.rsplit(":", 1)
    before = peak_memory(agent)
    with contextlib.ExitStack() as stack:
        for request in stalls * 15:
            client = stack.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.connect((host, int(port)))
            client.sendall(request)
        assert_well(agent)
        assert agent.post("/v1/placements", {"gpus": 1}).status == 409  # a job has them all
        assert peak_memory(agent) - before < 30 * MIB
    process = psutil.Process(agent.process.pid)
    until(lambda: [each.status for each in process.net_connections("tcp")] == [psutil.CONN_LISTEN])


def test_while_a_killed_worker_is_replaced_the_rest_is_served_and_no_xid_is_lost(agent):
    (worker,) = psutil.Process(agent.process.pid).children()
    worker.kill()
    agent.simulation.inject("xid-45:gpu2")

    def replaced():
        scrape = agent.scrape()
        assert set(scrape.by("device", "railwatch_infiniband_up").values()) == {1}
        assert not scrape.select("railwatch_finding", severity="critical")
        restarts = scrape.value("railwatch_gpu_worker_restarts_total")
        return restarts == 1 and scrape.by("gpu", "railwatch_gpu_up") == ALL_UP

    until(replaced)
    assert_well(agent)
    assert xids(agent, 2, 45) == 1
    until(lambda: len(psutil.Process(agent.process.pid).children()) == 1)


def test_an_xid_storm_is_counted_exactly_in_little_memory_while_all_is_served(tmp_path):
    lines = 800_000
    with simulated_agent(tmp_path, MACHINE, "--interval=1s", load="busy") as agent:
        address = agent.simulation.machine.gpus[3].path[-1].removesuffix(".0")
        uptime = round(float((agent.simulation.procfs_root / "uptime").read_text().split()[0]) * 1e6)
        before, counts = peak_memory(agent), []
        with agent.simulation.kernel_log.open("a") as log:
            log.writelines(
                f"4,{n},{uptime + n},-;NVRM: Xid (PCI:{address}): 95, pid={n}, name=job{n}, Uncontained\n"
                for n in range(lines)
            )

        def caught_up():
            assert agent.get("/healthz").status == 200
            scrape = agent.scrape()
            assert scrape.by("gpu", "railwatch_gpu_up").keys() == ALL_UP.keys()
            counts.append(scrape.value("railwatch_gpu_xid_errors_total", gpu="3", xid="95") or 0)
            return counts[-1] >= lines

        until(caught_up, timeout=240)
        assert counts == sorted(counts)
        assert any(0 < count < lines for count in counts), "no scrape was answered in the midst of it"
        assert_well(agent)
        assert xids(agent, 3, 95) == lines
        assert list(findings(agent)) == [("gpu_ecc_uncorrectable", "gpu3")]
        assert peak_memory(agent) - before < 10 * MIB


def on_a_full_disk(folder, command):
    """The command in a mount namespace of its own, where `folder` is a tmpfs that `filler` fills."""
    unshare = [needs.program("unshare"), "--user", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a mount namespace")
    folder.mkdir()
    script = 'mount -t tmpfs -o size=256k tmpfs "$0" && head -c 256k /dev/zero > "$0/filler" && exec "$@"'
    return [*unshare, "sh", "-c", script, folder, *command]


def test_it_starts_on_a_full_disk_keeps_the_old_state_whole_and_catches_up(tmp_path):
    with Simulation(MACHINE, tmp_path / "machine", load="busy") as simulation, refreshing(simulation, 1):
        command = on_a_full_disk(tmp_path / "state", command_for(simulation))
        with running_agent(tmp_path, FAST, command=command) as agent:
            agent.simulation = simulation
            disk = agent.state_dir = Path(f"/proc/{agent.process.pid}/root{agent.state_dir}")
            state, filler = disk / "state.json", disk / "filler"

            def logged(words):
                return agent.log.read_text().count(words)

            until(lambda: logged("No space left on device"))
            assert_well(agent)
            assert (logged("No space left on device"), state.exists()) == (1, False)
            filler.unlink()
            until(lambda: state.exists() and "GPU-" in state.read_text())

            def fill_again():
                with contextlib.suppress(OSError), filler.open("ab", buffering=0) as file:
                    while file.write(bytes(4096)):
                        pass

            fill_again()
            old = state.read_bytes()
            simulation.inject("xid-62:gpu1")
            until(lambda: ("gpu_xid_critical", "gpu1") in findings(agent))
            until(lambda: logged("No space left on device") == 2)
            assert_well(agent)
            assert (state.read_bytes(), decode(old).latches) == (old, ())
            assert logged("No space left on device") == 2

            filler.unlink()
            until(lambda: logged("is being written again") == 2)
            assert [latch.code for latch in decode(state.read_bytes()).latches] == ["62"]
            until(lambda: not list(disk.glob(".state.json.*")))


@pytest.fixture
def stepped_clock(tmp_path):
    """A clock with a `step`, and an `env` that makes a process share it. The machine's own is left alone."""
    source, library = needs.REPOSITORY / "tests/support/stepped_clock.c", tmp_path / "stepped_clock.so"
    subprocess.run([needs.program("gcc"), "-shared", "-fPIC", "-o", library, source], check=True)
    (path := tmp_path / "step").write_bytes(bytes(8))
    with path.open("r+b") as file:
        step = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")
    clock = Clock()
    clock.step, clock.wall = step, lambda: time.time() + step[0]
    clock.env = {"LD_PRELOAD": str(library), "STEPPED_CLOCK": str(path)}
    return clock


def test_a_clock_that_jumps_both_ways_changes_no_age_count_or_rate(tmp_path, stepped_clock):
    clock, key = stepped_clock, ("gpu_xid_critical", "gpu1")
    with (
        http_receiver() as otlp,
        simulated_agent(
            tmp_path,
            MACHINE,
            FAST,
            f"--otlp-endpoint={otlp.url}",
            "--otlp-interval=300ms",
            env=clock.env,
            clock=clock,
            refresh=0.1,
            load="busy",
        ) as agent,
    ):
        agent.simulation.inject("xid-62:gpu1")
        since = until(lambda: findings(agent).get(key))["since"]

        def pushed_now():
            metrics = otlp.metrics[-1].resource_metrics[0].scope_metrics[0].metrics
            point = next(
                metric.sum.data_points[0] for metric in metrics if metric.name == "railwatch_gpu_xid_errors"
            )
            uptime = (point.time_unix_nano - point.start_time_unix_nano) / 1e9
            return abs(point.time_unix_nano / 1e9 - clock.wall()) < 600 and abs(uptime - 5 * HOUR) < 600

        for count, step in enumerate((30 * HOUR, -7 * HOUR), 2):
            clock.step[0] = step
            agent.simulation.inject("xid-62:gpu1")
            until(lambda: otlp.metrics and pushed_now())
            until(lambda count=count: xids(agent, 1, 62) >= count)
            assert_well(agent)
            scrape = agent.scrape()
            assert scrape.value("railwatch_gpu_xid_errors_total", gpu="1", xid="62") == count
            assert max(scrape.by("collector", "railwatch_collector_age_seconds").values()) < 600
            assert list(findings(agent)) == [key]
            assert findings(agent)[key]["since"] == pytest.approx(since + step, abs=0.1)
            assert 0 < agent.json("/v1/load")["seconds"] < 600
