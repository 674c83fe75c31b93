"""The cluster service with real kube-apiserver and kube-scheduler, under the shipped service account."""

import contextlib
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from railwatch.agent.health.finding import Severity
from railwatch.agent.health.maintenance import Maintenance
from support.agents import railwatch, simulated_agent
from support.clusters import finding, report_of, running_cluster, stand_ins
from support.fleets import Fleet
from support.kubernetes import NAMESPACE, api_server, free_ports, write_kubeconfig
from support.schedulers import ODD_SWITCHES, ODD_WORDS, fabric_flag, odd_fabric_flag
from support.waiting import until

TAINT, LEAF = "railwatch.io/fault", "railwatch.io/leaf"
LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/railwatch"
SLICES = f"/apis/discovery.k8s.io/v1/namespaces/{NAMESPACE}/endpointslices"
ALL = [f"--kubernetes-publish={what}" for what in ("labels", "condition", "events", "taint")]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kubernetes")) as running:
        yield running


@pytest.fixture
def kube(server):
    server.clear()
    return server


@pytest.fixture
def fleet():
    return Fleet(12, per_leaf=4)


@pytest.fixture
def agents(fleet):
    with stand_ins(fleet) as running:
        yield running


@pytest.fixture
def nodes(kube, fleet):
    for name in fleet.names:
        kube.add_node(name)


@pytest.fixture
def service(kube, fleet, agents, tmp_path):
    @contextlib.contextmanager
    def start(*flags, name="cluster", fabric=True, kubeconfig=kube.kubeconfig):
        flags = [
            agents.flag,
            f"--kubeconfig={kubeconfig}",
            "--readmit-after=0s",
            "--agent-timeout=4s",
            *flags,
        ]
        with running_cluster(tmp_path / name, *flags, *[fabric_flag(tmp_path, fleet)] * fabric) as cluster:
            until(lambda: metric(cluster, "up"))
            yield cluster
        assert "Traceback" not in cluster.log.read_text()

    return start


def metric(cluster, name, **labels):
    return cluster.scrape().value(f"railwatch_scheduler_{name}", scheduler="kubernetes", **labels)


def scores(cluster):
    return {each["host"]: each["score"] for each in cluster.json("/v1/scores")["hosts"]}


def refused(cluster, names):
    answer = json.loads(cluster.post("/v1/kubernetes/filter", {"Pod": {}, "NodeNames": names}).body)
    return set(answer["FailedAndUnresolvableNodes"])


def run_job(kube, name, pods, **annotations):
    """All pods at once, as a controller makes them. Returns their nodes."""
    for rank in range(pods):
        kube.add_pod(f"{name}-{rank}", labels={"batch.kubernetes.io/job-name": name}, annotations=annotations)
    return sorted(kube.node_of(f"{name}-{rank}") for rank in range(pods))


def why_pending(kube, pod):
    return until(lambda: kube.pod(pod)["status"].get("conditions"))[0]["message"]


def taints_of(node):
    return {taint["key"] for taint in node["spec"].get("taints", ())}


def tainted(kube):
    return {name for name, node in kube.nodes().items() if TAINT in taints_of(node)}


def condition_of(kube, name):
    return next((c for c in kube.node(name)["status"]["conditions"] if c["type"] == "RailwatchFault"), {})


def labels(kube, key=LEAF):
    return {name: node["metadata"].get("labels", {}).get(key) for name, node in kube.nodes().items()}


def told(kube, name):
    return sorted(event["reason"] for event in kube.events() if event["involvedObject"]["name"] == name)


