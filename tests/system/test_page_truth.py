"""The page never shows the unknown as healthy, agrees with the findings, and leads to the fault."""

import re
import time

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from railwatch.agent.cluster.answers import HostUpdate
from railwatch.agent.cluster.view import SchedulerNode
from railwatch.agent.health.finding import AcceptedFault, Severity
from railwatch.agent.health.maintenance import Maintenance
from railwatch.agent.history.records import Incident
from railwatch.agent.settings.node import COLLECTORS
from railwatch.agent.topology.cluster.model import ScannedPort
from railwatch.agent.topology.cluster.read import read_fabric
from support.agents import railwatch, running_agent
from support.browser import part, search, visit
from support.clusters import allocations_of, finding, report_of, running_cluster, stand_ins
from support.fed_cluster import fed_cluster
from support.fleets import Fleet
from support.needs import shared
from support.topologies import simulated_graph

NOT_KNOWN = "\N{EN DASH}"


@pytest.fixture
def cluster():
    with fed_cluster(Fleet(8, per_leaf=4, spines=2)) as cluster:
        yield cluster


def test_a_host_without_gpus_says_what_is_missing(browser, tmp_path):
    off = [f"--disable-collector={name}" for name in COLLECTORS if name != "infiniband"]
    with (
        running_agent(tmp_path / "agent", f"--sysfs-root={tmp_path}", *off) as agent,
        visit(browser, agent.url + "/") as page,
    ):
        expect(page.locator("h1")).to_have_text("No GPU or HCA was found on this node")
        expect(page.locator("h1")).to_have_attribute("data-state", "unknown")
        expect(page.locator("#blind")).to_contain_text("Collector infiniband: absent")
        expect(page.locator("#jobs")).to_contain_text("Workloads are not known")
        expect(page.locator(".map")).to_have_count(0)


def test_a_refused_sign_in_is_a_sentence_and_an_agent_that_stops_is_named_by_its_host(browser, tmp_path):
    (tokens := tmp_path / "tokens").write_text("a-token-that-is-long-enough-to-pass")
    flags = f"--bearer-token-file={tokens}", "--threshold=collector_grace=1s"
    with stand_ins(Fleet(2)) as agents, running_cluster(tmp_path, agents.flag, *flags) as cluster:
        assert "error" in cluster.json("/")
        login = {"username": "me", "password": "wrong"}
        with visit(browser, cluster.url + "/", tolerated=["401"], http_credentials=login) as page:
            expect(page.locator("body")).to_contain_text("railwatch refused the sign-in.")

        agents["gpu001"].run_jobs("slurm:7")
        login["password"] = tokens.read_text()
        with visit(browser, cluster.url + "/#job=slurm:7", http_credentials=login) as page:
            status = page.locator("#details .status")
            expect(status).to_contain_text("Healthy")
            agents["gpu001"].stop()
            expect(status).to_contain_text("no current data from 1 host")
            expect(status).not_to_contain_class("up")
            expect(page.locator("#findings")).to_contain_text("gpu001the agent of gpu001 does not answer")
            expect(page.locator("main")).not_to_contain_text("127.0.0.1")


