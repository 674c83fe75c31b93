"""Renews docs/images from the demo. The pictures expect the fonts Inter and JetBrains Mono."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import Browser, Page, expect, sync_playwright

IMAGES = Path(__file__).parent.parent / "docs/images"
WIDTH = 1440
PATIENCE = 120_000  # milliseconds
SETTLE = 15_000  # for the side panels, which are refreshed less often than the findings


def main() -> None:
    command = [str(Path(sys.executable).with_name("railwatch")), "demo", "--listen=127.0.0.1:0"]
    expect.set_options(timeout=PATIENCE)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as demo:
        try:
            assert demo.stdout
            announced = (re.search(r"listening on (http://\S+/)", line) for line in demo.stdout)
            url = next(filter(None, announced))[1]
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                _stalled_job(browser, url)
                _repeat_offender(browser, url)
        finally:
            demo.terminate()
            demo.communicate()


def _stalled_job(browser: Browser, url: str) -> None:
    page = browser.new_page(device_scale_factor=2, color_scheme="light")
    page.goto(url)
    page.get_by_role("button", name="Stall a job").click(timeout=PATIENCE)
    expect(page.locator("h1")).to_contain_text("1 stalled job")
    _save(page, "fleet.png")
    page.get_by_role("button", name="Heal all").click()
    expect(page.locator(".heal")).to_have_count(0)


def _repeat_offender(browser: Browser, url: str) -> None:
    page = browser.new_page(device_scale_factor=2, color_scheme="dark")
    page.request.post(f"{url}v1/demo/inject", data={"host": "gpu16", "fault": "nvlink-down:gpu6/link5"})
    page.goto(f"{url}#host=gpu16&select=nvlink:gpu6-nvswitch1")
    expect(page.locator("#details")).to_contain_text("nvlink_down")
    _save(page, "node.png")


def _save(page: Page, name: str) -> None:
    """Without the footer, whose version number would date the picture."""
    page.mouse.move(0, 0)
    page.evaluate("document.activeElement.blur()")
    page.set_viewport_size({"width": WIDTH, "height": 1600})
    page.wait_for_timeout(SETTLE)
    bottom = page.locator("#view").evaluate("view => view.getBoundingClientRect().bottom")
    page.screenshot(path=IMAGES / name, clip={"x": 0, "y": 0, "width": WIDTH, "height": bottom + 12})


if __name__ == "__main__":
    main()
