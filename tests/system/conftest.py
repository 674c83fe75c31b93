import pytest


@pytest.fixture(scope="module")
def browser():
    from support.browser import chromium  # only the page's tests need Playwright

    with chromium() as browser:
        yield browser
