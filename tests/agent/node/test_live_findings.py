"""Synthetic findings on an agent that was started with --drills."""

import http.client
import json
from contextlib import closing

import msgspec
import pytest

from railwatch.agent.cluster.schedulers.policy import fault_of
from railwatch.agent.health.finding import Report
from support.agents import railwatch, simulated_agent
from support.waiting import until

TOKEN = "0123456789abcdef-secret"
LOST = {"check": "gpu_lost", "component": "gpu3", "seconds": 600}


@pytest.fixture(scope="module")
def drilled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drilled")
    (folder / "token").write_text(f"\ufeff{TOKEN}\r\n")
    flags = "--drills", f"--drill-token-file={folder / 'token'}", "--log-level=debug"
    with simulated_agent(folder, "dgx-h100", *flags, load="busy") as agent:
        until(lambda: report(agent).status == "ok")
        yield agent


@pytest.fixture
def agent(drilled):
    yield drilled
    assert send(drilled, "DELETE")[0] == 200
    assert TOKEN not in drilled.log.read_text()


def send(agent, method, body=None, token=TOKEN):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    with closing(http.client.HTTPConnection(agent.address, timeout=60)) as connection:
        connection.request(method, "/v1/drills/one", json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def report(agent):
    return msgspec.json.decode(agent.get("/v1/findings").body, type=Report)


def gpu3(agent):
    return next(each for each in agent.json("/v1/topology")["nodes"] if each["id"] == "gpu3")["state"]


def test_an_advisory_drill_is_labelled_and_keeps_no_job_away(agent):
    assert send(agent, "PUT", LOST)[0] == 200
    (finding,) = report(agent).findings
    assert (finding.drill, finding.severity, finding.workloads) == ("advisory", "critical", ("slurm:768",))
    assert finding.summary.startswith("DRILL")
    for name in ("railwatch_finding", "railwatch_finding_info"):
        assert [each.labels["drill"] for each in agent.scrape().select(name)] == ["advisory"]
    assert (fault_of([finding]), gpu3(agent)) == (None, "degraded")
    assert agent.command("check").returncode == 0


def test_an_enforced_drill_counts_as_real_but_is_never_stored(agent):
    send(agent, "PUT", LOST | {"enforce": True})
    assert "DRILL" in fault_of(report(agent).findings).reason
    assert gpu3(agent) == "failed"
    assert agent.command("check", "--fail-on=critical").returncode == 2
    assert agent.command("accept", "gpu0", "--reason=none").returncode == 0  # which writes the state file
    assert "gpu_lost" not in (agent.state_dir / "state.json").read_text()


def test_a_drill_ends_by_itself(agent):
    assert json.loads(send(agent, "PUT", LOST | {"seconds": 0.2, "enforce": True})[1])["drill"] == "enforced"
    until(lambda: not report(agent).findings)
    assert (report(agent).status, gpu3(agent)) == ("ok", "up")


def test_a_real_fault_displaces_its_drill(agent):
    send(agent, "PUT", LOST)
    agent.simulation.inject("gpu-lost:gpu3")
    until(lambda: [each.drill for each in report(agent).findings] == [None])
    send(agent, "DELETE")
    agent.simulation.reboot()
    until(lambda: report(agent).status == "ok")


@pytest.mark.parametrize("token", [None, TOKEN[:-1], TOKEN + "x", "é" * 20])
@pytest.mark.parametrize("method", ["PUT", "DELETE"])
def test_nothing_is_done_without_the_token(agent, method, token):
    assert send(agent, method, LOST, token)[0] == 401
    assert not report(agent).findings


@pytest.mark.parametrize("change", [{"check": "gpu_gone"}, {"component": "gpu9"}, {"seconds": 3601}])
def test_a_bad_request_names_its_field(agent, change):
    status, body = send(agent, "PUT", LOST | change)
    assert (status, next(iter(change)) in body) == (400, True)


def test_without_drills_there_is_no_route(tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    with simulated_agent(tmp_path, "roce-l40s", f"--drill-token-file={tmp_path / 'token'}") as agent:
        assert send(agent, "PUT", LOST)[0] == 404


@pytest.mark.parametrize(
    ("token", "error"), [(None, "needs --drill-token-file"), ("tiny-secret", "16 to 512")]
)
def test_drills_need_a_proper_token(tmp_path, token, error):
    (tmp_path / "token").write_text(token or "")
    flags = [f"--drill-token-file={tmp_path / 'token'}"] if token else []
    result = railwatch("agent", "--simulate=roce-l40s", "--listen=127.0.0.1:0", "--drills", *flags)
    assert (result.returncode, error in result.stderr, "tiny-secret" in result.stderr) == (2, True, False)