@pytest.mark.parametrize("names_only", [True, False])
def test_a_job_lands_in_one_leaf_group_avoids_a_degraded_rail_and_returns(
    kube, fleet, agents, service, names_only
):
    suffix = "" if names_only else ".example.org"  # and the agents go by short names
    groups = [[host + suffix for host in group] for group in fleet.groups]
    for group in groups:
        for name in group:
            kube.add_node(name)
    with service() as cluster, kube.scheduler(cluster.url, nodeCacheCapable=names_only):
        assert sorted(run_job(kube, name, 4) for name in "abc") == groups

        kube.delete_pods()
        agents.refresh(fleet.slow_cable("gpu001", rail=2) + fleet.slow_cable("gpu006", rail=5))
        until(lambda: max(scores(cluster)[host] for host in ("gpu001", "gpu006")) < 90)
        assert run_job(kube, "d", 4) == groups[2]
        rest = run_job(kube, "e", 3) + run_job(kube, "f", 3)
        assert sorted(rest) == sorted({*groups[0], *groups[1]} - {f"gpu001{suffix}", f"gpu006{suffix}"})
        assert run_job(kube, "g", 1)[0] in (f"gpu001{suffix}", f"gpu006{suffix}")  # it is still eligible

        kube.delete_pods()
        agents["gpu001"].report(finding("port_slow", "cable:mlx5_4/1", summary="mlx5_4 runs at 1x"))
        until(lambda: refused(cluster, groups[0]))
        assert f"gpu001{suffix}" not in run_job(kube, "h", 11)
        kube.add_pod("last")
        assert f"railwatch: gpu001{suffix}: port_slow: mlx5_4 runs at 1x" in why_pending(kube, "last")

        kube.delete_pods()
        agents["gpu001"].report()
        agents.refresh(fleet.heal())
        until(lambda: min(scores(cluster).values()) == 100 and not refused(cluster, groups[0]))
        assert sorted(run_job(kube, name, 4) for name in "ijk") == groups


def test_a_pod_joins_the_hosts_that_its_job_had_before_the_service_started(kube, fleet, nodes, service):
    job = {"labels": {"example.org/run": "r7"}, "annotations": {"railwatch.io/bandwidth": "200Gb/s"}}
    kube.add_pod("first", spec={"nodeName": "gpu009"}, **job)
    kube.add_pod("launcher", gpus=0, spec={"nodeName": "gpu000"}, **job)
    with service("--kubernetes-job-label=example.org/run") as cluster, kube.scheduler(cluster.url):
        (declared,) = until(lambda: cluster.json("/v1/jobs")["jobs"])
        assert (declared["name"], declared["hosts"], declared["bandwidth"]) == (
            "default/r7",
            ["gpu009"],
            25e9,
        )
        kube.add_pod("second", **job)
        assert kube.node_of("second") in fleet.groups[2]
        assert set(run_job(kube, "near", 2, **{"railwatch.io/near": "gpu006"})) < set(fleet.groups[1])
        kube.delete_pods()
        until(lambda: not cluster.json("/v1/jobs")["jobs"])


def test_a_stranger_cannot_draw_a_job_to_a_node(kube, fleet, nodes, service):
    def ask(verb, pod, names):
        return json.loads(cluster.post(f"/v1/kubernetes/{verb}", {"Pod": pod, "NodeNames": names}).body)

    def best():
        return [each["Host"] for each in ask("prioritize", pods["next"], fleet.names) if each["Score"] == 10]

    for name, job in (("first", "a"), ("next", "a"), ("strangers", "b")):
        kube.add_pod(name, labels={"job-name": job})
    pods = {name: kube.pod(name) for name in ("first", "next", "strangers")}
    with service() as cluster:
        for uid in ("made-up", pods["strangers"]["metadata"]["uid"]):
            ask("filter", pods["first"] | {"metadata": pods["first"]["metadata"] | {"uid": uid}}, ["gpu009"])
        assert best() == fleet.groups[0]
        until(lambda: ask("filter", pods["first"], ["gpu009"]) and best() == fleet.groups[2])


def test_cordons_and_the_gpu_operators_work_are_maintenance(kube, fleet, nodes, agents, service):
    def planned():
        return cluster.scrape().select("railwatch_cluster_host_maintenance")

    def in_maintenance(**expected):
        until(lambda: {each.labels["host"]: each.labels["source"] for each in planned()} == expected)

    def upgrade(state, *names):
        kube.kubectl("label", "--overwrite", "node", *names, f"nvidia.com/gpu-driver-upgrade-state={state}")

    kube.kubectl("cordon", "gpu000")
    agents["gpu000"].stop()  # it was switched off before the service started
    agents["gpu011"].report(finding())
    with service("--kubernetes-publish=taint", fabric=False) as cluster:
        upgrade("upgrade-required", *fleet.names)
        upgrade("pod-restart-required", "gpu001")
        kube.kubectl("cordon", "gpu001")
        kube.kubectl("label", "node", "gpu002", "nvidia.com/gpu.deploy.client=paused-for-mig-change")
        until(lambda: tainted(kube) == {"gpu011"})
        in_maintenance(gpu000="kubernetes", gpu001="gpu-operator", gpu002="gpu-operator")
        answer = json.loads(cluster.post("/v1/placements", {"gpus": 64}).body)
        assert sorted(each["host"] for each in answer["hosts"]) == fleet.names[3:11]

        upgrade("upgrade-failed", "gpu001")  # a fault, though the Operator's cordon stays
        kube.kubectl("uncordon", "gpu000")
        kube.kubectl("label", "--overwrite", "node", "gpu002", "nvidia.com/gpu.deploy.client=true")
        in_maintenance()

        work = Maintenance("new fans", 1.8e9, 4e9)
        agents["gpu005"].serve(findings=replace(report_of(fleet.graph("gpu005")), maintenance=work))
        until(lambda: refused(cluster, fleet.names) == {"gpu005", "gpu011"})


