"""`accept`, `maintenance`, `readmit`, `check` and `status`, against real agents and a cluster service."""

import contextlib
import io
import json
import os
import re
import shutil
import signal
import subprocess
from typing import NamedTuple

import pytest

from railwatch.agent.cli import main
from support.agents import RAILWATCH, fetch, railwatch, running_agent
from support.clusters import running_cluster
from support.needs import REPOSITORY
from support.waiting import until

MACHINE = ("--simulate=roce-l40s", "--interval=1s")
SLOW, CABLE = "--fault=ib-slow:mlx5_0", "cable:mlx5_0/1"
PEOPLE, AGENTS = "token-for-the-people", "token-for-the-agents"
WORK = ("--reason=new cables", "--for=1h")


class Result(NamedTuple):
    status: int
    text: str


def run(*arguments):
    """In this process, which saves a second for each."""
    output = io.TextIOWrapper(io.BytesIO(), write_through=True)
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        status = main.exit_status(lambda: main.railwatch(list(map(str, arguments)), standalone_mode=False))
    return Result(status, output.buffer.getvalue().decode())


@pytest.fixture(autouse=True)
def logging_left_alone(monkeypatch):
    monkeypatch.setattr("railwatch.agent.cli.options.start_logging", lambda *_, **__: None)


def token_file(folder, token):
    (path := folder / token).write_text(f"{token}\n")
    return path


def cluster_of(folder, *agents, writes=True):
    flags = [f"--admin-token-file={token_file(folder, PEOPLE)}", "--agent-timeout=10s"]
    flags += [f"--agent-admin-token-file={token_file(folder, AGENTS)}"] * writes
    return running_cluster(folder / "cluster", *flags, f"--agents={','.join(each.url for each in agents)}")


def agent_of(folder, name, *flags):
    token = f"--admin-token-file={token_file(folder, AGENTS)}"
    return running_agent(folder / name, *MACHINE, f"--node-name={name}", token, *flags)


def hosts(cluster):
    return {each["host"]: each for each in cluster.json("/v1/hosts")["hosts"]}


def in_maintenance(service, metric="railwatch_cluster_host_maintenance"):
    return len(service.scrape().select(metric))


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with (
        agent_of(folder, "gpu001") as well,
        agent_of(folder, "gpu002", SLOW) as slow,
        cluster_of(folder, well, slow) as cluster,
    ):
        until(lambda: [each["status"] for each in hosts(cluster).values()] == ["ok", "critical"])
        cluster.well, cluster.slow = well, slow
        cluster.read = (f"--cluster={cluster.url}",)
        cluster.write = (*cluster.read, f"--admin-token-file={folder / PEOPLE}")
        yield cluster


@pytest.mark.parametrize(
    ("named", "status", "start"),
    [
        ([], 2, "CRITICAL: port_slow: gpu002 mlx5_0/1 runs at"),
        (["gpu[001-002]"], 2, "CRITICAL: port_slow"),
        (["gpu001"], 0, "OK: no findings"),
        (["gpu001", "gpu007"], 3, "UNKNOWN: the health of gpu007 is unknown"),
        (["gpu[1-"], 3, "railwatch: "),
        ([""], 3, "railwatch: the list of hosts is empty"),
    ],
)
def test_check_answers_for_the_fleet_or_some_of_it(fleet, named, status, start):
    result = run("check", *fleet.read, *named)
    assert (result.status, result.text[: len(start)]) == (status, start)


def test_status_shows_one_host_as_on_the_node_and_many_in_a_row_each(fleet):
    there = json.loads(run("status", "--format=json", *fleet.read, "gpu002").text)
    here = json.loads(run("status", "--format=json", "--state-dir", fleet.slow.state_dir).text)
    assert [there[part] for part in ("host", "findings", "ports")] == [
        here[p] for p in ("host", "findings", "ports")
    ]
    rows = [line.split()[:3] for line in run("status", *fleet.read).text.splitlines()]
    assert ["gpu002", "critical", "port_slow"] in rows


