"""A node's page in Chromium."""

import signal
from itertools import combinations

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from railwatch.agent.simulator.machines import MACHINES
from support.agents import simulated_agent
from support.browser import part, search, visit
from support.fed_cluster import fed_cluster
from support.fleets import Fleet
from support.topologies import shared_graph, simulated_graph

DRAWN = {"gpu", "mig", "nvswitch", "adapter", "nvlink", "c2c", "cable"}
REAL = ["topo-m-dgx1-v100.txt", "hwloc-dgx2-16xv100.xml", "hwloc-aws-p5.48xl.xml", "nccl-azure-ndv4.xml"]
BOXES = """parts => parts.filter((part) => !part.dataset.id.includes("/mig")).flatMap((part) =>
    [...part.querySelectorAll(".body")].map((body) => body.getBBox())
        .map(({x, y, width, height}) => [part.dataset.id, x, y, x + width, y + height]))"""


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    with simulated_agent(folder, "h100-mig", "--interval=1s", refresh=0.5, load="idle") as agent:
        yield agent


def check_drawings(browser, graphs):
    with fed_cluster(Fleet(1)) as cluster, visit(browser, cluster.url + "/") as page:
        for name, graph in graphs.items():
            cluster.add(replace(graph, host=name))
            page.goto(f"{cluster.url}/#host={name}")
            diagram = page.get_by_role("group", name=f"Diagram of {name}.")
            expect(diagram).to_be_visible()
            parts = diagram.locator("[data-id]")
            drawn = parts.evaluate_all("parts => parts.map((part) => part.dataset.id)")
            assert {each.id for each in (*graph.nodes, *graph.edges) if each.kind in DRAWN} <= set(drawn)
            assert len(drawn) == len(set(drawn))
            boxes = parts.evaluate_all(BOXES)
            width, height = (float(diagram.get_attribute(side)) for side in ("width", "height"))
            assert [box for box in boxes if box[3] > width or box[4] > height] == []
            assert [(a[0], b[0]) for a, b in combinations(boxes, 2) if overlap(a[1:], b[1:])] == []


def overlap(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def test_every_simulated_machine_is_drawn_whole_with_nothing_on_top_of_another(browser):
    check_drawings(browser, {machine: simulated_graph(machine) for machine in MACHINES})


def test_so_are_real_machines(browser):
    check_drawings(browser, {name: shared_graph(name) for name in REAL})


def test_a_link_turns_and_shows_its_rate_its_rising_errors_and_its_finding(browser, agent):
    with visit(browser, agent.url + "/") as page:
        expect(page.locator("#simulated")).to_be_visible()
        expect(page.locator("#demo")).to_have_count(0)
        link, details = part(page, "nvlink:gpu6-nvswitch1"), page.locator("#details")
        link.click()
        expect(details).to_contain_text("125 GB/s of 125 GB/s expected")
        expect(details).to_contain_text("Every counter is at zero")
        agent.simulation.inject("nvlink-errors:gpu6/link5")
        expect(details.locator(".rise").first).to_contain_text("+")
        agent.simulation.inject("nvlink-down:gpu6/link5")
        expect(link).to_have_attribute("data-state", "critical")
        expect(details).to_contain_text("100 GB/s of 125 GB/s expected")
        expect(details).to_contain_text("17 of 18 NVLinks")


def test_a_placement_is_marked_in_the_diagram_and_a_refusal_says_why(browser, agent):
    with visit(browser, agent.url + "/", tolerated=["409 (Conflict)", "400 (Bad Request)"]) as page:
        placement = page.locator("#placement")
        placement.get_by_label("Kind").select_option("7g.80gb")
        placement.get_by_role("button").click()
        expect(part(page, "gpu3/mig0")).to_contain_text("chosen")
        uuid = placement.locator("dt:text('UUIDs') + dd").inner_text()
        placement.get_by_label("GPUs", exact=True).fill("3")
        placement.get_by_role("button").click()
        expect(placement).to_contain_text("GPUs must be 1 for a MIG device")
        search(page, uuid)
        expect(page.locator("#details .subject")).to_have_text("gpu3/mig0")
        placement.get_by_label("Kind").select_option("")
        placement.get_by_label("GPUs", exact=True).fill("8")
        placement.get_by_role("button").click()
        expect(placement).to_contain_text("Needs 8 GPUs, but")
        expect(page.locator(".map .chosen")).to_have_count(0)


def test_an_agent_that_hangs_makes_the_page_stale_until_it_answers_again(browser, agent):
    with visit(browser, agent.url + "/") as page:
        expect(page.locator("#pulse")).to_have_text("Live")
        agent.process.send_signal(signal.SIGSTOP)
        try:
            expect(page.locator("#stale")).to_contain_text("it does not answer in time")
            expect(part(page, "gpu7")).to_be_visible()
        finally:
            agent.process.send_signal(signal.SIGCONT)
        expect(page.locator("#pulse")).to_have_text("Live")


def test_without_javascript_the_links_to_the_data_remain(browser, agent):
    with visit(browser, agent.url + "/", java_script_enabled=False) as page:
        page.get_by_role("link", name="/openapi.json").wait_for()
        for link in page.get_by_role("link").all():
            assert agent.get("/" + link.get_attribute("href")).status == 200
        assert "/metrics" in page.get_by_role("link").all_inner_texts()
