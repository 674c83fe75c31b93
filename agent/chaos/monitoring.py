"""Prometheus and Alertmanager from PATH, on loopback, with the shipped rules and routes."""

import asyncio
import contextlib
import re
import shutil
import time
from collections.abc import AsyncIterator, Iterable
from http import HTTPStatus
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ...collectors.common.errors import CollectorError, InputError
from ...collectors.common.text import decode_text
from ..common.files import read_file
from ..common.http import ClientConfig
from ..common.http_async import open_client
from ..settings.values import Address
from .child_process import run_until_released
from .ports import reserved_port

_WATCHED = ("railwatch-pages", "railwatch-jobs")  # receivers
GROUP_INTERVAL = 1
_SHIPPED = files("railwatch.alerts")
_MAX_RULES_BYTES = 16 << 20
_START_SECONDS = 60.0
_POLL = 0.05
# How the rules count the minutes since an agent answered or started.
_SILENT_MINUTES = re.compile(r"([<>] time\(\) - )(\d+) \* 60")
_SECONDS_FOR_A_MINUTE = 3


class Setup(NamedTuple):
    rules: Path | None = None  # in place of the shipped ones
    group_wait: float = 3.0
    shorten_silence: bool = True  # how long an agent is silent before it alerts


class Monitoring(NamedTuple):
    prometheus: str  # URLs
    alertmanager: str


def programs() -> tuple[str, str]:
    """Debian gives Alertmanager a longer name."""
    prometheus = shutil.which("prometheus")
    alertmanager = shutil.which("alertmanager") or shutil.which("prometheus-alertmanager")
    if not (prometheus and alertmanager):
        missing = "alertmanager" if prometheus else "prometheus"
        raise InputError(f"{missing} is not on PATH; install it, or run with --no-monitoring")
    return prometheus, alertmanager


@contextlib.asynccontextmanager
async def monitoring(
    folder: Path, targets: Iterable[Address], setup: Setup, webhook: str | None = None
) -> AsyncIterator[Monitoring]:
    """Scrapes and evaluates every second. Pages go to `webhook`."""
    prometheus, alertmanager = programs()
    async with contextlib.AsyncExitStack() as stack:
        querying, routing = stack.enter_context(reserved_port()), stack.enter_context(reserved_port())
        (folder / "alertmanager.yml").write_text(yaml.safe_dump(_alertmanager_config(setup, webhook)))
        (folder / "health.yml").write_text(_rules(setup))
        (folder / "prometheus.yml").write_text(yaml.safe_dump(_prometheus_config(targets, routing)))
        (folder / "site").mkdir()
        (folder / "site/runbooks.html").write_bytes((_SHIPPED / "site/runbooks.html").read_bytes())
        flags = f"--storage.path={folder / 'alertmanager'}", "--cluster.listen-address="
        await stack.enter_async_context(_server(alertmanager, "alertmanager", routing, folder, *flags))
        flags = f"--storage.tsdb.path={folder / 'prometheus'}", f"--web.user-assets={folder / 'site'}"
        await stack.enter_async_context(_server(prometheus, "prometheus", querying, folder, *flags))
        yield Monitoring(f"http://{querying}", f"http://{routing}")


def _rules(setup: Setup) -> str:
    shipped = _SHIPPED / "rules/health.yml"
    content = read_file(setup.rules, _MAX_RULES_BYTES) if setup.rules else shipped.read_bytes()
    text = decode_text(content)
    return _SILENT_MINUTES.sub(rf"\1\2 * {_SECONDS_FOR_A_MINUTE}", text) if setup.shorten_silence else text


def _prometheus_config(targets: Iterable[Address], alertmanager: Address) -> dict[str, Any]:
    scraped = [{"targets": list(map(str, targets))}]
    return {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["health.yml"],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [str(alertmanager)]}]}]},
        "scrape_configs": [{"job_name": "railwatch", "honor_labels": True, "static_configs": scraped}],
    }


def _alertmanager_config(setup: Setup, webhook: str | None) -> dict[str, Any]:
    def retime(route: dict[str, Any]) -> None:
        route |= {key: value for key, value in waits.items() if key in route}
        for child in route.get("routes", ()):
            retime(child)

    waits = {"group_wait": f"{round(1000 * setup.group_wait)}ms", "group_interval": f"{GROUP_INTERVAL}s"}
    config: dict[str, Any] = yaml.safe_load((_SHIPPED / "alertmanager.yml").read_text())
    retime(config["route"])
    for receiver in config["receivers"]:
        if webhook and receiver["name"] in _WATCHED:
            receiver["webhook_configs"] = [{"url": webhook}]
    return config


@contextlib.asynccontextmanager
async def _server(
    program: str, name: str, address: Address, folder: Path, *flags: str
) -> AsyncIterator[None]:
    url, log = f"http://{address}", folder / f"{name}.log"
    where = f"--web.listen-address={address}", f"--web.external-url={url}"
    with log.open("wb") as output:
        process = run_until_released([program, f"--config.file={folder / name}.yml", *where, *flags], output)
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not await _is_ready(url):
            if process.status is not None or time.monotonic() > deadline:
                lines = log.read_text(errors="replace").splitlines() or ["it said nothing"]
                cause = next((line for line in lines if "level=error" in line.lower()), lines[-1])
                raise CollectorError(f"{name} did not start: {cause[-400:]}")
            await asyncio.sleep(_POLL)
        yield
    finally:
        await process.release()


async def _is_ready(url: str) -> bool:
    try:
        async with open_client() as client:
            return (await client.request("GET", f"{url}/-/ready", ClientConfig(), 5)).status == HTTPStatus.OK
    except CollectorError:
        return False
