"""Chromium, driven by Playwright. A visit fails if the page logs an error, or asks outside its URL."""

import contextlib

from playwright.sync_api import expect, sync_playwright

from support.needs import program

PATIENCE = 60_000  # milliseconds, for a loaded machine
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
]


@contextlib.contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE)
    path = program("chromium")
    with (
        sync_playwright() as playwright,
        contextlib.closing(playwright.chromium.launch(executable_path=path, args=_QUIET)) as browser,
    ):
        yield browser


@contextlib.contextmanager
def visit(browser, url, *, tolerated=(), proxy=None, **options):
    """`tolerated` are parts of errors that the test causes on purpose."""
    problems, base = [], url.partition("#")[0]

    def logged(message):
        if message.type in ("error", "warning"):
            problems.append(f"{message.text} at {message.location['url']}")

    options = {"viewport": {"width": 1440, "height": 900}} | options
    with contextlib.closing(browser.new_context(**options)) as context:
        context.set_default_timeout(PATIENCE)
        context.on("console", logged)
        context.on("weberror", lambda error: problems.append(error.error.stack or error.error.message))
        context.on("request", lambda request: request.url.startswith(base) or problems.append(request.url))
        if proxy:
            context.route("**/*", proxy)
        page = context.new_page()
        page.goto(url)
        try:
            yield page
        finally:
            unforeseen = [each for each in problems if not any(words in each for words in tolerated)]
            assert not unforeseen, unforeseen


def part(page, name):
    """What stands for an id on the map."""
    quoted = "".join(char if char.isalnum() else f"\\{ord(char):x} " for char in name)
    return page.locator(f'.map [data-id="{quoted}"]')


def search(page, text):
    page.keyboard.press("/")
    page.keyboard.insert_text(text)
    expect(page.get_by_role("listbox").get_by_role("option").first).to_be_visible()
    page.keyboard.press("Enter")
