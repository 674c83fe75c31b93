"""User names, and what identifies a machine, leave it only when that is asked for."""

import gzip
import json

import pytest

from railwatch.agent.node.privacy import hidden_names
from support.agents import railwatch, simulated_agent
from support.credentials import Secrets
from support.nodes import settings_of
from support.scrapes import Scrape

TOKEN = "0123456789abcdef0123"
BUSY = "--simulate=roce-l40s"


def users(text):
    return {each.labels.get("workload_user") for each in Scrape(text).select("railwatch_workload_info")}


def test_an_open_agent_serves_job_ids_and_no_user(tmp_path):
    with simulated_agent(tmp_path, "roce-l40s", load="busy") as agent:
        assert users(agent.get("/metrics").body.decode()) == {None}
        assert all(each["id"].startswith("slurm:") for each in agent.json("/v1/workloads")["workloads"])
        assert b"workload_user" not in agent.get("/otlp/v1/metrics").body


def test_names_are_served_behind_a_credential_or_on_request(tmp_path):
    (token := tmp_path / "token").write_text(TOKEN)
    behind = railwatch("metrics", BUSY, env={"RAILWATCH_BEARER_TOKEN_FILE": str(token)}).stdout
    assert None not in users(behind) == users(railwatch("metrics", BUSY, "--user-names").stdout) != set()


@pytest.mark.parametrize(("with_users", "hidden"), [(True, "user_id"), (False, "user")])
def test_tls_alone_is_no_credential(tmp_path, with_users, hidden):
    config = Secrets(tmp_path).web_config(users=with_users)
    assert hidden_names(settings_of(web_config_file=str(config))) == {hidden}


def test_a_capture_is_blanked_unless_asked_otherwise_and_its_replay_serves_no_user(tmp_path):
    path, named = tmp_path / "capture.json.gz", (BUSY, "--node-name=secret-host", "--user-names")
    railwatch("capture", path, *named[:2])
    assert b"secret-host" not in gzip.decompress(path.read_bytes())
    railwatch("capture", path, *named, "--no-blank")
    capture = json.loads(gzip.decompress(path.read_bytes()))
    assert capture["host"] == "secret-host"
    assert capture["outcomes"]["workloads"]["reading"]["workloads"][0]["user"]
    assert users(railwatch("metrics", "--replay", path).stdout) == {None}
