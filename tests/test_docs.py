import re
import runpy

import pytest

from support.needs import REPOSITORY

REFERENCE = runpy.run_path(str(REPOSITORY / "tools/reference.py"))
PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


@pytest.mark.parametrize("name", REFERENCE["PAGES"])
def test_a_generated_page_is_current(name):
    assert (REPOSITORY / "docs" / name).read_text() == REFERENCE["current"](name), "run `make generate`"


def test_a_metrics_name_tells_its_type_as_the_reference_says():
    metrics = [each for section in REFERENCE["metric_sections"]().values() for each in section]
    assert [each.name for each in metrics if each.name.endswith("_total") != (each.kind == "counter")] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_its_file_and_heading(page):
    def leads_somewhere(path, anchor):
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(*link)] == []


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
