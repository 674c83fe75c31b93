import gzip
import json
import re
from pathlib import Path

import pytest

from railwatch.agent.metrics.model import collect
from railwatch.agent.metrics.node.changes import Shown
from railwatch.agent.metrics.node.sections import catalogue
from railwatch.agent.metrics.text import Renderer
from railwatch.agent.node.capture.document import read_capture, write_capture
from railwatch.agent.node.capture.privacy import blanked
from railwatch.agent.node.capture.record import record
from railwatch.agent.node.hardware import simulated
from railwatch.agent.node.node import _log as node_log
from railwatch.agent.simulator.machines import MACHINES
from railwatch.agent.simulator.simulation import Simulation
from railwatch.collectors.common.clock import Clock, ManualClock
from railwatch.collectors.common.errors import InputError
from support.agents import railwatch
from support.nodes import settings_of
from support.scrapes import Scrape

pytest_plugins = ["support.dcgm"]

FORMAT_1 = Path(__file__).with_name("capture-format-1.json.gz")


async def captured(folder, machine, faults=(), **flags):
    clock = ManualClock()
    with Simulation(
        machine, folder / "machine", clock=clock, hostname="secret-host", load="busy"
    ) as simulation:
        for fault in faults:
            simulation.inject(fault)
        capture, snapshot = await record(simulated(simulation, settings_of(**flags), clock))
    return capture, Renderer().render(collect(catalogue(settings_of(), Shown.NONZERO), snapshot)).decode()


def replayed(folder, capture):
    write_capture(folder / "capture.json.gz", capture)
    result = railwatch("metrics", "--replay", folder / "capture.json.gz")
    assert result.returncode == 0, result.stderr
    return result.stdout


def lines(text):
    return [line for line in text.splitlines() if not line.startswith("railwatch_collector_duration")]


async def test_a_slow_start_of_the_driver_is_waited_for_and_not_replayed(tmp_path, monkeypatch):
    with Simulation("roce-l40s", tmp_path / "machine") as simulation:
        simulation.inject("driver-hang")
        monkeypatch.setattr(node_log, "warning", lambda _: simulation.heal("driver-hang"))
        capture, _ = await record(simulated(simulation, settings_of(collector_timeout="3s"), Clock()))
    assert Scrape(replayed(tmp_path, capture)).by("gpu", "railwatch_gpu_up") == dict.fromkeys("0123", 1)


@pytest.mark.parametrize("machine", MACHINES)
async def test_a_capture_replays_to_the_same_metrics(tmp_path, machine):
    capture, live = await captured(tmp_path, machine)
    assert lines(replayed(tmp_path, capture)) == lines(live)


async def test_so_does_one_of_a_broken_machine_read_with_filters(tmp_path):
    faults = ["gpu-lost:gpu3", "xid-48:gpu1", "ib-down:mlx5_0", "ib-bad-counter:mlx5_3"]
    flags = {"infiniband_exclude": ["mlx5_4"], "disable_collector": ["numa"]}
    capture, live = await captured(tmp_path, "dgx-h100", faults, **flags)
    assert 'xid="48"} 1' in live
    assert lines(replayed(tmp_path, capture)) == lines(live)


@pytest.mark.parametrize("machine", ["h100-mig", "gb200", "roce-l40s"])
async def test_blanking_removes_every_identifier_and_no_series(tmp_path, machine):
    capture, live = await captured(tmp_path, machine, ["xid-79:gpu1"])
    secret_labels = ("uuid", "mig_uuid", "serial", "guid", "cluster_uuid", "host", "user")
    secrets = {s.labels[name] for s in Scrape(live).samples for name in secret_labels if name in s.labels}
    replay = replayed(tmp_path, blanked(capture))
    content = gzip.decompress((tmp_path / "capture.json.gz").read_bytes()).decode()
    assert not [path for path in capture.procfs.files if path.split("/")[0].isdigit()]
    assert len(secrets) > 10
    assert [secret for secret in secrets if secret in content or secret in content.replace(":", "")] == []
    assert sorted((s.name, s.value) for s in Scrape(replay).samples if "duration" not in s.name) == sorted(
        (s.name, s.value) for s in Scrape(live).samples if "duration" not in s.name
    )


def test_format_1_always_opens():
    """The file is never made again. It is of a simulated gb200 with gpu1 lost and mlx5_0 down."""
    scrape = Scrape(railwatch("metrics", "--replay", FORMAT_1).stdout)
    assert scrape.by("gpu", "railwatch_gpu_up") == {"0": 1, "1": 0, "2": 1, "3": 1}
    assert scrape.value("railwatch_infiniband_up", device="mlx5_0") == 0
    assert set(scrape.by("collector", "railwatch_collector_up").values()) == {1}
    answers = json.loads(gzip.decompress(FORMAT_1.read_bytes()))["nvml"]["reads"][0]["answers"]
    assert scrape.select("railwatch_gpu_up", gpu="0")[0].labels["uuid"] == answers["0"]["UUID"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: b"", "is damaged"),
        (lambda text: text[: len(text) // 2], "is damaged.*truncated"),
        (lambda text: gzip.compress(text)[:500], "cut short"),
        (lambda text: b"\x00\xff\xfe" * 10, "is damaged"),
        (lambda text: b'{"nodes": []}', "is not a railwatch capture"),
        (lambda text: re.sub(b'"schema": 1', b'"schema": 2', text, count=1), "needs a newer railwatch"),
        (lambda text: text.replace(b'"files"', b'"files": 3, "x"'), r"procfs\.files"),
    ],
)
def test_a_damaged_capture_is_named_with_its_cause(tmp_path, damage, message):
    (path := tmp_path / "bad.json").write_bytes(damage(gzip.decompress(FORMAT_1.read_bytes())))
    with pytest.raises(InputError, match=f"bad.json.*{message}"):
        read_capture(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_capture_that_passed_through_windows(tmp_path, encoding):
    text = gzip.decompress(FORMAT_1.read_bytes()).decode().replace("\n", "\r\n")
    (path := tmp_path / "capture.json").write_bytes(text.encode(encoding))
    assert read_capture(path) == read_capture(FORMAT_1)


async def test_dcgms_reading_is_replayed_and_blanked(tmp_path, dcgm_engine):
    clock = ManualClock()
    settings = settings_of(dcgm=dcgm_engine.address, dcgm_library=dcgm_engine.library)
    with Simulation("dgx-a100", tmp_path / "machine", clock=clock) as simulation:
        dcgm_engine.mirror(simulation)
        capture, snapshot = await record(simulated(simulation, settings, clock))
    live = Renderer().render(collect(catalogue(settings), snapshot)).decode()
    assert "railwatch_nvswitch_up" in live
    assert lines(replayed(tmp_path, capture)) == lines(live)
    assert len(lines(replayed(tmp_path, blanked(capture)))) == len(lines(live))
    content = gzip.decompress((tmp_path / "capture.json.gz").read_bytes()).decode()
    identities = [gpu.identity for gpu in snapshot.readings.dcgm.gpus.devices]
    assert [each for gpu in identities for each in (gpu.uuid, gpu.serial) if each and each in content] == []