def test_what_is_not_known_is_neither_healthy_nor_none(browser, cluster):
    graph = cluster.fleet.graph("gpu002")
    unnamed = replace(allocations_of(graph), known=False, taken_gpus=(graph.gpus[0].uuid,))
    cluster.do(lambda fleet: fleet.update_host(HostUpdate("gpu002", {}, allocations=unnamed)))
    with visit(browser, cluster.url + "/#host=gpu002&select=gpu1", tolerated=["net::ERR_"]) as page:
        details = page.locator("#details")
        expect(part(page, "gpu0")).to_contain_text("in use")
        expect(part(page, "gpu1")).not_to_contain_text("free")
        expect(details).to_contain_text("Not known.")

        page.goto(f"{cluster.url}/#job=slurm:7")
        expect(page.locator("#jobs .section")).to_have_text("The workloads of 1 host are not known.")
        expect(page.locator(".figures dd").last).to_have_text("56")  # GPUs free, on the other seven hosts
        cluster.run_job("slurm:7", ["gpu001"])
        expect(details.locator(".status")).to_contain_text("Healthy")
        cluster.do(lambda fleet: fleet.silence("gpu001"))
        expect(details.locator(".status")).to_have_text("Unknownno current data from 1 host")

        page.goto(f"{cluster.url}/#host=gpu003&select=cable:mlx5_0/1")
        expect(page.locator("h1")).to_have_text("Nothing is wrong on this node")
        expect(part(page, "gpu1")).to_contain_text("free")
        cluster.stop()
        expect(page.locator("h1")).to_have_text("The current state is not known")
        expect(details.locator(".status")).to_have_text("Unknownlast known: up")
        expect(details).to_contain_text("cannot be read from the agent now")
        expect(part(page, "gpu1")).not_to_contain_text("free")
        expect(page.locator(".figures dd")).to_have_text([NOT_KNOWN] * 3)
        expect(page.locator("#jobs .section")).to_have_text("The current workloads are not known.")
        cluster.start()


def test_labels_agree_with_findings(browser, cluster):
    cluster.run_job("slurm:7", ["gpu001"])
    cluster.report(
        "gpu001",
        finding("gpu_missing", "node", expected=9),
        finding("nvlink_down", "nvlink:gpu6-nvswitch1", device="gpu6", workloads=("slurm:7",)),
    )
    with visit(browser, cluster.url + "/#host=gpu001&select=node") as page:
        status = page.locator("#details .status strong")
        expect(status).to_have_text("Critical")
        expect(part(page, "nvlink:gpu6-nvswitch1")).to_have_attribute("data-state", "critical")
        expect(page.locator(".figures dd").first).to_have_text("7/9")
        expect(page.locator("h1")).to_have_text("2 faults affect 1 job")

        cluster.run_job("slurm:8", ["gpu001"])
        for view in ("#host=gpu001", "#"):
            page.goto(f"{cluster.url}/{view}")
            expect(page.locator("h1")).to_have_text("2 faults, no running job affected")
            page.locator("#findings .chip", has_text="slurm:7 ended").click()
            expect(status).to_have_text("Ended")

        fleet = cluster.fleet
        uplink = fleet.uplinks(fleet.leaf(0, 2))[0]
        fleet.pull_uplink(uplink)
        cluster.change(fleet.pull_cable("gpu002", rail=0))
        cluster.report("gpu002", finding("port_down", "cable:mlx5_0/1", Severity.WARNING, device="mlx5_0"))
        cluster.run_job("slurm:9", ["gpu003", "gpu004"])
        page.goto(f"{cluster.url}/#select={uplink}")
        expect(status).to_have_text("Down (warning)")
        amber = page.locator("#findings .warning .ground").first.evaluate("at => getComputedStyle(at).fill")
        expect(part(page, uplink).locator(".ground")).to_have_css("fill", amber)
        expect(page.locator("#details .subject")).to_have_text("leaf-su0-r2/5 \N{EN DASH} spine-p0-0/5")
        expect(page.locator("main")).not_to_contain_text(re.compile("[0-9a-f]{16}"))
        page.goto(f"{cluster.url}/#host=gpu002")
        for name in ("cable:mlx5_0/1", "mlx5_0"):
            expect(part(page, name).locator(".ground")).to_have_css("fill", amber)


def test_a_jobs_findings_name_their_hosts_and_a_dead_leaf_shows_on_its_hosts(browser, cluster):
    fleet = cluster.fleet
    cluster.run_job("slurm:7", fleet.names[4:])
    for host in fleet.names[4:]:
        cluster.report(host, *(finding(component=f"gpu{gpu}", workloads=("slurm:7",)) for gpu in range(3)))
    with visit(browser, cluster.url + "/#job=slurm:7") as page:
        details = page.locator("#details")
        details.get_by_text("4 more").click()
        details.get_by_role("link", name="gpu007 gpu2").click()
        expect(part(page, "gpu2")).to_have_attribute("aria-current", "true")

        hurt = fleet.kill_switch(fleet.leaf(0, 0))
        cluster.report(
            "gpu001", finding("port_down", "cable:mlx5_0/1", device="mlx5_0", action="Replace it.")
        )
        cluster.change(hurt)
        page.goto(f"{cluster.url}/#host=gpu001&select=cable:mlx5_0/1")
        expect(details.locator(".check .name")).to_have_text(["switch_down"])
        expect(page.locator("#findings strong")).to_have_text(["leaf-su0-r0"])
        page.locator("#findings .what").click()
        expect(details.locator("h2")).to_have_text("Leaf switch")


