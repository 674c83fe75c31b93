"""The fleet's page in Chromium, on the real cluster service with synthetic hosts."""

import re

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from railwatch.agent.health.finding import Drill
from railwatch.agent.topology.cluster.model import host_id
from railwatch.agent.topology.graph import Load
from support.browser import part, search, visit
from support.clusters import finding
from support.fed_cluster import fed_cluster
from support.fleets import Fleet

HOSTILE = "<img src=x onerror=alert(1)>\"'&#%2F=/ ]]></svg>"


@pytest.fixture
def cluster():
    with fed_cluster(Fleet(8, per_leaf=4, spines=2)) as cluster:
        yield cluster


def focused(page):
    return page.locator(":focus")


def test_hostile_names_stay_text_in_every_view(browser):
    fleet = Fleet(4, per_leaf=2, spines=2, prefix=HOSTILE)
    host, job, leaf = fleet.names[1], f"pod:{HOSTILE}", f"leaf {HOSTILE}"
    scan = fleet.scan()
    scan = replace(scan, switches=(replace(scan.switches[0], name=leaf), *scan.switches[1:]))
    with fed_cluster(fleet) as cluster, visit(browser, cluster.url + "/") as page:
        cluster.do(lambda service: service.update_source("scan", scan))
        cluster.add(replace(Fleet(9).graph("gpu008"), host="__proto__"))
        cluster.run_job(job, [host])
        cluster.run_job("constructor", [fleet.names[0]])
        cluster.report(host, finding(summary=HOSTILE, action=f"`{HOSTILE}`", workloads=(job,)))
        subject = page.locator("#details .subject")

        expect(page.locator("#findings")).to_contain_text(f"{host} gpu3{HOSTILE}{job}")
        part(page, fleet.cable(host, 0)).click()
        expect(subject).to_have_text(f"{host} mlx5_0/1")
        page.reload()
        expect(page.locator("#details")).to_contain_text(f"{leaf} port 2")
        for name in (leaf, job, "constructor"):
            search(page, name)
            expect(subject).to_have_text(name)
        page.locator("#findings .what").click()
        expect(page.locator("#details code")).to_have_text(HOSTILE)
        expect(page).to_have_title(f"{host} · 1 fault affects 1 job · railwatch")
        search(page, "__proto__")
        expect(page.get_by_role("group", name="Diagram of __proto__")).to_be_visible()
        page.goto(f"{cluster.url}/#gpus=16")
        expect(page.locator("#placement .rows .name")).to_have_text(fleet.names[2:])
        expect(page.locator("img")).to_have_count(1)  # the logo


def test_the_browser_would_refuse_to_make_markup_of_a_name_and_a_visit_would_notice(browser, cluster):
    with (
        pytest.raises(AssertionError, match="TrustedHTML"),
        visit(browser, cluster.url + "/") as page,
        page.expect_console_message(),
    ):
        page.evaluate("try { document.body.innerHTML = '<b>name</b>' } catch {}")


def test_2048_hosts_are_all_drawn_and_a_fault_among_them_leads_to_its_cable(browser):
    fleet = Fleet(2048)
    with fed_cluster(fleet) as cluster, visit(browser, cluster.url + "/") as page:
        expect(page.locator(".map [data-id^='host:']")).to_have_count(2048)
        expect(page.locator(".map [data-id^='switch:']")).to_have_count(128 * 8 + 16 * 8 + 64)
        assert page.locator(".map").bounding_box()["height"] < 1000

        cluster.run_job("slurm:812", fleet.names[1024:1088])
        cluster.change(fleet.slow_cable("gpu1030", rail=2))
        cluster.report("gpu1030", finding("port_slow", "cable:mlx5_4/1", workloads=("slurm:812",)))
        expect(page.locator("h1")).to_have_text("1 fault affects 1 job")
        expect(page.locator(".map [data-id^='host:']:has(.mark)")).to_have_attribute(
            "data-id", "host:gpu1030"
        )

        part(page, host_id("gpu1030")).click()
        expect(page.locator("#details .check .name")).to_have_text("port_slow")
        expect(page.locator(".map .selected")).to_have_attribute("data-id", "host:gpu1030")

        search(page, "slurm:812")
        expect(page.locator(".map [data-id^='host:']:not(.aside)")).to_have_count(64)
        page.locator("#findings .what").click()
        expect(page.locator(".map [data-id^='cable:']")).to_have_count(16 * 8)
        expect(part(page, fleet.cable("gpu1030", 2))).to_have_attribute("aria-current", "true")
        expect(page.locator("#details")).to_contain_text("leaf-su64-r2 port 7")

        page.goto(f"{cluster.url}/#gpus=512")
        expect(page.locator(".map .chosen")).to_have_count(64)
        search(page, "gpu2047")
        expect(part(page, "mlx5_11/1/peer")).to_contain_text("leaf-su127-r7")