def test_an_acceptance_shows_everywhere_and_is_undone(fleet):
    def score():
        return next(each["score"] for each in fleet.json("/v1/scores")["hosts"] if each["host"] == "gpu002")

    result = run("accept", "--all", "--reason=ticket 4711", *fleet.write, "gpu[001-003]")
    assert result == (
        1,
        f"gpu001: nothing to accept\ngpu002: accepted port_slow on {CABLE}\n"
        "gpu003: FAILED: the cluster service knows no such host\n",
    )
    until(lambda: hosts(fleet)["gpu002"]["status"] == "ok")
    assert 0 < score() < 100
    assert fleet.slow.scrape().value("railwatch_accepted_fault", check="port_slow", component=CABLE) == 1
    local = ("--state-dir", fleet.slow.state_dir)
    for command in (["accept", "--list"], ["status"], ["check"]):
        assert "(ticket 4711)" in run(*command, *local).text
        assert "(ticket 4711)" in run(*command, *fleet.read, "gpu002").text
    assert run("accept", "--undo", CABLE, *local) == (
        0,
        f"gpu002: no longer accepted: port_slow on {CABLE}\n",
    )
    assert run("check", *local).status == 2
    until(lambda: hosts(fleet)["gpu002"]["status"] == "critical")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["accept"], "or give --all"),
        (["accept", "--all"], "--reason"),
        (["accept", "--all", "--reason= "], "1 to 200 characters"),
        (["accept", "--all", CABLE, "--reason=x"], "a list of hosts needs --cluster"),
        (["accept", "cable:mlx5_0", "--reason=x"], f"did you mean '{CABLE}'"),
        (["maintenance", "start", "--reason=x"], "--for"),
        (["maintenance", "start", "--reason=x", "--for=2"], "with its unit"),
        (["maintenance", "start", *WORK, "gpu001"], "a list of hosts needs --cluster"),
    ],
)
def test_a_careless_command_changes_nothing(fleet, arguments, complaint):
    result = run(*arguments, "--state-dir", fleet.slow.state_dir)
    assert (result.status, complaint in result.text) == (2, True)
    report = fleet.slow.json("/v1/findings")
    assert (report["accepted"], report["maintenance"]) == ([], None)


def test_a_change_takes_the_services_own_token(fleet, tmp_path):
    body = json.dumps({"hosts": ["gpu001"], "reason": "x", "seconds": 60}).encode()
    for service, others in ((fleet, AGENTS), (fleet.well, PEOPLE)):
        for headers in ({}, {"Railwatch-Admin-Token": others}):
            assert fetch(f"{service.url}/v1/admin/start-maintenance", body, headers).status == 401
    elsewhere = fetch(f"{fleet.slow.url}/v1/admin/start-maintenance", body, {"Railwatch-Admin-Token": AGENTS})
    assert elsewhere.status == 400
    assert "needs --admin-token-file" in run("maintenance", "start", *WORK, *fleet.read, "gpu001").text
    assert "name the hosts" in run("maintenance", "start", *WORK, *fleet.write).text
    assert in_maintenance(fleet) == 0
    same = token_file(tmp_path, PEOPLE)
    flags = (f"--admin-token-file={same}", f"--agent-admin-token-file={same}", f"--state-dir={tmp_path}")
    refused = railwatch("cluster", "--listen=127.0.0.1:0", f"--agents={fleet.well.url}", *flags)
    assert "every node could then use" in refused.stderr


def test_a_host_in_maintenance_keeps_its_findings_and_is_not_placed_on(fleet):
    def offered():
        """A simulated node is busy, so only the reason tells."""
        return b"in maintenance" not in fleet.post("/v1/placements", {"gpus": 1, "among": ["gpu001"]}).body

    assert offered()
    assert run("maintenance", "start", *WORK, *fleet.write, "gpu[001-002]").status == 0
    assert (offered(), in_maintenance(fleet), in_maintenance(fleet.well, "railwatch_maintenance")) == (
        False,
        2,
        1,
    )
    assert run("maintenance", "list", *fleet.read).text.count("new cables") == 2
    assert "(in maintenance)" in run("check", *fleet.read, "gpu002").text.splitlines()[0]
    assert run("maintenance", "end", "--state-dir", fleet.well.state_dir) == (
        0,
        "gpu001: maintenance has ended\n",
    )
    until(offered)
    assert run("maintenance", "start", "--reason=nearly done", "--for=1s", *fleet.write, "gpu002").status == 0
    until(lambda: in_maintenance(fleet) + in_maintenance(fleet.slow, "railwatch_maintenance") == 0)


def test_the_guides_commands_run_as_written(fleet, tmp_path):
    page = (REPOSITORY / "docs/maintenance.md").read_text()
    blocks = [block for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL) if "export" not in block]
    # `check` finds the slow cable, as it is meant to.
    lines = (
        re.sub(r"(.* check --cluster .*)", r"\1 || test $? = 2", line)
        for line in "".join(blocks).splitlines()
    )
    script = "\n".join(['set -e; railwatch() { $COMMAND "$@"; }', *lines])
    environ = {
        "COMMAND": " ".join(RAILWATCH),
        "CLUSTER": fleet.url,
        "RAILWATCH_ADMIN_TOKEN_FILE": fleet.write[1].partition("=")[2],
        "RAILWATCH_STATE_DIR": str(fleet.well.state_dir),
    }
    result = subprocess.run(
        ["bash", "-c", script], cwd=tmp_path, env=os.environ | environ, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr, result.stdout.count("maintenance has ended")) == (0, "", 3)
    assert run("accept", "--undo", "--all", *fleet.write, "gpu002").text.count("no longer accepted") == 1
    until(lambda: hosts(fleet)["gpu002"]["status"] == "critical")