def test_the_taint_lets_the_drivers_daemon_set_onto_a_node_that_lacks_its_driver(
    kube, nodes, agents, service
):
    def effects():
        return [taint["effect"] for taint in kube.node("gpu003")["spec"].get("taints", ())]

    def driver_nodes():
        pods = kube.request("GET", "/api/v1/namespaces/default/pods?labelSelector=app=driver")["items"]
        return {pod["spec"].get("nodeName") for pod in pods}

    # The GPU Operator's one toleration.
    spec = {
        "containers": [{"name": "driver", "image": "none"}],
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
    }
    template = {"metadata": {"labels": {"app": "driver"}}, "spec": spec}
    driver = {"selector": {"matchLabels": {"app": "driver"}}, "template": template}
    agents["gpu003"].report(finding())
    with (
        service("--kubernetes-publish=taint") as cluster,
        kube.scheduler(cluster.url),
        kube.controllers("daemonset"),
    ):
        until(lambda: effects() == ["NoSchedule"])
        path = "/apis/apps/v1/namespaces/default/daemonsets"
        kube.request("POST", path, {"metadata": {"name": "driver"}, "spec": driver})
        until(lambda: len(driver_nodes() - {None}) == 11)
        assert "gpu003" not in driver_nodes()

        agents["gpu003"].report(finding("driver_not_loaded", "node"))  # after the reboot
        until(lambda: "gpu003" in driver_nodes())
        assert (refused(cluster, ["gpu003"]), metric(cluster, "excluded_nodes")) == ({"gpu003"}, 1)
        agents["gpu003"].report(finding())
        until(lambda: effects() == ["NoSchedule"])
        agents["gpu003"].report()
        until(lambda: not effects())


def test_without_the_api_of_device_taints_the_node_is_tainted(kube, nodes, agents, service):
    agents["gpu003"].report(finding())
    with service("--kubernetes-publish=device-taints") as cluster:
        until(lambda: told(kube, "gpu003") == ["CriticalFinding", "Tainted"])
    assert tainted(kube) == {"gpu003"}
    assert "serves no DeviceTaintRules" in " ".join(event["message"] for event in kube.events())
    assert cluster.log.read_text().count("serves no DeviceTaintRules, so whole nodes are tainted") == 1


def test_a_node_that_waits_for_verify_is_labelled_unless_a_person_has_it(
    kube, fleet, agents, service, tmp_path
):
    def due():
        return labels(kube, "railwatch.io/verify")["real"]

    def verify(command):
        flags = (f"--state-dir={agent.state_dir}", f"--command={command}")
        return railwatch("verify", *flags).returncode

    for name in ("real", "gpu000"):
        kube.add_node(name)
    flags = ("--interval=1s", "--threshold=boot_grace=0s")
    with (
        simulated_agent(
            tmp_path / "agent", "dgx-h100", *flags, faults=["gpu-lost:gpu3"], hostname="real", load="idle"
        ) as agent,
        service(
            f"--agents={agent.url}",
            "--kubernetes-publish=verify",
            "--kubernetes-publish=condition",
            "--require-verify",
            fabric=False,
        ),
    ):
        until(lambda: tainted(kube))
        kube.kubectl("cordon", "real")
        agent.simulation.heal("gpu-lost:gpu3")
        until(lambda: condition_of(kube, "real")["reason"] == "AwaitingVerify")
        assert (condition_of(kube, "real")["status"], due()) == ("False", None)
        kube.kubectl("uncordon", "real")
        until(due)

        assert verify("false") == 2
        until(lambda: not due() and {"AwaitingVerify", "VerifyFailed"} <= set(told(kube, "real")))
        assert tainted(kube) == {"real"}
        kube.kubectl("label", "node", "real", "railwatch.io/verify=again")
        kube.kubectl("cordon", "real")
        assert (due(), verify("true")) == ("again", 0)
        until(lambda: not tainted(kube) and not due())
        assert kube.node("real")["spec"]["unschedulable"]