def test_search_finds_ports_and_gpus_and_a_host_without_an_agent_shows_its_leaves(browser, cluster):
    fleet, name = cluster.fleet, "hall2-row14-rack07-compute-spine-00"
    scan = fleet.scan()
    leaf = scan.ports[0].switch
    ports = (
        ScannedPort("00000000000abc01", leaf, "40", "gpu099 mlx5_0"),
        ScannedPort("00000000000abc02", leaf, "41", "MT4129 ConnectX7 Mellanox Technologies"),
    )
    switches = tuple(
        replace(each, name=name) if each.name == "spine-p0-0" else each for each in scan.switches
    )
    scan = replace(scan, switches=switches, ports=(*scan.ports, *ports))
    cluster.do(lambda state: state.update_source("scan", scan))
    with visit(browser, cluster.url + "/") as page:
        subject = page.locator("#details .subject")
        expect(page.locator(".map text", has_text=name)).to_be_visible()
        search(page, "gpu099")
        expect(page.locator("#cables")).to_contain_text("leaf-su0-r0/40")
        search(page, f"0x{scan.ports[0].guid}")
        expect(subject).to_have_text("gpu000 mlx5_0/1")
        for text in ("connectx7 mellanox", "0000:0000:000a:bc02"):
            page.keyboard.press("Escape")
            expect(subject).to_have_count(0)
            search(page, text)
            expect(subject).to_have_text(ports[1].description)

        graph = replace(simulated_graph("h100-mig"), host="mig01")
        cluster.add(graph)
        for host, device, uuid in [
            ("mig01", "gpu3/mig0", graph.vertex["gpu3/mig0"].devices[0].uuid),
            ("gpu005", "gpu2", fleet.graph("gpu005").gpus[2].uuid),
        ]:
            page.keyboard.press("/")
            page.keyboard.insert_text(uuid)
            page.keyboard.press("Enter")  # before the service has answered
            expect(page).to_have_url(f"{cluster.url}/#host={host}&select={device}")


def test_a_real_fabric_without_agents_claims_nothing_of_its_hosts_and_shows_its_names(browser):
    scan = read_fabric(shared("fabric/ibnetdiscover-ndr-dgx-cluster.txt").read_bytes(), "scan")
    with fed_cluster(Fleet(0), scanned=False) as cluster:
        cluster.do(lambda state: state.update_source("scan", scan))
        with visit(browser, cluster.url + "/", viewport={"width": 1280, "height": 720}) as page:
            expect(page.locator("#jobs .section")).to_have_text("No agent reports workloads.")
            expect(page.locator(".figures dd")).to_have_text([NOT_KNOWN, "40/40", NOT_KNOWN, NOT_KNOWN])
            search(page, "b08-p1-dgx-08-c01")
            expect(page.locator("#cables")).to_contain_text("HCA-5/1 → B09-P1-IBLEAF-04-08/1")
            expect(page.locator("#findings")).to_contain_text("belongs on B09-P1-IBLEAF-03-08")
            page.keyboard.press("Escape")
            expect(page.locator(".map text", has_text="-P1-IBSPINE-0")).to_have_count(9)


