"""Both services as processes, with credentials on and with the defaults."""

import json
import os
import re
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from openapi_spec_validator import validate

from railwatch.agent.cluster.api import ClusterApi
from railwatch.agent.cluster.cluster import Cluster
from railwatch.agent.node.api import NodeApi
from railwatch.agent.node.drills import DrillApi
from railwatch.agent.settings.cluster import ClusterSettings
from railwatch.agent.settings.node import Settings
from support import needs
from support.agents import logged, railwatch, started
from support.clusters import running_cluster, stand_ins
from support.credentials import (
    DRILL_TOKEN,
    MARKER,
    PASSWORD,
    TOKEN,
    USER,
    Secrets,
    basic,
    bearer,
    call,
    hashed,
    service,
)
from support.fleets import Fleet
from support.prometheus import listening_address, promtool, running_prometheus
from support.schedulers import fabric_flag
from support.waiting import until

REQUIRED = "RequireAndVerifyClientCert"
PROBES = {"/healthz", "/readyz"}
EXTENDER = {"/v1/kubernetes/filter", "/v1/kubernetes/prioritize"}
NODE = Mock(hardware=Mock(host="gpu000"))


def routes_of(name, secrets):
    if name == "cluster":
        return ClusterApi(Cluster(ClusterSettings())).routes
    settings = Settings(drill_token_file=secrets / "drill-token")
    return [
        *NodeApi(NODE, settings).routes,
        *DrillApi(Mock(hardware=Mock(settings=settings)), settings).routes,
    ]


def filled(path):
    return re.sub(r"\{\w+\}", "gpu000", path)


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secured")
    secrets = Secrets(folder)
    access = f"--web-config-file={secrets.web_config(REQUIRED)}", f"--bearer-token-file={secrets / 'token'}"
    both = *access, "--log-level=debug"
    node = "--simulate=dgx-h100", "--node-name=gpu000", f"--state-dir={folder / 'state'}"
    drills = "--drills", f"--drill-token-file={secrets / 'drill-token'}"
    client = f"--client-config-file={secrets.client_config()}"
    with service(folder / "agent.log", "agent", *both, *node, *drills) as agent:
        until(lambda: call(f"{agent}/readyz", secrets.context()).status == 200)
        agents = f"--agents={agent.removeprefix('https://')}"
        with service(folder / "cluster.log", "cluster", *both, agents, client) as cluster:
            until(lambda: call(f"{cluster}/readyz", secrets.context()).status == 200)

            def get(url):
                return call(url, secrets.context("client"), bearer())

            yield SimpleNamespace(agent=agent, cluster=cluster, secrets=secrets, client=client, get=get)
    for log in folder.glob("*.log"):
        assert not re.search(f"{MARKER}|Traceback", log.read_text())


@pytest.mark.parametrize("name", ["agent", "cluster"])
def test_every_route_but_the_probes_refuses_a_missing_or_wrong_credential(secured, name):
    secrets, url = secured.secrets, getattr(secured, name)
    anonymous, certified = secrets.context(), secrets.context("client")
    table = [(route.method, route.path) for route in routes_of(name, secrets)]
    assert {("GET", "/"), ("GET", "/static/{name}")} < set(table)
    attempts = (anonymous, {}), (anonymous, basic()), (certified, {}), (certified, bearer(f"wrong-{MARKER}"))
    for method, path in [*table, ("GET", "/nowhere"), ("HEAD", "/metrics"), ("POST", "/healthz")]:
        statuses = [call(url + filled(path), *attempt, method).status for attempt in attempts]
        if method == "GET" and path in PROBES:
            assert statuses == [200] * 4
        else:  # an extender's 400 is for the empty body
            assert statuses == [403, 403, *[400 if path in EXTENDER else 401] * 2], (method, path)
        if method == "GET":
            admitted = secured.get(url + filled(path) + ("?job=1" if path == "/v1/diagnosis" else ""))
            assert admitted.status in (200, 404), path
            assert MARKER.encode() not in admitted.body


def test_the_description_says_what_each_route_takes(secured):
    document = json.loads(secured.get(f"{secured.cluster}/openapi.json").body)
    validate(document)
    paths = document["paths"]
    ways = [{"certificate": [], "password": []}, {"certificate": [], "token": []}]
    assert paths["/metrics"]["get"]["security"] == ways
    assert {"401", "403"} < paths["/metrics"]["get"]["responses"].keys()
    assert paths["/v1/kubernetes/filter"]["post"]["security"] == [*ways, {"certificate": []}]
    assert "security" not in paths["/healthz"]["get"]


def test_the_cluster_service_follows_an_agent_by_its_address_and_the_certificates_name(secured):
    (agent,) = json.loads(secured.get(f"{secured.cluster}/v1/agents").body)["agents"]
    assert (agent["url"], agent["state"]) == (secured.agent, "up")
    assert json.loads(secured.get(f"{secured.cluster}/page/vitals?host=gpu000").body)