def test_cleanup_removes_what_was_published_and_nothing_else(kube, nodes, agents, service):
    def states():
        return {
            name: (node["metadata"].get("labels"), node["spec"], node["status"]["conditions"])
            for name, node in kube.nodes().items()
        }

    kube.kubectl("taint", "node", "gpu003", "example.org/team=a:NoSchedule")
    kube.kubectl("label", "node", "gpu003", "railwatch.io/own=a")
    before = states()
    agents["gpu003"].report(finding())
    with service(*ALL):
        until(lambda: tainted(kube) and all(labels(kube).values()))
    published, flag = states(), f"--kubeconfig={kube.admin_kubeconfig}"
    assert "remove the taint of gpu003" in railwatch("cleanup", flag, "--dry-run").stdout
    assert states() == published
    assert railwatch("cleanup", flag).returncode == 0
    assert states() == before


def test_a_node_with_seven_of_its_eight_gpus_is_not_offered(kube, tmp_path):
    """https://github.com/NVIDIA/aicr/issues/1858, with a device plugin that still counts eight."""
    flags = ("--expect-gpus=8", "--interval=1s", "--threshold=boot_grace=0s")
    with (
        simulated_agent(
            tmp_path / "agent", "dgx-h100", *flags, faults=["gpu-missing:gpu3"], hostname="short"
        ) as agent,
        stand_ins(Fleet(1)) as others,
        running_cluster(
            tmp_path, others.flag, f"--agents={agent.url}", f"--kubeconfig={kube.kubeconfig}"
        ) as cluster,
        kube.scheduler(cluster.url),
    ):
        kube.add_node("short")
        kube.add_node("gpu000")
        until(lambda: metric(cluster, "up") and refused(cluster, ["short"]))
        assert run_job(kube, "nightly", 1) == ["gpu000"]
        kube.add_pod("next")
        assert "railwatch: short: gpu_missing: " in why_pending(kube, "next")


def test_pods_are_scheduled_while_the_service_is_down(kube):
    kube.add_node("gpu000")
    with kube.scheduler(f"http://127.0.0.1:{free_ports(1)[0]}"):
        assert run_job(kube, "a", 1) == ["gpu000"]


def test_a_fault_is_published_kept_through_silence_and_withdrawn(kube, nodes, agents, service):
    theirs = {
        "key": "example.org/team",
        "value": "a",
        "effect": "NoExecute",
        "timeAdded": "2026-01-01T00:00:00Z",
    }
    kube.request("PATCH", "/api/v1/nodes/gpu003", {"spec": {"taints": [theirs]}})
    with service(*ALL):
        until(lambda: condition_of(kube, "gpu003").get("status") == "False")
        agents["gpu004"].report(finding("port_errors", severity=Severity.WARNING))
        agents["gpu003"].report(finding(summary=ODD_WORDS))
        until(lambda: told(kube, "gpu003") == ["CriticalFinding", "Tainted"])
        assert kube.node("gpu003")["spec"]["taints"] == [theirs, {"key": TAINT, "effect": "NoSchedule"}]
        condition = condition_of(kube, "gpu003")
        assert (condition["status"], condition["reason"]) == ("True", "GpuLost")
        assert condition["message"].startswith('gpu_lost: a "quote", $(touch pwned)')
        assert "Ready" in {each["type"] for each in kube.node("gpu003")["status"]["conditions"]}
        assert "CriticalFinding" in kube.kubectl("describe", "node", "gpu003")

    with service(*ALL, name="restarted") as cluster:
        until(lambda: metric(cluster, "writes_total", action="events", result="ok") == 2)
        agents["gpu003"].stop()
        until(lambda: condition_of(kube, "gpu003")["status"] == "Unknown")
        assert tainted(kube) == {"gpu003"}

        agents["gpu003"].report()
        agents["gpu003"].start()
        until(lambda: condition_of(kube, "gpu003")["status"] == "False" and not tainted(kube))
        assert kube.node("gpu003")["spec"]["taints"] == [theirs]
        assert told(kube, "gpu003") == ["CriticalFinding", "FindingCleared", "Tainted"]
        assert told(kube, "gpu004") == []


