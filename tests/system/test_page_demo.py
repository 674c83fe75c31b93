"""The whole loop in Chromium, on the demo's real agents and real cluster service."""

import re

from playwright.sync_api import expect

from support.agents import RAILWATCH, started
from support.browser import chromium, part, visit
from support.waiting import until


def test_a_fault_is_injected_seen_opened_placed_around_and_healed(tmp_path):
    log = tmp_path / "demo.log"
    with started([*RAILWATCH, "demo", "--listen=127.0.0.1:0"], log) as demo, chromium() as browser:
        announced = re.compile(r"listening on (http://\S+/)")
        until(lambda: demo.poll() is not None or announced.search(log.read_text()), timeout=180)
        assert demo.poll() is None, log.read_text()
        with visit(browser, announced.search(log.read_text())[1]) as page:
            walk_through(page)
            stall_a_job(page)
            page.set_viewport_size({"width": 360, "height": 700})
            page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")


def walk_through(page):
    details, placement = page.locator("#details"), page.locator("#placement")
    chosen = placement.locator(".rows .name")
    expect(page.locator("#simulated")).to_be_visible()
    expect(page.locator("h1")).to_have_text("Nothing is wrong in the fleet")

    placement.get_by_label("GPUs").fill("16")
    placement.get_by_role("button", name="Place").click()
    expect(chosen).to_have_count(2)
    host = chosen.first.inner_text()
    placement.get_by_label("Clear the placement").click()

    cable = part(page, f"cable:{host}/mlx5_4/1")
    expect(cable).to_have_attribute("data-state", "up")
    demo = page.locator("#demo")
    demo.get_by_label("Fault").select_option("ib-slow")
    demo.get_by_label("Host").select_option(host)
    demo.get_by_label("Target").select_option("mlx5_4")
    demo.get_by_role("button", name="Inject").click()
    expect(cable).to_have_attribute("data-state", "critical")
    expect(cable.locator(".mark")).to_be_visible()
    expect(page.locator("#findings")).to_contain_text(f"{host} mlx5_4/1")

    cable.click()
    expect(details).to_contain_text("100 Gb/s of 400 Gb/s expected")
    expect(details).to_contain_text("Clean and reseat")
    expect(details).to_contain_text(re.compile(r"leaf-su\d-r2 port \d"))
    details.get_by_role("link", name="See it inside the node").click()
    expect(part(page, "cable:mlx5_4/1")).to_have_attribute("data-state", "critical")
    expect(details).to_contain_text("at zero")  # its agent's counters, by way of the cluster service
    page.go_back()

    placement.get_by_role("button", name="Place").click()
    expect(chosen).to_have_count(2)
    assert host not in chosen.all_inner_texts()
    expect(placement).to_contain_text("100 of 100")
    expect(placement).to_contain_text("Both hosts are in leaf group")
    for name in chosen.all_inner_texts():
        expect(part(page, f"host:{name}")).to_contain_text("rank")

    demo.get_by_role("button", name="Heal").click()
    expect(cable).to_have_attribute("data-state", "up")
    expect(page.locator("h1")).to_have_text("Nothing is wrong in the fleet")
    expect(page.locator("#restricted li", has_text=host)).to_contain_text("Probation")


def stall_a_job(page):
    expect(page.locator("#restricted li", has_text="gpu16")).to_contain_text("Repeat offender")
    button = page.get_by_role("button", name="Stall a job")
    expect(button).to_be_enabled()
    colour = button.evaluate("button => getComputedStyle(button).color")
    button.click()
    expect(page.locator("h1")).to_contain_text("1 stalled job")
    expect(button).to_be_disabled()
    expect(button).not_to_have_css("color", colour)
    expect(button).to_have_css("cursor", "not-allowed")
    page.locator("#job-findings .what", has_text="is stalled").click()
    expect(page.locator("#job .culprit").first).to_contain_text("gpu03")
    expect(page.locator("#job .timeline")).to_contain_text("job_stalled")