def test_a_readmission_says_that_a_fault_still_stands(fleet):
    code, text = run("readmit", "--reason=too early", *fleet.write, "gpu002")
    assert (code, "it is still critical: " in text) == (0, True)


def test_a_readmission_is_recorded_by_the_agent_and_copied(fleet):
    assert run("readmit", "--reason=new cable", *fleet.write, "gpu001") == (0, "gpu001: readmitted\n")
    for service in (fleet, fleet.well):
        assert [each["reason"] for each in service.json("/v1/incidents?host=gpu001")["releases"]] == [
            "new cable"
        ]


@pytest.mark.parametrize(
    ("query", "found"),
    [("severity=critical", 1), ("severity=warning", 0), ("check=port_down", 0), ("workload=nobody", 0)],
)
def test_findings_are_filtered(fleet, query, found):
    assert [len(each.json(f"/v1/findings?{query}")["findings"]) for each in (fleet, fleet.slow)] == [
        found
    ] * 2


def test_the_api_refuses_an_unknown_query_parameter_and_scrapes_and_probes_ignore_it(fleet):
    for service in (fleet, fleet.slow):
        for path, methods in service.json("/openapi.json")["paths"].items():
            url = f"{service.url}{path.replace('{host}', 'gpu001')}?colour=red"
            for method in methods.keys() & {"get", "post"} if re.match("/v1/(?!changes)", path) else ():
                answer = fetch(url, b"{}" if method == "post" else None)
                assert (path, answer.status, b"parameter 'colour'" in answer.body) == (path, 400, True)
        for path in ("/metrics", "/healthz", "/readyz"):
            assert (path, service.get(f"{path}?colour=red").status) == (path, 200)
        for query in ("severity=bad", "workload=", "check=a&check=b"):
            assert service.get(f"/v1/findings?{query}").status == 400


def test_maintenance_reaches_a_node_that_was_off_and_outlasts_every_restart(tmp_path):
    def change(*arguments):
        token = f"--admin-token-file={tmp_path / PEOPLE}"
        return run("maintenance", *arguments, f"--cluster={cluster.url}", token, "gpu001")

    with contextlib.ExitStack() as power:
        agent = power.enter_context(agent_of(tmp_path, "gpu001"))
        again = f"--listen={agent.address}"
        with cluster_of(tmp_path, agent) as cluster:
            power.close()
            until(lambda: not hosts(cluster)["gpu001"]["fresh"])
            result = change("start", *WORK)
            assert (result.status, "as its agent is silent" in result.text) == (0, True)
            cluster.process.kill()
    with cluster_of(tmp_path, agent) as cluster:
        assert in_maintenance(cluster) == 1
        with agent_of(tmp_path, "gpu001", again) as agent:
            until(lambda: in_maintenance(agent, "railwatch_maintenance"))
        until(lambda: not hosts(cluster)["gpu001"]["fresh"])
    with cluster_of(tmp_path, agent, writes=False) as cluster:
        assert (in_maintenance(cluster), change("end").status, in_maintenance(cluster)) == (1, 0, 0)
        # Without the agents' token, the agent's own word stands once it is back.
        with agent_of(tmp_path, "gpu001", again) as agent:
            assert agent.json("/v1/findings")["maintenance"]["reason"] == "new cables"
            until(lambda: in_maintenance(cluster))
            assert change("end").status == 1


def test_an_agent_takes_its_folder_from_a_predecessor_and_again_after_losing_it(tmp_path):
    def accepted():
        return [each["reason"] for each in second.json("/v1/findings")["accepted"]]

    with contextlib.ExitStack() as stack:
        first = stack.enter_context(running_agent(tmp_path / "first", *MACHINE, SLOW))
        local = ("--state-dir", first.state_dir)
        second = stack.enter_context(running_agent(tmp_path / "second", *MACHINE, SLOW, *local))
        assert run("accept", CABLE, "--reason=told the first", *local).status == 0
        first.process.terminate()
        until(lambda: accepted() == ["told the first"])

        second.process.send_signal(signal.SIGSTOP)  # so that it cannot take the folder back in time
        try:
            shutil.rmtree(first.state_dir)
            refused = railwatch("accept", "--undo", "--all", MACHINE[0], SLOW, *local)
        finally:
            second.process.send_signal(signal.SIGCONT)
        assert refused.returncode == 1
        assert "nothing was changed: an agent is running" in refused.stderr
        until(lambda: (first.state_dir / "control.sock").exists())
        assert "told the first" in (first.state_dir / "state.json").read_text()
        assert (run("accept", "--undo", "--all", *local).status, accepted()) == (0, [])