def test_a_finding_on_every_node_excludes_only_a_share_of_the_gpu_nodes(kube, fleet, nodes, agents, service):
    for number in range(30):
        kube.add_node(f"cpu{number}", gpus=0)
    with service(*ALL, "--max-excluded=25%") as cluster:
        for host in fleet.names[-2:]:
            agents[host].report(finding(since=2e9))
        until(lambda: len(tainted(kube)) == 2)
        for host in fleet.names[:-2]:
            agents[host].report(finding())
        until(lambda: metric(cluster, "held_back_nodes") == 9 and len(tainted(kube)) == 3)
        first = tainted(kube)
        assert first > set(fleet.names[-2:])
        assert refused(cluster, fleet.names) == first

    for name in first:  # as a remediation tool would
        kube.request("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": True}})
    with service(*ALL, "--max-excluded=25%", name="restarted") as cluster:
        until(lambda: metric(cluster, "writes_total", action="events", result="ok") == 24)
        assert tainted(kube) == first
        assert "ExclusionCapReached" in told(kube, min({*fleet.names} - first))
        agents["gpu011"].report()
        kube.request("PATCH", "/api/v1/nodes/gpu011", {"spec": {"unschedulable": False}})
        until(lambda: "gpu011" not in (now := tainted(kube)) and len(now) == 3)