def test_a_chosen_part_comes_into_view_and_keeps_the_focus(browser, cluster):
    size = {"width": 1280, "height": 480}
    with visit(browser, cluster.url + "/#host=gpu001&select=gpu7", viewport=size) as page:
        expect(part(page, "gpu7")).to_be_in_viewport(ratio=1)
        search(page, "gpu 0")
        expect(part(page, "gpu0")).to_be_focused()
        header = page.locator("#header").bounding_box()
        assert part(page, "gpu0").bounding_box()["y"] >= header["y"] + header["height"]
        page.get_by_label("Close the details").press("Escape")
        expect(page.locator("#details")).to_have_count(0)
        expect(part(page, "gpu0")).to_be_focused()

        page.set_viewport_size({"width": 360, "height": 700})
        tops = page.locator("#header > *").evaluate_all("all => all.map((each) => each.offsetTop)")
        assert len({top // 36 for top in tops}) == 2


def test_a_placement_comes_into_view_on_a_phone(browser, cluster):
    with visit(browser, cluster.url + "/#gpus=16", viewport={"width": 360, "height": 560}) as page:
        expect(page.locator("#placement .rows")).to_be_in_viewport(ratio=0.9)


def test_the_placement_form_and_its_answer_agree(browser, cluster):
    with visit(browser, cluster.url + "/#gpus=8", tolerated=["400 (Bad Request)"]) as page:
        placement = page.locator("#placement")
        gpus, hosts = placement.get_by_label("GPUs"), placement.locator(".rows .name")
        expect(placement).to_contain_text(cluster.fleet.graph("gpu000").gpus[7].uuid)
        expect(placement).to_contain_text("CPUs0-")
        gpus.fill("24")
        gpus.press("Enter")
        expect(hosts).to_have_count(3)
        page.go_back()
        expect(hosts).to_have_count(1)
        expect(gpus).to_have_value("8")
        page.goto(f"{cluster.url}/#gpus=0")
        expect(placement).to_contain_text("The number of GPUs must be a whole number from 1")
        page.goto(f"{cluster.url}/#gpus=8&per_host=2000")
        expect(placement).to_contain_text("Per host: must be at most 1024")


def test_the_past_and_the_restrictions_of_hosts_are_shown(browser, cluster):
    now, day = time.time(), 86_400
    fault = {"check": "gpu_lost", "component": "gpu3", "device": "gpu3"}
    cluster.record(
        *(
            Incident(
                id=str(days),
                host="gpu002",
                severity=Severity.CRITICAL,
                opened=now - days * day,
                closed=now - days * day + 3600,
                **fault,
            )
            for days in (0.5, 3, 6)
        )
    )
    planned = {"gpu004": SchedulerNode(Maintenance("new firmware", now))}
    cluster.do(lambda fleet: fleet.update_scheduler_nodes("slurm", planned))
    report = replace(report_of(cluster.fleet.graph("gpu005")), accepted=(AcceptedFault(summary="", **fault),))
    cluster.do(lambda fleet: fleet.update_host(HostUpdate("gpu005", {}, report=report)))
    with visit(browser, cluster.url + "/") as page:
        expect(page.locator("#restricted li")).to_have_text(
            ["gpu002Repeat offender · Probation", "gpu004Maintenance", "gpu005Accepted"]
        )
        expect(page.locator("#worst li")).to_have_text(["gpu0023 incidents · 3 h out of service"])
        page.locator("#worst a").click()
        expect(page.locator("#notices")).to_contain_text("3 outages in 7d")
        expect(page.locator("h1")).to_have_text("No finding is open on this node")
        expect(page.locator("#incidents li .note")).to_have_text(["3 times, 3 h"])
        newest, middle, oldest = (bar.bounding_box()["x"] for bar in page.locator(".spans rect").all())
        assert (newest - middle) / (middle - oldest) == pytest.approx(2.5 / 3, abs=0.02)


def test_status_shows_no_part_as_ok_under_its_own_finding():
    faults = ("--fault=nvlink-down:gpu6/link5", "--fault=ib-slow:mlx5_4")
    lines = railwatch("status", "--simulate=dgx-h100", *faults).stdout.splitlines()
    states = {words[0]: words[1] for words in map(str.split, lines) if len(words) > 1}
    expected = {"gpu5": "ok", "gpu6": "critical", "mlx5_3/1": "active", "mlx5_4/1": "critical"}
    assert {name: states[name] for name in expected} == expected
