import gc
import os
import uuid
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

from railwatch.agent.node.hardware import allow_more_descriptors
from railwatch.agent.simulator.nvml import overlaps
from support import needs

allow_more_descriptors()  # agents that run inside the tests keep files open, as in a process of their own

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that lacks an outside program")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    lacks_program = report.skipped and not hasattr(report, "wasxfail") and not _lacks_captures(report)
    if lacks_program and item.config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"--no-skips: {report.longrepr[-1]}"
    return report


def _lacks_captures(report):
    return report.longrepr[-1].endswith(needs.NO_CAPTURES)


def pytest_terminal_summary(terminalreporter):
    skipped = filter(_lacks_captures, terminalreporter.stats.get("skipped", ()))
    if tests := Counter(report.nodeid.partition("[")[0] for report in skipped):
        terminalreporter.section(f"{tests.total()} tests did not run: {needs.NO_CAPTURES}")
        for name, count in sorted(tests.items()):
            terminalreporter.line(f"{count:4} {name}")


@pytest.fixture(autouse=True, scope="session")
def _no_settings_from_the_environment():
    for name in list(os.environ):
        if name.startswith(("RAILWATCH_", "OTEL_", "DCGM_")) or name == "NODE_NAME":
            del os.environ[name]


@pytest.fixture(autouse=True, scope="module")
def _state_folder_of_module(tmp_path_factory):
    """Where a cluster service keeps its state if it is given no folder. It makes the folder itself."""
    os.environ["STATE_DIRECTORY"] = str(tmp_path_factory.getbasetemp() / f"state-{uuid.uuid4()}")


@pytest.fixture(autouse=True)
def _state_folder_of_test(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path_factory.getbasetemp() / f"state-{uuid.uuid4()}"))


@pytest.fixture(scope="session", autouse=True)
def overlap_log(tmp_path_factory):
    """Named in the environment, so that the stand-in NVML finds it in every process that a test starts."""
    path = tmp_path_factory.mktemp("nvml") / "overlaps"
    os.environ[overlaps.LOG_VARIABLE] = str(path)
    return path


@pytest.fixture(autouse=True)
def _no_overlapping_nvml_calls(overlap_log):
    yield
    if overlap_log.exists():
        calls = sorted(set(overlap_log.read_text().split()))
        overlap_log.unlink()
        pytest.fail(f"made while another of their kind was in flight: {', '.join(calls)}")


@pytest.fixture(autouse=True)
def _close_files_of_earlier_agents():
    """An agent in this process keeps hundreds of files open until it is collected, which may be late."""
    if len(os.listdir("/proc/self/fd")) > 1500:
        gc.collect()