def test_the_taints_of_a_concurrent_writer_survive(kube, nodes, agents, service):
    def add_taint(number):
        path, taint = "/api/v1/nodes/gpu003", {"key": f"example.org/t{number}", "effect": "NoSchedule"}
        kube.request("PATCH", path, [{"op": "add", "path": "/spec/taints/-", "value": taint}])
        return taint["key"]

    kube.request(
        "PATCH", "/api/v1/nodes/gpu003", {"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}}
    )
    theirs = {"a"}
    with service("--kubernetes-publish=taint"), ThreadPoolExecutor(2) as pool:
        for faulty in (True, False) * 2:
            writes = pool.map(add_taint, range(len(theirs), len(theirs) + 30))
            agents["gpu003"].report(*[finding()] * faulty)
            theirs.update(writes)
            until(lambda faulty=faulty: bool(tainted(kube)) == faulty)
            assert taints_of(kube.node("gpu003")) - {TAINT} == theirs


def test_only_the_holder_of_the_lease_writes_and_every_replica_answers(kube, fleet, nodes, agents, service):
    def writes(cluster):
        return metric(cluster, "writes_total", action="taint", result="ok")

    flags = ("--kubernetes-publish=taint", "--kubernetes-lease-duration=4s", "--max-excluded=50%")
    with service(*flags, name="first") as first:
        until(lambda: metric(first, "writer"))
        with service(*flags, name="second") as second:
            agents["gpu003"].report(finding())
            until(lambda: writes(first) and refused(second, fleet.names) == tainted(kube) == {"gpu003"})
            assert (metric(second, "writer"), writes(second)) == (0, 0)

            first.process.send_signal(signal.SIGSTOP)
            try:
                agents["gpu004"].report(finding())
                until(lambda: tainted(kube) == {"gpu003", "gpu004"})
            finally:
                first.process.send_signal(signal.SIGCONT)
            agents["gpu005"].report(finding())
            until(lambda: writes(second) == 2 and len(refused(first, fleet.names)) == 3)
            assert writes(first) == 1
        until(lambda: metric(first, "writer"))
    assert "holderIdentity" not in kube.request("GET", LEASE)["spec"]


def test_killing_the_replica_that_writes_loses_nothing(kube, fleet, nodes, agents, service):
    def answers(cluster):
        hosts = [each for each in cluster.json("/v1/topology")["nodes"] if each["kind"] == "host"]
        leaves = {each["name"]: each["levels"]["leaf"] for each in hosts}
        return leaves, cluster.json("/v1/jobs")["jobs"], "gpu003" in refused(cluster, fleet.names)

    for host in fleet.groups[1]:  # a name that no replica would come up with
        kube.request("PATCH", f"/api/v1/nodes/{host}", {"metadata": {"labels": {LEAF: "row-b"}}})
    job = {"labels": {"job-name": "r7"}, "annotations": {"railwatch.io/bandwidth": "200Gb/s"}}
    kube.add_pod("r7-0", spec={"nodeName": "gpu009"}, **job)
    for host in ("gpu003", "gpu005"):
        agents[host].report(finding())
    flags = (*ALL, "--kubernetes-lease-duration=4s", "--max-excluded=50%")
    with service(*flags, name="first") as first:
        until(lambda: told(kube, "gpu003") == told(kube, "gpu005") == ["CriticalFinding", "Tainted"])
        until(lambda: all(labels(kube).values()))
        published, before = labels(kube), answers(first)
        assert before == (published, [before[1][0] | {"name": "default/r7", "hosts": ["gpu009"]}], True)
        with service(*flags, name="second") as second:
            until(lambda: answers(second) == before and metric(second, "excluded_nodes") == 2)
            holder = kube.request("GET", LEASE)["spec"]["holderIdentity"]
            first.process.kill()
            agents["gpu004"].report(finding())  # while nobody writes, one node breaks and one is mended
            agents["gpu005"].report()

            def taken_over():
                assert answers(second) == before
                now = tainted(kube)
                assert "gpu003" in now
                return now == {"gpu003", "gpu004"}

            until(taken_over)
            assert kube.request("GET", LEASE)["spec"]["holderIdentity"] != holder
            until(lambda: told(kube, "gpu004") == ["CriticalFinding", "Tainted"])
            until(lambda: told(kube, "gpu005") == ["CriticalFinding", "FindingCleared", "Tainted"])
            assert (told(kube, "gpu003"), labels(kube)) == (["CriticalFinding", "Tainted"], published)
            with service(*flags, name="replacement") as replacement:
                until(lambda: answers(replacement) == before)


def test_labels_keep_their_names_through_a_restart_and_a_lost_scan(kube, fleet, nodes, agents, service):
    key = "example.org/su"
    flags = ("--kubernetes-publish=labels", f"--kubernetes-label=leaf={key}")
    for host in fleet.groups[1][:3]:
        kube.request("PATCH", f"/api/v1/nodes/{host}", {"metadata": {"labels": {key: "row-b", "own": "1"}}})
    with service(*flags):
        until(lambda: all(labels(kube, key).values()))
    published = {name: node["metadata"]["labels"] for name, node in kube.nodes().items()}
    assert [{published[host][key] for host in group} for group in fleet.groups] == [
        {"leaf-gpu000"},
        {"row-b"},
        {"leaf-gpu008"},
    ]
    assert set(published["gpu004"]) == {
        key,
        "own",
        "railwatch.io/fabric",
        "railwatch.io/spine",
        "railwatch.io/nvlink",
    }

    agents["gpu000"].stop()
    agents.add("late", Fleet(13).graph("gpu012"))
    kube.add_node("gpu012")
    with service(*flags, name="restarted", fabric=False):
        until(lambda: labels(kube, key)["gpu012"])
    assert {name: kube.node(name)["metadata"]["labels"] for name in fleet.names} == published


def test_odd_switch_and_host_names_make_valid_labels(kube, tmp_path):
    hosts = ["GPU-A", "gpu.example.org", "x" * 57, "007", "1e3", "gpu_1", "a/../b", "é", "gpu[1-2]"]
    hosts += [f"n{number}" for number in range(len(ODD_SWITCHES) - len(hosts))]
    names = ["gpu-a", "gpu", "x" * 57 + ".y" * 98, "007", "1e3", *hosts[9:]]
    for hosts_now in (hosts, hosts[::-1]):  # so that each odd switch has a node that Kubernetes can name
        kube.clear()
        for name in names:
            kube.add_node(name)
        flags = (odd_fabric_flag(tmp_path, hosts_now), f"--kubeconfig={kube.kubeconfig}", *ALL)
        with running_cluster(tmp_path, *flags) as cluster:
            until(lambda: all(labels(kube).values()))
            assert len(set(labels(kube).values())) == len(names)
            assert metric(cluster, "writes_total", action="labels", result="failed") == 0


def test_a_dry_run_says_everything_and_changes_nothing(kube, fleet, nodes, agents, service):
    before = kube.nodes()
    dry = [f"--dry-run={what}" for what in ("filter", "labels", "condition", "events", "taint")]
    agents["gpu003"].report(finding())
    with service(*ALL, *dry) as cluster:
        until(lambda: metric(cluster, "pending_changes", action="taint"))
        pending = cluster.scrape().by("action", "railwatch_scheduler_pending_changes")
        assert pending == {"filter": 1, "labels": 12, "condition": 12, "events": 1, "taint": 1}
        assert refused(cluster, fleet.names) == set()
    assert cluster.log.read_text().count("dry run: would taint gpu003: gpu_lost") == 1
    assert (kube.nodes(), kube.events()) == (before, [])
    assert kube.request("GET", LEASE, check=False)["code"] == 404


def test_a_missing_permission_stops_only_what_needs_it(kube, nodes, agents, service):
    binding = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/railwatch-condition"
    subjects = kube.request("GET", binding)["subjects"]
    kube.request("PATCH", binding, {"subjects": []})
    try:
        with service(*ALL) as cluster:
            until(lambda: all(labels(kube).values()))
            agents["gpu003"].report(finding())
            until(lambda: tainted(kube))
            assert metric(cluster, "writes_total", action="condition", result="failed") >= 12
        assert cluster.log.read_text().count('cannot patch resource "nodes/status"') == 1
    finally:
        kube.request("PATCH", binding, {"subjects": subjects})


def test_agents_are_found_behind_a_service_ready_or_not(kube, agents, tmp_path):
    def add_slice(host, ready, service="agents"):
        endpoint = {
            "addresses": ["127.0.0.1"],
            "nodeName": f"{host}.example.org",
            "conditions": {"ready": ready},
        }
        document = {
            "metadata": {"name": host, "labels": {"kubernetes.io/service-name": service}},
            "addressType": "FQDN",  # the one type that may name this machine
            "endpoints": [endpoint],
            "ports": [{"name": "http", "port": int(agents[host].url.rpartition(":")[2])}],
        }
        kube.request("POST", SLICES, document)

    def known():
        return {each["host"] for each in cluster.json("/v1/scores")["hosts"] if each["known"]}

    add_slice("gpu000", ready=True)
    add_slice("gpu001", ready=False)
    add_slice("gpu002", ready=True, service="other")
    flags = (f"--kubeconfig={kube.kubeconfig}", "--kubernetes-agents=agents", "--agent-timeout=4s")
    with running_cluster(tmp_path, *flags) as cluster:
        assert known() == {"gpu000", "gpu001"}
        add_slice("gpu003", ready=True)
        kube.request("DELETE", f"{SLICES}/gpu000")
        until(lambda: known() == {"gpu001", "gpu003"})


def test_an_api_server_that_hangs_affects_nothing_else(kube, fleet, nodes, agents, service):
    with service(*ALL, "--kubernetes-lease-duration=2s") as cluster:
        until(lambda: all(labels(kube).values()))
        with kube.frozen():
            until(lambda: metric(cluster, "writer") == 0)
            agents["gpu003"].report(finding())
            until(lambda: refused(cluster, fleet.names) == {"gpu003"})
            assert cluster.post("/v1/placements", {"gpus": 32}).status == cluster.get("/readyz").status == 200
        until(lambda: tainted(kube) == {"gpu003"})


def test_with_no_api_server_the_cap_is_still_reported(fleet, agents, tmp_path):
    with running_cluster(tmp_path, agents.flag) as cluster:
        assert (metric(cluster, "up"), metric(cluster, "nodes")) == (None, None)
        assert refused(cluster, fleet.names) == set()
        for host in fleet.groups[0]:
            agents[host].report(finding())
        until(lambda: metric(cluster, "held_back_nodes") == 3)


def test_an_api_server_that_is_down_affects_nothing_else(fleet, agents, tmp_path):
    kubeconfig = write_kubeconfig(tmp_path / "config", f"https://127.0.0.1:{free_ports(1)[0]}", "s3cret")
    flags = (agents.flag, f"--kubeconfig={kubeconfig}", "--kubernetes-agents=agents", *ALL)
    with running_cluster(tmp_path, *flags) as cluster:
        agents["gpu003"].report(finding())
        until(lambda: refused(cluster, fleet.names) == {"gpu003"})
        assert cluster.post("/v1/placements", {"gpus": 8}).status == 200
        assert metric(cluster, "up") == 0
    log = cluster.log.read_text()
    assert log.count("cannot follow nodes") == 1
    assert "Traceback" not in log
    assert "s3cret" not in log
    assert cluster.process.returncode == 0
