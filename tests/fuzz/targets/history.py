"""What the history takes from outside: a query, an agent's page, and a card's Vital Product Data."""

import contextlib
from urllib.parse import parse_qsl

import msgspec

from fuzz.target import Target, text
from railwatch.agent.cli.history_text import csv_text, report_lines
from railwatch.agent.common.http import decode_json
from railwatch.agent.history import search, tables
from railwatch.agent.history.parameters import parse_query
from railwatch.agent.history.query import Query
from railwatch.agent.history.records import Page
from railwatch.agent.history.store import Store
from railwatch.collectors.common.errors import InputError
from railwatch.collectors.inventory import parse_vpd

NOW = 1.8e9
INCIDENT = {
    "id": "1f",
    "host": "a",
    "check": "gpu_lost",
    "severity": "critical",
    "component": "gpu3",
    "device": "gpu3",
    "serial": "165",
    "uuid": "GPU-1",
    "opened": NOW - 9,
    "closed": NOW - 5,
    "workloads": ["slurm:8"],
    "gpu_seconds": 4,
    "counts": {"ecc": 1},
    "kernel_lines": ["Xid 79"],
}
TEST = {"host": "a", "started": NOW - 4, "finished": NOW - 3, "outcome": "passed", "summary": "ok"}
PAGE = msgspec.json.encode(
    {
        "cursor": "a-1",
        "incidents": [INCIDENT],
        "verifications": [TEST],
        "releases": [{"host": "a", "time": NOW}],
    }
)


def answered(page, query):
    """From the agent's bytes to what a person reads."""
    with contextlib.closing(Store(None)) as store:
        store.run(lambda db: tables.copy(db, "a", decode_json(page, Page)), writes=True)
        store.run(lambda db: search.host_history(db, "a"))
        report = store.run(lambda db: search.answer(db, query, NOW))
    try:
        return [*report_lines(report, query, NOW), csv_text(report, query.by)]
    except ValueError as error:  # not a refusal: the page is stored by now
        raise AssertionError(error) from error


TARGETS = [
    Target(
        "query",
        lambda data: answered(PAGE, parse_query(dict(parse_qsl(text(data))), NOW)),
        [
            b"host=a,gpu[01-04]&job=8&serial=165&check=gpu_lost&since=7d&until=1800000000.5&limit=5",
            b"by=part&sort=gpu-hours&since=2026-03-01T08:00%2B01:00",
        ],
        (InputError,),
        examples=40,
    ),
    Target("page", lambda data: answered(data, Query()), [PAGE], (ValueError,), examples=80),
    Target("vpd", parse_vpd, [b"\x82\x03\x00CX7\x90\x0b\x00PN\x02MCSN\x03MT2\x78"]),
]