def test_it_says_why_an_agent_is_out_of_reach_and_takes_mended_credentials(secured, tmp_path):
    def detail():
        (agent,) = cluster.json("/v1/agents")["agents"]
        return agent["state"] if agent["state"] == "up" else agent.get("detail") or ""

    secrets = secured.secrets
    (tmp_path / "token").write_text("a-wrong-token")
    config = {"authorization": {"credentials_file": "token"}}
    path = tmp_path / "client.yml"
    path.write_text(json.dumps(config | {"tls_config": secrets.client_tls() | {"server_name": "other.test"}}))
    flags = f"--agents={secured.agent}", f"--client-config-file={path}", "--agent-timeout=4s"
    with running_cluster(tmp_path, *flags) as cluster:
        until(lambda: "its certificate is not trusted: Hostname mismatch" in detail())
        path.write_text(json.dumps(config | {"tls_config": secrets.client_tls()}))
        until(lambda: "answered 401; check --client-config-file" in detail())
        (tmp_path / "token").write_text(TOKEN)
        until(lambda: detail() == "up")


def test_commands_present_the_same_credentials(secured):
    address = secured.cluster.removeprefix("https://")
    placed = railwatch("place", "--gpus=8", f"--cluster={address}", secured.client)
    assert "1 host: busy" in placed.stderr  # the simulated node runs a job
    variable = {"RAILWATCH_CLIENT_CONFIG_FILE": str(secured.secrets / "client.yml")}
    assert "gpu000" in railwatch("fabric", f"--cluster={address}", "--format=json", env=variable).stdout
    assert "certificate is not trusted" in railwatch("fabric", f"--cluster={secured.cluster}").stderr


def test_a_prolog_needs_no_credential(secured):
    checked = railwatch("check", "--format=json", f"--state-dir={secured.secrets / 'state'}")
    assert (checked.returncode, json.loads(checked.stdout)["host"]) == (0, "gpu000")


def test_a_drill_takes_both_the_password_and_its_own_token(secured):
    url, context = f"{secured.agent}/v1/drills/none", secured.secrets.context("client")
    attempts = basic(), bearer(DRILL_TOKEN), basic() | {"Railwatch-Drill-Token": DRILL_TOKEN}
    assert [call(url, context, headers, "DELETE").status for headers in attempts] == [401, 401, 200]
    flags = f"--cluster={secured.cluster}", "--host=gpu000", f"--token-file={secured.secrets / 'drill-token'}"
    drilled = railwatch("chaos", "run", "live-page", *flags, secured.client, "--patience=5")
    assert drilled.returncode == 0, drilled.stdout + drilled.stderr


@pytest.mark.parametrize("name", ["agent", "cluster"])
def test_a_hundred_scrapers_are_answered_among_more_stalled_clients_than_there_is_room_for(secured, name):
    url, context = getattr(secured, name), secured.secrets.context("client")
    stalled = [socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) for _ in range(600)]
    with ThreadPoolExecutor(100) as scrapers:
        scrapes = list(scrapers.map(lambda _: call(f"{url}/metrics", context, basic()), range(100)))
    for each in stalled:
        each.close()
    assert all(scrape.status == 200 and b"\nrailwatch_" in scrape.body for scrape in scrapes)


def test_prometheus_scrapes_with_each_credential(secured, tmp_path):
    secrets, password = secured.secrets, {"basic_auth": {"username": USER, "password": PASSWORD}}
    jobs = {
        "password": password,
        "token": {"authorization": {"credentials_file": secrets / "token"}},
        "no secret": {},
        "no certificate": password | {"tls_config": secrets.client_tls(None)},
    }
    targets = [{"targets": [url.removeprefix("https://") for url in (secured.agent, secured.cluster)]}]
    common = {"scheme": "https", "static_configs": targets, "tls_config": secrets.client_tls()}
    configs = [common | {"job_name": name} | job for name, job in jobs.items()]
    with running_prometheus(tmp_path, [], scrape_configs=configs) as prometheus:

        def ups():
            return {each["metric"]["job"]: each["value"][1] for each in prometheus.query("sum by (job) (up)")}

        until(lambda: ups() == {"password": "2", "token": "2", "no secret": "0", "no certificate": "0"})