def test_the_keyboard_reaches_a_cable_keeps_it_through_a_change_and_places_a_job(browser, cluster):
    fleet = cluster.fleet
    with visit(browser, cluster.url + "/") as page:
        expect(page.locator(".map")).to_be_visible()
        for key, reached in [
            ("m", None),
            ("ArrowDown", host_id("gpu000")),
            ("ArrowDown", host_id("gpu001")),
            ("ArrowRight", fleet.cable("gpu001", 0)),
            ("ArrowRight", fleet.cable("gpu001", 1)),
            ("ArrowUp", fleet.cable("gpu000", 1)),
            ("ArrowUp", fleet.leaf(0, 1)),
            ("ArrowDown", fleet.cable("gpu000", 1)),
        ]:
            page.keyboard.press(key)
            assert focused(page).get_attribute("data-id") == reached
        cluster.change(fleet.pull_cable("gpu000", rail=1))
        expect(focused(page)).to_have_attribute("data-state", "down")
        page.keyboard.press("Enter")
        expect(page.locator("#details")).to_contain_text("0 Gb/s of 400 Gb/s expected")
        page.keyboard.press("Tab")
        expect(focused(page)).to_have_accessible_name("Close the details")
        page.keyboard.press("Escape")
        expect(page.locator("#details")).to_have_count(0)

        page.keyboard.press("p")
        page.keyboard.press("Control+a")
        page.keyboard.type("32\n")
        expect(page.locator("#placement .rows .name")).to_have_text(fleet.groups[1])
        expect(page).to_have_url(re.compile("#gpus=32$"))


def test_the_page_says_when_the_service_or_an_agent_is_gone_and_recovers(browser, cluster):
    with visit(browser, cluster.url + "/#host=gpu001", tolerated=["net::ERR_"]) as page:
        expect(page.locator("#pulse")).to_have_text("Live")
        cluster.do(lambda fleet: fleet.silence("gpu001"))
        expect(page.locator("#stale")).to_contain_text("This host's agent does not answer")
        page.get_by_role("link", name="Fleet").click()
        expect(page.locator("h1")).to_have_text("1 host in an unknown state")
        expect(page.locator("#pulse")).to_have_text("Live")

        cluster.stop()
        expect(page.locator("#stale")).to_contain_text("No data from the cluster service")
        expect(page).to_have_title("Fleet · Stale · railwatch")
        cluster.start()
        expect(page.locator("h1")).to_have_text("Nothing is wrong in the fleet")
        expect(page.locator("#stale")).to_have_count(0)


def test_a_document_that_cannot_be_drawn_leaves_no_old_picture_that_looks_live(browser, cluster):
    nonsense = {"overview": {"etag": "1", "document": {}}}
    with visit(browser, cluster.url + "/", tolerated=["TypeError"]) as page:
        expect(page.locator(".map")).to_be_visible()
        page.route("**/page/changes?*", lambda route: route.fulfill(json=nonsense))
        page.goto(f"{cluster.url}/#select=host:gpu001")
        expect(page.locator("#stale")).to_contain_text("This view cannot be drawn")
        expect(page.locator(".map")).to_have_count(0)


def test_a_hidden_tab_gives_up_its_connection(browser, cluster):
    def hide(hidden):
        page.evaluate(f"Object.defineProperty(document, 'hidden', {{value: {hidden}, configurable: true}})")
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    with visit(browser, cluster.url + "/") as page:
        page.wait_for_event("request", lambda request: "wait=10s" in request.url)
        with page.expect_event("requestfailed", lambda request: "wait=10s" in request.url):
            hide("true")
        cluster.report("gpu003", finding(drill=Drill.ADVISORY))
        hide("false")
        expect(page.locator("h1")).to_have_text("1 fault (1 drill), no known job affected")
        expect(page.locator("#findings .tag")).to_have_text("Drill")


def test_load_shows_by_size_as_well_as_colour_and_behind_a_proxys_prefix(browser, cluster):
    loads = {"mlx5_0/1": Load(45e9, 1e9), "mlx5_3/1": Load(1e9, 15e9), "mlx5_4/1": Load(0, 0)}
    cluster.do(lambda fleet: fleet.update_load("gpu000", loads))
    prefix = f"{cluster.url}/team/gpus/"

    def proxy(route):
        route.continue_(url=route.request.url.replace(prefix, f"{cluster.url}/"))

    with visit(browser, prefix, proxy=proxy) as page:
        page.get_by_role("link", name="Load").click()
        dots = [part(page, cluster.fleet.cable("gpu000", rail)) for rail in range(4)]
        for dot, level in zip(dots, ["load-4", "load-2", "load-0", "unmeasured"], strict=True):
            expect(dot).to_contain_class(level)
        full, partly, idle = (float(dot.locator(".joint").get_attribute("r")) for dot in dots[:3])
        assert full > partly > idle


def test_the_theme_follows_the_system_until_another_is_chosen(browser, cluster):
    with visit(browser, cluster.url + "/", color_scheme="dark") as page:
        expect(page.locator("html")).to_have_css("background-color", "rgb(13, 16, 21)")
        page.get_by_label("Switch between light and dark").click()
        page.reload()
        expect(page.locator("html")).to_have_css("background-color", "rgb(245, 246, 248)")