def test_node_exporter_and_the_drop_in_treat_one_file_alike(tmp_path):
    def answers(url):
        def answer(role, headers):
            try:
                response = call(f"{url}/metrics", secrets.context(role), headers)
            except OSError:  # it refuses a certificate in the handshake, and we on the route
                return 403
            return response.status if response.status != 200 else response.headers["X-Frame-Options"]

        offers = {}, basic(), basic(USER, "wrong"), basic("nobody"), basic("long", "x" * 72 + "ignored")
        return [answer(role, headers) for role in (None, "client") for headers in offers]

    secrets = Secrets(tmp_path)
    strict = {"min_version": "TLS13", "curve_preferences": ["CurveP256"]}
    config = secrets.web_config(
        REQUIRED,
        tls=strict,
        http_server_config={"http2": False, "headers": {"X-Frame-Options": "deny"}},
        basic_auth_users={USER: hashed(PASSWORD).replace("$2b$", "$2y$"), "long": hashed("x" * 72)},
    )
    assert promtool("check", "web-config", config).returncode == 0
    theirs = [needs.program("prometheus-node-exporter"), "--collector.disable-defaults"]
    theirs += ["--web.listen-address=127.0.0.1:0", f"--web.config.file={config}"]
    ours = [sys.executable, "-m", "railwatch.agent.cli.dcgm_exporter", "-a=127.0.0.1:0"]
    env = os.environ | {"RAILWATCH_SIMULATE": "dgx-h100", "DCGM_EXPORTER_WEB_CONFIG_FILE": str(config)}
    with started(theirs, tmp_path / "theirs") as exporter, started(ours, tmp_path / "ours", env=env) as agent:
        expected = answers(f"https://{listening_address(exporter, tmp_path / 'theirs')}")
        url = logged(agent, tmp_path / "ours", r"listening on (\S+)/")[1]
        assert answers(url) == expected
        assert call(f"{url}/health", secrets.context()).status == 200
    assert set(expected) == {403, 401, "deny"}


def test_by_default_no_route_changes_anything(tmp_path):
    def about(pod, names):
        metadata = {"namespace": "ml", "uid": pod, "labels": {"job-name": "train"}}
        spec = {"containers": [{"resources": {"limits": {"nvidia.com/gpu": "8"}}}]}
        return {"Pod": {"metadata": metadata, "spec": spec}, "NodeNames": names}

    def state(cluster):
        names = "jobs", "scores", "findings", "topology", "hosts", "incidents"
        documents = [cluster.get(f"/v1/{name}").body for name in names]
        return [*documents, cluster.post("/v1/kubernetes/prioritize", about("next", fleet.names)).body]

    def what_changes(*flags):
        changing = set()
        with running_cluster(tmp_path, agents.flag, fabric_flag(tmp_path, fleet), *flags) as cluster:
            for route in routes:
                before, body = state(cluster), json.dumps(bodies[route.path])
                answer = call(cluster.url + route.path.format(name="job"), None, {}, route.method, body)
                assert answer.status in (200, 403), answer.body
                changing |= {route.path} if state(cluster) != before else set()
        return changing

    fleet, secrets = Fleet(12, per_leaf=4), Secrets(tmp_path)
    bodies = {
        "/v1/placements": {"gpus": 16},
        "/v1/kubernetes/filter": about("first", ["gpu011"]),
        "/v1/kubernetes/prioritize": about("first", ["gpu005"]),
        "/v1/jobs": {"name": "job", "hosts": ["gpu000", "gpu011"]},
        "/v1/jobs/{name}": None,
    }
    admin = {
        "/v1/admin/accept": {"hosts": ["gpu001"], "component": None, "reason": "a"},
        "/v1/admin/undo-accept": {"hosts": ["gpu001"], "component": None},
        "/v1/admin/start-maintenance": {"hosts": ["gpu001"], "reason": "a", "seconds": 3600},
        "/v1/admin/end-maintenance": {"hosts": ["gpu002"]},
        "/v1/admin/readmit": {"hosts": ["gpu001"], "reason": "a"},
    }
    bodies |= admin
    routes = [route for route in routes_of("cluster", secrets) if route.method != "GET"]
    with stand_ins(fleet) as agents:
        assert what_changes() == set()
        changing = {route.path for route in routes if route.changes_state}
        assert what_changes("--accept-jobs") == changing - admin.keys()
    of_agent = [route for route in NodeApi(NODE, Settings()).routes if route.method != "GET"]
    assert [(route.path, route.changes_state) for route in of_agent] == [("/v1/placements", False)]


def test_otlp_credentials_stay_out_of_the_debug_log_the_documents_and_a_capture(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        env = {
            "RAILWATCH_SIMULATE": "dgx-h100",
            "RAILWATCH_OTLP_ENDPOINT": f"http://a:url-{MARKER}@127.0.0.1:{deaf.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_HEADERS": f"api-key=good-{MARKER},Authorization: Bearer malformed-{MARKER}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "1",
        }
        log, state = tmp_path / "agent.log", f"--state-dir={tmp_path / 'state'}"
        with service(log, "agent", "--log-level=debug", state, env=env) as url:
            until(lambda: "not being accepted" in log.read_text())
            routes = NodeApi(NODE, Settings()).routes
            outputs = [call(url + filled(route.path)).body.decode(errors="replace") for route in routes]
            outputs.append(railwatch("status", "--format=json", state).stdout)
        assert railwatch("capture", tmp_path / "capture.json", env=env).returncode == 0
    assert "Header format invalid" in log.read_text()
    assert MARKER not in "".join([*outputs, log.read_text(), (tmp_path / "capture.json").read_text()])
